"""The seam between the loop, which only decides, and whatever carries its decisions out.

Everything on the loop's side is deterministic, so it can be replayed inside a workflow.
"""

from collections.abc import Awaitable, Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

from agentloop.core.log import Log
from agentloop.data.errors import Overflow
from agentloop.data.events import Compacted, Configured, Question, Replied, ToolFinished, Wait
from agentloop.data.keys import Keys
from agentloop.data.messages import ToolCall, ToolResult


@dataclass(frozen=True, slots=True)
class Plan:
    """All that the scheduler needs to know about a call.

    Temporal's histories hold plans, so a new field's default must change nothing.
    """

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
    provisional: bool = False
    """Its arguments were judged by the user's code, which may read what other calls write."""
    conditional: bool = False
    """A function has yet to say whether it may run, and whether it needs approval."""
    external: bool = False
    repeatable: bool = True
    """Identical calls are no sign of a stuck model."""
    handoff: str = ""
    format_1_signature: str = ""
    """The same write's `signature` in a session that was stored in format 1."""


@dataclass(frozen=True, slots=True)
class Answered:
    """A running call's question, with the user's answer, or `None` if the user declined."""

    question: Question
    result: ToolResult | None


@dataclass(frozen=True, slots=True)
class Job:
    """A call whose turn has come."""

    plan: Plan
    idempotency_key: str
    unknown_writes: tuple[str, ...] = ()
    """The idempotency keys of this conversation's writes that may still be running."""
    waits: tuple[Wait, ...] = ()
    """What it has waited for so far."""
    answered: Answered | None = None


class Paused(BaseException):
    """A call cannot go on, because one inside it waits for a decision.

    It is no `Exception`, since it must pass through the user's middleware.
    """


class Asking(Paused):
    """From a tool that has a question. It is called again with the answer, and must go on."""

    def __init__(self, question: Question) -> None:
        self.question = question


class Hold(Protocol):
    """One call's hold on its keys and slots."""

    @property
    def waits(self) -> Sequence[Wait]: ...

    def release(self) -> None: ...


class Locks(Protocol):
    """Makes calls of different turns and runs take turns."""

    async def acquire(self, job: Job) -> Hold | None:
        """Wait for all that a call needs. `None` if an abandoned call is in the way too long."""


class Scope(Protocol):
    """A running call's place in its run. The scheduler opens one for each call."""

    @property
    def log(self) -> Log:
        """The log that the call is in."""

    @property
    def executor(self) -> "Executor":
        """The executor that the scheduler uses, with any wrappers."""

    @property
    def started_at(self) -> float:
        """When the call was first started, which a resume does not change."""

    def progress(self, value: object) -> None:
        """Tell whoever watches the run how the call is going. It is safe from any thread."""


@dataclass(frozen=True, slots=True)
class UnwatchedScope:
    """A `Scope` for a call that is run apart from its scheduler, by a worker or a replay."""

    log: Log
    executor: "Executor"
    started_at: float = 0.0

    def progress(self, value: object) -> None:
        pass


class Executor(Locks, Protocol):
    """Checks and runs calls."""

    async def prepare(
        self, calls: Sequence[ToolCall], offered: Collection[str] | None = None
    ) -> list[Plan]:
        """Validate calls, and work out their keys. Tools that were not offered are unknown."""

    async def judge(self, call: ToolCall) -> Plan:
        """`prepare` one call, and settle what is `conditional`, as things stand now."""

    async def run(self, job: Job, hold: Hold, scope: Scope) -> ToolFinished:
        """Run a call whose start has been logged. It may raise `Paused`."""

    def inside(self, script: ToolCall) -> "Executor":
        """The executor for the calls that a script makes."""


@dataclass(frozen=True, slots=True)
class WrappedExecutor:
    """Passes everything on to `inner`, inside scripts too. A wrapper overrides what it changes."""

    inner: Executor

    async def prepare(
        self, calls: Sequence[ToolCall], offered: Collection[str] | None = None
    ) -> list[Plan]:
        return await self.inner.prepare(calls, offered)

    async def judge(self, call: ToolCall) -> Plan:
        return await self.inner.judge(call)

    async def acquire(self, job: Job) -> Hold | None:
        return await self.inner.acquire(job)

    async def run(self, job: Job, hold: Hold, scope: Scope) -> ToolFinished:
        return await self.inner.run(job, hold, scope)

    def inside(self, script: ToolCall) -> Executor:
        return replace(self, inner=self.inner.inside(script))


Early = Callable[[Plan | None], None]
"""Takes each call of a reply that is still being written, or `None` when those are void."""


class Planner(Protocol):
    """Asks the model."""

    async def ask(self, log: Log, early: Early) -> Replied:
        """The next reply. A planner need not call `early`."""

    async def compact(self, log: Log, overflowed: Overflow | None) -> Compacted | None:
        """How to shorten the conversation, or `None` if it cannot be shortened."""


@dataclass(frozen=True, slots=True)
class Step:
    """An agent, bound to one step: its model, instructions and tools."""

    configured: Configured
    planner: Planner
    executor: Executor


Bind = Callable[[Log], Awaitable[Step]]
"""Gives the next step to the agent that has the conversation."""
