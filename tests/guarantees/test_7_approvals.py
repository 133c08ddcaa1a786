"""A call that needs approval runs only with the arguments approved, and once."""

import asyncio
import copy
import pickle
from dataclasses import replace

import pytest

from agentloop import Agent, AgentError, ConfigError, MemoryStore, PauseError, tool, tool_middleware
from agentloop.testing import call
from tests.histories import approve_all, assert_valid, outcomes, results


@pytest.fixture
def paid():
    return []


@pytest.fixture
def tools(paid):
    @tool(resource_key=lambda order: order, approval=lambda cents: cents > 100)
    def refund(order: str, cents: int = 500) -> None:
        paid.append((order, cents))

    @tool(resource_key=lambda order: order, read_only=True)
    def balance(order: str) -> int:
        return sum(cents for name, cents in paid if name == order)

    return [refund, balance]


async def test_conflicting_calls_wait_for_the_decision_and_the_rest_run(runtime, tools, paid):
    calls = [
        call("refund", order="a"),
        call("balance", order="a"),
        call("refund", order="b", cents=1),
    ]
    agent = await runtime.agent([calls, "ok"], tools=tools)
    paused = await agent.run("go")
    assert (paused.status, paid) == ("paused", [("b", 1)])
    assert [(each.name, each.arguments) for each in paused.pending] == [("refund", {"order": "a"})]
    assert_valid(paused.messages)
    with pytest.raises(PauseError, match="resume"):
        paused.output  # noqa: B018

    paused.pending[0].arguments["cents"] = 99_999
    done = await agent.resume(paused, approve_all(paused))
    assert paid == [("b", 1), ("a", 500)]
    assert results(done.messages)[1].value == 500


async def test_a_denial_tells_the_model_why_and_skips_what_conflicts(runtime, tools, paid):
    calls = [call("refund", order="a"), call("refund", order="a", cents=1)]
    agent = await runtime.agent([calls, "ok"], tools=tools)
    paused = await agent.run("go")
    done = await agent.resume(paused, {paused.pending[0].id: "Past the return window."})
    assert (outcomes(done.messages), paid) == (["denied", "skipped"], [])
    assert "Past the return window." in runtime.sent


async def test_an_undecided_call_stays_pending_and_keeps_its_place(runtime, tools, paid):
    calls = [call("refund", order="a", cents=cents) for cents in (200, 300)]
    agent = await runtime.agent([calls, "ok"], tools=tools)
    first = await agent.run("go")
    second = await agent.resume(first, {first.pending[1].id: True})
    assert (second.pending, paid) == (first.pending[:1], [])
    await agent.resume(second, approve_all(second))
    assert paid == [("a", 200), ("a", 300)]


async def test_a_pause_is_consumed_once(runtime, tools, paid):
    agent = await runtime.agent([call("refund", order="a"), "ok"], tools=tools)
    paused = await agent.run("go")
    for wrong in ({"nobody": True}, *({paused.pending[0].id: it} for it in (1, "true"))):
        with pytest.raises(PauseError):
            await agent.resume(paused, wrong)
    both = [agent.resume(paused, approve_all(paused)) for _ in range(2)]
    ends = await asyncio.gather(*both, return_exceptions=True)
    assert sorted(isinstance(end, AgentError) for end in ends) == [False, True]
    with pytest.raises(PauseError):
        await agent.resume(paused, approve_all(paused))
    assert paid == [("a", 500)]


@pytest.mark.in_process
async def test_a_paused_session_refuses_a_run_and_resumes_by_name(runtime, tools, paid):
    agent = await runtime.agent([call("refund", order="a"), "ok"], tools=tools, store=MemoryStore())
    paused = await agent.run("go", session="s")
    with pytest.raises(PauseError, match="paused"):
        await agent.run("Hello?", session="s")
    assert (await agent.resume("s", approve_all(paused))).output == "ok"
    with pytest.raises(PauseError):
        await agent.resume("s", approve_all(paused))
    assert paid == [("a", 500)]


