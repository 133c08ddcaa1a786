"""Finds, on a worker, the agent and the log that an activity is about."""

import functools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from temporalio import activity

from agentloop.code.tool import RunCode
from agentloop.core.log import Log
from agentloop.data.errors import ConfigError
from agentloop.data.events import Configured
from agentloop.runtime.bind import Binder
from agentloop.runtime.spec import Spec, sub_agent
from agentloop.runtime.subagent import SubAgent
from agentloop.temporal.protocol import ActivityInput, needs_of
from agentloop.temporal.toolsets import Toolsets
from agentloop.temporal.transfer import Handle, Mirror
from agentloop.tools.context import Context
from agentloop.tools.definition import Tool
from agentloop.tools.executor import LocalExecutor

CACHE_BYTES = 64_000_000
CACHE_SESSIONS = 1_000


@dataclass(slots=True)
class _Cached:
    mirror: Mirror
    binders: dict[tuple[str, ...], Binder] = field(default_factory=dict)
    """By path. They remember what they have encoded, for as long as `run` lasts."""
    run: str = ""


class Agents:
    """One worker's agents, and its copies of recent sessions' logs."""

    def __init__(self, specs: Mapping[str, Spec], toolsets: Toolsets, deps: Any) -> None:
        self._specs, self._toolsets, self.deps = specs, toolsets, deps
        self._cache: dict[str, _Cached] = {}  # the most recently used last

    def binder(self, task: ActivityInput, *, resumed: bool = True) -> Binder:
        """A new binder of the agent that was called."""
        spec = self._specs.get(task.agent)
        if spec is None or (missing := set(task.needs).difference(needs_of(spec))):
            lack = f"does not have the agent {task.agent!r}"
            if spec:
                lack = f"has another unnamed agent, which lacks the tool {min(missing)}"
            raise ConfigError(
                f"A worker on the task queue {activity.info().task_queue!r} {lack}. Give all "
                "the workers of one queue the same agents, and different agents different names."
            )
        context = Context(self.deps, activity.info().workflow_id)
        opened = functools.partial(self._toolsets.open, run=task.run, handle=own_workflow())
        return Binder(spec, context, opened, task.model, resumed=resumed)

    async def located(self, task: ActivityInput) -> tuple[Log, Binder]:
        """The log at the task's path, and the binder of the innermost agent there."""
        log = (await self.mirror(task)).log
        cached = self._cached(own_workflow())
        if cached.run != task.run or not task.run:
            cached.binders, cached.run = {(): self.binder(task)}, task.run
        binders, executor = cached.binders, None
        binder = binders[()]
        for call_id in task.path:
            executor = executor or (await binder.bind(log)).executor
            call, log = log.state.calls[call_id].call, log.child(call_id)
            if spec := sub_agent(executor.require(call.name)):
                inner = Binder(spec, executor.context, binder.open_toolset, resumed=True)
                binder, executor = binders.setdefault(log.path, inner), None
            else:
                executor = executor.inside(call)
        return log, binder

    async def executor(self, task: ActivityInput) -> LocalExecutor:
        """The executor at the task's path. Outside sub-agents and scripts, this fetches no log."""
        if task.path:
            log = (await self.mirror(task)).log
        else:
            log = Log()
            log.state.handoff, log.state.configured = task.handoff, Configured(name=task.handoff)
        return await self.binder(task).executor_at(log, task.path)

    async def log(self, task: ActivityInput) -> Log:
        """The log at the task's path."""
        log = (await self.mirror(task)).log
        for call_id in task.path:
            log = log.child(log.state.calls[call_id].call.id)  # it raises if the call is over
        return log

    async def mirror(self, task: ActivityInput) -> Mirror:
        """The session's log, as far as the task needs it."""
        mirror = self._cached(own_workflow()).mirror
        await mirror.catch_up(position=task.position)
        return mirror

    def mirror_of(self, workflow_id: str, run_id: str) -> Mirror:
        return self._cached(
            activity.client().get_workflow_handle(workflow_id, run_id=run_id)
        ).mirror

    def _cached(self, handle: Handle) -> _Cached:
        cache, key = self._cache, handle.run_id or ""
        cached = cache[key] = cache.pop(key) if key in cache else _Cached(Mirror(handle))
        size = sum(each.mirror.size for each in cache.values())
        while len(cache) > 1 and (size > CACHE_BYTES or len(cache) > CACHE_SESSIONS):
            size -= cache.pop(next(iter(cache))).mirror.size
        return cached


def own_workflow() -> Handle:
    info = activity.info()
    return activity.client().get_workflow_handle(
        info.workflow_id or "", run_id=info.workflow_run_id
    )


def check_nested(tools: Iterable[Tool], middleware: Sequence[object]) -> None:
    """A nested call is many activities, so no code of the user's can stand around it."""
    for tool in tools:
        if tool.policy.nested and (middleware or not nested_function(tool)):
            raise ConfigError(
                f"On Temporal, the calls inside {tool.name} go to many workers, so "
                f"{'tool middleware' if middleware else 'a decorator'} cannot run around it. Put "
                "that on the tools or the agent inside it, or give this agent those tools directly."
            )
        check_nested((tool.policy.inner or {}).values(), middleware)


def nested_function(tool: Tool) -> SubAgent | RunCode | None:
    function = tool.function
    while isinstance(function, Tool):
        function = function.function
    return function if isinstance(function, SubAgent | RunCode) else None
