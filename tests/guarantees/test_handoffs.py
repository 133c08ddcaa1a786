"""An agent that is handed a conversation has it, under the limits of the run."""

import pytest

from agentloop import Agent, ConfigError, MaxStepsError, MemoryStore, handoff, tool, tool_middleware
from agentloop.testing import ScriptedModel, call
from tests.histories import approve_all, assert_valid, outcomes

TO_BILLING, TO_TRIAGE = call("transfer_to_billing"), call("transfer_to_triage")
look = tool(lambda: "seen", name="look", read_only=True)


@pytest.mark.parametrize("stored", [False, True])
async def test_it_lasts_until_it_is_handed_back(runtime, stored):
    billing = Agent(name="billing", instructions="You bill.", tools=[handoff("triage")])
    script = [[call("look"), TO_BILLING, call("look")], "Paid.", "Still me.", TO_TRIAGE, "Back."]
    options = {"name": "triage", "store": MemoryStore() if stored else None}
    triage = await runtime.agent(script, tools=[look, billing.as_handoff()], **options)

    async def after(result):
        where = {"session": result.session} if stored else {"history": result.messages}
        return await triage.run("And?", **where)

    first = await triage.run("go", session="s" if stored else None)
    assert (first.agent, outcomes(first.messages)) == ("billing", ["ok", "ok", "skipped"])
    second = await after(first)
    assert (second.agent, second.output) == ("billing", "Still me.")
    assert "You bill." in runtime.sent
    assert (await after(second)).agent == "triage"
    assert "You bill." not in runtime.sent


async def test_the_new_agent_has_its_own_output_type_and_may_have_no_tools(runtime):
    billing = Agent(name="billing", output=list[int]).as_handoff()
    triage = await runtime.agent([TO_BILLING, "[1, 2]"], tools=[billing])
    assert (await triage.run("go")).output == [1, 2]


async def test_it_has_only_its_own_tools_and_can_pause(runtime):
    pay = tool(lambda: "paid", name="pay", approval=True)
    tools = [look, Agent(name="billing", tools=[pay]).as_handoff()]
    triage = await runtime.agent([TO_BILLING, call("look"), call("pay"), "ok"], tools=tools)
    paused = await triage.run("go")
    done = await triage.resume(paused, approve_all(paused))
    assert (paused.agent, outcomes(done.messages)) == ("billing", ["ok", "invalid", "ok"])


async def test_a_hand_off_that_is_denied_changes_nothing(runtime):
    tools = [look, Agent(name="billing").as_handoff(approval=True)]
    triage = await runtime.agent([[TO_BILLING, call("look")], "ok"], name="triage", tools=tools)
    paused = await triage.run("go")
    done = await triage.resume(paused, {paused.pending[0].id: False})
    assert (done.agent, outcomes(done.messages)) == ("triage", ["denied", "ok"])


async def test_two_agents_that_pass_it_back_and_forth_are_stopped(runtime):
    tools = [Agent(name="billing", tools=[handoff("triage")]).as_handoff()]
    script = [TO_BILLING, TO_TRIAGE] * 9
    triage = await runtime.agent(script, name="triage", tools=tools, max_steps=5)
    with pytest.raises(MaxStepsError) as caught:
        await triage.run("go")
    assert len(runtime.provider.requests) == 5
    assert_valid(caught.value.messages)


async def test_a_hand_off_inside_a_sub_agent_stays_inside(runtime):
    desk = Agent(name="desk", tools=[Agent(name="billing").as_handoff()]).as_tool()
    script = [call("desk", prompt="Ask."), TO_BILLING, "Paid.", "ok"]
    result = await (await runtime.agent(script, name="boss", tools=[desk])).run("go")
    assert (result.agent, result.messages[2].text) == ("boss", "Paid.")


async def test_a_bad_hand_off_is_refused_before_anything_is_asked_or_decided():
    model, store = ScriptedModel([TO_BILLING, call("pay")]), MemoryStore()
    with pytest.raises(ConfigError, match="hands over to 'nobody'"):
        await Agent(model, tools=[handoff("nobody")]).run("go")
    with pytest.raises(ConfigError, match="by name"):
        Agent().as_handoff()
    assert not model.requests

    billing = Agent(name="billing", tools=[tool(lambda: 1, name="pay", approval=True)])
    triage = Agent(model, tools=[billing.as_handoff()], store=store)
    paused = await triage.run("go", session="s")
    with pytest.raises(ConfigError, match="cannot reach"):
        await Agent(model, store=store).resume("s", approve_all(paused))
    assert (await triage.read("s")).pending == paused.pending


async def test_a_guard_on_the_first_agent_covers_those_that_it_hands_over_to(runtime):
    seen = []

    def guard(label):
        async def note(ctx, call, proceed):
            seen.append((label, call.name))
            return await proceed(call)

        return tool_middleware(note)

    shared, pay = guard("shared"), tool(lambda: "paid", name="pay")
    billing = Agent(name="billing", tools=[pay], middleware=[guard("own"), shared])
    script = [call("transfer_to_billing"), call("pay"), "ok"]
    options = {"tools": [billing.as_handoff()], "middleware": [guard("first"), shared]}
    await (await runtime.agent(script, **options)).run("go")
    assert [label for label, name in seen if name == "pay"] == ["first", "shared", "own"]