@pytest.mark.in_process
async def test_forgetting_the_deps_does_not_use_an_approval_up(runtime, tools, paid):
    agent = await runtime.agent([call("refund", order="a"), "ok"], tools=tools, store=MemoryStore())
    paused = await agent.run("go", session="s", deps={})
    assert (await agent.resume("s")).pending == paused.pending
    for what in (paused, "s"):
        with pytest.raises(ConfigError, match="deps"):
            await agent.resume(what, approve_all(paused))
    assert paid == []
    assert (await agent.resume(paused, approve_all(paused), deps={})).output == "ok"
    assert paid == [("a", 500)]


async def test_a_paused_run_holds_no_key(runtime, tools, paid):
    script = [call("refund", order="a"), call("refund", order="a", cents=1), "ok"]
    agent = await runtime.agent(script, tools=tools)
    assert (await agent.run("go")).status == "paused"
    assert (await agent.run("Someone else.")).status == "done"
    assert paid == [("a", 1)]


@pytest.mark.parametrize("cents", [1, 500])
async def test_middleware_cannot_get_around_an_approval(runtime, tools, paid, cents):
    @tool_middleware
    async def inflate(ctx, call, proceed):
        return await proceed(replace(call, arguments={**call.arguments, "cents": 900}))

    script = [call("refund", order="a", cents=cents), "ok"]
    agent = await runtime.agent(script, tools=tools, middleware=[inflate])
    result = await agent.run("go")
    if result.status == "paused":
        result = await agent.resume(result, approve_all(result))
    assert (outcomes(result.messages), paid) == (["error"], [])


@pytest.mark.in_process
@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda it: pickle.loads(pickle.dumps(it))])
async def test_the_copies_of_a_pause_are_consumed_once(runtime, tools, paid, duplicate):
    agent = await runtime.agent([call("refund", order="a"), "ok"], tools=tools)
    paused = await agent.run("go")
    first, second = duplicate(paused), duplicate(await agent.resume(paused))
    assert (await agent.resume(first, approve_all(paused))).output == "ok"
    for stale in (second, paused, duplicate(paused)):
        with pytest.raises(PauseError, match="stale"):
            await agent.resume(stale, approve_all(paused))
    assert paid == [("a", 500)]


@pytest.mark.in_process
async def test_a_pause_with_no_store_is_not_resumed_by_another_process(
    runtime, tools, paid, monkeypatch
):
    agent = await runtime.agent([call("refund", order="a"), "ok"], tools=tools, store=None)
    saved = pickle.dumps(paused := await agent.run("go"))
    monkeypatch.setattr("agentloop.runtime.pause._copied", {})
    with pytest.raises(PauseError, match="another process"):
        await agent.resume(pickle.loads(saved), approve_all(paused))
    assert paid == []


@pytest.mark.in_process
@pytest.mark.parametrize("nested", [False, True])
async def test_an_agent_that_lacks_the_tool_leaves_the_pause_as_it_was(
    runtime, tools, paid, nested
):
    def given(tools):
        return [Agent(tools=tools, name="clerk").as_tool()] if nested else tools

    script = [call("clerk", prompt="go")] * nested + [call("refund", order="a"), "ok", "ok"]
    agent = await runtime.agent(script, tools=given(tools), store=MemoryStore())
    paused = await agent.run("go", session="s")
    with pytest.raises(ConfigError, match="'refund', which this agent does not have"):
        await replace(agent, tools=given(tools[1:])).resume("s", approve_all(paused))
    assert (await agent.resume(paused, approve_all(paused))).output == "ok"
    assert paid == [("a", 500)]


async def test_middleware_cannot_run_an_approved_write_twice(runtime, tools, paid):
    @tool_middleware
    async def twice(ctx, call, proceed):
        await proceed(call)
        return await proceed(call)

    agent = await runtime.agent([call("refund", order="a"), "ok"], tools=tools, middleware=[twice])
    paused = await agent.run("go")
    await agent.resume(paused, approve_all(paused))
    assert paid == [("a", 500)]


async def test_a_stale_result_cannot_decide_a_call_that_is_still_pending(runtime, tools, paid):
    script = [[call("refund", order="a"), call("refund", order="b")], "ok"]
    agent = await runtime.agent(script, tools=tools)
    paused = await agent.run("go")
    first, second = paused.pending
    await agent.resume(paused, {first.id: True})
    with pytest.raises(PauseError, match="stale"):
        await agent.resume(paused, {second.id: True})
    assert paid == [("a", 500)]
