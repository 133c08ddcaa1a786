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
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from agentloop.data.errors import ConfigError, StoreError
from agentloop.stores.protocol import busy, check_position, new_lines, status_after
from agentloop.stores.sql import LENGTH, RANGE, SqlStore

if TYPE_CHECKING:
    from filelock import BaseFileLock

T = TypeVar("T")

VERSION = 2
_APPLICATION_ID = int.from_bytes(b"alop")
_BUSY_SECONDS = 10
_POLL_SECONDS = 0.01
_EMPTY_LOG = "PRAGMA wal_checkpoint(TRUNCATE)"
_STATUSES = (
    "SELECT session, status_after(entry) AS status, max(position) FROM entries GROUP BY session"
)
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
    "CREATE TABLE IF NOT EXISTS sessions (session TEXT PRIMARY KEY, status TEXT) WITHOUT ROWID",
    "CREATE INDEX IF NOT EXISTS sessions_by_status ON sessions (status, session)",
    "CREATE TABLE IF NOT EXISTS mail (session, name, text, PRIMARY KEY (session, name))",
    """CREATE TRIGGER IF NOT EXISTS delete_session AFTER DELETE ON entries WHEN old.position = 0
    BEGIN
        DELETE FROM sessions WHERE session = old.session;
        DELETE FROM mail WHERE session = old.session;
    END""",
    """CREATE TABLE IF NOT EXISTS claims (
        name, ticket, writes, key, partly, abandoned DEFAULT 0, PRIMARY KEY (name, key, partly)
    )""",
    "CREATE INDEX IF NOT EXISTS claims_by_key ON claims (key, partly)",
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


