"""A store in a PostgreSQL database, which processes on any number of machines may share.

Each operation is one statement that is safe to repeat. So it works behind a transaction pooler,
a cut connection costs only a retry, and a frozen worker holds no transaction open. A lock is a
lease: a row that a thread of its holder keeps renewing.
"""

import asyncio
import itertools
import json
import math
import os
import re
import threading
import time
from collections.abc import AsyncIterator, Generator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote

from agentloop.data.errors import ConfigError, StoreError, require
from agentloop.data.jsontext import dumps
from agentloop.data.keys import Standing
from agentloop.stores.protocol import busy, check_position, new_lines, status_after
from agentloop.stores.sql import SqlStore

if TYPE_CHECKING:
    from psycopg import Connection

VERSION = 1
SCHEMES = ("postgresql://", "postgres://")
_PASSWORD = re.compile(r"(^\w+://[^:/@]*):([^@/]*)(?=@)|(?<=[?&])\w*password=([^&]*)&?")
_OUR_NAMES = re.compile(r"\b(sessions|entries|snapshots|mail|leases|claims|is_held|is_live)\b")
_LOCK = """INSERT INTO leases VALUES (?, ?, now(), ?) ON CONFLICT (name) DO UPDATE
    SET holder = excluded.holder, renewed = now(), seconds = excluded.seconds
    WHERE leases.holder = excluded.holder OR NOT is_live(leases) RETURNING 1"""
_UNLOCK = "DELETE FROM leases WHERE name = ? AND holder = ?"
_RENEW = """UPDATE leases SET renewed = now() FROM json_each_text(?) held
    WHERE name = held.key AND holder = held.value"""
# The counter's row stays locked until the commit, so claims appear in their tickets' order.
_ENQUEUE = """WITH ticket AS (UPDATE agentloop_store SET tickets = tickets + 1 RETURNING tickets),
    lease AS (INSERT INTO leases VALUES (?, '', now(), ?) ON CONFLICT DO NOTHING RETURNING name)
    INSERT INTO claims SELECT name, tickets, ?, part ->> 0, (part ->> 1)::integer
    FROM ticket, lease, json_array_elements(?) part"""

_BRIEF_ERRORS = ("08", "40", "57")  # SQLSTATE: a lost connection, a conflict, or a restart
_SILENT = "it does not answer"
_statement = threading.local()  # the `deadline` of the one that this thread is making
_forking = threading.Lock()  # the child of a fork may first use a store from several threads


