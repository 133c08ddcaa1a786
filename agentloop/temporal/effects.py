"""The loop's `Planner` and `Executor` inside a workflow, where each effect is an activity."""

import asyncio
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import timedelta

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError
from typing_extensions import TypeForm

from agentloop.core.answers import UNKNOWN
from agentloop.core.effects import Early, Executor, Hold, Job, Plan, Scope, Step
from agentloop.core.keys import Keys, overlap
from agentloop.core.log import Log
from agentloop.data.errors import AgentError, ConfigError, Overflow, UnavailableError
from agentloop.data.events import Compacted, Replied, ToolFinished, Wait
from agentloop.data.jsontext import dumps
from agentloop.data.messages import Outcome, ToolCall, ToolResult
from agentloop.temporal.protocol import Asked, Opened, T, Task, from_failure, pack, unpack
from agentloop.temporal.transfer import Parcel, require_room

Activity = workflow.ActivityHandle[Parcel]

HEARTBEAT_TIMEOUT = timedelta(seconds=10)
ATTEMPTS = 5
"""For what is safe to repeat. Only a lost worker uses one up: errors are never retried here."""
_STOP_SECONDS = 2.0
"""A cancel reaches an activity at its next heartbeat."""
_INLINE_BYTES = 64_000
"""For all of a turn's calls, since those that start together travel in one message."""


@dataclass(slots=True)
class Inbox:
    """What activities and clients have signalled, and what may still be running."""

    pieces: dict[str, bytearray] = field(default_factory=dict)
    reports: dict[str, Parcel] = field(default_factory=dict)
    """By call id, the answers of writes whose activities go on until the writes really end."""
    lingering: list[tuple[Keys, Activity]] = field(default_factory=list)

    def open(self, parcel: Parcel, kind: TypeForm[T], *, keep: bool = False) -> T:
        if isinstance(parcel, str):
            parcel = self.pieces[parcel] if keep else self.pieces.pop(parcel)
        return unpack(parcel, kind)


@dataclass(frozen=True, slots=True)
class _Slot:
    """A `Hold` on one of the run's `max_concurrency` slots."""

    slots: asyncio.Semaphore
    waits: Sequence[Wait]

    def release(self) -> None:
        self.slots.release()


