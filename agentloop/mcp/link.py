"""Keeps a server connected on a thread of its own, so that runs on any event loop can share it."""

import asyncio
import atexit
import contextvars
import logging
import threading
import time
from collections.abc import Awaitable, Callable, Coroutine
from dataclasses import dataclass
from typing import Any, TypeVar

from mcp import Client, MCPError, types
from mcp.shared.exceptions import ConnectionClosedError

from agentloop.core.effects import Answered
from agentloop.data.errors import AgentError
from agentloop.data.messages import Json
from agentloop.mcp.connection import Connection, describe
from agentloop.mcp.elicitation import Elicitation, Outcome
from agentloop.mcp.endpoints import MAX_ERROR, Endpoint, ServerError
from agentloop.mcp.transports import StatusError
from agentloop.tools.attempts import logger

T = TypeVar("T")

_RELIST_SECONDS = 2.0


@dataclass(frozen=True, slots=True)
class Listing:
    """What a server offers, and what it says of itself."""

    tools: list[types.Tool]
    name: str
    instructions: str


class Link(threading.Thread):
    """Connects at the first request, and again at the first after the connection is lost.

    `on_change` is called on this thread, once a change that the server announced is in `listing`.
    """

    def __init__(
        self, endpoint: Endpoint, timeout: float, on_change: Callable[[], None], may_ask: bool
    ) -> None:
        super().__init__(name="agentloop-mcp", daemon=True)
        self.listing: Listing | None = None
        self.connected_at = 0.0
        self.call_ids: set[str] = set()
        """Of the calls that the latest connection has answered."""
        self._endpoint, self._timeout, self._on_change = endpoint, timeout, on_change
        self._elicitation = Elicitation(endpoint)
        self._on_question: Any = self._elicitation.on_request if may_ask else None
        self._listing_lock, self._stale = asyncio.Lock(), False
        self._listed_at, self._problem = 0.0, ""
        self._hangs = False
        """The last listing failed only when its time was up."""
        self._relisting: asyncio.Task[None] | None = None
        self._retrying: asyncio.Task[None] | None = None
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
        self.call_soon(self._closing.set)

    @property
    def has_state(self) -> bool:
        """Whether what the server holds in memory may end with the connection."""
        return any(connection.has_state for connection in self._connections)

    def call_soon(self, function: Callable[[], object]) -> None:
        if not self._loop.is_closed():
            self._loop.call_soon_threadsafe(function)

    async def list_tools(self, *, needed: bool) -> None:
        """Bring `listing` up to date, or raise `ServerError`.

        A server that hung last time is tried again in the background, unless it is `needed`.
        """
        await self._on_thread(self._list() if needed else self._list_unless_hanging())

    async def call_tool(
        self, name: str, arguments: Json, report: Callable[[Json], None], answered: Answered | None
    ) -> Outcome:
        async def tell(progress: float, total: float | None, message: str | None) -> None:
            message = message and self._endpoint.credential_filter()(message)
            report({"progress": progress, "total": total, "message": message})

        async def send(responses: Json | None, state: str | None) -> types.Result:
            def once(client: Client) -> Awaitable[types.Result]:
                return client.session.call_tool(
                    name,
                    arguments,
                    progress_callback=tell,
                    input_responses=responses,
                    request_state=state,
                    allow_input_required=True,
                )

            try:
                return await self._request(once)
            except MCPError as error:
                if error.code != types.HEADER_MISMATCH:
                    raise
            await self._list()  # it was refused unread, for headers made from a stale schema
            return await self._request(once)

        async def call() -> Outcome:
            result = await self._elicitation.call(send, answered)
            if self._relisting:  # the model's next step should have the tools that this call added
                await asyncio.wait([self._relisting], timeout=_RELIST_SECONDS)
            return result

        return await self._on_thread(call())

    async def _on_thread(self, work: Coroutine[Any, Any, T]) -> T:
        return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, self._loop))

    async def _list_unless_hanging(self) -> None:
        if not self._hangs:
            return await self._list()
        if not self._retrying or self._retrying.done():
            self._retrying = asyncio.create_task(self._list())
            self._retrying.add_done_callback(lambda task: task.cancelled() or task.exception())
        raise ServerError(self._problem)

    async def _list(self) -> None:
        """Runs that ask during one listing share the next, or each would wait for all before it."""
        asked_at = time.monotonic()
        async with self._listing_lock:  # so that an older list never replaces a newer one
            if self._listed_at <= asked_at:
                began = time.monotonic()
                self._problem, ended = await self._try_to_list(), time.monotonic()
                self._hangs = bool(self._problem) and ended - began >= self._timeout
                self._listed_at = ended if self._hangs else began  # nobody waits for that twice
            if self._problem:
                raise ServerError(self._problem)

    async def _try_to_list(self) -> str:
        """Gives what went wrong, if anything did."""
        try:
            self.listing = await self._request(self._pages, may_repeat=True)
        except ServerError as error:
            return str(error)
        except Exception as error:
            why = self._endpoint.redact(describe(error))[:MAX_ERROR]
            return f"The MCP server {self._endpoint.name} did not list its tools: {why}"
        return ""

    async def _pages(self, client: Client) -> Listing:
        tools: list[types.Tool] = []
        cursors: list[str | None] = [None]
        async with asyncio.timeout(self._timeout):
            while client.server_capabilities.tools is not None:
                page = await client.list_tools(cursor=cursors[-1])
                tools += page.tools
                if not page.next_cursor or page.next_cursor in cursors:
                    break
                cursors.append(page.next_cursor)
        name = client.server_info.name if client.server_info else self._endpoint.name
        return Listing(tools, name, (client.instructions or "").strip())

    def _tools_changed(self) -> None:
        self._stale = True
        self._relisting = self._relisting or asyncio.create_task(self._relist())

    async def _relist(self) -> None:
        try:
            unchanged = 0  # a server may announce a change whenever it is asked for its tools
            while self._stale and unchanged < 3:
                self._stale, before = False, self.listing
                await self._list()
                unchanged = unchanged + 1 if self.listing == before else 0
                self._on_change()
        except AgentError as error:
            if not self._closing.is_set():
                logger.warning("An MCP server's tools stay as they were. %s", error)
        finally:
            self._relisting = None

    async def _request(self, send: Callable[[Client], Awaitable[T]], may_repeat: bool = False) -> T:
        """If the connection ends, a request that does no harm, or was not read, is sent again."""
        try:
            async with self._connection().client() as client:
                return await send(client)
        except ConnectionClosedError as error:
            cause = error.__cause__
            if not (may_repeat or (isinstance(cause, StatusError) and cause.session_lost)):
                raise
        async with self._connection().client() as client:
            return await send(client)

    def _connection(self) -> Connection:
        if self._closing.is_set():
            raise ServerError(f"The MCP server {self._endpoint.name} has been closed.")
        if not (self._connections and self._connections[-1].usable):
            if self.listing and not self._listing_lock.locked():
                self._tools_changed()  # a server that has restarted may have others
            self.connected_at, self.call_ids = time.time(), set()
            self._connections = [old for old in self._connections if not old.owner.done()]
            self._connections.append(
                Connection(self._endpoint, self._timeout, self._tools_changed, self._on_question)
            )
        return self._connections[-1]


@atexit.register
def _stop_servers() -> None:
    links = [thread for thread in threading.enumerate() if isinstance(thread, Link)]
    for link in links:
        link.close()
    for link in links:
        link.join()


# These log a URL's key, and whatever else a server prints. Other threads' records are kept.
for _name in (
    "httpx2",
    "mcp.client.sse",
    "mcp.client.stdio",
    "mcp.client.streamable_http",
    "mcp.client.auth.oauth2",
):
    logging.getLogger(_name).addFilter(lambda _: not isinstance(threading.current_thread(), Link))
