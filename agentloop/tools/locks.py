"""Holds resource keys and pool slots between all the runs and event loops of a process.

A claim takes all that it needs at once, so claims cannot deadlock. It joins its keys' queues
only once its pools have had room, so it holds no key while it waits for a slot, and from then on
it is never overtaken on a key, so it cannot starve. The exception is a claim behind an abandoned
call, which may never end: it leaves its queues, so that it holds up nobody else.
"""

import asyncio
import heapq
import itertools
import math
import os
import threading
import time
import weakref
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from contextlib import asynccontextmanager
from contextvars import ContextVar
from typing import Any

from agentloop.data.errors import ConfigError
from agentloop.data.events import Wait
from agentloop.data.keys import Keys, ancestors, overlap
from agentloop.tools.threads import settle

_lock = threading.RLock()
_tickets = itertools.count()
_Queue = tuple[str, bool, bool]  # a key; whether it is written; whether only a part of it is
_queues: dict[_Queue, dict["Claim", None]] = {}
_abandoned: dict[str, "Claim"] = {}  # abandoned calls that still run, by idempotency key
_pools = weakref.WeakSet["Pool"]()
_forks = 0
holding: ContextVar["Claim | None"] = ContextVar("agentloop_claim", default=None)
"""The claim of the tool whose code is running."""


class Pool:
    """Lets `limit` calls run at once, and at most `per_second` start each second.

    Share one between any tools, runs, threads and event loops.
    """

    def __init__(self, limit: int, per_second: float | None = None, *, name: str = "") -> None:
        if limit < 1 or (per_second is not None and per_second <= 0):
            raise ConfigError("A limit on calls must be at least 1, and a rate above 0.")
        self.limit, self.per_second, self.name = limit, per_second, name
        self._empty()
        _pools.add(self)

    def _empty(self) -> None:
        self._holders: set[Claim] = set()
        self._waiters: list[tuple[int, Claim]] = []
        self._next_start = 0.0
        self._timer: threading.Timer | None = None

    @asynccontextmanager
    async def slot(self) -> AsyncIterator[None]:
        """Wait for one of the pool's slots, and hold it: `async with pool.slot(): ...`."""
        claim = Claim((), False, [self], "")
        try:
            await claim.acquire((), math.inf)
            yield
        finally:
            claim.release()

    def pace(self) -> float:
        """Count one more start against the rate, and return the seconds until it is due."""
        if self.per_second is None:
            return 0.0
        with _lock:
            now = time.monotonic()
            start = max(now, self._next_start)
            self._next_start = start + 1 / self.per_second
            return start - now

    def _has_room(self) -> bool:
        return len(self._holders) < self.limit and self._next_start <= time.monotonic()

    def _admit(self) -> None:
        while self._waiters and self._has_room():
            heapq.heappop(self._waiters)[1]._advance()
        self._arm()

    def _arm(self) -> None:
        """Wake the waiters when only the rate holds them. No one event loop is sure to last."""
        if self._waiters and len(self._holders) < self.limit and self._timer is None:
            self._timer = threading.Timer(self._next_start - time.monotonic(), self._ring)
            self._timer.daemon = True
            self._timer.start()

    def _ring(self) -> None:
        with _lock:
            self._timer = None
            self._admit()


class Slots(Pool):
    """A run's `max_concurrency`. Unlike a user's pool, it forgets a call that was abandoned."""


class Stuck(Exception):
    """A claim timed out while it waited behind an abandoned call."""


