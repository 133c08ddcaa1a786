"""Nothing leaks."""

import pytest

from agentloop import AuthError, ToolError, tool
from agentloop.testing import HttpError, call


async def test_the_model_sees_a_tool_errors_message_but_only_the_type_of_others(runtime, caplog):
    @tool(read_only=True)
    def look(ours: bool) -> None:
        raise ToolError("Try another id.") if ours else KeyError("account 5501")

    calls = [call("look", ours=True), call("look", ours=False)]
    await (await runtime.agent([calls, "ok"], tools=[look])).run("go")
    assert "Try another id." in runtime.sent
    assert "KeyError" in runtime.sent
    assert "account 5501" not in runtime.sent
    assert "account 5501" in caplog.text


@pytest.mark.in_process
async def test_no_key_reaches_a_store_an_error_or_a_log(runtime, tmp_path, caplog):
    echo = HttpError(
        401,
        "Incorrect API key: fake-openai-key"
        if "openai" in runtime.model
        else "Incorrect API key: fake-anthropic-key",
    )
    agent = await runtime.agent(["ok", echo], store=tmp_path / "s.db")
    await agent.run("go", session="s")
    with pytest.raises(AuthError) as caught:
        await agent.run("go", session="s")
    stored = b"".join(file.read_bytes() for file in tmp_path.glob("s.db*") if file.is_file())
    assert b"run_started" in stored
    for text in (stored.decode("latin-1"), str(caught.value), caplog.text):
        assert "fake-openai-key" not in text
        assert "fake-anthropic-key" not in text


@pytest.mark.parametrize("option", ["approval", "resource_key"])
async def test_the_model_sees_only_the_type_of_an_exception_from_a_check(runtime, option):
    pay = tool(lambda: None, name="pay", **{option: lambda: {}["account 5501"]})
    await (await runtime.agent([call("pay"), "ok"], tools=[pay])).run("go")
    assert "KeyError" in runtime.sent and "account 5501" not in runtime.sent
