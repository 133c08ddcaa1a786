import asyncio
import logging
import multiprocessing
import subprocess
import sys
import traceback

import psycopg
import pytest

from agentloop import Agent, ConfigError, PostgresStore, SessionBusyError, StoreError, tool
from agentloop.testing import ScriptedModel, call, check_store
from tests.stores.server import PASSWORD, pooler, postgres, postgres_server  # noqa: F401

COUNTS = ScriptedModel(lambda request: str(request.turns))


@pytest.fixture
def url(postgres):  # noqa: F811
    return postgres.new_database()


async def test_it_conforms(url):
    await check_store(PostgresStore(url), PostgresStore(url))


async def test_it_conforms_behind_a_transaction_pooler(program, postgres, url):  # noqa: F811
    with pooler(program, postgres) as bouncer:
        url = bouncer.url(url.rpartition("/")[2])
        await check_store(PostgresStore(url), PostgresStore(url))
        agent = Agent(COUNTS, store=url)
        for turn in "01":
            runs = [agent.run("hi", session=f"s{number}") for number in range(20)]
            assert {result.output for result in await asyncio.gather(*runs)} == {turn}


async def test_it_conforms_where_every_transaction_is_serializable(url):
    url += "?options=-c%20default_transaction_isolation%3Dserializable"
    await check_store(PostgresStore(url), PostgresStore(url))


async def test_workers_that_start_at_once_make_the_tables_once(url):
    agents = [Agent(COUNTS, store=url) for _ in range(12)]
    await asyncio.gather(*[agent.run("hi") for agent in agents])
    assert len(await PostgresStore(url).sessions()) == 12


async def test_live_runs_need_no_connection_each(postgres, url):  # noqa: F811
    everyone, counted = asyncio.Barrier(50), []

    async def meet() -> None:
        if await everyone.wait() == 0:
            query = f"SELECT 1 FROM pg_stat_activity WHERE datname = '{url.rpartition('/')[2]}'"
            counted.extend(postgres.execute(query))

    model = ScriptedModel(lambda request: "ok" if request.turns else call("meet"))
    agent = Agent(model, tools=[meet], store=PostgresStore(url, connections=3))
    await asyncio.gather(*[agent.run("hi") for _ in range(50)])
    assert 1 <= len(counted) <= 3


def test_one_store_serves_one_event_loop_after_another(url):
    agent = Agent(COUNTS, store=url)
    assert [asyncio.run(agent.run("hi", session="s")).output for _ in range(3)] == ["0", "1", "2"]


def test_a_forked_child_leaves_its_parents_connections_alone(url):
    agent = Agent(COUNTS, store=url)
    agent.run_sync("hi", session="s")
    options = {"target": agent.run_sync, "args": ["hi"], "kwargs": {"session": "s"}}
    (child := multiprocessing.get_context("fork").Process(**options)).start()
    child.join()
    assert (child.exitcode, agent.run_sync("hi", session="s").output) == (0, "2")


async def test_a_run_outlives_cut_connections(postgres, url):  # noqa: F811
    model = ScriptedModel([call("cut_connections"), "ok"])
    agent = Agent(model, tools=[postgres.cut_connections], store=url)
    assert (await agent.run("hi")).output == "ok"


async def test_a_run_that_lost_its_lease_starts_no_write(postgres, url):  # noqa: F811
    refunds, database = [], url.rpartition("/")[2]

    @tool
    def refund() -> None:
        refunds.append(1)

    @tool(read_only=True)
    async def freeze() -> None:
        postgres.execute("UPDATE agentloop_leases SET seconds = 0", database)
        async with PostgresStore(url).lock("s"):
            pass

    model = ScriptedModel([call("freeze"), call("refund"), "ok"])
    with pytest.raises(StoreError, match="lost its lock"):
        await Agent(model, tools=[freeze, refund], store=url).run("hi", session="s")
    assert refunds == []


async def test_a_lease_is_renewed_and_survives_a_restart_but_an_outage_raises(program):
    with postgres_server(program) as server:
        store, other = (PostgresStore(server.url(), lease=2, timeout=0.3) for _ in range(2))
        async with store.lock("s"):
            server.stop()
            with pytest.raises(StoreError, match="cannot be used"):
                await store.read("s")
            await asyncio.sleep(2.1)
            server.start()
            for pause in (0, 2.5):
                await asyncio.sleep(pause)
                with pytest.raises(SessionBusyError):
                    await other.delete("s")
            await store.write("s", 0, ["1"], True)


async def test_newer_tables_are_refused(postgres, url):  # noqa: F811
    await PostgresStore(url).sessions()
    postgres.execute("UPDATE agentloop_store SET version = 99", url.rpartition("/")[2])
    with pytest.raises(StoreError, match="newer version"):
        await PostgresStore(url).sessions()


@pytest.mark.parametrize(
    "shape",
    [
        "postgresql://app:{0}x@127.0.0.1:{1}/postgres",
        "postgres://app:{0}@127.0.0.1:{1}/missing",
        "postgresql://127.0.0.1:{1}/postgres?user=app&password={0}x&sslmode=disable",
        "postgresql://127.0.0.1:{1}/postgres?user=app&p%61ssword={0}x",
        "postgresql://app:x@{0}@127.0.0.1:{1}/postgres",
        "postgresql://app:1/{0}@127.0.0.1:{1}/postgres",
        "postgresql://app:{0}%zz@127.0.0.1:{1}/postgres",
        "postgresql://app:{0}@127.0.0.1:{1}/postgres?nonsense=1",
        "postgresql+asyncpg://app:{0}@127.0.0.1:{1}/postgres",
    ],
)
async def test_the_password_reaches_no_error_log_or_span(shape, postgres, caplog, spans):  # noqa: F811
    caplog.set_level(logging.DEBUG)
    agent = None
    with pytest.raises((StoreError, ConfigError)) as raised:
        agent = Agent(COUNTS, store=shape.format(PASSWORD, postgres.port))
        await agent.run("hi")
    said = [*traceback.format_exception(raised.value), caplog.text, repr(agent)]
    said += [span.to_json() for span in spans.all]
    assert PASSWORD not in "".join(said)


def test_a_server_that_never_answers_does_not_keep_the_process_from_exiting(postgres, url):  # noqa: F811
    program = """
import asyncio, sys, agentloop
try:
    asyncio.run(agentloop.PostgresStore(sys.argv[1], timeout=1).read("s"))
except agentloop.StoreError as error:
    print(error)
"""
    asyncio.run(PostgresStore(url).read("s"))
    with psycopg.connect(url) as db:
        db.execute("LOCK agentloop_entries")
        said = subprocess.check_output([sys.executable, "-c", program, url], timeout=60)
    assert b"does not answer" in said


async def test_a_connection_to_a_standby_is_not_kept(postgres, url):  # noqa: F811
    await PostgresStore(url).read("s")
    store, alter = PostgresStore(url), f"ALTER DATABASE {url.rpartition('/')[2]} SET"
    postgres.execute(f"{alter} default_transaction_read_only = on")
    with pytest.raises(StoreError, match="read-only"):
        await store.write("s", 0, ["1"], True)
    postgres.execute(f"{alter} default_transaction_read_only = off")
    await store.write("s", 0, ["1"], True)
    assert await store.read("s") == ["1"]
