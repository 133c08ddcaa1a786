"""The loop's `Planner` and `Executor` inside a workflow, where each effect is an activity."""

import asyncio
import copy
from collections.abc import Collection, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from typing import Any

from temporalio import workflow
from temporalio.exceptions import ActivityError
from typing_extensions import TypeForm

from agentloop.core.answers import UNKNOWN
from agentloop.core.effects import Early, Executor, Hold, Job, Plan, Scope, Step
from agentloop.core.limits import Limits
from agentloop.core.log import Log
from agentloop.core.loop import Loop
from agentloop.core.state import State
from agentloop.data.errors import AgentError, Overflow
from agentloop.data.events import Compacted, Configured, Replied, ToolFinished, Wait
from agentloop.data.history import last_handoff
from agentloop.data.keys import overlap
from agentloop.data.messages import Message, ToolCall
from agentloop.data.transcript import Path
from agentloop.runtime.decisions import entries
from agentloop.runtime.inputs import begin
from agentloop.temporal.decisions import SentDecisions, from_sent
from agentloop.temporal.exchange import ATTEMPTS, Activity, Exchange, check_room
from agentloop.temporal.nested import run_nested
from agentloop.temporal.protocol import ActivityInput, PlannedReply, RunSetup, T, answer

_STOP_SECONDS = 2.0
"""A cancel reaches an activity at its next heartbeat."""


@dataclass(frozen=True, slots=True)
class _Slots:
    """A `Hold` on a `max_concurrency` slot of a run, and of each run around it."""

    held: ExitStack
    waits: Sequence[Wait]

    def release(self) -> None:
        self.held.close()


