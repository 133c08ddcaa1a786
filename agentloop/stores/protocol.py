"""What agentloop needs from a store."""

from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from typing import Protocol, runtime_checkable

from agentloop.data.errors import SessionBusyError


@runtime_checkable
class Store(Protocol):
    """Keeps each session as a list of lines, which it need not understand."""

    def lock(self, session: str) -> AbstractAsyncContextManager[None]:
        """Hold the session for one run, or raise `SessionBusyError`. A crash must free it."""

    async def read(self, session: str) -> list[str]:
        """The session's lines, in order. None for a session that does not exist."""

    async def write(self, session: str, start: int, lines: Sequence[str], durable: bool) -> None:
        """Put all the lines, or none, at positions from `start`. The same write may come twice.

        With `durable`, a tool is about to change something, so they must survive a power cut.
        """

    async def sessions(self) -> list[str]:
        """The names of all the sessions."""

    async def delete(self, session: str) -> None:
        """Remove a session, unless it is busy."""


def busy(session: str) -> SessionBusyError:
    return SessionBusyError(
        f"The session {session!r} is busy: another run is using it. Try again when that has ended."
    )
