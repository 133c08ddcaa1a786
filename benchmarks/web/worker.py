"""Serves the same agent with one library: python worker.py LIBRARY. It prints its port."""

import asyncio
import gc
import os
import socket
import sys
import time

import uvicorn
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Mount, Route

MODEL, INSTRUCTIONS = "openai-chat:gpt-4.1", "You look items up, and then report on them."


async def look_up(item: str) -> str:
    """Look an item up."""
    return "x" * 1024


def agentloop(store):
    from agentloop import Agent, MemoryStore, tool, web

    async def authenticate(request):
        return "ana"

    tools = [tool(look_up, read_only=True)]
    agent = Agent(MODEL, tools=tools, instructions=INSTRUCTIONS, store=store or MemoryStore())
    return [Mount("", web.app(agent, authenticate=authenticate))], agent.spec.store


def pydantic_ai():
    from pydantic_ai import Agent
    from pydantic_ai.ui.ag_ui import AGUIAdapter
    from pydantic_ai.ui.vercel_ai import VercelAIAdapter

    agent = Agent(MODEL, tools=[look_up], instructions=INSTRUCTIONS)

    async def ag_ui(request):
        return await AGUIAdapter.dispatch_request(request, agent=agent)

    async def ai_sdk(request):
        return await VercelAIAdapter.dispatch_request(request, agent=agent, sdk_version=6)

    return [
        Route("/ag-ui", ag_ui, methods=["POST"]),
        Route("/ai-sdk", ai_sdk, methods=["POST"]),
    ], None


async def cpu(request):
    return JSONResponse(time.process_time())


async def remains(request):
    gc.collect()
    kinds = {"Run", "Live", "Tail", "Log", "Thread", "View", "EventStream"}
    ours = [k for k in map(type, gc.get_objects()) if str(k.__module__).startswith("agentloop")]
    sessions = await store.list_sessions(limit=10**6)
    return JSONResponse(
        {
            "tasks": len(asyncio.all_tasks()),
            "connections": len(server.server_state.connections),
            "objects of runs": sum(kind.__name__ in kinds for kind in ours),
            "unfinished sessions": sum(s.status != "done" or s.is_locked for s in sessions),
        }
    )


routes, store = pydantic_ai() if sys.argv[1] == "pydantic-ai" else agentloop(os.getenv("STORE"))
app = Starlette(routes=[Route("/cpu", cpu), Route("/remains", remains), *routes])
listener = socket.create_server(("127.0.0.1", 0), backlog=4096)
print(listener.getsockname()[1], flush=True)
server = uvicorn.Server(uvicorn.Config(app, log_level="warning", loop="asyncio", http="h11"))
server.run([listener])
