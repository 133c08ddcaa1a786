"""Checks what a run is started or resumed with, and turns it into log entries."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from agentloop.core.answers import observe, unique_ids
from agentloop.core.log import Log
from agentloop.core.state import State
from agentloop.data.errors import ConfigError, PauseError, StoreError
from agentloop.data.events import Configured, Decided, RunStarted, begins_run
from agentloop.data.jsontext import dumps
from agentloop.data.messages import (
    AssistantMessage,
    Content,
    Media,
    Message,
    Text,
    ToolResult,
    UserMessage,
    with_calls,
)
from agentloop.runtime.decisions import Decisions, entries, pending
from agentloop.runtime.pause import STALE, Position, position_of
from agentloop.stores.protocol import missing

Prompt = str | Content | Sequence[str | Content] | None
"""Text, media, or a list of both. `None` goes on from a history that ends with a question."""


def opening(prompt: Prompt, history: Iterable[Message] | None) -> tuple[Message, ...]:
    """The messages that a new run adds."""
    messages = tuple(history or ())
    if not all(isinstance(message, Message) for message in messages):
        raise ConfigError(
            "history must hold agentloop's messages. Convert a provider's with "
            "agentloop.adapters.parse_history, or saved JSON with messages_from_json."
        )
    messages = _with_unique_ids(messages)
    if prompt is None and messages and messages[-1].role != "assistant":
        return messages
    return (*messages, user_message(prompt))


def user_message(prompt: Prompt) -> UserMessage:
    items: Sequence[Any] = prompt if isinstance(prompt, list | tuple) else [prompt or ""]
    parts = tuple([Text(item) if isinstance(item, str) else item for item in items])
    if not all(isinstance(part, Content) for part in parts):
        raise ConfigError("A prompt is text, Media, or a list of both. Messages go in history=.")
    if not any(isinstance(part, Media) or part.text.strip() for part in parts):
        raise ConfigError("The prompt is empty.")
    return UserMessage(parts)


def _with_unique_ids(messages: tuple[Message, ...]) -> tuple[Message, ...]:
    """Some servers number each reply's calls from 0, and results are found by their id."""
    ids = [call.id for m in messages if isinstance(m, AssistantMessage) for call in m.tool_calls]
    if len(set(ids)) == len(ids):
        return messages
    name, unique = unique_ids(State()), []
    waiting: dict[str, list[str]] = {}
    for message in messages:
        if isinstance(message, AssistantMessage):
            message, calls = with_calls(message, name), message.tool_calls
            waiting |= {call.id: [] for call in calls}
            for old, new in zip(calls, message.tool_calls, strict=True):
                waiting[old.id].append(new.id)
        elif isinstance(message, ToolResult) and waiting.get(message.call_id):
            message = replace(message, call_id=waiting[message.call_id].pop(0))
        unique.append(message)
    return tuple(unique)


def check_name(session: object) -> str:
    if not (isinstance(session, str) and session and session.isprintable()):
        raise ConfigError(f"A session's name must be printable text, not {session!r}.")
    return session


def admit(
    log: Log,
    session: str | None,
    opening: Sequence[Message],
    decisions: Decisions | None,
    position: Position | None,
) -> None:
    """Raise unless the log can take this new run, or this resume if there is no `opening`."""
    if opening:
        if waiting := pending(log):
            raise PauseError(
                f"The session {session!r} is paused for a decision on {', '.join(waiting)}. "
                "Resume it first."
            )
        if log.state.messages and len(opening) > 1:
            raise ConfigError(f"The session {session!r} has a history: pass no other.")
    elif not log.position:
        raise missing(session or "")
    elif log.state.status == "new":
        raise PauseError(f"The session {session!r} is a fork, with no run to resume. Run it.")
    elif position not in (None, position_of(log)):
        raise PauseError(STALE)
    entries(log, decisions)


def require_deps(log: Log, deps: Any) -> None:
    """A resume that lacks its run's deps would use an approval up on a call that must fail."""
    if log.state.start.has_deps and deps is None:
        raise ConfigError(
            "This run was given deps, which are not stored. Pass them again, with deps= or the "
            "command's --deps. Nothing has been decided or run."
        )


def require_prompt(log: Log, session: str, opening: tuple[Message, ...]) -> None:
    """Raise unless the session's latest run began with these messages, as they would be stored."""
    starts = [entry for entry in log.entries if begins_run(entry)]
    if not starts or dumps(starts[-1].messages) != dumps(opening):
        raise StoreError(
            f"The session {session!r} is for another prompt. Use a new key, or delete the session."
        )


def require_agent(log: Log, session: str | None, name: str, instructions: object) -> None:
    """Raise if the session's answer is another agent's. A function's instructions may vary."""
    if log.state.status == "done" and not any(
        entry.name == name
        and (callable(instructions) or entry.instructions == (instructions or ""))
        for entry in log.entries
        if isinstance(entry, RunStarted) and not entry.parent
    ):
        raise StoreError(
            f"The session {session!r} was answered by an agent with another name or other "
            "instructions. Use a new key or store, or delete the session."
        )


def is_at_rest(log: Log, decisions: Decisions | None) -> bool:
    """Whether a resume has nothing to do, and so only reports how the run stands."""
    if log.state.status == "paused":
        return not (decisions or log.state.inbox or log.path)  # a sub-agent's are in its log
    return log.state.status == "done"


def started(
    log: Log, run_id: str, opening: tuple[Message, ...], first: Configured, trace: str, deps: Any
) -> RunStarted:
    """The entry that opens a run, or with no `opening` messages resumes one."""
    return RunStarted(
        run_id,
        opening,
        resumed=not opening,
        name=first.name,
        model=first.model,
        instructions=first.instructions,
        setup=None if first.setup == log.state.configured.setup else first.setup,
        window=first.window,
        trace=trace,
        has_deps=deps is not None,
        nonce=os.urandom(8).hex(),
    )


def begin(log: Log, entry: RunStarted, decided: Sequence[Decided]) -> None:
    """Log the start of a run that was admitted."""
    if not entry.resumed:
        observe(log)  # a crash may have left a turn open
    log.add(entry)
    for each in decided:
        log.add(each)
