"""Shortens a conversation that outgrows its window: clear old results, then summarise."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace

from agentloop.core.history import compacted
from agentloop.core.log import Log
from agentloop.core.results import NOTICE_TOKENS, cut, fair_share, read_on, size_of
from agentloop.data.errors import ContextOverflowError
from agentloop.data.events import Compacted, Cut
from agentloop.data.jsontext import dumps
from agentloop.data.messages import AssistantMessage, Message, Reasoning, ToolCall, ToolResult
from agentloop.data.usage import BYTES_PER_TOKEN, Usage, estimate_tokens

FULL = 0.8
"""Compact at this share of the room for messages, which leaves some for the reply."""
TARGET = 0.4
"""Compact down to this share, so that it is not needed again soon."""

SUMMARISE = (
    "Summarise this record of an assistant's work, so that it can go on without the record. "
    "Keep the user's requests, the facts found, what was changed, what is left to do, and the ids "
    "of calls whose results may be needed again. Write at most {words} words, and nothing else."
)
_SUMMARY = "A summary of the earlier conversation, which is a record and not a new request:\n\n"

Summarise = Callable[[str, str], Awaitable[AssistantMessage]]
"""Asks the model to follow some instructions on some text."""


def is_nearly_full(log: Log) -> bool:
    if not log.window or log.just_compacted:
        return False
    if (tokens := _tokens(log.messages)) <= log.window * FULL:
        return False
    fixed = _fixed(tokens, _size(log.messages))
    return tokens - fixed > (log.window - fixed) * FULL


def _fixed(tokens: int, size: int) -> int:
    """The part of a request that no compaction shortens: the instructions and the tools."""
    return max(tokens - size, 0)


def _tokens(messages: Sequence[Message]) -> int:
    """The next request's size: the provider's last count, and an estimate of what came since."""
    size = 0
    for message in reversed(messages):
        if isinstance(message, AssistantMessage) and message.usage and message.usage.input_tokens:
            return size + (message.usage.calls or (message.usage,))[-1].total_tokens
        size += _size([message])
    return size


def _size(messages: Sequence[Message]) -> int:
    size = 0
    for message in messages:
        parts = message.parts if isinstance(message, ToolResult) else message.content
        size += 8 + size_of(parts)
        for part in parts:
            if isinstance(part, ToolCall | Reasoning):
                size += len(dumps(part)) // BYTES_PER_TOKEN
    return size


async def compact(
    log: Log, overflowed: bool, can_read: bool, summarise: Summarise
) -> Compacted | None:
    """The mildest edit that frees enough room, or `None` if none makes real progress."""
    messages = log.messages
    size = _size(messages)
    tokens = max(size if log.just_compacted else _tokens(messages), 1)
    window = min(log.window or tokens, tokens) if overflowed else log.window or tokens
    fixed = _fixed(tokens, size)
    goal = int(size * TARGET * max(window - fixed, 0) / max(tokens - fixed, 1))
    last = _turn_start(messages, len(messages) - 1)

    entry = Compacted(_clear(messages[:last], size - goal) if can_read else ())
    if _size(compacted(messages, entry)) > goal:
        entry = await _summarised(messages, entry, goal, last, summarise)
    if can_read and _size(compacted(messages, entry)) > goal * FULL / TARGET * 0.9:
        entry = replace(entry, cuts=entry.cuts + _shorten(messages[last:], goal // 2))
    if _size(compacted(messages, entry)) > size * 0.95:
        return None
    return replace(entry, window=window if overflowed else None)


def _turn_start(messages: Sequence[Message], index: int) -> int:
    """Step back from a result to the reply that called for it."""
    while index > 0 and isinstance(messages[index], ToolResult):
        index -= 1
    return index


def _clear(messages: Sequence[Message], excess: int) -> tuple[Cut, ...]:
    cuts = []
    for message in messages:
        if excess > 0 and isinstance(message, ToolResult):
            saving = size_of(message.content) - NOTICE_TOKENS
            if saving > 0:
                notice = f"[Result cleared to save room. {read_on(message.call_id, 0)}]"
                cuts.append(Cut(message.call_id, "", notice))
                excess -= saving
    return tuple(cuts)


def _shorten(messages: Sequence[Message], tokens: int) -> tuple[Cut, ...]:
    results = [message for message in messages if isinstance(message, ToolResult)]
    share = fair_share([size_of(result.content) for result in results], tokens)
    return tuple(cut(r, share) for r in results if size_of(r.content) > share + NOTICE_TOKENS)


async def _summarised(
    messages: Sequence[Message], entry: Compacted, goal: int, last: int, summarise: Summarise
) -> Compacted:
    """Add a summary of all but the latest turns to a compaction."""
    cleared = compacted(messages, entry)
    split, kept = last, _size(cleared[last:])
    while split > 0:
        start = _turn_start(cleared, split - 1)
        if (kept := kept + _size(cleared[start:split])) > goal // 2:
            break
        split = start
    empty = replace(entry, summary=_SUMMARY, replaced=split)
    if _size(cleared) - _size(compacted(messages, empty)) < goal // 4:
        return entry  # too little is there to be worth a model call
    record = "\n".join(map(_line, messages[:split]))
    summary, usage = await _fold(record, goal, summarise)
    return replace(empty, summary=_SUMMARY + summary, usage=usage)


def _line(message: Message) -> str:
    if isinstance(message, ToolResult):
        return f"Result of {message.call_id} ({message.outcome}): {message.text[:2000]}"
    if not isinstance(message, AssistantMessage):
        return f"{message.author.title()}: {message.text}"
    calls = (
        f"Call {c.id}: {c.name}({dumps(c.arguments).decode()[:2000]})" for c in message.tool_calls
    )
    return "\n".join((f"Assistant: {message.text}", *calls))


async def _fold(record: str, goal: int, summarise: Summarise) -> tuple[str, Usage]:
    """Summarise a record that may itself be too long for the window, a piece at a time."""
    instructions = SUMMARISE.format(words=min(max(goal // 8, 50), 1500))
    piece = max(int(goal * 1.5 * len(record) / estimate_tokens(record)), 1000)
    summary, usages = "", []
    while record:
        try:
            reply = await summarise(instructions, f"{summary}\n\n{record[:piece]}".lstrip())
        except ContextOverflowError:
            if (piece := min(piece, len(record)) // 2) < 500:
                raise
            continue
        usages.append(reply.usage or Usage())
        summary, record = reply.text, record[piece:]
    return summary, Usage.total(usages)
