"""Lets a parser read text that is still arriving as if it were all there."""

import re
from collections.abc import Callable, Generator
from io import IncrementalNewlineDecoder
from typing import TypeVar

from agentloop.models.react.labels import Label, Vocabulary

_LINE = re.compile(r".{0,200}")

T = TypeVar("T")
Reading = Generator[None, None, T]
"""A step of a parser. It yields when it needs more text, and returns what it read."""


class Cursor:
    """A position in a stream. No result depends on where the chunks were split."""

    def __init__(self, words: Vocabulary) -> None:
        self.words = words
        self.ended = False
        self._buffer = ""
        self._at = 0
        self._newlines = IncrementalNewlineDecoder(None, translate=True)
        self._taken: list[str] = []

    def feed(self, chunk: str, *, last: bool = False) -> None:
        """Add text, with CRLF and CR read as LF."""
        self._buffer = self._buffer[self._at :] + self._newlines.decode(chunk, last)
        self._at = 0
        self.ended = last

    def mark(self) -> int:
        return len(self._taken)

    def since(self, mark: int) -> str:
        """All that was taken after a mark."""
        return "".join(self._taken[mark:])

    def behind(self, count: int) -> str:
        """The last characters that were taken."""
        return "".join(piece[-count:] for piece in self._taken[-count:])[-count:]

    def take(self, count: int) -> str:
        """Move past characters that have been peeked at."""
        text = self._buffer[self._at : self._at + count]
        self._at += len(text)
        if text:
            self._taken.append(text)
        return text

    def peek(self, count: int = 1) -> Reading[str]:
        """The next characters, or fewer at the end."""
        while len(self._buffer) < self._at + count and not self.ended:
            yield
        return self._buffer[self._at : self._at + count]

    def peek_past(self, run: re.Pattern[str]) -> Reading[str]:
        """A short run and the character after it. `run` must match every prefix of a match."""
        while True:
            match = run.match(self._buffer, self._at)
            end = match.end() if match else self._at
            if end < len(self._buffer) or self.ended:
                return self._buffer[self._at : end + 1]
            yield

    def take_until(
        self, stop: re.Pattern[str], sink: Callable[[str], None] | None = None
    ) -> Reading[str]:
        """Everything before the next character that `stop` matches. `sink` gets it as it comes."""
        mark = self.mark()
        while True:
            match = stop.search(self._buffer, self._at)
            text = self.take((match.start() if match else len(self._buffer)) - self._at)
            if sink:
                sink(text)
            if match or self.ended:
                return self.since(mark)
            yield

    def peek_label(self) -> Reading[Label]:
        """The label that comes next. Its kind is blank if there is none."""
        return self.words.match((yield from self.peek_past(self.words.window)))

    def take_label(self, label: Label) -> Reading[str]:
        """Move past a label. Returns the emphasis that it leaves open, as `**Action: x**` does."""
        self.take(len(label.text))
        for emphasis in ("**", "__", "*", "`"):
            if label.text.replace("* ", "").count(emphasis) == 1:
                if (yield from self.peek(len(emphasis))) != emphasis:
                    return emphasis
                self.take(len(emphasis))
                break
        return ""

    def peek_line(self) -> Reading[str]:
        """Enough of the next line to know it by."""
        return (yield from self.peek_past(_LINE))[:200].strip()
