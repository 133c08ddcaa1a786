"""Checks what a run is started or resumed with, and turns it into log entries."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from agentloop.core.log import Log
from agentloop.data.errors import ConfigError, NoSessionError, PauseError
from agentloop.data.events import Decided, RunStarted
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

Prompt = str | Content | Sequence[str | Content] | None
"""Text, media, or a list of both. `None` goes on from a history that ends with a question."""

Decisions = Mapping[str, bool | str]
"""For each pending call's id: `True`, `False`, or a string that says why not."""

ASSENT = frozenset(["true", "1", "on", "y", "yes", "ok", "approve", "approved"])
"""Text that a form or a person sends without meaning to deny. It is refused as a reason."""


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
    items: Sequence[Any] = prompt if isinstance(prompt, list | tuple) else [prompt or ""]
    parts = tuple([Text(item) if isinstance(item, str) else item for item in items])
    if not all(isinstance(part, Content) for part in parts):
        raise ConfigError("A prompt is text, Media, or a list of both. Messages go in history=.")
    if not any(isinstance(part, Media) or part.text.strip() for part in parts):
        raise ConfigError("The prompt is empty.")
    return (*messages, UserMessage(parts))


def _with_unique_ids(messages: tuple[Message, ...]) -> tuple[Message, ...]:
    """Some servers number each reply's calls from 0, and results are found by their id."""
    ids = [call.id for m in messages if isinstance(m, AssistantMessage) for call in m.tool_calls]
    if len(set(ids)) == len(ids):
        return messages
    name, unique = Log().namer(), []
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


def admit(
    log: Log,
    session: str | None,
    opening: Sequence[Message],
    decisions: Decisions | None,
    position: tuple[str, int] | None,
) -> None:
    """Raise unless the log can take this new run, or this resume if there is no `opening`."""
    if opening:
        if pending := log.pending():
            raise PauseError(
                f"The session {session!r} is paused for a decision on {', '.join(pending)}. "
                "Resume it first."
            )
        if log.messages and len(opening) > 1:
            raise ConfigError(f"The session {session!r} has a history: pass no other.")
    elif not log.entries:
        raise NoSessionError(f"There is no session {session!r} in the store.")
    elif position not in (None, (log.start.run_id, len(log.entries))):
        raise PauseError("This pause is stale: the run has been resumed since.")
    verdicts(log, decisions)


def require_deps(log: Log, deps: Any) -> None:
    """A resume that lacks its run's deps would use an approval up on a call that must fail."""
    if log.start.has_deps and deps is None:
        raise ConfigError(
            "This run was given deps, which are not stored. Pass them again, with deps= or the "
            "command's --deps. Nothing has been decided or run."
        )


def is_at_rest(log: Log, decisions: Decisions | None) -> bool:
    """Whether a resume has nothing to do, and so only reports how the run stands."""
    if log.status == "paused":
        return not (decisions or log.outer)  # a sub-agent's decisions are already in its log
    return log.status == "done"


def begin(log: Log, started: RunStarted, decisions: Decisions | None) -> None:
    """Log the start of a run that was admitted."""
    if not started.resumed:
        log.observe()  # a crash may have left a turn open
    log.add(started)
    for inner, decided in verdicts(log, decisions):
        inner.add(decided)


def verdicts(log: Log, decisions: Decisions | None) -> list[tuple[Log, Decided]]:
    """Each decision's entry, and the log that it belongs in. Nothing is applied yet."""
    pending = log.pending()
    found = []
    for call_id, decision in (decisions or {}).items():
        if call_id not in pending:
            raise PauseError(
                f"No call {call_id!r} is waiting for a decision. "
                + (f"These are: {', '.join(pending)}." if pending else "The pause is over.")
            )
        reason = decision if isinstance(decision, str) else ""
        if not isinstance(decision, bool | str) or reason.strip().lower() in ASSENT:
            raise PauseError(
                f"The decision on {call_id!r} must be True, False, or text that says why not."
            )
        inner, call = pending[call_id]
        found.append((inner, Decided(call.id, decision is True, reason)))
    return found
