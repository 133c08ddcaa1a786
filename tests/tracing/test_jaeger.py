"""A real Jaeger. The build on conda-forge is older than OTLP, so spans enter by its Zipkin port."""

import json
import socket
import subprocess
import time
from contextlib import ExitStack, contextmanager, suppress
from urllib.request import ProxyHandler, build_opener

from opentelemetry.exporter.zipkin.json import ZipkinExporter

from agentloop import Agent, tool
from agentloop.testing import HttpError, call
from tests.spans import outline

PORTS = {
    "admin.http.host-port": socket.SOCK_STREAM,
    "collector.grpc-server.host-port": socket.SOCK_STREAM,
    "collector.http-server.host-port": socket.SOCK_STREAM,
    "collector.zipkin.host-port": socket.SOCK_STREAM,
    "http-server.host-port": socket.SOCK_STREAM,
    "query.grpc-server.host-port": socket.SOCK_STREAM,
    "query.http-server.host-port": socket.SOCK_STREAM,
    "processor.jaeger-binary.server-host-port": socket.SOCK_DGRAM,
    "processor.jaeger-compact.server-host-port": socket.SOCK_DGRAM,
    "processor.zipkin-compact.server-host-port": socket.SOCK_DGRAM,
}


def poll(url, is_ready=lambda data: True):
    deadline = time.monotonic() + 60
    while time.monotonic() < deadline:
        with suppress(OSError), build_opener(ProxyHandler({})).open(url, timeout=10) as response:
            if is_ready(data := json.load(response)["data"]):
                return data
        time.sleep(0.05)
    raise AssertionError(f"Jaeger had no answer at {url}")


@contextmanager
def jaeger(binary):
    """Gives the addresses of its Zipkin port and of its query API and UI."""
    flags = {}
    with ExitStack() as stack:
        for flag, kind in PORTS.items():
            free = stack.enter_context(socket.socket(type=kind))
            free.bind(("127.0.0.1", 0))
            flags[flag] = f"127.0.0.1:{free.getsockname()[1]}"
    flags["reporter.grpc.host-port"] = flags["collector.grpc-server.host-port"]
    command = [binary, "--log-level=error", *(f"--{flag}={at}" for flag, at in flags.items())]
    # Its own traces would go to a default port, which is not this test's.
    host, port = flags["processor.jaeger-compact.server-host-port"].split(":")
    env = {"JAEGER_DISABLED": "true", "JAEGER_AGENT_HOST": host, "JAEGER_AGENT_PORT": port}
    with subprocess.Popen(command, env=env) as process:
        try:
            query = f"http://{flags['query.http-server.host-port']}"
            poll(f"{query}/api/services")
            yield f"http://{flags['collector.zipkin.host-port']}/api/v2/spans", query
        finally:
            process.kill()


@tool(read_only=True)
def get_order(order_id: str) -> str:
    return "shipped"


def refund() -> str:
    raise ValueError


async def test_jaeger_gives_the_tree_back(program, spans, serve):
    binary = program("jaeger-all-in-one")
    calls = [call("get_order", order_id="A1"), call("get_order", order_id="B2"), call("refund")]
    serve([HttpError(429, retry_after=0), calls, "Done."])
    agent = Agent("anthropic:claude-sonnet-5-6", tools=[get_order, refund], name="clerk")
    result = await agent.run("Go.")

    with jaeger(binary) as (zipkin, query):
        ZipkinExporter(endpoint=zipkin).export(spans.all)
        url = f"{query}/api/traces/{spans.all[0].context.trace_id:032x}"
        (found,) = poll(url, lambda data: len(data[0]["spans"]) == len(spans.all))

    stored = sorted(found["spans"], key=lambda span: span["startTime"])
    rows = [
        (s["spanID"], s["references"][0]["spanID"] if s["references"] else None, s["operationName"])
        for s in stored
    ]
    chat, read = "chat claude-sonnet-5-6", "execute_tool get_order"
    steps = [chat, read, read, "execute_tool refund", "observe", chat]
    assert outline(rows) == [("invoke_agent clerk", steps)]
    tags = [{tag["key"]: tag["value"] for tag in span["tags"]} for span in stored]
    tokens = sum(int(each.get("gen_ai.usage.input_tokens", 0)) for each in tags)
    assert tokens == result.usage.input_tokens > 0
    assert (tags[1]["agentloop.attempts"], len(stored[1]["logs"])) == ("2", 1)
    assert (tags[4]["error"], tags[4]["error.type"]) == (True, "ValueError")
