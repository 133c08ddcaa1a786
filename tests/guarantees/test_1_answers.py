"""Every call gets exactly one answer, in call order."""

import asyncio

import pytest

from agentloop import ToolError, tool
from agentloop.testing import Call, call
from tests.histories import assert_valid, outcomes, results, until


async def test_results_keep_call_order_when_calls_finish_in_reverse(runtime):
    second_done = asyncio.Event()

    @tool(read_only=True)
    async def look(which: int) -> int:
        if which == 1:
            await second_done.wait()
        second_done.set()
        return which

    agent = await runtime.agent(
        [[call("look", which=1), call("look", which=2)], "ok"], tools=[look]
    )
    result = await agent.run("go")
    assert [each.text for each in results(result.messages)] == ["1", "2"]
    assert result.output == "ok"


async def test_failed_invalid_and_unknown_calls_are_answered_beside_good_ones(runtime):
    @tool(read_only=True)
    def look(number: int) -> int:
        if number == 0:
            raise ToolError("No such number.")
        return 6 // (number - 1)

    calls = [call("look", number=n) for n in (0, 1, "many", 3)] + [call("lokk")]
    result = await (await runtime.agent([calls, "ok"], tools=[look])).run("go")
    assert outcomes(result.messages) == ["error", "error", "invalid", "ok", "invalid"]
    assert "number: Input should be a valid integer" in runtime.sent
    assert "Use one of: look" in runtime.sent
    assert_valid(result.messages)


async def test_blank_and_repeated_ids_are_made_unique_without_randomness(runtime):
    @tool(read_only=True)
    def look() -> str:
        return "seen"

    turn = [Call("look", id="same"), Call("look", id="same"), Call("look", id="")]
    agent = await runtime.agent([turn, turn, "ok"] * 2, tools=[look])
    first, second = await agent.run("go"), await agent.run("go")
    assert_valid(first.messages)
    ids = [[each.call_id for each in results(run.messages)] for run in (first, second)]
    assert ids[0] == ids[1]
    assert len(ids[0]) == 6


@pytest.mark.in_process
async def test_a_cancelled_run_answers_every_call_and_keeps_what_finished(runtime):
    running = asyncio.Event()

    @tool
    async def write(hang: bool) -> str:
        if hang:
            running.set()
            await asyncio.Event().wait()
        return "written"

    calls = [call("write", hang=hang) for hang in (False, True, False)]
    agent = await runtime.agent([calls, "carried on"], tools=[write])
    before = asyncio.all_tasks()
    async with agent.stream("go") as events:
        await until(running.is_set)
    assert asyncio.all_tasks() == before
    assert outcomes(events.messages) == ["ok", "unknown", "cancelled"]
    assert (await agent.run("And now?", history=events.messages)).output == "carried on"
