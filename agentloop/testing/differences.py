"""Compares what was recorded with what happens now, and says briefly what changed."""

import contextlib
import functools
import glob
import hashlib
import itertools
import json
import re
import unicodedata
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from typing import Any, Literal

from agentloop.data.errors import AgentError, ConfigError
from agentloop.data.jsontext import dumps
from agentloop.data.messages import Json, Media, Part, Text, ToolResult

Masks = str | re.Pattern[str] | Iterable[str | re.Pattern[str]]
"""Regular expressions for text that changes from run to run, such as dates."""

Ignorable = Literal["instructions", "tools", "settings", "model"]
Ignore = Ignorable | Iterable[Ignorable]
"""The kinds of difference that do not count."""

IGNORABLE = {
    "instructions": ("instructions", "react_prompt"),
    "tools": ("tools", "tool_search", "conditional_tools"),
    "settings": ("settings", "parallel_tool_calls", "output_schema"),
    "model": ("model",),
}
MASKED, SECRET = "<masked>", "<secret>"
REDACTED = re.compile(r"<redacted-\d+>")
_PLACEHOLDER = re.compile(f"{MASKED}|{REDACTED.pattern}")
_TAKEN_OUT = re.compile(f"{SECRET}|{REDACTED.pattern}")
_SCRIPT_FRAMES = re.compile(r'(?m)^Traceback .*\n  File "script".*\n(  .*\n)*(SyntaxError: .*)?')
"""Where a script failed, and how its syntax is wrong: the words of the sandbox and its version."""
_MOST_PLACES, _MOST_LINES, _WIDTH = 4, 4, 160
_ABSENT = object()


class MismatchError(AgentError):
    """Today's agent does not do what a cassette or a session recorded."""


def ignored_fields(ignore: Ignore) -> set[str]:
    """The fields of a request that `ignore=` names."""
    kinds = [ignore] if isinstance(ignore, str) else ignore
    try:
        return {name for kind in kinds for name in IGNORABLE[kind]}
    except (KeyError, TypeError):
        raise ConfigError(f"ignore takes {', '.join(IGNORABLE)}, not {ignore!r}.") from None


def without(request: Json, fields: Container[str]) -> Json:
    return {name: value for name, value in request.items() if name not in fields}


def is_redacted(value: Any) -> bool:
    """Whether some text was taken out of this data."""
    return REDACTED.search(dumps(value).decode()) is not None


class Mask:
    """Hides volatile text, so that it is neither compared nor shown."""

    def __init__(self, masks: Masks) -> None:
        items = [masks] if isinstance(masks, str | re.Pattern) else masks
        self.spans = functools.cache(self._spans)  # each request repeats the earlier messages
        try:
            self.patterns = [re.compile(item) for item in items]
            self.spans("")  # a pattern of bytes fails here
        except (re.error, TypeError) as error:
            raise ConfigError(f"This must be a regular expression: {error}.") from None

    def __call__(self, value: Any, keep: Callable[[str], bool] = lambda match: False) -> Any:
        """JSON-like data, with each match masked but those to `keep`."""

        def masked(text: str) -> str:
            pieces: list[str] = []
            done = 0
            for start, stop in self.spans(text):
                match = text[start:stop]
                kept = keep(match) or (REDACTED.match(match) and REDACTED not in self.patterns)
                pieces += text[done:start], match if kept else MASKED
                done = stop
            return "".join(pieces) + text[done:]

        return with_text(value, masked) if self.patterns else value

    def _spans(self, text: str) -> list[tuple[int, int]]:
        """Where the matches and placeholders are. A pattern sees only what earlier ones left."""
        found = [match.span() for match in _PLACEHOLDER.finditer(text)]
        for pattern in self.patterns:
            edges = [0, *itertools.chain(*found), len(text)]
            for start, stop in zip(edges[::2], edges[1::2], strict=True):
                matches = pattern.finditer(text[start:stop])
                found += [(start + m.start(), start + m.end()) for m in matches if m[0]]
            found.sort()
        return found

    def matches(self, text: str) -> list[str]:
        return [text[start:stop] for start, stop in self.spans(text)] if self.patterns else []


def with_text(value: Any, change: Callable[[str], str]) -> Any:
    """JSON-like data, with each string value changed, and each key that was redacted."""
    if isinstance(value, dict):
        changed: Json = {}
        for key, item in value.items():
            if isinstance(key, str) and REDACTED.search(key):
                key = change(key)
            changed[f"{key} {len(changed)}" if key in changed else key] = with_text(item, change)
        return changed
    if isinstance(value, list | tuple):
        return [with_text(item, change) for item in value]
    return change(value) if isinstance(value, str) else value


