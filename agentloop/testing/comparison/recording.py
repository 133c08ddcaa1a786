"""Reads a stored session or a history into its runs, and the calls that they made."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from agentloop.core.answers import history
from agentloop.core.log import Log
from agentloop.data import events, transcript
from agentloop.data.errors import FormatError
from agentloop.data.events import Decided, Entry
from agentloop.data.messages import Json, Message, ToolCall, ToolResult, UserMessage
from agentloop.data.usage import Usage
from agentloop.runtime.inputs import opening
from agentloop.runtime.planner import answer_text

_NOT_RUN = ("invalid", "skipped", "cancelled")


@dataclass(slots=True, eq=False)
class RecordedCall:
    """A call that ran, or that waited for a decision."""

    run: int
    agent: str
    proposed: ToolCall
    result: ToolResult | None
    """`None` if the recording ends before the call does."""
    failed: bool
    read_only: bool = False
    """As it was then. A history does not say."""
    decided: Decided | None = None


@dataclass(slots=True)
class RecordedRun:
    """One prompt, and what came of it."""

    number: int
    opening: tuple[Message, ...]
    """The conversation up to and with the prompt."""
    began: float = 0.0
    answer: str | None = None
    usages: list[Usage] = field(default_factory=list)
    steps: int = 0
    seconds: float | None = None
    sent: list[tuple[int, int, UserMessage]] = field(default_factory=list)
    """Messages sent in mid-run, each after how many steps and how many calls of the recording."""


@dataclass(slots=True)
class Recording:
    """A whole conversation."""

    name: str
    is_history: bool
    runs: list[RecordedRun] = field(default_factory=list)
    calls: list[RecordedCall] = field(default_factory=list)
    """In the order that they began. For a sub-agent or a script, the calls inside it."""
    toolsets: dict[str, Json] = field(default_factory=dict)
    """For each agent, the definitions of the tools that its toolsets gave."""


def from_entries(name: str, entries: Sequence[Entry]) -> Recording:
    recording, log = Recording(name, False), Log()
    calls = (c for run in transcript.read(entries) for part in run.parts for c in _calls_in(part))
    beginnings = {id(entry): call for call in calls if (entry := _beginning(call))}
    for entry in entries:
        if isinstance(entry, events.RunStarted) and not (entry.resumed or entry.parent):
            messages = (*history(log), *entry.messages)
            recording.runs.append(RecordedRun(len(recording.runs) + 1, messages, entry.at))
        elif isinstance(entry, events.Forked):
            log.state.apply(entry)
            continue
        elif not recording.runs:
            raise FormatError(f"The session {name!r} is damaged: its beginning is missing.")
        run, state = recording.runs[-1], log.state
        if isinstance(entry, events.Delivered) and not entry.parent:
            run.sent += [(state.steps, len(recording.calls), each) for each in state.inbox]
        try:
            state.apply(entry)
        except KeyError as error:
            raise FormatError(f"The session {name!r} is damaged at the call {error}.") from None
        run.usages, run.answer = state.usages, answer_text(state.answer) if state.answer else None
        if isinstance(entry, events.Replied):
            run.steps += 1
            run.seconds = (run.seconds or 0) + entry.at - (entry.started or entry.at)
        elif isinstance(entry, events.RunStarted | events.Configured) and entry.setup:
            setup: Any = entry.setup
            given = {each: setup["tools"][each] for each in setup.get("from_toolsets", ())}
            recording.toolsets.setdefault(entry.name, {}).update(given)
        elif call := beginnings.get(id(entry)):
            recording.calls += _recorded(call, run.number, entry.agent or state.configured.name)
    return recording


def _calls_in(part: transcript.RunPart) -> Iterator[transcript.Call]:
    yield from part.calls
    for inner in part.subagents.values():
        yield from _calls_in(inner)


def _beginning(call: transcript.Call) -> Entry | None:
    started, asked = call.every(events.ToolStarted), call.last(events.AnswerAsked)
    return started[0] if started else asked or call.last(events.ApprovalAsked)


def _recorded(call: transcript.Call, run: int, agent: str) -> Iterator[RecordedCall]:
    finished, decided = call.last(events.ToolFinished), call.last(Decided)
    began = call.last(events.ToolStarted) or call.last(events.AnswerAsked)
    result = finished.result if finished else None
    if not (call.runs or call.calls or (result and result.outcome in _NOT_RUN)):
        failed = result.is_error if result else bool(decided and not decided.approved)
        read_only = bool(began and began.read_only)
        yield RecordedCall(run, agent, call.proposed, result, failed, read_only, decided)


def from_history(name: str, given: Sequence[Message], failure: re.Pattern[str]) -> Recording:
    """A run begins where the model first replies to the user, so an unanswered prompt has none."""
    messages = opening("-", given)[:-1]  # checked, and with unique call ids
    recording, is_prompted = Recording(name, True), False
    results = {each.call_id: each for each in messages if isinstance(each, ToolResult)}
    for index, message in enumerate(messages):
        if message.role == "user":
            is_prompted |= message.author == "user"
        if message.role != "assistant" or not (is_prompted or recording.runs):
            continue
        if is_prompted:
            recording.runs.append(RecordedRun(len(recording.runs) + 1, messages[:index]))
        run, is_prompted = recording.runs[-1], False
        run.steps += 1
        run.usages.append(message.usage or Usage())
        is_answer = message.stop == "end" and not message.tool_calls
        run.answer = answer_text(message) if is_answer else None
        for call in message.tool_calls:
            result = results.get(call.id)
            if not (result and result.outcome in _NOT_RUN):
                failed = bool(result and (result.is_error or failure.match(result.text)))
                recording.calls.append(RecordedCall(run.number, "", call.target, result, failed))
    if not recording.runs:
        raise FormatError(f"{name} has no reply to a user's message, so nothing to compare.")
    return recording
