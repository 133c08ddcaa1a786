"""Binds an agent to a step: its model, instructions and tools, as they are at that moment.

A local run, a Temporal worker and a replay all put an agent together here.
"""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import AsyncExitStack, ExitStack
from dataclasses import dataclass, field
from typing import Any

from pydantic_core import to_jsonable_python

from agentloop.core.effects import Step
from agentloop.core.limits import Limits
from agentloop.core.log import Log
from agentloop.data.errors import ConfigError
from agentloop.data.events import Configured
from agentloop.data.history import last_handoff
from agentloop.data.messages import Json, Message, ToolResult
from agentloop.models.protocol import Model, Request, billing_of, filled, max_tools_of
from agentloop.runtime.planner import LocalPlanner
from agentloop.runtime.spec import ModelLike, Spec, reachable, sub_agent
from agentloop.stores.sessions import StoreJournal
from agentloop.tools.context import Context, Inherited
from agentloop.tools.definition import Tool, Toolset, by_name
from agentloop.tools.executor import LocalExecutor
from agentloop.tools.locks import Slots
from agentloop.tools.middleware import Middleware
from agentloop.tools.read_result import read_result_tool
from agentloop.tools.search import BUILTINS, LOWEST_LIMIT, Search, are_too_many, sparing_search

OpenToolset = Callable[[Toolset], Awaitable[Sequence[Tool]]]


def opened_on(stack: AsyncExitStack) -> OpenToolset:
    """Opens toolsets for as long as `stack` stays open."""
    return lambda toolset: stack.enter_async_context(toolset.open_tools())


@dataclass(frozen=True, slots=True)
class Binding(Step):
    """A step in this process."""

    planner: LocalPlanner
    executor: LocalExecutor
    spec: Spec


