"""What a store and its shared keys add to a step, what its size costs, and what followers cost.

Run `python -m benchmarks.stores` from the repository's root, with PostgreSQL on PATH.
"""

import argparse
import asyncio
import sqlite3
import statistics
import tempfile
import time
from collections.abc import Awaitable, Callable
from contextlib import closing
from functools import partial
from unittest.mock import patch

from agentloop import Agent, MemoryStore, PostgresStore, SqliteStore, tool
from agentloop.testing import ScriptedModel, call
from tests.stores.server import postgres_server

STEPS = 20


async def medians(jobs: list[Callable[[], Awaitable]], samples: int) -> list[tuple[float, float]]:
    """The CPU and wall milliseconds of each job. They take turns, and the first turn warms up."""
    taken = [[] for _ in jobs]
    for _ in range(samples + 1):
        for job, times in zip(jobs, taken, strict=True):
            cpu, wall = time.process_time(), time.perf_counter()
            await job()
            times.append((time.process_time() - cpu, time.perf_counter() - wall))
    return [
        tuple(statistics.median(clock) * 1000 for clock in zip(*times[1:], strict=True))
        for times in taken
    ]


def writer(store: object, steps: int, before: Callable | None = None, **policy: object) -> Agent:
    @tool(**policy)
    async def write(number: int) -> str:
        if before:
            await before()
        return "x" * 1000

    def script(request):
        return call("write", number=request.turns) if request.turns < steps else "Done."

    return Agent(ScriptedModel(script), tools=[write], store=store)


async def steps(stores: dict, samples: int) -> None:
    print("| A step with one write (CPU, wall ms) | No key | With a key |\n|---|---|---|")
    policies = {}, {"resource_key": lambda number: f"item/{number}"}
    agents = [writer(store, STEPS, **each) for store in stores.values() for each in policies]
    times = await medians([partial(agent.run, "Go.") for agent in agents], samples)
    cells = [f"{cpu / STEPS:.2f}, {wall / STEPS:.2f}" for cpu, wall in times]
    for name, plain, keyed in zip(stores, cells[::2], cells[1::2], strict=True):
        print(f"| {name} | {plain} | {keyed} |")


async def filled(store, count: int, execute: Callable[[str], object], prefix: str) -> Agent:
    """One real session, and copies of it. The last 100 are listed as paused."""
    agent = writer(store, 1)
    await agent.run("Go.", session="first")
    execute(
        f"WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < {count}) "
        f"INSERT INTO {prefix}sessions SELECT 's' || (1000000 + i), "
        f"CASE WHEN i > {count - 100} THEN 'paused' ELSE 'done' END FROM n"
    )
    execute(
        f"INSERT INTO {prefix}entries SELECT s.session, position, entry FROM {prefix}sessions s "
        f"CROSS JOIN {prefix}entries e WHERE e.session = 'first' AND s.session != 'first'"
    )
    execute("ANALYZE")
    return agent


async def sizes(name: str, agents: list[Agent], samples: int) -> None:
    async def page(agent: Agent, size: int, **options: str) -> None:
        assert len(await agent.spec.store.list_sessions(**options)) == size

    for title, job in {
        "read a session": lambda agent: agent.read("s1000050"),
        "list 100 by prefix": lambda agent: page(agent, 100, prefix="s1000", after="s1000050"),
        "list 100 paused": lambda agent: page(agent, 100, status="paused"),
        "look for crashed ones": lambda agent: page(agent, 0, status="crashed"),
    }.items():
        (_, few), (_, many) = await medians([partial(job, agent) for agent in agents], samples * 5)
        print(f"| {name}: {title} | {few:.2f} | {many:.2f} | {many / few:.2f} |")


async def followers(store: object, count: int) -> float:
    """CPU milliseconds for each follower of one run of 5 steps, which take 0.3 seconds each."""
    agent = writer(store, 5, lambda: asyncio.sleep(0.3))

    async def follow(session: str) -> None:
        async with agent.follow(session) as events:
            async for _ in events:
                pass
        assert events.result.output == "Done."

    cpu, session = time.process_time(), await agent.start("Go.")
    await asyncio.gather(*[follow(session) for _ in range(count)])
    return (time.process_time() - cpu) * 1000 / count


def on_sqlite(path: str, statement: str) -> None:
    with closing(sqlite3.connect(path, isolation_level=None)) as database:
        database.execute(statement)


async def main(sessions: int, samples: int, crowd: int) -> None:
    with postgres_server(fsync=True) as server, tempfile.TemporaryDirectory() as folder:
        stores = {"SQLite": f"{folder}/s.db", "PostgreSQL": server.url()}
        await steps({"No store": None, "Memory": MemoryStore(), **stores}, samples)

        print(f"\n| CPU ms for each of {crowd} followers | In the run's process | In another |")
        print("|---|---|---|")
        for name, store in stores.items():
            here = await followers(store, crowd)
            with patch("agentloop.runtime.tail.live_runs", {}):
                print(f"| {name} | {here:.1f} | {await followers(store, crowd):.1f} |")

        print(f"\n| Wall ms | 1,000 sessions | {sessions:,} | Ratio |\n|---|---|---|---|")
        files, databases = [], []
        for number, count in enumerate((1000, sessions)):
            path, url = f"{folder}/{number}.db", server.new_database()
            files.append(await filled(SqliteStore(path), count, partial(on_sqlite, path), ""))
            execute = partial(server.execute, database=url.rpartition("/")[2])
            databases.append(await filled(PostgresStore(url), count, execute, "agentloop_"))
        await sizes("SQLite", files, samples)
        await sizes("PostgreSQL", databases, samples)


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m benchmarks.stores", description=__doc__)
    parser.add_argument("--sessions", type=int, default=100_000)
    parser.add_argument("--samples", type=int, default=15)
    parser.add_argument("--crowd", type=int, default=500)
    asyncio.run(main(**vars(parser.parse_args())))
