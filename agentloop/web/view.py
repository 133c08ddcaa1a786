"""A session as a chat shows it, kept up to date from its events, whatever the protocol."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from agentloop.data import events
from agentloop.data.jsontext import dumps
from agentloop.data.messages import (
    AssistantMessage,
    Json,
    Message,
    Reasoning,
    Text,
    ToolCall,
    ToolResult,
    UserMessage,
    text_of,
)
from agentloop.tools.attempts import logger
from agentloop.tools.search import CALL_TOOL

Kind = Literal["text", "reasoning"]
QUESTION = "question:"
"""Begins the `approval_id` of a call that asks one."""
_RESULT_LENGTH = 100_000
"""Clients send each result back with every later request."""
_FAILURES = {
    "ok": "",
    "denied": "The call was denied.",
    "skipped": "The call was not run.",
    "cancelled": "The call was stopped.",
    "timeout": "The call timed out.",
    "unknown": "The call may or may not have taken effect.",
}


@dataclass(slots=True, eq=False)
class Call:
    id: str
    name: str
    state: Literal["writing", "ready", "approval", "external", "finished"] = "writing"
    arguments: Json = field(default_factory=dict)
    approval_id: str = ""
    """Unlike a call's id, it never comes again, so an old approval cannot decide a new call."""
    question: Json | None = None
    """What the running tool asks the user. Its answer is not the call's result."""
    repeat: bool = False
    """It needs approval because an identical call may already have taken effect."""
    result: ToolResult | None = None
    is_front_end: bool = False
    """Its name is among those that the front end defined, for the agent that made it."""

    @property
    def failure(self) -> str:
        """Fixed words, because the result of a failed call may hold an exception's text."""
        outcome = self.result.outcome if self.result else "ok"
        return _FAILURES.get(outcome, "The call failed.")

    def output(self, *, as_text: bool = False) -> Any:
        text = text_of(self.result.content if self.result else ())
        if len(text) > _RESULT_LENGTH:
            return f"{text[:_RESULT_LENGTH]}…"
        return self.result.value if self.result and self.result.is_json and not as_text else text


@dataclass(slots=True, eq=False)
class Reply:
    id: str
    pieces: dict[Kind, list[str]] = field(default_factory=lambda: {"reasoning": [], "text": []})
    calls: dict[str, Call] = field(default_factory=dict)
    notes: list[tuple[str, Json]] = field(default_factory=list)
    """Citations and hand-offs."""
    has_writes: bool = False
    end: int = 0
    """The position after its calls' results, once they have all come."""

    def written(self, kind: Kind) -> str:
        return "".join(self.pieces[kind])


@dataclass(slots=True, eq=False)
class Turn:
    """A user's message, with the replies up to the next."""

    id: str
    message: UserMessage
    position: int
    """Of its entry in the session."""
    delivered_at: int | None = None
    """The position at which the model got it, which is later for a message in mid-run."""
    history: tuple[Message, ...] = ()
    """What its run was given as `history=`. That is not shown, but a fork keeps it."""
    replies: list[Reply] = field(default_factory=list)

    @property
    def last_write(self) -> Reply | None:
        return next((reply for reply in reversed(self.replies) if reply.has_writes), None)


class Writer:
    """Is told of each change to a view. This one, which ignores them, is for reading the past."""

    def begin_reply(self, reply: Reply) -> None: ...
    def write(self, reply: Reply, kind: Kind, delta: str) -> None: ...
    def begin_call(self, reply: Reply, call: Call) -> None: ...
    def write_call(self, call: Call, delta: str) -> None: ...
    def update_call(self, reply: Reply, call: Call, *, edited: bool = False) -> None: ...
    def retract(self, void: Reply) -> None: ...
    def end_reply(self, reply: Reply) -> None: ...
    def note(self, name: str, value: Json) -> None: ...


