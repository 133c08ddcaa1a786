"""Uses an MCP server's tools, and asks before each booking.

AGENTLOOP_MODEL=openai:gpt-6.1-terra python examples/mcp_tools.py "Book a berth for Petrel."
"""

import sys
from pathlib import Path

from agentloop import Agent, mcp

harbour = mcp.stdio(
    sys.executable,
    Path(__file__).with_name("mcp_server.py"),
    trust_hints=True,  # the server is our own, so its reads may run side by side
    options={"book": {"approval": True, "resource_key": lambda berth: f"berth/{berth}"}},
)
agent = Agent(tools=[harbour])

if __name__ == "__main__":
    with harbour:  # one process serves the run and its resumes
        result = agent.run_sync(" ".join(sys.argv[1:]) or "Book a berth for Petrel.")
        while result.status == "paused":
            decisions = {
                call.id: input(f"Allow {call.name} {call.arguments}? [y/N] ").strip() == "y"
                for call in result.pending
            }
            result = agent.resume_sync(result, decisions)
        print(result.output)
