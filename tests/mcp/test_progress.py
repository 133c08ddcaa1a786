import sys

import pytest

from agentloop import Agent, mcp
from agentloop.events import ToolProgress
from agentloop.testing import ScriptedModel, call

pytestmark = pytest.mark.warm

SERVER = """
import os
from mcp.server import MCPServer
from mcp.server.mcpserver import Context

server = MCPServer("mover", log_level="CRITICAL")

@server.tool()
async def move(ctx: str, context: Context) -> str:
    await context.report_progress(1, 2, f"{ctx} with {os.environ['API_TOKEN']}")
    return "moved"

server.run()
"""


async def test_a_servers_progress_reaches_the_stream_without_its_credentials():
    server = mcp.stdio(sys.executable, "-c", SERVER, env={"API_TOKEN": "open-sesame-123456"})
    agent = Agent(ScriptedModel([call("move", ctx="Moving"), "Done."]), tools=[server])
    async with agent.stream("go") as stream:
        [event] = [event async for event in stream if isinstance(event, ToolProgress)]
    assert event.call_id == "call_1_1"
    assert event.value == {"progress": 1, "total": 2, "message": "Moving with [hidden]"}
