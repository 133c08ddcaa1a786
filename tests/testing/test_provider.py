"""FakeProvider through the vendors' SDKs, which are told to validate every reply."""

import asyncio
import json
import threading

import aiohttp
import anthropic
import openai
import pytest

from agentloop import ConfigError, Usage
from agentloop.testing import (
    Call,
    CutStream,
    FakeProvider,
    HttpError,
    Raw,
    Reply,
    Stall,
    StreamError,
    call,
)

HI = [{"role": "user", "content": "Hi"}]
SCHEMA = {"type": "object", "properties": {}}
USAGE = Usage(100, 20, cache_read_tokens=30, cache_write_tokens=10, reasoning_tokens=5)
FULL = Reply("查一下 🙂", [call("f", a="é"), call("f")], "Hm, so.", usage=USAGE, chunk_size=3)
STRICT = {"api_key": "k", "max_retries": 0, "_strict_response_validation": True}
PATHS = {"openai-chat": "chat/completions", "openai": "responses", "anthropic": "messages"}
ENDS = {"openai-chat": b"[DONE]", "openai": b"response.completed", "anthropic": b"message_stop"}
API_ERRORS = (openai.APIError, anthropic.APIError)

wires = pytest.mark.parametrize("wire", PATHS)
streamed_or_not = pytest.mark.parametrize("stream", [False, True])


def body(wire, messages=HI, **more):
    if wire == "openai":
        return {"model": "m", "input": messages, **more}
    return {"model": "m", "messages": messages, "max_tokens": 99, **more}


def ask(fake, wire, stream=False, messages=HI, **more):
    """The SDK's whole reply, from `create` or from its stream helper."""
    request = body(wire, messages, **more)
    if wire == "anthropic":
        client = anthropic.Anthropic(base_url=fake.url, **STRICT)
        api, final = client.messages, "get_final_message"
    else:
        client = openai.OpenAI(base_url=fake.url + "/v1", **STRICT)
        api, final = client.responses, "get_final_response"
    if wire == "openai-chat":
        api, final = client.chat.completions, "get_final_completion"
        request |= {"stream_options": {"include_usage": True}} if stream else {}
    with client:
        if not stream:
            return api.create(**request)
        with api.stream(**request) as events:
            return getattr(events, final)()


@pytest.fixture
async def post():
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
        yield lambda fake, wire, **more: session.post(
            f"{fake.url}/v1/{PATHS[wire]}", json=body(wire, **more)
        )


@streamed_or_not
def test_a_chat_reply_is_read_and_can_be_sent_back(stream):
    with FakeProvider([FULL, "Done"]) as fake:
        reply = ask(fake, "openai-chat", stream)
        message = reply.choices[0].message
        results = [
            {"role": "tool", "tool_call_id": c.id, "content": "ok"} for c in message.tool_calls
        ]
        ask(fake, "openai-chat", stream, [*HI, message.to_dict(), *results])
    assert (message.content, message.reasoning_content) == (FULL.text, FULL.reasoning)
    assert [c.function.arguments for c in message.tool_calls] == ['{"a":"é"}', "{}"]
    assert reply.choices[0].finish_reason == "tool_calls"
    assert (reply.usage.prompt_tokens, reply.usage.prompt_tokens_details.cached_tokens) == (100, 30)
    assert_second_turn(fake)


@streamed_or_not
def test_a_responses_reply_is_read_and_can_be_sent_back(stream):
    with FakeProvider([FULL, "Done"]) as fake:
        reply = ask(fake, "openai", stream)
        thought, _, *calls = reply.output
        output = [item.model_dump(exclude_none=True, warnings=False) for item in reply.output]
        results = [
            {"type": "function_call_output", "call_id": c.call_id, "output": "ok"} for c in calls
        ]
        ask(fake, "openai", stream, [*HI, *output, *results], store=False)
        with pytest.raises(openai.BadRequestError, match="without its required 'reasoning' item"):
            ask(fake, "openai", stream, [*HI, *output[1:], *results])
        del output[0]["encrypted_content"]
        with pytest.raises(openai.NotFoundError, match="Items are not persisted"):
            ask(fake, "openai", stream, [*HI, *output, *results], store=False)
    assert (reply.output_text, thought.summary[0].text) == (FULL.text, FULL.reasoning)
    assert [c.arguments for c in calls] == ['{"a":"é"}', "{}"]
    assert (reply.usage.input_tokens, reply.usage.input_tokens_details.cached_tokens) == (100, 30)
    assert_second_turn(fake)


