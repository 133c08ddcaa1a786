"""Compares what was recorded with what happens now, and says briefly what changed."""

import itertools
import json
import os
import re
from collections.abc import Iterable, Iterator
from typing import Any

from agentloop.errors import AgentError, ConfigError

Masks = str | re.Pattern[str] | Iterable[str | re.Pattern[str]]
"""Regular expressions for text that changes from run to run, such as dates."""

MASKED = "<masked>"
_MOST_PLACES, _MOST_LINES, _WIDTH = 4, 4, 160
_ABSENT = object()


class MismatchError(AgentError):
    """Today's agent does not do what a cassette or a session recorded."""


class Mask:
    """Hides volatile text, so that it is neither compared nor shown."""

    def __init__(self, masks: Masks) -> None:
        items = [masks] if isinstance(masks, str | re.Pattern) else masks
        try:
            self._patterns = [re.compile(item) for item in items]
        except (re.error, TypeError) as error:
            raise ConfigError(f"A mask must be a regular expression: {error}.") from None

    def __call__(self, value: Any) -> Any:
        """JSON-like data, with all its text masked. Masking twice changes nothing."""
        if isinstance(value, dict):
            return {key: self(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self(item) for item in value]
        if isinstance(value, str):
            for pattern in self._patterns:
                pieces = (pattern.sub(_hide, piece) for piece in value.split(MASKED))
                value = MASKED.join(pieces)
        return value


def _hide(match: re.Match[str]) -> str:
    return MASKED if match.group() else ""


def diff(recorded: Any, today: Any, place: str = "") -> str:
    """The first few places where two pieces of JSON-like data differ. Empty if none do."""
    found = list(itertools.islice(_places(recorded, today, place), _MOST_PLACES + 1))
    lines = [line for each in found[:_MOST_PLACES] for line in _shown(*each)]
    return "\n".join([*lines, "  and more"] if found[_MOST_PLACES:] else lines)


def _places(old: Any, new: Any, place: str) -> Iterator[tuple[str, Any, Any]]:
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            inner = f"{place}.{key}" if place else str(key)
            yield from _places(old.get(key, _ABSENT), new.get(key, _ABSENT), inner)
    elif isinstance(old, list) and isinstance(new, list):
        for index, (before, after) in enumerate(itertools.zip_longest(old, new, fillvalue=_ABSENT)):
            yield from _places(before, after, f"{place}[{index}]")
    elif old != new:
        yield place, old, new


def _shown(place: str, old: Any, new: Any) -> list[str]:
    as_text = all(isinstance(value, str) or value is _ABSENT for value in (old, new))
    before, after = _lines(old, as_text), _lines(new, as_text)
    for _ in ("from the start", "from the end"):
        same = len(os.path.commonprefix([before, after]))
        before, after = before[same:][::-1], after[same:][::-1]
    # A long line is shown from just before its first change.
    start = max(len(os.path.commonprefix(["".join(before[:1]), "".join(after[:1])])) - 40, 0)
    shown = [f"  {printable(place)}"] if place else []
    for sign, lines in (("-", before), ("+", after)):
        for number, line in enumerate(lines[:_MOST_LINES]):
            line = f"...{line[start:]}" if start and not number and len(line) > _WIDTH else line
            shown.append(f"    {sign} {printable(line)}")
        if more := len(lines[_MOST_LINES:]):
            shown.append(f"    {sign} ({more} more lines)")
    return shown


def _lines(value: Any, as_text: bool) -> list[str]:
    if value is _ABSENT:
        return []
    if as_text:  # quotes show a change that is only blank space
        return [line if line and line == line.strip() else f'"{line}"' for line in value.split("\n")]
    return [json.dumps(value, ensure_ascii=False, default=str)]


def printable(text: str, width: int = _WIDTH) -> str:
    """The start of some text, on one line, with nothing in it that a terminal would obey."""
    shown = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text[:width])
    return f"{shown}..." if len(text) > width else shown
