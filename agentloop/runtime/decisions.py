"""Checks the decisions that a paused run is resumed with, and turns them into log entries."""

from collections.abc import Awaitable, Callable, Mapping, Sequence

from agentloop.core.log import Log
from agentloop.core.state import CallState
from agentloop.data.errors import PauseError
from agentloop.data.events import Decided
from agentloop.tools.executor import LocalExecutor

Decision = bool | str
Decisions = Mapping[str, Decision]
"""For each pending call's id: `True`, `False`, or a string that says why not."""

ASSENT = frozenset(["true", "1", "on", "y", "yes", "ok", "approve", "approved"])
"""Text that a form or a person sends without meaning to deny. It is refused as a reason."""

ExecutorAt = Callable[[Log, Sequence[str]], Awaitable[LocalExecutor]]


def pending(log: Log) -> dict[str, tuple[tuple[str, ...], CallState]]:
    """The calls that wait, by the id that the user decides them with, each with its path."""
    found = log.state.pending(log.path)
    return {"/".join((*path, known.call.id)): (path, known) for path, known in found}


def entries(log: Log, decisions: Decisions | None) -> list[Decided]:
    """Each decision's entry, or a `PauseError`. Nothing is applied yet."""
    waiting = pending(log) if decisions else {}
    found = []
    for call_id, decision in (decisions or {}).items():
        if call_id not in waiting:
            raise PauseError(
                f"No call {call_id!r} is waiting for a decision. "
                + (f"These are: {', '.join(waiting)}." if waiting else "The pause is over.")
            )
        reason = decision if isinstance(decision, str) else ""
        if not isinstance(decision, bool | str) or reason.strip().lower() in ASSENT:
            raise PauseError(
                f"The decision on {call_id!r} must be True, False, or text that says why not."
            )
        path, known = waiting[call_id]
        agent = known.asked.agent if known.asked else ""
        found.append(Decided(known.call.id, decision is True, reason, parent=path, agent=agent))
    return found


async def checked(log: Log, decisions: Decisions | None, executor_at: ExecutorAt) -> list[Decided]:
    """`entries`, once it is clear that this agent has the tools to carry the pause on."""
    decided = entries(log, decisions)
    denied = {(entry.parent, entry.call_id) for entry in decided if not entry.approved}
    for path, known in () if log.path else pending(log).values():
        if (path, known.call.id) not in denied:
            (await executor_at(log, path)).require(known.call.name)
    return decided
