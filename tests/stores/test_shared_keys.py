"""Declared keys hold between processes."""

import asyncio
import signal

import pytest

from agentloop import Agent, PostgresStore, SqliteStore, tool
from agentloop.testing import ScriptedModel, call
from tests.stores.server import postgres  # noqa: F401
from tests.stores.test_anywhere import worker

WAITS_THEN_WRITES = """
import asyncio, sys
from agentloop import Agent, PostgresStore, tool
from agentloop.testing import ScriptedModel, call

@tool(resource_key=lambda: sys.argv[2])
async def deposit() -> None:
    print("holding", flush=True)
    await asyncio.to_thread(sys.stdin.readline)
    print("written", flush=True)

model = ScriptedModel(lambda r: r.messages[-1].outcome if r.turns else call("deposit"))
agent = Agent(model, tools=[deposit], store=PostgresStore(sys.argv[1], lease=3))
print(agent.run_sync("go").output, flush=True)
"""


@pytest.fixture(params=["sqlite", "postgres"])
def address(request, tmp_path):
    if request.param == "postgres":
        return request.getfixturevalue("postgres").new_database()
    return str(tmp_path / "s.db")


def watched(address, **options):
    """A store, with an event for when a claim has had to wait."""
    store = PostgresStore(address, **options) if "://" in address else SqliteStore(address)
    store.waited, standing = asyncio.Event(), store.standing

    async def watch(name):
        if (found := await standing(name)) != "granted":
            store.waited.set()
        return found

    store.standing = watch
    return store


async def touch(store, key, body=None, **policy):
    """The result of a run's one call on `key`."""

    @tool(resource_key=lambda: key, **policy)
    async def act() -> str:
        return await body() if body else "ran"

    model = ScriptedModel([call("act"), "ok"])
    return (await Agent(model, tools=[act], store=store).run("hi")).messages[-2]


@pytest.mark.parametrize("ending", ["returns", "is killed"])
async def test_a_call_waits_for_a_write_in_another_process(address, ending):
    store = watched(address)
    async with worker(address, "a/b") as process:
        assert (await touch(store, "a/c")).outcome == "ok"
        assert not store.waited.is_set()
        waiting = asyncio.create_task(touch(store, "a", read_only=True))
        await store.waited.wait()
        assert not waiting.done()
        process.stdin.write(b"\n") if ending == "returns" else process.kill()
        assert (await waiting).outcome == "ok"


async def test_a_write_that_timed_out_keeps_its_keys_until_it_ends(address):
    async with worker(address, "a", timeout=0.05) as process:
        assert await process.stdout.readline() == b"ok\n"
        assert (await touch(address, "a", timeout=0.2)).outcome == "skipped"
        process.stdin.write(b"\n")
        assert (await touch(address, "a")).outcome == "ok"


async def test_a_run_inside_a_tool_does_not_wait_for_itself(address):
    async def inner():
        return (await touch(address, "a/b")).outcome

    assert (await touch(address, "a", inner, timeout=10)).text == "ok"


async def test_a_sub_agents_calls_hold_their_keys_in_its_callers_store(address):
    store, keyed = watched(address), tool(resource_key=lambda: "a", name="act")(lambda: "ran")
    inner = Agent(ScriptedModel([call("act"), "ok"]), tools=[keyed], name="inner")
    model = ScriptedModel([call("inner", prompt="go"), "ok"])
    outer = Agent(model, tools=[inner.as_tool(description="Acts.")], store=store)
    async with worker(address, "a") as process:
        running = asyncio.create_task(outer.run("hi"))
        await asyncio.wait_for(store.waited.wait(), 20)
        process.stdin.write(b"\n")
        await running


async def test_a_call_with_no_key_makes_no_claim(address):
    store = watched(address)
    store.claim = None
    model = ScriptedModel([call("act"), "ok"])
    agent = Agent(model, tools=[tool(name="act")(lambda: "ran")], store=store)
    assert (await agent.run("hi")).messages[-2].text == "ran"


async def test_a_frozen_worker_loses_its_keys(postgres):  # noqa: F811
    address = postgres.new_database()
    async with worker(address, "a") as process:
        process.send_signal(signal.SIGSTOP)
        assert (await touch(address, "a")).outcome == "ok"


async def test_a_call_that_lost_its_keys_before_it_began_does_not_run(postgres):  # noqa: F811
    store = PostgresStore(address := postgres.new_database())

    async def lose_keys(session, start, lines, durable):
        await PostgresStore.write(store, session, start, lines, durable)
        if durable:
            statement = "DELETE FROM agentloop_leases WHERE holder = ''"
            postgres.execute(statement, address.rpartition("/")[2])
            await asyncio.sleep(0.3)

    store.write = lose_keys
    assert (await touch(store, "a")).outcome == "skipped"


async def test_an_async_write_goes_no_further_once_its_keys_may_be_anothers(postgres):  # noqa: F811
    address = postgres.new_database()
    async with worker(address, "a", script=WAITS_THEN_WRITES) as process:
        process.send_signal(signal.SIGSTOP)
        assert (await touch(address, "a")).outcome == "ok"
        process.stdin.write(b"\n")
        process.send_signal(signal.SIGCONT)
        assert await process.stdout.readline() == b"unknown\n"
