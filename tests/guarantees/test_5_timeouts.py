"""No tool holds a turn past its timeout."""

import asyncio
import threading

import pytest

from agentloop import tool
from agentloop.testing import call
from tests.histories import outcomes, results


@pytest.fixture
def gate():
    event = threading.Event()
    yield event
    event.set()


async def test_hung_reads_time_out_and_block_nothing(runtime, gate):
    blocks = tool(lambda: gate.wait(), name="blocks", read_only=True, timeout=0.05)
    write = tool(lambda: "written", name="write")

    @tool(read_only=True, timeout=0.05)
    async def waits() -> None:
        await asyncio.Event().wait()

    calls = [call("blocks"), call("waits"), call("write")]
    agent = await runtime.agent([calls, "ok"], tools=[blocks, waits, write], max_concurrency=1)
    assert outcomes((await agent.run("go")).messages) == ["timeout", "timeout", "ok"]


async def test_a_write_that_still_runs_blocks_what_conflicts_in_later_turns(runtime, gate):
    hang = tool(lambda: gate.wait(), name="hang", resource_key=lambda: "stock/1", timeout=0.05)

    @tool(resource_key=lambda key: key or None, read_only=True, timeout=0.2)
    async def look(key: str) -> str:
        return key

    later = [call("look", key=key) for key in ("stock", "", "stock/2")]
    result = await (await runtime.agent([call("hang"), later, "ok"], tools=[hang, look])).run("go")
    assert outcomes(result.messages) == ["unknown", "skipped", "skipped", "ok"]
    assert "Outcome unknown" in results(result.messages)[0].text
    assert "Not run" in results(result.messages)[1].text


async def test_what_waits_behind_it_runs_once_it_really_ends(runtime, gate):
    order = []

    @tool(timeout=0.05)
    def hang() -> None:
        gate.wait()
        order.append("hang")

    write = tool(lambda: order.append("write"), name="write")
    agent = await runtime.agent([call("hang"), "ok", call("write"), "ok"], tools=[hang, write])
    first = await agent.run("go")
    asyncio.get_running_loop().call_later(0.3, gate.set)
    second = await agent.run("Now write.", history=first.messages)
    assert outcomes(second.messages) == ["unknown", "ok"]
    assert order == ["hang", "write"]


async def test_a_write_with_no_key_does_not_block_other_conversations(runtime, gate):
    hang = tool(lambda: gate.wait(), name="hang", timeout=0.05)
    write = tool(lambda: None, name="write", timeout=5)
    agent = await runtime.agent([call("hang"), "ok", call("write"), "ok"], tools=[hang, write])
    await agent.run("go")
    assert outcomes((await agent.run("Someone else.")).messages) == ["ok"]


async def test_queueing_does_not_count_against_the_timeout(runtime):
    @tool(read_only=True)
    async def slow() -> None:
        await asyncio.sleep(0.3)

    @tool(read_only=True, timeout=0.1)
    async def quick() -> None: ...

    calls = [call("slow"), call("quick")]
    agent = await runtime.agent([calls, "ok"], tools=[slow, quick], max_concurrency=1)
    assert outcomes((await agent.run("go")).messages) == ["ok", "ok"]
