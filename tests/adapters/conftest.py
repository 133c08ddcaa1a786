import gzip
import json
import socket
from contextlib import AsyncExitStack

import pytest
from aiohttp import web

from tests.adapters.exchanges import ADAPTERS, Bench


@pytest.fixture(autouse=True)
def nothing_learned(monkeypatch):
    """What one test's server refused must not spare the next test a refusal."""
    monkeypatch.setattr("agentloop.adapters.exchange._learned", {})


@pytest.fixture(params=ADAPTERS)
def route(request):
    return request.param


@pytest.fixture(params=[True, False], ids=["streamed", "whole"])
def bench(request, route, serve):
    return Bench(route, request.param, serve)


@pytest.fixture
async def listen():
    """Serves one aiohttp handler on a loopback port, for what FakeProvider cannot play."""

    async def start(handler):
        runner = web.ServerRunner(
            web.Server(handler, access_log=None, handler_cancellation=True), shutdown_timeout=0.01
        )
        await runner.setup()
        stack.push_async_callback(runner.cleanup)
        listener = socket.create_server(("127.0.0.1", 0))
        await web.SockSite(runner, listener).start()
        return f"http://127.0.0.1:{listener.getsockname()[1]}"

    async with AsyncExitStack() as stack:
        yield start


@pytest.fixture(scope="session")
def recorded(corpus):
    with gzip.open(corpus / "exchanges.jsonl.gz") as lines:
        return [json.loads(line) for line in lines]
