"""What carries an encoded request: a vendor's SDK, LiteLLM or a cassette."""

import asyncio
import sys
from collections.abc import AsyncGenerator, Hashable, Iterable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any, Protocol

from agentloop.adapters.body import Body
from agentloop.adapters.quirks import Target
from agentloop.adapters.reader import Reader
from agentloop.data.messages import Json
from agentloop.models.protocol import Request

KEEP_ALIVE_TIMEOUTS = 10
"""How many timeouts' worth of mere keep-alives end a request. A model may think for long."""


@dataclass(slots=True)
class Attempt:
    """One try at one request."""

    request: Request
    body: Body
    reader: Reader
    timeout: float
    """Seconds of silence that end it."""
    streamed: bool = True
    """The reply comes as events. The transport clears it before it gives a whole body."""
    sent: Any = field(default=None, repr=False)
    """The HTTP request, once there is one. Its headers tell which secrets to scrub."""
    timer: asyncio.Timeout = field(default_factory=lambda: asyncio.timeout(None))
    """Ends an attempt that only keep-alives hold open."""
    restart_after: float = 0.0
    """Moving a timer costs more than reading a chunk, so it stays until this time of the loop."""

    def restart_timer(self) -> None:
        """The transport calls this once its library is loaded, and the adapter as replies grow."""
        self.restart_after = asyncio.get_running_loop().time() + self.timeout / 10
        self.timer.reschedule(self.restart_after + self.timeout * KEEP_ALIVE_TIMEOUTS)


class Transport(Protocol):
    def send(self, attempt: Attempt) -> AsyncGenerator[Json, None]:
        """Send the body, and yield the reply's events or its whole body. Errors are typed."""

    def secrets(self, attempt: Attempt) -> Iterable[str]:
        """The credentials that the attempt may have carried."""


@dataclass(frozen=True, slots=True)
class Route:
    """Whom a model's requests are written for, and how they get there."""

    name: str
    target: Target
    transport: Transport
    address: str
    """The server's scheme, host and port. Empty if only the transport's library knows them."""
    account: Hashable = field(repr=False)
    """Equal for the routes that share a rate limit. With `None`, nothing is shared."""
    instant: bool = False
    """No server is behind it, so waits are announced and not taken."""


class Interceptor(Protocol):
    """Stands between adapters and their providers, as a cassette does."""

    def target(self, route: Route) -> Target:
        """The target that tells the model's window and prices, which may depend on its address."""

    def connect(self, route: Route, request: Request) -> AbstractContextManager[Route]:
        """The route for one request and all its attempts."""


def trace_headers() -> dict[str, str]:
    """The current span's `traceparent`, if there is one. Baggage may be private, so it stays."""
    headers: dict[str, str] = {}
    if "opentelemetry.trace" in sys.modules:
        from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

        TraceContextTextMapPropagator().inject(headers)
    return headers
