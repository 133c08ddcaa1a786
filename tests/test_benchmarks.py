import sqlite3
import subprocess
import sys
from contextlib import closing
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import pytest

from benchmarks import rate_limits
from benchmarks.faults import Trial
from benchmarks.limiters import SlidingWindow
from benchmarks.speed import tables
from benchmarks.speed.bench import Bench, check_requests, launch
from benchmarks.speed.jobs import CORE, JOBS, MODELS, WIDE
from benchmarks.speed.worker import check, stored
from benchmarks.workers import audit

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the benchmarks read /proc")


def output_of(*arguments):
    done = subprocess.run(
        [sys.executable, *arguments], cwd=Path(__file__).parents[1], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def speed(*jobs):
    tiny = ("--tiny", "--samples", "1", "--libraries", "agentloop")
    return output_of("-m", "benchmarks.speed", *tiny, "--jobs", *jobs)


@pytest.mark.warm
def test_the_core_jobs_run_on_every_wire():
    table = speed("core")
    assert [table.count(f"| {job.title} (") for job in CORE] == [len(MODELS)] * len(CORE)


@pytest.mark.warm
@pytest.mark.skipif(not find_spec("litellm"), reason="one job needs LiteLLM")
def test_the_wide_jobs_run():
    table = speed("wide")
    assert all(f"| {job.title} (" in table for job in WIDE)


@pytest.mark.warm
def test_growth_leaks_and_imports_are_measured():
    table = speed("crowd-x10", "leaks-run", "imports")
    assert JOBS["crowd-x10"].title in table
    assert "| 10 of `run` |" in table
    assert table.count("| none |") == 3


@pytest.mark.parametrize(
    "last",
    [
        [],
        [(7, "item-1-3", 0.1)] * 2,
        [(6, "item-1-3", 0.1)],
        [(7, "item-1-", 0.1)],
        [(7, "item-1-3", 0)],
    ],
)
def test_a_missing_repeated_or_altered_call_fails_the_sample(last):
    job = JOBS["paced"]
    others = job.script(0) + job.script(1)[:-1]
    check(job, [job.answer], [*others, (7, "item-1-3", 0.1)])
    with pytest.raises(ValueError, match="missed"):
        check(job, [job.answer], others + last)


def test_one_wrong_answer_fails_the_sample():
    job = JOBS["crowd"].tiny()
    with pytest.raises(ValueError, match="wrong answer"):
        check(job, [job.answer, "wrong"], (job.script(0) + job.script(1)) * 2)


@pytest.mark.parametrize(("name", "right", "wrong"), [("short", 30, 31), ("cassette", 0, 30)])
def test_a_retry_or_a_replay_that_goes_live_fails_the_sample(name, right, wrong):
    check_requests(JOBS[name], right, warm=True)
    with pytest.raises(ValueError):
        check_requests(JOBS[name], wrong, warm=True)


def test_only_rows_that_hold_the_answer_count_as_stored(tmp_path):
    (tmp_path / "a").mkdir()
    with closing(sqlite3.connect(tmp_path / "a/sessions.db")) as database, database:
        database.execute("CREATE TABLE rows (value)")
        database.executemany("INSERT INTO rows VALUES (?)", [["a w1 w2"], [b"w1 w2"], ["w1"]])
    assert stored("w1 w2", str(tmp_path)) == 2


async def test_a_package_that_importlib_loads_is_seen():
    code = "import importlib; importlib.import_module('json')"
    assert "json" in (await launch("-X", "importtime", "-c", code))[1]


@pytest.mark.warm
async def test_a_job_that_fails_is_reported_and_does_not_fail_the_next():
    unknown, short = replace(JOBS["short"], name="unknown"), JOBS["short"]
    async with Bench(samples=1, tiny=True) as bench:
        taken = await bench.measure([unknown, short], "openai-chat", ["agentloop"])
    assert [len(each["agentloop"]) for each in taken.values()] == [0, 1]
    assert len(bench.failures) == 1


class Canned(Bench):
    """Gives the same samples for every job."""

    def __init__(self, taken):
        super().__init__()
        self.taken = taken

    async def measure(self, jobs, wire, libraries):
        return dict.fromkeys(jobs, self.taken)


@pytest.mark.parametrize(
    ("ours", "agno", "ending"),
    [
        ([4, 90, 3], [10, 1, 11], "| 4.0 | 10.0 | 20.0 | 1.0 | 0.40 | 0.45: met |"),
        ([6], [10], "| 0.60 | 0.45: **missed** |"),
        ([6], [], "| 6.0 | failed | 20.0 | 1.0 | – | – |"),
    ],
)
async def test_the_ratio_is_of_medians_and_to_the_best_framework(ours, agno, ending, capsys):
    times = {"agentloop": ours, "agno": agno, "strands": [20], "sdk": [1]}
    taken = {name: [{"cpu": each, "peak": 1} for each in got] for name, got in times.items()}
    await tables.compare(Canned(taken), [JOBS["short"]], "openai-chat", list(times))
    assert capsys.readouterr().out.splitlines()[-2].endswith(ending)


@pytest.mark.parametrize("gauge", ["memory", "blocks", "threads", "files", None])
async def test_one_more_of_anything_for_each_run_is_a_leak(gauge, capsys):
    first = {"memory": 50, "blocks": 50, "threads": 1, "files": 5}
    last = {name: held + 9000 * (name == gauge) for name, held in first.items()}
    await tables.leaks(Canned({"agentloop": [first, last]}), [JOBS["leaks-run"]], "openai-chat")
    assert ("missed" in capsys.readouterr().out) == bool(gauge)


@pytest.mark.warm
def test_runs_survive_faults():
    table = output_of("benchmarks/faults.py", "--runs", "12", "--at-once", "12")
    assert "| fault: " in table
    assert "| histories accepted on another wire | 12 |" in table


@pytest.mark.parametrize(
    ("writes", "outcomes"),
    [
        (["a", "a"], {"a": "ok"}),
        ([], {"a": "ok"}),
        (["a"], {"a": "skipped"}),
        (["a"], {}),
        (["broken a"], {"broken a": "ok"}),
    ],
)
def test_a_write_that_is_doubled_lost_hidden_or_from_a_broken_reply_is_a_problem(writes, outcomes):
    trial = Trial(seed=1)
    trial.writes, trial.outcomes = writes, outcomes
    trial.audit_writes()
    assert len(trial.problems) == 1


async def test_runs_finish_under_a_rate_limit_and_every_request_is_counted():
    finished, _, requests = await rate_limits.measure(SlidingWindow(5, names="exact"), runs=12)
    assert finished == 12 and requests > 1


@pytest.mark.warm
def test_a_comparison_is_measured():
    assert output_of("-m", "benchmarks.compare", "20").startswith("| 20 |")


def test_workers_survive_faults(program):
    program("postgres")
    assert "| writes lost | 0 |" in output_of("-m", "benchmarks.workers", "--runs", "60")


@pytest.mark.warm
def test_the_stores_are_measured(program):
    program("postgres")
    small = ("--sessions", "1000", "--samples", "1", "--crowd", "2")
    assert "| PostgreSQL: list 100 paused |" in output_of("-m", "benchmarks.stores", *small)
    assert JOBS["crowd-postgres"].title in speed("postgres")


@pytest.mark.parametrize(
    ("ledger", "problem"),
    [
        ([["a", 1], ["a", 2]], "writes doubled"),
        ([], "writes lost"),
        ([["b", 1], ["a", 1]], "writes that overlapped"),
    ],
)
def test_a_workers_write_that_is_doubled_lost_or_overlapped_is_a_problem(ledger, problem):
    assert +audit({"a": "ok"}, [ledger])[0] == {problem: 1}


@pytest.mark.warm
def test_a_batch_is_measured():
    assert output_of("-m", "benchmarks.batch", "20").startswith("| 20 |")


def test_the_search_benchmark_ranks_and_times_through_an_agent():
    from benchmarks.tool_search import ours

    seconds = []
    tools = [{"name": "get_forecast", "description": "Weather."}, {"name": "send_mail"}]
    assert (ours(tools, seconds=seconds)("weather"), len(seconds)) == (["get_forecast"], 1)
