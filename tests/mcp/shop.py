"""A server made with the official SDK. With a socket's descriptor, it serves HTTP on that."""

import asyncio
import gc
import itertools
import os
import socket
import sys
from pathlib import Path

import uvicorn
from mcp import MCPError, types
from mcp.server import MCPServer
from mcp.server.mcpserver import Context, Image
from pydantic import BaseModel

READS = types.ToolAnnotations(read_only_hint=True)


class Shop(MCPServer):
    """Lists its tools three to a page, with one that has no `properties` and one that is broken."""

    async def _handle_list_tools(self, ctx, params):
        tools = (await super()._handle_list_tools(ctx, params)).tools
        for tool in tools:
            if tool.name == "pid":
                tool.input_schema = {"type": "object"}
        broken = {"type": "object", "properties": {"a": {"type": "text"}}}
        tools.append(types.Tool(name="broken", input_schema=broken))
        start = int(params.cursor) if params and params.cursor else 0
        more = str(start + 3) if start + 3 < len(tools) else None
        return types.ListToolsResult(tools=tools[start : start + 3], next_cursor=more)


shop = Shop("shop", instructions="Prices are in cents.", log_level="CRITICAL")


class Order(BaseModel):
    id: int
    items: list[str]


@shop.tool(annotations=READS)
def get_order(order_id: int) -> Order:
    """Look an order up."""
    return Order(id=order_id, items=["rope"])


@shop.tool()
def orders() -> list[Order]:
    return [get_order(1), get_order(2)]


@shop.tool(name="harbour.book")
def book(berth: str) -> str:
    return f"Booked {berth}."


@shop.tool()
def pid() -> int:
    return os.getpid()


@shop.tool()
def variable(name: str) -> str:
    return os.environ.get(name, "unset")


@shop.tool(structured_output=False)
def photo(size: int = 3):
    return ["A photo.", Image(data=b"x" * size, format="png")]


@shop.tool(structured_output=False)
def files():
    return [
        types.EmbeddedResource(resource=types.TextResourceContents(uri="shop://a", text="Hello")),
        types.EmbeddedResource(
            resource=types.BlobResourceContents(
                uri="shop://b/c.pdf", blob="eA==", mime_type="application/pdf"
            )
        ),
        types.ResourceLink(uri="shop://d", name="d"),
    ]


@shop.tool(structured_output=False)
def narrated(texts: list[str], data: dict):
    content = [types.TextContent(text=text) for text in texts]
    return types.CallToolResult(content=content, structured_content=data)


@shop.tool()
async def sign_in(ctx: Context, leave: bool = False) -> None:
    """Adds or removes a tool."""
    shop.remove_tool("account") if leave else shop.add_tool(lambda: "Yours.", name="account")
    await ctx.notify_tools_changed()
    await ctx.session.send_tool_list_changed()


@shop.tool(structured_output=False)
def refuse(words: str, protocol: bool = False, code: int = types.INVALID_PARAMS):
    print(words, file=sys.stderr, flush=True)
    if protocol:
        raise MCPError(code, words)
    return types.CallToolResult(content=[types.TextContent(text=words)], is_error=True)


@shop.tool(annotations=READS)
def die(path: str) -> str:
    """Dies the first time that it is called with a path."""
    with open(path, "a") as file:
        file.write("x")
    if Path(path).read_text() == "x":
        os._exit(1)
    return "alive"


@shop.tool()
async def hang(path: str) -> str:
    Path(path).write_text(str(os.getpid()))
    try:
        await asyncio.Event().wait()
    finally:
        Path(path).write_text("cancelled")


def guarded(app):
    """A gateway that wants a token. /old hides the newest protocol; /lossy/N gives calls N.

    /flaky/N gives N to every other call, and /legacy is the HTTP+SSE transport.
    """
    calls, legacy = itertools.count(), shop.sse_app(sse_path="/legacy")

    async def gateway(scope, receive, send):
        headers, path = dict(scope.get("headers", ())), scope.get("path")
        method, status = headers.get(b"mcp-method"), None
        if path is None:
            return await app(scope, receive, send)
        if headers.get(b"authorization") != b"Bearer open-sesame":
            status = 401
        elif path in ("/legacy", "/messages/"):
            return await legacy(scope, receive, send)
        elif path.startswith("/flaky/") and method == b"tools/call":
            status = None if next(calls) % 2 else int(path[-3:])
        elif path == "/old" and method == b"server/discover":
            status = 400
        elif path.startswith("/lossy/") and method == b"tools/call":
            status = int(path[-3:])
        if status is None:
            return await app(scope | {"path": "/mcp"}, receive, send)
        wait = [(b"retry-after", b"3600")] if path == "/lossy/429" else []
        await send({"type": "http.response.start", "status": status, "headers": wait})
        return await send({"type": "http.response.body"})

    return gateway


if __name__ == "__main__":
    gc.freeze()  # which spares its exit a third of a second
    if sys.argv[1:]:
        config = uvicorn.Config(guarded(shop.streamable_http_app()), log_level="critical")
        uvicorn.Server(config).run([socket.socket(fileno=int(sys.argv[1]))])
    else:
        print("Starting with", os.environ.get("TOKEN"), flush=True)  # not JSON, as many servers do
        shop.run()
