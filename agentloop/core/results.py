"""Cuts large results down to what the model is shown, and lets it read the rest."""

import json
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import replace

from agentloop.data.errors import ToolError
from agentloop.data.events import Cut, ToolFinished
from agentloop.data.messages import Content, Media, Part, Text, ToolResult, text_of
from agentloop.data.usage import BYTES_PER_TOKEN, estimate_tokens

TURN_TOKENS = 75_000
PAGE_TOKENS = 8_000
NOTICE_TOKENS = 80
_MEDIA_TOKENS = 1_600
_MATCHES = 20
_GAP = re.compile(r"[\s,]*")


def size_of(parts: Sequence[Part]) -> int:
    """The estimated tokens of text and media."""
    size = 0
    for part in parts:
        if isinstance(part, Text):
            size += estimate_tokens(part.text)
        elif isinstance(part, Media):
            # Providers scale an image down, but read every page of a document.
            pages = 0 if part.media_type.startswith("image/") else len(part.data or "") // 100_000
            size += _MEDIA_TOKENS * (1 + pages)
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
    text, media = text_of(whole), _media(whole)
    shown = _head(text, tokens)
    offset = len(shown)
    extent = f"{offset} of {len(text)} characters"
    if len(shown) < len(text) and (ends := _item_ends(text)):
        count = sum(end < len(shown) for end in ends)
        extent = f"{count} of {len(ends)} items, of {len(text)} characters in all"
        if count:
            offset = ends[count - 1]
            shown = text[:offset] + "]"
    kept = 0
    room = tokens - estimate_tokens(shown)
    while kept < len(media) and (room := room - size_of([media[kept]])) >= 0:
        kept += 1
    if media:
        extent += f", and {kept} of {len(media)} attachments"
    notice = f"[Result truncated: showing {extent}. {read_on(result.call_id, offset)}]"
    return Cut(result.call_id, shown, notice, kept)


def read_on(call_id: str, offset: int) -> str:
    return f"Use read_result with call_id={json.dumps(call_id)} and offset={offset}, or a search."


def apply_cut(result: ToolResult, by: Cut) -> ToolResult:
    """The result as the model is shown it, with the whole of it kept."""
    whole = result.whole or result.content
    content: tuple[Content, ...] = (
        *([Text(by.text)] if by.text else []),
        *_media(whole)[: by.media],
    )
    earlier = result.notice if result.whole is None else ""
    return replace(result, content=content, whole=whole, notice=f"{earlier} {by.notice}".lstrip())


def _media(parts: Sequence[Content]) -> list[Media]:
    return [part for part in parts if isinstance(part, Media)]


def _head(text: str, tokens: int) -> str:
    """As much text as fits, without parting a letter from its accents or an emoji's joins."""
    size = tokens * BYTES_PER_TOKEN
    end = fitted = len(text[:size].encode()[:size].decode(errors="ignore"))
    while max(fitted - 32, 1) < end < len(text) and (
        unicodedata.category(text[end]) in ("Mn", "Mc", "Me", "Sk")
        or "\u200d" in text[end - 1 : end + 1]
    ):
        end -= 1
    return text[:end]


def _item_ends(text: str) -> list[int]:
    """Where each item ends, if the text is a JSON list."""
    if not (text.startswith("[") and text.endswith("]")):
        return []
    ends, end, decoder = [], 1, json.JSONDecoder()
    try:
        while (start := _GAP.match(text, end).end()) < len(text) - 1:  # type: ignore[union-attr]
            end = decoder.raw_decode(text, start)[1]
            ends.append(end)
    except (ValueError, RecursionError):
        return []
    return ends


def read(
    result: ToolResult, offset: int, search: str, attachment: int | None, tokens: int
) -> ToolResult:
    """One page of a whole result, the places where `search` occurs in it, or an attachment."""
    whole = result.whole or result.content
    text, media = text_of(whole), _media(whole)
    if attachment is not None:
        if not 1 <= attachment <= len(media):
            raise ToolError(f"That result has {len(media)} attachments, numbered from 1.")
        return ToolResult("", "", (media[attachment - 1],))
    if not 0 <= offset <= len(text):
        raise ToolError(f"The offset must be from 0 to {len(text)}.")
    if search:
        page, end = _search(text, search, offset, tokens)
        notice = "" if page else "[No match.]"
    else:
        page = _head(text[offset : offset + tokens * BYTES_PER_TOKEN + 1], tokens)
        end = offset + len(page)
        notice = f"[Characters {offset} to {end} of {len(text)}.]"
    if end < len(text):
        notice += f"[There is more. Go on with offset={end}.]"
    return ToolResult("", "", (Text(page),) if page else (), notice=notice)


def _search(text: str, search: str, offset: int, tokens: int) -> tuple[str, int]:
    """Excerpts around the matches, and where to go on from."""
    pattern = re.compile(re.escape(search), re.IGNORECASE)
    excerpts: list[str] = []
    while match := pattern.search(text, offset):
        start = max(match.start() - 100, 0)
        excerpt = f"offset {start}: {text[start : match.end() + 200]}"
        tokens -= estimate_tokens(excerpt)
        if excerpts and (tokens < 0 or len(excerpts) == _MATCHES):
            return "\n\n".join(excerpts), match.start()
        excerpts.append(excerpt)
        offset = match.end() + 100
    return "\n\n".join(excerpts), len(text)
