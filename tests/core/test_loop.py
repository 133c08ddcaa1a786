import asyncio
import gc
import weakref

import pytest

from agentloop import (
    Agent,
    Budget,
    BudgetError,
    ConfigError,
    MaxStepsError,
    OutputError,
    TruncatedError,
    Usage,
    messages_from_json,
    messages_to_json,
    tool,
)
from agentloop.testing import Call, Reply, ScriptedModel, Stall, call
from tests.histories import approve_all, assert_valid, outcomes

look = tool(lambda: "seen", name="look", read_only=True)
PRICED = Usage(1000, 100, provider="anthropic", model="claude-haiku-4-5")


def forever(usage=None):
    return ScriptedModel(lambda _: Reply(calls=[call("look")], usage=usage))


async def test_max_steps_raises_with_a_history_to_go_on_from():
    model = forever()
    with pytest.raises(MaxStepsError) as caught:
        await Agent(model, tools=[look], max_steps=3).run("go")
    assert len(model.requests) == 3
    assert outcomes(caught.value.messages) == ["ok"] * 3


async def test_usage_adds_up_across_steps_and_a_pause():
    guarded = tool(look, approval=True)
    model = ScriptedModel([Reply(calls=[call("look")], usage=PRICED), Reply("ok", usage=PRICED)])
    agent = Agent(model, tools=[guarded])
    paused = await agent.run("go")
    usage = (await agent.resume(paused, approve_all(paused))).usage
    assert (usage.input_tokens, usage.output_tokens) == (2000, 200)
    assert usage.cost == pytest.approx(2 * (1000 * 1e-6 + 100 * 5e-6))


def test_the_cost_is_unknown_if_any_call_has_no_price():
    assert Usage.total([PRICED, Usage(1, 1, provider="openai", model="home-made")]).cost is None


@pytest.mark.parametrize("budget", [Budget(tokens=2000), {"dollars": 0.002}])
async def test_a_spent_budget_stops_the_next_model_call(budget):
    model = forever(PRICED)
    with pytest.raises(BudgetError) as caught:
        await Agent(model, tools=[look], budget=budget).run("go")
    assert len(model.requests) == 2
    assert_valid(caught.value.messages)


async def test_a_dollar_budget_on_a_model_with_no_price_is_an_error():
    with pytest.raises(ConfigError, match="no known price"):
        await Agent(ScriptedModel(["ok"]), budget=Budget(dollars=1)).run("go")


@pytest.mark.parametrize(("step", "expected"), [(Stall(), []), (call("hang"), ["unknown"])])
async def test_a_budget_in_seconds_interrupts_a_model_or_a_tool(step, expected):
    hang = tool(asyncio.Event().wait, name="hang")
    with pytest.raises(BudgetError) as caught:
        await Agent(ScriptedModel([step]), tools=[hang], budget=Budget(seconds=0.3)).run("go")
    assert outcomes(caught.value.messages) == expected


async def test_time_spent_paused_is_not_charged():
    model = ScriptedModel([call("look"), "ok"])
    agent = Agent(model, tools=[tool(look, approval=True)], budget=Budget(seconds=60))
    paused = await agent.run("go")
    clock = paused.pause.log.clock
    paused.pause.log.clock = lambda: clock() + 86_400
    assert (await agent.resume(paused, approve_all(paused))).output == "ok"


async def test_a_reply_that_the_provider_paused_is_sent_back_as_it_is():
    model = ScriptedModel([Reply("Searching.", stop="pause"), "Found."])
    assert (await Agent(model).run("go")).output == "Found."
    assert model.requests[1].messages[-1].text == "Searching."


async def test_malformed_replies_run_nothing_and_are_corrected_three_times():
    model = ScriptedModel(lambda _: Reply("oops", [call("write")], stop="malformed"))
    ran = []
    with pytest.raises(OutputError) as caught:
        await Agent(model, tools=[tool(lambda: ran.append(1), name="write")]).run("go")
    assert (len(model.requests), ran, caught.value.partial) == (4, [], "oops")
    assert_valid(caught.value.messages)


async def test_a_reply_with_too_many_calls_is_refused():
    with pytest.raises(TruncatedError, match="more than 2000 calls"):
        await Agent(ScriptedModel([[call("look")] * 2001]), tools=[look]).run("go")


async def test_a_forced_tool_choice_applies_to_the_first_step_only():
    model = ScriptedModel([call("look"), "ok"])
    await Agent(model, tools=[look], settings={"tool_choice": "look"}).run("go")
    assert [request.settings.tool_choice for request in model.requests] == ["look", None]


@pytest.mark.parametrize("mode", ["native", "react"])
@pytest.mark.parametrize("model", ["openai:home-made", "openai:gpt-4o,anthropic:home-made"])
async def test_a_dollar_budget_refuses_an_unpriced_model_before_anything_is_spent(
    serve, model, mode
):
    provider = serve(["ok"])
    with pytest.raises(ConfigError, match="home-made has no known price"):
        await Agent(model, mode=mode, budget={"dollars": 1}).run("go")
    assert provider.requests == []


@pytest.mark.parametrize(("depth", "outcome"), [(64, "ok"), (65, "invalid"), (5000, "invalid")])
async def test_arguments_nested_too_deep_are_refused_and_the_history_stays_usable(depth, outcome):
    arguments = '{"data":' * depth + "1" + "}" * depth
    model = ScriptedModel([Call("take", arguments), "done"])
    result = await Agent(model, tools=[tool(lambda data: 1, name="take")]).run("go")
    assert outcomes(result.messages) == [outcome]
    assert messages_from_json(messages_to_json(result.messages)) == result.messages


async def test_a_number_beyond_any_float_is_refused():
    model = ScriptedModel([Call("take", '{"data": [-1e999]}'), "done"])
    result = await Agent(model, tools=[tool(lambda data: 1, name="take")]).run("go")
    assert outcomes(result.messages) == ["invalid"]


@pytest.mark.parametrize("model", ["openai:gpt-4.1", "anthropic:claude-haiku-4-5", "openai-chat:m"])
@pytest.mark.parametrize("mode", ["native", "react"])
async def test_a_finished_run_is_freed_without_the_cycle_collector(serve, model, mode):
    class Deps:
        pass

    serve([call("look") if mode == "native" else "Action: look\nObservation:", "done"] * 2)
    agent = Agent(model, tools=[look], mode=mode)
    await agent.run("go")  # imports leave cycles of their own
    deps = Deps()
    watched = weakref.ref(deps)
    gc.disable()
    try:
        await agent.run("go", deps=deps)
        del deps
        await asyncio.sleep(0)  # the event loop still holds the handle that woke this task
        assert watched() is None
    finally:
        gc.enable()


@pytest.mark.skipif(not gc.get_threshold()[2], reason="this Python's collector is incremental")
async def test_full_collections_are_spaced_out_only_while_many_runs_are_live():
    before, seen, everyone = gc.get_threshold(), set(), asyncio.Barrier(130)

    async def script(request):
        await everyone.wait()
        seen.add(gc.get_threshold())
        await everyone.wait()
        return "done" if request.last_user != "0" else Reply("half", stop="length")

    agent = Agent(ScriptedModel(script))
    ends = await asyncio.gather(*[agent.run(str(n)) for n in range(130)], return_exceptions=True)
    assert isinstance(ends[0], TruncatedError)
    assert seen == {(*before[:2], before[2] + 16)} and gc.get_threshold() == before
