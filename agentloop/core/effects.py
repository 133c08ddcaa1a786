"""The seam between the loop, which only decides, and whatever carries its decisions out.

Everything on the loop's side is deterministic, so it can be replayed inside a workflow.
"""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from agentloop.core.keys import Keys
from agentloop.core.log import Log
from agentloop.data.errors import Overflow
from agentloop.data.events import Compacted, ToolFinished, Wait
from agentloop.data.messages import AssistantMessage, ToolCall


@dataclass(frozen=True, slots=True)
class Plan:
    """All that the scheduler needs to know about a call. The defaults are the most cautious."""

    call: ToolCall
    read_only: bool = False
    keys: Keys = None
    alone: bool = False
    approval: bool = False
    idempotent: bool = False
    nested: bool = False
    signature: str = ""
    problem: str = ""
    """Why the call cannot run, in words for the model."""


@dataclass(frozen=True, slots=True)
class Job:
    """A call whose turn has come."""

    plan: Plan
    idempotency_key: str
    doubts: tuple[str, ...] = ()
    """The idempotency keys of this conversation's writes that may still be running."""
    waits: tuple[Wait, ...] = ()
    """What it has waited for so far: earlier calls, and its approval."""


Begin = Callable[[Sequence[Wait]], Awaitable[None]]
"""Logs that a call starts, after these waits. If it raises, the call must not run."""

Early = Callable[[Plan | None], None]
"""Takes each call of a reply that is still being written, or `None` when those are void."""


class Planner(Protocol):
    """Asks the model."""

    async def ask(self, log: Log, early: Early) -> AssistantMessage:
        """The next reply. A planner need not call `early`."""

    async def compact(self, log: Log, overflowed: Overflow | None) -> Compacted | None:
        """How to shorten the conversation, or `None` if it cannot be shortened."""


class Executor(Protocol):
    """Checks and runs calls."""

    async def prepare(self, calls: Sequence[ToolCall]) -> list[Plan]:
        """Validate calls, and work out their keys and whether they need approval."""

    async def run(self, log: Log, job: Job, begin: Begin) -> ToolFinished | None:
        """Queue for keys and slots, `begin`, and run. `None` if it paused on an inner call."""
