"""What tools, middleware and instructions are told about the run they are in."""

import copy
import inspect
import sys
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Generic

from typing_extensions import TypeVar

from agentloop.data.errors import ConfigError

if TYPE_CHECKING:
    from agentloop.core.effects import Answered, Scope
    from agentloop.core.limits import Limits
    from agentloop.core.state import State
    from agentloop.models.protocol import Model
    from agentloop.tools.locks import Slots

Deps = TypeVar("Deps", default=Any, covariant=True)


@dataclass(frozen=True, slots=True)
class Inherited:
    """What a sub-agent takes from the runs around it."""

    model: "Model"
    slots: "tuple[Slots, ...]"
    budgets: "tuple[tuple[Limits, State], ...]"
    kept: list[ExitStack] = field(default_factory=list)
    """Takes the toolsets that a paused sub-agent keeps open, for the caller's pause to hold."""


@dataclass(frozen=True, slots=True)
class Context(Generic[Deps]):
    """Given to any tool parameter annotated with it. The model never sees that parameter."""

    deps: Deps
    """Whatever was passed to `run(deps=...)`."""
    session: str | None = None
    call_id: str = ""
    idempotency_key: str = ""
    """Unique to this call, and the same across its retries and resumes."""
    scope: "Scope | None" = field(default=None, repr=False, compare=False)
    """For agentloop's own tools, which work inside the run."""
    inherited: Inherited | None = field(default=None, repr=False, compare=False)
    hidden_tools: tuple[str, ...] = field(default=(), repr=False, compare=False)
    """For `search_tools`, those that it must not give."""
    answered: "Answered | None" = field(default=None, repr=False, compare=False)
    """For a tool that raised `Asking`, and is now called again."""

    def progress(self, value: Any) -> None:
        """From a tool, sync or async: give the run's stream a `ToolProgress` event."""
        if self.scope:
            with suppress(Exception):  # the tool may change the value before the event is read
                value = copy.deepcopy(value)
            self.scope.progress(value)


def signature_of(function: Callable[..., Any], follow_wrapped: bool = True) -> inspect.Signature:
    """From Python 3.14, annotations would be evaluated, and some names exist only for mypy."""
    as_references: Any = {"annotation_format": 3} if sys.version_info >= (3, 14) else {}
    return inspect.signature(function, follow_wrapped=follow_wrapped, **as_references)


def taking_context(function: Callable[..., Any], what: str) -> Callable[[Context], Any]:
    """A user's function of `ctx`, which may leave that parameter out."""
    try:
        if not signature_of(function).parameters:
            return lambda context: function()
        signature_of(function, follow_wrapped=False).bind(None)  # a decorator may supply more
    except TypeError:
        raise ConfigError(f"{what} must be a function of ctx.") from None
    except ValueError:  # some callables, such as `attrgetter("deps")`, have no signature
        pass
    return function
