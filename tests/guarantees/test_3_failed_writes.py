"""After a write fails, the later writes that conflict with it are not run."""

import pytest

from agentloop import tool
from agentloop.testing import call
from tests.histories import outcomes, results


def shop(ran):
    @tool(resource_key=lambda key: key.split(","))
    def write(key: str, fail: bool = False) -> None:
        if fail:
            raise ValueError
        ran.append(key)

    @tool(read_only=True)
    def look(fail: bool = False) -> list[str]:
        if fail:
            raise ValueError
        return ran

    return [write, look]


async def test_a_failure_skips_conflicting_writes_and_those_behind_them(runtime):
    ran = []
    calls = [call("write", key="a", fail=True)]
    calls += [call("write", key=key) for key in ("a/1,b", "b", "c")] + [call("look")]
    result = await (await runtime.agent([calls, "ok"], tools=shop(ran))).run("go")
    assert outcomes(result.messages) == ["error", "skipped", "skipped", "ok", "ok"]
    assert ran == ["c"]
    failed, skipped = results(result.messages)[:2]
    assert f"write ({failed.call_id}) failed" in skipped.text


@pytest.mark.parametrize("first", [call("wrte", key="a"), call("write", kye="a")])
async def test_an_unknown_tool_or_invalid_write_stops_every_later_write(runtime, first):
    ran = []
    agent = await runtime.agent(
        [[first, call("write", key="z"), call("look")], "ok"], tools=shop(ran)
    )
    assert outcomes((await agent.run("go")).messages) == ["invalid", "skipped", "ok"]
    assert ran == []


async def test_a_failed_read_stops_nothing(runtime):
    ran = []
    calls = [call("look", fail=True), call("look", fail="maybe"), call("write", key="a")]
    result = await (await runtime.agent([calls, "ok"], tools=shop(ran))).run("go")
    assert outcomes(result.messages) == ["error", "invalid", "ok"]


async def test_the_next_turn_starts_afresh(runtime):
    ran = []
    script = [call("write", key="a", fail=True), call("write", key="a"), "ok"]
    await (await runtime.agent(script, tools=shop(ran))).run("go")
    assert ran == ["a"]


async def test_a_denied_write_stops_the_later_writes_that_conflict_with_it(runtime):
    ran = []
    back_up = tool(lambda: ran.append("backup"), name="back_up", approval=True)
    script = [[call("back_up"), call("write", key="a")], "ok"]
    agent = await runtime.agent(script, tools=[back_up, *shop(ran)])
    paused = await agent.run("go")
    result = await agent.resume(paused, {paused.pending[0].id: False})
    assert (outcomes(result.messages), ran) == (["denied", "skipped"], [])
