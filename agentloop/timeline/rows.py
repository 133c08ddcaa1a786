"""Reads a log into one row for each message, model call, tool call and gap between runs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from agentloop.data import events
from agentloop.data.events import Entry, Wait
from agentloop.data.messages import Media, Message, Part, Reasoning, Text, ToolCall, UserMessage
from agentloop.data.usage import Usage
from agentloop.timeline.scale import Scale

Path = tuple[str, ...]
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
        reader = _Reader(entries[0].at)
        for entry in entries:
            reader.read(entry)
        rows = list(reader.inside(()))
        for row in rows:
            if row.outcome in ("pending", "unfinished"):
                row.end = reader.now
                row.start = row.start if row.attempts else reader.now
        started = min([entries[0].at, *(row.queued for row in rows)])
        gaps = [(row.start, row.end) for row in rows if row.kind == "gap"]
        models = [e.model for e in entries if isinstance(e, events.RunStarted) and e.model]
        return cls(
            rows,
            Scale(started, reader.now, gaps),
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


class _Reader:
    def __init__(self, now: float) -> None:
        self.now = now
        self._rows: dict[Path, list[Row]] = {}
        self._calls: dict[Path, Row] = {}
        self._asked: dict[Path, float] = {}
        self._last: Entry | None = None

    def inside(self, parent: Path) -> Iterator[Row]:
        for row in self._rows.get(parent, ()):
            yield row
            if row.call:
                yield from self.inside((*parent, row.call.id))

    def read(self, entry: Entry) -> None:
        match entry:
            case events.RunStarted():
                self._run(entry)
            case events.Replied():
                self._reply(entry)
            case events.Corrected():
                self._add(entry, "message", "harness", entry.text)
            case events.Compacted():
                row = self._add(entry, "model", "compaction", entry.summary)
                row.queued = row.start = self.now
                row.usage = entry.usage
            case events.ApprovalAsked():
                self._call(entry, entry.call).outcome = "pending"
                self._asked[*entry.parent, entry.call.id] = entry.at
            case events.Decided() if (path := (*entry.parent, entry.call_id)) in self._asked:
                self._calls[path].waits.append(Wait("approval", entry.at - self._asked[path]))
                self._calls[path].outcome = "unfinished"
            case events.ToolStarted():
                self._start(entry)
            case events.ToolFinished(result=result):
                row = self._call(entry, ToolCall(result.call_id, result.name))
                row.start, row.end = row.start if row.attempts else entry.at, entry.at
                row.text, row.outcome = readable(result.parts), result.outcome
                row.attempts = entry.attempts
            case events.Observed():
                for cut in entry.cuts:
                    self._call(entry, ToolCall(cut.call_id, "")).cut = True
            case events.RunEnded() if entry.error:
                self._add(entry, "message", "failed", entry.error).outcome = "error"
        self.now, self._last = max(self.now, entry.at), entry

    def _add(
        self, entry: Entry, kind: Literal["message", "model", "tool", "gap"], label: str, text: str
    ) -> Row:
        row = Row(kind, label, len(entry.parent), entry.at, entry.at, entry.at, text)
        self._rows.setdefault(entry.parent, []).append(row)
        return row

    def _run(self, entry: events.RunStarted) -> None:
        if self._last and not entry.parent and entry.at - self.now >= _SHORTEST_GAP:
            status = status_after(self._last)
            label = {"done": "idle", "paused": "paused"}.get(status, "stopped")
            gap = self._add(entry, "gap", label, "")
            gap.queued = gap.start = self.now
        for message in entry.messages:
            self._add(entry, "message", _speaker(message, entry), _said(message))

    def _reply(self, entry: events.Replied) -> None:
        reply = entry.message
        row = self._add(entry, "model", entry.agent or "model", reply.text)
        row.queued = row.start = entry.started or entry.at
        row.usage = reply.usage
        row.reasoning = "\n".join(p.text for p in reply.content if isinstance(p, Reasoning))
        if reply.stop not in ("end", "pause"):  # none of its calls ran
            row.outcome = reply.stop
            return
        for call in reply.tool_calls:
            self._call(entry, call)

    def _call(self, entry: Entry, call: ToolCall) -> Row:
        """A call's row. A script's calls belong to no reply, so any entry may be the first."""
        path = (*entry.parent, call.id)
        if path not in self._calls:
            row = self._calls[path] = self._add(entry, "tool", call.name, "")
            row.call, row.outcome = call, "unfinished"
        return self._calls[path]

    def _start(self, entry: events.ToolStarted) -> None:
        row = self._call(entry, entry.call)
        if not row.attempts:  # a resume starts some calls again
            row.start, row.attempts = entry.at, 1
            row.queued = min(row.queued, entry.at - sum(wait.seconds for wait in entry.waits))
        for wait in entry.waits:
            if wait.cause == "call" and (earlier := self._calls.get((*entry.parent, wait.on))):
                wait = replace(wait, on=earlier.label)
            if wait.cause != "approval":  # which is read from the decision, as a denial's must be
                row.waits.append(wait)


def _speaker(message: Message, entry: Entry) -> str:
    if isinstance(message, UserMessage):
        return "task" if entry.parent else message.author
    return f"earlier {message.role}"


def _said(message: Message) -> str:
    return readable(message.parts if message.role == "tool" else message.content)
