"""A large result never floods the context, and is never lost."""

from agentloop import messages_from_json, messages_to_json, tool
from agentloop.testing import Call, call
from tests.histories import outcomes, results


@tool(read_only=True)
def dump(size: int) -> str:
    return "x" * size + "NEEDLE"


async def test_five_megabytes_are_cut_and_can_be_read_on_in_a_later_run(runtime):
    first = Call("dump", '{"size": 5000000}', id="call_1")
    reads = [
        call("read_result", call_id="call_1", search="needle"),
        call("read_result", call_id="call_1", offset=4_999_998),
    ]
    if runtime.mode == "react":
        first = call("dump", size=5_000_000)
    agent = await runtime.agent([first, "ok", reads, "ok"], tools=[dump])
    result = await agent.run("go")
    assert len(runtime.sent) < 80_000
    assert "truncated" in runtime.sent
    assert "5000006 characters" in runtime.sent

    history = messages_from_json(messages_to_json(result.messages))
    cut, found, page = results((await agent.run("Find it.", history=history)).messages)
    assert len(cut.value) == 5_000_006
    assert "xNEEDLE" in found.text
    assert page.text.startswith("xxNEEDLE")


async def test_a_turn_shares_one_cap_and_its_small_results_stay_whole(runtime):
    calls = [call("dump", size=70_000)] * 20 + [call("dump", size=900)]
    result = await (await runtime.agent([calls, "ok"], tools=[dump])).run("go")
    assert len(runtime.sent) < 240_000
    assert [each.whole is None for each in results(result.messages)] == [False] * 20 + [True]


async def test_another_conversation_cannot_read_it(runtime):
    script = [
        Call("dump", '{"size": 99999}', id="call_1"),
        "ok",
        call("read_result", call_id="call_1"),
    ]
    agent = await runtime.agent([*script, "ok"], tools=[dump])
    await agent.run("go")
    assert outcomes((await agent.run("Someone else.")).messages) == ["error"]
    assert "xxxx" not in runtime.sent


async def test_only_an_agent_with_tools_declares_read_result(runtime):
    await (await runtime.agent(["ok"])).run("go")
    assert "read_result" not in runtime.sent
