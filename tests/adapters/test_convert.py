"""parse_reply, parse_history and translate."""

import copy
import json
import random

import anthropic
import openai
import pytest

from agentloop import (
    Agent,
    AssistantMessage,
    FormatError,
    Settings,
    Text,
    ToolCall,
    ToolResult,
    UserMessage,
    messages_from_json,
    messages_to_json,
)
from agentloop.adapters import parse_history, parse_reply, translate
from agentloop.models.protocol import ToolSpec
from agentloop.testing import Received, Reply, call
from agentloop.testing.rules import refusal
from agentloop.testing.wires import WRITERS
from tests.adapters.exchanges import PDF, PNG, WIRES, encode, objects, said
from tests.adapters.mutations import mutated

REPLY = Reply("Looking.", [call("tide", port="A"), call("tide", port="B")], "A thought")
SCHEMA = {"type": "object", "properties": {"port": {"type": "string"}}, "required": ["port"]}
PAIRS = [(source, target) for source in WIRES for target in WIRES if source != target]


def request(wire):
    """A request with a little of everything that all the wires can express."""
    history = [
        UserMessage((Text("Look."), PNG, PDF)),
        AssistantMessage((Text("Looking."), ToolCall("c1", "tide", {"port": "A"}))),
        ToolResult("c1", "tide", (Text("high"),)),
        said("Well?"),
    ]
    return encode(
        wire,
        history,
        "any",
        instructions="Be brief.",
        tools=(ToolSpec("tide", "The tide.", SCHEMA),),
        settings=Settings(max_tokens=99, tool_choice="tide"),
        parallel_tool_calls=False,
    )


def response(wire):
    return WRITERS[wire](Received(wire, request(wire)), REPLY).whole()


def sdk_response(fake, wire):
    """The SDK's own response object, and the message inside it."""
    asked = [{"role": "user", "content": "Go"}]
    if wire == "anthropic":
        with anthropic.Anthropic(base_url=fake.url) as client:
            whole = client.messages.create(model="m", max_tokens=9, messages=asked)
        return whole, whole.content
    with openai.OpenAI(base_url=f"{fake.url}/v1") as client:
        if wire == "openai":
            whole = client.responses.create(model="m", input=asked)
            return whole, whole.output
        whole = client.chat.completions.create(model="m", messages=asked)
    return whole, whole.choices[0].message


@pytest.mark.parametrize("wire", WIRES)
def test_a_reply_is_read_whole_or_in_part_from_dicts_or_the_sdks_objects(serve, wire):
    whole, inner = sdk_response(serve([REPLY]), wire)
    for form in (whole, inner, whole.model_dump(), response(wire)):
        reply = parse_reply(form, wire)
        assert reply.text == "Looking." and reply.stop == "end"
        assert [each.arguments for each in reply.tool_calls] == [{"port": "A"}, {"port": "B"}]


@pytest.mark.parametrize("target", WIRES)
async def test_a_hand_written_loops_history_goes_on_anywhere(serve, target):
    fake = serve([REPLY, "OK"])
    _, message = sdk_response(fake, "openai-chat")
    answers = [
        {"role": "tool", "tool_call_id": c.id, "content": "high"} for c in message.tool_calls
    ]
    opening = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Go"}]
    history = parse_history([*opening, message, *answers], "openai-chat")
    assert [each.name for each in history[3:]] == ["tide", "tide"]
    await Agent(f"{target}:any").run("Well?", history=history)
    assert fake.requests[1].results == ["high", "high"]
    assert "Be brief." in json.dumps(fake.requests[1].body)


