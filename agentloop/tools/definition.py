"""Declares tools: a function, how the model sees it, and how the harness may run it."""

import copy
import functools
import inspect
import types
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, suppress
from dataclasses import dataclass, fields
from typing import Any, Generic, Protocol, TypedDict, Unpack, overload, runtime_checkable

from typing_extensions import ParamSpec, TypeVar

from agentloop.data.errors import ConfigError
from agentloop.data.jsontext import dumps
from agentloop.data.messages import Json
from agentloop.data.usage import estimate_tokens
from agentloop.models.protocol import ToolSpec
from agentloop.tools.context import Context, signature_of, taking_context
from agentloop.tools.locks import Pool

P = ParamSpec("P", default=...)
R = TypeVar("R", default=Any)

Approval = bool | Callable[..., bool | Awaitable[bool]]
Enabled = Callable[..., bool | Awaitable[bool]]

DEFAULT_TIMEOUT = 120.0
DEFAULT_RESULT_TOKENS = 25_000
_SCHEMA_KEYWORDS = ("type", "properties", "additionalProperties", "$ref", "anyOf", "oneOf", "allOf")


@dataclass(frozen=True, slots=True, kw_only=True)
class Policy:
    """How the harness may run a tool. `tool` explains each option."""

    read_only: bool = False
    resource_key: Callable[..., Any] | None = None
    parallel_safe: bool | None = None
    pool: Pool | None = None
    timeout: float | None = DEFAULT_TIMEOUT
    idempotent: bool = False
    approval: Approval = False
    external: bool = False
    enabled: Enabled | None = None
    repeatable: bool = False
    pinned: bool = False
    searchable: bool = True
    max_result_tokens: int | None = DEFAULT_RESULT_TOKENS
    nested: bool = False
    """It only makes other calls, so it holds nothing itself and is entered again on a resume."""
    inner: "Mapping[str, Tool] | None" = None
    """For a script, the tools that it calls."""
    handoff: str = ""
    """For a hand-off, the agent that it passes the conversation to."""


_SWITCHES = {each.name for each in fields(Policy) if each.type in (bool, bool | None)}


class Options(TypedDict, total=False):
    """The keyword arguments of `tool`."""

    name: str
    description: str
    read_only: bool
    resource_key: Callable[..., Any] | None
    parallel_safe: bool | None
    pool: Pool | None
    timeout: float | None
    idempotent: bool
    approval: Approval
    external: bool
    enabled: Enabled | None
    repeatable: bool
    pinned: bool
    searchable: bool
    max_result_tokens: int | None


