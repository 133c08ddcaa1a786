"""Moves data of any size into a workflow and out of it, within Temporal's limits.

Into it, a large value goes as signals. Out of it, the log is read by queries, which add nothing
to the history.
"""

import asyncio
import functools
import uuid
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, TypeVar

from temporalio.client import RPCTimeoutOrCancelledError, WorkflowHandle
from temporalio.service import RPCError, RPCStatusCode

from agentloop.core.log import Log
from agentloop.data.errors import StoreError
from agentloop.data.events import Entry
from agentloop.data.formats import entries_from_json
from agentloop.data.jsontext import dumps
from agentloop.temporal.protocol import pack

T = TypeVar("T")
Handle = WorkflowHandle[Any, Any]
Parcel = Any
"""A packed value (bytes), or the name (str) under which its pieces were signalled."""

PIECE_BYTES = 256_000
PAGE_BYTES = 500_000
# The server allows 50 MB, 51,200 events and 2,000 updates. The margin is for what is in flight.
MAX_HISTORY_BYTES = 40_000_000
MAX_HISTORY_EVENTS = 48_000
MAX_RUNS = 1_900

_NO_WORKER = (
    RPCStatusCode.DEADLINE_EXCEEDED,
    RPCStatusCode.CANCELLED,
    RPCStatusCode.FAILED_PRECONDITION,
    RPCStatusCode.RESOURCE_EXHAUSTED,  # too many are waiting for the same workflow
)


def require_room(size: int, events: int = 0, runs: int = 0) -> None:
    """Stop with an error while the log can still be read, before the server ends the workflow."""
    if size > MAX_HISTORY_BYTES or events > MAX_HISTORY_EVENTS or runs >= MAX_RUNS:
        raise StoreError(
            "The session has outgrown what Temporal keeps for one workflow. Go on in a new "
            "session, with this error's messages as the history."
        )


async def send(handle: Handle, value: Any) -> Parcel:
    """A parcel that fits in one payload."""
    data = pack(value)
    if len(data) <= PIECE_BYTES:
        return data
    name = uuid.uuid4().hex
    for start in range(0, len(data), PIECE_BYTES):
        used = (await handle.describe()).raw_info.history_size_bytes  # others may be sending too
        require_room(used + len(data) - start)
        await handle.signal("piece", args=[name, data[start : start + PIECE_BYTES]])
    return name


def page(entries: Sequence[Entry], offset: int) -> bytes:
    """The entries as JSON lines, from a byte offset. Only the last page is short."""
    data = bytearray()
    for entry in entries:
        data += dumps(entry) + b"\n"
        if len(data) >= offset + PAGE_BYTES:
            break
    return bytes(data[offset : offset + PAGE_BYTES])


class Mirror:
    """A copy of a workflow's log, which fetches only what it lacks."""

    def __init__(self, handle: Handle, log: Log) -> None:
        self.log, self.size = log, 0
        self._handle = handle
        self._lock = asyncio.Lock()

    async def catch_up(self, run: str = "") -> None:
        """Read all that there is, or only as far as the end of one run."""
        async with self._lock:
            rest, more = b"", True
            while more:
                place = [len(self.log.entries), len(rest), run]
                data = await patiently(functools.partial(self._handle.query, "read", args=place))
                *lines, rest = (rest + data).split(b"\n")
                self.take([line.decode() for line in lines])
                more = len(data) == PAGE_BYTES

    def take(self, lines: Sequence[str]) -> None:
        self.size += sum(map(len, lines))
        for entry in entries_from_json(lines, f"the session {self._handle.id!r}"):
            self.log.add(entry)


async def patiently(request: Callable[[], Awaitable[T]]) -> T:
    """Make a request that only a worker can answer, for as long as there is none."""
    while True:
        try:
            return await request()
        except RPCTimeoutOrCancelledError as error:
            if isinstance(error.__cause__, asyncio.CancelledError):  # the SDK disguises it
                raise error.__cause__ from None
        except RPCError as error:
            if error.status not in _NO_WORKER:
                raise
        await asyncio.sleep(0.5)
