"""What an answer or an edit may hold."""

from typing import TypedDict

import pytest
from pydantic import SecretStr

from agentloop import Agent, Answer, Approve, PauseError, tool
from agentloop.testing import ScriptedModel, call


class Count(TypedDict):
    n: int


async def test_an_external_tool_may_return_a_typed_dict():
    @tool(external=True)
    def count() -> Count: ...

    agent = Agent(ScriptedModel([call("count"), "Done."]), tools=[count])
    paused = await agent.run("Count.")
    done = await agent.resume(paused, {paused.pending[0].id: Answer({"n": "1"})})
    assert done.messages[-2].value == {"n": 1}


async def test_an_edit_does_not_pass_a_secrets_mask_as_its_value():
    @tool(approval=True)
    def log_in(password: SecretStr) -> str:
        return password.get_secret_value()

    agent = Agent(ScriptedModel([call("log_in", password="a"), "Done."]), tools=[log_in])
    paused = await agent.run("Log in.")
    with pytest.raises(PauseError, match="plain value"):
        await agent.resume(paused, {paused.pending[0].id: Approve(password=SecretStr("b"))})
    done = await agent.resume(paused, {paused.pending[0].id: Approve(password="b")})
    assert done.messages[-2].value == "b"
