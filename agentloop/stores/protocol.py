"""What agentloop needs from a store, and the rules that every store shares."""

import json
from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from typing import Literal, NamedTuple, Protocol, cast, get_args, runtime_checkable

from agentloop.data.errors import (
    ConfigError,
    NoRunError,
    NoSessionError,
    SessionBusyError,
    StoreError,
)


@runtime_checkable
class Store(Protocol):
    """Keeps each session as a list of lines, which it need not understand."""

    def lock(self, session: str) -> AbstractAsyncContextManager[None]:
        """Hold the session for one run, or raise `SessionBusyError`. A crash must free it."""

    async def read(self, session: str) -> list[str]:
        """The session's lines, in order. Empty for a session that does not exist."""

    async def write(self, session: str, start: int, lines: Sequence[str], durable: bool) -> None:
        """Put all the lines, or none, at positions from `start`, counted from 0.

        Lines that are already there may come again. Other lines at a taken position, or a
        `start` past the end, raise `StoreError`: the writer has lost the session's lock.
        With `durable`, a tool is about to change something, so they must survive a power cut.
        """

    async def sessions(self) -> list[str]:
        """The names of all the sessions."""

    async def delete(self, session: str) -> None:
        """Remove a session, with its snapshot, or raise `SessionBusyError`."""


@runtime_checkable
class Snapshots(Protocol):
    """Optional methods of a store, with which a run need not read its whole session."""

    async def read_range(self, session: str, start: int, stop: int | None) -> list[str]:
        """The lines that `read(session)[start:stop]` would give. Neither bound is negative."""

    async def read_snapshot(self, session: str) -> tuple[int, str] | None:
        """The position and text of the session's latest snapshot, if it has one."""

    async def write_snapshot(self, session: str, position: int, text: str) -> None:
        """Keep `text` as the state after the first `position` lines, unless a later one is kept.

        A `position` past the end raises `StoreError`.
        """


Status = Literal["running", "crashed", "done", "paused", "failed", "cancelled"]
"""A session is "crashed" if its run has not ended and nobody holds its lock."""


class SessionInfo(NamedTuple):
    """How a session stands, and how many lines it has."""

    name: str
    status: Status
    length: int
    is_locked: bool
    """A run holds the lock from a little before its first line until a little after its last."""

    @classmethod
    def of(cls, name: str, status: Status, length: int, is_locked: bool) -> "SessionInfo":
        has_crashed = status == "running" and not is_locked
        return cls(name, "crashed" if has_crashed else status, length, bool(is_locked))


@runtime_checkable
class Listing(Protocol):
    """Optional methods of a store, which say how sessions stand without reading them."""

    async def list_sessions(
        self, prefix: str = "", status: Status | None = None, after: str = "", limit: int = 100
    ) -> list[SessionInfo]:
        """A page of sessions, by name. For the next page, give the last name as `after`."""

    async def describe(self, sessions: Sequence[str]) -> list[SessionInfo]:
        """Those of the sessions that exist, in any order."""


@runtime_checkable
class Mailbox(Protocol):
    """Optional methods of a store, which carry `send` and `cancel` to a run's process."""

    async def post(self, session: str, name: str, text: str | None) -> None:
        """Keep `text` under a name that is unique in the session, or with `None` remove it."""

    async def read_mail(self, sessions: Sequence[str]) -> list[tuple[str, str]]:
        """The name and text of all that is posted to these sessions, by name."""


def status_after(lines: Sequence[str]) -> Status | None:
    """The status that these lines leave a session in, or `None` if they do not change it."""
    for line in reversed(lines):
        if not any(kind in line for kind in ('"run_ended"', '"received"', '"forked"')):
            return "running"
        try:
            match json.loads(line):
                case {"type": "received"}:
                    continue
                case {"type": "forked"}:
                    return "done"
                case {"type": "run_ended", "status": status} as entry if not entry.get("parent"):
                    return cast(Status, status)
        except ValueError:  # a damaged session is listed too
            pass
        return "running"
    return None


def busy(session: str) -> SessionBusyError:
    return SessionBusyError(
        f"The session {session!r} is busy: another run is using it. Try again when that has ended."
    )


def missing(session: str) -> NoSessionError:
    return NoSessionError(f"There is no session {session!r} in the store.")


def check_status(status: Status | None) -> None:
    """A misspelt filter must not look like an empty list."""
    if status is not None and status not in get_args(Status):
        raise ConfigError(f"status must be one of {', '.join(get_args(Status))}, not {status!r}.")


def check_position(session: str, position: int, length: int) -> None:
    """Refuse a position past the end of a session that has `length` lines."""
    if not 0 <= position <= length:
        raise _conflict(session, f"has {length} entries, not {position}")


def new_lines(session: str, lines: Sequence[str], taken: Sequence[str]) -> Sequence[str]:
    """The lines of a write that are not stored yet, given what is `taken` at its positions."""
    if any(line != stored for line, stored in zip(lines, taken, strict=False)):
        raise _conflict(session, "has other entries where this run's would go")
    return lines[len(taken) :]


def _conflict(session: str, problem: str) -> StoreError:
    return StoreError(
        f"The session {session!r} {problem}. This run lost its lock, and another has continued or "
        "deleted the session, so nothing was written. Resume the session to see where it stands."
    )


def no_run(session: str) -> NoRunError:
    return NoRunError(
        f"The session {session!r} has no live or paused run, so the message was not sent. "
        "Start a new run with it."
    )


def name_taken(session: str) -> StoreError:
    return StoreError(f"There is already a session {session!r}. Fork to another name.")
