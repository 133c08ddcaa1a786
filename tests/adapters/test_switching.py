"""A conversation goes on with another provider, or under other instructions and tools."""

import json

import pytest

from agentloop import Agent, messages_from_json, messages_to_json
from agentloop.adapters import parse_history
from agentloop.testing import HttpError, Reply, call
from tests.adapters.exchanges import ADAPTERS, PNG, objects, tide, wind
from tests.histories import assert_valid

BOTH = [call("tide", port="Brest"), call("wind", port="Cork")]
CLAUDE = "anthropic:claude-sonnet-5-6"


def model(route):
    kind, name, _ = ADAPTERS[route]
    return kind(name)


def turn(thought):
    return [Reply("Looking.", BOTH, thought), Reply("High tide.", reasoning=thought)]


def thoughts(request):
    return [each["thinking"] for each in objects(request.items) if each.get("type") == "thinking"]


@pytest.mark.parametrize("second", ADAPTERS)
@pytest.mark.parametrize("first", ADAPTERS)
async def test_every_pair_of_providers_takes_turns_in_one_conversation(serve, first, second):
    fake = serve([*turn("Thought A"), *turn("Thought B"), *turn("Thought C")])
    agent, history = Agent(tools=[tide, wind]), []
    for route in (first, second, first):
        result = await agent.run(["And now?", PNG], history=history, model=model(route))
        history = messages_from_json(messages_to_json(result.messages))
    assert not fake.refusals
    assert_valid(history)
    there, back = fake.requests[3], fake.requests[5]
    assert back.results[::2] == ["high at Brest"] * 3
    assert ["the mast is down" in text for text in back.results] == [False, True] * 3
    assert ("Thought A" in json.dumps(there.body)) == (first == second)
    assert ("Thought B" in json.dumps(back.body)) == (first == second)
    assert "Thought A" in json.dumps(back.body)


@pytest.mark.parametrize("route", ["anthropic", "litellm-anthropic"])
@pytest.mark.parametrize(
    "change",
    [{"instructions": "It is Tuesday."}, {"tools": [tide]}, {"tools": [wind, tide]}, {"tools": []}],
)
async def test_thinking_under_a_changed_prefix_is_dropped_and_later_thinking_is_kept(
    serve, route, change
):
    fake = serve([*turn("Old"), Reply("Yes.", reasoning="New"), "Yes."])
    setup = {"tools": [tide, wind], "instructions": "It is Monday."}
    result = await Agent(model(route), **setup).run("Go")
    for _ in range(2):
        result = await Agent(model(route), **setup | change).run("Sure?", history=result.messages)
    assert not fake.refusals
    assert [thoughts(request) for request in fake.requests] == [[], ["Old"], [], ["New"]]


async def test_thinking_after_a_trimmed_beginning_is_dropped(serve):
    fake = serve([*turn("A"), *turn("B"), "Yes."])
    agent = Agent(CLAUDE, tools=[tide, wind])
    result = await agent.run("Again", history=(await agent.run("Go")).messages)
    await agent.run("Sure?", history=result.messages[-6:])
    assert not fake.refusals and thoughts(fake.requests[-1]) == []


async def test_reasoning_that_the_provider_refuses_is_left_out_from_then_on(serve):
    refusal = HttpError(400, "Could not be verified.", code="invalid_encrypted_content")
    fake = serve([Reply("A", reasoning="Old"), refusal, Reply("B", reasoning="New"), "C"])
    result = None
    for _ in range(3):
        result = await Agent("openai:gpt-6.2-sol").run("Go", history=result and result.messages)
    sent = [json.dumps(request.body) for request in fake.requests]
    assert ["Old" in body for body in sent] == [False, True, False, False] and "New" in sent[3]


async def test_reasoning_is_not_sent_to_another_server_on_the_same_wire(serve):
    serve([Reply("A", reasoning="Private")])
    first = await Agent(CLAUDE).run("Go")
    other = serve(["B"])
    await Agent(CLAUDE).run("Go", history=first.messages)
    assert "Private" not in json.dumps(other.requests[0].body)


async def test_the_environment_chooses_the_provider_when_a_run_starts(serve, monkeypatch):
    fake, agent = serve(lambda _: "OK"), Agent()
    for name in ("openai:a", "openai-chat:b", "anthropic:c", "litellm:anthropic/d"):
        monkeypatch.setenv("AGENTLOOP_MODEL", name)
        await agent.run("Go")
    asked = [(request.wire, request.body["model"]) for request in fake.requests]
    assert asked == [("openai", "a"), ("openai-chat", "b"), ("anthropic", "c"), ("anthropic", "d")]


@pytest.mark.parametrize("mode", ["native", "react"])
@pytest.mark.parametrize("route", ADAPTERS)
async def test_a_ported_system_prompt_that_is_also_the_instructions_goes_once(serve, route, mode):
    fake = serve(["OK"])
    history = parse_history([{"role": "system", "content": "Know the tides."}], "openai-chat")
    agent = Agent(model(route), tools=[tide], instructions="Know the tides.", mode=mode)
    await agent.run("Hi", history=history)
    assert json.dumps(fake.requests[0].body).count("Know the tides.") == 1