class PostgresStore(SqlStore):
    """Keeps sessions in tables named `agentloop_*`, which it creates when it is first used.

    Args:
        url: As libpq takes it: "postgresql://user:password@host/database".
        connections: The most that this store opens, however many runs it serves.
        lease: Seconds after which a silent process loses its sessions and keys.
        timeout: Seconds for which an operation is tried before it raises `StoreError`.
    """

    _AMONG = "= ANY (ARRAY(SELECT json_array_elements_text(?)))"
    _REAP = "DELETE FROM leases WHERE holder = '' AND NOT is_live(leases)"

    def __init__(
        self, url: str, *, connections: int = 5, lease: float = 20, timeout: float = 10
    ) -> None:
        if connections < 2 or lease < 1 or timeout <= 0:
            raise ConfigError("Give at least 2 connections, a lease of 1 second, and a timeout.")
        self._options = _parsed(url)
        self._shown = _PASSWORD.sub(r"\1", url).rstrip("?&")
        self._connections, self._lease, self._timeout = connections, lease, timeout
        self._is_set_up = False
        self._idle: list[Connection[Any]] = []
        self._reset()

    def _reset(self) -> None:
        """Also after a fork, whose child has neither its parent's threads nor its leases."""
        self._mutex, self._idle = threading.Lock(), []
        # Threads serve any event loop. One connection is left for renewing the leases.
        self._threads = ThreadPoolExecutor(self._connections - 1, "agentloop-postgres")
        self._held: dict[str, str] = {}
        self._renewed: float | None = None
        """When the leases were last renewed. `None` while no thread renews them."""
        self._lapsed_at = 0.0
        """When they were last renewed too late."""
        self._pid = os.getpid()

    def _notice_fork(self) -> None:
        if self._pid != os.getpid():
            with _forking:
                if self._pid != os.getpid():
                    self._reset()

    def __str__(self) -> str:
        """The URL without its password."""
        return self._shown

    def close(self) -> None:
        """Close the idle connections. The store opens new ones if it is used again."""
        with suppress(IndexError, AttributeError):
            while self._pid == os.getpid():
                self._idle.pop().close()

    __del__ = close

    @asynccontextmanager
    async def lock(self, session: str) -> AsyncIterator[None]:
        holder, pid = os.urandom(8).hex(), os.getpid()
        if not self._hold(session, holder):
            raise busy(session)
        try:
            if not await self._change(_LOCK, session, holder, self._lease):
                raise busy(session)
            yield
        finally:
            if os.getpid() == pid:
                try:
                    with suppress(StoreError):  # the lease then runs out
                        await self._change(_UNLOCK, session, holder)
                finally:
                    del self._held[session]

    async def write(self, session: str, start: int, lines: Sequence[str], durable: bool) -> None:
        began = time.monotonic()
        [(length,)] = await self._change(
            "SELECT agentloop_append(?, ?, ?, ?, ?)",
            *(session, self._held.get(session), start, dumps(lines).decode(), status_after(lines)),
        )
        if length is None:
            raise StoreError(
                f"This run lost its lock on the session {session!r} to another process, so "
                "nothing was written. Resume the session to see where it stands."
            )
        if length != start:
            check_position(session, start, length)
            taken = await self.read_range(session, start, start + len(lines))
            if new := new_lines(session, lines, taken):
                await self.write(session, start + len(taken), new, durable)
        if durable and time.monotonic() - began > self._lease / 2:
            await self.write(session, start, (), False)  # it may have been frozen since the commit

    async def delete(self, session: str) -> None:
        async with self.lock(session):
            await self._change("DELETE FROM sessions WHERE session = ?", session)

    async def _enqueue(self, name: str, write: bool, rows: Sequence[tuple[str, int]]) -> None:
        self._hold(name, "")
        await self._change(_ENQUEUE, name, self._lease, write, json.dumps(rows))

    async def standing(self, name: str) -> Standing:
        while True:  # "granted" must stay true for a while, even in a process that was frozen
            standing = await super().standing(name)
            if self._renewed is None or time.monotonic() - self._renewed < self._lease / 2:
                return standing
            began = time.monotonic()
            await self._change(_RENEW, json.dumps(self._held.copy()))
            self._note_renewal(began)

    def has_lapsed(self, since: float) -> bool:
        """Whether this process may have lost its keys since that `time.monotonic()`."""
        is_late = time.monotonic() - (self._renewed or math.inf) > self._lease * 0.9
        return is_late or self._lapsed_at > since

    def _note_renewal(self, began: float) -> None:
        with self._mutex:
            if self.has_lapsed(math.inf):
                self._lapsed_at = time.monotonic()
            self._renewed = self._renewed and max(self._renewed, began)

    def release(self, name: str) -> None:
        if self._pid == os.getpid() and self._held.pop(name, None) is not None:
            with suppress(RuntimeError):  # the interpreter is exiting, and the lease runs out
                self._threads.submit(self._execute, _UNLOCK, (name, ""), time.monotonic())

    def _hold(self, name: str, holder: str) -> bool:
        """Renew this lease from now on. False if another run of this process has it."""
        self._notice_fork()
        with self._mutex:
            if self._renewed is None:
                self._renewed = time.monotonic()
                threading.Thread(target=self._renew, name="agentloop-leases", daemon=True).start()
            return self._held.setdefault(name, holder) == holder

    def _renew(self) -> None:
        while True:
            due = (self._renewed or 0) + self._lease / 4
            time.sleep(max(due - time.monotonic(), 0.1))
            with self._mutex:
                if not (held := self._held.copy()):
                    self._renewed = None
                    return
            with suppress(StoreError):
                began = time.monotonic()
                self._execute(_RENEW, (json.dumps(held),), began)
                self._note_renewal(began)

    async def _change(self, statement: str, *values: object) -> list[Any]:
        self._notice_fork()
        loop = asyncio.get_running_loop()
        ended = asyncio.Event()

        def wake(_: object) -> None:
            with suppress(RuntimeError):  # the event loop has closed
                loop.call_soon_threadsafe(ended.set)

        job = self._threads.submit(self._execute, statement, values, time.monotonic())
        job.add_done_callback(wake)
        timer = loop.call_later(self._timeout * 1.5, ended.set)
        try:
            await ended.wait()
        except asyncio.CancelledError:  # or the statement could land after the one that undoes it
            await ended.wait()
            raise
        finally:
            timer.cancel()
        if not job.done():
            job.cancel()
            raise self._failure(_SILENT)
        return job.result()

    def _execute(self, statement: str, values: Sequence[object], began: float) -> list[Any]:
        import psycopg

        while True:
            db = None
            try:
                db = self._connection(began + self._timeout * 1.5)
                cursor = db.execute(_translated(statement), values)
                return cursor.fetchall() if cursor.rownumber is not None else []
            except (psycopg.Error, UnicodeError) as error:
                kind = (getattr(error, "sqlstate", None) or "08")[:2]
                if db and kind != "40":  # it may be stuck, or its server now only a standby
                    db.close()
                is_brief = isinstance(error, psycopg.OperationalError) and kind in _BRIEF_ERRORS
                if not (is_brief and self._is_set_up) or time.monotonic() > began + self._timeout:
                    problem = str(error).partition("\n")[0].rstrip(".")
                    break
            finally:
                if db and not db.closed:
                    self._idle.append(db)
            time.sleep(0.1 if db is None else 0.01)
        raise self._failure(problem)  # out here, it has no context that holds the password

    def _connection(self, deadline: float) -> "Connection[Any]":
        import psycopg

        _statement.deadline = deadline
        with suppress(IndexError):
            return self._idle.pop()
        seconds = max(round(self._timeout), 2)
        options: dict[str, Any] = {"connect_timeout": seconds, "tcp_user_timeout": seconds * 1000}
        options |= {"keepalives_idle": seconds, **self._options, "client_encoding": "utf8"}
        db = _connection_class().connect(
            autocommit=True, prepare_threshold=None, cursor_factory=psycopg.RawCursor, **options
        )
        try:
            if not self._is_set_up:
                self._set_up(db)
        except BaseException:
            db.close()
            raise
        return db

    def _set_up(self, db: "Connection[Any]") -> None:
        """Once the tables are up to date, it needs no right to create any."""
        version = 0
        if db.execute("SELECT to_regclass('agentloop_store')").fetchall()[0][0]:
            [(version,)] = db.execute("SELECT version FROM agentloop_store")
        if version > VERSION:
            raise self._failure("its tables are from a newer version of agentloop")
        if version < VERSION:
            db.execute(Path(__file__).with_suffix(".sql").read_bytes())
        self._is_set_up = True

    def _failure(self, problem: str) -> StoreError:
        return StoreError(f"The session store {self} cannot be used: {problem}.")


