import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks.faults import Trial
from benchmarks.speed.jobs import CORE, JOBS, MODELS, WIDE
from benchmarks.speed.worker import check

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


def test_the_core_jobs_run_on_every_wire():
    table = speed("core")
    assert [table.count(f"| {job.title} (") for job in CORE] == [len(MODELS)] * len(CORE)


def test_the_wide_jobs_run():
    pytest.importorskip("litellm")
    table = speed("wide")
    assert all(f"| {job.title} (" in table for job in WIDE)


def test_growth_leaks_and_imports_are_measured():
    table = speed("crowd-x10", "leaks-run", "imports")
    assert JOBS["crowd-x10"].title in table
    assert "| 10 of `run` |" in table
    assert table.count("| none |") == 3


@pytest.mark.parametrize(
    ("answer", "items"), [("wrong", "abcdef"), (None, "abcde"), (None, "abcdee"), (None, "abcdefa")]
)
def test_a_wrong_answer_or_a_missing_or_repeated_call_fails_the_sample(answer, items):
    job = JOBS["start"]
    check(job, [job.answer], list("abcdef"))
    with pytest.raises(ValueError):
        check(job, [answer or job.answer], list(items))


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
