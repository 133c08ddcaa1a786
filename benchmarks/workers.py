"""Four workers make keyed writes, some approved, while they and PostgreSQL are made to fail.

Run `python -m benchmarks.workers` from the repository's root, with PostgreSQL on PATH. It exits
with 1 if a write was doubled or lost, two overlapped, or a session was left unfinished or busy.
"""

import argparse
import asyncio
import json
import multiprocessing
import os
import random
import signal
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

from agentloop import Agent, Context, PauseError, PostgresStore, StoreError, tool
from agentloop.testing import ScriptedModel, call
from tests.stores.server import postgres_server

WORKERS, ACCOUNTS, AT_ONCE, LEASE, TIMEOUT = 4, 4, 8, 3, 2
FAULTS = ("killed", "stopped briefly", "stopped past its lease", "connections cut", "restarted")


def append(path: Path, value: object) -> None:
    with path.open("a") as file:
        file.write(json.dumps(value) + "\n")


def records(path: Path) -> list:
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def bank(url: str, folder: Path) -> Agent:
    @tool(resource_key=lambda account: f"account/{account}", approval=lambda large: large)
    async def deposit(ctx: Context, account: int, large: bool) -> None:
        """Reads a balance and writes the next, which is right only if no other deposit overlaps."""
        ledger = folder / f"account-{account}"
        balance = len(records(ledger))
        await asyncio.sleep(0.02)
        append(ledger, [ctx.session, balance + 1])

    def script(request):
        if request.turns and request.messages[-1].outcome in ("ok", "unknown"):
            return request.messages[-1].outcome
        number = int(request.messages[0].text)
        return call("deposit", account=number // WORKERS % ACCOUNTS, large=number % 3 == 0)

    store = PostgresStore(url, lease=LEASE, timeout=TIMEOUT)
    return Agent(ScriptedModel(script), tools=[deposit], store=store)


async def work(url: str, folder: Path, numbers: range) -> None:
    """Starts its own share of the runs, and races the others for every paused or crashed one."""
    agent = bank(url, folder)
    store = agent.spec.store

    async def advance(name: str, is_new: bool) -> None:
        if is_new:
            await agent.run(name, session=name)
        else:
            await agent.resume(name, {each.id: True for each in (await agent.read(name)).pending})

    while True:
        try:
            known = {each.name for each in await store.describe([*map(str, numbers)])}
            jobs = [(name, True) for name in map(str, numbers) if name not in known][:AT_ONCE]
            for status in ("paused", "crashed", "failed"):
                page = await store.list_sessions(status=status, limit=AT_ONCE)
                jobs += [(each.name, False) for each in page]
            ends = await asyncio.gather(*[advance(*job) for job in jobs], return_exceptions=True)
        except Exception as error:
            jobs, ends = [], [error]
        for end in filter(None, ends):
            is_expected = isinstance(end, StoreError | PauseError)
            append(folder / "errors", type(end).__name__ if is_expected else f"unexpected {end!r}")
        await asyncio.sleep(0 if jobs else 0.2)


def worker(*arguments: object) -> None:
    asyncio.run(work(*arguments))


def audit(answers: dict[str, str], ledgers: list[list]) -> tuple[Counter, Counter]:
    """What went wrong, and what is only of note, from the answers and each account's writes."""
    problems, notes = Counter(), Counter()
    made = Counter(session for ledger in ledgers for session, *_ in ledger)
    for session, answer in answers.items():
        problems["writes doubled"] += made[session] > 1
        problems["writes lost"] += answer == "ok" and not made[session]
        problems["sessions unfinished"] += answer not in ("ok", "unknown")
        notes["writes reported as unknown"] += answer == "unknown"
    for ledger in ledgers:
        for position, (_, balance) in enumerate(ledger, 1):
            problems["writes that overlapped"] += balance != position
    return problems, notes


async def main(runs: int, seed: int) -> bool:
    chance, faults = random.Random(seed), Counter()
    with postgres_server(fsync=True) as server, tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        agent = bank(server.url(), folder)

        def start(index: int) -> multiprocessing.Process:
            arguments = server.url(), folder, range(index, runs, WORKERS)
            process = multiprocessing.get_context("spawn").Process(target=worker, args=arguments)
            process.start()
            return process

        async def inject(fault: str, index: int) -> None:
            faults[fault] += 1
            if fault == "killed":
                workers[index].kill()
                workers[index] = start(index)
            elif fault.startswith("stopped"):
                os.kill(workers[index].pid, signal.SIGSTOP)
                await asyncio.sleep(LEASE / 4 if fault == "stopped briefly" else LEASE + 1)
                os.kill(workers[index].pid, signal.SIGCONT)
            elif fault == "connections cut":
                server.cut_connections()
            else:
                server.stop()
                await asyncio.sleep(chance.choice([0, TIMEOUT + 1]) if faults[fault] > 1 else 4)
                server.start()

        workers, done, moved_at = [start(index) for index in range(WORKERS)], 0, time.monotonic()
        try:
            while done < runs and time.monotonic() - moved_at < 60:
                await asyncio.sleep(0.05)
                with suppress(StoreError):
                    page = await agent.spec.store.list_sessions(status="done", limit=runs)
                    if len(page) > done:
                        done, moved_at = len(page), time.monotonic()
                if runs > done > (faults.total() + 1) * max(runs // 26, 20):
                    await inject(FAULTS[faults.total() % len(FAULTS)], chance.randrange(WORKERS))
            await asyncio.sleep(LEASE + 1)
            locked = sum(
                each.is_locked for each in await agent.spec.store.list_sessions(limit=runs)
            )
        finally:
            for process in workers:
                process.kill()
        answers = dict.fromkeys(map(str, range(runs)), "")
        for each in await agent.spec.store.list_sessions(status="done", limit=runs):
            answers[each.name] = (await agent.read(each.name)).messages[-1].text
        problems, notes = audit(answers, [records(path) for path in folder.glob("account-*")])
        problems["sessions left busy"] = locked
        for error in records(folder / "errors"):
            (problems if error.startswith("unexpected") else notes)[f"raised: {error}"] += 1
        problems["outages with no StoreError"] = (
            faults["restarted"] and not notes["raised: StoreError"]
        )
    print(f"| | Count |\n|---|---|\n| runs | {runs} |")
    for title, count in [*faults.items(), *sorted(notes.items()), *problems.items()]:
        print(f"| {title} | {count:d} |")
    return problems.total() > 0


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m benchmarks.workers", description=__doc__)
    parser.add_argument("--runs", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=1)
    sys.exit(asyncio.run(main(**vars(parser.parse_args()))))
