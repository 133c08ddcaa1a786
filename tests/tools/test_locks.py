import asyncio
import itertools
import os
import random
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from agentloop import Pool, Toolbox, tool
from agentloop.data.keys import overlap
from agentloop.tools import locks
from agentloop.tools.locks import Claim, Stuck
from tests.histories import settle


async def queue(keys=(), write=True, pools=(), timeout=60):
    claim = Claim(keys, write, pools, str(random.random()))
    task = asyncio.create_task(claim.acquire((), timeout))
    await settle()
    return claim, task


async def test_a_waiting_write_is_not_overtaken_by_later_reads():
    (first, _), (write, writing), (later, reading) = [
        await queue(keys, write)
        for keys, write in [(("k/1",), False), (("k",), True), (("k/2",), False)]
    ]
    assert not writing.done()
    first.release()
    assert [wait.cause for wait in await writing] == ["key"]
    assert not reading.done()
    write.release()
    await reading
    later.release()
    assert locks._queues == {}


async def test_a_call_holds_no_key_while_it_waits_for_a_slot_nor_a_slot_for_a_key():
    pool = Pool(1, name="db")
    holder, _ = await queue(pools=[pool])
    both, waiting = await queue(("k",), pools=[pool])
    keyed, passing = await queue(("k",))
    assert passing.done()
    holder.release()
    pooled, passing = await queue(pools=[pool])
    assert passing.done()
    keyed.release()
    pooled.release()
    assert (await waiting)[0].on == "db"
    both.release()


async def test_timeout_counts_only_from_when_the_call_ahead_was_abandoned(monkeypatch):
    clock = SimpleNamespace(monotonic=lambda: 1000.0)
    monkeypatch.setattr(locks, "time", clock)
    hung, _ = await queue(("k",))
    waiter, waiting = await queue(("k",), timeout=0.001)
    hung.hold()
    hung.release(abandon=True)
    assert not (await asyncio.wait([waiting], timeout=0.05))[0]
    clock.monotonic = lambda: 1001.0
    with pytest.raises(Stuck):
        await waiting
    waiter.release()
    hung.release()


async def test_waiting_for_a_pool_of_abandoned_calls_is_bounded():
    pool = Pool(1)
    hung, _ = await queue(pools=[pool])
    hung.hold()
    hung.release(abandon=True)
    waiter, waiting = await queue(pools=[pool], timeout=0.01)
    with pytest.raises(Stuck):
        await waiting
    waiter.release()
    hung.release()
    assert not pool._holders


def test_keys_and_pools_hold_between_event_loops_without_deadlock():
    pool, running, faults, guard = Pool(3), [], [], threading.Lock()

    @tool(resource_key=lambda keys: keys, pool=pool)
    async def write(keys: list[str]) -> None:
        with guard:
            if len(running) >= 3 or any(overlap(tuple(keys), tuple(other)) for other in running):
                faults.append(keys)
            running.append(keys)
        await asyncio.sleep(0.0005)
        with guard:
            running.remove(keys)

    def hammer(seed):
        rng = random.Random(seed)
        names = ["a", "a/1", "a/2", "b", "c", "d", "e", "f"]
        calls = [("write", {"keys": rng.sample(names, 2)}) for _ in range(60)]
        return asyncio.run(Toolbox([write], max_concurrency=2).run(calls))

    with ThreadPoolExecutor(6) as threads:
        done = [result.outcome for run in threads.map(hammer, range(6)) for result in run]
    assert (done, faults) == (["ok"] * 360, [])


async def test_a_rate_spaces_starts_and_does_not_hold_up_other_tools():
    order, began = [], time.monotonic()
    paced = tool(
        lambda: order.append(time.monotonic()), name="paced", read_only=True, pool=Pool(9, 20)
    )
    free = tool(lambda: order.append("free"), name="free", read_only=True)
    await Toolbox([paced, free], max_concurrency=1).run([("paced", {})] * 6 + [("free", {})])
    assert order[-1] != "free"
    assert order[-1] - began >= 5 / 20