class Tool(Generic[P, R]):
    """A function that a model may call. Calling it yourself just calls the function."""

    def __init__(
        self, function: Callable[P, R], schema: Json | None = None, /, **options: Any
    ) -> None:
        from agentloop.tools import functions, parameters  # pydantic is slow to import

        if isinstance(function, classmethod | staticmethod):
            function = function.__func__
        if not callable(function):
            raise ConfigError(
                f"A tool must be a function, not a {type(function).__name__}. For a JSON "
                "definition, use Tool.from_schema. For an agent, use its as_tool or as_handoff."
            )
        if inner := _tool_inside(function):
            if inner.spec.declared and "description" in options:
                options["declared"] = inner.spec.declared | {"description": options["description"]}
            options = _options_of(inner) | options
            if schema is None and isinstance(inner.parameters, parameters.SchemaParameters):
                schema = inner.spec.parameters
        functools.update_wrapper(self, function, updated=())
        name = options.pop("name", None) or _name_of(function)
        summary, notes = functions.describe(function)
        description = options.pop("description", summary)
        flags = {
            key: options.pop(key) for key in options.keys() & {"strict", "builtin", "declared"}
        }
        self.function: Callable[P, R] = function
        self.policy = _policy(name, options)
        self.parameters: parameters.Parameters = (
            parameters.TypedParameters(function, name, notes)
            if schema is None
            else parameters.SchemaParameters(function, name, schema)
        )
        self.spec: ToolSpec = ToolSpec(name, description, self.parameters.schema, **flags)
        self.is_async = any(map(inspect.iscoroutinefunction, (function, type(function).__call__)))
        self.receiver = functions.receiver_of(function)
        """`self` or `cls`, while it is a method that is not bound."""
        declared = functions.declared_by(function)
        stated = self.spec.parameters.get("properties", {})
        self.defaults: Json = {
            name: item["default"]
            for name, item in stated.items()
            if isinstance(item, dict) and "default" in item
        }
        """The value of each argument that a call leaves out, where that is known."""
        for item in () if schema is None else declared:
            if item.name in stated and item.default is not item.empty:
                self.defaults[item.name] = item.default
        self._positional = [p for p in declared if p.kind <= p.VAR_POSITIONAL]
        if all(item.kind is item.POSITIONAL_OR_KEYWORD for item in self._positional):
            self._positional = []
        self.keys_of = self._rule("resource_key", self.policy.resource_key)
        self.needs_approval = self._rule("approval", self.policy.approval)
        if self.policy.external:
            with suppress(NameError):  # now, while a local type can still be found
                _ = self.returns

    @property
    def name(self) -> str:
        return self.spec.name

    @functools.cached_property
    def tokens(self) -> int:
        """An estimate of what its definition adds to each request."""
        spec = self.spec
        return estimate_tokens(spec.name + spec.description + dumps(spec.parameters).decode())

    @functools.cached_property
    def returns(self) -> Any:
        """The type that its function says it returns, in a form that pydantic takes."""
        from agentloop.tools import functions, parameters

        return parameters.for_pydantic(functions.return_hint(self.function), {})

    async def is_enabled(self, context: Context) -> bool:
        verdict = self.policy.enabled(context) if self.policy.enabled else True
        while inspect.isawaitable(verdict):
            verdict = await verdict
        if callable(verdict) or isinstance(verdict, Iterator):  # which would always count as true
            raise ConfigError(
                f"The enabled of the tool {self.name} gave a {type(verdict).__name__}, and must "
                "give True or False. Is a call's () missing?"
            )
        return bool(verdict)

    def unwrapped(self) -> "Tool":
        """The tool under any other tools, decorators and partials."""
        inner = _tool_inside(self.function)
        return inner.unwrapped() if inner else self

    @classmethod
    def from_schema(
        cls, definition: Mapping[str, Any], function: Callable[..., Any], **options: Unpack[Options]
    ) -> "Tool":
        """A tool from an OpenAI, Anthropic or MCP definition. It is called with keywords."""
        inner = definition.get("function", definition)
        if not inner.get("name") or definition.get("type") not in (None, "function", "custom"):
            raise ConfigError(
                "Tool.from_schema needs a function's definition, with a name. "
                "A provider's own tools go in Settings(extra=...)."
            )
        given = {
            "name": inner["name"],
            "description": inner.get("description") or "",
            "strict": bool(inner.get("strict")),
        }
        schema = inner.get("parameters") or inner.get("input_schema") or inner.get("inputSchema")
        if schema and schema.keys().isdisjoint(_SCHEMA_KEYWORDS):
            raise ConfigError(f'The parameters of {inner["name"]} must be under "properties".')
        return Tool(function, schema or {}, **{**given, **options})

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.function(*args, **kwargs)

    def invoke(self, arguments: Json) -> Any:
        """Call the function with bound arguments, by position where it insists on that."""
        function: Callable[..., Any] = self.function
        keywords, positional = dict(arguments), []
        for item in self._positional:
            if item.kind is item.VAR_POSITIONAL:
                positional += keywords.pop(item.name, ())
            elif item.name in keywords or item.default is not item.empty:
                positional.append(keywords.pop(item.name, item.default))
        return function(*positional, **keywords)

    def __get__(self, instance: object, owner: type | None = None) -> "Tool[..., R]":
        """Bind a tool that was declared on a method."""
        if self.receiver == "cls":
            instance = instance if isinstance(instance, type) else owner
        if instance is None or self.receiver is None:
            return self
        bound = copy.copy(self)
        bound.function, bound.receiver = types.MethodType(self.function, instance), None
        functools.update_wrapper(bound, bound.function, updated=())
        return bound

    def __repr__(self) -> str:
        return f"Tool({self.name!r})"

    def _rule(self, option: str, rule: Any) -> Callable[[Json, Context], Any]:
        """Turn a function of some of the arguments, by name, into one of a whole call."""
        if not callable(rule):
            return lambda arguments, context: rule
        if inspect.iscoroutinefunction(rule) and option != "approval":
            raise ConfigError(f"The {option} of the tool {self.name} must not be async.")
        from agentloop.tools.functions import bound_arguments

        fixed = bound_arguments(self.function)
        names = [*self.parameters.names, *fixed]
        contexts = {"ctx", self.parameters.context_name or "ctx"} - set(names)
        wanted = signature_of(rule).parameters.values()
        takes_all = any(each.kind is each.VAR_KEYWORD for each in wanted)
        named = [each for each in wanted if each.kind is not each.VAR_KEYWORD]
        for each in named:
            if each.default is each.empty and each.name not in (*names, *contexts):
                raise ConfigError(
                    f"The {option} of the tool {self.name} asks for {each.name!r}, "
                    f"but the tool's arguments are: {', '.join(names) or 'none'}."
                )
        chosen = [each.name for each in named if each.name in (*names, *contexts)]
        own = {each.name for each in named} - set(chosen)

        def apply(arguments: Json, context: Context) -> Any:
            if not own.isdisjoint(arguments):
                # The tool's **kwargs has one of the rule's own names, as in `limit=100`. It may
                # be meant for the rule, or not: ask for approval, and touch everything.
                return True if option == "approval" else None
            known = self.defaults | arguments | fixed
            given = known | dict.fromkeys(contexts, context)
            return rule(**(known if takes_all else {}) | {n: given.get(n) for n in chosen})

        return apply


