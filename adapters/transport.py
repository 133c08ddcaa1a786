"""What carries an encoded request: a vendor's SDK, LiteLLM or a cassette."""

import sys
from collections.abc import AsyncGenerator, Hashable, Iterable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any, Protocol

from agentloop.adapters.body import Body
from agentloop.adapters.quirks import Target
from agentloop.adapters.reader import Reader
from agentloop.adapters.retries import Retries
from agentloop.data.messages import Json
from agentloop.models.protocol import Request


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
    retries: Retries
    address: str
    """The server's scheme, host and port. Empty if only the transport's library knows them."""
    account: Hashable = field(repr=False)
    """Equal for the routes that share a rate limit. With `None`, nothing is shared."""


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
