"""The workflow: it holds one session's log, and runs the loop on it, one run at a time.

A change here, or in `agentloop.core`, must replay the saved histories in the tests.
"""

import asyncio

from temporalio import workflow
from temporalio.common import VersioningBehavior
from temporalio.exceptions import ApplicationError

from agentloop.core.log import Log
from agentloop.data.errors import AgentError, PauseError, RunCancelledError, StoreError
from agentloop.data.events import Entry, Received, begins_run
from agentloop.data.messages import UserMessage
from agentloop.runtime.inputs import admit, is_at_rest
from agentloop.stores.protocol import busy, name_taken, no_run
from agentloop.temporal import continuation
from agentloop.temporal.decisions import from_sent
from agentloop.temporal.effects import Effects
from agentloop.temporal.exchange import Exchange, check_room
from agentloop.temporal.protocol import (
    ASK_AGAIN,
    WORKFLOW,
    ActivityInput,
    ErrorDetails,
    Origin,
    Packed,
    RunOutcome,
    RunRequest,
    pack,
    to_failure,
    unexpected,
)
from agentloop.temporal.transfer import PAGE_BYTES, PIECE_BYTES, Pages

# How long a workflow that is closing waits: for its log to be read, and for a stream's message.
_READING_SECONDS, _LATE_SECONDS = 60, 5


def ended(session: str) -> StoreError:
    return StoreError(
        f"The session {session!r} has ended, and its name cannot be used again. Go on in a fork, "
        "or in a new session with this error's messages as the history."
    )


def _cancelled() -> AgentError:
    return RunCancelledError("The run was cancelled. Resume its session to go on.")


