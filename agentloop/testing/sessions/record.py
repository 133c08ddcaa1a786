"""One part of a recorded run, from its start or a resume on, and what its replay finds."""

from collections import deque
from collections.abc import Iterator
from typing import Any, TypeVar

from agentloop.data import events
from agentloop.data.events import Entry
from agentloop.data.jsontext import dumps
from agentloop.data.messages import ToolCall, ToolResult, UserMessage
from agentloop.data.transcript import Asked, Path, RunPart
from agentloop.testing.differences import Mask, diff, is_redacted, printable

_Played = events.Replied | events.Compacted | events.Configured | events.LimitReached
_Kind = TypeVar("_Kind", bound=Entry)


class RecordedPart:
    """The recorded calls and steps of one part and its sub-agents, and the differences found."""

    def __init__(self, run: int, part: RunPart, mask: Mask, ignored: set[str]) -> None:
        self.run, self.mask, self.ignored = run, mask, ignored
        self.parts = {each.start.parent: each for each in with_subagents(part)}
        self.calls = {c.path: c.during(p) for p in self.parts.values() for c in p.calls}
        self.steps = {
            path: deque(step.entry for step in each.steps if isinstance(step.entry, _Played))
            for path, each in self.parts.items()
        }
        """For each agent, the steps that have yet to be played."""
        self.sent = _sent(part)
        """For each step, the user's messages that joined the conversation just before it."""
        self.difference = ""
        """The first difference that was found."""
        self.live: dict[Path, str] = {}
        """The calls that ran for real, each with how its result changed, if it did."""
        self.opaque: set[Path] = set()
        """The calls whose inner calls were not played."""
        self.setups: dict[int, events.Configured] = {}
        """Today's instructions and set-up, by the `id` of the entry that recorded them."""

    def last(self, path: Path, kind: type[_Kind]) -> _Kind | None:
        return self.calls[path].last(kind) if path in self.calls else None

    def asked(self, path: Path) -> Asked | None:
        return self.last(path, events.ApprovalAsked) or self.last(path, events.AnswerAsked)

    def finished(self, path: Path) -> events.ToolFinished | None:
        """A call's answer, unless a stop gave it, which the agent did not decide."""
        entry = self.last(path, events.ToolFinished)
        return entry if entry and entry.result.outcome != "cancelled" else None

    def redacted_within(self, path: Path) -> bool:
        """Whether text was taken out of a call, its result, or those of the calls inside it."""
        inside = (each for each in self.calls if each[: len(path)] == path)
        return any(is_redacted([self.calls[each].proposed, self.finished(each)]) for each in inside)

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
        if not (call := call or (self.calls[path].proposed if path in self.calls else None)):
            return where
        arguments = printable(call.broken or dumps(call.arguments).decode(), 80)
        return f"{where}, {printable(call.name)}({arguments})"


def _sent(part: RunPart) -> deque[list[UserMessage]]:
    sent: deque[list[UserMessage]] = deque([[]])
    inbox: list[UserMessage] = []
    for entry in (step.entry for step in part.steps):
        if isinstance(entry, events.Received):
            inbox.append(entry.message)
        elif isinstance(entry, events.Delivered):
            sent[-1], inbox = sent[-1] + inbox, []
        elif isinstance(entry, events.Replied):
            sent.append([])
    sent[-1] += inbox
    return sent


def with_subagents(part: RunPart) -> Iterator[RunPart]:
    """A part, and those of its sub-agents at any depth."""
    yield part
    for inner in part.subagents.values():
        yield from with_subagents(inner)


def awaited(asked: Asked) -> str:
    return "approval" if isinstance(asked, events.ApprovalAsked) else "an answer"


def was_interrupted(part: RunPart) -> bool:
    return part.end is None or part.end.status in ("failed", "cancelled")


def outcome_of(result: ToolResult) -> str:
    """How a call ended, for the user."""
    return f"{result.outcome} ({printable(result.text, 300)})" if result.is_error else "ok"
