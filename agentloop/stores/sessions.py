"""Reads a session's log from a store, and writes its new entries back."""

import asyncio
from collections.abc import Awaitable, Sequence
from typing import TypeVar

from agentloop.core.log import Log
from agentloop.data.errors import AgentError, FormatError, StoreError
from agentloop.data.events import Entry, ToolStarted
from agentloop.data.formats import entries_from_json
from agentloop.stores import Store

T = TypeVar("T")


async def read_log(store: Store, session: str) -> Log:
    """A session as it stands. It has no entries if it does not exist."""
    lines = await _guarded(store.read(session), session)
    try:
        return replayed(entries_from_json(lines, f"the session {session!r}"), session)
    except FormatError as error:
        raise StoreError(str(error)) from error


def replayed(entries: Sequence[Entry], session: str) -> Log:
    """The log that these entries make."""
    try:
        return Log(entries)
    except KeyError as error:
        raise FormatError(
            f"The session {session!r} is damaged: an entry of the call {error} is missing."
        ) from None


class Journal:
    """Stores a log's new entries, in order, each time that it is called."""

    def __init__(self, store: Store, session: str, entries: list[Entry]) -> None:
        self._store, self._session, self._entries = store, session, entries
        self._saved = len(entries)
        self._lock = asyncio.Lock()

    async def __call__(self) -> None:
        async with self._lock:
            if batch := self._entries[self._saved :]:
                durable = any(isinstance(e, ToolStarted) and not e.read_only for e in batch)
                lines = [entry.to_json() for entry in batch]
                write = self._store.write(self._session, self._saved, lines, durable)
                await _guarded(write, self._session)
                self._saved += len(batch)


async def _guarded(operation: Awaitable[T], session: str) -> T:
    try:
        return await operation
    except AgentError:
        raise
    except Exception as error:
        raise StoreError(f"The store failed on the session {session!r}: {error!r}") from error
