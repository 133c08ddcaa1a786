"""A write is never repeated behind the user's back."""

import asyncio

import pytest

from agentloop import Context, ToolError, tool
from agentloop.testing import HttpError, call
from agentloop.tools import attempts
from tests.histories import approve_all, outcomes


@pytest.fixture(autouse=True)
def no_backoff(monkeypatch):
    monkeypatch.setattr(attempts, "RETRY_DELAYS", (0, 0))


@pytest.mark.parametrize(
    ("options", "error", "count", "outcome"),
    [
        ({"read_only": True}, ConnectionError(), 3, "error"),
        ({"idempotent": True}, ToolError("Busy.", retry=True), 3, "error"),
        ({"idempotent": True}, ValueError(), 1, "error"),
        ({}, ConnectionRefusedError(), 1, "error"),
        ({}, TimeoutError(), 1, "unknown"),
    ],
)
async def test_only_what_is_safe_to_repeat_is_retried(runtime, options, error, count, outcome):
    keys = []

    @tool(**options)
    def act(ctx: Context) -> None:
        keys.append(ctx.idempotency_key)
        raise error

    result = await (await runtime.agent([call("act"), "ok"], tools=[act])).run("go")
    assert keys == [keys[0]] * count
    assert outcomes(result.messages) == [outcome]


async def test_a_failed_model_call_repeats_only_itself(runtime):
    sent = []
    send = tool(lambda: sent.append(1), name="send")
    script = [call("send"), HttpError(503, retry_after=0), "ok"]
    assert (await (await runtime.agent(script, tools=[send])).run("go")).output == "ok"
    assert sent == [1]


def hangs_once(keys, **options):
    @tool(timeout=0.2, **options)
    async def pay(ctx: Context, cents: int, note: str = "") -> None:
        keys.append(ctx.idempotency_key)
        if len(keys) == 1:
            await asyncio.Event().wait()

    return pay


async def test_repeating_an_unknown_idempotent_write_reuses_its_key_once(runtime):
    keys = []
    script = [
        call("pay", cents=5),
        "ok",
        call("pay", note="", cents="5"),
        call("pay", cents=5),
        "ok",
    ]
    agent = await runtime.agent(script, tools=[hangs_once(keys, idempotent=True)])
    await agent.run("Try again.", history=(await agent.run("go")).messages)
    assert keys[0] == keys[1] != keys[2]


async def test_repeating_any_other_unknown_write_needs_approval(runtime):
    keys = []
    script = [call("pay", cents=5), call("pay", cents=6), call("pay", cents=5), "ok"]
    agent = await runtime.agent(script, tools=[hangs_once(keys)])
    paused = await agent.run("go")
    assert [each.arguments for each in paused.pending] == [{"cents": 5}]
    assert len(keys) == 2
    assert (await agent.resume(paused, approve_all(paused))).output == "ok"
    assert len(set(keys)) == 3


async def test_two_conversations_never_share_a_key(runtime):
    keys = ["no hang"]
    agent = await runtime.agent([call("pay", cents=5), "ok"] * 2, tools=[hangs_once(keys)])
    await agent.run("go")
    await agent.run("go")
    assert len(set(keys)) == 3


async def test_a_repeat_is_known_even_if_its_arguments_are_spelt_another_way(runtime):
    def ship(orders: list[str]) -> None:
        raise TimeoutError

    script = [call("ship", orders='["a"]'), call("ship", orders=["a"]), "ok"]
    result = await (await runtime.agent(script, tools=[ship])).run("go")
    assert [pending.repeat for pending in result.pending] == [True]
