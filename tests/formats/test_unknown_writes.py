"""A write that 0.1.0 stored as unknown is still known when the model repeats it."""

from pathlib import Path

import pytest

from agentloop import Agent, messages_from_json
from agentloop.testing import ScriptedModel, call
from tests.formats import unknown

SAMPLE = Path(__file__).with_name("format_1_unknown") / "history.json"


@pytest.mark.parametrize("write", unknown.WRITES.values(), ids=unknown.WRITES)
async def test_a_repeat_needs_approval_until_it_has_succeeded(write):
    script = [write, write, "Done.", write, "Done again."]
    agent = Agent(ScriptedModel(script), tools=unknown.tools((made := []).append))
    paused = await agent.run("Try again.", history=messages_from_json(SAMPLE.read_bytes()))
    assert (paused.status, made) == ("paused", [])
    done = await agent.resume(paused, {paused.pending[0].id: True})
    assert (done.messages[-2].outcome, len(made)) == ("skipped", 1)
    assert (await agent.run("Once more.", history=done.messages)).output == "Done again."


async def test_an_idempotent_repeat_keeps_its_key():
    history = messages_from_json(SAMPLE.read_bytes())
    agent = Agent(
        ScriptedModel([unknown.IDEMPOTENT, "Done."]), tools=unknown.tools((keys := []).append)
    )
    await agent.run("Try again.", history=history)
    assert keys == [*history[-2].unknown_writes.values()]


async def test_a_write_of_today_is_not_taken_for_one_that_only_format_1_confused_it_with():
    script = [call("update", id=1), call("update", id=1, note=None), "I cannot tell."]
    agent = Agent(ScriptedModel(script), tools=unknown.tools(unknown.lose_connection))
    assert (await agent.run("Clear the note.")).status == "done"
