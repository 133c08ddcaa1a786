"""What Anthropic's Messages API refuses in a conversation."""

import re
from itertools import groupby

from agentloop.data.messages import Json
from agentloop.testing import signatures
from agentloop.testing.received import blocks
from agentloop.testing.rules.claude import Limits
from agentloop.testing.rules.refused import forbid, need

EXTRA = "{}: Extra inputs are not permitted"
_ROLE_OF = {
    "tool_use": "assistant",
    "thinking": "assistant",
    "redacted_thinking": "assistant",
    "tool_result": "user",
    "image": "user",
    "document": "user",
}
_FOREIGN_BLOCKS = ("image_url", "file", "input_text", "input_image", "input_file", "output_text")
_IMAGES = ("image/jpeg", "image/png", "image/gif", "image/webp")

_Turn = tuple[str, list[Json]]


def check_messages(body: Json, refuses: Limits) -> None:
    """Raise `Refused` at the first rule that the system prompt or the messages break."""
    messages = body["messages"]
    need(messages, "messages: at least one message is required")
    for index, block in enumerate(blocks(body.get("system") or None)):
        need(block["type"] == "text", f"system.{index}.type: Input should be 'text'")
        _block(block, f"system.{index}")
    for index, message in enumerate(messages):
        _message(message, f"messages.{index}", last=index == len(messages) - 1)
    turns = [
        (role, [block for message in run for block in blocks(message["content"] or None)])
        for role, run in groupby(messages, lambda message: message["role"])
    ]
    _pairing(turns)
    need(
        body.get("tools") or not any(b["type"] == "tool_use" for _, turn in turns for b in turn),
        "Requests which include `tool_use` or `tool_result` blocks must define `tools`.",
    )
    _inline_system([role for role, _ in turns], refuses)
    _prefill(turns[-1], refuses)
    _signatures(body, refuses)


def _message(message: Json, where: str, last: bool) -> None:
    role = message["role"]
    need(role in ("user", "assistant", "system"), f'{where}: Unexpected role "{role}".')
    forbid(message, ("tool_calls", "tool_call_id", "name", "cache_control"), f"{where}.{EXTRA}")
    need(
        message["content"] or (last and role == "assistant"),
        f"{where}: all messages must have non-empty content except for the optional final "
        "assistant message",
    )
    for index, block in enumerate(blocks(message["content"] or None)):
        owner = _ROLE_OF.get(block["type"], role)
        need(owner == role, f"{where}: `{block['type']}` blocks can only be in {owner} messages")
        _block(block, f"{where}.content.{index}")


def _block(block: Json, where: str) -> None:
    kind = block["type"]
    need(kind not in _FOREIGN_BLOCKS, f"{where}: Input tag '{kind}' is not valid")
    if kind == "text":
        need(block["text"], f"{where}: text content blocks must be non-empty")
        need(block["text"].strip(), f"{where}: text content blocks must contain non-whitespace")
    elif kind == "tool_use":
        need(
            re.fullmatch(r"[a-zA-Z0-9_-]+", block["id"]),
            f"{where}.tool_use.id: String should match pattern '^[a-zA-Z0-9_-]+$'",
        )
        need(block["name"], f"{where}.tool_use.name: String should have at least 1 character")
        need(isinstance(block["input"], dict), f"{where}.tool_use.input: should be a dictionary")
    elif kind == "tool_result":
        _result(block, f"{where}.tool_result")
    elif kind in ("image", "document") and block["source"]["type"] == "base64":
        allowed = _IMAGES if kind == "image" else ("application/pdf",)
        need(
            block["source"]["media_type"] in allowed,
            f"{where}.{kind}.source.base64.media_type: Input should be one of {allowed}",
        )


def _result(block: Json, where: str) -> None:
    content = block.get("content")
    need(content != [], f"{where}.content: List should have at least 1 item")
    need(
        not ("status" in block and "is_error" in block),
        f"{where}: `status` and `is_error` cannot both be set",
    )
    for index, part in enumerate(content if isinstance(content, list) else []):
        _block(part, f"{where}.content.{index}")
    if block.get("is_error"):
        need(content, f"{where}: content cannot be empty if `is_error` is true")
        need(
            all(part["type"] == "text" for part in blocks(content)),
            f"{where}: all content must be type `text` if `is_error` is true",
        )


def _pairing(turns: list[_Turn]) -> None:
    asked: list[str] = []
    for _, content in [*turns, ("end", [])]:
        answered = [block["tool_use_id"] for block in content if block["type"] == "tool_result"]
        orphans = ", ".join(sorted(set(answered) - set(asked)))
        need(not orphans, f"unexpected `tool_use_id` found in `tool_result` blocks: {orphans}.")
        need(len(set(answered)) == len(answered), "each tool_use must have a single result.")
        leading = {block.get("tool_use_id") for block in content[: len(answered)]}
        missing = [call_id for call_id in asked if call_id not in leading]
        need(
            not missing,
            "`tool_use` ids were found without `tool_result` blocks immediately after: "
            + ", ".join(missing),
        )
        # Recorded traffic shows that an id may come again in a later turn.
        asked = [block["id"] for block in content if block["type"] == "tool_use"]
        need(len(set(asked)) == len(asked), "`tool_use` ids must be unique")


def _inline_system(roles: list[str], refuses: Limits) -> None:
    for before, role, after in zip(["", *roles], roles, [*roles[1:], "assistant"], strict=False):
        if role == "system":
            need(not refuses.inline_system, "role 'system' is not supported on this model")
            need(
                (before, after) == ("user", "assistant"),
                "role 'system' must follow a user turn, and precede an assistant turn or the end",
            )


def _prefill(turn: _Turn, refuses: Limits) -> None:
    role, content = turn
    paused = any(block["type"].endswith(("_tool_use", "compaction")) for block in content)
    if role != "assistant" or paused:
        return
    need(
        not refuses.prefill,
        "This model does not support assistant message prefill. The conversation must end with "
        "a user message.",
    )
    text = content[-1].get("text", "") if content else ""
    need(text == text.rstrip(), "final assistant content cannot end with trailing whitespace")


def _signatures(body: Json, refuses: Limits) -> None:
    """Check the thinking that the fake signed. Only Anthropic can check its own signatures."""
    if not any(b["type"] == "thinking" for m in body["messages"] for b in blocks(m["content"])):
        return
    binding = (body.get("thinking") or {}).get("block_binding") or {}
    bound = refuses.changed_prefix and binding.get("prefix_mismatch_behavior") != "drop_block"
    for where, block, due in signatures.expected(body):
        signature, invalid = block["signature"], f"{where}: Invalid `signature` in `thinking` block"
        signed = signatures.Signature.read(signature)
        forged = signature.startswith((signatures.THINKING, signatures.REASONING)) and not signed
        need(signature and not forged, invalid)
        if signed is None or signed.model != due.model:
            continue  # another model's thinking is dropped unread
        need(signed.text == due.text, f"{where}: `thinking` blocks cannot be modified.")
        # With no thinking before it, the block is the first that was kept, which is allowed.
        intact = signed.prefix == due.prefix and due.previous in ("", signed.previous)
        need(intact or not bound, f"{invalid}. The block is bound to a different conversation.")