def _name_of(function: Callable[..., Any]) -> str:
    if isinstance(function, functools.partial) and not hasattr(function, "__name__"):
        return _name_of(function.func)
    name: str = getattr(function, "__name__", type(function).__name__)
    if name == "<lambda>":
        raise ConfigError('A lambda needs a name to be a tool: tool(function, name="...").')
    return name


def _tool_inside(function: Any) -> Tool | None:
    """A tool under a decorator or a partial, which must not lose its approval or its schema."""
    from agentloop.tools.functions import layers

    return next((layer for layer in layers(function) if isinstance(layer, Tool)), None)


def _options_of(tool: Tool) -> Json:
    options = {field.name: getattr(tool.policy, field.name) for field in fields(Policy)}
    names = ("name", "description", "strict", "declared")
    return options | {name: getattr(tool.spec, name) for name in names}


def _policy(name: str, options: Json) -> Policy:
    if unknown := options.keys() - {each.name for each in fields(Policy)}:
        raise ConfigError(f"The tool {name} has an unknown option: {', '.join(sorted(unknown))}.")
    for option in options.keys() & _SWITCHES:
        if options[option] not in (True, False, None):  # a function or "false" would count as true
            raise ConfigError(f"The {option} of the tool {name} must be True or False.")
    if (enabled := options.get("enabled")) is not None:
        options["enabled"] = taking_context(enabled, f"The enabled of the tool {name}")
    policy = Policy(**options)
    if not isinstance(policy.pool, Pool | None):
        raise ConfigError(f"The pool of the tool {name} must be a Pool, such as Pool(4).")
    if policy.nested and policy.pool:
        raise ConfigError(f"{name} holds no pool slot itself. Give the pool to the tools it calls.")
    if policy.external and policy.nested:
        raise ConfigError(f"{name} makes calls of its own, so it cannot be external.")
    if handoffs := [each.name for each in (policy.inner or {}).values() if each.policy.handoff]:
        raise ConfigError(f"A script cannot hand over. Give {handoffs[0]} to the agent itself.")
    for option in ("timeout", "max_result_tokens"):
        value = getattr(policy, option)
        if not (value is None or (isinstance(value, int | float) and value > 0)):
            raise ConfigError(f"The {option} of the tool {name} must be a number above 0, or None.")
    return policy


