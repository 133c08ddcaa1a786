"""Replaces text in JSON-like data, even where JSON escapes it or a stream splits it."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

Edit = tuple[int, int, str]
"""Where some text starts and ends, and what takes its place."""
Find = Callable[[str], Iterable[Edit]]
"""The edits that some plain text needs."""
_Place = tuple[Any, ...]

_USERS_DATA = frozenset({"arguments", "input", "calls", "structured", "metadata"})
_STRUCTURE = frozenset(
    {"type", "role", "object", "model", "id", "call_id", "item_id", "run_id", "parent", "trace"}
    | {"data", "media_type", "signature", "encrypted_content", "fingerprint"}
)
_STREAM_KEYS = ("type", "index", "output_index", "content_index", "summary_index")
_BETWEEN_QUOTES = re.compile(r'(?:[^"\\\n]++|\\.)++')
_TOKEN, _WITHIN_WORD = re.compile(r"(?s)[A-Za-z0-9]+|."), re.compile(r"[A-Za-z0-9]{2}")
_CHARACTER = re.compile(r"\\u[dD][89abAB]..\\u[dD][c-fC-F]..|\\u....|\\?.")


def replaced(value: Any, changes: Mapping[str, str]) -> Any:
    """The data with each of these texts replaced, unless it is part of a longer word or number."""
    lengths = sorted({len(text) for text in changes if text}, reverse=True)
    first = {text[:1] for text in changes}

    def find(text: str) -> Iterator[Edit]:
        done = 0
        for start in (token.start() for token in _TOKEN.finditer(text)):
            if start < done or text[start] not in first:
                continue
            for stop in (start + length for length in lengths):
                new = changes.get(text[start:stop]) if stop <= len(text) else None
                if new is not None and not _WITHIN_WORD.match(text, stop - 1):
                    yield start, (done := stop), new
                    break

    return rewritten(value, find) if changes else value


def rewritten(value: Any, find: Find) -> Any:
    """The data with these edits made. Ids, signatures and encoded media are left as they are."""
    streams: dict[_Place, list[str]] = defaultdict(list)

    def collect(place: _Place, text: str) -> str:
        if "delta" in place:
            streams[place].append(text)
        return text

    def change(place: _Place, text: str) -> str:
        return next(edited[place] if "delta" in place else _edited([text], find))

    _walk(value, collect, ())
    edited = {place: _edited(chunks, find) for place, chunks in streams.items()}
    return _walk(value, change, ())


def _walk(value: Any, change: Callable[[_Place, str], str], place: _Place) -> Any:
    """The chunks of one streamed text have the same place."""
    users = not _USERS_DATA.isdisjoint(place)
    if isinstance(value, dict):
        place = (*place, str([value.get(key) for key in _STREAM_KEYS]))
        return {
            change((), key): (
                item if key in _STRUCTURE and not users else _walk(item, change, (*place, key))
            )
            for key, item in value.items()
        }
    if isinstance(value, list | tuple):
        return [_walk(item, change, place) for item in value]
    if users and type(value) is int and (text := change((), str(value))) != str(value):
        return int(text) if text.isdecimal() else text
    return change(place, value) if isinstance(value, str) else value


def _edited(chunks: Sequence[str], find: Find) -> Iterator[str]:
    """The chunks of a text. A replacement goes whole into the chunk where its match began."""
    text, done, end = "".join(chunks), 0, 0
    edits = sorted(_edits(text, find), reverse=True)
    for chunk in chunks:
        end += len(chunk)
        pieces: list[str] = []
        while edits and edits[-1][0] < end:
            start, stop, new = edits.pop()
            if start >= done:
                pieces += text[done:start], new
            done = max(done, stop)
        yield "".join(pieces) + text[done:end]
        done = max(done, end)


def _edits(text: str, find: Find) -> Iterator[Edit]:
    """Escaped text is searched as it reads, at any depth. Then the rest is searched as it is."""
    rest = list(text) if "\\" in text else []
    for run in _BETWEEN_QUOTES.finditer(text) if rest else ():
        try:
            plain = json.loads(f'"{run[0]}"', strict=False)
        except ValueError:
            continue
        if plain != run[0] and (edits := list(_edits(plain, find))):
            at = [*(each.start() for each in _CHARACTER.finditer(text, *run.span())), run.end()]
            for start, stop, new in edits:
                yield at[start], at[stop], _escaped(new)
                rest[at[start] : at[stop]] = "\0" * (at[stop] - at[start])
    for start, stop, new in find("".join(rest) or text):
        if text[start:stop].isdecimal() and text.endswith(('":', '": '), 0, start):
            new = new if new.isdecimal() else f'"{new}"'  # a number in JSON
        elif new != _escaped(new) and '":' in text[:start] and text.count('"', 0, start) % 2:
            new = _escaped(new)
        yield start, stop, new


def _escaped(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)[1:-1]
