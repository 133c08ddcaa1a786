"""Splits a stream's bytes into server-sent events.

The HTTP library's own reader passes each event through four generators, which was a third of the
cost of a step.
"""

import codecs


class TooLarge(Exception):
    """One event is over the limit."""


class EventReader:
    """Takes bytes as they come, in time that grows with their length however they are split."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._rest = bytearray()
        self._is_first, self._after_cr = True, False

    def feed(self, chunk: bytes) -> list[tuple[bytes, str]]:
        """The name and the data of each event that this chunk completes."""
        if self._after_cr or b"\r" in chunk:
            chunk = self._with_newlines(chunk)
        if rest := self._rest:
            ends = b"\n\n" in chunk or (rest.endswith(b"\n") and chunk.startswith(b"\n"))
            rest += chunk
            if len(rest) > self._limit + len(chunk):
                raise TooLarge
            if not ends:
                return []
            chunk = bytes(rest)
        *blocks, tail = chunk.split(b"\n\n")
        rest[:] = tail
        if self._is_first and blocks:
            self._is_first, blocks[0] = False, blocks[0].removeprefix(codecs.BOM_UTF8)
        events = []
        for block in blocks:
            if len(block) > self._limit:
                raise TooLarge
            name, data = b"", []
            for line in block.split(b"\n"):
                field, _, value = line.partition(b":")
                if field == b"data":
                    data.append(value.removeprefix(b" "))
                elif field == b"event":
                    name = value.removeprefix(b" ")
            if data:
                events.append((name, b"\n".join(data).decode(errors="replace")))
        return events

    def _with_newlines(self, chunk: bytes) -> bytes:
        if not chunk:
            return chunk
        if self._after_cr:
            chunk = chunk.removeprefix(b"\n")
        self._after_cr = chunk.endswith(b"\r")
        return chunk.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
