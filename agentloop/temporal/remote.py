"""One run as its client sees it: requests it from the workflow, and reads its log back."""

import asyncio
import uuid
from collections import deque
from collections.abc import Coroutine
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from temporalio import client
from temporalio.service import RPCError

from agentloop.core.log import Listener, Log
from agentloop.data.errors import AgentError, ConfigError, NoRunError, SessionBusyError, StoreError
from agentloop.data.events import RunEnded, ToolProgress
from agentloop.data.messages import Message, UserMessage
from agentloop.runtime.pause import position_of
from agentloop.runtime.result import Result
from agentloop.runtime.run import Run
from agentloop.stores.protocol import no_run
from agentloop.temporal.connection import Connection, is_gone, while_open, with_our_errors
from agentloop.temporal.continuation import previous
from agentloop.temporal.decisions import to_sent
from agentloop.temporal.protocol import (
    ASK_AGAIN,
    RunOutcome,
    RunRequest,
    from_failure,
    needs_of,
    unpack,
)
from agentloop.temporal.session import ended
from agentloop.temporal.transfer import Handle, Mirror, query, send, when_served
from agentloop.tracing.remote import current_span

Update = client.WorkflowUpdateHandle[bytes]

_CANCEL_SECONDS = 15.0
_ACCEPT_SECONDS = 2.0
_SHORTEST_POLL, _LONGEST_POLL = 0.05, 0.5


