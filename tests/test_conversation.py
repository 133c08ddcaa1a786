"""Answers, edits, messages, hand-offs and forks, each at its simplest."""

import asyncio

import pytest

from agentloop import (
    Agent,
    Answer,
    Approve,
    ConfigError,
    Context,
    MaxStepsError,
    MemoryStore,
    NoRunError,
    PauseError,
    handoff,
    tool,
)
from agentloop.events import TextDelta, ToolProgress, ToolStarted
from agentloop.testing import ScriptedModel, Stall, call
from tests.histories import assert_valid, outcomes, results


@tool(external=True)
def ask(question: str) -> str: ...


async def test_a_question_and_an_edited_approval():
    paid = []
    refund = tool(lambda cents: paid.append(cents), name="refund", approval=True)
    script = [[call("ask", question="Which?"), call("refund", cents=5000)], "ok"]
    agent = Agent(ScriptedModel(script), tools=[ask, refund], store=MemoryStore())
    asked, pay = (await agent.run("go", session="s")).pending
    assert (asked.kind, pay.kind) == ("external", "approval")
    for bad in ({asked.id: Answer(5)}, {asked.id: "Blue."}, {pay.id: Approve(cent=1)}):
        with pytest.raises(PauseError):
            await agent.resume("s", bad)
    session = await agent.read("s")
    assert (session.status, session.pending, results(session.messages)) == (
        "paused",
        [asked, pay],
        [],
    )
    done = await agent.resume("s", {asked.id: Answer("Blue."), pay.id: Approve(cents=3000)})
    assert (paid, results(done.messages)[0].value) == ([3000], "Blue.")
    assert '"cents":3000' in results(done.messages)[1].text


async def test_a_message_overtakes_a_write_and_reaches_the_next_step():
    gate, paid = asyncio.Event(), []
    tools = [tool(gate.wait, name="wait"), tool(lambda: paid.append(1), name="pay")]
    model = ScriptedModel([[call("wait"), call("pay")], "ok"])
    async with Agent(model, tools=tools).stream("go") as stream:
        async for event in stream:
            if isinstance(event, ToolStarted):
                stream.send("Stop!")
                gate.set()
    assert (paid, outcomes(stream.messages)) == ([], ["ok", "skipped"])
    assert model.requests[1].messages[-1].text == "Stop!"
    with pytest.raises(NoRunError):
        stream.send("Late.")


async def test_text_that_was_shown_survives_a_cancel():
    async with Agent(ScriptedModel([Stall(after="The total is")])).stream("go") as stream:
        async for event in stream:
            if isinstance(event, TextDelta):
                break
    assert stream.messages[1].text.startswith(event.text)
    assert "cut short" in stream.messages[2].text


async def test_a_hand_off_lasts_and_can_be_handed_back():
    look = tool(lambda: "seen", name="look", read_only=True)
    turn = [call("look"), call("transfer_to_billing"), call("look")]
    model = ScriptedModel([turn, "Paid.", "Still me.", call("transfer_to_triage"), "Back."])
    billing = Agent(name="billing", instructions="Bill.", tools=[handoff("triage")])
    triage = Agent(model, name="triage", tools=[look, billing.as_handoff()])
    first = await triage.run("go")
    assert (first.agent, outcomes(first.messages)) == ("billing", ["ok", "ok", "skipped"])
    second = await triage.run("And?", history=first.messages)
    assert (second.agent, model.requests[2].instructions) == ("billing", "Bill.")
    assert (await triage.run("Else.", history=second.messages)).agent == "triage"
    with pytest.raises(ConfigError, match="hands over to 'triage'"):
        await billing.run("go", model=model)


async def test_the_last_step_asks_for_an_answer_and_runs_no_call():
    ran = []
    look = tool(lambda: ran.append(1), name="look", read_only=True)
    options = {"tools": [look], "max_steps": 1, "at_limit": "answer"}
    result = await Agent(ScriptedModel([call("look"), "So far."]), **options).run("go")
    assert (result.output, result.limit) == ("So far.", "max_steps")
    with pytest.raises(MaxStepsError):
        await Agent(ScriptedModel([call("look")] * 5), **options).run("go")
    assert ran == [1, 1]


async def test_enabled_progress_and_deps_type():
    def sign_in(ctx: Context) -> None:
        ctx.progress("half")
        ctx.deps["in"] = True

    pay = tool(lambda: "paid", name="pay", enabled=lambda ctx: ctx.deps.get("in"))
    model = ScriptedModel([[call("sign_in"), call("pay")], call("pay"), "ok"])
    agent = Agent(model, tools=[sign_in, pay], deps_type=dict)
    with pytest.raises(ConfigError, match="deps= of the type dict"):
        await agent.run("go")
    async with agent.stream("go", deps={}) as stream:
        progress = [event.value async for event in stream if isinstance(event, ToolProgress)]
    assert (progress, outcomes(stream.messages)) == (["half"], ["ok", "invalid", "ok"])


async def test_a_fork_has_the_conversation_before_a_run_and_no_pending_call():
    model = ScriptedModel(["One.", call("ask", question="?"), "Two.", "Three."])
    agent = Agent(model, tools=[ask], store=MemoryStore())
    await agent.run("1", session="s")
    await agent.run("2", session="s")
    await agent.fork("s", "edited", before_run=2)
    edited = await agent.run("2b", session="edited")
    assert [message.text for message in edited.messages] == ["1", "One.", "2b", "Two."]
    await agent.fork("s", "copy")
    assert (await agent.read("copy")).pending == []
    assert_valid((await agent.run("3", session="copy")).messages)
    assert (await agent.read("s")).status == "paused"
