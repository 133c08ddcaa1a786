"""Connections, the clients that users pass, and what the SDKs do on their own."""

import asyncio
import base64
import json
import os
import struct
import subprocess
import sys
import zlib

import anthropic
import openai
import pytest
from aiohttp import web
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from agentloop import Agent, AuthError, ConfigError, ModelError, RateLimitError, Settings
from agentloop.adapters import Anthropic, OpenAIChat, OpenAIResponses, Retries
from agentloop.testing import HttpError, Received, Reply, call
from agentloop.testing.wires import WRITERS
from tests.adapters.exchanges import ADAPTERS, WIRES, ask, tide

streamed_or_not = pytest.mark.parametrize("stream", [True, False])


def frame(payload, kind="chunk", message="event"):
    """One message of AWS's binary event stream."""
    headers = b"".join(
        struct.pack(f">B{len(name)}sBH", len(name), name.encode(), 7, len(value)) + value.encode()
        for name, value in ((":message-type", message), (f":{message}-type", kind))
    )
    body = json.dumps(payload).encode()
    data = struct.pack(">II", 16 + len(headers) + len(body), len(headers))
    data += struct.pack(">I", zlib.crc32(data)) + headers + body
    return data + struct.pack(">I", zlib.crc32(data))


def two_steps(wire, seen):
    """A handler for any path, which calls a tool and then answers with its result."""

    async def handle(http):
        request = Received(wire, {"model": "m", **await http.json()}, http.headers, http.path_qs)
        seen.append((request, http.transport.get_extra_info("peername")))
        reply = Reply(request.results[0]) if request.turns else Reply("", [call("tide", port="A")])
        writer, binary = WRITERS[wire](request, reply), http.path.endswith("response-stream")
        if not (binary or request.body.get("stream")):
            return web.json_response(writer.whole())
        kind = "application/vnd.amazon.eventstream" if binary else "text/event-stream"
        response = web.StreamResponse(headers={"content-type": kind})
        await response.prepare(http)
        stream = b"".join([event async for event in writer.content()]) + writer.ending()
        if binary:
            events = [line[6:] for line in stream.splitlines() if line.startswith(b"data: ")]
            stream = b"".join(frame({"bytes": base64.b64encode(e).decode()}) for e in events)
        await response.write(stream)
        await asyncio.sleep(0.01)  # the body ends after its last event, in a packet of its own
        return response

    return handle


async def completes(model, stream):
    result = await Agent(model, tools=[tide], settings=Settings(stream=stream)).run("Go")
    assert result.output == "high at A"


@streamed_or_not
async def test_one_connection_serves_every_step_and_every_run(listen, route, stream):
    if stream and route == "litellm-anthropic":
        pytest.skip("LiteLLM may hang up before the end of such a body")
    kind, name, wire = ADAPTERS[route]
    url = await listen(two_steps(wire, seen := []))
    for _ in range(2):
        await completes(kind(name, base_url=url), stream)
    assert len(seen) == 4 and len({peer for _, peer in seen}) == 1


def test_one_model_serves_one_event_loop_after_another(route, serve):
    serve(["A", "B"])
    model = ADAPTERS[route][0](ADAPTERS[route][1])
    assert [asyncio.run(ask(model)).text for _ in range(2)] == ["A", "B"]


@streamed_or_not
@pytest.mark.parametrize(
    ("kind", "path"),
    [
        (OpenAIChat, "/openai/deployments/mine/chat/completions"),
        (OpenAIResponses, "/openai/responses"),
    ],
)
async def test_an_azure_client(listen, stream, kind, path):
    url = await listen(two_steps(kind.wire.name, seen := []))
    async with openai.AsyncAzureOpenAI(
        azure_endpoint=url, api_key="fake", api_version="v"
    ) as azure:
        await completes(kind("mine", client=azure), stream)
    assert seen[0][0].path == f"{path}?api-version=v" and seen[0][0].headers["api-key"] == "fake"


def bedrock(url):
    pytest.importorskip("botocore")
    keys = {"aws_access_key": "FAKEACCESS", "aws_secret_key": "fake", "aws_region": "us-east-1"}
    return anthropic.AsyncAnthropicBedrock(base_url=url, **keys)


@streamed_or_not
async def test_a_bedrock_client(listen, stream):
    async with bedrock(await listen(two_steps("anthropic", seen := []))) as client:
        await completes(Anthropic("anthropic.claude-sonnet-5-6", client=client), stream)
    request, ending = seen[0][0], "-with-response-stream" * stream
    assert request.path == f"/model/anthropic.claude-sonnet-5-6/invoke{ending}"
    assert "Credential=FAKEACCESS/" in request.headers["authorization"]


async def test_an_error_inside_a_bedrock_stream_is_typed(listen):
    async def throttle(_):
        body = frame({"message": "Too many requests"}, "throttlingException", "exception")
        return web.Response(body=body, content_type="application/vnd.amazon.eventstream")

    async with bedrock(await listen(throttle)) as client:
        with pytest.raises(RateLimitError, match="Too many requests"):
            await ask(Anthropic("claude", client=client, retries=0))


@streamed_or_not
async def test_a_vertex_client(listen, stream):
    url = await listen(two_steps("anthropic", seen := []))
    options = {"region": "us-east5", "project_id": "mine", "access_token": "fake"}
    async with anthropic.AsyncAnthropicVertex(base_url=url, **options) as client:
        await completes(Anthropic("claude-sonnet-5-6", client=client), stream)
    verb = "streamRawPredict" if stream else "rawPredict"
    assert seen[0][0].path.endswith(f"/publishers/anthropic/models/claude-sonnet-5-6:{verb}")


