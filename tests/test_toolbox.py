import asyncio

import pytest

from agentloop import ConfigError, Toolbox, ToolCall, tool


def test_results_are_whole_and_keep_the_ids_of_the_calls():
    box = Toolbox([tool(lambda size: ["x"] * size, name="rows")])
    first, second = box.run_sync([ToolCall("mine", "rows", {"size": 99_999}), ("nope", {})])
    assert (first.call_id, len(first.value), second.outcome) == ("mine", 99_999, "invalid")


async def test_approval_is_asked_of_the_caller_and_denied_without_one():
    pay = tool(lambda cents: cents, name="pay", approval=True, resource_key=lambda cents: cents)
    calls = [("pay", {"cents": 500}), ("pay", {"cents": 5})]

    async def approve(call):
        return call.arguments["cents"] < 100 or "Too much."

    assert [each.outcome for each in await Toolbox([pay]).run(calls)] == ["denied"] * 2
    large, small = await Toolbox([pay], approve=approve).run(calls)
    assert (large.value, small.value) == ("Too much.", 5)


async def test_a_write_of_unknown_outcome_is_remembered_between_runs():
    box = Toolbox([tool(asyncio.Event().wait, name="hang", timeout=0.01)])
    assert [(await box.run([("hang", {})]))[0].outcome for _ in range(2)] == ["unknown", "denied"]


def test_a_providers_own_call_is_refused_with_advice():
    with pytest.raises(ConfigError, match="parse_reply"):
        Toolbox([]).run_sync([{"id": "c", "function": {}}])
