"""The built-in tool with which a model reads what was cut from its context."""

import functools

from agentloop.core.history import every_message
from agentloop.core.log import Log
from agentloop.core.results import NOTICE_TOKENS, PAGE_TOKENS, read, turn_cap
from agentloop.data.errors import ToolError
from agentloop.data.messages import ToolResult
from agentloop.tools.context import Context
from agentloop.tools.definition import Tool


async def _read_result(
    ctx: Context, call_id: str, offset: int = 0, search: str = "", attachment: int | None = None
) -> ToolResult:
    """Read more of a tool result that was truncated or cleared.

    Args:
        offset: The character to start at.
        search: Show only the places that contain this text.
        attachment: Get this image or file instead, counting from 1.
    """
    log: Log = ctx._branch.log
    for message in reversed(list(every_message(log.messages))):
        if isinstance(message, ToolResult) and message.call_id == call_id:
            tokens = min(PAGE_TOKENS, max(turn_cap(log.window) - NOTICE_TOKENS, NOTICE_TOKENS))
            return read(message, offset, search, attachment, tokens)
    raise ToolError(f"This conversation has no result with the call_id {call_id[:100]!r}.")


@functools.cache
def read_result_tool() -> Tool:
    """The built-in tool of every agent that has tools."""
    return Tool(_read_result, name="read_result", read_only=True, parallel_safe=True, builtin=True)
