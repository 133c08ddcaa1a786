"""Whoever was asked for an external write may have made it, though no result came."""

import asyncio

import pytest

from agentloop import Agent, Answer, MemoryStore, tool
from agentloop.testing import ScriptedModel, call


@pytest.mark.parametrize("read_only", [False, True])
async def test_an_external_write_that_is_pending_at_a_cancel_is_not_asked_for_again(read_only):
    @tool(external=True, read_only=read_only, resource_key="parcel")
    def ship() -> str: ...

    @tool(read_only=True, resource_key="stock")
    async def wait() -> None:
        await asyncio.Event().wait()

    script = [[call("ship"), call("wait")], call("ship"), "Sent.", call("ship")]
    agent = Agent(ScriptedModel(script), tools=[ship, wait], store=MemoryStore())
    async with agent.follow(await agent.start("Ship it.", session="s")) as events:
        await anext(event async for event in events if event.type == "answer_asked")
    await agent.cancel("s")

    paused = await agent.resume("s")
    assert paused.messages[2].outcome == ("cancelled" if read_only else "unknown")
    if not read_only:
        assert (paused.pending[0].kind, paused.pending[0].repeat) == ("approval", True)
        paused = await agent.resume("s", {paused.pending[0].id: True})
    await agent.resume("s", {paused.pending[0].id: Answer("Shipped.")})
    assert (await agent.run("And again.", session="s")).pending[0].kind == "external"
