"""Reads a log into one row for each message, model call, tool call and gap between runs."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import takewhile
from typing import Literal

from agentloop.data import events, transcript
from agentloop.data.events import Entry, Wait
from agentloop.data.messages import Media, Message, Part, Reasoning, Text, ToolCall, UserMessage
from agentloop.data.transcript import Call, Run
from agentloop.data.usage import Usage
from agentloop.timeline.scale import Scale

_GAPS = {"done": "idle", "paused": "paused"}
_SHORTEST_GAP = 1.0


@dataclass(slots=True)
class Row:
    """One thing that happened. It waited from `queued` to `start`, and ran from there to `end`."""

    kind: Literal["message", "model", "tool", "gap"]
    label: str
    depth: int
    """How many calls it happened inside."""
    queued: float
    start: float
    end: float
    text: str = ""
    """What was said, or a call's whole result."""
    outcome: str = "ok"
    """A result's outcome, a reply's stop, "pending" for a decision, or "unfinished"."""
    call: ToolCall | None = None
    """With the arguments that it ran with."""
    proposed: ToolCall | None = None
    """What the model wrote, if an approval changed it."""
    external: bool = False
    attempts: int = 0
    cut: bool = False
    """The model was shown only the beginning of the result."""
    waits: list[Wait] = field(default_factory=list)
    """A wait on a call names its tool, not its id."""
    reasoning: str = ""
    usage: Usage | None = None


@dataclass(frozen=True, slots=True)
class Timeline:
    """A whole session. A call's inner rows come straight after it."""

    rows: list[Row]
    scale: Scale
    started: float
    status: str
    models: list[str]
    usage: Usage

    @classmethod
    def of(cls, entries: Sequence[Entry]) -> "Timeline":
        """The timeline of a log with at least one entry. It may stop anywhere."""
        now = max(entry.at for entry in entries)
        forks = takewhile(lambda entry: isinstance(entry, events.Forked), entries)
        rows = [row for entry in forks for row in _of_change(entry)]
        rows += _of_runs(transcript.read(entries), now)
        last = next(e for e in reversed(entries) if not isinstance(e, events.Received))
        started = min([entries[0].at, *(row.queued for row in rows)])
        gaps = [(row.start, row.end) for row in rows if row.kind == "gap"]
        models = [e.model for e in entries if isinstance(e, events.RunStarted | events.Configured)]
        return cls(
            rows,
            Scale(started, now, gaps),
            started,
            _status(last),
            list(dict.fromkeys(filter(None, models))),
            Usage.total(row.usage for row in rows if row.usage),
        )


def _status(last: Entry) -> str:
    """How a session stands, from its last entry. An unfinished one is running, or crashed."""
    if isinstance(last, events.Forked):
        return "forked"
    return last.status if isinstance(last, events.RunEnded) and not last.parent else "unfinished"


def readable(parts: Sequence[Part]) -> str:
    """The text among some parts, with a mark for each image or document."""
    return "\n".join(
        part.text if isinstance(part, Text) else f"[{part.name or part.media_type}]"
        for part in parts
        if isinstance(part, Text | Media)
    )


def _of_runs(runs: Sequence[Run], now: float) -> Iterator[Row]:
    before, agent, handed = None, "", False
    for part in (part for run in runs for part in run.parts):
        start = part.start
        if before and not start.parent:
            since = before.end.at if before.end else before.last_at
            if start.at - since >= _SHORTEST_GAP:
                label = _GAPS.get(before.end.status if before.end else "", "stopped")
                yield Row("gap", label, 0, since, since, start.at)
        yield from _of_change(start)
        agent, handed = start.name, handed or bool(before and start.name != agent)
        for step in part.steps:
            if isinstance(entry := step.entry, events.Replied | events.Compacted):
                yield _of_request(entry, step.started, agent if handed else "")
            elif isinstance(entry, events.Configured) and entry.name != agent:
                agent, handed = entry.name, True
            else:
                yield from _of_change(entry)
            yield from _of_calls(step.calls, now)
        if part.end and part.end.error:
            yield replace(_message(part.end, "failed", part.end.error), outcome="error")
        before = part


def _message(entry: Entry, speaker: str, text: str) -> Row:
    return Row("message", speaker, len(entry.parent), entry.at, entry.at, entry.at, text)


def _of_change(entry: Entry) -> Iterator[Row]:
    match entry:
        case events.RunStarted() | events.Forked():
            for message in entry.messages:
                yield _message(entry, _speaker(message, entry), _said(message))
            if isinstance(entry, events.Forked):
                yield _message(entry, "harness", f"Forked from the session {entry.source}.")
        case events.Received():
            yield _message(entry, "user, during the run", _said(entry.message))
        case events.CutShort():
            yield _message(entry, "model (cut short)", entry.text)
        case events.Corrected() | events.LimitReached():
            yield _message(entry, "harness", entry.text)
        case events.HandedOff():
            yield _message(entry, "harness", f"Handed over to {entry.to}.")
        case events.Configured():
            yield _message(entry, "harness", f"Now {entry.name}, on {entry.model}.")


def _of_request(entry: events.Replied | events.Compacted, started: float, agent: str) -> Row:
    """`agent` is named once more than one has had the conversation."""
    row = Row("model", "compaction", len(entry.parent), started, started, entry.at)
    if isinstance(entry, events.Compacted):
        return replace(row, text=entry.summary, usage=entry.usage)
    reply = entry.message
    row.label, row.text, row.usage = agent or entry.agent or "model", reply.text, reply.usage
    row.reasoning = "\n".join(p.text for p in reply.content if isinstance(p, Reasoning)).strip()
    row.outcome = "ok" if reply.stop in ("end", "pause") else reply.stop
    return row


def _of_calls(calls: Collection[Call], now: float) -> Iterator[Row]:
    names = {call.proposed.id: call.proposed.name for call in calls}
    for call in (call for call in calls if call.history):
        starts, finished = call.every(events.ToolStarted), call.last(events.ToolFinished)
        queued, end = call.history[0][1].at, finished.at if finished else now
        row = Row("tool", call.proposed.name, len(call.path) - 1, queued, end, end)
        row.call, row.cut, row.waits = call.approved, call.cut is not None, call.decision_waits
        row.proposed = None if row.call == call.proposed else call.proposed
        row.external = call.last(events.AnswerAsked) is not None
        if starts:
            row.start, row.attempts = starts[0].at, 1
            row.queued = min(queued, row.start - sum(wait.seconds for wait in starts[0].waits))
        row.waits += [
            replace(wait, on=names.get(wait.on, wait.on)) if wait.cause == "call" else wait
            for start in starts
            for wait in start.waits
            if wait.cause != "approval"  # which is read from the decision, as a denial's must be
        ]
        is_pending = isinstance(call.history[-1][1], transcript.Asked)
        row.outcome = "pending" if is_pending else "unfinished"
        if finished:
            row.text, row.outcome = readable(finished.result.parts), finished.result.outcome
            row.attempts = 0 if row.external else finished.attempts
        yield row
        yield from _of_runs(call.runs, now) if call.runs else _of_calls(call.calls.values(), now)


def _speaker(message: Message, entry: Entry) -> str:
    if isinstance(message, UserMessage):
        return "task" if entry.parent else message.author
    return f"earlier {message.role}"


def _said(message: Message) -> str:
    return readable(message.parts if message.role == "tool" else message.content)
