"""Reads a session's entries as they are stored, by this process or another."""

import asyncio
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Self, cast

from agentloop.data.errors import NoSessionError, StoreError
from agentloop.data.events import Entry, Event, RunEnded, RunStarted
from agentloop.runtime.inputs import check_name
from agentloop.runtime.live import Live, live_runs, subscribe
from agentloop.stores import SessionInfo, Store
from agentloop.stores.protocol import missing
from agentloop.stores.sessions import describe, read_entries

_PAGE = 64


class Tail:
    """A position in a session. It holds one page of entries at most, however far behind it is."""

    def __init__(self, store: Store, session: str) -> None:
        self.store, self.session = store, check_name(session)
        self.position, self.is_over = 0, False
        self.start = RunStarted("")
        """The latest start or resume, and `started_at` is its position."""
        self.started_at = -1
        self.live: Live | None = None
        self._page: deque[Entry] = deque()
        self._next_unstored = self._whole_from = 0
        self._failure: Exception | None = None
        self._leave: Callable[[], None] | None = None
        self._timer: asyncio.TimerHandle | None = None

    async def __aenter__(self) -> Self:
        """Move to the session's latest start or resume."""
        self._loop, self._news = asyncio.get_running_loop(), asyncio.Event()
        self.see(next(iter(await describe(self.store, [self.session])), None))
        self._raise_failure()
        self.position, start = await self.last_start(self.info.length, resumed=True)
        self._attach(self.position, start)
        return self

    async def __aexit__(self, *_: object) -> None:
        self._detach()
        if self._timer:
            self._timer.cancel()

    async def last_start(self, stop: int, *, resumed: bool) -> tuple[int, RunStarted]:
        """The last start of a run before `stop`, or with `resumed`, the last start or resume."""
        for end in range(stop, 0, -_PAGE):
            first = max(end - _PAGE, 0)
            entries = await read_entries(self.store, self.session, first, end)
            for position, entry in reversed(list(enumerate(entries, first))):
                is_start = isinstance(entry, RunStarted) and (resumed or not entry.resumed)
                if is_start and not entry.parent:
                    return position, cast(RunStarted, entry)
        return 0, RunStarted("")

    async def next(self) -> Event | None:
        """The next entry, or delta of a run in this process. `None` once no run is adding any."""
        while (event := await self.next_ready()) is None and not self.is_over:
            await self.wait()
        return event

    async def next_ready(self) -> Event | None:
        """As `next`, but `None` too if it has yet to come. `is_over` then says which."""
        self._news.clear()
        if live := self.live:
            self.is_over, length = live.has_ended, live.journal.first + live.journal.saved
        else:
            self.is_over, length = self.info.status != "running", self.info.length
        return self._unstored() or (await self._entry(length) if self.position < length else None)

    def back(self, event: Event | None) -> None:
        """Take back the entry that was just read."""
        if event:
            self.position -= 1
            self._page.clear()

    async def until_free(self) -> None:
        """At a run's last entry, wait until it has let go, so that the next run can start."""
        while True:
            self._news.clear()
            if self.live.has_ended if self.live else not self.info.is_locked:
                return
            if not self.live and self.info.length > self.position:
                return
            await self.wait()

    def ends_run(self, event: Event) -> bool:
        """Whether the event that was just read is the end of the latest run."""
        return isinstance(event, RunEnded) and not event.parent and self.position > self.started_at

    def _unstored(self) -> Event | None:
        live = self.live
        while live and self._next_unstored < live.count:
            if (found := live.unstored.get(self._next_unstored)) is None:
                # It fell too far behind. A reply with a gap in it is given only once it is whole.
                self._next_unstored, self._whole_from = live.count, live.log.position + 1
            elif found[0] > self.position:
                break
            else:
                self._next_unstored += 1
                if found[0] == self.position >= self._whole_from:
                    return found[1]
        return None

    async def _entry(self, length: int) -> Entry:
        if self.live and self.position >= self.live.log.first:
            self._page.clear()
            self._page.append(self.live.log.entries[self.position - self.live.log.first])
        elif not self._page:
            stop = min(self.position + _PAGE, length)
            self._page += await read_entries(self.store, self.session, self.position, stop)
            if not self._page:
                raise NoSessionError(f"The session {self.session!r} has been deleted.")
        entry = self._page.popleft()
        if isinstance(entry, RunStarted) and not entry.parent and self.position > self.started_at:
            self._attach(self.position, entry)
        self.position += 1
        return entry

    def _attach(self, position: int, start: RunStarted) -> None:
        self._detach()
        self.started_at, self.start = position, start
        self.live, self._next_unstored = live_runs.get(start.nonce), 0
        if live := self.live:
            live.followers.add(self._wake)
            self._leave = lambda: live.followers.discard(self._wake)

    def _detach(self) -> None:
        if self._leave:
            self._leave()
        self._leave = None

    async def wait(self) -> None:
        """Until there may be news."""
        self._leave = self._leave or subscribe(_poll, self.store, self, self.session)
        await self._news.wait()
        self._raise_failure()

    def wake_every(self, seconds: float) -> None:
        """End a `wait` this often, even with no news."""
        self._news.set()
        self._timer = self._loop.call_later(seconds, self.wake_every, seconds)

    def _raise_failure(self) -> None:
        if self._failure:
            raise self._failure

    def _wake(self) -> None:
        if asyncio.get_running_loop() is self._loop:
            self._news.set()
        else:
            with suppress(RuntimeError):  # its event loop has closed
                self._loop.call_soon_threadsafe(self._news.set)

    def see(self, found: SessionInfo | StoreError | None) -> None:
        """Take what the store has said of the session."""
        if isinstance(found, SessionInfo):
            self.info = found
        else:
            self._failure = found or missing(self.session)
        self._news.set()


async def _poll(store: Store, tails: dict[Tail, str]) -> None:
    found: dict[str, SessionInfo | StoreError]
    try:
        found = {each.name: each for each in await describe(store, list({*tails.values()}))}
    except Exception as error:
        found = {session: StoreError(str(error)) for session in tails.values()}
    for tail, session in tails.items():
        if found.get(session) != tail.info:
            tail.see(found.get(session))
