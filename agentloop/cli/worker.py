"""`agentloop worker`."""

import asyncio
import signal
from typing import Any

import click

from agentloop.agent import Agent
from agentloop.cli.loading import (
    agent_argument,
    configure_tracing,
    deps_option,
    load_agent,
    load_deps,
)
from agentloop.cli.temporal import connect, task_queue
from agentloop.cli.text import safe_line
from agentloop.data.errors import StoreError


@click.command()
@agent_argument
@click.option(
    "--temporal", "address", metavar="ADDRESS", required=True, help="The server, as HOST:PORT."
)
@deps_option
def command(target: str, address: str, deps: str | None) -> None:
    """Serve an agent on Temporal, for `agentloop run --temporal` and other clients.

    Start as many as you like. On Ctrl-C or SIGTERM it takes no new work, and gives the calls
    that are running 30 seconds to finish.
    """
    agent, given = load_agent(target), load_deps(deps)
    agent.spec.resolve_model(agent.spec.model)  # without one, it would fail its share of every run
    configure_tracing()
    asyncio.run(_serve(agent, address, task_queue(agent, target), given))


async def _serve(agent: Agent[Any], address: str, queue: str | None, deps: Any) -> None:
    from agentloop.temporal import worker

    serving = worker(await connect(address), agent, task_queue=queue, deps=deps)
    loop, stop = asyncio.get_running_loop(), asyncio.Event()

    def told_to_stop(number: int, _: object) -> None:
        signal.signal(number, signal.SIG_DFL)  # a second one ends it at once
        loop.call_soon_threadsafe(stop.set)

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, told_to_stop)
    try:
        async with serving:
            queue = safe_line(serving.task_queue)
            click.echo(f"Serving {safe_line(agent.name)} on the task queue {queue}.", err=True)
            await stop.wait()
            click.echo("Stopping.", err=True)
    except RuntimeError as error:
        raise StoreError(f"The worker stopped: {error}") from None
