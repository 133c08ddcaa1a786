"""An agent's arguments, checked once and each in one form."""

import inspect
import os
from collections.abc import Awaitable, Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import astuple, dataclass, field, replace
from types import UnionType
from typing import TYPE_CHECKING, Annotated, Any, Literal, Union, get_args, get_origin

from typing_extensions import is_typeddict

from agentloop.core.limits import Limits
from agentloop.core.state import State
from agentloop.data.errors import ConfigError
from agentloop.data.usage import Budget
from agentloop.models.fallback import Fallback, Resting
from agentloop.models.protocol import Model, Settings
from agentloop.models.text import reading_text
from agentloop.stores import Store
from agentloop.stores.opening import as_store
from agentloop.tools.context import Context, taking_context
from agentloop.tools.definition import Tool, Toolset, by_name, gather_tools
from agentloop.tools.middleware import Middleware
from agentloop.tools.read_result import read_result_tool
from agentloop.tools.search import Rank, Search

if TYPE_CHECKING:
    from agentloop.runtime.output import Output

ModelLike = str | Model | Sequence[str | Model]
Instructions = str | Callable[[Context], str | Awaitable[str]]
UNNAMED = "agent"
_SAME_NAME = (
    "Two different agents are named {0}, and a hand-off finds its agent by name. Rename one, or "
    'refer to the other with handoff("{0}").'
)


@dataclass(frozen=True, slots=True, eq=False)
class Spec:
    """What every runtime knows of an agent. `Agent` explains each field."""

    name: str
    model: ModelLike | None
    mode: str | None
    instructions: str | Callable[[Context], Awaitable[str]]
    tools: tuple[Tool | Toolset, ...]
    output: "Output | None"
    parallel_tool_calls: bool
    settings: Settings
    limits: Limits
    max_concurrency: int
    store: Store | None
    middleware: tuple[Middleware, ...]
    at_limit_as_tool: Literal["raise", "answer"]
    handoffs: Mapping[str, "Spec"]
    """The agents that it can hand over to, directly or not, but for those of toolsets."""
    deps_types: Mapping[Any, str]
    """Each `deps_type` of this agent and of those that it can call on, with that agent's name."""
    tool_search: bool | str | Rank
    resting: Resting = field(default_factory=dict, repr=False)
    latest_search: list[Search] = field(default_factory=list, repr=False)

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
        plain = list(by_name(item for item in tools if isinstance(item, Tool)).values())
        budget = _built(Budget, agent.budget)
        for limit in astuple(budget) if budget else ():
            if limit is not None and not (isinstance(limit, int | float) and limit >= 0):
                raise ConfigError(f"A budget's limit must be a number from 0 up, not {limit!r}.")
        if agent.at_limit not in (None, "raise", "answer"):
            raise ConfigError(f'at_limit must be "raise" or "answer", not {agent.at_limit!r}.')
        if not (agent.tool_search in ("auto", True, False) or callable(agent.tool_search)):
            raise ConfigError('tool_search must be "auto", True, False or a ranking function.')
        if agent.parallel_tool_calls not in (True, False):
            raise ConfigError("parallel_tool_calls must be True or False.")
        if not isinstance(agent.name, str):
            raise ConfigError(f"An agent's name must be text, not {agent.name!r}.")
        if isinstance(agent.deps_type, str) or not isinstance(agent.deps_type, Hashable):
            raise ConfigError("deps_type must be a type. Its value goes in run(deps=...).")
        if any(item.policy.handoff == agent.name and _agent_behind(item) for item in plain):
            raise ConfigError(_SAME_NAME.format(agent.name))
        deps_types = {t: n for item in plain for t, n in _deps_types(item).items()}
        deps_types |= {} if agent.deps_type is None else {agent.deps_type: agent.name}
        # These two import slow modules. Better now than in a run, on the event loop.
        if plain:
            read_result_tool()
        if hasattr(agent.model, "respond") and hasattr(agent.model, "name"):
            reading_text(agent.model)
        output = None
        if agent.output not in (str, None):
            from agentloop.runtime.output import Output  # pydantic is slow to import

            output = Output(agent.output)
        return cls(
            agent.name,
            agent.model,
            agent.mode,
            _instructions(agent.instructions),
            tools,
            output,
            agent.parallel_tool_calls,
            _built(Settings, agent.settings) or Settings(),
            Limits(agent.max_steps, budget, agent.at_limit or "raise"),
            agent.max_concurrency,
            None if agent.store is None else as_store(agent.store),
            middleware,
            agent.at_limit or "answer",
            reachable(plain, agent.name),
            deps_types,
            agent.tool_search,
        )

    def limits_inside(self, outer: Sequence[tuple[Limits, State]]) -> Limits:
        """Its limits as a sub-agent of those runs."""
        return replace(self.limits, at_limit=self.at_limit_as_tool, outer=outer)

    def search_over(self, tools: list[Tool]) -> Search:
        """The same from run to run, as long as the tools are."""
        for search in self.latest_search:
            if search.tools == tools:
                return search
        search = Search(tools, self.tool_search if callable(self.tool_search) else None)
        self.latest_search[:] = [search]
        return search

    def require_store(self) -> Store:
        if self.store is None:
            raise ConfigError('A session needs a store: Agent(store="sessions.db").')
        return self.store

    def check_deps(self, deps: Any) -> None:
        for kind, name in self.deps_types.items():
            if not _is_instance(deps, kind):
                given = "none were given" if deps is None else f"not {type(deps).__name__}"
                wanted = getattr(kind, "__name__", kind)
                raise ConfigError(f"The agent {name} needs deps= of the type {wanted}: {given}.")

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


