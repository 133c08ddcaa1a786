"""Signs the fake's reasoning, so that the rules can check it later without keeping state."""

import hashlib
import json
from collections.abc import Iterator
from typing import Any, NamedTuple

from agentloop.data.messages import Json
from agentloop.testing.received import blocks

THINKING = "fake-signature."
REASONING = "fake-encrypted."


def _canonical(value: Any) -> bytes:
    return json.dumps(value, sort_keys=True).encode()


def digest(value: Any) -> str:
    """A short digest of JSON data, whatever the order of its keys."""
    return hashlib.sha256(_canonical(value)).hexdigest()[:16]


def encrypted(item_id: str) -> str:
    """The `encrypted_content` of a Responses reasoning item."""
    return REASONING + digest(item_id)


class Signature(NamedTuple):
    """The digests in a thinking block's signature."""

    model: str
    prefix: str
    """Of the system prompt, the tools and the earlier blocks, thinking aside."""
    previous: str
    """Of the thinking block before, which makes a gap in the middle show."""
    text: str

    @property
    def encoded(self) -> str:
        return THINKING + ".".join(self)

    @classmethod
    def read(cls, signature: str) -> "Signature | None":
        """The parts of a signature, if the fake made it."""
        parts = signature.removeprefix(THINKING).split(".")
        return cls(*parts) if signature.startswith(THINKING) and len(parts) == 4 else None


def _bare(block: Json) -> Json:
    """A block without what may change freely."""
    bare = {k: v for k, v in block.items() if k != "cache_control" and v is not None}
    if block.get("type") == "tool_result":
        bare["content"] = [_bare(part) for part in blocks(block.get("content"))]
        bare["is_error"] = bool(block.get("is_error"))
    return bare


def expected(body: Json) -> Iterator[tuple[str, Json, Signature]]:
    """Each thinking block of a request: its path, itself, and the signature it would get there."""
    tools = sorted(digest(_bare(tool)) for tool in body.get("tools") or [])
    prefix = hashlib.sha256(_canonical([[_bare(b) for b in blocks(body.get("system"))], tools]))
    model, previous = digest(body["model"]), ""
    for m, message in enumerate(body["messages"]):
        for b, block in enumerate(blocks(message["content"])):
            if block["type"] == "thinking":
                text = digest(block["thinking"])
                signed = Signature(model, prefix.hexdigest()[:16], previous, text)
                yield f"messages.{m}.content.{b}", block, signed
                if block["signature"].startswith(THINKING + model):
                    previous = digest(block["signature"])
            elif block["type"] != "redacted_thinking":
                prefix.update(_canonical([message["role"], _bare(block)]))


def sign(body: Json, thinking: str) -> str:
    """The signature of a thinking block that opens the reply to a request."""
    block = {"type": "thinking", "thinking": thinking, "signature": ""}
    messages = [*body["messages"], {"role": "assistant", "content": [block]}]
    *_, (_, _, signed) = expected({**body, "messages": messages})
    return signed.encoded
