"""What the SQLite and PostgreSQL stores have in common: the statements that both understand."""

import hashlib
import json
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from agentloop.data.keys import Standing, ancestors
from agentloop.stores.protocol import SessionInfo, Status, check_position, check_status

RANGE = "SELECT entry FROM entries WHERE session = ? AND position >= ? ORDER BY position LIMIT ?"
LENGTH = "(SELECT coalesce(max(position) + 1, 0) FROM entries WHERE entries.session = {})"
_DESCRIBE = (
    f"SELECT session, status, {LENGTH.format('sessions.session')}, is_held(session) "
    "FROM sessions WHERE"
)
# A claim has a row for each key, and one marked `partly` for each of their ancestors.
_AHEAD = """SELECT DISTINCT other.name, other.abandoned,
        CASE WHEN other.name IS NULL THEN TRUE ELSE is_held(other.name) END
    FROM claims own LEFT JOIN claims other
    ON other.key = own.key AND other.partly <= 1 - own.partly
        AND other.ticket < own.ticket AND (other.writes OR own.writes)
    WHERE own.name = ?"""


class SqlStore(ABC):
    """A database supplies the tables, writes and locks, and the SQL function `is_held(name)`."""

    _AMONG: str
    """The test for being in a JSON array."""
    _REAP: str
    """Deletes the claims of dead processes."""

    @abstractmethod
    async def _change(self, statement: str, *values: object) -> list[Any]: ...

    @abstractmethod
    async def _enqueue(self, name: str, write: bool, rows: Sequence[tuple[str, int]]) -> None:
        """Insert a claim's rows, with a ticket above that of every claim inserted before."""

    async def _select(self, query: str, *values: object) -> list[Any]:
        return await self._change(query, *values)

    async def sessions(self) -> list[str]:
        return [name for (name,) in await self._select("SELECT session FROM sessions ORDER BY 1")]

    async def read(self, session: str) -> list[str]:
        return await self.read_range(session, 0, None)

    async def read_range(self, session: str, start: int, stop: int | None) -> list[str]:
        count = 2**62 if stop is None else max(stop - start, 0)
        return [line for (line,) in await self._select(RANGE, session, start, count)]

    async def read_snapshot(self, session: str) -> tuple[int, str] | None:
        query = "SELECT position, snapshot FROM snapshots WHERE session = ?"
        return next(iter(await self._select(query, session)), None)

    async def write_snapshot(self, session: str, position: int, text: str) -> None:
        length = LENGTH.format("?")
        await self._change(
            f"INSERT INTO snapshots SELECT ?, ?, ? WHERE ? <= {length} ON CONFLICT (session) "
            "DO UPDATE SET position = excluded.position, snapshot = excluded.snapshot "
            "WHERE snapshots.position <= excluded.position",
            *(session, position, text, position, session),
        )
        check_position(session, position, (await self._select(f"SELECT {length}", session))[0][0])

    async def list_sessions(
        self, prefix: str = "", status: Status | None = None, after: str = "", limit: int = 100
    ) -> list[SessionInfo]:
        check_status(status)
        query = f"{_DESCRIBE} session >= ? AND session < ? AND session != ?"
        values = [max(prefix, after), f"{prefix}\U0010ffff", after]
        if status:
            query += " AND status = ?"
            query += {
                "running": " AND is_held(session)",
                "crashed": " AND NOT is_held(session)",
            }.get(status, "")
            values.append("running" if status == "crashed" else status)
        rows = await self._select(f"{query} ORDER BY session LIMIT ?", *values, max(limit, 0))
        return [SessionInfo.of(*row) for row in rows]

    async def describe(self, sessions: Sequence[str]) -> list[SessionInfo]:
        rows = await self._select(f"{_DESCRIBE} session {self._AMONG}", json.dumps(sessions))
        return [SessionInfo.of(*row) for row in rows]

    async def post(self, session: str, name: str, text: str | None) -> None:
        if text is None:
            await self._change("DELETE FROM mail WHERE session = ? AND name = ?", session, name)
        else:
            statement = "INSERT INTO mail VALUES (?, ?, ?) ON CONFLICT DO NOTHING"
            await self._change(statement, session, name, text)

    async def read_mail(self, sessions: Sequence[str]) -> list[tuple[str, str]]:
        query = f"SELECT name, text FROM mail WHERE session {self._AMONG} ORDER BY name"
        return await self._select(query, json.dumps(sessions))

    async def claim(self, name: str, keys: Sequence[str], write: bool) -> None:
        rows = {(key, 0) for key in keys} | {(each, 1) for key in keys for each in ancestors(key)}
        await self._enqueue(name, write, [(_digest(key), partly) for key, partly in rows])

    async def standing(self, name: str) -> Standing:
        rows = await self._select(_AHEAD, name)
        if not all(is_held for *_, is_held in rows):
            await self._change(self._REAP)
            rows = await self._select(_AHEAD, name)
        if ahead := [abandoned for other, abandoned, _ in rows if other]:
            return "blocked" if any(ahead) else "waiting"
        return "granted" if rows else "lost"

    async def abandon(self, name: str) -> None:
        await self._change("UPDATE claims SET abandoned = TRUE WHERE name = ?", name)


def _digest(key: str) -> str:
    """A key may be private, or too long for an index."""
    return hashlib.sha256(key.encode(errors="surrogatepass")).hexdigest()[:32]
