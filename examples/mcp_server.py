"""A small MCP server over stdio, made with the official SDK, for mcp_tools.py to use."""

from mcp.server import MCPServer
from mcp.types import ToolAnnotations

server = MCPServer("harbour")
berths = {"A1": "Marigold", "A2": "", "B1": ""}


@server.tool(annotations=ToolAnnotations(read_only_hint=True))
def free_berths() -> list[str]:
    """List the berths that are free."""
    return [berth for berth, boat in berths.items() if not boat]


@server.tool()
def book(berth: str, boat: str) -> str:
    """Book a free berth for a boat."""
    if berth not in free_berths():
        return f"{berth} is not free."
    berths[berth] = boat
    return f"{boat} has {berth}."


if __name__ == "__main__":
    server.run()
