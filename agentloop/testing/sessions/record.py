"""A session from one start or resume to the next, indexed for replay, and what replay finds."""

import itertools
from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from agentloop.data import events
from agentloop.data.events import Entry
from agentloop.data.jsontext import dumps
from agentloop.data.messages import ToolCall, ToolResult
from agentloop.testing.differences import Mask, diff, printable

Path = tuple[str, ...]
"""The ids of the calls around something, outermost first, and for a call then its own."""


@dataclass(slots=True)
class Part:
    """What the agent, or one sub-agent, did until it stopped."""

    start: events.RunStarted
    steps: deque[events.Replied | events.Compacted] = field(default_factory=deque)
    end: events.RunEnded | None = None
    """`None` if the process died."""

    @property
    def interrupted(self) -> bool:
        return self.end is None or self.end.status in ("failed", "cancelled")


class Record:
    """Those entries, with the ones of sub-agents and scripts."""

    def __init__(self, run: int, entries: Sequence[Entry], mask: Mask) -> None:
        self.run, self.mask = run, mask
        decisions = itertools.takewhile(lambda e: isinstance(e, events.Decided), entries[1:])
        self.opening = 1 + len(list(decisions))
        """How many of the entries are the user's doing."""
        self.parts: dict[Path, Part] = {}
        self.calls: dict[Path, ToolCall] = {}
        self.asked: dict[Path, ToolCall] = {}
        self.started: dict[Path, float] = {}
        self.finished: dict[Path, events.ToolFinished] = {}
        self.parents = {entry.parent for entry in entries}
        self.cancelled: set[Path] = set()
        self.observed: dict[Path, deque[events.Observed]] = defaultdict(deque)
        for entry in entries:
            self._index(entry)

        self.difference = ""
        """The first that was found."""
        self.live: dict[Path, str] = {}
        """The calls that ran for real, each with how its result changed, if it did."""
        self.opaque: set[Path] = set()
        """The calls whose inner calls were not played."""

    def _index(self, entry: Entry) -> None:
        path, part = entry.parent, self.parts.get(entry.parent)
        match entry:
            case events.RunStarted():
                self.parts[path] = Part(entry)
            case events.Replied() | events.Compacted() if part:
                part.steps.append(entry)
                if isinstance(entry, events.Replied):
                    self.calls.update({(*path, c.id): c for c in entry.message.tool_calls})
            case events.RunEnded() if part:
                part.end = entry
            case events.ApprovalAsked():
                self.calls[*path, entry.call.id] = self.asked[*path, entry.call.id] = entry.call
            case events.ToolStarted():
                self.calls[*path, entry.call.id] = entry.call
                self.started[*path, entry.call.id] = entry.at
            case events.ToolFinished() if entry.result.outcome == "cancelled":
                self.cancelled.add((*path, entry.result.call_id))  # which the agent did not decide
            case events.ToolFinished():
                self.finished[*path, entry.result.call_id] = entry
            case events.Observed():
                self.observed[path].append(entry)

    def differs(self, place: str, what: str, detail: str = "") -> None:
        """Note a difference, unless there is an earlier one."""
        self.difference = self.difference or self.finding(place, what, detail)

    def compare(self, place: str, what: str, recorded: Any, today: Any) -> None:
        """Note a difference if two pieces of data have one."""
        if changed := diff(self.mask(recorded), self.mask(today)):
            self.differs(place, what, changed)

    def finding(self, place: str, what: str, detail: str) -> str:
        return f"Run {self.run}, {place}: {what}.\n{detail}".rstrip()

    def place(self, path: Path, call: ToolCall | None = None) -> str:
        """Names a call for the user."""
        where = f"call {printable('/'.join(path))}"
        if not (call := call or self.calls.get(path)):
            return where
        arguments = printable(call.broken or dumps(call.arguments).decode(), 80)
        return f"{where}, {printable(call.name)}({arguments})"


def outcome_of(result: ToolResult) -> str:
    """How a call ended, for the user."""
    return f"{result.outcome} ({printable(result.text, 300)})" if result.is_error else "ok"