class Effects:
    """One run's effects."""

    def __init__(self, log: Log, task: Task, inbox: Inbox) -> None:
        self._log, self._task, self._inbox = log, task, inbox
        self._report: Task | None = None
        self._plans: list[Plan] | None = None

    async def open(self, decisions: dict[str, bool | str] | None) -> Opened:
        """Have a worker set the run up. This comes before any other effect."""
        opened = await self._call("open", Opened, replace(self._task, decisions=decisions))
        self._slots, self._opened = asyncio.Semaphore(opened.max_concurrency), opened
        self._report = self._task if opened.traced else None
        self._task = replace(self._task, trace=opened.started.trace)
        return opened

    async def close(self) -> None:
        """Have a worker emit the run's span. From here, every replay would emit it again."""
        if self._report:
            with suppress(AgentError):
                await self._call("trace", type(None), self._report, attempts=1)

    async def bind(self, log: Log) -> Step:
        """Each activity binds the agent for itself, on its worker."""
        return Step(log.state.configured, self, self)

    async def ask(self, log: Log, early: Early) -> Replied:
        asked = await self._call("ask", Asked, self._task)
        self._plans = asked.plans
        return Replied(asked.reply, offered=asked.offered)

    async def compact(self, log: Log, overflowed: Overflow | None) -> Compacted | None:
        task = replace(self._task, overflowed=bool(overflowed), limit=overflowed or "tokens")
        return await self._call("compact", Compacted | None, task)

    async def prepare(
        self, calls: Sequence[ToolCall], offered: Collection[str] | None = None
    ) -> list[Plan]:
        plans, self._plans = self._plans, None
        ids = tuple(call.id for call in calls) if len(calls) < len(self._log.state.calls) else ()
        plans = plans or await self._call("prepare", list[Plan], replace(self._task, calls=ids))
        return [
            replace(plan, call=call, alone=plan.alone or self._opened.serial)
            for plan, call in zip(plans, calls, strict=True)
        ]

    async def judge(self, call: ToolCall) -> Plan:
        plan = await self._call("judge", Plan, replace(self._task, calls=(call.id,)))
        return replace(plan, call=call)

    def inside(self, script: ToolCall) -> Executor:
        raise ConfigError("Code mode does not run on Temporal.")

    async def acquire(self, job: Job) -> Hold | None:
        clock = self._log.clock
        since = clock()
        if not await self._wait_for_unknown_writes(job.plan):
            return None
        free = clock()
        await self._slots.acquire()
        try:
            check_room()
        except AgentError:
            self._slots.release()
            raise
        waits = Wait("unknown_outcome", free - since), Wait("max_concurrency", clock() - free)
        return _Slot(self._slots, [wait for wait in waits if wait.seconds])

    async def _wait_for_unknown_writes(self, plan: Plan) -> bool:
        """Wait for conflicting writes that were given up on, whichever workers they run on."""
        lingering = self._inbox.lingering
        lingering[:] = [(keys, activity) for keys, activity in lingering if not activity.done()]
        if ahead := [activity for keys, activity in lingering if overlap(keys, plan.keys)]:
            try:
                await workflow.wait_condition(
                    lambda: all(activity.done() for activity in ahead),
                    timeout=self._opened.patience.get(plan.call.name),
                )
            except TimeoutError:
                return False
        return True

    async def run(self, job: Job, hold: Hold, scope: Scope) -> ToolFinished:
        plan, call, reports = job.plan, job.plan.call, self._inbox.reports
        task = replace(self._task, job=job)
        if len(dumps(call)) > _INLINE_BYTES / len(self._log.state.calls):
            bare = replace(plan, call=ToolCall(call.id, call.name))
            task = replace(task, job=replace(job, plan=bare), by_reference=True)
        attempts = ATTEMPTS if plan.read_only or plan.idempotent else 1
        activity = self._start("tool", task, attempts)
        try:
            try:
                await workflow.wait_condition(lambda: activity.done() or call.id in reports)
            except asyncio.CancelledError:
                if plan.read_only or not await _ends_well(activity):
                    raise
            parcel = reports.pop(call.id) if call.id in reports else activity.result()
            return self._inbox.open(parcel, ToolFinished)
        except ActivityError:
            why = "the worker that had this call stopped or failed"
            if plan.read_only:
                return _answer(call, "error", f"Error: {why}.")
            return _answer(call, "unknown", UNKNOWN.format(why=why))
        finally:
            # Once it is cancelled, Temporal will not give it to another worker.
            if activity.cancel() and not plan.read_only:
                self._inbox.lingering.append((plan.keys, activity))

    async def _call(self, name: str, kind: TypeForm[T], task: Task, attempts: int = ATTEMPTS) -> T:
        check_room()
        activity = self._start(name, task, attempts)
        try:
            # Awaiting the activity itself would turn a cancel or a deadline into its failure.
            await workflow.wait_condition(activity.done)
            return self._inbox.open(activity.result(), kind)
        except ActivityError as error:
            lost = f"{attempts} workers in turn stopped or failed on this step. See their logs."
            raise from_failure(error.cause) or UnavailableError(lost) from None
        finally:
            activity.cancel()

    def _start(self, name: str, task: Task, attempts: int) -> Activity:
        position, job = self._log.position, task.job
        activity: Activity = workflow.start_activity(
            f"agentloop.{name}",
            pack(replace(task, position=position)),
            # A replay compares ids but not inputs, and must never give a call another's result.
            activity_id=f"{position}-{job.idempotency_key}" if job else None,
            summary=job.plan.call.name if job else None,
            start_to_close_timeout=timedelta(days=365),  # tools and models have their own limits
            heartbeat_timeout=HEARTBEAT_TIMEOUT,
            retry_policy=RetryPolicy(maximum_attempts=attempts),
            cancellation_type=workflow.ActivityCancellationType.WAIT_CANCELLATION_COMPLETED,
        )
        activity.add_done_callback(lambda done: done.cancelled() or done.exception())
        return activity


async def _ends_well(activity: Activity) -> bool:
    """Cancel a write, and give it a moment to stop or to finish. It may have finished already."""
    activity.cancel()
    with suppress(TimeoutError):
        await workflow.wait_condition(activity.done, timeout=_STOP_SECONDS)
    return activity.done() and not (activity.cancelled() or activity.exception())


def check_room(runs: int = 0) -> None:
    """Raise if this workflow is nearly as large as the server allows."""
    info = workflow.info()
    require_room(info.get_current_history_size(), info.get_current_history_length(), runs)


def _answer(call: ToolCall, outcome: Outcome, notice: str, attempts: int = 1) -> ToolFinished:
    return ToolFinished(ToolResult(call.id, call.name, (), outcome, notice), attempts)
