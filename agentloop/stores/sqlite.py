"""A store in one SQLite file, which any number of processes on a machine may share."""

import asyncio
import hashlib
import os
import sqlite3
import threading
import time
import weakref
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import TypeVar

from agentloop.data.errors import StoreError
from agentloop.stores.protocol import busy

T = TypeVar("T")

VERSION = 1
_APPLICATION_ID = int.from_bytes(b"alop")
_BUSY_SECONDS = 10
_POLL_SECONDS = 0.01
_EMPTY_LOG = "PRAGMA wal_checkpoint(TRUNCATE)"
_SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE entries (
    session TEXT NOT NULL,
    position INTEGER NOT NULL,
    entry TEXT NOT NULL,
    PRIMARY KEY (session, position)
);
PRAGMA application_id = {_APPLICATION_ID};
PRAGMA user_version = {VERSION};
COMMIT;
"""


class SqliteStore:
    """Keeps sessions in the file at `path`, which only its owner can read.

    Writes are short, so they are made on the caller's thread, where no cancel can split them.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser().resolve()
        self._locks = self.path.with_name(f"{self.path.name}-locks")
        self._mutex = threading.Lock()
        self._connections: dict[int, sqlite3.Connection] = {}  # none may cross a fork

    @asynccontextmanager
    async def lock(self, session: str) -> AsyncIterator[None]:
        import filelock

        # The operating system holds the lock, and so frees it when its process dies.
        name = hashlib.sha256(session.encode()).hexdigest()[:32]
        lock = filelock.FileLock(self._locks / name, mode=0o600, thread_local=False)

        def acquire(_: sqlite3.Connection) -> None:
            self._locks.mkdir(mode=0o700, exist_ok=True)
            try:
                lock.acquire(blocking=False)
            except filelock.Timeout:
                raise busy(session) from None

        await self._do(acquire)
        try:
            yield
        finally:
            with suppress(OSError):  # whoever opened it meanwhile sees that it is gone, and retries
                os.unlink(lock.lock_file)
            lock.release()

    async def read(self, session: str) -> list[str]:
        query = "SELECT entry FROM entries WHERE session = ? ORDER BY position"
        return await self._column(query, session)

    async def write(self, session: str, start: int, lines: Sequence[str], durable: bool) -> None:
        rows = [(session, position, line) for position, line in enumerate(lines, start)]

        def insert(connection: sqlite3.Connection) -> None:
            connection.execute(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
            connection.executemany("INSERT OR REPLACE INTO entries VALUES (?, ?, ?)", rows)

        await self._do(insert)

    async def sessions(self) -> list[str]:
        return await self._column("SELECT DISTINCT session FROM entries ORDER BY session")

    async def delete(self, session: str) -> None:
        async with self.lock(session):
            await self._column("DELETE FROM entries WHERE session = ?", session)
            for _ in range(100):  # the text is in the write-ahead log too, which a reader may hold
                if not await self._do(lambda db: db.execute(_EMPTY_LOG).fetchone()[0]):
                    break
                await asyncio.sleep(_POLL_SECONDS)

    async def _column(self, query: str, *values: str) -> list[str]:
        if not self.path.exists():
            return []
        return await self._do(lambda db: [value for (value,) in db.execute(query, values)])

    async def _do(self, work: Callable[[sqlite3.Connection], T]) -> T:
        """One transaction. While another process writes, it waits without blocking the loop."""
        deadline = time.monotonic() + _BUSY_SECONDS
        while True:
            try:
                with self._mutex:
                    if os.getpid() not in self._connections:
                        self._connections[os.getpid()] = self._open()
                    with self._connections[os.getpid()] as connection:
                        return work(connection)
            except (sqlite3.Error, OSError) as error:
                is_busy = getattr(error, "sqlite_errorname", "").startswith("SQLITE_BUSY")
                if not is_busy or time.monotonic() > deadline:
                    raise StoreError(
                        f"The session store {self.path} cannot be used: {error}. Check its disk "
                        "and permissions; if the file is corrupt, restore it or move it aside."
                    ) from error
            await asyncio.sleep(_POLL_SECONDS)

    def _open(self) -> sqlite3.Connection:
        import filelock

        self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with suppress(FileExistsError):
            self.path.touch(mode=0o600, exist_ok=False)
        connection = sqlite3.connect(self.path, timeout=_BUSY_SECONDS, check_same_thread=False)
        weakref.finalize(self, connection.close)
        if self._is_empty(connection):
            self._locks.mkdir(mode=0o700, exist_ok=True)
            with filelock.FileLock(self._locks / "schema", _BUSY_SECONDS, mode=0o600):
                if self._is_empty(connection):
                    self.path.chmod(0o600)
                    connection.execute("PRAGMA journal_mode = WAL")
                    connection.executescript(_SCHEMA)
        connection.execute("PRAGMA secure_delete = ON")
        connection.execute("PRAGMA busy_timeout = 2")
        return connection

    def _is_empty(self, connection: sqlite3.Connection) -> bool:
        """Whether the file is yet to be set up. One that is not ours to use is refused."""
        application, version, tables = connection.execute(
            "SELECT *, (SELECT count(*) FROM sqlite_master) "
            "FROM pragma_application_id, pragma_user_version"
        ).fetchone()
        if tables and application != _APPLICATION_ID:
            raise StoreError(f"{self.path} is another database, not a session store.")
        if version > VERSION:
            raise StoreError(
                f"The session store {self.path} has format {version}, from a newer version of "
                f"agentloop. This one reads format {VERSION}: upgrade it."
            )
        return not tables
