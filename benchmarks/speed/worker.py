"""Runs one library on one wire: reads a job's name from each line, and prints a sample of it."""

import asyncio
import gc
import importlib
import json
import os
import sys
import time
from collections import Counter
from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path

from benchmarks.speed.jobs import Job, named
from benchmarks.speed.tools import called, tools_for


def sample(run: Callable, job: Job, runner: asyncio.Runner) -> dict[str, float]:
    """Milliseconds for each run, or for each batch of runs at once. A wrong run raises."""

    async def batches() -> list[str]:
        answers = []
        for _ in range(job.in_a_row):
            answers += await asyncio.gather(*[run(job.prompt) for _ in range(job.at_once)])
        return answers

    on_sqlite = partial(stored, folder=os.environ["TMPDIR"])
    count = {"sqlite": on_sqlite, "postgres": stored_in_postgres}.get(job.feature)
    before = count(job.answer) if count else None
    cpu, wall = time.process_time(), time.perf_counter()
    if job.feature == "run-sync":
        answers = [run(job.prompt) for _ in range(job.in_a_row)]
    else:
        answers = runner.run(batches())
    times = {
        "cpu": (time.process_time() - cpu) * 1000 / job.in_a_row,
        "wall": (time.perf_counter() - wall) * 1000 / job.in_a_row,
        "cpu_since_start": time.process_time() * 1000,
    }
    check(job, answers, called)
    called.clear()
    if count and count(job.answer) < before + job.runs:
        raise ValueError(f"{job.name}: a run's answer was not stored")
    return times


def check(job: Job, answers: list[str], calls: list[tuple[int, str, float]]) -> None:
    if wrong := [answer for answer in answers if str(answer).strip() != job.answer]:
        raise ValueError(f"{job.name}: a wrong answer: {wrong[0]!r:.300}")
    asked = Counter({each: job.runs for turn in range(job.turns) for each in job.script(turn)})
    if (made := Counter(calls)) != asked:
        raise ValueError(f"{job.name}: missed {asked - made!r:.300}, added {made - asked!r:.300}")


def stored(answer: str, folder: str) -> int:
    """How many rows of the session databases under a folder hold an answer."""
    import sqlite3

    count = 0
    for path in Path(folder).glob("*/sessions.db"):
        with closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True)) as database:
            tables = database.execute("SELECT name FROM sqlite_master WHERE type = 'table'")
            for (table,) in tables.fetchall():
                count += sum(
                    answer in repr(row) for row in database.execute(f'SELECT * FROM "{table}"')
                )
    return count


def stored_in_postgres(answer: str) -> int:
    import psycopg

    with psycopg.connect(os.environ["DATABASE_URL"]) as database:
        tables = database.execute(
            "SELECT relid::regclass::text FROM pg_stat_user_tables"
        ).fetchall()
        rows = (row for (table,) in tables for row in database.execute(f"SELECT * FROM {table}"))
        return sum(answer in repr(row) for row in rows)


def holdings() -> dict[str, float]:
    """What the process holds. Unlike `getrusage`, this peak does not start from its parent's."""
    gc.collect()
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return {
        "peak": int(status["VmHWM"].split()[0]) / 1024,
        "memory": int(status["VmRSS"].split()[0]) / 1024,
        "blocks": sys.getallocatedblocks(),
        "threads": int(status["Threads"]),
        "files": len(os.listdir("/proc/self/fd")),
    }


def main(library: str, wire: str) -> None:
    answers, sys.stdout = sys.stdout, sys.stderr  # some libraries print
    module = importlib.import_module(f"benchmarks.speed.libraries.{library.replace('-', '_')}")
    runs: dict[str, Callable] = {}
    with asyncio.Runner() as runner:
        for line in sys.stdin:
            job = named(line.strip())
            whole = named(job.name.removeprefix("tiny-"))  # so that the tiny job warms its agent
            if whole.name not in runs:
                runs[whole.name] = module.build(whole, wire, tools_for(whole))
            times = sample(runs[whole.name], job, runner)
            print(json.dumps(times | holdings()), file=answers, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
