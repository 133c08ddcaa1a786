"""A store in one SQLite file, which any number of processes on a machine may share."""

import asyncio
import hashlib
import os
import re
import sqlite3
import threading
import time
import weakref
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

from agentloop.data.errors import ConfigError, StoreError
from agentloop.stores.protocol import busy, check_position, new_lines

T = TypeVar("T")

VERSION = 2
_APPLICATION_ID = int.from_bytes(b"alop")
_BUSY_SECONDS = 10
_POLL_SECONDS = 0.01
_EMPTY_LOG = "PRAGMA wal_checkpoint(TRUNCATE)"
_RANGE = "SELECT entry FROM entries WHERE session = ? AND position >= ? ORDER BY position LIMIT ?"
# A writer creates whatever is missing, so an optional table can be added within a version.
_SCHEMA = (
    """CREATE TABLE IF NOT EXISTS entries (
        session TEXT NOT NULL,
        position INTEGER NOT NULL,
        entry TEXT NOT NULL,
        PRIMARY KEY (session, position)
    )""",
    """CREATE TABLE IF NOT EXISTS snapshots (
        session TEXT PRIMARY KEY,
        position INTEGER NOT NULL,
        snapshot TEXT NOT NULL
    )""",
    # As a trigger, it also holds for a user's own SQL and for an older release that has it open.
    """CREATE TRIGGER IF NOT EXISTS delete_snapshot AFTER DELETE ON entries BEGIN
        DELETE FROM snapshots WHERE session = old.session AND position > old.position;
    END""",
)
# A URL (`Path` folds its two slashes into one), a connection string, or one of SQLite's own names.
_NOT_A_PATH = re.compile(r"://|^\W*[a-z][\w+.:-]+:/|^file:|^:memory:$|\b(password|pwd|dbname) *=")

# SQLite forbids carrying a connection across a fork: the child would believe that it holds the
# parent's file locks, and lose its writes when the parent exits. So all are closed before a fork.
_mutex = threading.RLock()
_connections: "weakref.WeakKeyDictionary[SqliteStore, _Connection]" = weakref.WeakKeyDictionary()


def _before_fork() -> None:
    _mutex.acquire()
    while _connections:
        _connections.popitem()[1].close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=_mutex.release, after_in_child=_mutex.release
    )


class _Connection(sqlite3.Connection):
    pid = 0
    is_set_up = False

    def __del__(self) -> None:
        with suppress(sqlite3.ProgrammingError):  # it never opened
            self.close()


