"""One connection to a server. One task opens and closes it, as the SDK's cancel scopes require."""

import asyncio
import contextlib
import math
import os
from collections.abc import AsyncIterator
from io import UnsupportedOperation
from typing import Any

import anyio
import httpx2
from mcp import Client, MCPError, StdioServerParameters, stdio_client, types
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError
from mcp.shared.message import SessionMessage

from agentloop.mcp.endpoints import Endpoint, ServerError

_SAID = "agentloop/message"
_MAX_EVENT_BYTES = 128 * 2**20  # the SDK's own limit is smaller than a screenshot


def said(error: MCPError) -> str:
    """The message that the server gave an error."""
    data = error.data if isinstance(error.data, dict) else {}
    return str(data.get(_SAID, error.message))


class Connection:
    """It starts connecting at once. `client` waits until it has."""

    def __init__(self, endpoint: Endpoint, timeout: float) -> None:
        self.usable = True
        self._endpoint, self._timeout = endpoint, timeout
        self._client: Client | None = None
        self._problem = f"it did not answer within {timeout:g} seconds"
        self._status = self._users = 0
        self._spawned = self._closing = False
        self._settled = asyncio.Event()
        self._scope = anyio.CancelScope(deadline=anyio.current_time() + timeout)
        self.owner = asyncio.create_task(self._own())

    @contextlib.asynccontextmanager
    async def client(self) -> AsyncIterator[Client]:
        """The SDK's client, or `ServerError`. Nothing is sent before it is given."""
        self._users += 1
        try:
            await self._settled.wait()
            if self._client is None:
                hint = "To see what it prints, pass stderr=sys.stderr."
                raise ServerError(
                    f"Cannot connect to the MCP server {self._endpoint.name}: {self._problem}. "
                    f"{'Check its URL and headers.' if self._endpoint.url else hint}"
                )
            yield self._client
        finally:
            self._users -= 1
            if not self.usable:
                self.retire()

    def retire(self) -> None:
        """Take no more requests, and close once those in flight have their answers."""
        self.usable = False
        if self._client and not self._users:
            self.close()

    def close(self) -> None:
        # A process that is cancelled while it is being spawned misses the SDK's orderly shutdown.
        self._closing = True
        if self._spawned:
            self._scope.cancel()

    async def _own(self) -> None:
        try:
            with self._scope:
                # A result that misses its schema must not turn a write that ran into an error.
                async with Client(self._watched(), validate_tool_results=False, cache=None) as made:
                    self._scope.deadline = math.inf
                    self._client = made
                    self._settled.set()
                    await anyio.sleep_forever()
        except Exception as error:
            self._problem = self._explain(error)
        finally:
            self.usable = False
            self._settled.set()

    def _explain(self, error: BaseException) -> str:
        """Why connecting failed. An HTTP client's own words would quote the URL or a header."""
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        if isinstance(error, ConnectionClosedError):
            if error.__cause__:
                return f"the request failed with {type(error.__cause__).__name__}"
            return "it closed the connection" if self._endpoint.url else "its process ended"
        if self._status >= 300:
            return f"it answered with HTTP {self._status}"
        if isinstance(error, MCPError):
            return self._endpoint.redact(f"it said {said(error)!r}")
        if isinstance(error, FileNotFoundError) and " -" in str(error.filename):  # may hold a key
            return "its command has arguments in it, which must be given one by one"
        if isinstance(error, UnsupportedOperation):
            return "stderr must be a real file, with a descriptor"
        if isinstance(error, OSError) and error.filename:
            return self._endpoint.redact(f"{error.strerror}: {error.filename}")
        return f"connecting raised {type(error).__name__}"

    @contextlib.asynccontextmanager
    async def _watched(self) -> AsyncIterator[Any]:
        """The transport, with a relay that notices its end, so that no call goes to a dead one."""
        sender, receiver = anyio.create_memory_object_stream[SessionMessage | Exception]()

        async def relay() -> None:
            with sender, contextlib.suppress(anyio.ClosedResourceError, anyio.BrokenResourceError):
                async for item in incoming:
                    await sender.send(_without_error_text(item))
            self.retire()

        async with self._transport() as (incoming, outgoing), anyio.create_task_group() as tasks:
            self._spawned = True
            if self._closing:
                self.close()
            tasks.start_soon(relay)
            with receiver:
                yield receiver, outgoing
            tasks.cancel_scope.cancel()

    @contextlib.asynccontextmanager
    async def _transport(self) -> AsyncIterator[Any]:
        endpoint = self._endpoint
        if endpoint.command:
            command = StdioServerParameters(
                command=endpoint.command,
                args=list(endpoint.args),
                env=dict(endpoint.env),
                cwd=endpoint.cwd,
            )
            with open(os.devnull, "w") as nowhere:
                async with stdio_client(command, endpoint.stderr or nowhere) as streams:
                    yield streams
            return
        async with (
            httpx2.AsyncClient(
                headers=endpoint.headers,
                timeout=httpx2.Timeout(None, connect=self._timeout),  # each tool has its own
                event_hooks={"response": [self._check]},
            ) as http,
            streamable_http_client(
                endpoint.url,
                http_client=http,
                max_sse_event_size=_MAX_EVENT_BYTES,
                keep_open_on_network_error=True,
            ) as streams,
        ):
            yield streams

    async def _check(self, response: httpx2.Response) -> None:
        if response.request.method != "POST":
            return
        self._status = status = response.status_code
        if status in (400, 404) and "mcp-session-id" in response.request.headers:
            self.retire()  # servers say that they have lost a session in both ways
        if status >= 500 and self._client:
            # The SDK would call it a refusal, but a gateway that gave up has passed the call on.
            raise httpx2.RemoteProtocolError(f"HTTP {status}")


def _without_error_text(item: SessionMessage | Exception) -> SessionMessage | Exception:
    """Move an error's message into its data, because the SDK writes the message on a span."""
    if isinstance(item, SessionMessage) and isinstance(item.message, types.JSONRPCError):
        error = item.message.error
        error.data = (error.data if isinstance(error.data, dict) else {}) | {_SAID: error.message}
        error.message = f"MCP error {error.code}"
    return item