@pytest.mark.parametrize("wire", WIRES)
async def test_a_passed_client_does_not_retry_on_its_own_and_its_key_is_scrubbed(serve, wire):
    fake = serve(lambda _: HttpError(500, "Bad: hunter2hunter2"))
    make = anthropic.AsyncAnthropic if wire == "anthropic" else openai.AsyncOpenAI
    async with make(base_url=fake.url, api_key="hunter2hunter2", max_retries=5) as client:
        with pytest.raises(ModelError, match=r"Bad: \*\*\*"):
            await ask(ADAPTERS[wire][0]("any", client=client, retries=Retries(1, max_wait=0)))
        assert len(fake.requests) == 2 and not client.is_closed()


@pytest.mark.parametrize(
    "credential",
    [
        {"api_key": "hunter2hunter2"},
        {"azure_ad_token": "hunter2hunter2"},
        {"azure_ad_token_provider": lambda: "eyJhbGciOi.hunter2hunter2.c2ln"},
        {"api_key": "other", "default_headers": {"Authorization": "Bearer hunter2hunter2"}},
    ],
    ids=["key", "token", "provider", "header"],
)
async def test_an_azure_credential_that_the_server_echoes_is_scrubbed(serve, credential):
    def echo(request):
        sent = request.headers.get("authorization") or request.headers["api-key"]
        return HttpError(401, f"Bad: {sent.split()[-1]}")

    options = {"azure_endpoint": serve(echo).url, "api_version": "v", **credential}
    async with openai.AsyncAzureOpenAI(**options) as client:
        with pytest.raises(ModelError, match=r"Bad: \*\*\* "):
            await ask(OpenAIChat("any", client=client))


def test_a_sync_client_is_refused(serve):
    with openai.OpenAI(base_url=serve([]).url) as client, pytest.raises(ConfigError, match="Async"):
        OpenAIChat("any", client=client)


@streamed_or_not
async def test_a_passed_client_emits_no_span_of_its_own(serve, stream):
    fake, spans, provider = serve(["A", "B"]), InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(spans))
    tracing = {"tracer_provider": provider}
    async with anthropic.AsyncAnthropic(base_url=fake.url, open_telemetry=tracing) as client:
        await ask(Anthropic("any", client=client), stream=stream)
        assert not spans.get_finished_spans()
        hello = [{"role": "user", "content": "Hello"}]
        await client.messages.create(model="any", max_tokens=9, messages=hello)
        assert len(spans.get_finished_spans()) == 1  # its owner's calls are still traced


# Any other address is refused before it is looked up or connected to.
CONFINED = """
import sys

def watch(event, args):
    if event in ("socket.getaddrinfo", "socket.connect"):
        host = args[0] if event == "socket.getaddrinfo" else args[1][0]
        if host not in ("127.0.0.1", b"127.0.0.1"):
            print("reached for", host)
            raise OSError("refused")

sys.addaudithook(watch)
import agentloop, agentloop.adapters
assert not {"openai", "anthropic", "litellm"} & set(sys.modules)
for name in ("openai/gpt-4.1", "anthropic/claude-sonnet-5-6"):
    agent = agentloop.Agent("litellm:" + name)
    assert agent.run_sync("Go").output == "OK"
    for _ in range(2):
        try:
            agent.run_sync("Go")
        except agentloop.AgentError:
            pass
"""


def test_litellm_is_offline_and_silent_by_default(serve, tmp_path):
    fake = serve(["OK", HttpError(400), Reply("Hi", stop="a_new_reason")] * 2)
    env = {name: value for name, value in os.environ.items() if "LITELLM" not in name}
    command = [sys.executable, "-c", CONFINED]
    done = subprocess.run(
        command, env=env, cwd=tmp_path, capture_output=True, text=True, timeout=100
    )
    assert (done.stdout, done.stderr, done.returncode) == ("", "", 0) and len(fake.requests) == 6


@pytest.mark.parametrize("wire", ["openai", "openai-chat", "anthropic"])
async def test_later_requests_are_addressed_and_refused_like_the_sdks_first(serve, wire):
    def script(request):
        if request.last_user == "Again.":
            return HttpError(401, f"Wrong key: {key}")
        return HttpError(429, retry_after=0) if len(provider.requests) == 2 else "ok"

    provider = serve(script)
    key = provider.env["ANTHROPIC_API_KEY" if wire == "anthropic" else "OPENAI_API_KEY"]
    agent = Agent(f"{wire}:test")
    assert [(await agent.run("Hi.")).output for _ in range(2)] == ["ok", "ok"]
    with pytest.raises(AuthError, match="Wrong key") as caught:
        await agent.run("Again.")
    assert key not in str(caught.value)
    first, _, later, _ = provider.requests
    changed = {name.lower() for name, _ in set(first.headers.items()) ^ set(later.headers.items())}
    assert (later.path, {n for n in changed if "stainless" not in n}) == (first.path, set())


@pytest.mark.parametrize("vendor", ["openai", "anthropic"])
def test_the_first_run_imports_its_sdk_off_the_event_loop(serve, vendor):
    serve(["OK"])
    script = f"""
import asyncio, gc, sys, threading, agentloop
gc.disable()
def hook(event, arguments):
    if event == "import" and arguments[0] == "{vendor}._client":
        print(threading.current_thread() is threading.main_thread())
sys.addaudithook(hook)
asyncio.run(agentloop.Agent("{vendor}:small").run("Hi"))
gc.freeze()
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False\n"
