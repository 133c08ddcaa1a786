"""Moves data of any size into a workflow and out of it, within Temporal's limits.

Into it, a large value goes as signals. Out of it, data is read by queries, which add nothing to
the history.
"""

import asyncio
import functools
import math
import uuid
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import Any, TypeVar

from temporalio.client import RPCTimeoutOrCancelledError, WorkflowHandle, WorkflowQueryFailedError
from temporalio.service import RPCError, RPCStatusCode

from agentloop.core.log import Log
from agentloop.data.errors import StoreError
from agentloop.data.events import Entry
from agentloop.data.formats import adapter, entries_from_json
from agentloop.data.jsontext import dumps
from agentloop.temporal.protocol import ASK_AGAIN, Origin, Packed, pack

T = TypeVar("T")
Handle = WorkflowHandle[Any, Any]

PIECE_BYTES = 256_000
PAGE_BYTES = 500_000
# The server allows 50 MB, 51,200 events and 2,000 updates. The margin is for what is in flight.
MAX_HISTORY_BYTES = 40_000_000
MAX_HISTORY_EVENTS = 48_000
MAX_UPDATES = 1_900

_NO_WORKER = (
    RPCStatusCode.DEADLINE_EXCEEDED,
    RPCStatusCode.CANCELLED,
    RPCStatusCode.FAILED_PRECONDITION,
    RPCStatusCode.RESOURCE_EXHAUSTED,  # too many are waiting for the same workflow
)


def require_room(size: int, events: int = 0, updates: int = 0) -> None:
    """Stop with an error while the log can still be read, before the server ends the workflow."""
    if size > MAX_HISTORY_BYTES or events > MAX_HISTORY_EVENTS or updates >= MAX_UPDATES:
        raise StoreError(
            "This run has outgrown what Temporal keeps for one workflow. Go on with a new run of "
            "the session, or if it is paused, of a fork."
        )


async def send(handle: Handle, value: Any) -> Packed:
    """A value for the workflow, in a form that fits in one payload. Bytes are packed already."""
    data = value if isinstance(value, bytes) else pack(value)
    if len(data) <= PIECE_BYTES:
        return data
    name = uuid.uuid4().hex
    for start in range(0, len(data), PIECE_BYTES):
        used = (await handle.describe()).raw_info.history_size_bytes  # others may be sending too
        require_room(used + len(data) - start)
        await handle.signal("piece", args=[name, data[start : start + PIECE_BYTES]])
    return name


async def receive(handle: Handle, packed: Packed) -> bytes:
    """The bytes of a value from the workflow."""
    if isinstance(packed, bytes):
        return packed
    pages: list[bytes] = []
    while not pages or len(pages[-1]) == PAGE_BYTES:
        pages.append(await query(handle, "outgoing", packed, len(pages) * PAGE_BYTES))
    return b"".join(pages)


class Pages:
    """Gives a log as JSON lines. A line that is longer than a page is written only once."""

    def __init__(self) -> None:
        self._long: dict[int, bytes] = {}

    def page(self, items: Iterable[Origin | Entry], offset: int) -> bytes:
        """The page at a byte offset. Only the last page is short."""
        data = bytearray()
        for item in items:
            line = self._long.get(id(item)) or dumps(item) + b"\n"
            if len(line) > PAGE_BYTES:
                self._long[id(item)] = line
            data += line[offset : offset + PAGE_BYTES - len(data)]
            offset = max(offset - len(line), 0)
            if len(data) == PAGE_BYTES:
                break
        return bytes(data)


class Mirror:
    """A copy of a workflow's log, which fetches only what it lacks."""

    def __init__(self, handle: Handle, listener: Callable[[Log], None] | None = None) -> None:
        self.handle, self.log, self.origin, self.size = handle, Log(), Origin(), 0
        self._listener = listener  # it is called after each new entry
        self._lock = asyncio.Lock()

    async def catch_up(self, run: str = "", position: float = math.inf) -> None:
        """Read all that there is, or as far as the end of a run, unless it has the `position`."""
        async with self._lock:
            rest, more = bytearray(), self.log.position < position
            while more:
                data = await query(self.handle, "read", self.log.position, len(rest), run)
                more = len(data) == PAGE_BYTES
                lines, newline, unfinished = data.rpartition(b"\n")
                if newline:
                    self.take((rest + lines).decode().split("\n"))
                    rest.clear()
                rest += unfinished

    def take(self, lines: Sequence[str]) -> None:
        self.size += sum(map(len, lines))
        if lines and lines[0].startswith('{"snapshot"'):
            self.origin, lines = adapter(Origin).validate_json(lines[0]), lines[1:]
            self.log = Log((), self.origin.snapshot)
        for entry in entries_from_json(lines, f"the session {self.handle.id!r}"):
            self.log.add(entry)
            if self._listener:
                self._listener(self.log)


async def query(handle: Handle, name: str, *arguments: Any) -> Any:
    return await when_served(functools.partial(handle.query, name, args=arguments))


async def when_served(request: Callable[[], Awaitable[T]]) -> T:
    """Make a request that only a worker can answer, for as long as there is none."""
    while True:
        try:
            return await request()
        except RPCTimeoutOrCancelledError as error:
            if isinstance(error.__cause__, asyncio.CancelledError):  # the SDK disguises it
                raise error.__cause__ from None
        except WorkflowQueryFailedError as error:
            if ASK_AGAIN not in str(error):
                raise
        except RPCError as error:
            if error.status not in _NO_WORKER:
                raise
        await asyncio.sleep(0.5)