class Effects:
    """The planner and executor of one run, of a sub-agent's run inside it, or of a script."""

    def __init__(self, log: Log, task: ActivityInput, exchange: Exchange) -> None:
        self.log, self._task, self._exchange = log, task, exchange
        self._callers_span: str | None = None  # it is kept if the run is traced
        self._untraced: list[Path] = []
        self._plans: list[Plan] | None = None
        self._agents: dict[str, RunSetup] = {}  # by the name that a hand-off gives
        self._slots: tuple[asyncio.Semaphore, ...] = ()
        self._budgets: tuple[tuple[Limits, State], ...] = ()

    def inside(self, script: ToolCall) -> Executor:
        inner = copy.copy(self)
        inner.log = self.log.child(script.id)
        return inner

    def for_sub_agent(self, log: Log) -> "Effects":
        task = replace(self._task, resumed=bool(log.state.messages))
        inner = Effects(log, task, self._exchange)
        inner._slots, inner._budgets, inner._untraced = self._slots, self._budgets, self._untraced
        return inner

    async def drive(
        self, run_id: str, opening: tuple[Message, ...], decisions: SentDecisions | None = None
    ) -> None:
        """Have a worker set the run up, and take it to its answer or a pause."""
        log, handoff = self.log, last_handoff(opening) or self.log.state.handoff
        setup = await self.call("open", RunSetup, decisions=decisions, handoff=handoff)
        self._setup = self._agents[handoff] = self._agents[setup.started.name] = setup
        if not log.path:
            self._callers_span = self._task.trace if setup.traced else None
            self._task = replace(self._task, trace=setup.started.trace)
        self._slots = asyncio.Semaphore(setup.max_concurrency), *self._slots
        # Slots of their own, since the calls inside them need the run's.
        self._nested_slots = asyncio.Semaphore(setup.max_concurrency)
        limits = Limits(setup.max_steps, setup.budget, setup.at_limit, self._budgets)
        self._budgets += ((limits, log.state),)
        run_id = run_id if opening else log.state.start.run_id
        decided = setup.decided or [*entries(log, from_sent(decisions)).values()]
        begin(log, replace(setup.started, run_id=run_id, messages=opening), decided)
        await Loop(log, self._bind, limits).run()

    async def emit_spans(self) -> None:
        """Have a worker emit the run's span. The workflow would emit it again at each replay."""
        if self._callers_span is not None:
            with suppress(AgentError):
                task = self._input(trace=self._callers_span, untraced=tuple(self._untraced))
                await self._exchange.call("trace", type(None), task, attempts=1)

    async def call(self, name: str, kind: TypeForm[T], **fields: Any) -> T:
        return await self._exchange.call(name, kind, self._input(**fields))

    def _input(self, **fields: Any) -> ActivityInput:
        log = self.log
        fields.setdefault("handoff", log.root.handoff and log.root.configured.name)
        return replace(self._task, position=log.position, path=log.path, **fields)

    async def _bind(self, log: Log) -> Step:
        """Each activity binds the agent for itself. What the loop must know is recorded here."""
        if (name := log.state.handoff) not in self._agents:
            self._agents[name] = await self.call("bind", RunSetup)
        self._setup = self._agents[name]
        now = self._setup.started
        configured = Configured(
            name=now.name, model=now.model, instructions=now.instructions, window=now.window
        )
        return Step(configured, self, self)

    async def ask(self, log: Log, early: Early) -> Replied:
        asked = await self.call("ask", PlannedReply)
        self._plans = asked.plans
        return Replied(asked.reply, offered=asked.offered)

    async def compact(self, log: Log, overflowed: Overflow | None) -> Compacted | None:
        limit = overflowed or "tokens"
        return await self.call(
            "compact", Compacted | None, overflowed=bool(overflowed), limit=limit
        )

    async def prepare(
        self, calls: Sequence[ToolCall], offered: Collection[str] | None = None
    ) -> list[Plan]:
        plans, self._plans = self._plans, None
        plans = plans or await self.call("prepare", list[Plan], **self._call_fields(calls))
        return [
            replace(plan, call=call, alone=plan.alone or self._setup.serial)
            for plan, call in zip(plans, calls, strict=True)
        ]

    async def judge(self, call: ToolCall) -> Plan:
        return replace(await self.call("judge", Plan, **self._call_fields([call])), call=call)

    def _call_fields(self, calls: Sequence[ToolCall]) -> dict[str, object]:
        if self.log.state.status == "new":  # a script has calls, but no conversation
            return {"unlogged": tuple(calls)}
        return {"calls": tuple(call.id for call in calls)}

    async def acquire(self, job: Job) -> Hold | None:
        clock, plan = self.log.clock, job.plan
        since = clock()
        if not (plan.nested or await self._wait_for_unknown_writes(plan)):
            return None
        free = clock()
        with ExitStack() as held:
            for slots in (self._nested_slots,) if plan.nested else self._slots:
                await slots.acquire()
                held.callback(slots.release)
            check_room()
            waits = Wait("unknown_outcome", free - since), Wait("max_concurrency", clock() - free)
            return _Slots(held.pop_all(), [wait for wait in waits if wait.seconds])

    async def _wait_for_unknown_writes(self, plan: Plan) -> bool:
        """Wait for conflicting writes that were given up on, whichever workers they run on."""
        running = self._exchange.still_running()
        if ahead := [activity for keys, activity in running if overlap(keys, plan.keys)]:
            try:
                await workflow.wait_condition(
                    lambda: all(activity.done() for activity in ahead),
                    timeout=self._setup.timeouts.get(plan.call.name),
                )
            except TimeoutError:
                return False
        return True

    async def run(self, job: Job, hold: Hold, scope: Scope) -> ToolFinished:
        plan, call, exchange = job.plan, job.plan.call, self._exchange
        path = (*self.log.path, call.id)
        if plan.nested:
            self._untraced.append(path)
            return await run_nested(self, job, scope)
        name, reports = "/".join(path), exchange.reports
        attempts = ATTEMPTS if plan.read_only or plan.idempotent else 1
        activity = exchange.start("tool", self._input(job=job), attempts, len(self.log.state.calls))
        try:
            try:
                await workflow.wait_condition(lambda: activity.done() or name in reports)
            except asyncio.CancelledError:
                if plan.read_only or not await _finishes_anyway(activity):
                    raise
            packed = reports.pop(name) if name in reports else activity.result()
            return exchange.take(packed, ToolFinished)
        except ActivityError:
            self._untraced.append(path)
            why = "the worker that had this call stopped or failed"
            if plan.read_only:
                return answer(call, "error", f"Error: {why}.", attempts=1)
            return answer(call, "unknown", UNKNOWN.format(why=why), attempts=1)
        finally:
            # Once it is cancelled, Temporal will not give it to another worker.
            if activity.cancel() and not plan.read_only:
                exchange.lingering.append((plan.keys, activity))


async def _finishes_anyway(activity: Activity) -> bool:
    """Cancel a write, and give it a moment to stop or to finish. It may have finished already."""
    activity.cancel()
    with suppress(TimeoutError):
        await workflow.wait_condition(activity.done, timeout=_STOP_SECONDS)
    return activity.done() and not (activity.cancelled() or activity.exception())
