"""A store that lasts as long as the process."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

from agentloop.stores.protocol import (
    SessionInfo,
    Status,
    busy,
    check_position,
    check_status,
    new_lines,
    status_after,
)


class MemoryStore:
    """Keeps sessions in memory. It needs no `SharedKeys`, since keys hold within a process."""

    def __init__(self) -> None:
        self._sessions: dict[str, list[str]] = {}
        self._snapshots: dict[str, tuple[int, str]] = {}
        self._mail: dict[tuple[str, str], str] = {}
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
            self._mail = {key: text for key, text in self._mail.items() if key[0] != session}

    async def list_sessions(
        self, prefix: str = "", status: Status | None = None, after: str = "", limit: int = 100
    ) -> list[SessionInfo]:
        check_status(status)
        names = [name for name in sorted(self._sessions) if name.startswith(prefix)]
        found = await self.describe([name for name in names if name > after])
        return [each for each in found if status in (None, each.status)][: max(limit, 0)]

    async def describe(self, sessions: Sequence[str]) -> list[SessionInfo]:
        found = []
        for name in sessions:
            is_held = name in self._holders
            if lines := self._sessions.get(name):
                status = status_after(lines) or "running"
                found.append(SessionInfo.of(name, status, len(lines), is_held))
        return found

    async def post(self, session: str, name: str, text: str | None) -> None:
        if text is None:
            self._mail.pop((session, name), None)
        else:
            self._mail[session, name] = text

    async def read_mail(self, sessions: Sequence[str]) -> list[tuple[str, str]]:
        mail = self._mail.copy().items()
        return sorted((name, text) for (session, name), text in mail if session in sessions)
