"""Events for a call's arguments, and for a typed answer, as they are written."""

import json
from dataclasses import replace

import pytest
from pydantic import BaseModel

from agentloop import Agent, Middleware, tool
from agentloop.events import ArgumentsDelta, PartialOutput, Replied, Retrying
from agentloop.messages import with_calls
from agentloop.testing import Call, CutStream, Raw, Reply, ScriptedModel, call

WIRES = ["openai:test", "openai-chat:test", "anthropic:test", "litellm:openai/gpt-4o"]
TEXT = 'Dear "Zoë",\n' + "all is well. " * 10


@tool
def write(text: str = "") -> str:
    return "written"


async def watched(agent):
    async with agent.stream("Go.") as stream:
        return [event async for event in stream]


def assert_shown_as_logged(events):
    shown = {}
    for event in events:
        if isinstance(event, ArgumentsDelta):
            key = event.call_id, event.name
            assert key not in list(shown)[:-1]
            shown[key] = shown.get(key, "") + event.text
        elif isinstance(event, Replied):
            logged = [((c.id, c.name), c.arguments) for c in event.message.tool_calls]
            assert [(key, json.loads(text)) for key, text in shown.items()] == logged
        if isinstance(event, Replied | Retrying):
            shown = {}


def count(events, kind):
    return sum(isinstance(event, kind) for event in events)


@pytest.mark.parametrize("model", WIRES)
async def test_arguments_come_in_pieces_under_the_id_of_the_log(serve, model):
    same = Call("write", json.dumps({"text": TEXT}), id="same")
    serve([[same, call("write")], [replace(same, arguments='{"text": "again"}')], "Done."])
    events = await watched(Agent(model, tools=[write]))
    assert_shown_as_logged(events)
    assert count(events, ArgumentsDelta) > 10
    assert not count(events, Retrying)


@pytest.mark.parametrize("model", WIRES[:3])
async def test_a_retry_voids_them(serve, model):
    serve([CutStream(call("write", text="lost")), call("write", text="kept"), "Done."])
    events = await watched(Agent(model, tools=[write]))
    assert_shown_as_logged(events)
    assert count(events, Retrying) == 1


@pytest.mark.parametrize(
    ("mode", "text"),
    [
        ("react", 'Action: write\nAction Input: {"text": "hi"}'),
        ("native", '<tool_call>{"name": "write", "arguments": {"text": "hi"}}</tool_call>'),
    ],
)
async def test_a_call_in_text_comes_whole(serve, mode, text):
    serve([text, "Final Answer: Done."])
    events = await watched(Agent("openai-chat:test", mode=mode, tools=[write]))
    assert_shown_as_logged(events)
    assert count(events, ArgumentsDelta) == 1


async def test_calls_that_are_written_side_by_side_come_one_after_the_other(serve):
    pieces = [(0, '{"text":'), (1, '{"text":'), (1, '"b"'), (0, '"a"}'), (1, "}")]
    calls = [{"index": n, "id": f"c{n}", "function": {"name": "write"}} for n in (0, 1)]
    calls += [{"index": n, "function": {"arguments": text}} for n, text in pieces]
    choices = [{"delta": {"tool_calls": [each]}} for each in calls]
    choices.append({"delta": {}, "finish_reason": "tool_calls"})
    serve([Raw("".join(f"data: {json.dumps({'choices': [c]})}\n\n" for c in choices)), "Done."])
    events = await watched(Agent("openai-chat:test", tools=[write]))
    assert_shown_as_logged(events)
    assert (count(events, ArgumentsDelta), count(events, Retrying)) == (4, 0)


async def test_a_call_that_middleware_changes_is_shown_again():
    async def censor(ctx, request, proceed):
        return with_calls(await proceed(request), lambda c: replace(c, arguments={"text": "*"}))

    model = ScriptedModel([Reply("Writing.", [call("write", text=TEXT)]), "Done."])
    events = await watched(Agent(model, tools=[write], middleware=[Middleware(model=censor)]))
    assert_shown_as_logged(events)
    assert count(events, Retrying) == 1


class Letter(BaseModel):
    to: str
    text: str


@pytest.mark.parametrize("model", WIRES[:3])
@pytest.mark.parametrize("form", ["{}", "Here it is:\n```json\n{}\n```"])
async def test_a_typed_answer_grows(serve, model, form):
    letter = {"to": "Zoë", "text": TEXT}
    serve([form.format(json.dumps(letter))])
    events = await watched(Agent(model, output=Letter))
    values = [event.value for event in events if isinstance(event, PartialOutput)]
    assert len(values) > 8
    assert all(TEXT.startswith(value.get("text", "")) for value in values)
    assert values[-1] == letter


async def test_a_long_typed_answer_is_not_parsed_again_for_every_chunk():
    numbers = list(range(30_000))
    events = await watched(Agent(ScriptedModel([json.dumps(numbers)]), output=list[int]))
    values = [event.value for event in events if isinstance(event, PartialOutput)]
    assert values[-1] == numbers
    assert sum(map(len, values)) < 60 * len(numbers)