@pytest.mark.parametrize(("source", "target"), PAIRS)
def test_a_translated_request_is_the_one_that_would_have_been_written(source, target):
    given = request(source)
    body, direct = translate(given, source, target), request(target)
    assert given == request(source) and refusal(target, body) is None
    for name in ("tools", "tool_choice", "parallel_tool_calls"):
        for each in objects(direct):
            each.pop("cache_control", None)
        assert body.get(name) == direct.get(name)
    assert Received(target, body).items[-4:] == Received(target, direct).items[-4:]
    assert 99 in body.values()
    assert all(text in json.dumps(body) for text in ("Be brief.", PNG.data, PDF.data))
    assert "cache_control" not in json.dumps(body) and not {"store", "stream_options"} & set(body)


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"tools": [{"type": "web_search"}]}, "web_search"),
        ({"previous_response_id": "resp_1"}, "previous_response_id"),
        (
            {"input": [{"role": "user", "content": [{"type": "input_file", "file_id": "f"}]}]},
            "file",
        ),
    ],
)
def test_what_the_target_cannot_express_is_named(change, named):
    with pytest.raises(FormatError, match=named):
        translate({**request("openai"), **change}, "openai", "anthropic")


@pytest.mark.parametrize(("source", "wrong"), PAIRS)
def test_the_wrong_wire_is_an_error_and_not_a_misreading(source, wrong):
    with pytest.raises(FormatError):
        parse_reply(response(source), wrong)
    with pytest.raises(FormatError):
        parse_history(Received(source, request(source)).items, wrong)


def test_an_unknown_wire_is_told_the_known_ones():
    with pytest.raises(FormatError, match="openai-chat, openai, anthropic"):
        parse_reply({}, "gemini")


def test_endless_nesting_is_refused():
    cycle = []
    cycle.append(cycle)
    with pytest.raises(FormatError):
        parse_history(cycle, "anthropic")


@pytest.mark.parametrize("wire", WIRES)
@pytest.mark.parametrize("kind", ["reply", "history"])
def test_damaged_data_gives_sound_messages_or_a_format_error(wire, kind):
    sample = response(wire) if kind == "reply" else Received(wire, request(wire)).items
    refused = 0
    for seed in range(1000):
        data = mutated(copy.deepcopy(sample), random.Random(seed))
        try:
            history = [parse_reply(data, wire)] if kind == "reply" else parse_history(data, wire)
        except FormatError:
            refused += 1
            continue
        messages_from_json(messages_to_json(history))
        for target in set(WIRES) - {wire}:
            assert refusal(target, encode(target, history)) is None, seed
    assert 0 < refused < 1000


@pytest.mark.parametrize(("source", "target"), PAIRS)
def test_a_damaged_request_gives_json_or_a_format_error(source, target):
    sample, refused = request(source), 0
    for seed in range(500):
        try:
            json.dumps(
                translate(mutated(copy.deepcopy(sample), random.Random(seed)), source, target)
            )
        except FormatError:
            refused += 1
    assert 0 < refused < 500


async def test_imported_reasoning_of_another_server_is_dropped_once_it_is_refused(serve):
    thought = {"type": "reasoning", "id": "17", "summary": [], "encrypted_content": "e"}
    items = [{"role": "user", "content": "Go"}, thought, {"role": "assistant", "content": "Hi"}]
    fake = serve(["OK"])
    await Agent("openai:gpt-6.2-sol").run("Well?", history=parse_history(items, "openai"))
    assert [thought in each.items for each in fake.requests] == [True, False]


@pytest.mark.parametrize("wire", ["openai", "anthropic"])
def test_a_chat_message_under_another_wires_name_does_not_lose_its_calls(wire):
    calls = [{"id": "c", "function": {"name": "tide", "arguments": "{}"}}]
    with pytest.raises(FormatError, match='Try the wire "openai-chat"'):
        parse_reply({"role": "assistant", "content": "Looking.", "tool_calls": calls}, wire)


def test_a_responses_message_whose_type_is_null_is_still_a_message():
    items = [{"type": None, "role": role, "content": "Hi"} for role in ("user", "assistant")]
    parsed = [(message.role, message.text) for message in parse_history(items, "openai")]
    assert parsed == [("user", "Hi"), ("assistant", "Hi")]


@pytest.mark.parametrize("wire", ["openai-chat", "openai", "anthropic"])
def test_a_saved_history_that_was_not_parsed_is_named_as_such(wire):
    saved = '\ufeff[\r\n  {"role": "user", "content": "Hi"}\r\n]'
    for text in (saved, saved.encode()):
        with pytest.raises(FormatError, match=r"json\.loads"):
            parse_history(text, wire)
