"""Servers, proxies and processes that behave as real ones do, and as FakeProvider does not."""

import asyncio
import gzip
import json
import os
import subprocess
import sys
import threading

import httpx2
import openai
import pytest
from aiohttp import web
from pydantic import create_model

from agentloop import (
    Agent,
    AuthError,
    ConfigError,
    ModelError,
    RequestError,
    Settings,
    TruncatedError,
    UnavailableError,
)
from agentloop.adapters import OpenAIChat, Retries, clients
from agentloop.testing import HttpError, Raw, call
from tests.adapters.exchanges import ADAPTERS, WIRES, ask, chunk, sse

SSE = "text/event-stream"
EVENTS = sse(chunk(content="Ebb "), chunk(content="é"), chunk("stop")).replace("\\u00e9", "é")
STREAM = EVENTS.encode()
WHOLE = {"choices": [{"message": {"content": "Ebb é"}, "finish_reason": "stop"}]}
BOM = b"\xef\xbb\xbf"


@pytest.fixture
def no_ambient_proxy(monkeypatch):
    for name in list(os.environ):
        if name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize(
    ("headers", "body"),
    [
        ("", STREAM),
        ("content-type: text/plain", b": hello\n\n" + STREAM),
        ("content-type: application/json", STREAM),
        (f"content-type: {SSE}\r\ncontent-type: {SSE}", STREAM),
        (f"content-type: {SSE}; charset=ISO-8859-1", STREAM),
        (f"content-type: {SSE}", BOM + STREAM),
        (f"content-type: {SSE}", b": hello\r\n\r\n" + STREAM.replace(b"\n", b"\r\n")),
        (f"content-type: {SSE}\r\ncontent-encoding: gzip", gzip.compress(STREAM, mtime=0)),
        (f"content-type: {SSE}", sse(WHOLE, "[DONE]").encode()),
        ("", json.dumps(WHOLE).encode()),
        ("content-type: application/json", BOM + json.dumps(WHOLE).encode()),
    ],
    ids=lambda value: repr(value[:40]),
)
async def test_a_reply_is_read_however_it_is_labelled_and_framed(headers, body, stream):
    async def answer(reader, writer):
        await reader.readuntil(b"]}")
        writer.write(f"HTTP/1.0 200 OK\r\n{headers}".strip().encode() + b"\r\n\r\n" + body)
        writer.close()

    async with await asyncio.start_server(answer, "127.0.0.1", 0) as server:
        url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        model = OpenAIChat("local", base_url=url, retries=0)
        assert [(await ask(model, stream=stream)).text for _ in range(2)] == ["Ebb é"] * 2


CALL = {"id": "c", "function": {"name": "moor", "arguments": "{}"}}
CALLED = sse({"model": "local", **chunk(tool_calls=[CALL])})
ITEM = {"type": "function_call", "call_id": "c", "name": "moor", "arguments": "{}"}
CUT_TEXT = {"type": "message", "status": "incomplete", "content": [{"text": "The ti"}]}


def completed(item, **response):
    return sse({"type": "response.completed", "response": {"output": [item], **response}})


@pytest.mark.parametrize(
    ("wire", "body"),
    [
        ("openai-chat", CALLED + sse({"object": "error", "message": "Died"}, "[DONE]")),
        ("openai-chat", CALLED + "event: error\n" + sse({"message": "Died"}, "[DONE]")),
        ("openai", completed(ITEM, status="failed")),
        ("openai", completed(ITEM, status="cancelled")),
        ("openai", completed({**ITEM, "arguments": "", "status": "incomplete"})),
        ("openai", completed(CUT_TEXT)),
    ],
    ids=["error object", "error event", "failed", "cancelled", "cut call", "cut text"],
)
async def test_a_broken_reply_that_ends_tidily_runs_no_write_and_is_no_answer(serve, wire, body):
    def moor():
        moored.append(1)

    moored = []
    serve([Raw(body), "OK"])
    with pytest.raises((UnavailableError, TruncatedError)):
        await Agent(ADAPTERS[wire][0]("local", retries=0), tools=[moor]).run("Go")
    assert not moored


@pytest.mark.parametrize("wire", WIRES)
async def test_later_requests_keep_configured_headers_and_none_of_the_firsts_own(
    serve, monkeypatch, wire
):
    async def traced(self, request, **options):
        request.headers.update(baggage)
        return await send(self, request, **options)

    fake, send, baggage = serve(["A", "B"]), httpx2.AsyncClient.send, {"baggage": "user=ann"}
    monkeypatch.setattr(httpx2.AsyncClient, "send", traced)
    monkeypatch.setenv(f"{wire.removesuffix('-chat').upper()}_CUSTOM_HEADERS", "Cookie: gate=1")
    await Agent(f"{wire}:local").run("Go")
    baggage.clear()
    await Agent(f"{wire}:local").run("Go")
    sent = [(r.headers.get("baggage"), r.headers.get("cookie")) for r in fake.requests]
    assert sent == [("user=ann", "gate=1"), (None, "gate=1")]


@pytest.mark.parametrize("wire", WIRES)
async def test_each_run_has_the_key_of_its_moment(serve, monkeypatch, wire):
    fake, agent = serve(lambda _: "OK"), Agent(f"{wire}:local")
    for key in "aabba":
        monkeypatch.setenv(f"{wire.removesuffix('-chat').upper()}_API_KEY", key)
        await agent.run("Go")
    assert "".join(r.headers["authorization"][-1] for r in fake.requests) == "aabba"


