"""Keeps a server connected on a thread of its own, so that runs on any event loop can share it."""

import asyncio
import atexit
import contextvars
import logging
import threading
from collections.abc import Awaitable, Callable
from typing import TypeVar

from mcp import Client, MCPError, types
from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError

from agentloop.data.messages import Json
from agentloop.mcp.connection import Connection, said
from agentloop.mcp.endpoints import Endpoint, ServerError

T = TypeVar("T")


class Link(threading.Thread):
    """Connects at the first request, and again at the first after the connection is lost."""

    def __init__(self, endpoint: Endpoint, timeout: float) -> None:
        super().__init__(name="agentloop-mcp", daemon=True)
        self._endpoint, self._timeout = endpoint, timeout
        self._loop = asyncio.new_event_loop()
        self._closing = asyncio.Event()
        self._connections: list[Connection] = []
        self.start()

    def run(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(self._serve(), context=contextvars.Context())

    async def _serve(self) -> None:
        await self._closing.wait()
        for connection in self._connections:
            connection.close()
        await asyncio.gather(*[connection.owner for connection in self._connections])

    def close(self) -> None:
        """Begin to stop the server. The thread ends when it has stopped."""
        if not self._loop.is_closed():
            self._loop.call_soon_threadsafe(self._closing.set)

    async def list_tools(self) -> list[types.Tool]:
        """Every page of the server's tools, or `ServerError`."""
        try:
            try:
                return await self._request(self._pages)
            except ConnectionClosedError:  # it died as it was asked
                return await self._request(self._pages)
        except ServerError:
            raise
        except Exception as error:
            why = said(error) if isinstance(error, MCPError) else type(error).__name__
            raise ServerError(
                f"The MCP server {self._endpoint.name} did not list its tools: "
                f"{self._endpoint.redact(why)}"
            ) from None

    async def call_tool(self, name: str, arguments: Json) -> types.CallToolResult:
        return await self._request(lambda client: client.call_tool(name, arguments))

    async def _pages(self, client: Client) -> list[types.Tool]:
        tools: list[types.Tool] = []
        cursors: list[str | None] = [None]
        async with asyncio.timeout(self._timeout):
            while client.server_capabilities.tools is not None:
                page = await client.list_tools(cursor=cursors[-1])
                tools += page.tools
                if not page.next_cursor or page.next_cursor in cursors:
                    break
                cursors.append(page.next_cursor)
        return tools

    async def _request(self, send: Callable[[Client], Awaitable[T]]) -> T:
        async def once() -> T:
            async with self._connection().client() as client:
                return await send(client)

        async def request() -> T:
            try:
                return await once()
            except SessionNotFoundError:  # refused unread, so sending it again repeats nothing
                return await once()

        return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(request(), self._loop))

    def _connection(self) -> Connection:
        if self._closing.is_set():
            raise ServerError(f"The MCP server {self._endpoint.name} has been closed.")
        if not (self._connections and self._connections[-1].usable):
            self._connections = [old for old in self._connections if not old.owner.done()]
            self._connections.append(Connection(self._endpoint, self._timeout))
        return self._connections[-1]


@atexit.register
def _stop_servers() -> None:
    links = [thread for thread in threading.enumerate() if isinstance(thread, Link)]
    for link in links:
        link.close()
    for link in links:
        link.join()


# These log a URL's key, and whatever else a server prints. Other threads' records are kept.
for _name in ("httpx2", "mcp.client.stdio", "mcp.client.streamable_http"):
    logging.getLogger(_name).addFilter(lambda _: not isinstance(threading.current_thread(), Link))
