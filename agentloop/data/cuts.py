"""Cuts large results down to what the model is shown."""

import json
import re
import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from agentloop.data.attachments import file_text, is_text, label, media_tokens
from agentloop.data.events import Cut, ToolFinished
from agentloop.data.messages import Content, Media, Part, Text, ToolResult, text_of
from agentloop.data.usage import BYTES_PER_TOKEN, estimate_tokens

TURN_TOKENS = 75_000
NOTICE_TOKENS = 80
_CUT_NOTICE = re.compile(r" ?\[Result (cleared|truncated).*", re.DOTALL)
_GAP = re.compile(r"[\s,]*")


def size_of(parts: Sequence[Part]) -> int:
    """The estimated tokens of text and media."""
    size = 0
    for part in parts:
        if isinstance(part, Text):
            size += estimate_tokens(part.text)
        elif isinstance(part, Media):
            size += media_tokens(part)
    return size


def turn_cap(window: int | None, largest: int = 0) -> int:
    """The tokens that one turn's results share."""
    cap = max(TURN_TOKENS, largest)
    return cap if window is None else min(cap, window // 3)


def cut_turn(finished: Sequence[ToolFinished], window: int | None) -> tuple[Cut, ...]:
    """Fit a turn's results within their own caps and the cap that they share."""
    sizes = [size_of(entry.result.content) for entry in finished]
    wants = [min(size, e.max_tokens or size) for size, e in zip(sizes, finished, strict=True)]
    share = fair_share(wants, turn_cap(window, max(wants, default=0)))
    return tuple(
        cut(entry.result, want if want <= share else max(share - NOTICE_TOKENS, 0))
        for entry, size, want in zip(finished, sizes, wants, strict=True)
        if size > want or size > max(share, NOTICE_TOKENS)
    )


def fair_share(wants: Sequence[int], total: int) -> int:
    """The most that any one may have, if the small ones are left whole."""
    for index, want in enumerate(sorted(wants)):
        if want > (share := total // (len(wants) - index)):
            return share
        total -= want
    return max(wants, default=0)


def cut(result: ToolResult, tokens: int) -> Cut:
    """The beginning of a result, with a notice of how much more there is."""
    whole = result.whole or result.content
    text, media = with_text_files(whole), attachments(whole)
    shown = head(text, tokens)
    offset = len(shown)
    extent = f"{offset} of {len(text)} characters"
    if len(shown) < len(text) and (count := _count_items(text)):
        ends = _item_ends(text, len(shown))
        extent = f"{len(ends)} of {count} items, of {len(text)} characters in all"
        if ends:
            offset = ends[-1]
            shown = text[:offset] + "]"
    kept, room = [], tokens - estimate_tokens(shown)
    others = [(index, each) for index, each in enumerate(media) if not is_text(each)]
    for index, each in others:
        # One that was left out before may have been refused.
        if (size := media_tokens(each)) <= room and each in result.content:
            kept.append(index)
            room -= size
    if others:
        extent += f", and {len(kept)} of {len(others)} attachments"
    advice = _how_to_read(result.call_id, offset)
    if missing := [index for index, _ in others if index not in kept]:
        advice += f" The first one missing is attachment={missing[0] + 1}."
    return _cut(result, shown, f"[Result truncated: showing {extent}. {advice}]", tuple(kept))


def clear(result: ToolResult) -> Cut:
    """None of a result, but a notice of how to read it."""
    return _cut(result, "", f"[Result cleared to save room. {_how_to_read(result.call_id, 0)}]")


def _cut(result: ToolResult, text: str, notice: str, kept: tuple[int, ...] = ()) -> Cut:
    if result.whole is not None:  # `apply_cut` will replace its notice, and not add to it
        notice = f"{own_notice(result)} {notice}".lstrip()
    return Cut(result.call_id, text, notice, kept=kept)


def own_notice(result: ToolResult) -> str:
    """What the harness said about the call, without any notice of a cut."""
    return _CUT_NOTICE.sub("", result.notice)


def _how_to_read(call_id: str, offset: int) -> str:
    return f"Use read_result with call_id={json.dumps(call_id)} and offset={offset}, or a search."


def apply_cut(result: ToolResult, by: Cut) -> ToolResult:
    """The result as the model is shown it, with the whole of it kept."""
    whole = result.whole or result.content
    media = attachments(whole)
    content: tuple[Content, ...] = (
        *([Text(by.text)] if by.text else []),
        *media[: by.media],
        *[media[index] for index in by.kept],
    )
    earlier = result.notice if result.whole is None else ""
    return replace(result, content=content, whole=whole, notice=f"{earlier} {by.notice}".lstrip())


def attachments(parts: Sequence[Part]) -> list[Media]:
    return [part for part in parts if isinstance(part, Media)]


def with_text_files(parts: tuple[Content, ...]) -> str:
    """The text among some parts, followed by that of their text files."""
    files = [f"Contents of {label(m)}:\n{file_text(m)}" for m in attachments(parts) if is_text(m)]
    return "\n".join(filter(None, [text_of(parts), *files]))


def head(text: str, tokens: int) -> str:
    """As much text as fits, without parting a letter from its accents or an emoji's joins."""
    size = tokens * BYTES_PER_TOKEN
    end = fitted = len(text[:size].encode()[:size].decode(errors="ignore"))
    while max(fitted - 32, 1) < end < len(text) and (
        unicodedata.category(text[end]) in ("Mn", "Mc", "Me", "Sk")
        or "\u200d" in text[end - 1 : end + 1]
    ):
        end -= 1
    return text[:end]


def _count_items(text: str) -> int:
    """How many items the text has, if it is a JSON list."""
    with suppress(ValueError, RecursionError):
        if text.startswith("[") and text.endswith("]"):
            return len(json.loads(text, object_pairs_hook=len))  # no object is kept
    return 0


def _item_ends(text: str, limit: int) -> list[int]:
    """Where the items of a JSON list end, for those that end before `limit`."""
    ends, end, decoder = [], 1, json.JSONDecoder()
    text = text[: limit + 64]  # with the rest of a number that the limit would split
    with suppress(ValueError):
        while (end := decoder.raw_decode(text, _GAP.match(text, end).end())[1]) < limit:  # type: ignore[union-attr]
            ends.append(end)
    return ends
