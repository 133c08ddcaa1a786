"""Measures a conversation against its window, to tell when it has to be compacted."""

import math
from collections.abc import Sequence

from agentloop.data.cuts import size_of
from agentloop.data.jsontext import dumps
from agentloop.data.messages import AssistantMessage, Media, Message, Text, ToolResult
from agentloop.data.usage import BYTES_PER_TOKEN

FULL = 0.8
"""Compact at this share of the room for messages, which leaves some for the reply."""


def is_nearly_full(messages: Sequence[Message], window: int | None) -> bool:
    if not window:
        return False
    if (tokens := request_tokens(messages, window)) <= window * FULL:
        return False
    fixed = max(tokens - estimate(messages), 0)  # the instructions and the tools
    return tokens - fixed > (window - fixed) * FULL


def request_tokens(messages: Sequence[Message], window: int | None) -> int:
    """The next request's size: the provider's last count, and an estimate of what came since."""
    size, most = 0, window or math.inf
    for message in reversed(messages):
        if isinstance(message, ToolResult) and message.handoff:
            most /= 2  # a large count may be mostly the last agent's instructions and tools
        usage = message.usage if isinstance(message, AssistantMessage) else None
        if usage and usage.input_tokens:
            if (counted := usage.context_tokens) and min(counted, usage.input_tokens) <= most:
                return size + counted
            # A sum of passes is only an upper bound, and so is the count of a request that was made
            # for a larger window. An older count may predate a compaction.
            return min(size + usage.total_tokens, estimate(messages))
        size += estimate([message])
    return size


def estimate(messages: Sequence[Message]) -> int:
    """The tokens of some messages, judged by their length."""
    size = 0
    for message in messages:
        parts = message.parts if isinstance(message, ToolResult) else message.content
        size += 8 + size_of(parts)
        for part in parts:
            if not isinstance(part, Text | Media):
                size += len(dumps(part)) // BYTES_PER_TOKEN
    return size
