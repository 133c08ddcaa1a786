import asyncio
import json
import socket
from contextlib import AsyncExitStack

import httpx2
import pytest
import uvicorn

from agentloop import Agent, MemoryStore, web
from agentloop.testing import ScriptedModel
from tests.web.clients import AgUiClient, AiSdkClient


def by_header(request):
    return web.Caller(**json.loads(request.headers["caller"]))


async def shut_down(server):
    """Waits for every connection and request to end, as uvicorn does in steps of 0.1 s."""
    for each in server.servers:
        each.close()
    async with asyncio.timeout(10):
        while server.server_state.connections or server.server_state.tasks:
            for connection in list(server.server_state.connections):
                connection.shutdown()
            await asyncio.sleep(0.001)


@pytest.fixture(params=[AgUiClient, AiSdkClient], ids=["ag-ui", "ai-sdk"])
async def chat(request):
    """Serves an agent with a script on loopback, and gives a client of one protocol."""

    async def start(script, tools=(), *, model=None, agent=None, **options):
        model = model or ScriptedModel(script)
        agent = Agent(model, tools=tools, store=MemoryStore(), **(agent or {}))
        app = web.app(agent, **{"authenticate": by_header, **options})
        listener = socket.create_server(("127.0.0.1", 0))
        server = uvicorn.Server(uvicorn.Config(app, log_config=None, lifespan="off"))
        server.config.load()
        server.lifespan = server.config.lifespan_class(server.config)
        await server.startup([listener])
        stack.push_async_callback(shut_down, server)
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        http = httpx2.AsyncClient(base_url=url, trust_env=False, timeout=None)
        client = request.param(await stack.enter_async_context(http))
        client.agent, client.model, client.app = agent, model, app
        return client

    async with AsyncExitStack() as stack:
        yield start