@overload
def tool(function: Callable[P, R], /, **options: Unpack[Options]) -> Tool[P, R]: ...
@overload
def tool(**options: Unpack[Options]) -> Callable[[Callable[P, R]], Tool[P, R]]: ...
def tool(function: Callable[..., Any] | None = None, /, **options: Unpack[Options]) -> Any:
    """Make a typed function, sync or async, a tool. With no options, each call runs alone.

    Args:
        name: In place of the function's name.
        description: In place of its docstring.
        read_only: It changes nothing, so it may overlap other reads, start early and be retried.
        resource_key: A function of some of its arguments, by name, that returns the key or keys
            that a call touches. `a/b` overlaps `a`.
        parallel_safe: `False` always runs it alone. `True` says that it touches nothing shared
            beyond its keys.
        pool: A `Pool` that limits it.
        timeout: Seconds of running, all attempts together. `None` for no limit.
        idempotent: It is safe to repeat under the same `ctx.idempotency_key`.
        approval: `True`, or a function of some of its arguments, to pause the run for a decision.
            The function may be async.
        external: Its body never runs: the run pauses until it is given the result, as an `Answer`.
        enabled: A function of `ctx`, asked before each step. If false, it is not offered.
        repeatable: Identical calls are expected, as of `roll_die`, and do not mean a stuck model.
        pinned: Its latest result survives compaction.
        searchable: `False` keeps it in every request of an agent that searches its tools.
        max_result_tokens: How much of a result the model gets before it must ask for more.
    """
    return functools.partial(Tool, **options) if function is None else Tool(function, **options)


@runtime_checkable
class Toolset(Protocol):
    """Tools that need a connection, such as an MCP server's."""

    def open_tools(self) -> AbstractAsyncContextManager[Sequence[Tool]]:
        """Give the tools, for as long as one run lasts."""


ToolLike = Callable[..., Any] | Toolset | Iterable["ToolLike"]


def gather_tools(items: Iterable[ToolLike]) -> tuple[Tool | Toolset, ...]:
    """Flatten lists of tools, and make tools of plain functions."""
    gathered: list[Tool | Toolset] = []
    for item in items:
        if isinstance(item, Tool | Toolset):
            gathered.append(item)
        elif isinstance(item, Iterable) and not _is_one_thing(item):
            gathered += gather_tools(item)
        else:
            gathered.append(Tool(item))  # type: ignore[arg-type]  # it refuses what is not callable
    return tuple(gathered)


def _is_one_thing(item: Iterable[Any]) -> bool:
    """It can be iterated, but is no list of tools. Other frameworks' tools are pydantic models."""
    if callable(item) or hasattr(item, "__pydantic_fields__"):  # a registry may be either
        return isinstance(item, Iterator) or not callable(next(iter(item), None))
    return isinstance(item, str | Mapping)


async def open_tools(items: Iterable[Tool | Toolset], stack: AsyncExitStack) -> list[Tool]:
    """The tools, with those of each toolset, which stays open as long as `stack` does."""
    tools: list[Tool] = []
    for item in items:
        if isinstance(item, Tool):
            tools.append(item)
        else:
            tools += await stack.enter_async_context(item.open_tools())
    return tools


def by_name(tools: Iterable[Tool]) -> dict[str, Tool]:
    """Index tools, refusing two with one name."""
    named: dict[str, Tool] = {}
    for item in tools:
        if item.receiver:
            raise ConfigError(f"The tool {item.name} is a method. Take it from an instance.")
        if named.setdefault(item.name, item) is not item:
            raise ConfigError(
                f"Two tools are named {item.name}. Rename one with tool(name=...), or give an "
                "MCP server a prefix."
            )
    return named
