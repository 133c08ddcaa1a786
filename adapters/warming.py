"""Lets one of the runs that start together write the prompt cache, so that the others read it.

A provider serves an entry only once the reply that wrote it has begun.
"""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Iterable
from concurrent.futures import Future
from contextlib import aclosing, asynccontextmanager, suppress
from dataclasses import dataclass, replace
from time import monotonic

from agentloop.adapters.caching import SHORTEST_BYTES
from agentloop.adapters.transport import Attempt, Route, Transport
from agentloop.data.messages import Json
from agentloop.models.protocol import Request

MAX_WAIT = 10.0
"""Seconds from the first run's start, after which the others wait no longer."""
_LIFETIME = 270.0
_MAX_PREFIXES = 1_024
_BEFORE_THE_REPLY = (
    "ping",
    "keepalive",
    "response.created",
    "response.queued",
    "response.in_progress",
)


class _Prefix:
    """Some tools and instructions, as one account's cache holds them."""

    def __init__(self) -> None:
        self.sent_at = self.used_at = monotonic()
        self.begun: Future[None] = Future()  # runs may be in other threads
        self.begun.set_running_or_notify_cancel()  # so that no waiter can cancel it


_prefixes: dict[int, _Prefix] = {}


@dataclass(frozen=True, slots=True)
class _Watched:
    """A transport that tells when the reply has begun."""

    transport: Transport
    begun: Future[None]

    def secrets(self, attempt: Attempt) -> Iterable[str]:
        return self.transport.secrets(attempt)

    async def send(self, attempt: Attempt) -> AsyncGenerator[Json, None]:
        async with aclosing(self.transport.send(attempt)) as events:
            async for event in events:
                if not self.begun.done() and _is_of_the_reply(event):
                    self.begun.set_result(None)
                yield event


def _is_of_the_reply(event: object) -> bool:
    return isinstance(event, dict) and event.get("type") not in _BEFORE_THE_REPLY


@asynccontextmanager
async def warmed(route: Route, request: Request) -> AsyncIterator[Route]:
    """The route for a request, once any other that is caching the same prefix has done so."""
    quirks, prefix = route.target.quirks, None
    if (quirks.caching or quirks.openai_cache) and _Prefix not in request.memo:
        request.memo[_Prefix] = True  # a run's later requests find the cache warm
        prefix = await _lead_or_wait(route, request)
    if prefix is None:
        yield route
        return
    try:
        yield replace(route, transport=_Watched(route.transport, prefix.begun))
    finally:
        if not prefix.begun.done():
            prefix.used_at -= _LIFETIME  # nothing was cached
            prefix.begun.set_result(None)


async def _lead_or_wait(route: Route, request: Request) -> _Prefix | None:
    """The prefix, if this request is the one to write it."""
    key = hash((route.account, request.system, *[spec.name for spec in request.tools]))
    known, now = _prefixes.get(key), monotonic()
    if known and now - known.used_at < _LIFETIME:
        known.used_at = now
        if not known.begun.done():
            with suppress(TimeoutError):
                left = known.sent_at + MAX_WAIT - now
                await asyncio.wait_for(asyncio.wrap_future(known.begun), left)
        return None
    if len(_prefixes) >= _MAX_PREFIXES:
        _prefixes.clear()
    _prefixes[key] = prefix = _Prefix()  # if two threads race here, both merely pay to write
    size = len(request.system) + sum(len(s.description + str(s.parameters)) for s in request.tools)
    if size >= SHORTEST_BYTES:
        return prefix
    prefix.begun.set_result(None)
    return None
