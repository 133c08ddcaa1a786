"""An agent's configuration, checked once, and what a run makes of it."""

import inspect
import os
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import AsyncExitStack
from dataclasses import KW_ONLY, astuple, dataclass, field
from typing import TYPE_CHECKING, Any, Generic, Literal

from typing_extensions import TypeForm

from agentloop.data.errors import ConfigError
from agentloop.data.usage import Budget
from agentloop.models.fallback import Fallback, Resting
from agentloop.models.protocol import Model, Request, Settings
from agentloop.runtime.planner import LocalPlanner
from agentloop.runtime.result import OutputT
from agentloop.stores import Store
from agentloop.stores.opening import StoreLike, as_store
from agentloop.tools.context import Context
from agentloop.tools.definition import Tool, ToolLike, Toolset, by_name, gather_tools, open_tools
from agentloop.tools.executor import LocalExecutor
from agentloop.tools.locks import Pool, Slots
from agentloop.tools.middleware import Middleware
from agentloop.tools.read_result import read_result_tool

if TYPE_CHECKING:
    from agentloop.runtime.output import Output

ModelLike = str | Model | Sequence[str | Model]


@dataclass(frozen=True, eq=False)
class Config(Generic[OutputT]):
    """The arguments of `Agent`."""

    model: ModelLike | None = None
    _: KW_ONLY
    tools: Iterable[ToolLike] | None = ()
    instructions: str | Callable[[Context], str | Awaitable[str]] = ""
    output: TypeForm[OutputT] = str  # type: ignore[assignment]
    mode: Literal["native", "react"] | None = None
    parallel_tool_calls: bool = True
    settings: Settings | Mapping[str, Any] | None = None
    max_steps: int = 50
    max_concurrency: int = 32
    budget: Budget | Mapping[str, Any] | None = None
    store: StoreLike | None = None
    middleware: Sequence[Middleware] = ()
    name: str = "agent"

    _tools: tuple[Tool | Toolset, ...] = field(init=False, repr=False)
    _output: "Output | None" = field(init=False, repr=False, default=None)
    _settings: Settings = field(init=False, repr=False)
    _budget: Budget | None = field(init=False, repr=False)
    _store: Store | None = field(init=False, repr=False)
    _resting: Resting = field(init=False, repr=False, default_factory=dict)

    def __post_init__(self) -> None:
        if not all(isinstance(n, int) and n > 0 for n in (self.max_steps, self.max_concurrency)):
            raise ConfigError("max_steps and max_concurrency must be whole numbers, at least 1.")
        given: Any = self.middleware or ()
        middleware = tuple(given) if isinstance(given, Iterable) else (given,)
        if not all(isinstance(item, Middleware) for item in middleware):
            raise ConfigError("Decorate middleware with @model_middleware or @tool_middleware.")
        _is_react(self.mode)
        tools = gather_tools([() if self.tools is None else self.tools])
        by_name(item for item in tools if isinstance(item, Tool))
        vars(self).update(
            tools=tools,
            middleware=middleware,
            _tools=tools,
            _settings=_built(Settings, self.settings) or Settings(),
            _budget=_built(Budget, self.budget),
            _store=None if self.store is None else as_store(self.store),
        )
        for limit in astuple(self._budget) if self._budget else ():
            if limit is not None and not (isinstance(limit, int | float) and limit >= 0):
                raise ConfigError(f"A budget's limit must be a number from 0 up, not {limit!r}.")
        if self.output is not str:
            from agentloop.runtime.output import Output

            vars(self)["_output"] = Output(self.output)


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


def resolve_model(config: Config[Any], override: ModelLike | None) -> Model:
    """The model of a run that starts now, as the environment stands."""
    choice = override or config.model or os.environ.get("AGENTLOOP_MODEL", "")
    if isinstance(choice, str):
        choice = [name.strip() for name in choice.split(",") if name.strip()]
    react = _is_react(config.mode or os.environ.get("AGENTLOOP_MODE", "").strip().lower())
    items = choice if isinstance(choice, Sequence) else [choice]
    models = [_one_model(item, react) for item in items]
    if not models:
        raise ConfigError(
            'No model is set: pass model="anthropic:NAME" or "openai:NAME", or set AGENTLOOP_MODEL.'
        )
    return models[0] if len(models) == 1 else Fallback(models, config._resting)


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


async def resolve_instructions(config: Config[Any], context: Context) -> str:
    if not callable(config.instructions):
        return config.instructions or ""
    text = config.instructions(context)
    return (await text if inspect.isawaitable(text) else text) or ""


async def build_executor(
    config: Config[Any],
    context: Context,
    stack: AsyncExitStack,
    model: Model | None = None,
    outer: tuple[Pool, ...] = (),
) -> LocalExecutor:
    """The executor of one run. Its toolsets stay open as long as `stack` does."""
    tools = await open_tools(config._tools, stack)
    return LocalExecutor(
        by_name([*tools, read_result_tool()] if tools else ()),
        context,
        (Slots(config.max_concurrency), *outer),
        [item.tool for item in config.middleware if item.tool],
        not config.parallel_tool_calls,
        model,
    )


def build_planner(
    config: Config[Any], model: Model, instructions: str, executor: LocalExecutor
) -> LocalPlanner:
    """The planner of one run."""
    choice, output = config._settings.tool_choice, config._output
    if choice not in (None, "auto", "none", "required", *executor.tools):
        raise ConfigError(f'tool_choice {choice!r} is not "auto", "none", "required" or a tool.')
    template = Request(
        (),
        instructions,
        tuple([tool.spec for tool in executor.tools.values()]),
        config._settings,
        config.parallel_tool_calls,
        output.schema if output else None,
        output.guidance if output else "",
    )
    middleware = [item.model for item in config.middleware if item.model]
    return LocalPlanner(model, template, executor.context, executor.plan, middleware, output)
