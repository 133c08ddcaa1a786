"""Reads a stored session or a history into its runs, and the calls that they made."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from agentloop.core.answers import history
from agentloop.core.log import Log
from agentloop.data import events, transcript
from agentloop.data.errors import FormatError, StoreError
from agentloop.data.events import Decided, Entry
from agentloop.data.formats import messages_from_json
from agentloop.data.history import last_handoff
from agentloop.data.messages import Json, Message, ToolCall, ToolResult, UserMessage
from agentloop.data.usage import Usage
from agentloop.runtime.inputs import opening
from agentloop.runtime.planner import answer_text
from agentloop.testing.sessions.record import with_subagents

_NOT_RUN = ("invalid", "skipped", "cancelled")

AgentId = tuple[str, str]
"""Where a call is made: the tool of the sub-agent around it, if any, and its agent's name."""


@dataclass(slots=True, eq=False)
class RecordedCall:
    """A call that ran, or that still waits."""

    run: int
    agent: AgentId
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
    handoff: str = ""
    """The agent that the conversation had last been handed to when the run ended."""
    usages: list[Usage] = field(default_factory=list)
    steps: int = 0
    seconds: float | None = None
    sent: list[tuple[int, int, UserMessage]] = field(default_factory=list)
    """Messages sent in mid-run, each after how many steps and how many calls of the recording."""


@dataclass(slots=True)
class Recording:
    """A whole conversation."""

    is_history: bool
    runs: list[RecordedRun] = field(default_factory=list)
    calls: list[RecordedCall] = field(default_factory=list)
    """In the order that they began."""
    toolsets: dict[str, Json] = field(default_factory=dict)
    """For each agent, the definitions of the tools that its toolsets gave.

    Format 1 does not name the agent that was called, whose tools are under "".
    """
    toolset_writes: set[str] = field(default_factory=set)


def from_entries(entries: Sequence[Entry]) -> Recording:
    recording, log = Recording(is_history=False), Log()
    parts = (part for run in transcript.read(entries) for part in run.parts)
    calls = dict.fromkeys(call for p in parts for each in with_subagents(p) for call in each.calls)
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
        run, state = recording.runs[-1], log.state
        if isinstance(entry, events.Delivered) and not entry.parent:
            run.sent += [(state.steps, len(recording.calls), each) for each in state.inbox]
        state.apply(entry)
        run.usages, run.handoff = state.usages, state.handoff
        run.answer = answer_text(state.answer) if state.answer else None
        if isinstance(entry, events.Replied):
            run.steps += 1
            run.seconds = (run.seconds or 0) + entry.at - (entry.started or entry.at)
        elif isinstance(entry, events.RunStarted | events.Configured) and entry.setup:
            setup: Any = entry.setup
            given = {each: setup["tools"][each] for each in setup.get("from_toolsets", ())}
            recording.toolsets.setdefault(entry.name or entry.agent, {}).update(given)
            recording.toolset_writes.update(setup.get("toolset_writes", ()))
        elif call := beginnings.get(id(entry)):
            add(call, entry)
    for call in calls:
        if not (_beginning(call) or call.last(events.ToolFinished)):  # it waits behind a pause
            add(call, call.history[0][1])
    return recording


def _beginning(call: transcript.Call) -> Entry | None:
    started, asked = call.every(events.ToolStarted), call.last(events.AnswerAsked)
    return started[0] if started else asked or call.last(events.ApprovalAsked)


def _recorded(
    call: transcript.Call, run: int, agent: AgentId, outer: RecordedCall | None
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


def from_history(
    name: str, given: Sequence[Message], failure: re.Pattern[str], handoffs: Mapping[str, str]
) -> Recording:
    """A run begins where the model first replies to the user, so an unanswered prompt has none."""

    def has_failed(result: ToolResult) -> bool:
        return _is_failure(result) or bool(failure.match(result.text))

    def with_handoff(message: Message) -> Message:
        """Another loop's log does not mark its hand-offs."""
        if isinstance(message, ToolResult) and message.name in handoffs and not has_failed(message):
            return replace(message, handoff=message.handoff or handoffs[message.name])
        return message

    messages = tuple(map(with_handoff, opening("-", given)[:-1]))  # checked, with unique call ids
    recording, is_prompted = Recording(is_history=True), False
    results = {each.call_id: each for each in messages if isinstance(each, ToolResult)}
    for index, message in enumerate(messages):
        if message.role == "user":
            is_prompted |= message.author == "user"
        if message.role != "assistant" or not (is_prompted or recording.runs):
            continue
        if is_prompted:
            before, number = messages[:index], len(recording.runs) + 1
            recording.runs.append(RecordedRun(number, before, handoff=last_handoff(before)))
        run, is_prompted = recording.runs[-1], False
        run.steps += 1
        run.usages.append(message.usage or Usage())
        is_answer = message.stop == "end" and not message.tool_calls
        run.answer = answer_text(message) if is_answer else None
        for call in message.tool_calls:
            result = results.get(call.id)
            if not (result and result.outcome in _NOT_RUN):
                failed = bool(result and has_failed(result))
                run.handoff = (result and result.handoff) or run.handoff
                recording.calls.append(
                    RecordedCall(run.number, ("", ""), call.target, result, failed)
                )
    if not recording.runs:
        raise FormatError(f"{name} has no reply to a user's message, so nothing to compare.")
    return recording


def read_history(path: Path, wire: str | None) -> list[Message]:
    """The messages in a file from `messages_to_json`, or in the format of a provider's `wire`."""
    from agentloop.adapters import parse_history

    try:
        data = json.loads(path.read_bytes())
    except OSError as error:
        raise StoreError(f"{path} cannot be read: {error.strerror}.") from None
    except (ValueError, RecursionError) as error:
        raise FormatError(f"{path} is not valid JSON: {error}") from None
    if isinstance(data, dict) and "format" in data:
        return messages_from_json(data)
    if not wire:
        raise FormatError(f"{path} holds a provider's messages. Say whose, with wire= or --wire.")
    return parse_history(
        data.get("messages", data.get("input")) if isinstance(data, dict) else data, wire
    )
