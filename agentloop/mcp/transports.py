"""Opens the streams to a server: a child process, streamable HTTP or the older HTTP+SSE."""

import contextlib
import os
import re
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

import httpx2
from mcp import StdioServerParameters, stdio_client
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client

from agentloop.mcp.endpoints import Endpoint

_MAX_EVENT_BYTES = 128 * 2**20  # the SDK's own limit is smaller than a screenshot
_NO_SESSION = re.compile(r"session|not initiali[sz]ed", re.IGNORECASE)


class StatusError(httpx2.RequestError):
    """An HTTP error in answer to a request. The SDK would drop its status."""

    def __init__(self, response: httpx2.Response) -> None:
        super().__init__(f"HTTP {response.status_code} {response.reason_phrase}".strip())
        self.status, self.body = response.status_code, response.text
        wait = response.headers.get("retry-after", "")
        self.retry_after = float(wait) if wait.isdecimal() else 0.0
        # The protocol asks for 404, but servers made from the TypeScript SDK's examples say 400.
        self.session_lost = "mcp-session-id" in response.request.headers and (
            self.status == 404 or (self.status == 400 and bool(_NO_SESSION.search(self.body)))
        )


@contextlib.asynccontextmanager
async def open_streams(
    endpoint: Endpoint,
    sse: bool,
    timeout: float,
    on_response: Callable[[httpx2.Response], Awaitable[None]],
) -> AsyncIterator[Any]:
    """The SDK's pair of streams, for incoming and outgoing messages."""

    async def note_token(request: httpx2.Request) -> None:
        token = request.headers.get("authorization", "").strip()
        if token and token not in endpoint.tokens:
            endpoint.tokens.append(token)

    class Checked(httpx2.AsyncClient):
        """A response hook would also see the refusals that `auth` goes on to mend."""

        async def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
            response = await super().send(request, **options)
            try:
                await on_response(response)
            except BaseException:
                await response.aclose()
                raise
            return response

    def http(*_: object, **__: object) -> httpx2.AsyncClient:
        return Checked(
            headers=endpoint.headers,
            auth=endpoint.auth,
            timeout=httpx2.Timeout(None, connect=timeout),  # each tool has its own
            event_hooks={"request": [note_token] if endpoint.auth else []},
        )

    async with contextlib.AsyncExitStack() as stack:
        streams: Any
        if endpoint.command:
            command = StdioServerParameters(
                command=endpoint.command,
                args=list(endpoint.args),
                env=dict(endpoint.env),
                cwd=endpoint.cwd,
            )
            stderr = endpoint.stderr or stack.enter_context(open(os.devnull, "w"))  # noqa: SIM115
            streams = stdio_client(command, stderr)
        elif sse:
            streams = sse_client(
                endpoint.url, httpx_client_factory=http, max_sse_event_size=_MAX_EVENT_BYTES
            )
        else:
            streams = streamable_http_client(
                endpoint.url,
                http_client=await stack.enter_async_context(http()),
                max_sse_event_size=_MAX_EVENT_BYTES,
                keep_open_on_network_error=True,
            )
        yield await stack.enter_async_context(streams)
