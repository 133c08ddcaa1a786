"""Where a log's entries leave a conversation. Every transition is in this file.

`State.apply` is a reducer: the same entries give the same state, and it reads no clock, store or
network. A live run, a resume, a replay and a Temporal workflow all get their state from it.

A state has three lifetimes. The conversation lasts from run to run. The run's counts last from a
prompt to its answer, across pauses. The turn lasts from a reply with calls until `Observed`, and
has a `CallState` for each call:

    proposed ──▶ started ──▶ finished         Any call may finish without starting: it is then
      │  ▲                                    invalid, skipped, denied, cancelled, or answered
      ▼  │ Decided                            from outside.
    pending (for an approval or an answer)

A call that is a sub-agent or a script has a state of its own, for the entries whose `parent` names
it. What is spent or written inside also counts in the states around it.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from agentloop.data import events
from agentloop.data.events import Entry, Snapshot
from agentloop.data.history import (
    compacted,
    every_message,
    found_tools,
    last_handoff,
    last_write,
    with_cuts,
)
from agentloop.data.messages import (
    AssistantMessage,
    Message,
    Text,
    ToolCall,
    ToolResult,
    UserMessage,
)
from agentloop.data.usage import Usage

Status = Literal["new", "running", "done", "paused", "failed", "cancelled"]
_TURNS_KEPT = 24
_CUT_SHORT = "(That reply was cut short: it was stopped before it was finished.)"


@dataclass(slots=True)
class CallState:
    """One call of the open turn, with the latest entry of each kind about it."""

    call: ToolCall
    """With the arguments that it runs with, which an approval may have changed."""
    asked: events.ApprovalAsked | events.AnswerAsked | None = None
    decided: events.Decided | None = None
    started: events.ToolStarted | None = None
    finished: events.ToolFinished | None = None
    first_started_at: float = 0.0
    edited_from: ToolCall | None = None
    approved_first: bool = False
    """It was approved before any message that is in the inbox came."""
    was_approved: bool = False
    inner: "State | None" = None

    @property
    def question(self) -> events.Question | None:
        """What it asked once it had started, until it is started again with the answer."""
        return self.asked.question if isinstance(self.asked, events.AnswerAsked) else None

    @property
    def is_pending(self) -> bool:
        return self.asked is not None and self.decided is None and self.finished is None

    @property
    def result(self) -> ToolResult:
        if self.finished is None:
            raise KeyError(self.call.id)
        return self.finished.result


@dataclass(slots=True)
class State:
    """One agent's conversation, or the calls of one script."""

    # The conversation.
    messages: list[Message] = field(default_factory=list)
    inbox: list[UserMessage] = field(default_factory=list)
    call_ids: set[str] = field(default_factory=set)
    forgotten_ids: int = 0
    unknown_writes: dict[str, str | None] = field(default_factory=dict)
    """The idempotency key of each write whose outcome is unknown, by the write's signature."""
    configured: events.Configured = field(default_factory=events.Configured)
    window: int | None = None
    handoff: str = ""
    """The agent that the conversation was last handed to."""

    # The run.
    start: events.RunStarted = field(default_factory=lambda: events.RunStarted(""))
    status: Status = "new"
    usages: list[Usage] = field(default_factory=list)
    writes: list[CallState] = field(default_factory=list)
    steps: int = 0
    corrections: int = 0
    seconds: float = 0.0
    last_at: float = 0.0
    answer: AssistantMessage | None = None
    problem: str = ""
    """What was wrong with the last reply, which the model has yet to be told."""
    just_compacted: bool = False
    turns: list[str] = field(default_factory=list)
    """The digests of the turns since the user last spoke."""
    last_write: str = ""
    """The signature of the latest write since then, if it succeeded. A summary does not hide it."""
    limit: Literal["max_steps", "budget"] | None = None
    is_last_step: bool = False

    # The turn.
    calls: dict[str, CallState] = field(default_factory=dict)
    offered: tuple[str, ...] | None = None

    def inside(self, call_id: str) -> "State":
        """The state of what happens inside a call."""
        call = self._call(ToolCall(call_id, ""))
        call.inner = call.inner or State()
        return call.inner

    def pending(self, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], CallState]]:
        """The calls that wait for a decision, at any depth, each with the ids around it."""
        for call_id, call in self.calls.items():
            if call.is_pending:
                yield path, call
            elif call.inner and not call.finished:
                yield from call.inner.pending((*path, call_id))

    def apply(self, entry: Entry) -> None:
        """Move on by one entry. It is called on the outermost state."""
        states = [self]
        for call_id in entry.parent:
            states.append(states[-1].inside(call_id))
        states[-1]._apply(entry, states)  # noqa: SLF001

    def _apply(self, entry: Entry, states: Sequence["State"]) -> None:
        if self.status != "paused" and not isinstance(entry, events.RunStarted | events.Decided):
            self.seconds += max(entry.at - self.last_at, 0)
        self.last_at = entry.at
        match entry:
            case events.ToolStarted():
                call = self._call(entry.call)
                if not call.started:
                    call.first_started_at = entry.at
                    for state in () if entry.read_only else states:
                        state.writes.append(call)
                if call.question:
                    call.asked = call.decided = None
                call.started = entry
            case events.ToolFinished(result=result):
                self._call(ToolCall(result.call_id, result.name)).finished = entry
                for state in states if result.unknown_writes else ():
                    state.unknown_writes.update(result.unknown_writes or {})
            case events.Replied():
                self._reply(entry)
                for state in states:
                    state.usages.append(entry.message.usage or Usage())
            case events.Observed():
                self._observe(entry)
            case events.RunStarted():
                self._start(entry)
            case events.RunEnded():
                self.status = entry.status
            case events.ApprovalAsked() | events.AnswerAsked():
                call = self._call(entry.call)
                call.asked, call.decided = entry, None
            case events.Decided():
                call = self.calls[entry.call_id]
                call.decided, call.approved_first = entry, not states[0].inbox
                call.was_approved |= entry.approved and isinstance(call.asked, events.ApprovalAsked)
                if entry.arguments is not None:
                    call.edited_from = call.call
                    call.call = replace(call.call, arguments=entry.arguments)
            case events.Received():
                self.inbox.append(entry.message)
            case events.Delivered():
                self._deliver()
            case events.Configured():
                self._configure(entry)
            case events.Corrected():
                self.messages.append(from_harness(entry.text))
                self.corrections, self.problem = self.corrections + 1, ""
            case events.CutShort():
                said = AssistantMessage((Text(entry.text),), "incomplete", "it was cut short")
                self.messages += said, from_harness(_CUT_SHORT)
            case events.LimitReached():
                self.messages.append(from_harness(entry.text))
                self.limit, self.is_last_step = entry.limit, True
            case events.Forked():
                self._extend(entry.messages)
                self.unknown_writes = {w: k and "" for w, k in self.unknown_writes.items()}
                self.status = "done" if self.status == "done" else "new"
            case events.Compacted():
                self.messages = compacted(self.messages, entry)
                self.window = entry.window or self.window
                self.just_compacted |= entry.shortens
                for state in states if entry.usage else ():
                    state.usages.append(entry.usage or Usage())

    def _call(self, call: ToolCall) -> CallState:
        """A script's calls belong to no reply, so they are known from their first entry."""
        return self.calls.get(call.id) or self.calls.setdefault(call.id, CallState(call))

    def _start(self, entry: events.RunStarted) -> None:
        self._configure(entry)
        if self.status == "failed":
            self.turns, self.limit, self.is_last_step = [], None, False
        self.start, self.status, self.corrections = entry, "running", 0
        if entry.resumed:
            return
        self._deliver()
        if entry.format > 1:
            self._forget_ids()
        self.usages, self.writes, self.steps, self.seconds = [], [], 0, 0.0
        self.problem, self.just_compacted, self.limit, self.is_last_step = "", False, None, False
        self._extend(entry.messages)

    def _extend(self, messages: Sequence[Message]) -> None:
        """Take a prompt, or a history with all that its messages say of the conversation."""
        self.messages += messages
        self.handoff = last_handoff(messages) or self.handoff
        self.last_write = last_write(messages, self.last_write)
        for message in every_message(messages):
            if isinstance(message, AssistantMessage):
                self.call_ids.update(call.id for call in message.tool_calls)
            elif isinstance(message, ToolResult):
                self.unknown_writes.update(message.unknown_writes or {})

    def _configure(self, entry: events.RunStarted | events.Configured) -> None:
        if (entry.model, entry.window) != (self.configured.model, self.configured.window):
            self.window = entry.window  # otherwise keep what an overflow has taught
        self.configured = events.Configured(
            name=entry.name,
            model=entry.model,
            instructions=entry.instructions,
            setup=entry.setup or self.configured.setup,
            window=entry.window,
        )

    def _deliver(self) -> None:
        self.messages += self.inbox
        self.inbox, self.answer, self.turns, self.last_write = [], None, [], ""

    def _forget_ids(self) -> None:
        """An id that the model can no longer see may be used again, or they would pile up."""
        summaries = [m.text for m in self.messages if isinstance(m, UserMessage) and m.replaces]
        if summaries:
            kept = {m.call_id for m in self.messages if isinstance(m, ToolResult)}
            kept.update(each for each in self.call_ids - kept if each in summaries[-1])
            self.forgotten_ids += len(self.call_ids - kept)
            self.call_ids &= kept

    def _reply(self, entry: events.Replied) -> None:
        reply = entry.message
        self.steps, self.is_last_step = self.steps + 1, False
        if reply.stop == "malformed":
            self.problem = reply.problem or "That reply was malformed. Try again."
            parts = tuple(part for part in reply.content if not isinstance(part, ToolCall))
            reply = replace(reply, content=parts)
        elif reply.stop in ("end", "pause"):
            self.calls = {call.id: CallState(call.target) for call in reply.tool_calls}
            self.corrections, self.offered = 0, entry.offered
            self.call_ids.update(self.calls)
            self.answer = reply if reply.stop == "end" and not self.calls else None
        else:
            return  # paid for, but no part of the conversation
        self.messages.append(reply)
        self.just_compacted = False

    def _observe(self, entry: events.Observed) -> None:
        results = with_cuts([call.result for call in self.calls.values()], entry.cuts)
        if entry.notice and isinstance(last := results[-1], ToolResult):
            results[-1] = replace(last, notice=f"{last.notice} {entry.notice}".lstrip())
        self.messages += results
        self.handoff = last_handoff(results) or self.handoff
        self.last_write = last_write(results, self.last_write)
        self.turns = [*self.turns[-_TURNS_KEPT:], entry.digest or "-"]
        self.calls = {}

    def snapshot(self, position: int) -> Snapshot:
        """The conversation between two runs, without the messages that summaries replaced."""
        return Snapshot(
            position,
            tuple(_lightened(message) for message in self.messages),
            tuple(self.inbox),
            tuple(sorted(self.call_ids)),
            self.forgotten_ids,
            {write: key for write, key in self.unknown_writes.items() if key is not None},
            self.configured,
            self.window,
            self.handoff,
        )

    @classmethod
    def restored(cls, snapshot: Snapshot) -> "State":
        return cls(
            list(snapshot.messages),
            list(snapshot.inbox),
            set(snapshot.call_ids),
            snapshot.forgotten_ids,
            dict(snapshot.unknown_writes),
            snapshot.configured,
            snapshot.window,
            snapshot.handoff,
        )


def from_harness(text: str) -> UserMessage:
    return UserMessage((Text(text),), "harness")


def _lightened(message: Message) -> Message:
    """A summary keeps only its last message, and what a run given this history must know."""
    if not (isinstance(message, UserMessage) and message.replaces):
        return message
    *older, last = message.replaces
    results = [m for m in older if isinstance(m, ToolResult)]
    latest = {(m.pinned and m.name, bool(m.handoff)): m for m in results if m.pinned or m.handoff}
    needed = set(map(id, [*latest.values(), *found_tools(results).values()]))
    kept = [m for m in results if m.unknown_writes or id(m) in needed]
    return replace(message, replaces=(*kept, last))
