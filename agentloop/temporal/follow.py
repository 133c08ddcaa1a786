"""A run that is watched through its workflow."""

from collections import deque
from contextlib import suppress

from agentloop.data.errors import ConfigError, RunCancelledError
from agentloop.data.events import Event
from agentloop.runtime.result import OutputT
from agentloop.runtime.stream import Stream, shown
from agentloop.temporal.remote import RemoteRun


class Follower(Stream[OutputT]):
    """The events of a session's latest run. Leaving the `async with` block cancels nothing."""

    def __init__(self, run: RemoteRun) -> None:
        if run.after is not None and (type(run.after) is not int or run.after < 0):
            raise ConfigError(f"after must be a follower's position, not {run.after!r}.")
        super().__init__(run)
        self._followed, self._last = run, run.after
        self._positions: deque[int] = deque()

    @property
    def position(self) -> int:
        """How many of the session's entries lie behind it. To reconnect, give it as `after`."""
        return self._last or self._followed.after or 0

    async def __anext__(self) -> Event:
        with suppress(RunCancelledError):  # its last event has said so, and `result` raises it
            event = await super().__anext__()
            self._last = self._positions.popleft()
            return event
        raise StopAsyncIteration

    def _take(self, event: Event) -> None:
        if shown(event):
            self._positions.append(self._followed.position)
            super()._take(event)
