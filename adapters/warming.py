"""Lets one of the runs that start together write the prompt cache, so that the others read it.

A provider serves an entry only once the reply that wrote it has begun.
"""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Iterable
from concurrent.futures import Future
from contextlib import aclosing, asynccontextmanager, suppress
from dataclasses import dataclass, replace
from itertools import accumulate
from time import monotonic

from agentloop.adapters.caching import SHORTEST_BYTES
from agentloop.adapters.transport import Attempt, Route, Transport
from agentloop.data.messages import Json
from agentloop.models.protocol import Request

MAX_WAIT = 10.0
"""Seconds from the first run's start, after which the others wait no longer."""
_LIFETIME = 270.0
"""A little less than the shortest that a provider keeps an unused entry."""
_MAX_PREFIXES = 1_024
_OPENINGS = ("response.created", "response.queued", "response.in_progress")
_BEFORE_THE_REPLY = ("ping", "keepalive", *_OPENINGS)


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
    """Wait for what others are writing. Returns what this request is the one to write, if any."""
    quirks, start, own = route.target.quirks, monotonic(), None
    if "cache_control" in request.settings.extra.get(route.target.prefix, ()):
        return None  # the user has taken caching over, or turned it off
    tools = hash((route.account, *[spec.name for spec in request.tools]))
    shortest = SHORTEST_BYTES * (1 if quirks.caching else 2)
    # The tools are shared even if each user has other instructions, but take no breakpoint.
    for system in dict.fromkeys(("", request.system)):
        if quirks.openai_cache == "breakpoint" and not system:
            continue
        known = _prefixes.get(key := hash((tools, system)))
        if known and start - known.used_at < _LIFETIME:
            known.used_at = start
            if not (own or known.begun.done()):
                with suppress(TimeoutError):
                    left = min(known.sent_at, start) + MAX_WAIT - monotonic()
                    await asyncio.wait_for(asyncio.wrap_future(known.begun), left)
            continue
        sizes = (len(spec.description + str(spec.parameters)) for spec in request.tools)
        if any(size >= shortest for size in accumulate(sizes, initial=len(system))):
            if len(_prefixes) >= _MAX_PREFIXES:
                _prefixes.clear()
            _prefixes[key] = own = own or _Prefix()  # two threads that race both pay to write
    return own
