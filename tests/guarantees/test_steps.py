"""What a step offers, and the last step before a limit."""

import asyncio

import pytest

from agentloop import Agent, ConfigError, Context, MaxStepsError, tool
from agentloop.events import ToolProgress
from agentloop.testing import ScriptedModel, call
from tests.histories import outcomes, results


@pytest.mark.parametrize(
    ("limit", "options"), [("max_steps", {"max_steps": 1}), ("budget", {"budget": {"tokens": 1}})]
)
async def test_the_last_step_asks_for_an_answer(runtime, limit, options):
    tools = [tool(lambda: 1, name="look", read_only=True)]
    agent = await runtime.agent(
        [call("look"), "So far."], tools=tools, at_limit="answer", **options
    )
    result = await agent.run("go")
    assert (result.output, result.limit) == ("So far.", limit)


async def test_the_last_step_runs_no_call(runtime):
    ran = []
    tools = [tool(lambda: ran.append(1), name="look", read_only=True)]
    agent = await runtime.agent([call("look")] * 5, tools=tools, max_steps=1, at_limit="answer")
    with pytest.raises(MaxStepsError):
        await agent.run("go")
    assert ran == [1]


async def test_a_sub_agent_at_its_limit_answers_and_says_so(runtime):
    scout = Agent(name="scout", tools=[tool(lambda: 1, name="look")], max_steps=1).as_tool()
    script = [call("scout", prompt="Find."), call("look"), "Half.", "ok"]
    [said] = results((await (await runtime.agent(script, tools=[scout])).run("go")).messages)
    assert (said.value, "may be incomplete" in said.text) == ("Half.", True)


async def test_a_tool_runs_only_in_a_step_in_which_it_was_enabled(runtime):
    signed_in = []
    sign_in = tool(lambda: signed_in.append(1), name="sign_in")
    pay = tool(lambda: "paid", name="pay", enabled=lambda ctx: signed_in)
    script = [[call("sign_in"), call("pay")], call("pay"), "ok"]
    result = await (await runtime.agent(script, tools=[sign_in, pay])).run("go")
    assert outcomes(result.messages) == ["ok", "invalid", "ok"]


@pytest.mark.in_process  # on Temporal it goes with heartbeats, which these tools are too quick for
async def test_progress_reaches_the_stream_and_not_the_model(runtime):
    def pack(ctx: Context) -> None:
        ctx.progress("halfway")

    async def ship(ctx: Context) -> None:
        await asyncio.sleep(0)
        ctx.progress("nearly")

    agent = await runtime.agent([[call("pack"), call("ship")], "ok"], tools=[pack, ship])
    async with agent.stream("go") as stream:
        told = [(e.call_id, e.value) async for e in stream if isinstance(e, ToolProgress)]
    first, second = results(stream.messages)
    assert told == [(first.call_id, "halfway"), (second.call_id, "nearly")]
    assert "halfway" not in runtime.sent


@pytest.mark.parametrize("deps", [None, "text"])
async def test_wrong_deps_are_refused_before_the_first_request(deps):
    billing = Agent(name="billing", deps_type=dict).as_handoff()
    with pytest.raises(ConfigError, match="billing needs deps= of the type dict"):
        await Agent(ScriptedModel([]), tools=[billing]).run("go", deps=deps)