def _parsed(url: str) -> dict[str, Any]:
    """A URL's options. No error quotes it, and one whose password could be misread is refused."""
    require("psycopg", "psycopg[binary]")
    import psycopg.conninfo

    is_ambiguous = re.search(r"[@/?].*@", url.partition("://")[2], re.DOTALL)
    with suppress(psycopg.Error, UnicodeError):
        if url.startswith(SCHEMES) and not is_ambiguous:
            options = psycopg.conninfo.conninfo_to_dict(url)
            is_hidden = "password=" not in unquote(_PASSWORD.sub("", url)).lower()
            if is_hidden and re.fullmatch(r"[\d,]*", str(options.get("port", ""))):
                return options
    raise ConfigError(
        "The store's URL cannot be read. Write it as postgresql://USER:PASSWORD@HOST:PORT/NAME, "
        "with any @, /, ? or % inside a part as %40, %2F, %3F or %25."
    )


@cache
def _connection_class() -> "type[Connection[Any]]":
    """A server that accepts a statement and never answers would keep a thread, and so the exit."""
    import psycopg

    def bounded(steps: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
        ready = None
        try:
            while (ready := (yield steps.send(ready))) or time.monotonic() < _statement.deadline:
                pass
        except StopIteration as stop:
            return stop.value
        raise psycopg.OperationalError(_SILENT)

    class Bounded(psycopg.Connection[Any]):
        def wait(self, gen: Any, *arguments: Any, **options: Any) -> Any:
            return super().wait(bounded(gen), *arguments, **options)

    return Bounded


@cache
def _translated(statement: str) -> bytes:
    numbers = itertools.count(1)
    numbered = re.sub(r"\?", lambda _: f"${next(numbers)}", statement)
    return _OUR_NAMES.sub(r"agentloop_\1", numbered).encode()