async def test_a_key_among_the_custom_headers_is_scrubbed(serve, monkeypatch):
    serve([HttpError(401, "Bad: hunter2hunter2")])
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Team: a\nAuthorization: Bearer hunter2hunter2")
    with pytest.raises(AuthError, match=r"Bad: \*\*\*"):
        await ask(OpenAIChat("local"))


async def test_every_request_goes_through_the_environments_proxy(
    no_ambient_proxy, listen, monkeypatch
):
    async def proxy(request):
        asked.append(request.raw_path)
        return web.json_response(WHOLE)

    asked, origin = [], await listen(lambda _: pytest.fail("The proxy was passed by."))
    monkeypatch.setenv("HTTP_PROXY", await listen(proxy))
    for _ in range(2):
        await ask(OpenAIChat("local", base_url=origin, retries=0))
    assert asked == [f"{origin}/chat/completions"] * 2


async def test_the_fake_provider_is_reached_past_a_proxy(
    no_ambient_proxy, serve, monkeypatch, route
):
    monkeypatch.setenv("HTTP_PROXY", (proxy := serve(["Proxy"])).url)
    serve(["OK"])
    kind, name, _ = ADAPTERS[route]
    assert (await ask(kind(name))).text == "OK" and not proxy.requests


@pytest.mark.parametrize("variable", ["ALL_PROXY", "SSL_CERT_FILE"])
async def test_a_bad_proxy_or_certificate_file_is_named(
    no_ambient_proxy, serve, monkeypatch, variable
):
    monkeypatch.setenv(variable, serve([]).url.replace("http://", "socks://me:hunter2@"))
    monkeypatch.setattr(clients, "_tls", clients._tls.__wrapped__)
    with pytest.raises(ConfigError, match=variable) as raised:
        await ask(OpenAIChat("local"))
    assert "hunter2" not in str(raised.value)


FORKING = """
import gc, os, sys
from agentloop import Agent, adapters

gc.disable()
__import__("litellm" if sys.argv[1] == "LiteLLM" else "openai")
gc.freeze()  # both exits then collect the clients, and not also the library
gc.enable()
agent = Agent(getattr(adapters, sys.argv[1])(sys.argv[2], retries=0, timeout=20))
agent.run_sync("Parent")
if not os.fork():
    sys.exit(agent.run_sync("Child").output != "Child")
print(os.wait()[1], agent.run_sync("Again").output)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it forks")
@pytest.mark.parametrize("model", [("OpenAIChat", "local"), ("LiteLLM", "openai/local")], ids=str)
def test_a_forked_child_leaves_its_parents_connections_alone(serve, model):
    serve(lambda request: request.last_user)
    command = [sys.executable, "-c", FORKING, *model]
    done = subprocess.run(command, capture_output=True, text=True, timeout=200)
    assert done.stdout == "0 Again\n", done.stderr


async def test_a_passed_client_that_another_loop_used_is_tried_again_or_explained(serve):
    gate = threading.Event()  # a reply that is already there is read without the other loop
    gate.set()
    serve(lambda _: gate.wait(10) and "OK")
    async with openai.AsyncOpenAI() as client:
        await asyncio.to_thread(Agent(OpenAIChat("local", client=client)).run_sync, "Go")
        gate.clear()
        with pytest.raises(ModelError, match="client for each loop"):
            await ask(OpenAIChat("local", client=client, retries=0))
        gate.set()
        await asyncio.to_thread(Agent(OpenAIChat("local", client=client)).run_sync, "Go")
        reply = await ask(OpenAIChat("local", client=client, retries=Retries(max_wait=0)))
    assert reply.text == "OK"


async def test_a_tuple_is_declared_with_items(bench):
    def plot(place: tuple[float, str], track: list[tuple[int, int]] | None = None):
        return repr(place)

    await bench.agent([call("plot", place=[1.5, "N"]), "OK"], plot).run("Go")
    assert bench.fake.requests[1].results == ["(1.5, 'N')"] and not bench.fake.refusals


@pytest.mark.parametrize("route", ["anthropic"])
async def test_an_answer_too_large_for_claudes_grammar_is_asked_for_in_words(bench):
    def script(request):
        enforced = "json_schema" in json.dumps(request.body)
        refusal = HttpError(400, "Schemas contains too many parameters with union types (17).")
        return refusal if enforced else '{"f0": 3}'

    form = create_model("Form", **{f"f{n}": (int | None, None) for n in range(17)})
    result = await bench.agent(script, output=form).run("Go")
    assert result.output.f0 == 3 and len(bench.bodies) == 2


async def test_a_refused_token_limit_is_not_moved_to_a_field_that_the_server_ignores(serve):
    def script(request):
        too_high = request.body.get("max_tokens", 0) > 100
        return HttpError(400, "max_tokens above 100 is not supported") if too_high else "OK"

    serve(script)
    with pytest.raises(RequestError, match="above 100"):
        await Agent("openai-chat:local", settings=Settings(max_tokens=200)).run("Go")


async def test_the_token_limit_moves_to_the_field_that_the_server_names(serve):
    said = "'max_tokens' is not supported with this model. Use 'max_completion_tokens' instead."
    fake = serve([HttpError(400, said), "OK"])
    await ask(OpenAIChat("deployment"), max_tokens=200)
    assert fake.requests[1].body["max_completion_tokens"] == 200
