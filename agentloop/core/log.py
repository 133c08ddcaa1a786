"""A conversation's append-only log: it appends entries, saves them, and tells a listener."""

import copy
import threading
import time
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from dataclasses import replace
from typing import Protocol, TypeVar

from agentloop.core.state import State
from agentloop.data.events import Entry, Event, Received, Snapshot
from agentloop.data.messages import Message, UserMessage

Listener = Callable[[Event], None]
_AnyEvent = TypeVar("_AnyEvent", bound=Event)


class Journal(Protocol):
    """Where a log's entries are kept."""

    async def save(self, entries: Sequence[Entry]) -> None:
        """Keep those of the log's entries that are new."""

    def older(self, mention: str) -> AsyncIterator[Message]:
        """Results and prompts before the log's snapshot whose JSON has this text, newest first."""


class Inbox:
    """Messages on their way to a live run, from any thread. Once closed, it takes no more."""

    def __init__(self) -> None:
        self.messages: list[UserMessage] = []
        self._lock, self.is_closed = threading.Lock(), False

    def put(self, message: UserMessage) -> bool:
        with self._lock:
            if not self.is_closed:
                self.messages.append(message)
            return not self.is_closed

    def take(self, *, close: bool = False) -> list[UserMessage]:
        with self._lock:
            taken, self.messages = self.messages, []
            self.is_closed |= close
            return taken

    def close_if_empty(self) -> bool:
        with self._lock:
            self.is_closed |= not self.messages
            return self.is_closed


class Log:
    """The entries since the session's start or a snapshot, and the state that they give.

    A sub-agent or a script writes to a `child` log, whose entries join these, marked by `parent`.
    """

    def __init__(
        self,
        entries: Iterable[Entry] = (),
        snapshot: Snapshot | None = None,
        *,
        clock: Callable[[], float] = time.time,
        journal: Journal | None = None,
    ) -> None:
        self.entries = list(entries)
        self.first = snapshot.position if snapshot else 0
        """The position in the session of the first of `entries`."""
        self.state = State.restored(snapshot) if snapshot else State()
        self.root = self.state
        """The state of the outermost log."""
        self.path: tuple[str, ...] = ()
        self.clock, self.journal = clock, journal
        self._agent = ""
        self._listener: Listener | None = None
        self._inbox: Inbox | None = None
        for entry in self.entries:
            self.root.apply(entry)

    @property
    def position(self) -> int:
        """How many entries the session has."""
        return self.first + len(self.entries)

    @property
    def is_watched(self) -> bool:
        return self._listener is not None

    def attach(self, listener: Listener | None, inbox: Inbox | None = None) -> None:
        """Tell `listener` of each event from now on, and take messages from `inbox`."""
        self._listener, self._inbox = listener, inbox

    def child(self, call_id: str, agent: str = "") -> "Log":
        """The log of what happens inside a call. `agent` names the sub-agent, if it is one."""
        child = copy.copy(self)
        child.path, child.state = (*self.path, call_id), self.state.inside(call_id)
        child._agent = agent or self._agent  # noqa: SLF001
        return child

    def add(self, entry: Entry) -> None:
        """Append a new entry. It is stored at the next `save`."""
        entry = entry if entry.at else replace(entry, at=self.clock())
        self._append(self._marked(entry) if self.path else entry)

    def announce(self, event: Event) -> None:
        """Tell the listener of something that is not logged."""
        if self._listener:
            self._listener(self._marked(event) if self.path else event)

    async def save(self) -> None:
        if self.journal:
            await self.journal.save(self.entries)

    def receive(self, *, last_time: bool = False) -> None:
        """Log the messages that have come to the inbox."""
        if self._inbox and (last_time or self._inbox.messages):
            for message in self._inbox.take(close=last_time and not self.path):
                self._append(Received(message, at=self.clock()))

    def has_messages(self) -> bool:
        """Whether a message keeps the run from ending. If none does, no more are accepted."""
        inbox = None if self.path else self._inbox
        return bool(self.state.inbox or (inbox and not inbox.close_if_empty()))

    def _append(self, entry: Entry) -> None:
        self.entries.append(entry)
        self.root.apply(entry)
        if self._listener:
            self._listener(entry)

    def _marked(self, event: _AnyEvent) -> _AnyEvent:
        return replace(event, parent=self.path, agent=self._agent)
