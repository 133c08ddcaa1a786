"""Takes the matches of `redact=` out of a recording."""

import base64
import itertools
import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote, unquote_plus

from agentloop.data.jsontext import dumps
from agentloop.testing.differences import MASKED, REDACTED, Mask, Masks
from agentloop.testing.rewriting import Edit, replaced, rewritten

_URL_WORD = re.compile(r"[\w.~%+-]+")
_TEXT_TYPE = re.compile(r"^text/|json|xml|yaml")


class Redactor:
    """Gives each distinct match a numbered placeholder, so that a replay can tell them apart."""

    def __init__(self, patterns: Masks) -> None:
        self._mask = Mask(patterns)
        self._placeholders: dict[str, str] = {}
        self._taken: set[str] = set()
        self._numbered = (f"<redacted-{number}>" for number in itertools.count(1))
        self._elsewhere: dict[str, str] = {}

    def __bool__(self) -> bool:
        return bool(self._mask.patterns)

    @property
    def originals(self) -> dict[str, str]:
        """What each placeholder stands for."""
        return {placeholder: text for text, placeholder in list(self._placeholders.items())}

    def reserve(self, value: Any) -> None:
        """Keep clear of the placeholders that this data already has."""
        self._taken.update(REDACTED.findall(dumps(value).decode()))

    def __call__(self, value: Any) -> Any:
        """JSON-like data, with a placeholder for each match."""
        if not self:
            return value
        self.reserve(value)
        value = rewritten(self._decoded(value), self._find)
        if not self._elsewhere:
            return value
        return replaced(value, self._elsewhere | {each: each for each in self._taken})

    def _find(self, text: str) -> Iterator[Edit]:
        """The matches in the text, then those in what is left of it when read as a URL."""
        done = 0
        for start, stop in [*self._matches(text), (len(text), len(text))]:
            for word in _URL_WORD.finditer(text, done, start):
                readings = (unquote(word[0]), unquote_plus(word[0]))
                if plain := next((r for r in readings if r != word[0] and self._matches(r)), ""):
                    yield *word.span(), self(plain)
            if start < (done := stop):
                yield start, stop, self._placeholder(text[start:stop])

    def _matches(self, text: str) -> list[tuple[int, int]]:
        spans = self._mask.spans(text)
        return [
            (a, b) for a, b in spans if not REDACTED.fullmatch(text, a, b) and text[a:b] != MASKED
        ]

    def _placeholder(self, text: str) -> str:
        if text not in self._placeholders:
            self._placeholders[text] = new = next(p for p in self._numbered if p not in self._taken)
            self._taken.add(new)
            # A pattern that needs the words around a value would miss it where it stands alone.
            if self._matches(text) != [(0, len(text))]:
                self._elsewhere[text] = new
        return self._placeholders[text]

    def _decoded(self, value: Any) -> Any:
        """Redacts attached text files, and drops logprobs, which spell a reply out in bytes."""
        if isinstance(value, list):
            return [self._decoded(item) for item in value]
        if not isinstance(value, dict):
            return value
        attached = value.get("type") == "media" and value.get("data")
        if attached and _TEXT_TYPE.search(value.get("media_type", "")):
            text = self(base64.b64decode(attached).decode(errors="surrogateescape"))
            return value | {
                "data": base64.b64encode(text.encode(errors="surrogateescape")).decode()
            }
        return {
            key: None
            if key == "logprobs" and isinstance(item, dict | list)
            else self._decoded(item)
            for key, item in value.items()
        }
