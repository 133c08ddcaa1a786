"""Replies from sloppy, broken and oversized streams."""

import asyncio
import copy
import json
import random
import subprocess
import sys
from dataclasses import replace

import pytest
from aiohttp import web

from agentloop import (
    Agent,
    AgentError,
    ModelError,
    TruncatedError,
    UnavailableError,
    messages_from_json,
    messages_to_json,
)
from agentloop.adapters import OpenAIChat, OpenAIResponses
from agentloop.testing import Raw, Received, Reply, call
from agentloop.testing.wires import WRITERS
from tests.adapters.exchanges import ADAPTERS, WIRES, ask, chunk, encode, objects, said, sse, tide
from tests.adapters.mutations import mutated

A, B = '{"port":"A"}', '{"port":"B"}'


def piece(arguments=None, name=None, **fields):
    function = {"name": name, "arguments": arguments}
    return chunk(tool_calls=[{"function": function, **fields}])


SLOPPY = {
    "no index": [piece(A[:4], "tide", id="a"), piece(A[4:]), piece(B, "tide", id="b")],
    "always index 0": [piece(A, "tide", id="a", index=0), piece(B, "tide", id="b", index=0)],
    "no ids": [piece(A, "tide", index=0), piece(B, "tide", index=1)],
    "neither ids nor indexes": [piece(A, "tide"), piece(B, "tide")],
    "one id for both": [piece(A, "tide", id="a", index=0), piece(B, "tide", id="a", index=1)],
    "objects as arguments": [piece({"port": p}, "tide", id=p, index=0) for p in "AB"],
    "interleaved": [
        *(piece(A[:4], "tide", id="a", index=0), piece(B[:4], "tide", id="b", index=1)),
        *(piece(B[4:], index=1), piece(A[4:], index=0)),
    ],
    "id and name repeated": [
        *(piece(A[:4], "tide", id="a", index=0), piece(A[4:], "tide", id="a", index=0)),
        piece(B, "tide", id="b", index=1),
    ],
    "a placeholder first": [
        *(piece("{}", "tide", id="a", index=0), piece(A, index=0)),
        piece(B, "tide", id="b", index=1),
    ],
    "null choices and deltas": [
        *({"choices": None}, {"choices": [{"delta": None}]}, chunk(tool_calls=None, content=None)),
        *(piece(A, "tide", id="a", index=0), piece(B, "tide", id="b", index=1)),
    ],
}


@pytest.mark.parametrize("ending", [[chunk("tool_calls")], [chunk("stop"), "[DONE]"], ["[DONE]"]])
@pytest.mark.parametrize("kind", SLOPPY)
async def test_calls_are_put_together_however_a_server_streams_them(serve, kind, ending):
    fake = serve([Raw(sse(*SLOPPY[kind], *ending)), "OK"])
    await Agent("openai-chat:local", tools=[tide]).run("Go")
    assert fake.requests[1].results == ["high at A", "high at B"] and not fake.refusals


async def test_a_calls_signature_survives_streaming_saving_and_replay(serve):
    signed = {"google": {"thought_signature": "c2lnbmVk"}}
    events = [piece(A[:4], "tide", id="a", index=0, extra_content=signed), piece(A[4:], index=0)]
    fake = serve([Raw(sse(*events, chunk("stop"))), "OK", "OK", "OK"])
    agent = Agent("openai-chat:gemini-3", tools=[tide])
    saved = messages_from_json(messages_to_json((await agent.run("Go")).messages))
    await agent.run("Go", history=saved)
    await agent.run("Go", history=saved, model="openai-chat:other")
    assert [signed in objects(r.body) for r in fake.requests] == [False, True, True, False]


