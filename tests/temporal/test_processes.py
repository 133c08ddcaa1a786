"""Runs outlive the `agentloop worker` processes that carry them out."""

import asyncio
import json
import subprocess
import sys
from collections import Counter

import pytest

from agentloop.cli.temporal import task_queue
from agentloop.temporal import Client
from tests.histories import outcomes, until
from tests.temporal import ledger
from tests.temporal.server import worker_process

TARGET = f"{ledger.__file__}:agent"


@pytest.fixture
def lines(tmp_path, monkeypatch):
    """Gives the `(session, key, process)` of each time that a tool has run."""
    monkeypatch.setenv("LEDGER", str(tmp_path))
    (file := tmp_path / "lines").touch()
    return lambda kind: [
        tuple(line.split()[1:]) for line in file.read_text().splitlines() if line.startswith(kind)
    ]


def agentloop(*words):
    command = [sys.executable, "-m", "agentloop", *words]
    return subprocess.run(command, capture_output=True, text=True, check=False)


@pytest.mark.timeout(300)
async def test_100_runs_end_and_repeat_no_write_when_one_of_two_workers_is_killed(
    address, temporal, lines, tmp_path
):
    client = Client(temporal, ledger.agent, task_queue=task_queue(ledger.agent, TARGET))
    (tmp_path / "hold").touch()

    def on(worker, kind):
        return {session for session, _, process in lines(kind) if int(process) == worker.pid}

    def is_busy(worker):
        return len(lines("pay")) > max(75, len(on(worker, "pay"))) and all(
            on(worker, kind) for kind in ("pay", "put")
        )

    with worker_process(TARGET, address) as doomed, worker_process(TARGET, address):
        runs = asyncio.gather(*(client.run("5") for _ in range(100)))
        while not (runs.done() or is_busy(doomed)):
            await asyncio.sleep(0.1)
        doomed.kill()
        doomed.wait()
        (tmp_path / "hold").unlink()
        ended = await runs

    assert [result.output for result in ended] == ["Done."] * 100
    paid = Counter(session for session, _, _ in lines("pay"))
    assert set(paid.values()) == {1}
    # On a starved machine a live worker may miss its heartbeats too, and lose calls likewise.
    said = {result.session: outcomes(result.messages) for result in ended}
    assert {tuple(each) for each in said.values()} == {("ok", "ok"), ("unknown", "ok")}
    confirmed = {session for session, (pay, _) in said.items() if pay == "ok"}
    assert confirmed <= paid.keys() - on(doomed, "pay")
    # Idempotent writes were done again, under the same keys.
    assert len(lines("put")) > len({key for _, key, _ in lines("put")}) == 100


async def test_a_pause_survives_a_restart_of_every_worker(address, temporal, lines):
    options = "--temporal", address, "--json"
    with worker_process(TARGET, address) as first:
        paused = agentloop("run", TARGET, "500", *options)
        assert paused.returncode == 3, paused.stderr
        first.terminate()
        assert first.wait() == 0
    assert lines("pay") == []
    report = json.loads(paused.stdout)
    session, [pending] = report["session"], report["pending"]
    with worker_process(TARGET, address):
        done = agentloop("resume", TARGET, session, "--approve", pending["id"], *options)
        await temporal.get_workflow_handle(session).result()  # it was given no name, so it ends
    assert json.loads(done.stdout)["output"] == "Done."
    assert (len(lines("pay")), len(lines("put"))) == (1, 1)


async def test_20_deposits_on_two_workers_leave_20(address, temporal, lines, tmp_path):
    (tmp_path / "balance").write_text("0")
    client, target = Client(temporal, ledger.bank), f"{ledger.__file__}:bank"
    with worker_process(target, address), worker_process(target, address):
        await asyncio.gather(*(client.run("go") for _ in range(20)))
    assert (tmp_path / "balance").read_text() == "20"
    assert len({process for _, _, process in lines("deposit")}) == 2


async def test_a_killed_workers_key_is_freed(address, temporal, lines, tmp_path):
    (tmp_path / "balance").write_text("0")
    (tmp_path / "hold").touch()
    client, target = Client(temporal, ledger.bank), f"{ledger.__file__}:bank"
    with worker_process(target, address):
        await client.start("go")
        await until(lambda: lines("deposit"))
    (tmp_path / "hold").unlink()
    with worker_process(target, address):
        assert outcomes((await client.run("go")).messages) == ["ok"]
    assert (tmp_path / "balance").read_text() == "1"