@dataclass(slots=True)
class Binder:
    """Binds the steps of one run. What has not changed since the last step is used again."""

    spec: Spec
    context: Context
    """With `inherited`, if this is a sub-agent's run."""
    open_toolset: OpenToolset
    model: ModelLike | None = None
    """In place of the model of the agent that was called."""
    only_model: Model | None = None
    """In place of every agent's model."""
    resumed: bool = False
    describes: bool = False
    """The log is stored, so it needs the tools and settings for a replay to compare."""
    limits: Limits = field(init=False)
    _slots: tuple[Slots, ...] = field(init=False)
    toolsets: dict[int, Sequence[Tool]] = field(init=False, default_factory=dict)
    kept_inside: list[ExitStack] = field(init=False, default_factory=list)
    _bindings: dict[Spec, tuple[list[Tool], Binding]] = field(init=False, default_factory=dict)
    _agents: dict[str, Spec] = field(init=False)
    _searching: dict[Spec, str] = field(init=False, default_factory=dict)
    """The agents that search, each with the description that its `search_tools` began with."""

    def __post_init__(self) -> None:
        self._agents = {**self.spec.handoffs, self.spec.name: self.spec}
        self.limits, self._slots = self.spec.limits, (Slots(self.spec.max_concurrency),)
        if outer := self.context.inherited:
            self.limits = self.spec.limits_inside(outer.budgets)
            self._slots += outer.slots

    async def bind(self, log: Log, opening: Sequence[Message] = ()) -> Binding:
        """The step that comes next in the log, or after the `opening` of a run that is to start."""
        spec = await self._holder(log, last_handoff(opening) or log.state.handoff)
        tools = await self._tools(spec) or _reader_of([*log.state.messages, *opening])
        known, binding = self._bindings.get(spec, (None, None))
        if binding is None or tools != known:
            instructions = binding.configured.instructions if binding else None
            if instructions is None:
                instructions = await self._instructions(spec, log)
            self._agents = reachable(tools, self.spec.name) | self._agents
            for name in filter(None, (tool.policy.handoff for tool in tools)):
                if not await self._find(name):
                    raise ConfigError(
                        f"The agent {spec.name} hands over to {name!r}, which is neither the agent "
                        f"that is run nor one that it can reach: {', '.join(self._agents)}."
                    )
            binding = self._bound(spec, tools, instructions, log)
            self._bindings[spec] = tools, binding
        return binding

    async def executor_at(self, log: Log, path: Sequence[str] = ()) -> LocalExecutor:
        """Only the executor: the agent's, or that inside the calls which `path` names."""
        holder = await self._holder(log, log.state.handoff)
        tools = await self._tools(holder) or _reader_of(log.state.messages)
        # No model is at hand, so it can search if the step that made its calls could have.
        search = self._search(holder, tools, 1 if holder.latest_search else LOWEST_LIMIT)
        executor = self._executor(holder, tools, log, search)
        return await executor_inside(executor, self.open_toolset, log, path)

    async def _holder(self, log: Log, name: str) -> Spec:
        """The agent that has the conversation. One that knows no such agent takes it itself."""
        if found := await self._find(name or self.spec.name):
            return found
        if self.resumed and log.state.configured.name == name:
            raise ConfigError(
                f"This run was handed over to {name!r}, which the agent {self.spec.name} cannot "
                "reach. Resume it with the agent that began it. Nothing has been decided."
            )
        return self.spec

    async def _find(self, name: str) -> Spec | None:
        """A toolset may give hand-offs too. It is opened for that only if it has to be."""
        searched: set[Spec] = set()
        while name not in self._agents and (left := set(self._agents.values()) - searched):
            searched.add(spec := min(left, key=lambda each: (each is not self.spec, each.name)))
            self._agents = reachable(await self._tools(spec), self.spec.name) | self._agents
        return self._agents.get(name)

    async def _tools(self, spec: Spec) -> list[Tool]:
        """A toolset may change its list in place, so it is read again for each step."""
        tools: list[Tool] = []
        for item in spec.tools:
            if isinstance(item, Tool):
                tools.append(item)
            else:
                if id(item) not in self.toolsets:
                    self.toolsets[id(item)] = await self.open_toolset(item)
                tools += list(self.toolsets[id(item)])
        return tools

    async def _instructions(self, spec: Spec, log: Log) -> str:
        if not callable(spec.instructions):
            return spec.instructions
        logged = log.state.configured
        if self.resumed and logged.name in ("", spec.name):  # the function is called once a run
            return logged.instructions
        return await spec.instructions(self.context)

    def _model(self, spec: Spec) -> Model:
        outer = self.context.inherited
        called = self.model or self.spec.model or (outer.model if outer else None)
        own = None if spec is self.spec else spec.model
        owner = spec if own or spec.mode else self.spec  # a borrowed model keeps its mode
        model = owner.resolve_model(self.only_model or own or called)
        if self.limits.needs_prices and (billing := billing_of(model)):
            self.limits.require_price(billing)  # before anything is spent
        return model

    def _middleware(self, spec: Spec) -> Sequence[Middleware]:
        """A guard on the agent that was called covers the whole run, whoever it hands over to."""
        called = self.spec.middleware
        return (*called, *(item for item in spec.middleware if item not in called))

    def _search(self, spec: Spec, tools: list[Tool], limit: int | None) -> Search | None:
        """Once an agent searches, it does for the rest of the run, so that the cache holds."""
        wanted = bool(spec.tool_search and tools)
        if wanted and spec.tool_search == "auto":
            wanted = are_too_many(tools, limit)
        if not (wanted or spec in self._searching):
            return None
        self._searching.setdefault(spec, (search := spec.search_over(tools)).description)
        return search

    def _executor(
        self,
        spec: Spec,
        tools: list[Tool],
        log: Log,
        search: Search | None,
        inherited: Inherited | None = None,
    ) -> LocalExecutor:
        middleware = [item.tool for item in self._middleware(spec) if item.tool]
        builtins = search.builtins(self._searching[spec]) if search else ()
        store: Any = log.journal.store if isinstance(log.journal, StoreJournal) else None
        return LocalExecutor(
            by_name([*tools, read_result_tool(), *builtins] if tools or search else ()),
            Context(self.context.deps, self.context.session, inherited=inherited),
            self._slots,
            sparing_search(middleware) if search else middleware,
            not spec.parallel_tool_calls,
            shared_keys=store if hasattr(store, "claim") and hasattr(store, "standing") else None,
            searches=bool(search),
        )

    def _bound(self, spec: Spec, tools: list[Tool], instructions: str, log: Log) -> Binding:
        model, output = self._model(spec), spec.output
        budgets = (*self.limits.outer, (self.limits, log.state))
        search = self._search(spec, tools, max_tools_of(model))
        executor = self._executor(
            spec, tools, log, search, Inherited(model, self._slots, budgets, self.kept_inside)
        )
        toolsets = (self.toolsets.get(id(item)) for item in spec.tools)
        guidance = [getattr(each, "instructions", "") for each in toolsets if each is not None]
        template = Request(
            (),
            instructions,
            tuple([t.spec for t in executor.tools.values() if not (search and t.name in BUILTINS)]),
            spec.settings,
            spec.parallel_tool_calls,
            output.schema if output else None,
            "\n\n".join(filter(None, [*guidance, output.guidance if output else ""])),
        )
        middleware = [item.model for item in self._middleware(spec) if item.model]
        configured = Configured(
            name=spec.name,
            model=model.name,
            instructions=instructions,
            setup=_described(spec, template, tools) if self.describes else None,
            window=model.window,
        )
        conditional = [tool for tool in tools if tool.policy.enabled]
        planner = LocalPlanner(model, template, executor, middleware, output, conditional, search)
        return Binding(configured, planner, executor, spec)


def _reader_of(messages: Sequence[Message]) -> list[Tool]:
    """An agent with no tools may take over results that were cut, and must be able to read them."""
    return (
        [read_result_tool()] if any(isinstance(m, ToolResult) and m.whole for m in messages) else []
    )


async def executor_inside(
    executor: LocalExecutor, open_toolset: OpenToolset, log: Log, path: Sequence[str]
) -> LocalExecutor:
    """From the executor of `log`, that of the sub-agent or script which `path` leads to."""
    for call_id in path:
        call, log = log.state.calls[call_id].call, log.child(call_id)
        if spec := sub_agent(executor.require(call.name)):
            binder = Binder(spec, executor.context, open_toolset, resumed=True)
            executor = await binder.executor_at(log)
        else:
            executor = executor.inside(call)
    return executor


def _described(spec: Spec, request: Request, tools: list[Tool]) -> Json:
    """A step's `setup`: its tools and settings, and the names of the tools that toolsets gave."""
    described = {"tools": {}, **request.users_part()}
    plain = {item.name for item in spec.tools if isinstance(item, Tool)}
    described |= filled(from_toolsets=sorted(described["tools"].keys() - plain))
    described |= filled(
        tool_search=None if spec.tool_search == "auto" else "on" if spec.tool_search else "off",
        conditional_tools=sorted(t.name for t in tools if t.policy.enabled and t.name in plain),
    )
    given = [tool for tool in tools if tool.name not in plain]
    given += [inner for tool in given for inner in (tool.policy.inner or {}).values()]
    described |= filled(toolset_writes=sorted({t.name for t in given if not t.policy.read_only}))
    stored: Json = to_jsonable_python(described)
    return stored
