"""Reads a session's log from a store, and writes its new entries back."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TypeVar, cast

from agentloop.core.log import Log
from agentloop.data import events, formats
from agentloop.data.errors import AgentError, FormatError, SessionBusyError, StoreError
from agentloop.data.events import Entry, Snapshot
from agentloop.data.history import every_message
from agentloop.data.jsontext import dumps
from agentloop.data.messages import Message
from agentloop.stores import Listing, SessionInfo, Snapshots, Store
from agentloop.stores.protocol import Status, status_after

T = TypeVar("T")

SNAPSHOT_EVERY = 32
"""A run that would leave the next this many entries to read begins with a snapshot."""
_PAGE = 500
_INLINE_BYTES = 200_000
"""More than this is parsed on a thread, so that the event loop stays free."""


@dataclass(slots=True)
class StoreJournal:
    """A `Journal` in a store."""

    store: Store
    session: str
    first: int
    """The position of the log's first entry."""
    saved: int
    """How many of the log's entries are stored."""
    on_saved: Callable[[], None] | None = None
    _lock: asyncio.Lock = field(default_factory=asyncio.Lock)

    async def save(self, entries: Sequence[Entry]) -> None:
        async with self._lock:
            if batch := entries[self.saved :]:
                durable = any(isinstance(e, events.ToolStarted) and not e.read_only for e in batch)
                lines = [entry.to_json() for entry in batch]
                write = self.store.write(self.session, self.first + self.saved, lines, durable)
                await guarded(write, self.session)
                self.saved += len(batch)
                if self.on_saved:
                    self.on_saved()

    async def older(self, mention: str) -> AsyncIterator[Message]:
        store, session = cast(Snapshots, self.store), self.session
        for stop in range(self.first, 0, -_PAGE):
            lines = await guarded(store.read_range(session, max(stop - _PAGE, 0), stop), session)
            found = [line for line in lines if mention in line]
            for entry in reversed(formats.entries_from_json(found, f"the session {session!r}")):
                for message in reversed(() if entry.parent else _messages_in(entry)):
                    yield message
            await asyncio.sleep(0)


def _messages_in(entry: Entry) -> Sequence[Message]:
    match entry:
        case events.ToolFinished():
            return [entry.result]
        case events.Received():
            return [entry.message]
        case events.RunStarted():
            return list(every_message(entry.messages))
    return ()


async def open_log(store: Store, session: str, stop: int | None = None) -> Log:
    """A session from its latest snapshot on, up to `stop`. It is empty if it does not exist."""
    if _has_snapshots(store):
        ranges = cast(Snapshots, store)
        if found := await guarded(ranges.read_snapshot(session), session):
            position, text = found
            lines = await guarded(ranges.read_range(session, position, stop), session)
            # A snapshot says nothing of the latest run, so it is no use without that run's lines.
            if lines and text:
                with suppress(StoreError):  # the log is the truth, and has the last word on damage
                    log = await _parsed(store, session, lines, text)
                    if any(map(events.begins_run, log.entries)):
                        return log
    return await read_log(store, session, stop)


async def read_log(store: Store, session: str, stop: int | None = None) -> Log:
    """A session with all its entries, up to `stop`."""
    return await _parsed(store, session, (await guarded(store.read(session), session))[:stop], "")


async def save_snapshot(log: Log) -> None:
    """Before a new run, store the state so far, so that later runs need not read its entries."""
    journal = log.journal
    is_due = len(log.entries) >= SNAPSHOT_EVERY and not (log.state.calls or log.path)
    if is_due and isinstance(journal, StoreJournal) and _has_snapshots(journal.store):
        text = dumps(log.state.snapshot(log.position)).decode()
        write = cast(Snapshots, journal.store).write_snapshot(journal.session, log.position, text)
        await guarded(write, journal.session)


def supports(store: Store, method: str) -> bool:
    """Whether it has an optional method, and no subclass below it overrides `read` or `write`."""
    for each in type(store).__mro__:
        if method in vars(each):
            return True
        if vars(each).keys() & {"read", "write"} and not each.__module__.startswith(__package__):
            break  # it may encrypt lines, which the inherited method would not know
    return False


def _has_snapshots(store: Store) -> bool:
    is_whole = hasattr(store, "read_snapshot") and hasattr(store, "write_snapshot")
    return is_whole and supports(store, "read_range")


async def read_entries(store: Store, session: str, start: int, stop: int | None) -> list[Entry]:
    if supports(store, "read_range"):
        lines = await guarded(cast(Snapshots, store).read_range(session, start, stop), session)
    else:
        lines = (await guarded(store.read(session), session))[start:stop]
    source = f"the session {session!r}"
    return await _parsing(lambda: formats.entries_from_json(lines, source, start), lines)


async def describe(store: Store, sessions: Sequence[str]) -> list[SessionInfo]:
    """`Listing.describe`, for any store. Without that method, a lock is tested by taking it."""
    if supports(store, "describe"):
        return await guarded(cast(Listing, store).describe(sessions), ", ".join(sessions[:3]))
    found = []
    for name in sessions:
        lines, is_locked = await guarded(store.read(name), name), False
        if lines and status_after(lines) == "running":
            try:
                async with store.lock(name):
                    lines = await guarded(store.read(name), name)
            except SessionBusyError:
                is_locked = True
        if lines:
            found.append(
                SessionInfo.of(name, status_after(lines) or "running", len(lines), is_locked)
            )
    return found


async def list_page(
    store: Store, prefix: str, status: Status | None, after: str, limit: int
) -> list[SessionInfo]:
    """`Listing.list_sessions`, for any store."""
    if supports(store, "list_sessions"):
        return await cast(Listing, store).list_sessions(prefix, status, after, limit)
    page: list[SessionInfo] = []
    for name in sorted(await store.sessions()):
        if len(page) < limit and name > after and name.startswith(prefix):
            page += [
                each for each in await describe(store, [name]) if status in (None, each.status)
            ]
    return page


async def _parsed(store: Store, session: str, lines: Sequence[str], snapshot: str) -> Log:
    def parse() -> Log:
        source = f"the session {session!r}"
        try:
            base = formats.snapshot_from_json(snapshot, source) if snapshot else None
            entries = formats.entries_from_json(lines, source, base.position if base else 0)
            journal = StoreJournal(store, session, base.position if base else 0, len(entries))
            return replayed(entries, session, base, journal)
        except FormatError as error:
            raise StoreError(str(error)) from error

    return await _parsing(parse, [snapshot, *lines])


async def _parsing(parse: Callable[[], T], texts: Sequence[str]) -> T:
    size = sum(map(len, texts))
    is_quick = not size or (size < _INLINE_BYTES and formats.is_loaded())
    return parse() if is_quick else await asyncio.to_thread(parse)


def replayed(
    entries: Sequence[Entry],
    session: str,
    snapshot: Snapshot | None = None,
    journal: StoreJournal | None = None,
) -> Log:
    """The log that these entries make."""
    try:
        return Log(entries, snapshot, journal=journal)
    except KeyError as error:
        raise FormatError(
            f"The session {session!r} is damaged: an entry of the call {error} is missing."
        ) from None


async def guarded(operation: Awaitable[T], session: str) -> T:
    try:
        return await operation
    except AgentError:
        raise
    except Exception as error:
        raise StoreError(f"The store failed on the session {session!r}: {error!r}") from error