# The sandbox would import agentloop afresh for each session. The loop is deterministic without it.
@workflow.defn(name=WORKFLOW, sandboxed=False)
class Session:
    """A run is an update, and its id is the update's."""

    @workflow.init
    def __init__(self, keep_open: bool, origin: Packed = None) -> None:
        self._keep_open = keep_open
        self._exchange, self._pages = Exchange(), Pages()
        self._positions: dict[str, slice] = {}  # each run's positions in the log
        self._latest = ""  # of the runs that did more than look
        self._prompted_at = 0  # where the latest run that was no resume began
        self._cancelled_runs: set[str] = set()
        self._live: asyncio.Task[None] | None = None
        self._closing = self._continuing = False
        self._restoring = isinstance(origin, str)
        self._closing_delay, self._updates = _READING_SECONDS, 0
        self._begin_at(self._exchange.take(origin, Origin) if type(origin) is bytes else Origin())

    def _begin_at(self, origin: Origin, entries: tuple[Entry, ...] = ()) -> None:
        self._origin = origin
        self._log = Log(entries, origin.snapshot, clock=asyncio.get_running_loop().time)
        self._first_size = workflow.info().get_current_history_size() if origin.snapshot else 0

    @workflow.run
    async def main(self, keep_open: bool, origin: Packed = None) -> None:
        try:
            if self._restoring:
                await self._restore(origin)
            while True:
                await workflow.wait_condition(lambda: self._closing or self._continuing)
                await workflow.wait_condition(workflow.all_handlers_finished)
                if self._continuing:
                    self._continue_as_new()
                if self._closing_delay:
                    await workflow.sleep(self._closing_delay)
                if self._closing:
                    return
        except asyncio.CancelledError:
            self._closing, self._closing_delay = True, 0
            self.cancel("")
            await workflow.wait_condition(workflow.all_handlers_finished)
            raise

    def _is_long(self) -> bool:
        """Whether it is time to continue as new. Writes that still run are not left behind."""
        info, running = workflow.info(), self._exchange.lingering
        return (
            info.get_current_history_size() - self._first_size > continuation.AFTER_BYTES
            or info.get_current_history_length() > continuation.AFTER_EVENTS
            or self._updates >= continuation.AFTER_UPDATES
        ) and bool(self._positions and all(activity.done() for _, activity in running))

    def _continue_as_new(self) -> None:
        info, runs = workflow.info(), self._origin.runs + sum(map(begins_run, self._log.entries))
        origin = Origin(continuation.carried(self._log), runs, (info.workflow_id, info.run_id))
        packed = self._exchange.offer(origin, 2 * PIECE_BYTES)
        workflow.continue_as_new(args=[self._keep_open, packed])

    async def _restore(self, name: str) -> None:
        """Have a worker bring a large origin over. The session depends on it, so it never ends."""
        task = ActivityInput("", None, origin=(workflow.info().continued_run_id or "", name))
        self._begin_at(await self._exchange.call("restore", Origin, task, attempts=0))
        self._restoring = False

    @workflow.update
    async def run(self, packed: Packed) -> bytes:
        log, name = self._log, _update_id()
        request, first = self._exchange.take(packed, RunRequest), log.position
        if self._needs_new_workflow(request):
            self._continuing = True
            raise ApplicationError(ASK_AGAIN, type=ASK_AGAIN)
        self._updates += 1
        if not (request.opening or request.late) and is_at_rest(log, from_sent(request.decisions)):
            self._positions[name] = slice(first, first)
            return pack(RunOutcome())
        for message in request.late:
            self._closing = False
            log.add(Received(message))
        before = self._latest, self._prompted_at
        self._positions[name], self._latest = slice(first, None), name
        self._prompted_at = first if request.opening else self._prompted_at
        failure = await self._carry_out(name, request)
        self._positions[name] = slice(first, log.position)
        if log.position == first:  # a worker refused it
            self._latest, self._prompted_at = before
        if not self._keep_open and log.state.status in ("done", "new"):
            self._closing = True
            if len(whole := self.read(0, 0, "")) < PAGE_BYTES:
                self._closing_delay = _LATE_SECONDS if request.streamed else 0
                return pack(RunOutcome(failure, whole.decode()))
            self._closing_delay = _READING_SECONDS
        return pack(RunOutcome(failure))

    def _needs_new_workflow(self, request: RunRequest) -> bool:
        """A snapshot says nothing of the latest run, so only a new run can begin from one."""
        return bool(request.opening) and request.can_ask_again and self._is_long()

    @run.validator
    def _admit(self, packed: Packed) -> None:
        """A refused run leaves nothing in the history."""
        session = workflow.info().workflow_id
        if self._restoring or self._continuing:
            raise ApplicationError(ASK_AGAIN, type=ASK_AGAIN)
        request = self._exchange.take(packed, RunRequest, keep=True)
        try:
            if self._live:
                raise busy(session)
            if _update_id() in self._cancelled_runs:
                raise _cancelled()
            if self._origin.previous and not (request.opening or self._log.entries):
                raise PauseError(
                    f"The latest run of the session {session!r} can no longer be resumed, because "
                    "a new one was requested after it. Start a new run: the conversation is kept."
                )
            decisions = from_sent(request.decisions)
            admit(self._log, session, request.opening, decisions, request.position)
            if self._closing and not (request.late and self._closing_delay):
                raise ended(session)
            if not self._needs_new_workflow(request):
                check_room(self._updates)
        except AgentError as error:
            raise to_failure(error) from None

    async def _carry_out(self, name: str, request: RunRequest) -> ErrorDetails | None:
        task = ActivityInput(
            request.agent, request.model, not request.opening, request.trace, request.needs, name
        )
        effects, failure = Effects(self._log, task, self._exchange), None
        self._live = asyncio.create_task(effects.drive(name, request.opening, request.decisions))
        try:
            await self._live
        except AgentError as error:
            failure = ErrorDetails.of(error)
        except asyncio.CancelledError:
            failure = ErrorDetails.of(_cancelled())
        except Exception as error:  # Temporal would retry it for ever, and the caller would wait
            workflow.logger.exception("The loop raised")
            failure = ErrorDetails.of(unexpected(error))
        await effects.emit_spans()
        self._live = None
        return failure

    @workflow.update
    async def send(self, packed: Packed, run: str) -> None:
        """Log a message. With `run`, it is from that run's stream, and outlives its failure."""
        log, message = self._log, self._exchange.take(packed, UserMessage)
        self._updates += 1
        # The loop awaits nothing between its last look at the inbox and the end of "running".
        await workflow.wait_condition(lambda: not self._live or log.state.status == "running")
        self._require_run(run)
        log.add(Received(message))
        if run and not self._live:
            self._positions[run] = slice(self._positions[run].start, log.position)

    @send.validator
    def _admit_message(self, packed: Packed, run: str) -> None:
        if not self._live:
            self._require_run(run)

    def _require_run(self, run: str) -> None:
        statuses = ("running", "failed", "cancelled") if run else ("running", "paused")
        if run not in ("", self._latest) or self._log.state.status not in statuses:
            raise to_failure(no_run(workflow.info().workflow_id))

    @workflow.update
    def fork(self, packed: Packed) -> None:
        """Begin as a copy of another session."""
        self._begin_at(*self._exchange.take(packed, tuple[Origin, tuple[Entry, ...]]))

    @fork.validator
    def _admit_fork(self, packed: Packed) -> None:
        if self._log.position or self._live or self._restoring:
            raise to_failure(name_taken(workflow.info().workflow_id))

    @workflow.signal
    def cancel(self, run: str) -> None:
        """Cancel a run, even one that has not arrived yet. With no name, the live one."""
        self._cancelled_runs.add(run)
        self._closing |= not (self._keep_open or self._positions)
        if self._live and not self._live.cancelling() and run in ("", self._latest):
            self._live.cancel()

    @workflow.signal
    def piece(self, name: str, data: bytes) -> None:
        self._exchange.pieces.setdefault(name, bytearray()).extend(data)

    @workflow.signal
    def report(self, call: str, packed: Packed) -> None:
        self._exchange.reports[call] = packed

    @workflow.query
    def outgoing(self, name: str, offset: int) -> bytes:
        return self._exchange.outgoing[name][offset : offset + PAGE_BYTES]

    @workflow.query
    def read(self, position: int, offset: int, run: str) -> bytes:
        """A page of the log, which stops at the end of `run` if that names one."""
        if self._restoring:
            raise ApplicationError(ASK_AGAIN)
        first, stop = self._log.first, self._positions.get(run, slice(None)).stop
        entries = self._log.entries[max(position - first, 0) : stop and stop - first]
        return self._pages.page([self._origin, *entries] if position < first else entries, offset)

    @workflow.query
    def locate(self, run: str) -> tuple[str, int] | None:
        """A run's name and where it begins. By default the latest's, before any of its resumes."""
        if run:
            return (run, self._positions[run].start) if run in self._positions else None
        return (self._latest, self._prompted_at) if self._latest else None


# A session outlives any version of the user's code, and runs none of that code itself.
@workflow.defn(name=WORKFLOW, sandboxed=False, versioning_behavior=VersioningBehavior.AUTO_UPGRADE)
class VersionedSession(Session):
    """For a worker with deployment versioning. The server refuses it from any other."""

    @workflow.run
    async def main(self, keep_open: bool, origin: Packed = None) -> None:
        await super().main(keep_open, origin)


def _update_id() -> str:
    info = workflow.current_update_info()
    assert info is not None
    return info.id
