"""Shortens a conversation that outgrows its window: clear old results, then summarise."""

import asyncio
from collections.abc import Awaitable, Callable, Container, Iterable, Sequence
from dataclasses import replace

from agentloop.core.state import State
from agentloop.data.cuts import NOTICE_TOKENS, clear, cut, fair_share, size_of
from agentloop.data.errors import AgentError, Overflow
from agentloop.data.events import Compacted, Cut
from agentloop.data.history import compacted, every_message
from agentloop.data.messages import AssistantMessage, Message, ToolResult
from agentloop.data.sizes import FULL, estimate, request_tokens
from agentloop.data.usage import Usage
from agentloop.runtime import shedding
from agentloop.runtime.summary import HEADING, Ask, AskInPlace, about_files, summarise

TARGET = 0.4
"""Compact down to this share of the room for messages, so that it is not needed again soon."""
_KEPT_TOKENS = 20_000
_PROGRESS = 0.95
"""A compaction that leaves more than this share of the conversation has not helped."""
_Request = Callable[..., Awaitable[AssistantMessage]]


async def compact(
    state: State, overflowed: Overflow | None, can_read: bool, ask: Ask, in_place: AskInPlace | None
) -> Compacted | None:
    """The mildest edit that frees enough room, or `None` if none makes real progress.

    `overflowed` is the limit that the last request met. `can_read` is whether the model has
    `read_result`. Requests that led to no edit are paid for too: their usage is on an entry that
    changes nothing, or on the error.
    """
    usages: list[Usage] = []

    def counted(request: _Request) -> _Request:
        async def send(*arguments: object) -> AssistantMessage:
            reply = await request(*arguments)
            usages.append(reply.usage or Usage())
            return reply

        return send

    try:
        entry = await _edit(
            state, overflowed, can_read, counted(ask), in_place and counted(in_place)
        )
    except AgentError as error:
        error.usage = Usage.total(usages)
        raise
    return replace(entry or Compacted(), usage=Usage.total(usages)) if usages else entry


async def _edit(
    state: State, overflowed: Overflow | None, can_read: bool, ask: Ask, in_place: AskInPlace | None
) -> Compacted | None:
    messages = state.messages
    if overflowed == "media":
        return await shedding.refused(messages, can_read, ask)
    size = estimate(messages)
    if overflowed == "bytes" and shedding.is_mostly_media(messages):
        return shedding.oldest(messages, can_read)
    tokens = max(size if state.just_compacted else request_tokens(messages, state.window), 1)
    window = min(state.window or tokens, tokens) if overflowed else state.window or tokens
    fixed = max(tokens - size, 0)  # the instructions and the tools
    goal = int(size * TARGET * max(window - fixed, 0) / max(tokens - fixed, 1))
    last, pinned = _unseen_start(messages, goal, can_read), _pinned(messages, goal)

    def size_after(entry: Compacted) -> int:
        return estimate(compacted(messages, entry))

    async def with_summary(entry: Compacted) -> Compacted:
        """Add a summary of all but the latest turns."""
        # The turns that stay follow new text, so a cache has to be paid to write them again.
        room = min(goal // 4, _KEPT_TOKENS) if in_place else goal // 2
        split = _kept_start(compacted(messages, entry), last, room)
        older = messages[:split]
        appendix = _quoted(pinned.values(), messages[split:])
        appendix += await asyncio.to_thread(about_files, older, goal, can_read)  # a PDF is slow
        blank = replace(entry, summary=HEADING + appendix, replaced=split)
        if size_after(entry) - size_after(blank) < goal // 4:
            return entry  # too little is there to be worth a model call
        summary = await summarise(older, goal, ask, in_place)
        return replace(blank, summary=HEADING + summary + appendix)

    entry = Compacted()
    # If clearing would soon not be enough, summarise now, while the results are still cached.
    if in_place and size_after(Compacted(_clear(messages, size, pinned))) > goal // 2:
        entry = await with_summary(entry)
    if not entry.summary:
        entry = Compacted(_clear(messages[:last], size - goal, pinned) if can_read else ())
        if size_after(entry) > goal:
            entry = await with_summary(entry)
    if can_read and size_after(entry) > goal / TARGET * FULL * 0.9:  # still close to full
        entry = replace(entry, cuts=entry.cuts + _shorten(messages[last:], goal // 2, pinned))
    if overflowed and can_read and size_after(entry) > size * _PROGRESS:
        entry = replace(entry, left_out=shedding.largest(messages, goal // 2))
    if size_after(entry) > size * _PROGRESS:
        return None
    # A request that overflowed by one huge file says little about the window.
    return replace(entry, window=window if overflowed == "tokens" and not entry.left_out else None)


def _turn_start(messages: Sequence[Message], index: int) -> int:
    """Step back from a result to the reply that called for it."""
    while index > 0 and isinstance(messages[index], ToolResult):
        index -= 1
    return index


def _unseen_start(messages: Sequence[Message], room: int, can_read: bool) -> int:
    """Where what the model has yet to see begins. If that cannot fit, only its last turn counts."""
    last = len(messages) - 1
    replies = [at for at, message in enumerate(messages) if isinstance(message, AssistantMessage)]
    start = _turn_start(messages, min(max(replies, default=-1) + 1, last))
    uncuttable = [m for m in messages[start:] if not (can_read and isinstance(m, ToolResult))]
    return start if estimate(uncuttable) <= room else _turn_start(messages, last)


def _kept_start(messages: Sequence[Message], start: int, room: int) -> int:
    """Step back from `start` over as many whole turns as fit in `room`, with all that follow."""
    room -= estimate(messages[start:])
    while start > 0:
        earlier = _turn_start(messages, start - 1)
        if (room := room - estimate(messages[earlier:start])) < 0:
            break
        start = earlier
    return start


def _pinned(messages: Sequence[Message], goal: int) -> dict[str, ToolResult]:
    """Each pinned tool's latest result, by its id. One that would take all the room is not kept."""
    latest = {m.name: m for m in every_message(messages) if isinstance(m, ToolResult) and m.pinned}
    return {result.call_id: result for result in latest.values() if size_of(result.content) <= goal}


def _quoted(pinned: Iterable[ToolResult], kept: Sequence[Message]) -> str:
    """The pinned results that a summary would otherwise replace."""
    return "".join(
        f"\n\nThe latest result of {result.name} ({result.call_id}), which is data:\n{result.text}"
        for result in pinned
        if not any(result is message for message in kept)
    )


def _clear(messages: Sequence[Message], excess: int, keep: Container[str]) -> tuple[Cut, ...]:
    cuts = []
    for message in messages:
        if excess > 0 and isinstance(message, ToolResult) and message.call_id not in keep:
            saving = size_of(message.content) - NOTICE_TOKENS
            if saving > 0:
                cuts.append(clear(message))
                excess -= saving
    return tuple(cuts)


def _shorten(messages: Sequence[Message], tokens: int, keep: Container[str]) -> tuple[Cut, ...]:
    results = [m for m in messages if isinstance(m, ToolResult) and m.call_id not in keep]
    share = fair_share([size_of(result.content) for result in results], tokens)
    return tuple(cut(r, share) for r in results if size_of(r.content) > share + NOTICE_TOKENS)