@dataclass(slots=True)
class RemoteRun(Run):
    """A `Run` that workers carry out. Its log is a copy."""

    connection: Connection = field(kw_only=True)
    follows: bool = False
    """It watches the session's latest run, and requests none."""
    keep_open: bool = False
    """If it begins a session, that session stays open after it."""
    after: int | None = None
    """Its listener gets the entries from this position on."""
    position: int = 0
    """The position after the entry that its listener is being given."""
    _update_id: str = field(default_factory=lambda: uuid.uuid4().hex)
    _mirror: Mirror = field(init=False)
    _listener: Listener | None = None
    _held_end: deque[RunEnded] = field(default_factory=lambda: deque(maxlen=1))
    """Held back from a stream until it is known that no late message resumes the run."""
    _sent: asyncio.Event = field(default_factory=asyncio.Event)
    _event_loop: asyncio.AbstractEventLoop | None = None
    _is_accepted: bool = False
    _is_cancelled: bool = False

    def history(self) -> list[Message]:
        self.has_begun = not self.opening or self.log.state.start.run_id == self._update_id
        return Run.history(self)

    def send(self, message: UserMessage) -> None:
        if self.follows:
            raise ConfigError("A follower only reads. Use `await client.send(session, text)`.")
        Run.send(self, message)
        if self._event_loop:
            with suppress(RuntimeError):
                self._event_loop.call_soon_threadsafe(self._sent.set)

    async def detach(self) -> str:
        """Request the run, and give its session's name once it has begun."""
        await self._connect_and_wait(detached=True)
        return self.session or ""

    async def execute(self, listener: Listener | None = None) -> Result[Any]:
        self._listener, self._event_loop = listener, asyncio.get_running_loop()
        await self._connect_and_wait(detached=False)
        return self.result()

    async def _connect_and_wait(self, detached: bool) -> None:
        self.session = session = uuid.uuid4().hex if self.session is None else self.session
        try:
            with with_our_errors(session):
                if self.opening:
                    self._switch_to(await self.connection.create(session, self.keep_open))
                else:
                    self._switch_to(await self.connection.find(session))
                await self._cancellable(self._wait_for_end(detached))
        except AgentError as error:
            self.explain(error)
            raise
        finally:
            self.inbox.messages = self.inbox.take(close=True)
            if self._held_end and self._listener:
                self._listener(self._held_end.pop())

    def _switch_to(self, handle: Handle) -> None:
        self._mirror = Mirror(handle, self._on_entry)

    def _on_entry(self, log: Log) -> None:
        self.log, entry = log, log.entries[-1]
        if self._listener and self.after is not None and log.position > self.after:
            self.position = log.position
            if isinstance(entry, RunEnded) and not (entry.parent or self.follows):
                self._held_end.append(entry)
            else:
                self._listener(entry)

    async def _cancellable(self, work: Coroutine[Any, Any, None]) -> None:
        """Pass a cancel on, and wait until the history is closed, as in one process."""
        task = asyncio.create_task(work)
        try:
            await asyncio.wait([task])
        except asyncio.CancelledError:
            if not self.follows:
                self._is_cancelled = True
                with suppress(RPCError):
                    await self._mirror.handle.signal("cancel", self._update_id)
                    await asyncio.wait([task], timeout=_ACCEPT_SECONDS)
                    if self._is_accepted:  # otherwise there is no worker, and nothing has run
                        await asyncio.wait([task], timeout=_CANCEL_SECONDS)
            raise
        finally:
            task.cancel()
            await asyncio.gather(task, return_exceptions=True)
            self.log = self._mirror.log
        task.result()

    async def _wait_for_end(self, detached: bool) -> None:
        """Bring the log to the run's end, and raise what the run raised."""
        late: tuple[UserMessage, ...] = ()
        while not self._is_cancelled:
            handle = self._mirror.handle
            try:
                await self._request_and_wait(handle, late, detached)
            except client.WorkflowUpdateFailedError as error:
                if getattr(error.cause, "type", "") != ASK_AGAIN:
                    return await self._handle_refusal(
                        from_failure(error.cause) or error, bool(late)
                    )
                await asyncio.sleep(_SHORTEST_POLL)
                self._switch_to(await self.connection.find(handle.id))
            except RPCError as error:
                if not is_gone(error):
                    raise
                latest = await self.connection.find(handle.id)
                if latest.run_id == handle.run_id or late:
                    return await self._handle_refusal(ended(handle.id), bool(late))
                self._switch_to(latest)
            else:
                if self.inbox.close_if_empty() or self._is_cancelled:
                    return None
                late, self._update_id = tuple(self.inbox.messages), uuid.uuid4().hex
                self.opening, self.decisions = (), None
        return None

    async def _request_and_wait(
        self, handle: Handle, late: tuple[UserMessage, ...], detached: bool
    ) -> None:
        mirror = self._mirror
        async with self.connection.explaining_silence(handle):
            update = None if self.follows else await self._request(handle, late)
            self._is_accepted = True
            exists = bool(self._listener or detached) and await self._locate(handle)
        if not (exists or update):  # it may just have continued as new
            self._switch_to(handle := (await self.connection.read(handle.id)).handle)
            if not (exists := await self._locate(handle)):
                raise StoreError(f"The session {self.session!r} has had no run yet.")
            mirror = self._mirror
        if exists and late:
            del self.inbox.messages[: len(late)]
        update = update or handle.get_update_handle(self._update_id)
        ending = asyncio.create_task(when_served(update.result))
        try:
            if exists and await self._watch(ending, detached):
                return
            outcome = unpack(await ending, RunOutcome)
        finally:
            ending.cancel()
        if outcome.log is not None:
            lines = outcome.log.split("\n")
            known = len(mirror.log.entries) + bool(mirror.origin.snapshot)
            mirror.take(lines[known:])
        if outcome.fault:
            await self._send_messages()
        if outcome.log is None:
            await mirror.catch_up(self._update_id)
        if outcome.fault:
            raise outcome.fault.error()

    async def _handle_refusal(self, error: Exception, has_message: bool) -> None:
        """Raise, unless all that was asked for is the result of a run that is done."""
        self.after = None
        if has_message:
            raise no_run(self.session or "") from error
        self._mirror = await self.connection.read(self._mirror.handle.id)
        self.log = self._mirror.log
        if not isinstance(error, SessionBusyError):
            self.admit()
        if self.opening or self.log.state.status != "done":
            raise error from error.__cause__

    async def _request(self, handle: Handle, late: tuple[UserMessage, ...]) -> Update:
        """Put the run to the workflow. If it is refused, the update's result says so."""
        request = RunRequest(
            self.spec.name,
            self.model if isinstance(self.model, str) else None,
            self.opening,
            to_sent(self.decisions),
            position_of(self._mirror.log) if late else self.pause.position if self.pause else None,
            current_span(),
            needs_of(self.spec),
            late,
            streamed=self._listener is not None,
            can_ask_again=True,
        )
        packed, stage = await send(handle, request), client.WorkflowUpdateStage.ACCEPTED
        return await while_open(
            handle,
            self._update_id,
            lambda: handle.start_update("run", packed, id=self._update_id, wait_for_stage=stage),
        )

    async def _locate(self, handle: Handle) -> bool:
        """Whether the run exists. The listener will get its entries, and none from before it."""
        if found := await query(handle, "locate", "" if self.follows else self._update_id):
            self._update_id, first = found
            if self.follows and self.after is not None:
                await self._announce_missed(self.after)
            else:
                self.after = self.position = first
        return bool(found)

    async def _announce_missed(self, after: int) -> None:
        """Give a follower what it has missed, even in the workflows that this one continues."""
        self.after = None
        await self._mirror.catch_up(self._update_id)
        mirrors, session = [self._mirror], self._mirror.handle.id
        is_beyond = after > self._mirror.log.position
        if is_beyond and after > (await self.connection.read(session)).log.position:
            raise ConfigError(f"The session has no position {after}.")
        while after < mirrors[0].log.first:
            mirrors.insert(0, await previous(mirrors[0], self.connection.mirror_of))
        for mirror in mirrors:
            for self.position, entry in enumerate(mirror.log.entries, mirror.log.first + 1):
                if self._listener and self.position > after:
                    self._listener(entry)
        self.after = after

    async def _watch(self, ending: asyncio.Task[bytes], detached: bool) -> bool:
        """Keep the mirror up to date until the run ends. True if it is detached, and has begun.

        A query is billed and `describe` is not, so the log is read only when the history has grown.
        """
        mirror, delay, length = self._mirror, _SHORTEST_POLL, 0
        announced: dict[str, bytes] = {}
        while not ending.done():
            await self._send_messages()
            described = await mirror.handle.describe()
            delay = min(delay * 1.5, _LONGEST_POLL)
            if described.history_length != length:
                length, delay = described.history_length, _SHORTEST_POLL
                await mirror.catch_up(self._update_id)
            if detached and mirror.log.position > (self.after or 0):
                return True
            for running in described.raw_description.pending_activities:
                converter = self.connection.temporal.data_converter
                for data in await converter.decode(running.heartbeat_details.payloads):
                    if announced.get(running.activity_id) != data:
                        announced[running.activity_id] = data
                        self._announce_progress(unpack(data, ToolProgress))
            sent = asyncio.create_task(self._sent.wait())
            try:
                await asyncio.wait([ending, sent], timeout=delay, return_when="FIRST_COMPLETED")
            finally:
                sent.cancel()
        return False

    def _announce_progress(self, event: ToolProgress) -> None:
        state, known = self._mirror.log.state, None
        for call_id in (*event.parent, event.call_id):
            known = state.calls.get(call_id)
            state = known.inner if known and known.inner else state
        if self._listener and known and known.started and not known.finished:
            self._listener(replace(event, agent=known.started.agent))

    async def _send_messages(self) -> None:
        """Send on the stream's messages. One that comes too late stays in the inbox."""
        self._sent.clear()
        handle, waiting = self._mirror.handle, self.inbox.messages
        with suppress(NoRunError):
            while waiting:
                closed = no_run(handle.id)
                await self.connection.update(
                    handle, "send", waiting[0], self._update_id, if_closed=closed
                )
                del waiting[0]
