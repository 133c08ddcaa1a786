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

Place = tuple[str, str]
"""Where a call is made: the tool of the sub-agent around it, if any, and its agent's name."""


@dataclass(slots=True, eq=False)
class RecordedCall:
    """A call that ran, or that still waits."""

    run: int
    agent: Place
    proposed: ToolCall
    result: ToolResult | None
    """`None` if the recording ends before the call does."""
    failed: bool
    read_only: bool = False
    """As it was then. A history does not say."""
    decided: Decided | None = None
    outer: "RecordedCall | None" = None
    """The call that it was made inside."""
    is_nested: bool = False
    """It ran a sub-agent or a script."""

    @property
    def is_denied(self) -> bool:
        return self.decided is not None and not self.decided.approved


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
    """In the order that they began."""
    toolsets: dict[str, Json] = field(default_factory=dict)
    """For each agent, the definitions of the tools that its toolsets gave."""
    toolset_writes: set[str] = field(default_factory=set)


def from_entries(name: str, entries: Sequence[Entry]) -> Recording:
    recording, log = Recording(name, False), Log()
    runs = transcript.read(entries)
    calls = [call for run in runs for part in run.parts for call in _calls_in(part)]
    beginnings = {id(entry): call for call in calls if (entry := _beginning(call))}
    latest: dict[tuple[str, ...], RecordedCall] = {}  # by path

    def add(call: transcript.Call, entry: Entry) -> None:
        outer = latest.get(entry.parent)
        # A script's calls have no agent of their own.
        place = (outer.proposed.name if outer else "", entry.agent or log.state.configured.name)
        if outer and not any(isinstance(each, events.Replied) for _, each in call.history):
            place = outer.agent
        recorded = _recorded(call, len(recording.runs), place, outer)
        latest[*entry.parent, call.proposed.id] = recorded
        if not (recorded.result and recorded.result.outcome in _NOT_RUN):
            recording.calls.append(recorded)

    for entry in entries:
        if events.begins_run(entry):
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
            recording.toolset_writes.update(setup.get("toolset_writes", ()))
        elif call := beginnings.get(id(entry)):
            add(call, entry)
    for call in {id(each): each for each in calls if not _beginning(each)}.values():
        if not call.last(events.ToolFinished):  # it waits behind a call that is paused
            add(call, call.history[0][1])
    return recording


def _calls_in(part: transcript.RunPart) -> Iterator[transcript.Call]:
    yield from part.calls
    for inner in part.subagents.values():
        yield from _calls_in(inner)


def _beginning(call: transcript.Call) -> Entry | None:
    started, asked = call.every(events.ToolStarted), call.last(events.AnswerAsked)
    return started[0] if started else asked or call.last(events.ApprovalAsked)


def _recorded(
    call: transcript.Call, run: int, agent: Place, outer: RecordedCall | None
) -> RecordedCall:
    finished, decided = call.last(events.ToolFinished), call.last(Decided)
    began = call.last(events.ToolStarted) or call.last(events.AnswerAsked)
    result = finished.result if finished else None
    failed = _is_failure(result) if result else bool(decided and not decided.approved)
    read_only, is_nested = bool(began and began.read_only), bool(call.runs or call.calls)
    proposed = call.proposed.target
    return RecordedCall(run, agent, proposed, result, failed, read_only, decided, outer, is_nested)


def _is_failure(result: ToolResult) -> bool:
    """A write of unknown outcome may have been made, so a candidate has to make it too."""
    return result.is_error and result.outcome != "unknown"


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
                failed = bool(result and (_is_failure(result) or failure.match(result.text)))
                recording.calls.append(
                    RecordedCall(run.number, ("", ""), call.target, result, failed)
                )
    if not recording.runs:
        raise FormatError(f"{name} has no reply to a user's message, so nothing to compare.")
    return recording
