"""Reads a log into one row for each message, model call, tool call and gap between runs."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from agentloop.data import events, transcript
from agentloop.data.events import Entry, Wait
from agentloop.data.messages import Media, Message, Part, Reasoning, Text, ToolCall, UserMessage
from agentloop.data.transcript import Call, Run, Step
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
        rows = list(_of_runs(transcript.read(entries), now))
        started = min([entries[0].at, *(row.queued for row in rows)])
        gaps = [(row.start, row.end) for row in rows if row.kind == "gap"]
        models = [e.model for e in entries if isinstance(e, events.RunStarted) and e.model]
        return cls(
            rows,
            Scale(started, now, gaps),
            started,
            status_after(entries[-1]),
            list(dict.fromkeys(models)),
            Usage.total(row.usage for row in rows if row.usage),
        )


def status_after(last: Entry) -> str:
    """How a session stands, from its last entry. An unfinished one is running, or crashed."""
    return last.status if isinstance(last, events.RunEnded) and not last.parent else "unfinished"


def readable(parts: Sequence[Part]) -> str:
    """The text among some parts, with a mark for each image or document."""
    return "\n".join(
        part.text if isinstance(part, Text) else f"[{part.name or part.media_type}]"
        for part in parts
        if isinstance(part, Text | Media)
    )


def _of_runs(runs: Sequence[Run], now: float) -> Iterator[Row]:
    before = None
    for part in (part for run in runs for part in run.parts):
        start = part.start
        if before and not start.parent:
            since = before.end.at if before.end else before.last_at
            if start.at - since >= _SHORTEST_GAP:
                label = _GAPS.get(before.end.status if before.end else "", "stopped")
                yield Row("gap", label, 0, since, since, start.at)
        for message in start.messages:
            yield _message(start, _speaker(message, start), _said(message))
        for step in part.steps:
            yield _of_step(step)
            yield from _of_calls(step.calls, now)
        if part.end and part.end.error:
            yield replace(_message(part.end, "failed", part.end.error), outcome="error")
        before = part


def _message(entry: Entry, speaker: str, text: str) -> Row:
    return Row("message", speaker, len(entry.parent), entry.at, entry.at, entry.at, text)


def _of_step(step: Step) -> Row:
    entry = step.entry
    if isinstance(entry, events.Corrected):
        return _message(entry, "harness", entry.text)
    if isinstance(entry, events.Configured):
        return _message(entry, "harness", f"Now {entry.name}, on {entry.model}.")
    row = Row("model", "compaction", len(entry.parent), step.started, step.started, entry.at)
    if isinstance(entry, events.Compacted):
        return replace(row, text=entry.summary, usage=entry.usage)
    reply = entry.message
    row.label, row.text, row.usage = entry.agent or "model", reply.text, reply.usage
    row.reasoning = "\n".join(p.text for p in reply.content if isinstance(p, Reasoning)).strip()
    row.outcome = "ok" if reply.stop in ("end", "pause") else reply.stop
    return row


def _of_calls(calls: Collection[Call], now: float) -> Iterator[Row]:
    names = {call.proposed.id: call.proposed.name for call in calls}
    for call in (call for call in calls if call.history):
        starts, finished = call.every(events.ToolStarted), call.last(events.ToolFinished)
        queued, end = call.history[0][1].at, finished.at if finished else now
        row = Row("tool", call.proposed.name, len(call.path) - 1, queued, end, end)
        row.call, row.cut, row.waits = call.proposed, call.cut is not None, call.approval_waits
        if starts:
            row.start, row.attempts = starts[0].at, 1
            row.queued = min(queued, row.start - sum(wait.seconds for wait in starts[0].waits))
        row.waits += [
            replace(wait, on=names.get(wait.on, wait.on)) if wait.cause == "call" else wait
            for start in starts
            for wait in start.waits
            if wait.cause != "approval"  # which is read from the decision, as a denial's must be
        ]
        is_pending = isinstance(call.history[-1][1], events.ApprovalAsked)
        row.outcome = "pending" if is_pending else "unfinished"
        if finished:
            row.text, row.outcome = readable(finished.result.parts), finished.result.outcome
            row.attempts = finished.attempts
        yield row
        yield from _of_runs(call.runs, now) if call.runs else _of_calls(call.calls.values(), now)


def _speaker(message: Message, entry: Entry) -> str:
    if isinstance(message, UserMessage):
        return "task" if entry.parent else message.author
    return f"earlier {message.role}"


def _said(message: Message) -> str:
    return readable(message.parts if message.role == "tool" else message.content)
