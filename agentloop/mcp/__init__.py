"""MCP servers as toolsets: over stdio, over HTTP, or from an editor's file."""

from agentloop.mcp.endpoints import ServerError
from agentloop.mcp.servers import Servers, from_config, http, stdio

__all__ = ["ServerError", "Servers", "from_config", "http", "stdio"]