@streamed_or_not
def test_an_anthropic_reply_is_read_and_can_be_sent_back_only_unchanged(stream):
    tools = [{"name": "f", "input_schema": SCHEMA}]
    with FakeProvider([FULL, "Done"]) as fake:
        reply = ask(fake, "anthropic", stream, tools=tools)
        thought, text, *calls = reply.content
        results = [{"type": "tool_result", "tool_use_id": c.id, "content": "ok"} for c in calls]
        history = [
            *HI,
            {"role": "assistant", "content": reply.content},
            {"role": "user", "content": results},
        ]
        ask(fake, "anthropic", stream, history, tools=tools)
        with pytest.raises(anthropic.BadRequestError, match="bound to a different conversation"):
            ask(fake, "anthropic", stream, history, tools=tools, system="New")
    assert (text.text, thought.thinking) == (FULL.text, FULL.reasoning)
    assert ([c.input for c in calls], reply.stop_reason) == ([{"a": "é"}, {}], "tool_use")
    assert (reply.usage.input_tokens, reply.usage.output_tokens) == (60, 20)
    assert len(fake.refusals) == 1
    assert_second_turn(fake)


def assert_second_turn(fake):
    request = fake.requests[1]
    assert (request.turns, request.results, request.last_user) == (1, ["ok", "ok"], "Hi")
    assert request.headers["Authorization"] == "Bearer k"


def test_stop_reasons_are_in_each_wires_words():
    with FakeProvider(lambda request: Reply("a", stop=request.last_user)) as fake:

        def stopped(wire, stop):
            return ask(fake, wire, False, [{"role": "user", "content": stop}])

        assert stopped("openai-chat", "refusal").choices[0].finish_reason == "content_filter"
        assert stopped("openai", "length").incomplete_details.reason == "max_output_tokens"
        assert stopped("openai", "max_messages").incomplete_details.reason == "max_messages"
        assert stopped("anthropic", "length").stop_reason == "max_tokens"


def test_a_paused_turn_may_be_sent_back_last():
    with FakeProvider([Reply("Looking", stop="pause"), "Found"]) as fake:
        paused = ask(fake, "anthropic", True)
        history = [*HI, {"role": "assistant", "content": paused.content}]
        done = ask(fake, "anthropic", True, history, model="claude-sonnet-5-6")
    assert (paused.stop_reason, done.content[0].text) == ("pause_turn", "Found")


def test_the_variables_point_both_sdks_here_and_azure_paths_work(monkeypatch):
    with FakeProvider(lambda request: request.path) as fake:
        for name, value in fake.env.items():
            monkeypatch.setenv(name, value)
        assert openai.OpenAI().responses.create(**body("openai")).output_text == "/v1/responses"
        reply = anthropic.Anthropic().messages.create(**body("anthropic"))
        assert reply.content[0].text == "/v1/messages"
        monkeypatch.delenv("OPENAI_BASE_URL")
        azure = openai.AzureOpenAI(azure_endpoint=fake.url, api_key="k", api_version="1")
        path = azure.chat.completions.create(**body("openai-chat")).choices[0].message.content
        assert path == "/openai/deployments/m/chat/completions?api-version=1"


@wires
def test_an_http_error_has_the_vendors_shape(wire):
    script = [HttpError(429, "Spent", code="no_credit", retry_after=1.5)]
    with FakeProvider(script) as fake, pytest.raises(API_ERRORS, match="Spent") as raised:
        ask(fake, wire)
    error = raised.value
    assert (error.status_code, error.response.headers["retry-after"]) == (429, "1.5")
    assert (error.error_code if wire == "anthropic" else error.code) == "no_credit"


@pytest.mark.parametrize("wire", ["openai-chat", "anthropic"])
def test_an_error_inside_a_stream_is_raised_by_the_sdk(wire):
    with FakeProvider([StreamError("a")]) as fake, pytest.raises(API_ERRORS, match="Overloaded"):
        ask(fake, wire, True)


def test_a_responses_stream_fails_with_an_event():
    with FakeProvider([StreamError("a")]) as fake:
        client = openai.OpenAI(base_url=fake.url, **STRICT)
        events = list(client.responses.create(**body("openai"), stream=True))
    assert events[-1].response.error.code == "server_error"
    assert [event.sequence_number for event in events] == list(range(len(events)))