class SqliteStore:
    """Keeps sessions in the file at `path`, which only its owner can read.

    Writes are short, so they are made on the caller's thread, where no cancel can split them.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        if _NOT_A_PATH.search(os.fspath(path).lower()):
            raise ConfigError(  # without the text, which may hold a password
                "The store is a URL or a connection string, not a file's path. Give the path of "
                'a SQLite file, such as "sessions.db", or a Store, such as MemoryStore().'
            )
        try:
            self.path = Path(path).expanduser().resolve()
        except RuntimeError:  # as in a container whose user has no home
            raise StoreError(f"There is no home folder for {path}. Give --store FILE.") from None
        self._locks = self.path.parent / f"{self.path.name}-locks"

    @asynccontextmanager
    async def lock(self, session: str) -> AsyncIterator[None]:
        import filelock

        # The operating system holds the lock, and so frees it when its process dies.
        name = hashlib.sha256(session.encode()).hexdigest()[:32]
        lock = filelock.FileLock(self._locks / name, mode=0o600, thread_local=False)
        holder = os.getpid()

        def acquire(db: _Connection) -> None:
            self._set_up(db)
            self._locks.mkdir(mode=0o700, exist_ok=True)
            try:
                lock.acquire(blocking=False)
            except filelock.Timeout:
                raise busy(session) from None

        await self._do(acquire)
        try:
            yield
        finally:
            if os.getpid() == holder:  # a forked child must not free its parent's lock
                with suppress(OSError):  # whoever opened it meanwhile sees it gone, and retries
                    os.unlink(lock.lock_file)
                lock.release()

    async def read(self, session: str) -> list[str]:
        return await self.read_range(session, 0, None)

    async def read_range(self, session: str, start: int, stop: int | None) -> list[str]:
        count = -1 if stop is None else max(stop - start, 0)
        return [line for (line,) in await self._select(_RANGE, session, start, count)]

    async def write(self, session: str, start: int, lines: Sequence[str], durable: bool) -> None:
        def insert(db: _Connection) -> None:
            length = self._begin(db, session, start, durable)
            taken = db.execute(_RANGE, (session, start, len(lines))) if start < length else ()
            new = new_lines(session, lines, [line for (line,) in taken])
            rows = [(session, position, line) for position, line in enumerate(new, length)]
            db.executemany("INSERT INTO entries VALUES (?, ?, ?)", rows)

        await self._do(insert)

    async def read_snapshot(self, session: str) -> tuple[int, str] | None:
        query = "SELECT position, snapshot FROM snapshots WHERE session = ?"
        return next(iter(await self._select(query, session)), None)

    async def write_snapshot(self, session: str, position: int, text: str) -> None:
        def upsert(db: _Connection) -> None:
            self._begin(db, session, position, durable=False)
            db.execute(
                "INSERT INTO snapshots VALUES (?, ?, ?) ON CONFLICT (session) DO UPDATE "
                "SET position = excluded.position, snapshot = excluded.snapshot "
                "WHERE position <= excluded.position",
                (session, position, text),
            )

        await self._do(upsert)

    async def sessions(self) -> list[str]:
        query = "SELECT DISTINCT session FROM entries ORDER BY session"
        return [name for (name,) in await self._select(query)]

    async def delete(self, session: str) -> None:
        def remove(db: _Connection) -> None:
            self._begin(db, session, 0, durable=True)
            db.execute("DELETE FROM snapshots WHERE session = ?", (session,))
            db.execute("DELETE FROM entries WHERE session = ?", (session,))

        async with self.lock(session):
            await self._do(remove)
            for _ in range(100):  # the text is in the write-ahead log too, which a reader may hold
                if not await self._do(lambda db: db.execute(_EMPTY_LOG).fetchone()[0]):
                    break
                await asyncio.sleep(_POLL_SECONDS)

    async def _select(self, query: str, *values: object) -> list[Any]:
        """The rows of a query. Reading neither creates a file nor upgrades an older one."""

        def select(db: _Connection) -> list[Any]:
            try:
                return db.execute(query, values).fetchall()
            except sqlite3.OperationalError as error:
                if str(error).startswith("no such table"):
                    return []
                raise

        return await self._do(select) if self.path.exists() else []

    def _begin(self, db: _Connection, session: str, position: int, durable: bool) -> int:
        """Begin a write at a position, and return the session's length, which now cannot change."""
        self._set_up(db)
        db.execute(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
        db.execute("BEGIN IMMEDIATE")
        query = "SELECT coalesce(max(position) + 1, 0) FROM entries WHERE session = ?"
        length: int = db.execute(query, (session,)).fetchone()[0]
        check_position(session, position, length)
        return length

    async def _do(self, work: Callable[[_Connection], T]) -> T:
        """One transaction. While another process writes, it waits without blocking the loop."""
        deadline = time.monotonic() + _BUSY_SECONDS
        while True:
            try:
                with _mutex, self._connect() as db:
                    return work(db)
            except (sqlite3.Error, OSError) as error:
                is_busy = getattr(error, "sqlite_errorname", "").startswith("SQLITE_BUSY")
                if not is_busy or time.monotonic() > deadline:
                    raise StoreError(
                        f"The session store {self.path} cannot be used: {error}. Check its disk "
                        "and permissions; if the file is corrupt, restore it or move it aside."
                    ) from error
            await asyncio.sleep(_POLL_SECONDS)

    def _connect(self) -> _Connection:
        db = _connections.get(self)
        if db and db.pid == os.getpid():  # a server that forks in C, as uWSGI does, runs no hooks
            return db
        self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with suppress(FileExistsError):
            self.path.touch(mode=0o600, exist_ok=False)
        db = sqlite3.connect(
            self.path, 0.002, isolation_level=None, check_same_thread=False, factory=_Connection
        )
        self._version(db)
        db.execute("PRAGMA secure_delete = ON")
        db.execute("PRAGMA fullfsync = ON")  # on macOS, a plain fsync leaves data in a disk's cache
        db.pid, _connections[self] = os.getpid(), db
        return db

    def _set_up(self, db: _Connection) -> None:
        """Create or upgrade the file in one transaction, which several processes may attempt."""
        if db.is_set_up:
            return
        if not self._version(db):
            self.path.chmod(0o600)
        db.execute("PRAGMA journal_mode = WAL")
        with db:
            db.execute("BEGIN IMMEDIATE")
            if self._version(db) < VERSION:
                db.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
                db.execute(f"PRAGMA user_version = {VERSION}")
            for statement in _SCHEMA:
                db.execute(statement)
        db.is_set_up = True

    def _version(self, db: _Connection) -> int:
        """The file's format, or 0 if it is empty. A file that is not ours to use is refused."""
        application, version, tables = db.execute(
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
        return int(version) if tables else 0
