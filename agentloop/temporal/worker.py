"""Puts agents on a Temporal worker, and refuses those that would lose a guarantee there."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Iterator
from datetime import timedelta
from typing import Any

import temporalio.client
from temporalio.plugin import SimplePlugin
from temporalio.worker import ReplayerConfig, Worker, WorkerConfig

from agentloop.agent import Agent
from agentloop.data.errors import ConfigError
from agentloop.mcp import Servers
from agentloop.runtime.spec import Spec, sub_agent
from agentloop.temporal.activities import HEARTBEAT_SECONDS, Activities
from agentloop.temporal.agents import Agents, check_nested
from agentloop.temporal.calls import ToolCalls
from agentloop.temporal.keys import TemporalKeys
from agentloop.temporal.protocol import queue_of
from agentloop.temporal.session import Session, VersionedSession
from agentloop.temporal.toolsets import Toolsets
from agentloop.tools.attempts import logger
from agentloop.tools.definition import Tool, Toolset

# The SDK's defaults would hold a cancel back for 8 s, and a dead worker's workflows for 10 s.
_LONGEST = {
    "max_heartbeat_throttle_interval": timedelta(seconds=HEARTBEAT_SECONDS),
    "sticky_queue_schedule_to_start_timeout": timedelta(seconds=3),
}
_GRACE = timedelta(seconds=30)
"""With the SDK's default of none, each deployment would interrupt writes."""


class AgentPlugin(SimplePlugin):
    """Adds agents to your own worker: `Worker(client, task_queue=..., plugins=[AgentPlugin(a)])`.

    Args:
        agents: Each with its own name.
        deps: What their tools get as `ctx.deps`.
    """

    def __init__(self, *agents: Agent[Any], deps: Any = None) -> None:
        super().__init__("agentloop")
        self._specs, self._deps = {agent.name: agent.spec for agent in agents}, deps
        if len(self._specs) < len(agents):
            raise ConfigError("Agents on one worker need different names: Agent(name=...).")
        self._toolsets = {id(each): each for spec in self._specs.values() for each in _check(spec)}
        self._resources: dict[object, tuple[Toolsets, TemporalKeys]] = {}  # each worker's

    def configure_worker(self, config: WorkerConfig) -> WorkerConfig:
        settings: Any = super().configure_worker(config)
        grace = settings["graceful_shutdown_timeout"] or _GRACE
        toolsets, keys = Toolsets(), TemporalKeys(settings["client"])
        agents = Agents(self._specs, toolsets, self._deps)
        ours = Activities(agents, ToolCalls(agents, keys, grace.total_seconds())).definitions()
        self._resources[ours[0]] = toolsets, keys
        settings.update(
            activities=[*settings["activities"], *ours], graceful_shutdown_timeout=grace
        )
        is_versioned = getattr(settings["deployment_config"], "use_worker_versioning", False)
        settings["workflows"] = [
            *settings["workflows"],
            VersionedSession if is_versioned else Session,
        ]
        for name, longest in _LONGEST.items():
            settings[name] = min(settings[name], longest)
        return config

    def configure_replayer(self, config: ReplayerConfig) -> ReplayerConfig:
        return config | {"workflows": [*config["workflows"], Session]}

    async def run_worker(self, worker: Worker, next: Callable[[Worker], Awaitable[None]]) -> None:
        [own] = self._resources.keys() & set(worker.config(active_config=True)["activities"])
        toolsets, keys = self._resources.pop(own)
        try:
            try:
                for toolset in self._toolsets.values():
                    if isinstance(toolset, Servers):
                        await toolsets.open(toolset)
            except BaseException:
                # `async with worker` would wait for ever for a worker that has never run to stop.
                await asyncio.gather(worker.shutdown(), next(worker))
                raise
            await next(worker)
        finally:
            await asyncio.gather(toolsets.close(), keys.close())


def worker(
    client: temporalio.client.Client,
    agent: Agent[Any],
    *,
    deps: Any = None,
    task_queue: str | None = None,
) -> Worker:
    """A worker for one agent. Use it in `async with`, or await its `run()`."""
    return Worker(
        client,
        task_queue=task_queue or queue_of(agent.spec),
        plugins=[AgentPlugin(agent, deps=deps)],
        max_concurrent_activities=1_000,  # they mostly wait, for a model or for a pool
    )


def _check(called: Spec) -> Iterator[Toolset]:
    """Check an agent and those that it can call on, and give their toolsets."""
    if called.store is not None:
        logger.warning(
            "The store of the agent %s is not used on Temporal: its sessions are not continued "
            "here, and new ones are kept in workflow histories.",
            called.name,
        )
    for spec in (called, *called.handoffs.values()):
        tools = [item for item in spec.tools if isinstance(item, Tool)]
        check_nested(tools, [item for item in spec.middleware if item.tool])
        for inner in _sub_agents(tools):
            yield from _check(inner)
        for toolset in (item for item in spec.tools if not isinstance(item, Tool)):
            logger.warning(
                "Each worker opens the toolset %s for itself, and a run's calls go to any worker. "
                "If it keeps state between calls, run only one worker.",
                repr(toolset) if isinstance(toolset, Servers) else type(toolset).__name__,
            )
            yield toolset


def _sub_agents(tools: Iterable[Tool]) -> Iterator[Spec]:
    for tool in tools:
        yield from filter(None, [sub_agent(tool)])
        yield from _sub_agents((tool.policy.inner or {}).values())