async def test_signed_reasoning_that_is_streamed_in_pieces_goes_back_whole(serve):
    pieces = [{"text": "Th"}, {"text": "ink"}, {"signature": "s"}]
    events = [chunk(reasoning_details=[{"type": "reasoning.text", **each}]) for each in pieces]
    fake = serve([Raw(sse(*events, piece(A, "tide", id="a"), chunk("stop"))), "OK"])
    await Agent("openai-chat:router", tools=[tide]).run("Go")
    whole = {"type": "reasoning.text", "text": "Think", "signature": "s"}
    assert fake.requests[1].items[1]["reasoning_details"] == [whole]


async def test_responses_items_go_back_in_the_order_they_came(serve):
    fake = serve([Reply("Looking.", [call("tide", port="A")], "Hm"), "OK"])
    await Agent("openai:gpt-6.2-sol", tools=[tide]).run("Go")
    kinds = [item["type"] for item in fake.requests[1].items[1:]]
    assert kinds == ["reasoning", "message", "function_call", "function_call_output"]
    assert fake.requests[1].body["store"] is False


async def test_commentary_is_kept_out_of_the_answer_and_keeps_its_phase(serve):
    items = [
        {"type": "message", "phase": phase, "content": [{"type": "output_text", "text": phase}]}
        for phase in ("commentary", "final_answer")
    ]
    fake = serve([Raw(sse({"type": "response.completed", "response": {"output": items}})), "OK"])
    agent = Agent("openai:gpt-6.2-sol")
    first = await agent.run("Go")
    await agent.run("Go", history=first.messages)
    assert first.output == "final_answer"
    assert [item["phase"] for item in fake.requests[1].items[1:3]] == ["commentary", "final_answer"]


async def test_final_text_that_differs_from_the_streamed_text_voids_it(serve):
    item = {"type": "message", "id": "m", "content": [{"text": "High"}]}
    delta = {"type": "response.output_text.delta", "output_index": 0, "delta": "Low"}
    serve([Raw(sse(delta, {"type": "response.completed", "response": {"output": [item]}}))])
    await ask(OpenAIResponses("local"), heard := [])
    assert [getattr(each, "text", each.type) for each in heard] == ["Low", "retrying", "High"]


async def test_a_surrogate_pair_split_between_chunks_is_joined(serve):
    serve([Raw(sse(chunk(content="a\ud83c"), chunk(content="\udf0a\ud800"), chunk("stop")))])
    reply = await ask(OpenAIChat("local"), heard := [])
    assert reply.text == "".join(each.text for each in heard) == "a🌊\ufffd"


@pytest.mark.parametrize("route", ["openai-chat", "litellm-chat"])
async def test_a_stream_that_closes_with_no_reason_is_never_a_whole_answer(bench):
    with pytest.raises((TruncatedError, UnavailableError)):
        await bench.agent(lambda _: Raw(sse(chunk(content="The tide is"), "[DONE]"))).run("Go")


async def test_a_whole_reply_to_a_streaming_request_is_read_and_its_usage_estimated(serve):
    whole = {"choices": [{"message": {"content": "Hello there"}, "finish_reason": "stop"}]}
    serve([Raw(json.dumps(whole), "application/json")])
    reply = await ask(OpenAIChat("local"))
    assert reply.text == "Hello there" and reply.usage.estimated and reply.usage.output_tokens


async def written(wire):
    """A reply with every kind of part: whole, and as events."""
    request = Received(wire, encode(wire, [said("Go")]))
    writer = WRITERS[wire](request, Reply("Hi", [call("tide", port="A"), call("b")], "Hm"))
    stream = b"".join([event async for event in writer.content()]) + writer.ending()
    lines = stream.decode().splitlines()
    return writer.whole(), [json.loads(line[6:]) for line in lines if line.startswith("data: {")]


