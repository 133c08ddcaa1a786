"""The marks at which a provider's prompt cache ends an entry.

Those after the tools and the system prompt serve other conversations. The last one follows this
conversation as it grows, and OpenAI places that one itself.
"""

from agentloop.data.jsontext import dumps, loads
from agentloop.data.messages import Json

MARK = {"type": "ephemeral"}
SHORTEST_BYTES = 2_000
"""No provider caches a prefix that is much shorter."""


def with_breakpoint(kind: str, text: str) -> list[Json]:
    """Some text as a block of that kind, with OpenAI's mark."""
    return [{"type": kind, "text": text, "prompt_cache_breakpoint": {"mode": "explicit"}}]


def marked(content: str | list[Json]) -> list[Json]:
    """Content as blocks, with a mark on the last."""
    blocks = [{"type": "text", "text": content}] if isinstance(content, str) else content
    return [*blocks[:-1], {**blocks[-1], "cache_control": MARK}]


def with_last_marked(encoded: bytes) -> bytes:
    """Some encoded messages with a mark at their end, if there is a block that can take one."""
    messages = loads(b"[%b]" % encoded)
    for message in reversed(messages):
        if message["role"] != "assistant" and message["content"]:
            message["content"] = marked(message["content"])
            break
    return dumps(messages)[1:-1]
