"""The stored runs that are live in this process, and how news of them gets to and from a store."""

import asyncio
import contextvars
import os
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, cast

from agentloop.core.log import Listener, Log
from agentloop.data.events import Event, Received
from agentloop.data.formats import entries_from_json
from agentloop.runtime.result import Result
from agentloop.stores import Mailbox, Store
from agentloop.stores.sessions import StoreJournal, supports

POLL_SECONDS = 0.1
CANCEL = "cancel"
_UNSTORED_KEPT = 10_000

live_runs: dict[str, "Live"] = {}
"""By the nonce of the entry that started or resumed each."""

Poll = Callable[[Store, dict[Any, str]], Awaitable[None]]
"""Asks a store once for all its subscribers, each of which is given with its session."""
_polls: dict[object, tuple[dict[Any, str], asyncio.Task[None]]] = {}


def subscribe(poll: Poll, store: Store, subscriber: object, session: str) -> Callable[[], None]:
    """Join the one task that polls this store on this event loop. Gives the way to leave."""

    async def keep_polling() -> None:
        seconds = 0.0
        while True:
            await asyncio.sleep(min(max(POLL_SECONDS, seconds * 4), 1))
            began = time.monotonic()
            with suppress(Exception):  # a run hears of an outage at its next save
                await poll(store, subscribers.copy())
            seconds = time.monotonic() - began

    def leave() -> None:
        del subscribers[subscriber]
        if not subscribers:
            _polls.pop(key)[1].cancel()

    key = poll, id(store), asyncio.get_running_loop()
    if key not in _polls:
        _polls[key] = {}, asyncio.create_task(keep_polling(), context=contextvars.Context())
    subscribers = _polls[key][0]
    subscribers[subscriber] = session
    return leave


class Live:
    """One run, from its first entry until it has let go of its session."""

    def __init__(self) -> None:
        self.followers: set[Callable[[], object]] = set()
        """Each is called whenever there is news."""
        self.unstored: dict[int, tuple[int, Event]] = {}
        """The latest deltas by their number, each with the number of entries before it."""
        self.count = 0
        self.is_stored = self.is_cancelled = self.has_ended = False
        self.outcome: Result[Any] | Exception | None = None
        self._taken: set[str] = set()
        self._nonce = ""
        self._leave: Callable[[], None] | None = None

    def begin(
        self, nonce: str, log: Log, journal: StoreJournal, receive: Callable[[Received], None]
    ) -> None:
        self._nonce, self.log, self.journal, self._receive = nonce, log, journal, receive
        self._task = cast(asyncio.Task[Any], asyncio.current_task())
        live_runs[nonce], journal.on_saved = self, self._saved
        if supports(journal.store, "read_mail"):
            self._leave = subscribe(_deliver_mail, journal.store, self, journal.session)

    def end(self, outcome: Result[Any] | Exception | None) -> None:
        self.outcome, self.has_ended = outcome, True
        if live_runs.pop(self._nonce, None):
            self.journal.on_saved = None
            del self._receive, self._task  # or the run would be freed only by the collector
            if self._leave:
                self._leave()
        self._tell()

    def listening(self, listener: Listener) -> Listener:
        """`listener`, and a copy for followers of each event that the log does not keep."""

        def listen(event: Event) -> None:
            listener(event)
            if not hasattr(event, "at"):  # as every entry has
                self.unstored[self.count] = self.log.position, event
                self.unstored.pop(self.count - _UNSTORED_KEPT, None)
                self.count += 1
                self._tell()

        return listen

    def deliver(self, name: str, text: str) -> None:
        """Hand it `CANCEL` or a `Received` entry, from any thread. A repeat is ignored."""
        with suppress(RuntimeError, AttributeError):  # it has ended
            self._task.get_loop().call_soon_threadsafe(self._take, name, text)

    def _take(self, name: str, text: str) -> None:
        if name in self._taken or self.has_ended or self.log.state.status != "running":
            return
        self._taken.add(name)
        if text != CANCEL:
            self._receive(cast(Received, entries_from_json([text], "a message")[0]))
        elif not self._task.cancelling():
            self.is_cancelled = self._task.cancel()

    def _saved(self) -> None:
        self.is_stored = True
        self._tell()

    def _tell(self) -> None:
        for wake in tuple(self.followers):
            wake()


async def _deliver_mail(store: Store, runs: dict[Live, str]) -> None:
    for name, text in await cast(Mailbox, store).read_mail(list(runs.values())):
        if live := live_runs.get(name.partition(":")[0]):
            live.deliver(name, text)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=live_runs.clear)