@pytest.mark.parametrize(
    ("wire", "words"),
    [
        ("openai-chat", "maximum context length is 50"),
        ("openai", "exceeds the context window"),
        ("anthropic", "prompt is too long"),
    ],
)
def test_an_overflow_is_refused_in_the_vendors_words_and_uses_no_step(wire, words):
    with FakeProvider(["fits"], window=50) as fake:
        with pytest.raises(API_ERRORS, match=words):
            ask(fake, wire, False, [{"role": "user", "content": "x" * 400}])
        assert "fits" in ask(fake, wire).to_json()
    assert len(fake.refusals) == 1


@pytest.mark.parametrize(
    ("script", "words"),
    [
        ([], "The script ran out"),
        ([CutStream(42)], "cannot play 42"),
        (lambda request: 1 / 0, "ZeroDivisionError"),
        (lambda request: pytest.fail("Wrong prompt"), "Wrong prompt"),
    ],
)
async def test_a_script_that_fails_gives_a_400_that_says_why(post, script, words):
    with FakeProvider(script) as fake:
        response = await post(fake, "openai")
        assert (response.status, words in await response.text()) == (400, True)


@wires
async def test_a_cut_stream_has_no_terminal_event(post, wire):
    with FakeProvider([CutStream(Call("f", '{"half')), CutStream("a", abort=True), "a"]) as fake:
        cut = await (await post(fake, wire, stream=True)).read()
        with pytest.raises(aiohttp.ClientPayloadError):
            await (await post(fake, wire, stream=True)).read()
        whole = await (await post(fake, wire, stream=True)).read()
    assert (b"half" in cut, ENDS[wire] in cut, ENDS[wire] in whole) == (True, False, True)


async def test_faults_also_break_a_reply_that_is_not_streamed(post):
    with FakeProvider([CutStream("a"), StreamError(), Raw(b"\xff<", "text/html", 502)]) as fake:
        with pytest.raises(json.JSONDecodeError):
            await (await post(fake, "anthropic")).json()
        failed = await post(fake, "anthropic")
        assert (failed.status, (await failed.json())["error"]["type"]) == (200, "overloaded_error")
        raw = await post(fake, "anthropic")
        assert (raw.status, raw.content_type, await raw.read()) == (502, "text/html", b"\xff<")


@wires
async def test_a_stream_is_held_after_a_call_until_the_event_is_set(post, wire):
    go = threading.Event()
    reply = Reply(calls=[call("f", a="first"), call("second")], hold=go, hold_after=1)
    with FakeProvider([reply, "other"]) as fake:
        response = await post(fake, wire, stream=True)
        await response.content.readuntil(b"first")
        await (await post(fake, wire)).read()  # time enough for an unheld stream to end
        assert b"second" not in response.content.read_nowait()
        go.set()
        assert b"second" in await response.content.read()


async def test_200_requests_are_served_at_once(post):
    barrier = asyncio.Barrier(200)

    async def script(request):
        await barrier.wait()
        return request.last_user

    async def echo(text):
        response = await post(fake, "anthropic", messages=[{"role": "user", "content": text}])
        return (await response.json())["content"][0]["text"]

    texts = [str(number) for number in range(200)]
    with FakeProvider(script) as fake:
        assert await asyncio.gather(*map(echo, texts)) == texts


async def test_leaving_hangs_up_on_stalled_clients_and_ends_the_thread(post):
    before = set(threading.enumerate())
    with FakeProvider([Stall("a"), Stall()]) as fake:
        (thread,) = set(threading.enumerate()) - before
        begun = await post(fake, "anthropic", stream=True)
        silent = asyncio.ensure_future(post(fake, "anthropic"))
        while len(fake.requests) < 2:
            await asyncio.sleep(0.001)
    assert not thread.is_alive()
    for waiting in (begun.read(), silent):
        with pytest.raises(aiohttp.ClientError):
            await waiting


@pytest.mark.parametrize("data", [b"", b"[1]", b"\xff", b'{"model": "\\ud83d"}', b'{"model":"m"}'])
async def test_a_body_that_is_no_request_is_refused(data):
    with FakeProvider([]) as fake:
        async with aiohttp.request("POST", fake.url + "/v1/messages", data=data) as response:
            assert (response.status, len(fake.refusals)) == (400, 1)


def test_the_address_is_unknown_until_it_starts():
    with pytest.raises(ConfigError, match="has not started"):
        _ = FakeProvider([]).env