class View:
    """What happens inside a sub-agent or a script is left out, but for the calls that wait."""

    def __init__(
        self, entries: list[events.Entry], agent: str, first: int, streams: Callable[[str], bool]
    ) -> None:
        """The entries begin at the position `first`, with the start of a run.

        `streams` says whether an agent's reply is shown before it is whole and stored.
        """
        self.writer = Writer()
        self.first = self.length = first
        self.ended: events.RunEnded | None = None
        """How the latest run ended, if it has."""
        self.turns: list[Turn] = []
        self.waiting: list[Turn] = []
        """Messages that were sent in mid-run, which the model has yet to get."""
        self.tools: list[Json] = []
        """The front end's definitions for the latest run."""
        self.calls: dict[str, Call] = {}
        """Of the latest reply."""
        self._agent = self._current_agent = agent
        self._streams, self._shows_drafts = streams, False
        self._draft: Reply | None = None
        for entry in entries:
            self.take(entry)

    @property
    def all_turns(self) -> list[Turn]:
        return self.turns + self.waiting

    @property
    def pending(self) -> list[Call]:
        return [call for call in self.calls.values() if call.state in ("approval", "external")]

    @property
    def _latest(self) -> Reply:
        return self.turns[-1].replies[-1]

    def take(self, event: events.Event) -> None:
        if isinstance(event, events.TextDelta):
            if self._shows_drafts and not event.parent:
                self._write("text", event.text)
            return
        self.length += isinstance(event, events.Entry)
        self._take_about_call(event)
        match None if event.parent else event:
            case events.ReasoningDelta(text=text) if self._shows_drafts:
                self._write("reasoning", text)
            case events.ArgumentsDelta(call_id=call_id, name=name, text=text):
                if self._shows_drafts and name != CALL_TOOL:  # which is shown as the tool it calls
                    self._write_call(self._reply(), call_id, name, text)
            case events.Retrying():
                self._retract()
            case events.Replied(message=message):
                self._complete(message)
            case events.CutShort(text=text) if self._shows_drafts:
                self._complete(AssistantMessage((Text(text),)))
            case events.RunEnded() as ended:
                self.ended = ended
                self.close()
            case events.RunStarted(resumed=True):
                self.ended = None
            case events.RunStarted(messages=[*history, last], name=holder):
                self._current_agent, self._shows_drafts = holder, self._streams(holder)
                prompt = last if isinstance(last, UserMessage) else UserMessage(())
                self.ended, self.tools = None, (prompt.metadata or {}).get("tools", [])
                self._receive(prompt)
                self.waiting[-1].history = tuple(history)
                self._deliver()
            case events.Received(message=message):
                self._receive(message)
            case events.Delivered():
                self._deliver()
            case events.Observed():
                self._latest.end = self.length
            case events.HandedOff(to=agent):
                self._current_agent, self._shows_drafts = agent, self._streams(agent)
                self._latest.end = self.length
                self._note(self._latest, "handoff", {"agent": agent})

    def close(self) -> None:
        """End the reply that is being written. No call that it began will be made."""
        if self._draft:
            self._complete(AssistantMessage((Text(self._draft.written("text")),)))

    def _take_about_call(self, event: events.Event) -> None:
        def path(call_id: str) -> str:
            return "/".join((*event.parent, call_id))

        match event:
            case events.ToolProgress():
                call_id = (*event.parent, event.call_id)[0]
                try:
                    self.writer.note("progress", {"toolCallId": call_id, "value": event.value})
                except ValueError:
                    logger.warning("A tool's progress is not JSON data, and was not sent")
            case events.ToolStarted(read_only=False):
                self._latest.has_writes = True
            case events.ApprovalAsked(call=asked) | events.AnswerAsked(call=asked):
                if (id := path(asked.id)) not in self.calls:
                    self._propose(self._latest, id, asked)
                if isinstance(event, events.AnswerAsked):
                    self._latest.has_writes |= not event.read_only
                    self._update(id, state="external", **_asking(event, id))
                else:
                    approval = {"approval_id": f"{id}@{event.at}", "repeat": event.repeat}
                    self._update(id, state="approval", **approval)
            case events.Decided(arguments=None):
                self._update(path(event.call_id), state="ready")
            case events.Decided():
                self._update(path(event.call_id), state="ready", arguments=event.arguments)
            case events.ToolFinished(result=result):
                self._update(path(result.call_id), state="finished", result=result)

    def _update(self, call_id: str, **changes: Any) -> None:
        if call := self.calls.get(call_id):
            for name, value in changes.items():
                setattr(call, name, value)
            self.writer.update_call(self._latest, call, edited="arguments" in changes)

    def _receive(self, message: UserMessage) -> None:
        id = (message.metadata or {}).get("id") or f"user-{self.length}"
        self.waiting.append(Turn(id, message, self.length - 1))

    def _deliver(self) -> None:
        for turn in self.waiting:
            turn.delivered_at = self.length - 1
        self.turns += self.waiting
        self.waiting, self.calls = [], {}

    def _reply(self) -> Reply:
        if self._draft is None:
            turn = self.turns[-1]
            self._draft = Reply(f"{turn.id}-{len(turn.replies) + 1}")
            self.writer.begin_reply(self._draft)
        return self._draft

    def _write(self, kind: Kind, delta: str) -> None:
        if delta:
            reply = self._draft or self._reply()
            reply.pieces[kind].append(delta)
            self.writer.write(reply, kind, delta)

    def _write_call(self, reply: Reply, id: str, name: str, delta: str) -> None:
        if id not in reply.calls:
            reply.calls[id] = Call(id, name)
            self.writer.begin_call(reply, reply.calls[id])
        if delta:
            self.writer.write_call(reply.calls[id], delta)

    def _retract(self) -> None:
        if void := self._draft:
            self._draft = Reply(void.id)
            self.writer.retract(void)

    def _complete(self, message: AssistantMessage) -> None:
        """Deltas may have brought all of a reply, its beginning, or on another worker nothing."""
        if message.stop == "malformed":
            self._retract()
            return
        calls = message.tool_calls if message.stop in ("end", "pause") else []
        text, shown = message.text, self._reply().written("text")
        if not text.startswith(shown) and text.split() == shown.split():
            text = shown
        if not text.startswith(shown) or self._reply().calls.keys() - {call.id for call in calls}:
            self._retract()
        reasoning = "".join(part.text for part in message.content if isinstance(part, Reasoning))
        reply = self._reply()
        for kind, whole in zip(reply.pieces, (reasoning, text), strict=True):
            if whole.startswith(shown := reply.written(kind)):
                self._write(kind, whole[len(shown) :])
        self.turns[-1].replies.append(reply)
        self._draft, self.calls = None, {}
        for call in calls:
            self._propose(reply, call.id, call.target)
        self.writer.end_reply(reply)
        cited = (c for part in message.content if isinstance(part, Text) for c in part.citations)
        for citation in dict.fromkeys(cited):
            self._note(reply, "citation", {k: v for k, v in asdict(citation).items() if v})

    def _propose(self, reply: Reply, id: str, proposed: ToolCall) -> None:
        if id not in reply.calls:
            self._write_call(reply, id, proposed.name, dumps(proposed.arguments).decode())
        call = self.calls[id] = reply.calls[id]
        is_own = id == proposed.id and self._current_agent == self._agent
        call.is_front_end = is_own and any(each["name"] == call.name for each in self.tools)
        call.state, call.arguments = "ready", proposed.arguments
        self.writer.update_call(reply, call)

    def _note(self, reply: Reply, name: str, value: Json) -> None:
        reply.notes.append((name, value))
        self.writer.note(name, value)


def _asking(event: events.AnswerAsked, call_id: str) -> Json:
    if (asked := event.question) is None:
        return {}
    question = {"message": asked.message, "schema": asked.schema, "url": asked.url}
    return {"question": question, "approval_id": f"{QUESTION}{call_id}@{event.at}"}
