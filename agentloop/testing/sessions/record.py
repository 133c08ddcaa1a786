"""One run of a stored session, indexed for replay, and what the replay finds in it."""

from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from agentloop import events
from agentloop.events import Entry
from agentloop.jsontext import dumps
from agentloop.messages import ToolCall, ToolResult
from agentloop.testing.differences import Mask, diff, printable

Path = tuple[str, ...]
"""The ids of the calls around something, outermost first, and for a call then its own."""


@dataclass(slots=True)
class Part:
    """What one agent did from one start or resume until it stopped."""

    start: events.RunStarted
    steps: deque[events.Replied | events.Compacted] = field(default_factory=deque)
    end: events.RunEnded | None = None
    """`None` if the process died."""

    @property
    def interrupted(self) -> bool:
        return self.end is None or self.end.status in ("failed", "cancelled")


class Record:
    """The entries of one run, with those of its sub-agents and scripts."""

    def __init__(self, number: int, entries: Sequence[Entry], mask: Mask) -> None:
        self.number, self.mask = number, mask
        self.parts: dict[Path, deque[Part]] = defaultdict(deque)
        self.decisions: list[events.Decided] = []
        self.calls: dict[Path, ToolCall] = {}
        self.asked: dict[Path, ToolCall] = {}
        self.finished: dict[Path, events.ToolFinished] = {}
        self.shown: dict[Path, str] = {}
        """What the model was shown of each result that was cut."""
        self.observed: set[Path] = set()
        """The calls whose results the model went on to read."""
        self._unread: dict[Path, list[Path]] = defaultdict(list)
        for entry in entries:
            self._index(entry)

        self.difference = ""
        """The first that was found."""
        self.changes: dict[Path, str] = {}
        """How the results of live tools changed."""

    def _index(self, entry: Entry) -> None:
        path, parts = entry.parent, self.parts[entry.parent]
        match entry:
            case events.RunStarted():
                parts.append(Part(entry))
            case events.Replied() | events.Compacted() if parts:
                parts[-1].steps.append(entry)
                self.observed.update(self._unread.pop(path, ()))
            case events.RunEnded() if parts:
                parts[-1].end = entry
            case events.Decided():
                self.decisions.append(entry)
            case events.ApprovalAsked():
                self.calls[*path, entry.call.id] = self.asked[*path, entry.call.id] = entry.call
            case events.ToolStarted():
                self.calls[*path, entry.call.id] = entry.call
            # A cancelled call says nothing about the agent.
            case events.ToolFinished() if entry.result.outcome != "cancelled":
                self.finished[*path, entry.result.call_id] = entry
                self._unread[path].append((*path, entry.result.call_id))
            case events.Observed():
                self.shown.update({(*path, cut.call_id): cut.text for cut in entry.cuts})

    def differs(self, place: str, what: str, detail: str = "") -> None:
        """Note a difference, unless there is an earlier one."""
        found = f"Run {self.number}, {place}: {what}.\n{detail}"
        self.difference = self.difference or found.rstrip()

    def compare(self, place: str, what: str, recorded: Any, today: Any) -> None:
        """Note a difference if two pieces of data have one."""
        if changed := diff(self.mask(recorded), self.mask(today)):
            self.differs(place, what, changed)


def call_place(path: Path, call: ToolCall) -> str:
    """Names a call for the user."""
    arguments = printable(call.broken or dumps(call.arguments).decode(), 80)
    return f"call {printable('/'.join(path))}, {printable(call.name)}({arguments})"


def outcome_of(result: ToolResult) -> str:
    """How a call ended, for the user."""
    return f"{result.outcome} ({printable(result.text, 300)})" if result.is_error else "ok"


def applied_again(recorded: str, today: str) -> bool:
    """Whether middleware only put around some text what is around it already.

    A log holds what came out of the middleware, so a replay sends that through a second time.
    """
    before, found, after = today.partition(recorded) if recorded else (today, "", "")
    return bool(found) and recorded.startswith(before) and recorded.endswith(after)
