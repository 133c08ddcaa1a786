"""Reads log entries into runs, their parts, steps and calls, for all that looks back on a run."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import TypeVar

from agentloop.data import events
from agentloop.data.events import Entry
from agentloop.data.messages import ToolCall

Path = tuple[str, ...]
"""The ids of the calls around something, outermost first, and for a call then its own."""

Asked = events.ApprovalAsked | events.AnswerAsked
Change = (
    events.Compacted
    | events.Corrected
    | events.Configured
    | events.Received
    | events.Delivered
    | events.CutShort
    | events.LimitReached
    | events.HandedOff
    | events.Forked
)
"""What changes a conversation, other than a reply and its calls."""

_Kind = TypeVar("_Kind", bound=Entry)


@dataclass(slots=True, eq=False)
class Call:
    """A tool call's whole life, which may span several parts of its run."""

    proposed: ToolCall
    path: Path
    history: list[tuple["RunPart", Entry]] = field(default_factory=list, repr=False)
    """Each entry about it, from the reply that proposed it on, with the part that logged it."""
    cut: events.Cut | None = None
    """What the model was shown, if not the whole result."""
    runs: list["Run"] = field(default_factory=list)
    """A sub-agent's runs."""
    calls: dict[str, "Call"] = field(default_factory=dict)
    """The calls made directly inside it, by id. A script's belong to no run or step."""

    def every(self, kind: type[_Kind]) -> list[_Kind]:
        """Its entries of one kind. After a pause or a crash, a call may be started again."""
        return [entry for _, entry in self.history if isinstance(entry, kind)]

    def last(self, kind: type[_Kind]) -> _Kind | None:
        return next(reversed(self.every(kind)), None)

    def during(self, part: "RunPart") -> "Call":
        """The call with only the history that one part logged."""
        return replace(self, history=[item for item in self.history if item[0] is part])

    @property
    def approved(self) -> ToolCall:
        """The call as it was proposed, or with the arguments that an approval changed."""
        edits = [each.arguments for each in self.every(events.Decided) if each.arguments]
        return replace(self.proposed, arguments=edits[-1]) if edits else self.proposed

    @property
    def decision_waits(self) -> list[events.Wait]:
        """How long it waited for each approval and answer."""
        asks = [entry for _, entry in self.history if isinstance(entry, Asked)]
        return [
            events.Wait("answer" if isinstance(a, events.AnswerAsked) else "approval", d.at - a.at)
            for a, d in zip(asks, self.every(events.Decided), strict=False)
        ]


@dataclass(slots=True)
class Step:
    """A reply with the calls that it proposed, or another change to the conversation."""

    entry: events.Replied | Change
    started: float
    calls: list[Call] = field(default_factory=list)


@dataclass(slots=True, eq=False)
class RunPart:
    """What one agent did from the start of its run, or a resume, until it stopped."""

    start: events.RunStarted
    steps: list[Step] = field(default_factory=list)
    observed: list[events.Observed] = field(default_factory=list)
    calls: list[Call] = field(default_factory=list)
    """Those that it logged anything about: its scripts' too, but not its `subagents`'."""
    subagents: dict[Path, "RunPart"] = field(default_factory=dict)
    end: events.RunEnded | None = None
    """`None` if it still runs, or its process died."""
    last_at: float = 0.0
    """The time of the latest entry in it."""


@dataclass(slots=True)
class Run:
    """All that followed one prompt. Each resume begins another part."""

    parts: list[RunPart]


def read(entries: Iterable[Entry]) -> list[Run]:
    """The runs in a session's entries, or a sub-agent's, from any run's start to anywhere."""
    root: Call | None = None
    for entry in entries:
        root = root or Call(ToolCall("", ""), entry.parent)
        # A new run may use the ids of an earlier one again, so a path is followed from the top.
        outer, part = root, root.runs[-1].parts[-1] if root.runs else None
        for call_id in entry.parent[len(root.path) :]:
            outer = _inside(outer, ToolCall(call_id, ""))
            if part:
                part.last_at = max(part.last_at, entry.at)
                if not (isinstance(entry, events.RunStarted) and outer.path == entry.parent):
                    part = part.subagents.get(outer.path, part)
        if (
            isinstance(entry, events.RunStarted)
            and entry.resumed
            and part
            and outer.path in part.subagents
        ):
            part.subagents[outer.path].end = None  # a message ended its pause before its caller's
        elif isinstance(entry, events.RunStarted):
            if not (entry.resumed and outer.runs):
                outer.runs.append(Run([]))
                outer.calls = {}
            outer.runs[-1].parts.append(started := RunPart(entry, last_at=entry.at))
            if part and outer is not root:
                part.subagents[outer.path] = started
        elif part:
            _add(entry, outer, part)
            part.last_at = max(part.last_at, entry.at)
    return root.runs if root else []


def _add(entry: Entry, outer: Call, part: RunPart) -> None:
    calls = []
    match entry:
        case events.Replied(message=reply):
            if reply.stop in ("end", "pause"):  # otherwise none of its calls is run
                calls = [Call(call.target, (*outer.path, call.id)) for call in reply.tool_calls]
            outer.calls.update({call.proposed.id: call for call in calls})
            part.steps.append(Step(entry, entry.started or entry.at, calls))
        case events.ApprovalAsked() | events.AnswerAsked() | events.ToolStarted():
            calls = [_inside(outer, entry.call)]
        case events.Decided():
            calls = [_inside(outer, ToolCall(entry.call_id, ""))]
        case events.ToolFinished():
            calls = [_inside(outer, ToolCall(entry.result.call_id, entry.result.name))]
        case events.Observed():
            part.observed.append(entry)
            for cut in entry.cuts:
                _inside(outer, ToolCall(cut.call_id, "")).cut = cut
        case events.RunEnded():
            part.end = entry
        case _ if isinstance(entry, Change):
            part.steps.append(Step(entry, part.last_at))
    for call in calls:
        if not call.history or call.history[-1][0] is not part:
            part.calls.append(call)
        call.history.append((part, entry))


def _inside(outer: Call, call: ToolCall) -> Call:
    """The known call of that id, or a new one: no reply proposes the calls of a script."""
    if call.id not in outer.calls:
        outer.calls[call.id] = Call(call, (*outer.path, call.id))
    return outer.calls[call.id]
