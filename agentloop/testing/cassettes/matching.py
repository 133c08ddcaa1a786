"""Finds today's request among the recorded ones, and says how one that is not there differs."""

import functools
import itertools
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from agentloop.data.messages import Json
from agentloop.testing.cassettes.privacy import Secrets, ambient_secrets
from agentloop.testing.differences import MASKED, Mask, diff, places, printable, without
from agentloop.testing.redaction import Redactor
from agentloop.testing.rewriting import replaced


@dataclass(eq=False)
class MatchRules:
    """The user's rules for what counts as the same request."""

    mask: Mask
    redactor: Redactor
    ignored: set[str]
    today: dict[str, str] = field(default_factory=dict)
    """Recorded text that was masked or redacted, and what has last been seen in its place."""
    lock: threading.Lock = field(default_factory=threading.Lock)


class RecordedRequests:
    """Hands out each recorded request once."""

    def __init__(self, noun: str, requests: Sequence[Json], rules: MatchRules) -> None:
        self._noun, self._rules = noun, rules
        self._requests = [without(request, rules.ignored) for request in requests]
        self._recorded = functools.cache(lambda number: rules.mask(self._requests[number]))
        self.unplayed = list(range(len(requests)))

    def claim(self, request: Json) -> tuple[int, dict[str, str]] | None:
        """The number of the recording, and the text in its response that is another today."""
        rules = self._rules
        with rules.lock:
            for today, stand_ins in self._spellings(request):
                masked = rules.mask(today)
                for number in self.unplayed:
                    if _length(self._requests[number]) == _length(today) and not any(
                        places(self._recorded(number), masked)
                    ):
                        self.unplayed.remove(number)
                        return number, self._changes(self._requests[number], today, stand_ins)
        return None

    def _changes(self, recorded: Json, today: Json, stand_ins: dict[str, str]) -> dict[str, str]:
        originals = stand_ins | self._rules.redactor.originals
        pairs = {old: originals.get(new, new) for old, new in self._pairs(recorded, today)}
        self._rules.today |= pairs
        # A model knows only its request, but a server remembers the earlier ones.
        known = pairs if "messages" in recorded else self._rules.today
        return {old: new for old, new in known.items() if old != new}

    def _spellings(self, request: Json) -> Iterator[tuple[Json, dict[str, str]]]:
        """Each way to write a request, with the recorded text that stands in it for today's."""
        rules = self._rules
        yield (request := rules.redactor(without(request, rules.ignored))), {}
        # A reply may have used a masked value without the words by which the mask knows it.
        if stand_ins := {old: new for old, new in rules.today.items() if old != new}:
            back = {new: old for old, new in stand_ins.items()}
            yield (request := replaced(request, back)), stand_ins
        # Only now: today's credential may have been ordinary text when this was recorded.
        yield Secrets(ambient_secrets()).hidden(request), stand_ins

    def _pairs(self, old: Any, new: Any) -> Iterator[tuple[str, str]]:
        if isinstance(old, dict) and isinstance(new, dict):
            for key in old:
                yield from self._pairs(old[key], new.get(key))
        elif isinstance(old, list) and isinstance(new, list):
            for before, after in zip(old, new, strict=False):
                yield from self._pairs(before, after)
        elif isinstance(old, str) and isinstance(new, str):
            before, after = map(self._rules.mask.matches, (old, new))
            if len(before) == len(after):
                yield from (pair for pair in zip(before, after, strict=True) if pair[0] != MASKED)

    def difference(self, request: Json) -> str:
        """How a request that could not be claimed differs from the nearest one that is left."""
        with self._rules.lock:
            today = self._rules.mask([*self._spellings(request)][-1][0])
            left = list(self.unplayed)
        if not left:
            count = len(self._requests)
            return f"It makes a {self._noun} more than the {count} recorded: {_end(today)}"

        def distance(number: int) -> tuple[int, int]:
            changes = itertools.islice(places(self._recorded(number), today), 100)
            return abs(_length(self._requests[number]) - _length(today)), len(list(changes))

        number = min(left, key=distance)
        shown = diff(self._recorded(number), today)
        return f"{self._noun.capitalize()} {number + 1} differs (- recorded, + now):\n{shown}"

    def unused(self, numbers: Sequence[int]) -> str:
        """Says that these recordings were not played. Empty if there are none."""
        if not numbers:
            return ""
        return (
            f"{len(numbers)} of the {len(self._requests)} recorded {self._noun}s went unused. The "
            f"first is {self._noun} {numbers[0] + 1}: {_end(self._recorded(numbers[0]))}"
        )


def _length(request: Json) -> int:
    return len(request.get("messages", ()))


def _end(request: Json) -> str:
    if "url" in request:
        return printable(f"{request['method']} {request['url']}")
    return f"it ends with {printable(str(request['messages'][-1:])[1:-1])}"
