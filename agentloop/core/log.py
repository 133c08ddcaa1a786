"""A conversation's append-only log, and the state that is derived from it."""

import itertools
import time
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import replace

from agentloop.core.history import compacted, every_message, with_cuts
from agentloop.core.results import cut_turn
from agentloop.data import events
from agentloop.data.events import Entry, Event
from agentloop.data.jsontext import dumps
from agentloop.data.messages import (
    AssistantMessage,
    Message,
    Text,
    ToolCall,
    ToolResult,
    UserMessage,
)
from agentloop.data.usage import Budget, Usage

UNKNOWN = (
    "Outcome unknown: {why}. It may have taken effect, or may yet. Check before you repeat it."
)


class Log:
    """The entries of a conversation, and where they leave it.

    Each sub-agent or script has a child log, whose entries join the root's, marked by `parent`.
    """

    def __init__(
        self,
        entries: Iterable[Entry] = (),
        clock: Callable[[], float] = time.time,
        outer: "Log | None" = None,
        path: tuple[str, ...] = (),
    ) -> None:
        self.entries: list[Entry] = outer.entries if outer else []
        self.clock, self.outer, self.path = clock, outer, path
        self.children: dict[str, Log] = {}

        # Set by whoever runs it.
        self.agent: str = outer.agent if outer else ""
        self.listener: Callable[[Event], None] | None = outer.listener if outer else None
        self.journal: Callable[[], Awaitable[None]] | None = outer.journal if outer else None
        self.budget: Budget | None = None

        # The conversation.
        self.messages: list[Message] = []
        self.call_ids: set[str] = set()
        self.doubts: dict[str, str | None] = {}
        self.window: int | None = None
        self.setup: object = None

        # The latest run.
        self.start = events.RunStarted("")
        self.status = "new"
        self.usages: list[Usage] = []
        self.steps = self.corrections = 0
        self.seconds = self._last_at = 0.0
        self.answer: AssistantMessage | None = None
        self.problem = ""
        self.just_compacted = False

        # The open turn.
        self.calls: list[ToolCall] = []
        self.asked: dict[str, events.ApprovalAsked] = {}
        self.decided: dict[str, events.Decided] = {}
        self.started: dict[str, events.ToolStarted] = {}
        self.finished: dict[str, events.ToolFinished] = {}

        for entry in entries:
            self.entries.append(entry)
            log = self
            for call_id in entry.parent:
                log = log.child(call_id)
            log._apply(entry)

    def child(self, call_id: str) -> "Log":
        """The log of what happens inside a call."""
        if call_id not in self.children:
            self.children[call_id] = Log((), self.clock, self, (*self.path, call_id))
        child = self.children[call_id]
        child.listener, child.journal = self.listener, self.journal
        return child

    def lineage(self) -> list["Log"]:
        """This log and those around it, the root last."""
        return [self, *self.outer.lineage()] if self.outer else [self]

    def add(self, entry: Entry) -> None:
        """Append a new entry. It is stored at the next `save`."""
        if not entry.at:
            object.__setattr__(entry, "at", self.clock())
        self.entries.append(entry)
        self._apply(entry)
        self.announce(entry)

    def announce(self, event: Event) -> None:
        """Mark a new event with where it happened, and tell the listener."""
        if self.path:
            object.__setattr__(event, "parent", self.path)
            object.__setattr__(event, "agent", self.agent)
        if self.listener:
            self.listener(event)

    async def save(self) -> None:
        if self.journal:
            await self.journal()

    def _apply(self, entry: Entry) -> None:
        if not isinstance(entry, events.RunStarted | events.Decided):  # which end a pause
            self.seconds += max(entry.at - self._last_at, 0)
        self._last_at = entry.at
        match entry:
            case events.ToolStarted():
                self.started[entry.call.id] = entry
            case events.ToolFinished():
                self.finished[entry.result.call_id] = entry
                for log in self.lineage() if entry.result.doubts else ():
                    log.doubts.update(entry.result.doubts or {})
            case events.Replied():
                self._reply(entry.message)
            case events.Observed():
                self.messages += with_cuts(
                    [self.finished[c.id].result for c in self.calls], entry.cuts
                )
                self.calls, self.children = [], {}
                self.asked, self.decided, self.started, self.finished = {}, {}, {}, {}
            case events.RunStarted():
                self._start(entry)
            case events.RunEnded():
                self.status = entry.status
            case events.ApprovalAsked():
                self.asked[entry.call.id] = entry
            case events.Decided():
                self.decided[entry.call_id] = entry
            case events.Corrected():
                self.messages.append(_correction(entry.text))
                self.corrections, self.problem = self.corrections + 1, ""
            case events.Compacted():
                self.messages = compacted(self.messages, entry)
                self.window, self.just_compacted = entry.window or self.window, True
                self._spend(entry.usage)

    def _start(self, entry: events.RunStarted) -> None:
        if entry.model != self.start.model:  # otherwise keep what an overflow has taught
            self.window = entry.window
        self.start, self.status, self.corrections = entry, "running", 0
        self.setup = entry.setup or self.setup
        if entry.resumed:
            return
        self.usages, self.steps, self.seconds = [], 0, 0.0
        self.answer, self.problem, self.just_compacted = None, "", False
        self.messages += entry.messages
        for message in every_message(entry.messages):
            if isinstance(message, AssistantMessage):
                self.call_ids.update(call.id for call in message.tool_calls)
            elif isinstance(message, ToolResult):
                self.doubts.update(message.doubts or {})

    def _reply(self, reply: AssistantMessage) -> None:
        self.steps += 1
        self._spend(reply.usage or Usage())
        if reply.stop == "malformed":
            self.problem = reply.problem or "That reply was malformed. Try again."
            parts = tuple(part for part in reply.content if not isinstance(part, ToolCall))
            reply = replace(reply, content=parts)
        elif reply.stop in ("end", "pause"):
            self.corrections, self.calls = 0, reply.tool_calls
            self.call_ids.update(call.id for call in self.calls)
            self.answer = reply if reply.stop == "end" and not self.calls else None
        else:
            return  # paid for, but no part of the conversation
        self.messages.append(reply)
        self.just_compacted = False

    def _spend(self, usage: Usage | None) -> None:
        if usage:
            for log in self.lineage():
                log.usages.append(usage)

    def namer(self) -> Callable[[ToolCall], ToolCall]:
        """A function that gives each call of the next reply an id that no other call has."""
        given: set[str] = set()
        numbers = itertools.count(len(self.call_ids) + 1)

        def name(call: ToolCall) -> ToolCall:
            while not call.id.strip() or call.id in given or call.id in self.call_ids:
                call = replace(call, id=f"call_{next(numbers)}")
            given.add(call.id)
            return call

        return name

    def pending(self) -> dict[str, tuple["Log", ToolCall]]:
        """The calls that wait for a decision, by the id that the user decides them with."""
        found: dict[str, tuple[Log, ToolCall]] = {}
        for call in self._open_calls():
            if call.id in self.asked and call.id not in self.decided:
                found["/".join((*self.path, call.id))] = self, call
            elif call.id in self.children:
                found |= self.children[call.id].pending()
        return found

    def writes_made(self) -> str:
        """Tells the model what the calls inside a failed call have changed, so it repeats none."""
        depth = len(self.path)
        inside = [entry for entry in self.entries if entry.parent[:depth] == self.path]
        outcomes = {
            (entry.parent, entry.result.call_id): entry.result.outcome
            for entry in inside
            if isinstance(entry, events.ToolFinished)
        }
        writes = {
            (entry.parent, entry.call.id): entry.call
            for entry in inside
            if isinstance(entry, events.ToolStarted) and not entry.read_only
        }
        lines = [
            f"{call.name}({dumps(call.arguments).decode()[:200]}): {outcomes.get(key, 'unknown')}"
            for key, call in writes.items()
        ]
        return "\n".join(["These writes ran, and none was undone:", *lines]) if lines else ""

    def _open_calls(self) -> list[ToolCall]:
        # A script's calls belong to no reply.
        calls = self.calls or [entry.call for entry in (self.asked | self.started).values()]
        return [call for call in calls if call.id not in self.finished]

    def unanswered(self, call: ToolCall) -> events.ToolFinished:
        """The answer for a call that will get no other."""
        start = self.started.get(call.id)
        if start and not start.read_only:
            notice = UNKNOWN.format(why="the run stopped while this call was running")
            result = self.with_doubts(ToolResult(call.id, call.name, (), "unknown", notice))
        else:
            notice = "Cancelled: the run stopped before this call finished."
            if not start:
                waiting = call.id in self.asked and call.id not in self.decided
                notice = f"Not run: {'it was not approved' if waiting else 'the run stopped'}."
            result = ToolResult(call.id, call.name, (), "cancelled", notice)
        return events.ToolFinished(result, attempts=1 if start else 0)

    def with_doubts(self, result: ToolResult) -> ToolResult:
        """A call's result, with the doubts that it raises or settles, its inner calls' too."""
        start, child = self.started.get(result.call_id), self.children.get(result.call_id)
        doubts = dict(child.doubts) if child else {}
        if start and result.outcome == "unknown":
            doubts[start.signature] = start.idempotency_key
            if child and (made := child.writes_made()):
                result = replace(result, content=(*result.content, Text(made, commentary=True)))
        elif start and result.outcome == "ok" and self.doubt(start.signature):
            doubts[start.signature] = None
        return replace(result, doubts=doubts) if doubts else result

    def doubt(self, signature: str) -> str | None:
        """The idempotency key of an identical write whose outcome is unknown."""
        return self.lineage()[-1].doubts.get(signature) if signature else None

    def observe(self) -> None:
        """Close the open turn, answering any call that is still open."""
        for call in self._open_calls():
            if call.id in self.children:
                self.child(call.id).observe()
            self.add(self.unanswered(call))
        if self.calls:
            finished = [self.finished[call.id] for call in self.calls]
            self.add(events.Observed(cut_turn(finished, self.window)))

    def history(self) -> list[Message]:
        """The conversation as it would be if it stopped now, with every call answered."""
        finished = [self.finished.get(call.id) or self.unanswered(call) for call in self.calls]
        cuts = cut_turn(finished, self.window)
        correction = [_correction(self.problem)] if self.problem else []
        return self.messages + with_cuts([entry.result for entry in finished], cuts) + correction


def _correction(text: str) -> Message:
    return UserMessage((Text(text),), "harness")
