"""What OpenAI's Responses API refuses."""

import re

from agentloop.data.messages import Json
from agentloop.testing import signatures
from agentloop.testing.received import input_items, is_from_model
from agentloop.testing.rules import openai
from agentloop.testing.rules.refused import forbid, need

_INPUT_PARTS = ("input_text", "input_image", "input_file", "input_audio")
_FOREIGN = (
    *("messages", "system", "max_tokens", "max_completion_tokens", "response_format"),
    *("reasoning_effort", "stop", "n", "cache_control"),
)
_ID_PREFIXES = {"function_call": "fc", "message": "msg", "reasoning": "rs"}


def check(body: Json) -> None:
    """Raise `Refused` at the first rule that the request breaks."""
    items = input_items(body)
    continues = body.get("previous_response_id") or body.get("conversation")
    need(items or continues or body.get("prompt"), "Missing required parameter: 'input'.")
    for index, item in enumerate(items):
        _item(item, f"input[{index}]")
    _ids(items)
    _pairing(items, bool(continues))
    _reasoning(items, stored=body.get("store") is not False)
    _tools(body)
    _parameters(body)


def _item(item: Json, where: str) -> None:
    kind = item.get("type", "message")
    unknown = f"Unknown parameter: '{where}.{{}}'."
    forbid(item, ("cache_control", "tool_calls", "is_error"), unknown)
    if kind == "message":
        need(item.get("status", "") is not None, unknown.format("status"))
        role = item["role"]
        need(role in ("user", "assistant", "system", "developer"), f"Invalid '{where}.role'.")
        allowed = ("output_text", "refusal") if role == "assistant" else _INPUT_PARTS
        _parts(item["content"], allowed, f"{where}.content")
    elif kind == "reasoning":
        forbid(item, ["status"], unknown)
        need(
            isinstance(item.get("summary"), list), f"Missing required parameter: '{where}.summary'."
        )
    elif kind == "function_call":
        openai.check_call_id(item["call_id"], 64, f"{where}.call_id")
        openai.check_name(item["name"], f"{where}.name")
        need(isinstance(item["arguments"], str), f"Invalid '{where}.arguments': expected a string.")
    elif kind == "function_call_output":
        _parts(item["output"], _INPUT_PARTS, f"{where}.output")


def _parts(content: str | list[Json], allowed: tuple[str, ...], where: str) -> None:
    for index, part in enumerate([] if isinstance(content, str) else content):
        need(
            part["type"] in allowed,
            f"Invalid '{where}[{index}]': '{part['type']}'. Supported values are: {allowed}.",
        )
        need(
            not (part.get("file_data") or "").startswith(("data:audio/", "data:video/")),
            f"Invalid file data: '{where}[{index}].file_data' has an unsupported MIME type.",
        )
        forbid(part, ["cache_control"], f"Unknown parameter: '{where}[{index}].{{}}'.")


def _ids(items: list[Json]) -> None:
    seen: set[str] = set()
    for index, item in enumerate(items):
        if item.get("id") is None or not (prefix := _ID_PREFIXES.get(item.get("type", "message"))):
            continue
        need(
            item["id"].startswith(prefix),
            f"Invalid 'input[{index}].id'. Expected an ID that begins with '{prefix}'.",
        )
        need(item["id"] not in seen, f"Duplicate item found with id {item['id']}.")
        seen.add(item["id"])


def _pairing(items: list[Json], continues: bool) -> None:
    waiting: list[str] = []
    searches = set()
    for item in items:
        if item.get("type") == "tool_search_call":  # it may be answered as a function is
            searches.add(item.get("call_id"))
        elif item.get("type") == "function_call":
            need(item["call_id"] not in waiting, f"Duplicate call_id {item['call_id']}.")
            waiting.append(item["call_id"])
        elif item.get("type") == "function_call_output":
            call_id = item["call_id"]
            if call_id in waiting:
                waiting.remove(call_id)
            elif call_id not in searches:  # the call may be in a stored response
                need(continues, f"No tool call found for function call output {call_id}.")
    need(not waiting, f"No tool output found for function call {', '.join(waiting)}.")


def _reasoning(items: list[Json], stored: bool) -> None:
    previous: Json = {}
    for item, following in zip(items, [*items[1:], {}], strict=False):
        item_id = item.get("id") or ""
        if item.get("type") == "reasoning":
            _readable(item_id, item.get("encrypted_content"), stored)
            # LiteLLM sends encrypted reasoning back before a call that has lost its item id.
            bare_call = item.get("encrypted_content") and following.get("type") == "function_call"
            need(
                not item_id or bare_call or (is_from_model(following) and following.get("id")),
                f"Item '{item_id}' of type 'reasoning' was provided without its required "
                "following item.",
            )
        elif marked := re.fullmatch(r"(?:fc|msg)_(fake\w+)_r", item_id):
            need(
                previous.get("id") == f"rs_{marked[1]}",
                f"Item '{item_id}' was provided without its required 'reasoning' item: "
                f"'rs_{marked[1]}'.",
            )
        previous = item


def _readable(item_id: str, content: str | None, stored: bool) -> None:
    need(
        content or stored,
        f"Item with id '{item_id}' not found. Items are not persisted when `store` is false.",
        status=404,
    )
    ours = item_id.startswith("rs_fake") or (content or "").startswith(signatures.THINKING)
    need(
        not (content and ours) or content == signatures.encrypted(item_id),
        f"The encrypted content for item {item_id} could not be verified.",
        code="invalid_encrypted_content",
    )


def _tools(body: Json) -> None:
    tools, choice = body.get("tools") or [], body.get("tool_choice")
    names = []
    for index, tool in enumerate(tools):
        forbid(tool, ["cache_control"], f"Unknown parameter: 'tools[{index}].{{}}'.")
        if tool["type"] == "function":
            need("name" in tool, f"Missing required parameter: 'tools[{index}].name'.")
            openai.check_function(tool, f"tools[{index}]")
        names += [each.get("name") for each in (tool, *tool.get("tools", ()))]
    need(tools or choice != "required", "Tool choice 'required' must be specified with 'tools'.")
    if not isinstance(choice, dict):
        openai.check_choice(choice, None, names)
    else:
        need(choice["type"] not in ("auto", "any", "tool"), "Invalid 'tool_choice.type'.")
        openai.check_choice(None, choice["name"] if choice["type"] == "function" else None, names)


def _parameters(body: Json) -> None:
    forbid(body, _FOREIGN, openai.UNKNOWN)
    forbid(body.get("stream_options") or {}, ["include_usage"], openai.UNKNOWN)
    need(
        not (body.get("previous_response_id") and body.get("conversation")),
        "Mutually exclusive parameters: 'previous_response_id' and 'conversation'.",
    )
    limit = body.get("max_output_tokens")
    need(limit is None or limit >= 16, "Invalid 'max_output_tokens': expected a value >= 16.")
    openai.check_sampling(body, (body.get("reasoning") or {}).get("effort"))
    output = (body.get("text") or {}).get("format") or {}
    if output.get("type") == "json_schema":
        openai.check_output(output, "text.format")
