"""A request as `FakeProvider` received it, read the same way on every wire."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import groupby
from typing import Any

from agentloop.data.jsontext import dumps
from agentloop.data.messages import Json

_BASE64 = re.compile(rb'(?:;base64,|"data":")[A-Za-z0-9+/=]{100,}')
_WRITTEN_BY_MODELS = ("reasoning", "_call", "program", "mcp_list_tools", "mcp_approval_request")
_BYTES_PER_TOKEN = 4
_TOKENS_PER_FILE = 1_000


def blocks(content: Any) -> list[Json]:
    """Content as a list of blocks, though it may be written as a string or left out."""
    return [{"type": "text", "text": content}] if isinstance(content, str) else content or []


def input_items(body: Json) -> list[Json]:
    """A Responses request's input as a list, though it may be written as a string."""
    items = body.get("input") or []
    return [{"role": "user", "content": items}] if isinstance(items, str) else items


def is_from_model(item: Json) -> bool:
    """Whether a model wrote this message or Responses item."""
    kind = item.get("type", "")
    return item.get("role") == "assistant" or kind.endswith(_WRITTEN_BY_MODELS)


def _text(content: Any) -> str:
    return "\n".join(block["text"] for block in blocks(content) if block.get("text") is not None)


@dataclass(frozen=True)
class Received:
    """One request to a `FakeProvider`."""

    wire: str
    """"openai-chat", "openai" (Responses) or "anthropic"."""
    body: Json
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    """Looked up in any letter case."""
    path: str = ""
    """With its query."""

    @property
    def items(self) -> list[Json]:
        """The conversation in the wire's own form."""
        return input_items(self.body) if self.wire == "openai" else self.body["messages"]

    @property
    def turns(self) -> int:
        """How many replies the conversation holds so far."""
        return sum(from_model for from_model, _ in groupby(self.items, is_from_model))

    @property
    def results(self) -> list[str]:
        """The text of every tool result so far, oldest first."""
        found: list[Any] = []
        for item in self.items:
            if item.get("role") == "tool":
                found.append(item["content"])
            elif item.get("type") == "function_call_output":
                found.append(item["output"])
            elif item.get("role") == "user":
                parts = blocks(item["content"])
                found += [part.get("content") for part in parts if part["type"] == "tool_result"]
        return [_text(content) for content in found]

    @property
    def last_user(self) -> str:
        """The last text that the user wrote. Tool results do not count."""
        said = (_text(item["content"]) for item in self.items[::-1] if item.get("role") == "user")
        return next(filter(None, said), "")

    @cached_property
    def tokens(self) -> int:
        """The prompt's size: a token for 4 bytes of JSON, and 1,000 for an image or document."""
        prompt = [self.body.get(key) or "" for key in ("system", "instructions", "tools")]
        text, files = _BASE64.subn(b"", dumps([prompt, self.items]))
        return len(text) // _BYTES_PER_TOKEN + files * _TOKENS_PER_FILE