class Claim:
    """One call's hold on its keys and pools, until the last of its holders releases it."""

    def __init__(self, keys: Keys, write: bool, pools: Sequence[Pool], name: str) -> None:
        self._keys, self._write, self._name = keys, write, name
        self._pools = list(pools)
        self._queued_keys = keys or ()
        self._holds = 1
        self._arrival = next(_tickets)
        self._place: int | None = None
        self._granted = False
        self._abandoned_at: float | None = None
        self._forks = _forks
        self._unknown_writes: Iterable[str | None] = ()
        self._blocker: Claim | Pool | None = None
        self._followers: list[Claim] = []
        self._future: asyncio.Future[None] | None = None
        self._waits: list[tuple[Any, str, float]] = []
        self._lent: dict[Pool, Pool] = {}
        self.shared: tuple[str, ...] = ()
        """The keys that it also holds in a store."""
        self.on_release: Callable[[], None] | None = None
        """Called when it lets go of its keys."""
        self._outer = holding.get()
        self._borrow(self._outer)

    def _borrow(self, outer: "Claim | None") -> None:
        """A run started inside a tool uses what that tool holds, or it would wait for itself."""
        if outer is None:
            return
        self._borrow(outer._outer)
        if outer._holds:
            held = outer._queued_keys
            self._queued_keys = tuple(  # such runs still take turns among themselves
                f"\0{outer._arrival}:{key}" if overlap((key,), held) else key
                for key in self._queued_keys
            )
            self._pools = [
                outer._lent.setdefault(pool, Pool(1, pool.per_second, name=pool.name))
                if pool in outer._pools
                else pool
                for pool in self._pools
            ]

    def unshared_keys(self) -> tuple[str, ...]:
        """Its keys, but for those that a tool around it holds in a store."""
        keys, outer = self._keys or (), self._outer
        while outer:
            if outer._holds:
                keys = tuple(key for key in keys if not overlap((key,), outer.shared))
            outer = outer._outer
        return keys

    async def acquire(self, unknown_writes: Iterable[str | None], timeout: float) -> list[Wait]:
        """Wait for the keys and slots, and for those of `unknown_writes` that still run.

        Raises `Stuck` after `timeout` seconds behind an abandoned call.
        """
        with _lock:
            self._unknown_writes = unknown_writes
            for pool in self._pools:
                pool._admit()
            self._advance()
            if self._granted:
                return []
            loop, left = asyncio.get_running_loop(), timeout
            self._future = loop.create_future()
        # Only a key or a user's pool can be kept by an abandoned call.
        may_stick = unknown_writes or self._queued_keys or set(map(type, self._pools)) != {Slots}
        while True:
            timer = loop.call_later(left, settle, self._future) if may_stick else None
            try:
                await self._future
            finally:
                if timer:
                    timer.cancel()
            with _lock:
                if self._granted:
                    break
                if (left := timeout - self._stuck_for()) <= 0:
                    raise Stuck
                self._future = loop.create_future()
        ends = [since for _, _, since in self._waits[1:]] + [time.monotonic()]
        return [
            Wait(cause, end - since, on)
            for (cause, on, since), end in zip(self._waits, ends, strict=True)
        ]

    def hold(self) -> None:
        """Keep the claim until one more `release`."""
        with _lock:
            self._holds += 1

    def release(self, *, abandon: bool = False) -> None:
        """Let go. With `abandon`, whoever still holds the claim is no longer being waited for."""
        if self._forks != _forks:  # it was made before a fork, and the child has forgotten it
            return
        with _lock:
            self._holds -= 1
            if not self._holds:
                if _abandoned.get(self._name) is self:
                    del _abandoned[self._name]
                self._leave(self._pools, keys=True)
            elif abandon:
                _abandoned[self._name], self._abandoned_at = self, time.monotonic()
                slots = [pool for pool in self._pools if isinstance(pool, Slots)]
                self._leave(slots, keys=not self._write)

    def _leave(self, pools: Sequence[Pool], *, keys: bool) -> None:
        for pool in pools:
            pool._holders.discard(self)
        if keys:
            self._leave_queues()
            if self.on_release:
                self.on_release()
        self._wake_followers()
        for pool in pools:
            pool._admit()

    def _leave_queues(self) -> None:
        for name in self._own_queues() if self._place is not None else ():
            del _queues[name][self]
            if not _queues[name]:
                del _queues[name]
        self._place = None

    def _wake_followers(self) -> None:
        """A loop and not recursion, since a long queue may leave all at once."""
        waiting, self._followers = self._followers, []
        for follower in waiting:
            follower._advance()
            if follower._place is None:
                waiting += follower._followers
                follower._followers = []

    def _advance(self) -> None:
        """Take everything, or queue behind the first thing that is in the way."""
        if not self._holds:
            return
        blocker: Claim | Pool | None = None
        if self._place is None:
            blocker = self._unfinished_write() or self._full_pool()
            if blocker is None and self._queued_keys:
                self._place = next(_tickets)
                for name in self._own_queues():
                    _queues.setdefault(name, {})[self] = None
        if self._place is not None:
            blocker = self._claim_ahead(self._place) or self._full_pool()
        self._blocker = blocker
        if blocker is None:
            self._grant()
        else:
            self._wait_behind(blocker)

    def _grant(self) -> None:
        self._granted = True
        for pool in self._pools:
            pool._holders.add(self)
            pool.pace()
        if self._future is not None:
            try:
                if (loop := self._future.get_loop()) is asyncio._get_running_loop():
                    settle(self._future)  # waking a loop costs two system calls
                else:
                    loop.call_soon_threadsafe(settle, self._future)
            except RuntimeError:  # its event loop was closed under it
                self.release()

    def _wait_behind(self, blocker: "Claim | Pool") -> None:
        if isinstance(blocker, Pool):
            heapq.heappush(blocker._waiters, (self._arrival, self))
            blocker._arm()
            stop = ("max_concurrency" if isinstance(blocker, Slots) else "pool", blocker.name)
        else:
            blocker._followers.append(self)
            if blocker._is_abandoned():
                self._leave_queues()
            stop = ("unknown_outcome" if blocker._is_abandoned() else "key", "")
        if not self._waits or self._waits[-1][:2] != stop:
            self._waits.append((*stop, time.monotonic()))

    def _own_queues(self) -> set[_Queue]:
        keys, write = self._queued_keys, self._write
        parts = {(ancestor, write, True) for key in keys for ancestor in ancestors(key)}
        return parts | {(key, write, False) for key in keys}

    def _claim_ahead(self, place: int) -> "Claim | None":
        for key, _, in_part in self._own_queues():
            for write in (True, False) if self._write else (True,):
                for part in (False,) if in_part else (False, True):
                    if queue := _queues.get((key, write, part)):
                        # Following the newest keeps a long queue from all waking at once.
                        for other in itertools.chain(
                            itertools.islice(reversed(queue), 2), itertools.islice(queue, 1)
                        ):
                            if other._place is not None and other._place < place:
                                return other
        return None

    def _unfinished_write(self) -> "Claim | None":
        for name in self._unknown_writes if _abandoned else ():
            other = _abandoned.get(name or "")
            if other and other._write and overlap(self._keys, other._keys):
                return other
        return None

    def _full_pool(self) -> Pool | None:
        for pool in self._pools:
            if not pool._has_room():
                return pool
        return None

    def _is_abandoned(self) -> bool:
        return self._abandoned_at is not None and self._holds > 0

    def _stuck_for(self) -> float:
        """How long only abandoned calls have been in the way. Ordinary queueing does not count."""
        blocker = self._blocker
        ahead = (
            list(blocker._holders) if isinstance(blocker, Pool) else [blocker] if blocker else []
        )
        times = [claim._abandoned_at or 0.0 for claim in ahead if claim._is_abandoned()]
        enough = blocker.limit if isinstance(blocker, Pool) else 1
        return time.monotonic() - max(times) if len(times) >= enough else 0.0


def _forget_claims() -> None:
    """The threads that would release them do not exist in the child of a fork."""
    global _lock, _forks
    _lock, _forks = threading.RLock(), _forks + 1
    _queues.clear()
    _abandoned.clear()
    for pool in _pools:
        pool._empty()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_claims)
