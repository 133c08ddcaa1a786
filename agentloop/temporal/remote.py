"""One run as its client sees it: orders it from the workflow, and reads its log back."""

import asyncio
import logging
import uuid
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

from temporalio import client
from temporalio.common import WorkflowIDConflictPolicy, WorkflowIDReusePolicy
from temporalio.exceptions import TemporalError, WorkflowAlreadyStartedError
from temporalio.service import RPCError, RPCStatusCode

from agentloop.data.errors import (
    AgentError,
    ConfigError,
    NoSessionError,
    PauseError,
    SessionBusyError,
    StoreError,
)
from agentloop.data.events import Event
from agentloop.data.messages import Message
from agentloop.runtime.inputs import check_name
from agentloop.runtime.result import Result
from agentloop.runtime.run import Run
from agentloop.temporal.protocol import (
    WORKFLOW,
    Order,
    Outcome,
    from_failure,
    needs_of,
    unpack,
)
from agentloop.temporal.session import ended
from agentloop.temporal.transfer import Handle, Mirror, patiently, send
from agentloop.tracing.remote import reserve

logger = logging.getLogger("agentloop")

Listener = Callable[[Event], None] | None
Update = client.WorkflowUpdateHandle[bytes]

_CANCEL_SECONDS = 15.0
_ACCEPT_SECONDS = 2.0
_SILENT_SECONDS = 5.0
_SHORTEST_POLL, _LONGEST_POLL = 0.1, 1.0


@contextmanager
def reaching(session: str | None) -> Iterator[None]:
    """Turn the SDK's errors into ours."""
    try:
        yield
    except TemporalError as error:
        reason = str(error.__cause__ or error).rstrip(".")
        raise StoreError(
            f"Temporal failed on the session {session!r}: {reason}. If a run had "
            "begun, it may still be going: follow the session to find out."
        ) from error


@dataclass(frozen=True, slots=True)
class Remote:
    """Where an agent's sessions are."""

    temporal: client.Client
    task_queue: str

    async def create(self, session: str, keep_open: bool) -> Handle:
        """The session's workflow, which is started if there has never been one."""
        with suppress(WorkflowAlreadyStartedError):
            return await self.temporal.start_workflow(
                WORKFLOW,
                keep_open,
                id=session,
                task_queue=self.task_queue,
                id_conflict_policy=WorkflowIDConflictPolicy.FAIL,
                id_reuse_policy=WorkflowIDReusePolicy.REJECT_DUPLICATE,
            )
        return await self.find(session)

    async def find(self, session: str) -> Handle:
        try:
            found = await self.temporal.get_workflow_handle(session).describe()
        except RPCError as error:
            if error.status != RPCStatusCode.NOT_FOUND:
                raise
            raise NoSessionError(f"There is no session {session!r} on Temporal.") from None
        if (found.workflow_type, found.task_queue) != (WORKFLOW, self.task_queue):
            raise ConfigError(
                f"The name {session!r} belongs to a workflow on the task queue "
                f"{found.task_queue!r}, and this agent's is {self.task_queue!r}. Choose another "
                "name, or use the agent that began the session."
            )
        return self.temporal.get_workflow_handle(session, run_id=found.run_id)


