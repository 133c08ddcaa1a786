"""What Temporal costs: runs a second, and latency added to a step, with one worker and with two.

python -m benchmarks.temporal    # needs `temporal` on PATH, and starts its own server

The model and the tool answer at once, so all of the time is overhead. A step is one model call
and one tool call.
"""

import asyncio
import statistics
import time
from contextlib import ExitStack

import temporalio.client

from agentloop import Agent, tool
from agentloop.temporal import Client
from agentloop.testing import ScriptedModel, call
from tests.temporal.server import dev_server, worker_process

ROUNDS, RUNS, STEPS = 5, 100, 20


@tool(read_only=True)
async def look() -> str:
    return "x" * 1_000


def script(request):
    return call("look") if request.turns < int(request.last_user) else "Done."


agent = Agent(ScriptedModel(script), tools=[look], name="benchmark")


async def seconds(runner, steps, runs=1):
    """The median time of `runs` runs at once, each of `steps` steps and then an answer."""
    times = []
    for _ in range(ROUNDS):
        start = time.perf_counter()
        results = await asyncio.gather(*(runner.run(str(steps)) for _ in range(runs)))
        times.append(time.perf_counter() - start)
        assert all(r.output == "Done." and len(r.messages) == 2 * steps + 2 for r in results)
    return statistics.median(times)


async def measure(runner):
    await seconds(runner, 1, 4)  # warm up
    bare = await seconds(runner, 0)
    step = (await seconds(runner, STEPS) - bare) / STEPS
    return bare, step, RUNS / await seconds(runner, 1, RUNS)


async def main(address):
    client = Client(await temporalio.client.Client.connect(address), agent)
    local_bare, local_step, _ = await measure(agent)
    print("| Workers | Runs a second | Added to a run | Added to a step |\n|---|---|---|---|")
    with ExitStack() as workers:
        for count in (1, 2):
            workers.enter_context(worker_process(f"{__file__}:agent", address))
            bare, step, rate = await measure(client)
            added = (bare - local_bare) * 1000, (step - local_step) * 1000
            print(f"| {count} | {rate:.1f} | {added[0]:.0f} ms | {added[1]:.0f} ms |", flush=True)


if __name__ == "__main__":
    with dev_server("temporal") as server:
        asyncio.run(main(server))