async def test_500_calls_use_no_more_threads_than_may_run_at_once():
    threads = set()
    look = tool(lambda: threads.add(threading.current_thread()), name="look", read_only=True)
    assert len(await Toolbox([look]).run([("look", {})] * 500)) == 500
    assert len(threads) <= 64


async def test_a_run_inside_a_tool_may_use_what_the_tool_holds():
    shared = {"resource_key": lambda: "ledger", "pool": Pool(1), "timeout": 10}
    inner = tool(lambda: "inner", name="inner", **shared)
    outer = tool(lambda: Toolbox([inner]).run_sync([("inner", {})])[0].text, name="outer", **shared)
    assert (await Toolbox([outer]).run([("outer", {})]))[0].text == "inner"


async def test_runs_inside_one_tool_take_turns_on_the_key_that_it_holds():
    count = 0

    @tool(resource_key=lambda: "account")
    async def add() -> None:
        nonlocal count
        seen = count
        await settle()
        count = seen + 1

    @tool(resource_key=lambda: "account")
    async def outer() -> None:
        await asyncio.gather(*[Toolbox([add]).run([("add", {})]) for _ in range(3)])

    await Toolbox([outer]).run([("outer", {})])
    assert count == 3


@pytest.mark.parametrize("queued_first", [True, False])
async def test_a_call_behind_a_hung_write_holds_up_nobody_else(queued_first):
    def abandon():
        hung.hold()
        hung.release(abandon=True)

    hung, _ = await queue(("order/1",))
    if not queued_first:
        abandon()
    (read, reading), (same, writing), (other, passing) = [
        await queue(keys, write)
        for keys, write in [(("order",), False), (("order/1",), True), (("order/2",), True)]
    ]
    if queued_first:
        abandon()
    await settle()
    ended = [task.done() for task in (reading, writing, passing)]
    other.release()
    hung.release()
    await reading
    assert not writing.done()
    read.release()
    await writing
    same.release()
    assert ended == [False, False, True]


FORK = """
import itertools
import os, threading
from agentloop import Pool, Toolbox, tool

held, gate = threading.Event(), threading.Event()

@tool(resource_key=lambda: "order/1", pool=Pool(1))
def write(wait: bool):
    held.set()
    return gate.wait() if wait else "written"

threading.Thread(target=Toolbox([write]).run_sync, args=([("write", {"wait": True})],)).start()
held.wait()
if not os.fork():
    __import__("signal").alarm(20)
    print(Toolbox([write]).run_sync([("write", {"wait": False})])[0].text, flush=True)
    os._exit(0)
os.wait()
gate.set()
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="This system cannot fork")
def test_the_child_of_a_fork_does_not_inherit_held_keys_and_slots():
    assert subprocess.check_output([sys.executable, "-c", FORK], text=True) == "written\n"


async def test_a_slot_can_be_held_by_other_code():
    pool = Pool(1)
    async with pool.slot():
        claim, waiting = await queue(pools=[pool])
        assert not waiting.done()
    await waiting
    claim.release()


@pytest.mark.parametrize("seed", range(20))
async def test_random_claims_never_conflict_and_all_run_once_hung_writes_end(seed):
    rng, pool, live, hung = random.Random(seed), Pool(3), {}, set()

    async def step(arrive):
        if arrive:
            keys = tuple(rng.sample(["a", "a/1", "a/2", "a/1/x", "b"], rng.randint(1, 2)))
            write = rng.random() < 0.6
            claim, task = await queue(keys, write, rng.choice([(), [pool]]))
            live[claim] = task, keys, write
        await settle()
        running = [(claim, *rest) for claim, (task, *rest) in live.items() if task.done()]
        for (_, keys, write), (_, others, other) in itertools.combinations(running, 2):
            assert not (overlap(keys, others) and (write or other))
        assert running, "every claim waits"
        claim, _, write = rng.choice(running)
        if write and claim not in hung and rng.random() < 0.5:
            hung.add(claim)
            claim.hold()
            claim.release(abandon=True)
        elif not arrive or rng.random() < 0.5:
            claim.release()
            del live[claim]

    for _ in range(40):
        await step(arrive=True)
    while live:
        await step(arrive=False)
    assert locks._queues == {}
