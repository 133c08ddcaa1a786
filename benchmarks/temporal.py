"""What Temporal costs. It needs `temporal` on PATH, and starts its own server.

python -m benchmarks.temporal            # runs a second, and latency, with one worker and with two
python -m benchmarks.temporal results    # CPU for a result of 3 MB, and of 30 MB
python -m benchmarks.temporal session    # 5,000 runs in one session
python -m benchmarks.temporal actions    # what Temporal Cloud would bill for a streamed run
python -m benchmarks.temporal keys       # how often two workers can take and free a key

The model and the tool answer at once, so all of the time is overhead. A step is one model call
and one tool call.
"""

import asyncio
import random
import statistics
import sys
import time
from contextlib import ExitStack
from unittest.mock import patch

import temporalio.client
from temporalio import activity
from temporalio.client import WorkflowHandle

from agentloop import Agent, tool
from agentloop.temporal import Client
from agentloop.temporal.keys import TemporalKeys
from agentloop.testing import Reply, ScriptedModel, call
from agentloop.tools.shared import SharedClaim
from tests.temporal.server import dev_server, served, worker_process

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


async def results(address):
    """The client and the worker are in this process, whose CPU time is measured."""
    made = {}
    dump = tool(lambda: made["text"], name="dump", read_only=True)
    large = Agent(ScriptedModel(lambda r: "Done." if r.turns else call("dump")), tools=[dump])
    async with served(address, large) as client:
        for size in (1, 3, 30):  # the first warms up
            made["text"], times = random.Random(0).randbytes(size * 500_000).hex(), []
            for _ in range(3):
                start = time.process_time()
                result = await client.run("go")
                times.append(time.process_time() - start)
                assert result.messages[2].value == made["text"]
            print(f"{size} MB: {statistics.median(times):.2f} s of CPU", flush=True)


async def session(address, runs=5_000):
    model = ScriptedModel(lambda request: "Done.", window=2_000)  # so that it is summarised
    async with served(address, Agent(model)) as client:
        start = time.process_time()
        for number in range(1, runs + 1):
            result = await client.run(f"Message {number}.", session="long")
            assert [each.text for each in result.messages[-2:]] == [f"Message {number}.", "Done."]
            if not number % 1_000:
                model.requests.clear()
                used, start = time.process_time() - start, time.process_time()
                print(f"Up to run {number}: {used:.0f} ms of CPU a run", flush=True)


async def actions(address):
    """Starts, updates, activities, timers and signals, and queries and heartbeats."""
    temporal, handle = await temporalio.client.Client.connect(address), WorkflowHandle
    billed = "execution_started", "update_accepted", "task_scheduled", "timer_started", "signaled"
    for wait in (0, 15):
        model = ScriptedModel([Reply("Done.", hold=(gate := asyncio.Event()))])
        with (
            patch.object(handle, "query", autospec=True, side_effect=handle.query) as queries,
            patch.object(activity, "heartbeat", wraps=activity.heartbeat) as heartbeats,
        ):
            async with served(address, Agent(model)) as client, client.stream("go") as stream:
                asyncio.get_running_loop().call_later(wait, gate.set)
                [event async for event in stream]
        history = await temporal.get_workflow_handle(stream.result.session).fetch_history()
        kinds = [each.WhichOneof("attributes") for each in history.events]
        logged = sum(any(b in k for b in billed) for k in kinds if "workflow_task" not in k)
        print(f"A {wait} s model: {logged + queries.call_count + heartbeats.call_count} actions")


async def keys(address, seconds=5):
    """Both workers are in this process. Each caller takes its key and frees it, again and again."""
    workers = [TemporalKeys(await temporalio.client.Client.connect(address)) for _ in range(2)]

    async def caller(worker, key, deadline):
        count = 0
        while time.monotonic() < deadline:
            await (claim := SharedClaim(worker, [key], True)).acquire(60)
            claim.release()
            count += 1
        return count

    for callers, is_shared in ((1, False), (100, False), (1_000, False), (1, True)):
        start = time.monotonic()
        counts = await asyncio.gather(
            *(
                caller(worker, "one" if is_shared else f"{place}/{number}", start + seconds)
                for place, worker in enumerate(workers)
                for number in range(callers)
            )
        )
        rate, whose = sum(counts) / (time.monotonic() - start), "one" if is_shared else "its own"
        print(f"{callers} on each worker, each with {whose} key: {rate:.0f} a second", flush=True)
    await asyncio.gather(*(worker.close() for worker in workers))


if __name__ == "__main__":
    modes = {"": main, "results": results, "session": session, "actions": actions, "keys": keys}
    chosen = modes["".join(sys.argv[1:])]
    with dev_server("temporal") as server:
        asyncio.run(chosen(server))
