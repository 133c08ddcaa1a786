"""A turn ends as if its calls had run one by one, in order."""

import asyncio
import threading
from pathlib import Path

import pytest
from pydantic import FilePath

from agentloop import file_key, tool
from agentloop.testing import call
from tests.histories import outcomes, results, settle


class Gauge:
    """Counts how many calls run at once."""

    def __init__(self):
        self.now = self.most = 0

    async def run(self):
        self.now += 1
        self.most = max(self.most, self.now)
        await asyncio.sleep(0.01)
        self.now -= 1


async def test_sync_reads_overlap_however_few_cores_there_are(runtime):
    together = threading.Barrier(12)

    @tool(read_only=True)
    def look() -> int:
        return together.wait(30)

    result = await (await runtime.agent([[call("look")] * 12, "ok"], tools=[look])).run("go")
    assert outcomes(result.messages) == ["ok"] * 12


async def test_parallel_edits_of_one_file_are_both_kept(runtime, tmp_path):
    (tmp_path / "notes").write_text("a b")
    (tmp_path / "link").symlink_to(tmp_path / "notes")

    @tool(resource_key=lambda path: file_key(tmp_path / path))
    async def edit(path: str, old: str) -> None:
        text = (tmp_path / path).read_text()
        await asyncio.sleep(0.01)
        (tmp_path / path).write_text(text.replace(old, old.upper()))

    calls = [call("edit", path="notes", old="a"), call("edit", path="link", old="b")]
    await (await runtime.agent([calls, "ok"], tools=[edit])).run("go")
    assert (tmp_path / "notes").read_text() == "A B"


async def test_a_read_sees_the_write_before_it_and_not_the_one_after(runtime):
    state = [0]

    async def add() -> None:
        await settle()
        state[0] += 1

    @tool(read_only=True)
    async def look() -> int:
        await asyncio.sleep(0.01)
        return state[0]

    calls = [call("look"), call("add"), call("look"), call("add"), call("look")]
    result = await (await runtime.agent([calls, "ok"], tools=[add, look])).run("go")
    assert [each.value for each in results(result.messages)] == [0, None, 1, None, 2]


async def test_writes_whose_keys_do_not_overlap_run_together(runtime):
    together = asyncio.Barrier(2)

    @tool(resource_key=lambda key: key, timeout=30)
    async def write(key: str) -> None:
        await together.wait()

    calls = [call("write", key="a/b"), call("write", key="a/bc")]
    result = await (await runtime.agent([calls, "ok"], tools=[write])).run("go")
    assert outcomes(result.messages) == ["ok", "ok"]


@pytest.mark.parametrize(
    ("of_tool", "of_agent"),
    [
        ({"parallel_safe": False}, {}),
        ({}, {"parallel_tool_calls": False}),
        ({}, {"max_concurrency": 1}),
    ],
)
async def test_reads_take_turns_when_told_to(runtime, of_tool, of_agent):
    gauge = Gauge()
    look = tool(gauge.run, name="look", read_only=True, **of_tool)
    agent = await runtime.agent([[call("look")] * 4, "ok"], tools=[look], **of_agent)
    assert set(outcomes((await agent.run("go")).messages)) == {"ok"}
    assert gauge.most == 1


async def test_keys_hold_between_concurrent_runs(runtime):
    gauge = Gauge()
    write = tool(gauge.run, name="write", resource_key=lambda: "ledger", repeatable=True)
    agent = await runtime.agent([call("write")] * 6 + ["ok"] * 3, tools=[write])
    runs = await asyncio.gather(*(agent.run("go") for _ in range(3)))
    assert sum(outcomes(run.messages).count("ok") for run in runs) == 6
    assert gauge.most == 1


async def test_an_approval_is_judged_on_what_the_earlier_calls_have_done(runtime):
    refunded = []

    @tool(approval=lambda cents: sum(refunded) + cents > 1000)
    def refund(cents: int) -> None:
        refunded.append(cents)

    calls = [call("refund", cents=cents) for cents in range(900, 905)]
    paused = await (await runtime.agent([calls, "ok"], tools=[refund])).run("go")
    assert (paused.status, refunded) == ("paused", [900])
    assert paused.pending[0].arguments == {"cents": 901}


async def test_an_approval_is_judged_on_what_other_runs_did_under_the_key(runtime):
    refunded = []

    @tool(resource_key=lambda: "till", approval=lambda cents: sum(refunded) + cents > 1000)
    async def refund(cents: int) -> None:
        await asyncio.sleep(0.05)
        refunded.append(cents)

    script = [call("refund", cents=900)] * 2 + ["ok"] * 2
    agent = await runtime.agent(script, tools=[refund])
    await asyncio.gather(agent.run("One."), agent.run("Two."), return_exceptions=True)
    assert refunded == [900]


async def test_arguments_are_judged_on_what_the_earlier_calls_have_done(runtime, tmp_path):
    path = str(tmp_path / "note.txt")

    def write(path: Path) -> None:
        path.write_text("hello")

    def remove(path: FilePath) -> None:
        path.unlink()

    @tool(read_only=True)
    def read(path: FilePath) -> str:
        return path.read_text()

    calls = [call(name, path=path) for name in ("write", "read", "remove", "read")]
    later = [call(name, path=path) for name in ("remove", "read")]
    script = [calls, call("write", path=path), later, "ok"]
    result = await (await runtime.agent(script, tools=[write, remove, read])).run("go")
    assert outcomes(result.messages) == ["ok", "ok", "ok", "invalid", "ok", "ok", "invalid"]


@pytest.mark.in_process
async def test_arguments_are_judged_on_what_other_runs_did_under_the_key(runtime, tmp_path):
    (path := tmp_path / "note.txt").touch()

    @tool(resource_key=lambda: "notes")
    async def remove(path: FilePath) -> None:
        await asyncio.sleep(0.05)
        path.unlink()

    agent = await runtime.agent([call("remove", path=str(path))] * 2 + ["ok"] * 2, tools=[remove])
    both = await asyncio.gather(agent.run("One."), agent.run("Two."))
    assert sorted(outcomes(result.messages) for result in both) == [["invalid"], ["ok"]]