@dataclass(slots=True)
class RemoteRun(Run):
    """A `Run` that workers carry out. Its log is a copy."""

    remote: Remote = field(kw_only=True)
    follows: bool = False
    """It watches the session's latest run, and orders none."""
    keep_open: bool = False
    """A session that it begins outlives it."""
    _name: str = field(default_factory=lambda: uuid.uuid4().hex)
    _ordered: bool = False

    def history(self) -> list[Message]:
        self.has_begun = not self.opening or self.log.state.start.run_id == self._name
        return Run.history(self)

    async def detach(self) -> str:
        """Order the run, and give its session's name once it is accepted."""
        await self._supervise(None, detached=True)
        return self.session or ""

    async def execute(self, listener: Listener = None) -> Result[Any]:
        await self._supervise(listener, detached=False)
        return self.result()

    async def _supervise(self, listener: Listener, detached: bool) -> None:
        self.session = uuid.uuid4().hex if self.session is None else self.session
        try:
            with reaching(self.session):
                handle = await self._workflow()
                await self._cancellable(handle, self._attend(handle, listener, detached))
        except AgentError as error:
            self.explain(error)
            raise

    async def _cancellable(self, handle: Handle, work: Coroutine[Any, Any, None]) -> None:
        """Pass a cancel on, and wait until the history is closed, as in one process."""
        task = asyncio.create_task(work)
        try:
            await asyncio.wait([task])
        except asyncio.CancelledError:
            if not self.follows:
                with suppress(RPCError):
                    await handle.signal("cancel", self._name)
                    await asyncio.wait([task], timeout=_ACCEPT_SECONDS)
                    if self._ordered:  # otherwise there is no worker, and nothing has run
                        await asyncio.wait([task], timeout=_CANCEL_SECONDS)
            raise
        finally:
            task.cancel()
            await asyncio.gather(task, return_exceptions=True)
        task.result()

    async def _workflow(self) -> Handle:
        session, remote = check_name(self.session), self.remote
        if self.opening:
            return await remote.create(session, self.keep_open)
        return await remote.find(session)

    async def _attend(self, handle: Handle, listener: Listener, detached: bool) -> None:
        """Bring the log to the run's end, and raise what the run raised."""
        mirror = Mirror(handle, self.log)
        try:
            with self._explaining_silence():
                update = None if self.follows else await self._order(handle)
                self._ordered = True
                accepted = (listener or detached) and await self._locate(handle, listener)
            if accepted and detached:
                return
            if not (accepted or update):
                raise StoreError(f"The session {self.session!r} has had no run yet.")
            update = update or handle.get_update_handle(self._name)
            outcome = await self._outcome(update, mirror if accepted else None)
        except client.WorkflowUpdateFailedError as error:
            await self._refused(mirror, from_failure(error.cause) or error)
        except RPCError as error:
            if error.status != RPCStatusCode.NOT_FOUND:  # which means that it has closed
                raise
            await self._refused(mirror, ended(handle.id))
        else:
            if outcome.log is None:
                await mirror.catch_up(self._name)
            else:
                mirror.take(outcome.log.split("\n")[len(self.log.entries) :])
            if outcome.fault:
                raise outcome.fault.error()

    async def _refused(self, mirror: Mirror, error: Exception) -> None:
        """Raise, unless all that was asked for is the result of a run that is done."""
        self.log.attach(None)
        with self._explaining_silence():
            await mirror.catch_up()
        if not isinstance(error, SessionBusyError):
            self.admit()
        if self.opening or self.log.state.status != "done":
            raise error from error.__cause__

    @contextmanager
    def _explaining_silence(self) -> Iterator[None]:
        said = "No worker has answered on the task queue %r yet. Waiting for one."
        loop, queue = asyncio.get_running_loop(), self.remote.task_queue
        timer = loop.call_later(_SILENT_SECONDS, logger.warning, said, queue)
        try:
            yield
        finally:
            timer.cancel()

    async def _order(self, handle: Handle) -> Update:
        """Put the run to the workflow. If it is refused, the update's result says so."""
        decisions: dict[str, Any] = dict(self.decisions or {})
        if not all(isinstance(k, str) and isinstance(v, bool | str) for k, v in decisions.items()):
            raise PauseError("Decisions map each call's id to True, False or a reason.")
        model = self.model if isinstance(self.model, str) else None
        agent, (_, span), needs = self.spec.name, reserve(), needs_of(self.spec)
        position = self.pause.position if self.pause else None
        order = Order(agent, model, self.opening, decisions, position, span, needs)
        parcel = await send(handle, order)
        stage = client.WorkflowUpdateStage.ACCEPTED
        return await patiently(
            lambda: handle.start_update("run", parcel, id=self._name, wait_for_stage=stage)
        )

    async def _locate(self, handle: Handle, listener: Listener) -> bool:
        """Whether the run exists. The listener will get its entries, and none from before it."""
        found = await patiently(lambda: handle.query("locate", "" if self.follows else self._name))
        if found and listener:
            self._name, first = found
            self.log.attach(lambda e: listener(e) if self.log.position > first else None)
        return bool(found)

    async def _outcome(self, update: Update, mirror: Mirror | None) -> Outcome:
        """Wait for the run's end, and meanwhile keep the mirror, if there is one, up to date."""
        ending = asyncio.create_task(patiently(update.result))
        try:
            delay = _SHORTEST_POLL
            while mirror and not ending.done():
                known = len(self.log.entries)
                await mirror.catch_up(self._name)
                news = len(self.log.entries) > known
                delay = _SHORTEST_POLL if news else min(delay * 1.5, _LONGEST_POLL)
                await asyncio.wait([ending], timeout=delay)
            return unpack(await ending, Outcome)
        finally:
            ending.cancel()