def _instructions(given: Any) -> str | Callable[[Context], Awaitable[str]]:
    def checked(text: Any) -> str:
        if not isinstance(text, str | None):
            raise ConfigError(f"instructions must be one string, not a {type(text).__name__}.")
        return text or ""

    if not callable(given):
        return checked(given)
    function = taking_context(given, "instructions, if not text,")

    async def instructions(context: Context) -> str:
        text = function(context)
        return checked((await text if inspect.isawaitable(text) else text) or None)

    return instructions


def _agent_behind(tool: Tool) -> Spec | None:
    is_ours = tool.policy.nested or tool.policy.handoff
    spec = getattr(tool.unwrapped().function, "agent", None) if is_ours else None
    return spec if isinstance(spec, Spec) else None


def sub_agent(tool: Tool) -> Spec | None:
    """The agent behind a tool that `as_tool` made."""
    return _agent_behind(tool) if tool.policy.nested else None


def reachable(tools: Iterable[Tool], called: str) -> dict[str, Spec]:
    """The agents that these tools' hand-offs lead to, by name. `called` is always the caller."""
    found: dict[str, Spec] = {}
    for target in (_agent_behind(tool) for tool in tools if tool.policy.handoff):
        for spec in (target, *target.handoffs.values()) if target else ():
            if spec.name != called and found.setdefault(spec.name, spec) is not spec:
                raise ConfigError(_SAME_NAME.format(spec.name))
    return found


def _deps_types(tool: Tool) -> Mapping[Any, str]:
    if spec := _agent_behind(tool):
        return spec.deps_types
    inner = (tool.policy.inner or {}).values()
    return {kind: name for each in inner for kind, name in _deps_types(each).items()}


def _is_instance(value: Any, kind: Any) -> bool:
    origin = get_origin(kind)
    if origin in (Union, UnionType):
        return any(_is_instance(value, each) for each in get_args(kind))
    if origin is Annotated:
        return _is_instance(value, get_args(kind)[0])
    if kind is Any or (kind is float and type(value) is int):
        return True
    try:
        return isinstance(value, dict if is_typeddict(kind) else origin or kind)
    except TypeError:  # such as a protocol, which only a type checker can judge
        return value is not None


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
