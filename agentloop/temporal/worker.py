"""Puts agents on a Temporal worker, and refuses those that would lose a guarantee there."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AsyncExitStack
from datetime import timedelta
from typing import Any

import temporalio.client
from temporalio.plugin import SimplePlugin
from temporalio.worker import Worker, WorkerConfig

from agentloop.agent import Agent
from agentloop.data.errors import ConfigError
from agentloop.mcp import Servers
from agentloop.temporal.activities import HEARTBEAT_SECONDS, Activities
from agentloop.temporal.protocol import queue_of
from agentloop.temporal.session import Session
from agentloop.tools.definition import Tool

logger = logging.getLogger("agentloop")

# The SDK's defaults would hold a cancel back for 8 s, and a dead worker's workflows for 10 s.
_LONGEST = {
    "max_heartbeat_throttle_interval": timedelta(seconds=HEARTBEAT_SECONDS),
    "sticky_queue_schedule_to_start_timeout": timedelta(seconds=3),
}


class AgentPlugin(SimplePlugin):
    """Adds agents to your own worker: `Worker(client, task_queue=..., plugins=[AgentPlugin(a)])`.

    Args:
        agents: Each with its own name.
        deps: What their tools get as `ctx.deps`.
    """

    def __init__(self, *agents: Agent[Any], deps: Any = None) -> None:
        super().__init__("agentloop", workflows=[Session])
        self._agents, self._deps = {agent.name: agent.spec for agent in agents}, deps
        if len(self._agents) < len(agents):
            raise ConfigError("Agents on one worker need different names: Agent(name=...).")
        for agent in agents:
            _check(agent)
        self._toolsets: dict[int, Sequence[Tool]] = {}

    def configure_worker(self, config: WorkerConfig) -> WorkerConfig:
        settings: Any = super().configure_worker(config)
        grace = settings["graceful_shutdown_timeout"].total_seconds()
        ours = Activities(self._agents, self._toolsets, self._deps, grace).definitions()
        settings["activities"] = [*settings["activities"], *ours]
        for name, longest in _LONGEST.items():
            settings[name] = min(settings[name], longest)
        return config

    async def run_worker(self, worker: Worker, next: Callable[[Worker], Awaitable[None]]) -> None:
        async with AsyncExitStack() as stack:
            try:
                for item in (item for spec in self._agents.values() for item in spec.tools):
                    if not isinstance(item, Tool):
                        self._toolsets[id(item)] = await stack.enter_async_context(
                            item.open_tools()
                        )
            except BaseException:
                # `async with worker` would wait for ever for a worker that has never run to stop.
                await asyncio.gather(worker.shutdown(), next(worker))
                raise
            await next(worker)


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
        graceful_shutdown_timeout=timedelta(seconds=30),
    )


def _check(agent: Agent[Any]) -> None:
    if agent.spec.store is not None:
        logger.warning(
            "The store of the agent %s is not used on Temporal: its sessions are not continued "
            "here, and new ones are kept in workflow histories.",
            agent.name,
        )
    for item in agent.spec.tools:
        if isinstance(item, Servers):
            logger.warning(
                "Each worker has its own connection to the MCP %r, and a run's calls go to any "
                "worker. If a server keeps state between calls, run only one worker.",
                item,
            )
        elif not isinstance(item, Tool):
            raise ConfigError(
                f"The agent {agent.name} cannot run on Temporal with the toolset "
                f"{type(item).__name__}: a run's calls go to many workers, so it cannot be opened "
                "and closed with each run. If runs can share it, open it around the worker, and "
                "give the agent the tools from `async with toolset.open_tools() as tools`."
            )
        elif item.policy.nested:
            raise ConfigError(
                f"The agent {agent.name} cannot run on Temporal with the tool {item.name}, which "
                "is a sub-agent or code mode: the calls inside it would not survive a lost "
                "worker. Give the agent those tools directly."
            )
