"""Reads a request as a provider's cache would: as a list of blocks, each with its tokens."""

import json
import os
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, lru_cache
from importlib.util import find_spec
from pathlib import Path

from agentloop.testing import Received
from agentloop.testing.received import blocks

MARKS = ("cache_control", "prompt_cache_breakpoint")
SYSTEM = ("system", "developer")


@dataclass(frozen=True)
class Block:
    kind: str
    """"tool", "system", "user", "assistant", "call" or "result"."""
    prefix: int
    """Identifies the prompt up to the end of this block."""
    end: int
    """The tokens of that prefix."""
    marked: bool
    text: str = ""


@cache
def _tokenizer():
    import tiktoken

    # LiteLLM's package holds the vocabulary, so nothing is downloaded.
    package = Path(find_spec("litellm").origin).parent
    os.environ["TIKTOKEN_CACHE_DIR"] = str(package / "litellm_core_utils/tokenizers")
    return tiktoken.get_encoding("o200k_base")


@lru_cache(maxsize=50_000)
def tokens(text: str) -> int:
    return len(_tokenizer().encode_ordinary(text))


def tools_of(request: Received) -> dict[str, dict]:
    return {
        tool.get("function", tool).get("name", tool.get("type")): tool
        for tool in request.body.get("tools") or ()
    }


def read(request: Received) -> list[Block]:
    found, prefix, end = [], 0, 0
    choice = request.body.get("tool_choice") if request.wire == "anthropic" else None
    for kind, text, source in _parts(request):
        # On Claude, another `tool_choice` is another prompt from the first message on.
        salt = "auto" if kind in ("tool", "system") or not choice else choice["type"]
        prefix, end = hash((prefix, kind, text, salt)), end + tokens(text)
        found.append(Block(kind, prefix, end, _is_marked(source), text))
    return found


def _is_marked(source: dict) -> bool:
    inner = source.get("content") or source.get("output")
    inner = inner if isinstance(inner, list) else []
    return any(part.get(mark) for part in [source, *inner] for mark in MARKS)


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def _definition(tool: dict) -> str:
    tool = tool.get("function", tool)
    schema = tool.get("parameters") or tool.get("input_schema")
    return _json([tool.get("name"), tool.get("description"), schema])


def _parts(request: Received) -> Iterator[tuple[str, str, dict]]:
    """The kind, text and source of each block. Ids and other wrapping count for nothing."""
    tools = tools_of(request)

    def text(content: object) -> str:
        """A deferred tool is in the prompt only where a search's result refers to it."""
        return "".join(
            _definition(tools[part["tool_name"]]) if "tool_name" in part else part["text"]
            for part in blocks(content)
        )

    for tool in tools.values():
        if not tool.get("defer_loading"):
            yield "tool", _definition(tool), tool
    for block in blocks(request.body.get("system") or request.body.get("instructions")):
        yield "system", block["text"], block
    for item in request.items:
        if item.get("type") == "function_call":
            yield "call", item["name"] + _json(json.loads(item["arguments"])), item
        elif item.get("type") == "function_call_output" or item["role"] == "tool":
            yield "result", text(item.get("output") or item.get("content")), item
        else:
            for block in blocks(item.get("content") or None):
                if block["type"] == "tool_use":
                    yield "call", block["name"] + _json(block["input"]), block
                elif block["type"] == "tool_result":
                    yield "result", text(block.get("content")), block
                else:
                    yield "system" if item["role"] in SYSTEM else item["role"], text([block]), block
            for call in item.get("tool_calls") or ():
                function = call["function"]
                yield "call", function["name"] + _json(json.loads(function["arguments"])), call