@pytest.mark.parametrize("streamed", [True, False])
@pytest.mark.parametrize("wire", WIRES)
async def test_a_damaged_reply_gives_a_sound_message_or_an_error_of_ours(wire, streamed):
    whole, events = await written(wire)
    outcomes = set()

    class Fed:
        def secrets(self, attempt):
            return ()

        async def send(self, attempt):
            attempt.streamed = streamed
            for event in damaged:
                yield event

    model = ADAPTERS[wire][0]("local", retries=0)
    model._route = replace(model._route, transport=Fed())
    for seed in range(1000):
        damaged = mutated(copy.deepcopy(events if streamed else [whole]), random.Random(seed))
        try:
            reply = await ask(model, heard := [])
        except AgentError:
            outcomes.add("error")
            continue
        outcomes.add("reply")
        assert all(isinstance(getattr(each, "text", ""), str) for each in heard), seed
        history = [said("Go"), reply]
        assert messages_from_json(messages_to_json(history)) == history, seed
        encode(wire, history, "local", reply.origin.endpoint)
    assert outcomes == {"error", "reply"}


@pytest.mark.parametrize("wire", WIRES)
@pytest.mark.parametrize(
    "fault",
    [
        Raw(b"\xff\xfe\x00"),
        Raw(b"data: \xff\n\n"),
        Raw(sse("null", "[]", "7")),
        Raw(sse("[" * 100_000)),
        Raw("[" * 100_000, "application/json"),
        Raw("[" * 100_000, "application/json", 500),
        Raw(b"\xff\xfe", "application/json"),
        Raw("", "application/json"),
        Raw('{"error": {"metadata": ' + "[" * 900 + "]" * 900 + "}}", "application/json", 400),
        Raw(sse("{}"), "text/event-stream; charset=nonsense"),
    ],
    ids=lambda fault: repr(fault.body[:12]),
)
async def test_garbage_is_a_model_error(serve, wire, fault):
    serve([fault])
    with pytest.raises(ModelError, match=f"^{wire}:local: "):
        await ask(ADAPTERS[wire][0]("local", retries=0))


async def test_too_many_calls_in_one_reply_are_refused(serve):
    fake = serve([Raw(sse(*[piece("{}", "tide", id=f"c{n}", index=n) for n in range(2001)]))])
    with pytest.raises(ModelError, match="2,000 tool calls"):
        await ask(OpenAIChat("local"))
    assert len(fake.requests) == 1


CAPPED = """
import asyncio, resource, sys
from agentloop import ModelError
from agentloop.adapters import OpenAIChat
from tests.adapters.exchanges import ask

resource.setrlimit(resource.RLIMIT_DATA, (600 << 20, 600 << 20))
resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
for url in sys.argv[1:]:
    try:
        asyncio.run(ask(OpenAIChat("local", base_url=url, retries=0)))
    except ModelError as error:
        print(str(error)[:150])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it needs Linux's resource limits")
async def test_endless_replies_are_refused_under_a_cap_on_memory_and_time(listen, pytestconfig):
    filler = b"x" * (1 << 16)
    endless = {
        "event": (200, "text/event-stream", b"data: ", filler),
        "stream": (200, "text/event-stream", b"", sse(chunk(content=filler.decode())).encode()),
        "reply": (200, "application/json", b'"', filler),
        "error": (400, "text/plain", b"", filler),
    }

    async def pour(request):
        status, kind, opening, more = endless[request.path.split("/")[1]]
        response = web.StreamResponse(status=status, headers={"content-type": kind})
        await response.prepare(request)
        await response.write(opening)
        while True:
            await response.write(more)
            await asyncio.sleep(0)

    url = await listen(pour)
    command = [sys.executable, "-c", CAPPED, *(f"{url}/{name}" for name in endless)]
    options = {"cwd": pytestconfig.rootpath, "text": True, "timeout": 100}
    lines = (await asyncio.to_thread(subprocess.check_output, command, **options)).splitlines()
    assert "an event is over the limit of 32 MiB" in lines[0]
    assert "the stream is over the limit of 128 MiB" in lines[1]
    assert "the reply is over the limit of 32 MiB" in lines[2]
    assert "HTTP 400" in lines[3]
