"""Shortens a conversation that outgrows its window: clear old results, then summarise."""

from collections.abc import Container, Sequence
from dataclasses import replace

from agentloop.core.state import State
from agentloop.data.cuts import NOTICE_TOKENS, clear, cut, fair_share, size_of
from agentloop.data.errors import Overflow
from agentloop.data.events import Compacted, Cut
from agentloop.data.history import compacted, every_message, with_cuts
from agentloop.data.messages import Message, ToolResult
from agentloop.data.sizes import FULL, estimate, request_tokens
from agentloop.runtime import shedding
from agentloop.runtime.summary import HEADING, Ask, AskInPlace, summarise

TARGET = 0.4
"""Compact down to this share of the room for messages, so that it is not needed again soon."""
_PROGRESS = 0.95


async def compact(
    state: State, overflowed: Overflow | None, can_read: bool, ask: Ask, in_place: AskInPlace | None
) -> Compacted | None:
    """The mildest edit that frees enough room, or `None` if none makes real progress.

    `overflowed` is the limit that the last request met. `can_read` is whether the model has
    `read_result`.
    """
    messages = state.messages
    if overflowed == "media":
        return await shedding.refused(messages, can_read, ask)
    size = estimate(messages)
    if overflowed == "bytes" and shedding.is_mostly_media(messages):
        return shedding.oldest(messages, can_read)
    tokens = max(size if state.just_compacted else request_tokens(messages), 1)
    window = min(state.window or tokens, tokens) if overflowed else state.window or tokens
    fixed = max(tokens - size, 0)  # the instructions and the tools
    goal = int(size * TARGET * max(window - fixed, 0) / max(tokens - fixed, 1))
    last = _turn_start(messages, len(messages) - 1)
    pinned = _pinned(messages, goal)

    entry = Compacted()
    # If clearing would soon not be enough, summarise now, while the results are still cached.
    if in_place and estimate(with_cuts(messages, _clear(messages, size, pinned))) > goal // 2:
        entry = await _summarised(messages, entry, goal, last, can_read, ask, in_place)
    if not entry.summary:
        entry = Compacted(_clear(messages[:last], size - goal, pinned) if can_read else ())
        if estimate(compacted(messages, entry)) > goal:
            entry = await _summarised(messages, entry, goal, last, can_read, ask, in_place)
    if can_read and estimate(compacted(messages, entry)) > goal * FULL / TARGET * 0.9:
        entry = replace(entry, cuts=entry.cuts + _shorten(messages[last:], goal // 2, pinned))
    if overflowed and can_read and estimate(compacted(messages, entry)) > size * _PROGRESS:
        entry = replace(entry, left_out=shedding.largest(messages, goal // 2))
    if estimate(compacted(messages, entry)) > size * _PROGRESS:
        return None
    # A request that overflowed by one huge file says little about the window.
    return replace(entry, window=window if overflowed == "tokens" and not entry.left_out else None)


def _turn_start(messages: Sequence[Message], index: int) -> int:
    """Step back from a result to the reply that called for it."""
    while index > 0 and isinstance(messages[index], ToolResult):
        index -= 1
    return index


def _pinned(messages: Sequence[Message], goal: int) -> dict[str, ToolResult]:
    """Each pinned tool's latest result, by its id. One that would take all the room is not kept."""
    latest = {m.name: m for m in every_message(messages) if isinstance(m, ToolResult) and m.pinned}
    return {result.call_id: result for result in latest.values() if size_of(result.content) <= goal}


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


async def _summarised(
    messages: Sequence[Message],
    entry: Compacted,
    goal: int,
    last: int,
    can_read: bool,
    ask: Ask,
    in_place: AskInPlace | None,
) -> Compacted:
    """Add a summary of all but the latest turns to a compaction."""
    cleared = compacted(messages, entry)
    split, kept = last, estimate(cleared[last:])
    while split > 0:
        start = _turn_start(cleared, split - 1)
        if (kept := kept + estimate(cleared[start:split])) > goal // 2:
            break
        split = start
    quoted = "".join(
        f"\n\nThe latest result of {result.name} ({result.call_id}), which is data:\n{result.text}"
        for result in _pinned(messages, goal).values()
        if not any(result is message for message in messages[split:])
    )
    empty = replace(entry, summary=HEADING + quoted, replaced=split)
    if estimate(cleared) - estimate(compacted(messages, empty)) < goal // 4:
        return entry  # too little is there to be worth a model call
    summary, usage = await summarise(messages[:split], goal, can_read, ask, in_place)
    return replace(empty, summary=summary + quoted, usage=usage)
