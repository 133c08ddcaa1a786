"""Tells a paused result from a stale one, and from a copy of one that was resumed."""

import os
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any

from agentloop.core.log import Log
from agentloop.data.errors import PauseError
from agentloop.data.events import Received

Position = tuple[str, int]
"""A run's id, and the length of its log."""

STALE = "This pause is stale: the run has been resumed since."
_copied: dict[Position, bool] = {}
"""The pauses with no store that were pickled or deep-copied, and whether each has been resumed."""


def position_of(log: Log) -> Position:
    """A message that is sent to a paused run does not make its pause stale."""
    sent = takewhile(lambda entry: isinstance(entry, Received), reversed(log.entries))
    return log.state.start.run_id, log.position - len(list(sent))


@dataclass
class Pause:
    """Where a run stopped. With no store, it has the only log that there is."""

    position: Position
    log: Log | None = None
    _process: int = field(default_factory=os.getpid)
    _is_copy: bool = False
    _kept: ExitStack | None = None

    def keep_open(self, toolsets: Iterable[object], inner: Iterable[ExitStack]) -> ExitStack:
        """Keep the state of the toolsets that can, until this pause is resumed or dropped.

        `inner` is what the pauses of its sub-agents keep.
        """
        self._kept = ExitStack()
        for toolset in toolsets:
            if hasattr(toolset, "keep_open"):
                toolset.keep_open(self._kept)
        for kept in inner:
            self._kept.push(kept)
        return self._kept

    def __getstate__(self) -> dict[str, Any]:
        if self.log and not self._is_copy:
            _copied.setdefault(self.position, False)
        return vars(self) | {"_is_copy": True, "_kept": None}

    def consume(self, resumed: ExitStack) -> None:
        """Raise unless this is the first resume of the pause, or of any copy of it."""
        if self._kept:  # a sub-agent opens its own only once it is entered again
            resumed.push(self._kept)
        if self.log is None:
            return
        if self._process != os.getpid() or (self._is_copy and self.position not in _copied):
            raise PauseError(
                "This run paused in another process, and with no store nothing could keep its "
                'calls from running twice. Give the agent one: Agent(store="sessions.db").'
            )
        if _copied.get(self.position):
            raise PauseError(STALE)
        if self.position in _copied:
            _copied[self.position] = True
