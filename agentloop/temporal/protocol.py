"""What clients, workflows and activities say to each other.

Histories hold these as JSON, so a new field needs a default that changes nothing, and a renamed
field needs its old name in `data.formats`.
"""

import zlib
from dataclasses import dataclass, field
from typing import Any, Literal, TypeVar, cast

from temporalio.exceptions import ApplicationError, ApplicationErrorCategory
from typing_extensions import TypeForm

from agentloop.code.tool import ScriptOutput
from agentloop.core.effects import Job, Plan
from agentloop.data import errors
from agentloop.data.errors import Overflow
from agentloop.data.events import Decided, RunStarted, Snapshot, ToolFinished
from agentloop.data.formats import adapter
from agentloop.data.jsontext import dumps
from agentloop.data.messages import (
    AssistantMessage,
    Json,
    Message,
    Outcome,
    ToolCall,
    ToolResult,
    UserMessage,
)
from agentloop.data.transcript import Path
from agentloop.data.usage import Budget
from agentloop.runtime.spec import UNNAMED, Spec
from agentloop.temporal.decisions import SentDecisions
from agentloop.tools.definition import Tool

T = TypeVar("T")

Packed = Any
"""What `pack` gave (bytes), or the name (str) under which that travels in pieces."""

WORKFLOW = "agentloop"
ASK_AGAIN = "The session is continuing as new."


def queue_of(spec: Spec) -> str:
    """An agent's default task queue. Unnamed agents on one queue would answer for each other."""
    if spec.name == UNNAMED:
        raise errors.ConfigError(
            "On Temporal, an agent is found by its name, and this one has none. Give it one, "
            "with Agent(name=...), or pass task_queue=."
        )
    return f"agentloop-{spec.name}"


def needs_of(spec: Spec) -> tuple[str, ...]:
    """The tools by which an unnamed agent is told from another that has strayed onto its queue."""
    named = spec.name != UNNAMED
    return () if named else tuple(item.name for item in spec.tools if isinstance(item, Tool))


@dataclass(frozen=True, slots=True)
class RunRequest:
    """A client's request for a run. With no `opening` messages, the latest run is resumed."""

    agent: str
    model: str | None = None
    opening: tuple[Message, ...] = ()
    decisions: SentDecisions | None = None
    position: tuple[str, int] | None = None
    trace: str = ""
    """The caller's span, as a W3C `traceparent`."""
    needs: tuple[str, ...] = ()
    late: tuple[UserMessage, ...] = ()
    """Messages that a stream took as its run was ending. The run is resumed for them."""
    streamed: bool = False
    can_ask_again: bool = False
    """The client repeats its request if the session continues as new. 0.1.0's does not."""


@dataclass(frozen=True, slots=True)
class Origin:
    """What a workflow began with, if it continues another."""

    snapshot: Snapshot | None = None
    runs: int = 0
    """How many runs the snapshot stands for."""
    previous: tuple[str, str] | None = None
    """The workflow id and run id of the history that has the entries before it."""


@dataclass(frozen=True, slots=True)
class ActivityInput:
    """What an activity is given. It fetches the log itself, so histories grow linearly."""

    agent: str
    model: str | None
    resumed: bool = False
    trace: str = ""
    """The span of the session's run, or for `open` and `trace`, the span around that."""
    needs: tuple[str, ...] = ()
    """Tools that the worker's agent must have, or it is another agent."""
    run: str = ""
    """The id of the update that it is part of."""
    position: int = 0
    """The length of the log."""
    overflowed: bool = False
    limit: Overflow = "tokens"
    job: Job | None = None
    by_reference: bool = False
    """0.1.0 left the job's arguments out."""
    calls: tuple[str, ...] = ()
    """The ids of the calls to check. With none, all of the turn's."""
    unlogged: tuple[ToolCall, ...] = ()
    """In their place, a script's calls."""
    decisions: SentDecisions | None = None
    path: Path = ()
    """The ids of the calls of sub-agents and scripts that it is inside."""
    handoff: str = ""
    """The agent that has the session's conversation, if it was ever handed over."""
    origin: tuple[str, str] = ("", "")
    """The run id of the workflow that this one continues, and the name of what it left."""
    script: tuple[int, str] = (0, "")
    """How many of a script's actions have been carried out, and their digest."""
    untraced: tuple[Path, ...] = ()
    """The calls that have no span from a worker: sub-agents, scripts, and those that were lost."""


