"""Declared keys hold between workers as they do in one process."""

import asyncio
import itertools
import random
from contextlib import AsyncExitStack

import pytest
import temporalio.client
from temporalio.service import RPCError

from agentloop import Agent, tool
from agentloop.data.keys import overlap
from agentloop.temporal import keys
from agentloop.testing import ScriptedModel, call
from agentloop.tools.shared import SharedClaim, Stuck
from tests.histories import outcomes
from tests.temporal.server import new_namespace, served


@pytest.fixture
async def workers(address):
    namespace = await new_namespace(address)
    temporal = await temporalio.client.Client.connect(address, namespace=namespace)
    async with AsyncExitStack() as stack:
        made = [keys.TemporalKeys(temporal) for _ in range(3)]
        for each in made:
            stack.push_async_callback(each.close)
        yield made


async def held(worker, *names, write=True, timeout=60):
    await (claim := SharedClaim(worker, names, write)).acquire(timeout)
    return claim


async def test_what_waits_for_what(workers):
    first, second, _ = workers
    await held(first, "a/b")
    await held(first, "read", write=False)
    expected = {
        ("a", False): "waiting",
        ("a/b/c", False): "waiting",
        ("a/bc", True): "granted",
        ("read", False): "granted",
        ("read/x", True): "waiting",
    }
    for (key, write), standing in expected.items():
        await second.claim(key, [key], write)
        assert await second.standing(key) == standing, key


async def test_crossed_keys_exclude_each_other_across_new_histories(workers, monkeypatch):
    monkeypatch.setattr(keys, "_REPORTS_A_HISTORY", 7)
    inside, seen = [], []

    async def work(worker, names):
        for _ in range(5):
            claim = await held(worker, *names)
            inside.append(worker)
            await asyncio.sleep(0.02)
            seen.append(len(inside))
            inside.remove(worker)
            claim.release()

    await asyncio.gather(*itertools.starmap(work, zip(workers, ["ab", "bc", "ca"], strict=True)))
    assert seen == [1] * 15


async def test_a_write_that_timed_out_keeps_its_keys_until_it_ends(workers):
    first, second, _ = workers
    (claim := await held(first, "a")).abandon()
    with pytest.raises(Stuck):
        await held(second, "a", timeout=0.1)
    await asyncio.to_thread(claim.release)
    await held(second, "a")


async def test_a_live_holder_keeps_its_keys_and_a_dead_one_loses_them(workers, monkeypatch):
    monkeypatch.setattr(keys, "LEASE_SECONDS", 4.0)
    first, second, _ = workers
    await held(first, "a")
    waiting = asyncio.create_task(held(second, "a"))
    assert not (await asyncio.wait([waiting], timeout=6))[0]
    monkeypatch.setattr(first, "_report", lambda: asyncio.sleep(0))
    await waiting


async def test_calls_with_no_key_start_no_queue(address):
    namespace, script = await new_namespace(address), [call("write"), "Done."]
    agent = Agent(ScriptedModel(script), tools=[tool(lambda: 1, name="write")])
    async with served(address, agent, namespace) as client:
        await client.run("go")
    temporal = await temporalio.client.Client.connect(address, namespace=namespace)
    with pytest.raises(RPCError, match="not found"):
        await temporal.get_workflow_handle(keys.NAME).describe()


def test_standings_are_those_of_comparing_every_pair_of_claims():
    chance, seen = random.Random(0), set()

    def key():
        return "/".join(chance.choices("abc", k=chance.randint(1, 3)))

    def claim():
        names = tuple(key() for _ in range(chance.randint(1, 2)))
        return keys.QueuedClaim(chance.choice("xyz"), names, *chance.choices([True, False], k=2))

    for _ in range(300):
        queue = [claim() for _ in range(8)]
        expected = {}
        for place, own in enumerate(queue):
            ahead = [
                other.abandoned
                for other in queue[:place]
                if other.worker != "x" and (own.write or other.write)
                if overlap(own.keys, other.keys)
            ]
            if own.worker == "x":
                expected[place] = "blocked" if any(ahead) else "waiting" if ahead else "granted"
        assert keys.standings(dict(enumerate(queue)), "x") == expected
        seen.update(expected.values())
    assert len(seen) == 3


async def test_workers_that_each_hold_as_many_keys_as_they_have_activities_are_answered(workers):
    for number, worker in enumerate(workers):
        for each in range(1_000):
            await worker.claim(f"{number}-{each}", [f"{number}/{each}"], True)
        assert await worker.standing(f"{number}-999") == "granted"


async def test_a_write_whose_lease_lapses_is_stopped_and_its_outcome_is_unknown(
    durable, monkeypatch
):
    written = []

    @tool(resource_key=lambda: "balance")
    async def deposit():
        with monkeypatch.context() as frozen:
            frozen.setattr(keys, "LEASE_SECONDS", 0)
            await asyncio.sleep(0)
        written.append(1)

    result = await (await durable([call("deposit"), "Done."], tools=[deposit])).run("go")
    assert (outcomes(result.messages), written) == (["unknown"], [])
