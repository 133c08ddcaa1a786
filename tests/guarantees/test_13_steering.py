"""What the user said or saw is kept."""

import asyncio

import pytest

from agentloop import Agent, MemoryStore, NoRunError, tool
from agentloop.code import code_tool
from agentloop.events import ApprovalAsked, Received, TextDelta, ToolStarted
from agentloop.testing import Reply, Stall, call
from tests.histories import assert_valid, outcomes, results


class Desk:
    """`wait` lasts until the message "Stop!", which is sent when it starts, has been logged."""

    def __init__(self):
        self.paid, self.gate = [], asyncio.Event()
        self.wait = tool(self.gate.wait, name="wait")
        self.pay = tool(lambda: self.paid.append(1), name="pay")

    async def steer(self, agent):
        async with agent.stream("go") as stream:
            async for event in stream:
                if isinstance(event, ToolStarted) and event.call.name == "wait":
                    await asyncio.to_thread(stream.send, "Stop!")
                elif isinstance(event, Received):
                    self.gate.set()
        return stream


async def test_a_message_overtakes_writes_but_not_reads_and_reaches_the_next_step(runtime):
    desk, look = Desk(), tool(lambda: "seen", name="look", read_only=True)
    script = [[call("wait"), call("pay"), call("look")], "ok"]
    stream = await desk.steer(await runtime.agent(script, tools=[desk.wait, desk.pay, look]))
    assert (desk.paid, outcomes(stream.messages)) == ([], ["ok", "skipped", "ok"])
    assert runtime.sent.index("sent a new message") < runtime.sent.index("Stop!")
    with pytest.raises(NoRunError):
        stream.send("Late.")


async def test_it_overtakes_the_writes_of_a_sub_agent(runtime):
    desk = Desk()
    clerk = Agent(name="clerk", tools=[desk.wait, desk.pay]).as_tool()
    script = [call("clerk", prompt="Pay."), [call("wait"), call("pay")], "Not paid.", "ok"]
    stream = await desk.steer(await runtime.agent(script, tools=[clerk]))
    assert (desk.paid, [m.text for m in stream.messages[-3:]]) == ([], ["Not paid.", "Stop!", "ok"])


async def test_it_overtakes_the_writes_of_a_script(runtime):
    desk = Desk()
    script = [call("run_code", code="await wait()\nawait pay()"), "ok"]
    stream = await desk.steer(await runtime.agent(script, tools=[code_tool([desk.wait, desk.pay])]))
    assert desk.paid == []
    assert "sent a new message" in results(stream.messages)[0].text


@pytest.mark.in_process  # it needs deltas
async def test_a_model_that_was_just_answering_is_asked_again(runtime):
    gate = asyncio.Event()
    agent = await runtime.agent([Reply("It is blue, I think.", hold=gate), "C'est bleu."])
    async with agent.stream("go") as stream:
        async for event in stream:
            if isinstance(event, TextDelta) and not gate.is_set():
                stream.send("In French.")
                gate.set()
    said = [message.text for message in stream.result.messages]
    assert said == ["go", "It is blue, I think.", "In French.", "C'est bleu."]


async def test_a_call_that_waits_for_approval_is_overtaken_and_the_run_does_not_pause(runtime):
    gate = asyncio.Event()
    wait = tool(gate.wait, name="wait", parallel_safe=True)
    pay = tool(lambda: None, name="pay", approval=True, parallel_safe=True)
    agent = await runtime.agent([[call("wait"), call("pay")], "ok"], tools=[wait, pay])
    async with agent.stream("go") as stream:
        async for event in stream:
            if isinstance(event, ApprovalAsked):
                stream.send("Stop!")
            elif isinstance(event, Received):
                gate.set()
    assert (stream.result.output, outcomes(stream.messages)[1]) == ("ok", "skipped")


@pytest.mark.in_process  # it needs deltas
async def test_text_that_was_shown_survives_a_cancel(runtime):
    script = [Stall(after="The total is about forty, or"), "Forty."]
    agent = await runtime.agent(script, store=MemoryStore())
    async with agent.stream("go", session="s") as stream:
        async for event in stream:
            if isinstance(event, TextDelta):
                break
    assert stream.messages[1].text.startswith(event.text)
    assert_valid((await agent.run("Exactly?", session="s")).messages)
    assert runtime.sent.index(event.text) < runtime.sent.index("cut short")