@dataclass(frozen=True, slots=True)
class RunSetup:
    """All that a workflow knows of an agent. It is recorded, so editing one breaks no replay."""

    started: RunStarted
    max_steps: int
    max_concurrency: int
    serial: bool
    budget: Budget | None
    timeouts: dict[str, float]
    """How long each tool waits behind a write that timed out and still runs."""
    traced: bool = False
    decided: list[Decided] | None = None
    at_limit: Literal["raise", "answer"] = "raise"


@dataclass(frozen=True, slots=True)
class NestedCall:
    """All that a workflow knows of a call that is a sub-agent or a script."""

    timeout: float | None
    max_tokens: int | None
    pinned: bool
    agent: str = ""
    prompt: str = ""
    reads: tuple[str, ...] = ()
    """The tools of a script that are read-only."""
    refusal: ToolFinished | None = None


@dataclass(frozen=True, slots=True)
class ScriptAction:
    """Something that a script has asked for, named after the method of `ScriptCalls`."""

    kind: Literal["make", "start", "answer", "sleep"]
    call: ToolCall | None = None
    call_id: str = ""
    seconds: float = 0.0


@dataclass(frozen=True, slots=True)
class ScriptProgress:
    """How much further a script has got. With no `output`, it waits for its last action."""

    actions: list[ScriptAction]
    digest: str
    output: ScriptOutput | None = None
    diverged: bool = False


@dataclass(frozen=True, slots=True)
class PlannedReply:
    """A reply, and its calls' plans, which saves an activity a step."""

    reply: AssistantMessage
    plans: list[Plan]
    offered: tuple[str, ...] | None = None


@dataclass(frozen=True, slots=True)
class ErrorDetails:
    """An `AgentError` in transit."""

    kind: str
    message: str
    details: Json = field(default_factory=dict)

    @classmethod
    def of(cls, error: errors.AgentError) -> "ErrorDetails":
        kind = next(kind for kind in type(error).__mro__ if kind.__module__ == errors.__name__)
        names = vars(kind("")).keys() - {"messages", "session", "usage"}
        return cls(kind.__name__, str(error), {n: getattr(error, n, None) for n in sorted(names)})

    def error(self) -> errors.AgentError:
        error: errors.AgentError = getattr(errors, self.kind, errors.AgentError)(self.message)
        vars(error).update(self.details)
        return error


@dataclass(frozen=True, slots=True)
class RunOutcome:
    """How a run ended."""

    fault: ErrorDetails | None = None
    log: str | None = None
    """The whole log, from a workflow that is closing: a query would have to replay it."""


def answer(call: ToolCall, outcome: Outcome, notice: str, attempts: int = 0) -> ToolFinished:
    """A call's answer in the harness's own words."""
    return ToolFinished(ToolResult(call.id, call.name, (), outcome, notice), attempts)


def unexpected(error: Exception) -> errors.AgentError:
    """What the caller is told of an error that is not ours. Its text may hold anything."""
    kind = type(error).__name__
    return errors.AgentError(f"The worker raised {kind}. Its log has the traceback.")


def to_failure(error: errors.AgentError) -> ApplicationError:
    """An error as Temporal carries it. Our own layer has done whatever retrying is right."""
    fault = ErrorDetails.of(error)
    benign = ApplicationErrorCategory.BENIGN  # the caller is told, so the worker need not log it
    return ApplicationError(
        fault.kind, pack(fault), type=WORKFLOW, non_retryable=True, category=benign
    )


def from_failure(cause: BaseException | None) -> errors.AgentError | None:
    """The error that `to_failure` was given, if this came from there."""
    if isinstance(cause, ApplicationError) and cause.type == WORKFLOW:
        return unpack(cause.details[0], ErrorDetails).error()
    return None


def pack(value: Any) -> bytes:
    """Compressed JSON. Bytes pass through any data converter, and through its encryption."""
    return zlib.compress(dumps(value), 1)


def unpack(data: bytes, kind: TypeForm[T]) -> T:
    value: T = adapter(cast(Any, kind)).validate_json(zlib.decompress(data))
    return value
