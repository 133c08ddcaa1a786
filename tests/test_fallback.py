import pytest

from agentloop import Agent, RequestError, UnavailableError, events, tool
from agentloop.models import fallback
from agentloop.testing import CutStream, HttpError, Reply, ScriptedModel, call

OUTAGES = [
    HttpError(503),
    HttpError(429),
    HttpError(429, code="insufficient_quota"),
    CutStream("Hal"),
]


@pytest.mark.parametrize("outage", OUTAGES)
async def test_it_moves_on_in_mid_conversation_without_repeating_a_tool(outage):
    sent = []
    first, second = ScriptedModel([call("send"), outage]), ScriptedModel(["ok"], name="second")
    agent = Agent([first, second], tools=[tool(lambda: sent.append(1), name="send")])
    async with agent.stream("go") as stream:
        voids = [event.model async for event in stream if isinstance(event, events.Retrying)]
    assert (stream.result.output, sent, voids) == ("ok", [1], ["second"])


async def test_it_does_not_move_on_for_a_fault_in_the_request():
    second = ScriptedModel(["ok"])
    with pytest.raises(RequestError):
        await Agent([ScriptedModel([HttpError(400)]), second]).run("go")
    assert second.requests == []


async def test_it_stays_off_a_failing_provider_for_a_while(monkeypatch):
    first = ScriptedModel([HttpError(503), "first"])
    agent = Agent([first, ScriptedModel(lambda _: "second")])
    assert [(await agent.run("go")).output for _ in range(3)] == ["second"] * 3
    assert len(first.requests) == 1
    now = fallback.time.monotonic()
    monkeypatch.setattr(fallback, "time", type("Later", (), {"monotonic": lambda: now + 61}))
    assert (await agent.run("go")).output == "first"


async def test_resting_providers_are_still_tried_when_all_are_down():
    agent = Agent([ScriptedModel([HttpError(503), "back"]), ScriptedModel([HttpError(503)])])
    with pytest.raises(UnavailableError):
        await agent.run("go")
    assert (await agent.run("go")).output == "back"


async def test_commas_in_the_environment_fall_back_across_wires(serve, monkeypatch):
    def script(request):
        if request.wire != "anthropic":
            return "from openai"
        return HttpError(402) if request.turns else Reply(calls=[call("look")], reasoning="Hm.")

    provider = serve(script)
    monkeypatch.setenv("AGENTLOOP_MODEL", "anthropic:claude-sonnet-5-6, openai:gpt-6.1-terra")
    result = await Agent(tools=[tool(lambda: 1, name="look")]).run("go")
    assert (result.output, provider.refusals) == ("from openai", [])


async def test_a_long_wait_moves_on_and_other_agents_do_not_ask(serve):
    fake = serve(lambda got: HttpError(429, retry_after=50) if got.wire == "anthropic" else "ok")
    for _ in range(2):
        async with Agent("anthropic:busy,openai:spare").stream("go") as stream:
            waits = [(e.reason, e.model, e.delay) async for e in stream if e.type == "retrying"]
        assert (stream.result.output, waits) == ("ok", [("RateLimitError", "openai:spare", 0)])
    assert [request.wire for request in fake.requests] == ["anthropic", "openai", "openai"]


async def test_a_short_wait_is_waited_for(serve):
    fake = serve([HttpError(429, retry_after=0.01), "ok"])
    await Agent("anthropic:busy,openai:spare").run("go")
    assert [request.wire for request in fake.requests] == ["anthropic", "anthropic"]


async def test_a_long_wait_is_waited_for_if_the_others_fail(serve, monkeypatch):
    monkeypatch.setattr(fallback, "LONG_WAIT_SECONDS", 0.001)
    fake = serve([HttpError(429, retry_after=0.01), HttpError(402), "ok"])
    assert (await Agent("anthropic:busy,openai:spare").run("go")).output == "ok"
    assert [request.wire for request in fake.requests] == ["anthropic", "openai", "anthropic"]
