"""One connection to a server. One task opens and closes it, as the SDK's cancel scopes require."""

import asyncio
import contextlib
import math
from collections.abc import AsyncIterator, Callable
from io import UnsupportedOperation
from typing import Any

import anyio
import httpx2
from mcp import Client, MCPError, types
from mcp.client.oauth import OAuthError
from mcp.client.session import ElicitationFnT
from mcp.client.subscriptions import SubscriptionLost
from mcp.shared.exceptions import ConnectionClosedError
from mcp.shared.message import SessionMessage

from agentloop.mcp.endpoints import Endpoint, ServerError
from agentloop.mcp.transports import StatusError, open_streams

_MESSAGE = "agentloop/message"
_PROBE_ID = 1  # of `server/discover`, the SDK's first request
_SUBSCRIBE_SECONDS = 2.0


def auth_failure(error: BaseException) -> str:
    """Why `auth` gave up, if it did. Its own words may quote the authorisation server's."""
    failures = (each for each in (error, error.__cause__) if isinstance(each, OAuthError))
    return next((f"authorization failed ({type(e).__name__}: {e.reason})" for e in failures), "")


def describe(error: Exception) -> str:
    """Why a request failed, in the server's words if it gave any. They may hold secrets."""
    if failure := auth_failure(error):
        return failure
    if isinstance(cause := error.__cause__, StatusError):
        return f"{cause}: {cause.body}" if cause.body else str(cause)
    if isinstance(error, MCPError):
        data = error.data if isinstance(error.data, dict) else {}
        return str(data.get(_MESSAGE, error.message))
    return type(error).__name__


class Connection:
    """It starts connecting at once. `client` waits until it has."""

    def __init__(
        self,
        endpoint: Endpoint,
        timeout: float,
        on_change: Callable[[], None],
        on_question: ElicitationFnT | None,
    ) -> None:
        self.usable, self._on_question = True, on_question
        self._endpoint, self._timeout, self._on_change = endpoint, timeout, on_change
        self._sse = endpoint.sse or endpoint.url.partition("?")[0].endswith("/sse")
        self.has_state = not endpoint.url
        """The server is this connection's own process, or keeps a session for it."""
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
                    f"{'Check its URL, headers and auth.' if self._endpoint.url else hint}"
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
                await self._serve()
                if self._client is None and self._status in (400, 404, 405):
                    # A URL does not say which of the two HTTP transports it speaks.
                    self._sse, problem = not self._sse, self._problem
                    self.usable = True  # the end of the first transport has retired it
                    await self._serve()
                    self._problem = problem
        finally:
            self.usable = False
            self._settled.set()

    async def _serve(self) -> None:
        try:
            async with (
                Client(
                    self._relayed(),
                    mode="legacy" if self._sse else "auto",
                    # A result that misses its schema must not turn a write that ran into an error.
                    validate_tool_results=False,
                    cache=None,
                    elicitation_callback=self._on_question,
                ) as client,
                anyio.create_task_group() as tasks,
            ):
                self._scope.deadline = math.inf
                self._client, subscribed = client, asyncio.Event()
                if (tools := client.server_capabilities.tools) and tools.list_changed:
                    tasks.start_soon(self._subscribe, client, subscribed)
                    with anyio.move_on_after(_SUBSCRIBE_SECONDS):
                        await subscribed.wait()
                self._settled.set()
                await anyio.sleep_forever()
        except Exception as error:
            self._problem = self._explain(error)

    async def _subscribe(self, client: Client, subscribed: asyncio.Event) -> None:
        """Ask for changes to the tools. An older server refuses this, and sends them unasked."""
        with contextlib.suppress(Exception):
            while True:
                async with client.listen(tools_list_changed=True) as changes:
                    if subscribed.is_set():
                        self._on_change()  # one may have been missed
                    subscribed.set()
                    with contextlib.suppress(SubscriptionLost):  # as a proxy ends an idle stream
                        async for _ in changes:
                            pass  # the relay has acted on it
                await anyio.sleep(_SUBSCRIBE_SECONDS)
        subscribed.set()

    def _explain(self, error: BaseException) -> str:
        """Why connecting failed. An HTTP client's own words would quote the URL or a header."""
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        if failure := auth_failure(error):
            return failure
        if isinstance(error, ConnectionClosedError):
            if error.__cause__:
                return f"the request failed with {type(error.__cause__).__name__}"
            return "it closed the connection" if self._endpoint.url else "its process ended"
        if self._status >= 300:
            return f"it answered with HTTP {self._status}"
        if isinstance(error, MCPError):
            return self._endpoint.redact(f"it said {describe(error)!r}")
        if isinstance(error, FileNotFoundError) and " -" in str(error.filename):  # may hold a key
            return "its command has arguments in it, which must be given one by one"
        if isinstance(error, UnsupportedOperation):
            return "stderr must be a real file, with a descriptor"
        if isinstance(error, OSError) and error.filename:
            return self._endpoint.redact(f"{error.strerror}: {error.filename}")
        return f"connecting raised {type(error).__name__}"

    @contextlib.asynccontextmanager
    async def _relayed(self) -> AsyncIterator[Any]:
        """The transport, with a relay that notices its end, so that no call goes to a dead one."""
        sender, receiver = anyio.create_memory_object_stream[SessionMessage | Exception]()

        async def relay() -> None:
            with sender, contextlib.suppress(anyio.ClosedResourceError, anyio.BrokenResourceError):
                async for item in incoming:
                    if isinstance(item, SessionMessage):
                        self._inspect(item)
                    await sender.send(item)
            self.retire()

        async with (
            open_streams(self._endpoint, self._sse, self._timeout, self._check) as streams,
            anyio.create_task_group() as tasks,
        ):
            incoming, outgoing = streams
            self._spawned = True
            if self._closing:
                self.close()
            tasks.start_soon(relay)
            with receiver:
                yield receiver, outgoing
            tasks.cancel_scope.cancel()

    def _inspect(self, item: SessionMessage) -> None:
        """Act on a message before the SDK sees it, and so before any that follows it."""
        match item.message:
            case types.JSONRPCNotification(method="notifications/tools/list_changed"):
                if self._settled.is_set():
                    self._on_change()
            case types.JSONRPCError(id=id, error=error):
                refuses_probe = id == _PROBE_ID and item.metadata is None and not self._sse
                if refuses_probe and error.code != types.UNSUPPORTED_PROTOCOL_VERSION:
                    # An older server is not at fault. The SDK falls back on an empty result too,
                    # and then marks no span as failed.
                    item.message = types.JSONRPCResponse(jsonrpc="2.0", id=_PROBE_ID, result={})
                # The SDK writes the message on a span, so it travels in the data.
                data = error.data if isinstance(error.data, dict) else {}
                error.data = data | {_MESSAGE: error.message}
                error.message = f"MCP error {error.code}"

    async def _check(self, response: httpx2.Response) -> None:
        if response.request.method != "POST" and not self._sse:
            return
        self.has_state |= self._sse or "mcp-session-id" in response.headers
        self._status = response.status_code
        if self._status < 400 or self._client is None:
            return
        if self._sse:  # this transport would leave the request waiting
            self.usable = False
            self.close()
            return
        await response.aread()
        error = StatusError(response)
        if error.status in (400, 404):
            if "mcp-session-id" in response.request.headers:
                self.retire()
            if '"jsonrpc"' in error.body and not error.session_lost:
                return  # the protocol's own error, which the SDK may mend
        raise error
