"""Chooses the attachments to leave out of requests, when a provider cannot take them all."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace

from agentloop.data.attachments import file_text, is_text, label, media_tokens
from agentloop.data.cuts import fair_share, head, size_of
from agentloop.data.errors import ContextOverflowError
from agentloop.data.events import Compacted, LeftOut
from agentloop.data.messages import AssistantMessage, Media, Message, UserMessage
from agentloop.data.sizes import estimate
from agentloop.data.usage import BYTES_PER_TOKEN
from agentloop.runtime.summary import Ask

logger = logging.getLogger("agentloop")

_MAX_TRIALS = 20
_READ = " Use read_result with that call_id to see it."


@dataclass(frozen=True, slots=True)
class _Attached:
    message: int
    part: int
    media: Media
    is_new: bool
    """No reply has come since, so the model has yet to see it."""
    is_old: bool
    """It precedes the user's latest message, or is in a result that the model has seen."""

    def left_out(self, why: str) -> LeftOut:
        return LeftOut(self.message, self.part, f"[Left out: {label(self.media)}. {why}]")


def _attached(messages: Sequence[Message]) -> list[_Attached]:
    """The attachments that a request holds, the oldest first."""
    reply = question = -1
    for index, message in enumerate(messages):
        if isinstance(message, AssistantMessage):
            reply = index
        elif isinstance(message, UserMessage) and message.author == "user":
            question = index
    return [
        _Attached(index, number, part, index > reply, index < question or question < index < reply)
        for index, message in enumerate(messages)
        if not isinstance(message, AssistantMessage)
        for number, part in enumerate(message.content)
        if isinstance(part, Media)
    ]


def _bytes(each: _Attached) -> int:
    return len(each.media.data or "")


def is_mostly_media(messages: Sequence[Message]) -> bool:
    """Whether images and documents are more of a request's bytes than text is."""
    files = [each for each in _attached(messages) if not is_text(each.media)]
    text = estimate(messages) - size_of([each.media for each in files])
    return sum(map(_bytes, files)) > text * BYTES_PER_TOKEN


def oldest(messages: Sequence[Message], can_read: bool, by_count: bool = False) -> Compacted | None:
    """Leave out the older half of the attachments, by their bytes or by their number."""
    files = [each for each in _attached(messages) if not is_text(each.media)]
    weights = {id(each): 1 if by_count else _bytes(each) for each in files}
    excess, left_out = sum(weights.values()) // 2 or 1, []
    files = [each for each in files if weights[id(each)]]
    # What the model is working on goes last, and only if it can be read back.
    old = [each for each in files if each.is_old]
    for each in old or (files if can_read else []):
        if excess > 0:
            left_out.append(each.left_out(f"The request was too large.{_READ if can_read else ''}"))
            excess -= weights[id(each)]
    return Compacted(left_out=tuple(left_out)) if left_out else None


async def refused(messages: Sequence[Message], can_read: bool, ask: Ask) -> Compacted | None:
    """Leave out what the provider refused.

    Its error seldom says which attachment that is, so each new one is sent alone. If they all
    pass, the request held too many, or an old one that another model had accepted.
    """
    files = [each for each in _attached(messages) if not is_text(each.media)]
    bad = files if len(files) == 1 else []
    for each in [] if bad else [each for each in files if each.is_new][-_MAX_TRIALS:]:
        try:
            await ask("Reply with the word OK.", each.media)
        except ContextOverflowError:
            bad.append(each)
    if bad:
        logger.warning("The provider refused %d attachment(s). The model is told so.", len(bad))
        why = "The model's provider refused it, so you cannot see it. Say so if that matters."
        return Compacted(left_out=tuple(each.left_out(why) for each in bad))
    return oldest(messages, can_read, by_count=True)


def largest(messages: Sequence[Message], tokens: int) -> tuple[LeftOut, ...]:
    """Fit the user's attachments into `tokens`. A text file keeps its first lines."""
    files = [e for e in _attached(messages) if isinstance(messages[e.message], UserMessage)]
    share = fair_share([media_tokens(each.media) for each in files], tokens)
    left_out = []
    for each in files:
        if media_tokens(each.media) > share:
            start = head(file_text(each.media), min(share, 2000)) if is_text(each.media) else ""
            entry = each.left_out(f"It is too large for the window.{_READ}")
            left_out.append(
                replace(entry, text=f"{entry.text} It begins:\n{start}") if start else entry
            )
    return tuple(left_out)
