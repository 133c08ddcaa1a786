"""A store that lasts as long as the process."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

from agentloop.stores.protocol import busy, check_position, new_lines


class MemoryStore:
    """Keeps sessions in memory."""

    def __init__(self) -> None:
        self._sessions: dict[str, list[str]] = {}
        self._snapshots: dict[str, tuple[int, str]] = {}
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
        stored = self._sessions.get(session, [])
        check_position(session, start, len(stored))
        if new := new_lines(session, lines, stored[start : start + len(lines)]):
            self._sessions.setdefault(session, []).extend(new)

    async def read_range(self, session: str, start: int, stop: int | None) -> list[str]:
        return self._sessions.get(session, [])[start:stop]

    async def read_snapshot(self, session: str) -> tuple[int, str] | None:
        return self._snapshots.get(session)

    async def write_snapshot(self, session: str, position: int, text: str) -> None:
        check_position(session, position, len(self._sessions.get(session, ())))
        if position >= self._snapshots.get(session, (0, ""))[0]:
            self._snapshots[session] = position, text

    async def sessions(self) -> list[str]:
        return sorted(self._sessions)

    async def delete(self, session: str) -> None:
        async with self.lock(session):
            self._sessions.pop(session, None)
            self._snapshots.pop(session, None)
