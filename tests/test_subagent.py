import asyncio
import threading
import time

import pytest

from agentloop import Agent, Budget, BudgetError, ConfigError, Context, Pool, Usage, events, tool
from agentloop.testing import HttpError, Reply, ScriptedModel, Stall, call
from tests.histories import approve_all, assert_valid, outcomes, results, until


def does(*calls, **options):
    """An agent that makes some calls, and answers with their results."""
    model = ScriptedModel(lambda r: " ".join(r.results) if r.turns else list(calls))
    return Agent(model, **options)


def boss_of(helper, times=1, **options):
    return does(*[call(helper.name, prompt="Help.")] * times, tools=[helper.as_tool()], **options)


async def test_its_events_reach_the_parents_stream_marked_with_its_name():
    def who(ctx: Context) -> str:
        return ctx.deps

    boss = boss_of(does(call("who"), tools=[who], name="helper"))
    async with boss.stream("go", deps="ann") as stream:
        texts = [
            (e.agent, e.parent, e.text) async for e in stream if isinstance(e, events.TextDelta)
        ]
    assert texts == [("helper", ("call_1_1",), "ann"), ("", (), "ann")]
    assert len(stream.result.usage.calls) == 4
    assert len(stream.result.messages) == 4


async def test_it_spends_the_parents_budget():
    model = ScriptedModel(lambda _: Reply(calls=[call("look")], usage=Usage(400, 0)))
    helper = Agent(model, tools=[tool(lambda: 1, name="look")], name="helper")
    with pytest.raises(BudgetError) as caught:
        await boss_of(helper, budget=Budget(tokens=1000)).run("go")
    assert len(model.requests) <= 3
    assert_valid(caught.value.messages)


async def test_its_approvals_pause_and_resume_the_parent_two_levels_up(tmp_path):
    ran = []

    def boss():
        pay = tool(
            lambda what: ran.append(what) or what, name="pay", approval=lambda what: what == "b"
        )
        helper = does(call("pay", what="a"), call("pay", what="b"), tools=[pay], name="helper")
        return boss_of(boss_of(helper, name="middle"), store=tmp_path / "s.db")

    paused = await boss().run("go", session="s")
    assert ([each.arguments for each in paused.pending], ran) == ([{"what": "b"}], ["a"])
    assert_valid(paused.messages)
    assert (await boss().resume("s", approve_all(paused))).output == "a b"
    assert ran == ["a", "b"]


async def test_parents_and_children_share_keys_pools_and_slots_without_deadlock():
    now = most = 0

    @tool(read_only=True, resource_key=lambda: "ledger", pool=Pool(2), timeout=10)
    async def look() -> str:
        nonlocal now, most
        now += 1
        most = max(most, now)
        await asyncio.sleep(0.001)
        now -= 1
        return "x"

    helper = does(call("look"), call("look"), tools=[look], name="helper")
    assert (await boss_of(helper, 3, max_concurrency=1).run("go")).output == "x x x x x x"
    assert most == 1


async def test_with_no_model_it_uses_its_parents_and_may_have_a_typed_answer():
    model = ScriptedModel([call("count", prompt="How many?"), "[1, 2]", "Two."])
    result = await Agent(model, tools=[Agent(output=list[int], name="count").as_tool()]).run("go")
    assert results(result.messages)[0].value == [1, 2]


async def test_its_failure_is_an_error_result_that_names_the_writes_it_made():
    model = ScriptedModel([call("send"), HttpError(400, "private detail")])
    helper = Agent(model, tools=[tool(lambda: 1, name="send")], name="helper")
    result = await boss_of(helper).run("go")
    assert outcomes(result.messages) == ["error"]
    assert "RequestError" in result.output
    assert "send" in result.output
    assert "private detail" not in result.output


async def test_repeating_a_childs_write_of_unknown_outcome_needs_approval():
    hang = tool(asyncio.Event().wait, name="hang", timeout=0.01)
    helper = does(call("hang"), tools=[hang], name="helper")
    first = await boss_of(helper).run("go")
    again = await Agent(ScriptedModel([call("hang")]), tools=[hang]).run(
        "go", history=first.messages
    )
    assert again.status == "paused"


async def test_one_that_times_out_has_stopped_and_its_running_write_still_blocks():
    release, ran = threading.Event(), []
    ship = tool(lambda: ran.append("ship"), name="ship")
    hang = tool(lambda: release.wait(), name="hang")
    helper = does(call("ship"), call("hang"), name="helper", tools=[ship, hang])
    model = ScriptedModel([call("helper", prompt="Ship."), call("undo"), "done"])
    undo = tool(lambda: ran.append("undo"), name="undo", timeout=0.05)
    tasks = asyncio.all_tasks()
    result = await Agent(model, tools=[helper.as_tool(timeout=1), undo]).run("go")
    release.set()
    assert (outcomes(result.messages), ran) == (["unknown", "skipped"], ["ship"])
    assert "ship({}): ok\nhang({}): unknown" in results(result.messages)[0].text
    assert asyncio.all_tasks() == tasks


async def test_a_cancel_leaves_word_of_the_writes_it_made():
    model = ScriptedModel([call("ship"), Stall()])
    helper = Agent(model, tools=[tool(lambda: 1, name="ship")], name="helper")
    async with boss_of(helper).stream("go") as stream:
        await until(lambda: len(model.requests) == 2)
    assert "ship({}): ok" in results(stream.messages)[0].text


async def test_an_unpriced_one_does_not_switch_a_dollar_budget_off():
    helper = Agent(ScriptedModel(lambda _: "ok"), name="helper")
    model = ScriptedModel(
        lambda _: Reply(calls=[call("helper", prompt="?")], usage=Usage(1, price=1))
    )
    with pytest.raises(ConfigError, match="no known price"):
        await Agent(model, tools=[helper.as_tool()], budget={"dollars": 3}).run("go")
    assert len(model.requests) == 1


async def test_its_own_budget_is_not_charged_for_a_pause():
    pay = tool(lambda: "paid", name="pay", approval=True)
    boss = boss_of(does(call("pay"), tools=[pay], name="helper", budget={"seconds": 60}))
    paused = await boss.run("go")
    paused.pause.log.clock = lambda: time.time() + 3600
    assert (await boss.resume(paused, approve_all(paused))).output == "paid"


def test_it_takes_no_pool():
    with pytest.raises(ConfigError, match="Give the pool to the tools"):
        Agent().as_tool(pool=Pool(1))
