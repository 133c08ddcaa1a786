"""What clients, workflows and activities say to each other.

Histories hold these as JSON, so a new field needs a default, and no field may be renamed.
"""

import zlib
from dataclasses import dataclass, field
from typing import Any, TypeVar, cast

from temporalio.exceptions import ApplicationError, ApplicationErrorCategory
from typing_extensions import TypeForm

from agentloop.core.effects import Job, Plan
from agentloop.data import errors
from agentloop.data.errors import Overflow
from agentloop.data.events import Decided, RunStarted
from agentloop.data.formats import adapter
from agentloop.data.jsontext import dumps
from agentloop.data.messages import AssistantMessage, Json, Message
from agentloop.data.usage import Budget
from agentloop.runtime.spec import UNNAMED, Spec
from agentloop.tools.definition import Tool

T = TypeVar("T")

WORKFLOW = "agentloop"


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
class Order:
    """A client's request for a run. With no `opening` messages, the latest run is resumed."""

    agent: str
    model: str | None = None
    opening: tuple[Message, ...] = ()
    decisions: dict[str, bool | str] | None = None
    position: tuple[str, int] | None = None
    trace: str = ""
    """The caller's span, as a W3C `traceparent`."""
    needs: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Task:
    """What an activity is given. It fetches the log itself, so histories grow linearly."""

    agent: str
    model: str | None
    resumed: bool = False
    trace: str = ""
    """The span that its own spans go under."""
    needs: tuple[str, ...] = ()
    """Tools that the worker's agent must have, or it is another agent."""
    position: int = 0
    """The length of the log."""
    overflowed: bool = False
    limit: Overflow = "tokens"
    job: Job | None = None
    by_reference: bool = False
    """The job's call is too large to repeat here, so it is looked up in the log."""
    calls: tuple[str, ...] = ()
    """The ids of the calls to check. With none, all of the turn's."""
    decisions: dict[str, bool | str] | None = None


@dataclass(frozen=True, slots=True)
class Opened:
    """All that a workflow knows of an agent. It is recorded, so editing one breaks no replay."""

    started: RunStarted
    max_steps: int
    max_concurrency: int
    serial: bool
    budget: Budget | None
    patience: dict[str, float]
    """How long each tool waits behind a write that timed out and still runs."""
    traced: bool = False
    decided: list[Decided] | None = None


@dataclass(frozen=True, slots=True)
class Asked:
    """A reply, and its calls' plans, which saves an activity a step."""

    reply: AssistantMessage
    plans: list[Plan]
    offered: tuple[str, ...] | None = None


@dataclass(frozen=True, slots=True)
class Fault:
    """An `AgentError` in transit."""

    kind: str
    message: str
    details: Json = field(default_factory=dict)

    @classmethod
    def of(cls, error: errors.AgentError) -> "Fault":
        kind = next(kind for kind in type(error).__mro__ if kind.__module__ == errors.__name__)
        names = vars(kind("")).keys() - {"messages", "session", "usage"}
        return cls(kind.__name__, str(error), {n: getattr(error, n, None) for n in sorted(names)})

    def error(self) -> errors.AgentError:
        error: errors.AgentError = getattr(errors, self.kind, errors.AgentError)(self.message)
        vars(error).update(self.details)
        return error


@dataclass(frozen=True, slots=True)
class Outcome:
    """How a run ended."""

    fault: Fault | None = None
    log: str | None = None
    """The whole log, from a workflow that is closing: a query would have to replay it."""


def unexpected(error: Exception) -> errors.AgentError:
    """What the caller is told of an error that is not ours. Its text may hold anything."""
    kind = type(error).__name__
    return errors.AgentError(f"The worker raised {kind}. Its log has the traceback.")


def to_failure(error: errors.AgentError) -> ApplicationError:
    """An error as Temporal carries it. Our own layer has done whatever retrying is right."""
    fault = Fault.of(error)
    benign = ApplicationErrorCategory.BENIGN  # the caller is told, so the worker need not log it
    return ApplicationError(
        fault.kind, pack(fault), type=WORKFLOW, non_retryable=True, category=benign
    )


def from_failure(cause: BaseException | None) -> errors.AgentError | None:
    """The error that `to_failure` was given, if this came from there."""
    if isinstance(cause, ApplicationError) and cause.type == WORKFLOW:
        return unpack(cause.details[0], Fault).error()
    return None


def pack(value: Any) -> bytes:
    """Compressed JSON. Bytes pass through any data converter, and through its encryption."""
    return zlib.compress(dumps(value), 1)


def unpack(data: bytes, kind: TypeForm[T]) -> T:
    value: T = adapter(cast(Any, kind)).validate_json(zlib.decompress(data))
    return value
