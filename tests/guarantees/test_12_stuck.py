"""A stuck model does no more harm."""

import pytest

from agentloop import Agent, StuckError, tool
from agentloop.testing import Reply, ScriptedModel, call
from tests.histories import assert_valid, outcomes, results


@pytest.fixture
def ran():
    return []


def write(ran, name="pay", **options):
    return tool(lambda: ran.append(name), name=name, **options)


async def test_a_write_that_has_just_succeeded_runs_again_only_if_asked_for_twice(runtime, ran):
    script = [call("pay"), call("look"), [call("pay"), call("ship")], "ok"]
    tools = [write(ran), write(ran, "ship"), tool(lambda: 1, name="look", read_only=True)]
    result = await (await runtime.agent(script, tools=tools)).run("go")
    assert (ran, outcomes(result.messages)) == (["pay", "ship"], ["ok", "ok", "skipped", "ok"])
    assert "call it again and it will run" in runtime.sent

    await (await runtime.agent([call("pay")] * 3 + ["ok"], tools=tools)).run("go")
    assert ran[2:] == ["pay", "pay"]


@pytest.mark.parametrize(
    ("script", "options"),
    [
        ([[call("pay"), call("pay")]], {}),
        ([call("pay"), call("ship"), call("pay")], {}),
        ([call("pay"), [call("ship"), call("pay")]], {}),
        ([call("pay"), call("pay")], {"idempotent": True}),
        ([call("pay"), call("pay")], {"repeatable": True}),
    ],
)
async def test_a_repeat_that_is_likely_to_be_meant_runs(runtime, ran, script, options):
    tools = [write(ran, **options), write(ran, "ship")]
    await (await runtime.agent([*script, "ok"], tools=tools)).run("go")
    assert ran.count("pay") == 2


async def test_the_guard_goes_with_a_history_until_the_user_speaks(runtime, ran):
    agent = await runtime.agent([call("pay"), "ok"] * 3, tools=[write(ran)])
    messages = (await agent.run("go")).messages
    await agent.run(history=messages[:-1])
    assert ran == ["pay"]
    await agent.run("Again.", history=messages)
    assert ran == ["pay", "pay"]


async def test_a_cycle_with_a_write_is_told_the_third_time_and_stopped_the_fifth(runtime, ran):
    script = [call("pay"), call("ship")] * 20
    agent = await runtime.agent(script, tools=[write(ran), write(ran, "ship")])
    with pytest.raises(StuckError) as caught:
        await agent.run("go")
    assert ran == ["pay", "ship"] * 5
    told = ["same results" in result.text for result in results(caught.value.messages)]
    assert told.index(True) == 5
    assert_valid(caught.value.messages)


@pytest.mark.parametrize("options", [{"read_only": True}, {"repeatable": True}])
async def test_reads_are_only_told_and_repeatable_calls_not_even_that(runtime, ran, options):
    agent = await runtime.agent([call("pay")] * 7 + ["ok"], tools=[write(ran, **options)])
    assert ((await agent.run("go")).output, len(ran)) == ("ok", 7)
    assert ("same results" in runtime.sent) == ("read_only" in options)


async def test_the_guard_outlasts_a_summary_that_hides_the_write(ran):
    look = tool(lambda n: n, name="look", read_only=True)
    looks = [Reply("Hm. " * 200, [call("look", n=n)]) for n in range(30)]
    steps = iter([call("pay"), *looks, call("pay"), "ok"])
    model = ScriptedModel(lambda asked: next(steps) if asked.tools else "Looked.", window=4000)
    result = await Agent(model, tools=[write(ran), look]).run("go")
    assert "Looked." in result.messages[0].text
    assert (ran, outcomes(result.messages)[-1]) == (["pay"], "skipped")
