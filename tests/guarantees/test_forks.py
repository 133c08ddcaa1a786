"""A fork has a conversation as it was, and nothing that is open in it."""

import pytest

from agentloop import ConfigError, MemoryStore, StoreError, tool
from agentloop.testing import call
from tests.histories import assert_valid


async def test_it_has_the_runs_before_the_one_named_and_no_pending_call(runtime):
    tools = [tool(lambda: 1, name="pay", approval=True)]
    script = ["One.", call("pay"), "Two.", "Three."]
    agent = await runtime.agent(script, tools=tools, store=MemoryStore())
    await agent.run("1", session="s")
    await agent.run("2", session="s")
    await agent.fork("s", "edited", before_run=2)
    edited = await agent.run("2b", session="edited")
    assert [message.text for message in edited.messages] == ["1", "One.", "2b", "Two."]
    await agent.fork("s", "copy")
    assert (await agent.read("copy")).pending == []
    assert_valid((await agent.run("3", session="copy")).messages)
    assert (await agent.read("s")).status == "paused"
    with pytest.raises(StoreError, match="already"):
        await agent.fork("s", "copy")
    with pytest.raises(ConfigError, match="has 2 runs"):
        await agent.fork("s", "other", before_run=0)


async def test_it_keeps_the_whole_history_of_a_run_that_had_no_prompt(runtime):
    script = [call("look"), "One.", "Again.", "Two."]
    agent = await runtime.agent(script, tools=[tool(lambda: 1, name="look")], store=MemoryStore())
    history = (await agent.run("1")).messages[:-1]
    await agent.run(history=history, session="s")
    await agent.fork("s", "copy", before_run=1)
    assert (await agent.run("2", session="copy")).messages[:3] == history
