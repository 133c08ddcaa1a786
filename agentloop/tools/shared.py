"""Holds a call's resource keys between all the processes that share its store.

A call comes here once it holds its keys in its own process. The store has one queue, in which a
claim waits only for earlier ones, so that none can starve or deadlock.
"""

import asyncio
import os
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

from agentloop.data.errors import StoreError
from agentloop.data.events import Wait
from agentloop.data.keys import SharedKeys
from agentloop.tools.locks import Stuck

_SHORTEST_POLL, _LONGEST_POLL = 0.002, 0.1
_FRESH_SECONDS = 0.25
"""For how long "granted" is believed without asking again."""
_abandoning: set[asyncio.Task[None]] = set()


class SharedClaim:
    """One call's place in the store's queue."""

    def __init__(self, store: SharedKeys, keys: Sequence[str], write: bool) -> None:
        self._store, self._keys, self._write = store, keys, write
        self._name = ""
        self._asked_at = 0.0

    async def acquire(self, timeout: float) -> list[Wait]:
        """Wait for the keys. Raises `Stuck` after `timeout` seconds behind an abandoned call."""
        began = unblocked_at = time.monotonic()
        has_waited = False
        while True:
            if not self._name:
                self._name = f"\tclaim-{os.urandom(12).hex()}"  # no session has a tab in its name
                await self._store.claim(self._name, self._keys, self._write)
            now = self._asked_at = time.monotonic()
            standing = await self._store.standing(self._name)
            if standing == "granted":
                return [Wait("key", now - began)] if has_waited else []
            if standing != "waiting":
                self.release()  # an abandoned call may never end, so do not hold others up
            if standing != "blocked":
                unblocked_at = now
            elif now - unblocked_at > timeout:
                raise Stuck
            has_waited = True
            await asyncio.sleep(min(_SHORTEST_POLL + (now - began) / 8, _LONGEST_POLL))

    async def is_held(self) -> bool:
        """Asked just before the call runs, since a process that was frozen loses its keys."""
        if time.monotonic() - self._asked_at > _FRESH_SECONDS:
            with suppress(StoreError):
                return await self._store.standing(self._name) == "granted"
            return False
        return True

    def lapse_test(self) -> Callable[[], bool] | None:
        """Tells whether a write's keys may have passed to another since now, if they are leased."""
        has_lapsed = getattr(self._store, "has_lapsed", None)
        return partial(has_lapsed, time.monotonic()) if has_lapsed and self._write else None

    def release(self) -> None:
        if name := self._name:
            self._name = ""
            self._store.release(name)

    def abandon(self) -> None:
        """If the call still runs, tell those who wait for it that they may wait in vain."""

        async def tell(name: str) -> None:
            with suppress(StoreError):
                await self._store.abandon(name)

        if self._name:
            _abandoning.add(task := asyncio.create_task(tell(self._name)))
            task.add_done_callback(_abandoning.discard)
