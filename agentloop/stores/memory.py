"""A store that lasts as long as the process."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

from agentloop.stores.protocol import busy


class MemoryStore:
    """Keeps sessions in memory."""

    def __init__(self) -> None:
        self._sessions: dict[str, list[str]] = {}
        self._holders: dict[str, object] = {}

    @asynccontextmanager
    async def lock(self, session: str) -> AsyncIterator[None]:
        holder = object()
        if self._holders.setdefault(session, holder) is not holder:
            raise busy(session)
        try:
            yield
        finally:
            del self._holders[session]

    async def read(self, session: str) -> list[str]:
        return list(self._sessions.get(session, ()))

    async def write(self, session: str, start: int, lines: Sequence[str], durable: bool) -> None:
        self._sessions.setdefault(session, [])[start:] = lines

    async def sessions(self) -> list[str]:
        return sorted(self._sessions)

    async def delete(self, session: str) -> None:
        async with self.lock(session):
            self._sessions.pop(session, None)
