"""The workflow: it holds one session's log, and runs the loop on it, one run at a time.

A change here, or in `agentloop.core`, must replay the saved histories in the tests.
"""

import asyncio
from dataclasses import replace

from temporalio import workflow

from agentloop.core.limits import Limits
from agentloop.core.log import Log
from agentloop.core.loop import Loop
from agentloop.data.errors import AgentError, StoreError
from agentloop.runtime.decisions import entries
from agentloop.runtime.inputs import admit, begin, is_at_rest
from agentloop.stores.protocol import busy
from agentloop.temporal.effects import Effects, Inbox, check_room
from agentloop.temporal.protocol import (
    WORKFLOW,
    Fault,
    Order,
    Outcome,
    Task,
    pack,
    to_failure,
    unexpected,
)
from agentloop.temporal.transfer import PAGE_BYTES, Parcel, page

_READING_SECONDS = 60


def ended(session: str) -> StoreError:
    return StoreError(
        f"The session {session!r} has ended, and its name cannot be used again. Go on in a new "
        "session, with this error's messages as the history."
    )


def _cancelled() -> AgentError:
    return AgentError("The run was cancelled. Resume its session to go on.")


# The sandbox would import agentloop afresh for each session. The loop is deterministic without it.
@workflow.defn(name=WORKFLOW, sandboxed=False)
class Session:
    """A run is an update, and its id is the update's."""

    @workflow.init
    def __init__(self, keep_open: bool) -> None:
        self._keep_open = keep_open
        self._log = Log(clock=asyncio.get_running_loop().time)
        self._inbox = Inbox()
        self._spans: dict[str, slice] = {}  # each run's part of the log
        self._latest = ""  # of the runs that did more than look
        self._withdrawn: set[str] = set()
        self._live: asyncio.Task[None] | None = None
        self._closing = self._log_is_delivered = False

    @workflow.run
    async def main(self, keep_open: bool) -> None:
        try:
            await workflow.wait_condition(lambda: self._closing)
        except asyncio.CancelledError:
            self._closing = True
            self.cancel("")
            await workflow.wait_condition(workflow.all_handlers_finished)
            raise
        await workflow.wait_condition(workflow.all_handlers_finished)
        if not self._log_is_delivered:
            await workflow.sleep(_READING_SECONDS)

    @workflow.update
    async def run(self, parcel: Parcel) -> bytes:
        log, name = self._log, _update_id()
        order, first = self._inbox.open(parcel, Order), len(log.entries)
        if not order.opening and is_at_rest(log, order.decisions):
            self._spans[name] = slice(first, first)
            return pack(Outcome())
        self._spans[name], self._latest = slice(first, None), name
        task = Task(order.agent, order.model, not order.opening, order.trace, order.needs)
        effects = Effects(log, task, self._inbox)
        self._live = asyncio.create_task(self._run(name, order, effects))
        fault = None
        try:
            await self._live
        except AgentError as error:
            fault = Fault.of(error)
        except asyncio.CancelledError:
            fault = Fault.of(_cancelled())
        except Exception as error:  # Temporal would retry it for ever, and the caller would wait
            workflow.logger.exception("The loop raised")
            fault = Fault.of(unexpected(error))
        await effects.close()
        self._live = None
        self._spans[name] = slice(first, len(log.entries))
        if not self._keep_open and log.state.status in ("done", "new"):
            self._closing = True
            if len(whole := page(log.entries, 0)) < PAGE_BYTES:
                self._log_is_delivered = True
                return pack(Outcome(fault, whole.decode()))
        return pack(Outcome(fault))

    @run.validator
    def _admit(self, parcel: Parcel) -> None:
        """A refused run leaves nothing in the history."""
        session, order = workflow.info().workflow_id, self._inbox.open(parcel, Order, keep=True)
        try:
            if self._live:
                raise busy(session)
            if _update_id() in self._withdrawn:
                raise _cancelled()
            admit(self._log, session, order.opening, order.decisions, order.position)
            if self._closing:
                raise ended(session)
            check_room(len(self._spans))
        except AgentError as error:
            raise to_failure(error) from None

    async def _run(self, name: str, order: Order, effects: Effects) -> None:
        log, opened = self._log, await effects.open(order.decisions)
        run_id = name if order.opening else log.state.start.run_id
        decided = opened.decided or [*entries(log, order.decisions).values()]
        begin(log, replace(opened.started, run_id=run_id, messages=order.opening), decided)
        await Loop(log, effects.bind, Limits(opened.max_steps, opened.budget)).run()

    @workflow.signal
    def cancel(self, run: str) -> None:
        """Cancel a run, even one that has not arrived yet. With no name, the live one."""
        self._withdrawn.add(run)
        self._closing |= not (self._keep_open or self._spans)
        if self._live and not self._live.cancelling() and run in ("", self._latest):
            self._live.cancel()

    @workflow.signal
    def piece(self, name: str, data: bytes) -> None:
        self._inbox.pieces.setdefault(name, bytearray()).extend(data)

    @workflow.signal
    def report(self, call_id: str, parcel: Parcel) -> None:
        self._inbox.reports[call_id] = parcel

    @workflow.query
    def read(self, index: int, offset: int, run: str) -> bytes:
        """A page of the log, which stops at the end of `run` if that names one."""
        return page(self._log.entries[index : self._spans.get(run, slice(None)).stop], offset)

    @workflow.query
    def locate(self, run: str) -> tuple[str, int] | None:
        """A run's name, by default the latest's, and where in the log it begins."""
        run = run or self._latest
        return (run, self._spans[run].start) if run in self._spans else None


def _update_id() -> str:
    info = workflow.current_update_info()
    assert info is not None
    return info.id
