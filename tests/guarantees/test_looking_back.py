"""Traces, `show` and replay tell of hand-offs, questions, edits, messages, stops and forks."""

import asyncio
from dataclasses import replace

import pytest

from agentloop import Agent, Answer, Approve, MemoryStore, tool
from agentloop.events import TextDelta
from agentloop.stores.sessions import read_log
from agentloop.testing import MismatchError, Stall, call, replay_async
from agentloop.timeline import Timeline, words

pytestmark = pytest.mark.in_process  # they read a store


@tool(external=True)
def ask(question: str) -> str: ...


@tool(approval=True)
def refund(cents: int) -> int:
    return cents


async def timeline(store, session):
    return Timeline.of((await read_log(store, session)).entries)


async def test_a_whole_conversation(runtime, spans):
    store, billing = MemoryStore(), Agent(name="billing", tools=[ask, refund])
    calls = [call("ask", question="Which?"), call("refund", cents=5000)]
    script = [call("transfer_to_billing"), calls, Stall(after="It will take"), "Two days."]
    agent = await runtime.agent(script, name="triage", tools=[billing.as_handoff()], store=store)
    asked, pay = (await agent.run("go", session="s")).pending
    notes = [words.note(row) for row in (await timeline(store, "s")).rows[-2:]]
    assert notes == ["needs an answer", "needs approval"]
    decisions = {asked.id: Answer("Blue."), pay.id: Approve(cents=3000)}
    async with agent.resume_stream("s", decisions) as stream:
        async for event in stream:
            if isinstance(event, TextDelta):
                stream.send("Briefly.")
                await asyncio.sleep(0)
                break
    await agent.resume("s")

    rows = [row for row in (await timeline(store, "s")).rows if row.kind != "gap"]
    assert [row.label for row in rows] == [
        *("user", "model", "transfer_to_billing", "harness", "billing", "ask", "refund"),
        *("user, during the run", "model (cut short)", "billing"),
    ]
    assert (rows[5].text, rows[6].call.arguments) == ("Blue.", {"cents": 3000})
    assert "for its answer" in words.note(rows[5])
    assert 'edited from {"cents":5000}' in words.note(rows[6])

    agents = [span.attributes["gen_ai.agent.name"] for span in spans.named("chat")]
    assert agents == ["triage", "billing", "billing", "billing"]
    questions = [span.attributes for span in spans.named("execute_tool ask")]
    assert [each["agentloop.outcome"] for each in questions] == ["awaiting_answer", "ok"]
    assert {each["gen_ai.agent.name"] for each in questions} == {"billing"}
    happened = [event.name for span in spans.named("invoke_agent") for event in span.events]
    assert happened == ["agentloop.handoff", "agentloop.received", "agentloop.cut_short"]

    assert (await replay_async(agent, "s")).output == "Two days."
    local = replace(billing, tools=[tool(ask, external=False), refund])
    with pytest.raises(MismatchError, match="no longer needs an answer"):
        await replay_async(replace(agent, tools=[local.as_handoff()]), "s")


async def test_a_fork_from_before_the_first_run(runtime):
    store = MemoryStore()
    agent = await runtime.agent(["One.", "Two.", "Other."], store=store)
    await agent.run("2", history=(await agent.run("1")).messages, session="s")
    await agent.fork("s", "f", before_run=1)
    assert (await timeline(store, "f")).status == "forked"
    await agent.run("2b", session="f")
    said = [row.text for row in (await timeline(store, "f")).rows]
    assert said == ["1", "One.", "Forked from the session s.", "2b", "Other."]
    assert (await replay_async(agent, "f")).output == "Other."


async def test_a_replay_notices_that_a_limit_has_moved(runtime):
    options = {"tools": [tool(lambda: 1, name="look")], "store": MemoryStore()}
    agent = await runtime.agent(
        [call("look"), "So far."], max_steps=1, at_limit="answer", **options
    )
    await agent.run("go", session="s")
    assert (await replay_async(agent, "s")).output == "So far."
    with pytest.raises(MismatchError, match="no longer reaches its limit"):
        await replay_async(replace(agent, max_steps=9), "s")
