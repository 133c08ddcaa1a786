"""An agent's arguments, checked once and each in one form."""

import inspect
import os
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import astuple, dataclass, field
from typing import TYPE_CHECKING, Any

from agentloop.core.limits import Limits
from agentloop.data.errors import ConfigError
from agentloop.data.usage import Budget
from agentloop.models.fallback import Fallback, Resting
from agentloop.models.protocol import Model, Settings
from agentloop.stores import Store
from agentloop.stores.opening import as_store
from agentloop.tools.context import Context
from agentloop.tools.definition import Tool, Toolset, by_name, gather_tools
from agentloop.tools.middleware import Middleware

if TYPE_CHECKING:
    from agentloop.runtime.output import Output

ModelLike = str | Model | Sequence[str | Model]
Instructions = str | Callable[[Context], str | Awaitable[str]]
UNNAMED = "agent"


@dataclass(frozen=True, slots=True, eq=False)
class Spec:
    """What every runtime knows of an agent. `Agent` explains each field."""

    name: str
    model: ModelLike | None
    mode: str | None
    instructions: Instructions
    tools: tuple[Tool | Toolset, ...]
    output: "Output | None"
    parallel_tool_calls: bool
    settings: Settings
    limits: Limits
    max_concurrency: int
    store: Store | None
    middleware: tuple[Middleware, ...]
    resting: Resting = field(default_factory=dict, repr=False)

    @classmethod
    def of(cls, agent: Any) -> "Spec":
        """Check the arguments that an `Agent` was given."""
        if not all(isinstance(n, int) and n > 0 for n in (agent.max_steps, agent.max_concurrency)):
            raise ConfigError("max_steps and max_concurrency must be whole numbers, at least 1.")
        given = agent.middleware or ()
        middleware = tuple(given) if isinstance(given, Iterable) else (given,)
        if not all(isinstance(item, Middleware) for item in middleware):
            raise ConfigError("Decorate middleware with @model_middleware or @tool_middleware.")
        _is_react(agent.mode)
        tools = gather_tools([() if agent.tools is None else agent.tools])
        by_name(item for item in tools if isinstance(item, Tool))
        budget = _built(Budget, agent.budget)
        for limit in astuple(budget) if budget else ():
            if limit is not None and not (isinstance(limit, int | float) and limit >= 0):
                raise ConfigError(f"A budget's limit must be a number from 0 up, not {limit!r}.")
        output = None
        if agent.output is not str:
            from agentloop.runtime.output import Output  # pydantic is slow to import

            output = Output(agent.output)
        return cls(
            agent.name,
            agent.model,
            agent.mode,
            agent.instructions,
            tools,
            output,
            agent.parallel_tool_calls,
            _built(Settings, agent.settings) or Settings(),
            Limits(agent.max_steps, budget),
            agent.max_concurrency,
            None if agent.store is None else as_store(agent.store),
            middleware,
        )

    def resolve_model(self, choice: ModelLike | None) -> Model:
        """The model that a name or a list stands for, in this agent's mode."""
        choice = choice or os.environ.get("AGENTLOOP_MODEL", "")
        if isinstance(choice, str):
            choice = [name.strip() for name in choice.split(",") if name.strip()]
        react = _is_react(self.mode or os.environ.get("AGENTLOOP_MODE", "").strip().lower())
        items = choice if isinstance(choice, Sequence) else [choice]
        models = [_one_model(item, react) for item in items]
        if not models:
            raise ConfigError(
                'No model is set: pass model="anthropic:NAME" or "openai:NAME", or set '
                "AGENTLOOP_MODEL."
            )
        return models[0] if len(models) == 1 else Fallback(models, self.resting)


def sub_agent(tool: Tool) -> Spec | None:
    """The agent behind a tool that `as_tool` made."""
    spec = getattr(tool.unwrapped().function, "agent", None)
    return spec if isinstance(spec, Spec) and tool.policy.nested else None


def _built(kind: type[Any], value: Any) -> Any:
    if value is None or isinstance(value, kind):
        return value
    try:
        return kind(**value)
    except TypeError as error:
        names = ", ".join(inspect.signature(kind).parameters)
        raise ConfigError(f"{kind.__name__} takes only {names}: {error}") from None


def _is_react(mode: str | None) -> bool:
    if mode not in (None, "", "native", "react"):
        raise ConfigError(f'The mode must be "native" or "react", not {mode!r}.')
    return mode == "react"


def _one_model(model: str | Model, react: bool) -> Model:
    if isinstance(model, str):
        from agentloop.adapters import model_from_name

        model = model_from_name(model)
    elif not hasattr(model, "respond"):
        raise ConfigError(f"A model is a name or a Model, not a {type(model).__name__}.")
    if react:
        from agentloop.models.react import ReAct

        return model if isinstance(model, ReAct) else ReAct(model)
    return model