class SqliteStore(SqlStore):
    """Keeps sessions in the file at `path`, which only its owner can read.

    Writes are short, so they are made on the caller's thread, where no cancel can split them.
    """

    _AMONG = "IN (SELECT value FROM json_each(?))"
    _REAP = "DELETE FROM claims WHERE NOT is_held(name)"

    def __init__(self, path: str | os.PathLike[str]) -> None:
        if _NOT_A_PATH.search(os.fspath(path).lower()):
            raise ConfigError(  # without the text, which may hold a password
                "The store is a URL, a connection string or :memory:, not a path. Give that of "
                'a SQLite file, such as "sessions.db", a URL that begins with postgresql://, or a '
                "Store, such as MemoryStore()."
            )
        try:
            self.path = Path(path).expanduser().resolve()
        except RuntimeError:  # as in a container whose user has no home
            raise StoreError(f"There is no home folder for {path}. Give --store FILE.") from None
        self._locks = self.path.parent / f"{self.path.name}-locks"
        self._claims: dict[str, tuple[int, BaseFileLock]] = {}
        self._released: list[str] | None = None
        """Claims whose rows the next claim deletes. The first deletes those of dead processes."""

    def __str__(self) -> str:
        return str(self.path)

    @asynccontextmanager
    async def lock(self, session: str) -> AsyncIterator[None]:
        def acquire(db: _Connection) -> "BaseFileLock | None":
            self._begin(db)
            return _try_lock(self._locks, session)

        holder = os.getpid()
        if (lock := await self._do(acquire)) is None:
            raise busy(session)
        try:
            yield
        finally:
            _unlock(holder, lock)

    async def write(self, session: str, start: int, lines: Sequence[str], durable: bool) -> None:
        def insert(db: _Connection) -> None:
            self._begin(db, durable)
            [length] = db.execute(f"SELECT {LENGTH.format('?')}", (session,)).fetchone()
            check_position(session, start, length)
            taken = db.execute(RANGE, (session, start, len(lines))) if start < length else ()
            new = new_lines(session, lines, [line for (line,) in taken])
            rows = [(session, position, line) for position, line in enumerate(new, length)]
            db.executemany("INSERT INTO entries VALUES (?, ?, ?)", rows)
            if status := status_after(new):
                db.execute(
                    "INSERT INTO sessions VALUES (?, ?) ON CONFLICT (session) DO UPDATE "
                    "SET status = excluded.status WHERE status != excluded.status",
                    (session, status),
                )

        await self._do(insert)

    async def delete(self, session: str) -> None:
        def remove(db: _Connection) -> None:
            self._begin(db, durable=True)
            db.execute("DELETE FROM snapshots WHERE session = ?", (session,))
            db.execute("DELETE FROM entries WHERE session = ?", (session,))

        async with self.lock(session):
            await self._do(remove)
            for _ in range(100):  # the text is in the write-ahead log too, which a reader may hold
                if not await self._do(lambda db: db.execute(_EMPTY_LOG).fetchone()[0]):
                    break
                await asyncio.sleep(_POLL_SECONDS)

    async def _enqueue(self, name: str, write: bool, rows: Sequence[tuple[str, int]]) -> None:
        def insert(db: _Connection) -> None:
            self._begin(db)
            if self._released is None:
                db.execute(self._REAP)
                self._released = []
            while self._released:
                db.execute("DELETE FROM claims WHERE name = ?", (self._released.pop(),))
            [ticket] = db.execute("SELECT coalesce(max(rowid), 0) + 1 FROM claims").fetchone()
            values = [(name, ticket, write, *row) for row in rows]
            db.executemany("INSERT INTO claims VALUES (?, ?, ?, ?, ?, 0)", values)
            if lock := _try_lock(self._locks, name):
                self._claims[name] = os.getpid(), lock

        await self._do(insert)

    def release(self, name: str) -> None:
        if held := self._claims.pop(name, None):
            _unlock(*held)
            if self._released is not None:
                self._released.append(name)

    async def _change(self, statement: str, *values: object) -> list[Any]:
        def change(db: _Connection) -> list[Any]:
            self._begin(db)
            return db.execute(statement, values).fetchall()

        return await self._do(change)

    async def _select(self, query: str, *values: object) -> list[Any]:
        """Reading neither creates a file nor upgrades an older one."""

        def select(db: _Connection, query: str = query) -> list[Any]:
            if "is_held(" in query:  # see `_begin`
                db.execute("BEGIN IMMEDIATE")
            try:
                return db.execute(query, values).fetchall()
            except sqlite3.OperationalError as error:
                if str(error) == "no such table: sessions" and not query.startswith("WITH"):
                    db.rollback()
                    return select(db, f"WITH sessions AS ({_STATUSES}) {query}")
                if str(error).startswith("no such table"):
                    return []
                raise

        return await self._do(select) if self.path.exists() else []

    def _begin(self, db: _Connection, durable: bool = False) -> None:
        """Shut other writers out. Locks are taken and tested only then, or a test, which takes
        the lock for a moment, could make a free session look busy.
        """
        self._set_up(db)
        db.execute(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
        db.execute("BEGIN IMMEDIATE")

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
            self.path,
            timeout=0.002,
            isolation_level=None,
            check_same_thread=False,
            factory=_Connection,
        )
        self._version(db)
        db.execute("PRAGMA secure_delete = ON")
        db.execute("PRAGMA fullfsync = ON")  # on macOS, a plain fsync leaves data in a disk's cache
        db.create_function("is_held", 1, partial(_is_held, self._locks))
        db.create_function("status_after", 1, lambda line: status_after([line]) or "running")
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
            if not db.execute("SELECT 1 FROM sessions LIMIT 1").fetchall():
                db.execute(f"INSERT INTO sessions SELECT session, status FROM ({_STATUSES})")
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


def _lock_file(folder: Path, name: str) -> str:
    return os.path.join(folder, hashlib.sha256(name.encode()).hexdigest()[:32])


def _try_lock(folder: Path, name: str) -> "BaseFileLock | None":
    """The operating system holds the lock, and so frees it when its process dies."""
    import filelock

    folder.mkdir(mode=0o700, exist_ok=True)
    lock = filelock.FileLock(_lock_file(folder, name), mode=0o600, thread_local=False)
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout:
        return None
    return lock


def _unlock(holder: int, lock: "BaseFileLock") -> None:
    if os.getpid() == holder:  # a forked child must not free its parent's lock
        with suppress(OSError):  # whoever opened it meanwhile sees it gone, and retries
            os.unlink(lock.lock_file)
        lock.release()


def _is_held(folder: Path, name: str) -> bool:
    if not os.path.exists(_lock_file(folder, name)):
        return False
    if lock := _try_lock(folder, name):
        _unlock(os.getpid(), lock)
    return lock is None