def diff(recorded: Any, today: Any) -> str:
    """The first few places where two pieces of JSON-like data differ. Empty if none do."""
    found = list(itertools.islice(places(recorded, today), _MOST_PLACES + 1))
    lines = [line for each in found[:_MOST_PLACES] for line in _shown(*each)]
    return "\n".join([*lines, "  and more"] if found[_MOST_PLACES:] else lines)


def places(old: Any, new: Any, place: str = "") -> Iterator[tuple[str, Any, Any]]:
    """Each place where two pieces of data differ, with what each of them has there."""
    if old == new:
        return
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            inner = f"{place}.{key}" if place else str(key)
            yield from places(old.get(key, _ABSENT), new.get(key, _ABSENT), inner)
    elif isinstance(old, list) and isinstance(new, list):
        for index, (before, after) in enumerate(itertools.zip_longest(old, new, fillvalue=_ABSENT)):
            yield from places(before, after, f"{place}[{index}]")
    elif not (isinstance(old, str) and _is_same_text(old, new)):
        yield place, old, new


def _is_same_text(recorded: str, today: Any) -> bool:
    recorded, tracebacks = _SCRIPT_FRAMES.subn("", recorded)
    if not isinstance(today, str):  # a request leaves out a result that has only agentloop's words
        return today is _ABSENT and bool(tracebacks) and not recorded
    today = _SCRIPT_FRAMES.sub("", today) if tracebacks else today
    return recorded == today or _fits(recorded, today)


def _fits(recorded: str, today: str) -> bool:
    """Text that was taken out stands for any of today's within one word, and so hides no more."""
    if not _TAKEN_OUT.search(recorded):
        return False
    old, new = re.split(r"(\s)", recorded), re.split(r"(\s)", today)
    return len(old) == len(new) and all(
        was == now or fnmatchcase(now, _TAKEN_OUT.sub("*", glob.escape(was)))
        for was, now in zip(old, new, strict=True)
    )


def _shown(place: str, old: Any, new: Any) -> list[str]:
    as_text = all(isinstance(value, str) or value is _ABSENT for value in (old, new))
    if len({unicodedata.normalize("NFC", str(value)) for value in (old, new)}) == 1:
        old, new, as_text = ascii(old), ascii(new), True  # they would look the same
    before, after = _lines(old, as_text), _lines(new, as_text)
    for _ in ("from the start", "from the end"):
        same = _shared(before, after)
        before, after = before[same:][::-1], after[same:][::-1]
    # A long line is shown from just before its first change.
    start = max(_shared("".join(before[:1]), "".join(after[:1])) - 40, 0)
    shown = [f"  {printable(place)}"] if place else []
    for sign, lines in (("-", before), ("+", after)):
        for number, line in enumerate(lines[:_MOST_LINES]):
            line = f"...{line[start:]}" if start and not number and len(line) > _WIDTH else line
            shown.append(f"    {sign} {printable(line)}")
        if more := len(lines[_MOST_LINES:]):
            shown.append(f"    {sign} ({more} more lines)")
    return shown


def _shared(first: Sequence[str], second: Sequence[str]) -> int:
    """The length of the beginning that both have."""
    pairs = enumerate(zip(first, second, strict=False))
    return next((n for n, (a, b) in pairs if a != b), min(len(first), len(second)))


def _lines(value: Any, as_text: bool) -> list[str]:
    if value is _ABSENT:
        return []
    if as_text:  # quotes show a change that is only blank space
        return [
            line if line and line == line.strip() else f'"{line}"' for line in value.split("\n")
        ]
    return [json.dumps(value, ensure_ascii=False, default=str)]


def result_text(result: ToolResult) -> str:
    """What a tool said, without agentloop's own words, and with the keys of JSON in one order."""
    if result.is_json and result.whole is None:
        with contextlib.suppress(ValueError):
            value = result.value
            return json.dumps(value, ensure_ascii=False, sort_keys=True, separators=(",", ":"))
    # Where a cut falls depends on how long our words are.
    worded = any(isinstance(part, Text) and part.commentary for part in result.whole or ())
    parts = result.whole if result.whole and worded else result.content
    return "\n".join(part.text for part in parts if isinstance(part, Text) and not part.commentary)


def media_in(parts: Iterable[Part]) -> list[str]:
    """A digest of each image or document, whose data is unreadable and whose URL may be signed."""
    return [
        f"{part.media_type} {hashlib.sha256(dumps(part.data or part.url)).hexdigest()[:16]}"
        for part in parts
        if isinstance(part, Media)
    ]


def printable(text: str, width: int = _WIDTH) -> str:
    """The start of some text, on one line, with nothing in it that a terminal would obey."""
    shown = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text[:width])
    return f"{shown}..." if len(text) > width else shown
