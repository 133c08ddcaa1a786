"""Runs a turn's calls side by side, so that they end as if they had run one by one."""

import asyncio
import hashlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Self

from agentloop.core.answers import annotated, interrupted, is_unknown
from agentloop.core.effects import Answered, Executor, Hold, Job, Paused, Plan
from agentloop.core.log import Log
from agentloop.core.repeats import ALREADY_DONE, as_stored, digest
from agentloop.core.state import CallState
from agentloop.data.events import (
    AnswerAsked,
    ApprovalAsked,
    Entry,
    ToolFinished,
    ToolProgress,
    ToolStarted,
    Wait,
)
from agentloop.data.keys import ancestors, overlap
from agentloop.data.messages import Outcome, Text, ToolCall, ToolResult

BLOCKED = "Not run: it had to wait for an earlier call that timed out and still runs."
OVERTAKEN = (
    "Not run: the user sent a new message before this call began. Read it first, and call this "
    "again only if it is still wanted. If you cannot see the message, stop and report."
)
_FAILURES: dict[Outcome, str] = {
    "denied": "was denied",
    "skipped": "was not run",
    "invalid": "was invalid",
    "unknown": "has an unknown outcome",
}


def conflict(first: Plan, second: Plan) -> bool:
    """Whether the order of two calls matters."""
    return not (first.read_only and second.read_only) and overlap(first.keys, second.keys)


@dataclass(slots=True, eq=False)
class Scheduled:
    """A call in its turn, and the `Scope` that its tool is given."""

    plan: Plan
    log: Log
    executor: Executor
    earlier: list["Scheduled"]
    """The calls that it waits for."""
    tell: Callable[["Scheduled", ToolProgress], None]
    handoff: "Scheduled | None" = None
    """The latest hand-off before it in the turn."""
    is_duplicate: bool = False
    """It is the write that succeeded last, and no other comes before it in the turn."""
    task: asyncio.Task[None] = field(init=False)
    result: ToolResult | None = None
    """Still `None` once its task is done, if it waits for a decision, its own or another's."""
    void: bool = False
    """It started early, and its reply was then thrown away."""

    @property
    def started_at(self) -> float:
        return self.log.state.calls[self.plan.call.id].first_started_at

    def progress(self, value: object) -> None:
        if self.log.is_watched:
            with suppress(RuntimeError):  # a thread that was left behind has outlived its loop
                event = ToolProgress(self.plan.call.id, value)
                self.task.get_loop().call_soon_threadsafe(self.tell, self, event)


class Turn:
    """The calls of one reply, or of one script. Leaving it cancels whatever still runs.

    Calls may start while their reply is still being written. Until `start`, only plain reads
    run, and nothing is logged, so a reply that turns out to be void leaves no trace.
    """

    def __init__(self, log: Log, executor: Executor) -> None:
        self._log, self._executor = log, executor
        self._tasks: list[asyncio.Task[None]] = []
        self._released = asyncio.Event()
        self._reset()

    def _reset(self) -> None:
        self._calls: dict[str, Scheduled] = {}
        self._writes: dict[str, Scheduled] = {}  # all that a read may have to wait for
        self._keyed: set[str] | None = set()  # the turn's keys, until a call touches everything
        self._above: set[str] = set()  # their ancestors
        self._held: list[Entry | ToolProgress] = []
        self._handoff: Scheduled | None = None
        self._last_write: str | None = None  # looked up when the turn's first write comes

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        # An abandoned coroutine may not await.
        if kind is not GeneratorExit and not all(task.done() for task in self._tasks):
            self._cancel()
            await asyncio.gather(*self._tasks, return_exceptions=True)
        self._calls, self._writes, self._handoff = {}, {}, None  # they refer back to the turn

    def _cancel(self) -> None:
        for task in self._tasks:
            if not task.cancelling():
                task.cancel()

    def start_early(self, plan: Plan | None) -> None:
        """Take a call of a reply that is being written, or with `None`, drop those taken."""
        if plan:
            self._add(plan)
        elif self._calls:
            for each in self._calls.values():
                each.void = True
            self._cancel()
            self._reset()

    async def act(self) -> bool:
        """Run the open turn's calls to their end. False if some wait for a decision."""
        calls = [known.call for known in self._log.state.calls.values()]
        if calls[: len(self._calls)] != [each.plan.call for each in self._calls.values()]:
            self.start_early(None)
        if not calls:
            return True
        await self.start(calls[len(self._calls) :])
        await asyncio.gather(*[each.task for each in self._calls.values()])
        return all(each.result for each in self._calls.values())

    async def start(self, calls: Sequence[ToolCall]) -> list[Scheduled]:
        """Start each call as soon as the earlier calls that it conflicts with have ended."""
        state = self._log.state
        calls = [state.calls[call.id].call if call.id in state.calls else call for call in calls]
        plans = await self._executor.prepare(calls, state.offered) if calls else ()
        scheduled = [self._add(plan) for plan in plans]
        self._released.set()
        held, self._held = self._held, []
        for event in held:
            self._log.announce(event) if isinstance(event, ToolProgress) else self._log.add(event)
        if held:
            await self._log.save()  # followers see only what is stored
        return scheduled

    def digest(self) -> str:
        turn = [(each.plan, each.result) for each in self._calls.values() if each.result]
        return digest(turn) if turn else ""

    def forget(self, call_id: str) -> None:
        """The caller has seen this call's result, so its failure skips no call made from now on."""
        self._calls.pop(call_id, None)
        self._writes.pop(call_id, None)

    def _add(self, plan: Plan) -> Scheduled:
        plan = as_stored(plan, self._log.root.unknown_writes)
        each = Scheduled(plan, self._log, self._executor, self._earlier(plan), self._tell)
        each.handoff, self._handoff = self._handoff, each if plan.handoff else self._handoff
        if plan.signature:
            if self._last_write is None:
                self._last_write = self._log.state.last_write
            self._last_write = self._last_write if plan.signature == self._last_write else ""
            each.is_duplicate = bool(self._last_write) and not (plan.idempotent or plan.repeatable)
        each.task = asyncio.create_task(self._settle(each))
        self._tasks.append(each.task)
        self._calls[plan.call.id] = each
        if plan.alone or not plan.read_only:
            self._writes[plan.call.id] = each
        return each

    def _earlier(self, plan: Plan) -> list[Scheduled]:
        if self._is_apart(plan):
            return []
        candidates = self._writes if plan.read_only and not plan.alone else self._calls
        found = []
        for each in reversed(candidates.values()):
            other = each.plan
            if plan.alone or other.alone or conflict(plan, other):
                found.append(each)
                may_end_first = other.problem or other.external  # answers come in any order
                if other.keys is None and not (other.read_only or may_end_first or plan.alone):
                    break  # it waits for all before it, and fails if any write before it does
        return found

    def _is_apart(self, plan: Plan) -> bool:
        """Note a call's keys, and tell without a search whether no earlier call overlaps them."""
        if plan.keys is None or plan.alone or self._keyed is None:
            self._keyed = None
            return False
        keys, above = set(plan.keys), {each for key in plan.keys for each in ancestors(key)}
        apart = self._keyed.isdisjoint(keys | above) and self._above.isdisjoint(keys)
        self._keyed |= keys
        self._above |= above
        return apart

    def _known(self, each: Scheduled) -> CallState:
        """What the log has on a call. An early read, or a script's new call, is not in it yet."""
        return self._log.state.calls.get(each.plan.call.id) or CallState(each.plan.call)

    async def _settle(self, each: Scheduled) -> None:
        """Take one call as far as it can go: to its answer, or to a wait for a decision."""
        plan = each.plan
        may_ask = plan.approval or plan.conditional or plan.external
        if not plan.read_only or plan.nested or plan.handoff or plan.problem or may_ask:
            await self._released.wait()
        known = self._known(each)
        stale = plan.provisional and any(not other.plan.read_only for other in each.earlier)
        if known.finished:
            each.result = known.result
            return None
        if known.decided and known.decided.answer and not known.question:
            return await self._answer(each, known.decided.answer)
        if known.is_pending and isinstance(known.asked, AnswerAsked):
            return None  # it may be under way elsewhere, so it is too late to skip it
        if plan.problem and not stale:
            return await self._refuse(each, "invalid", plan.problem)
        if known.started and not (
            plan.read_only or plan.idempotent or plan.nested or known.question
        ):
            return await self._answer(each, interrupted(known))

        waits = await self._wait_for(each.earlier)
        if not all(other.result for other in each.earlier):
            return await self._ask_ahead(each, known)
        if agent := self._handed_to(each):
            notice = f"Not run: the conversation had been handed over to {agent}."
            return await self._refuse(each, "skipped", notice)
        if stale:
            [plan] = await self._executor.prepare([plan.call])
        plan = each.plan = as_stored(plan, self._log.root.unknown_writes)
        if plan.problem:
            return await self._refuse(each, "invalid", plan.problem)
        if failure := self._failed_write(each):
            return await self._refuse(each, "skipped", failure)
        if known.decided and not (known.decided.approved or known.question):
            return await self._refuse(each, "denied", "Not run: the user denied it.")
        if self._is_overtaken(each, known):
            return await self._refuse(each, "skipped", OVERTAKEN)
        if each.is_duplicate and not (known.started or known.asked):
            result = ToolResult(plan.call.id, plan.call.name, (), "skipped", ALREADY_DONE)
            return await self._answer(each, ToolFinished(replace(result, signature=plan.signature)))
        if not (known.is_pending or await self._ask_approval(each, known)):
            await self._run(each, known, waits)
        return None

    async def _wait_for(self, earlier: list[Scheduled]) -> list[Wait]:
        waits = []
        for other in earlier:
            if not other.task.done():
                since = self._log.clock()
                await asyncio.shield(other.task)
                waits.append(Wait("call", self._log.clock() - since, other.plan.call.id))
        return waits

    def _failed_write(self, each: Scheduled) -> str:
        for other in () if each.plan.read_only else each.earlier:
            result, plan = other.result, other.plan
            if not (result and result.is_error) or plan.read_only or result.notice == ALREADY_DONE:
                continue
            if conflict(each.plan, plan):
                return (
                    f"Not run: skipped because the earlier call {result.name} ({result.call_id}) "
                    f"{_FAILURES.get(result.outcome, 'failed')}, and this call may depend on it."
                )
        return ""

    def _handed_to(self, each: Scheduled) -> str:
        earlier = each.handoff
        while earlier and not (earlier.result and earlier.result.handoff):
            earlier = earlier.handoff
        return earlier.plan.handoff if earlier else ""

    def _is_overtaken(self, each: Scheduled, known: CallState) -> bool:
        """Whether it is a write, and the user spoke before it was started or approved."""
        if each.plan.read_only or known.started:
            return False
        self._log.receive()
        return bool(self._log.root.inbox) and not known.approved_first

    async def _ask_ahead(self, each: Scheduled, known: CallState) -> None:
        """A call behind a pending one is shown with it, if it needs a decision as things stand."""
        plan = each.plan
        if plan.problem or known.asked or known.started or each.handoff or each.is_duplicate:
            return
        if self._failed_write(each) or self._is_overtaken(each, known):
            return
        if plan.conditional:
            judged = await self._executor.judge(plan.call)
            each.plan = plan = replace(plan, approval=judged.approval, problem=judged.problem)
        if not (await self._ask_approval(each, known) or plan.problem) and plan.external:
            # Whoever answers gets them in order, but cannot wait for a call that runs here.
            waiting = (self._known(other).asked for other in each.earlier if not other.result)
            if all(isinstance(asked, AnswerAsked) and not asked.question for asked in waiting):
                await self._record(each, AnswerAsked(plan.call, plan.read_only, plan.signature))

    async def _ask_approval(self, each: Scheduled, known: CallState) -> bool:
        """Ask for approval, if the call needs it and has none. Gives whether it asked."""
        plan = each.plan
        repeat = not plan.idempotent and is_unknown(plan.signature, self._log.root)
        if known.asked or known.started or not (plan.approval or repeat):
            return False
        await self._record(each, ApprovalAsked(plan.call, repeat))
        return True

    async def _run(self, each: Scheduled, known: CallState, waits: list[Wait]) -> None:
        plan, root = each.plan, self._log.root
        answered = None
        if known.question and known.decided:
            answer = known.decided.answer
            answered = Answered(known.question, answer.result if answer else None)
            plan = each.plan = replace(plan, approval=known.was_approved, conditional=False)
        elif known.asked and known.decided:
            waits.append(Wait("approval", known.decided.at - known.asked.at))
            is_open = plan.conditional and plan.external  # middleware has yet to see an edit
            plan = each.plan = replace(plan, approval=True, conditional=is_open)
        unknown = tuple(filter(None, root.unknown_writes.values()))
        job = Job(plan, self._idempotency_key(plan, known), unknown, tuple(waits), answered)
        try:
            if (hold := await self._executor.acquire(job)) is None:
                return await self._refuse(each, "skipped", BLOCKED)
            try:
                finished = await self._run_held(each, known, job, hold)
            finally:
                hold.release()
        except Paused:
            return None
        if finished and finished.question:
            asked = AnswerAsked(plan.call, plan.read_only, plan.signature, finished.question)
            return await self._record(each, asked)
        return await self._answer(each, finished) if finished else None

    async def _run_held(
        self, each: Scheduled, known: CallState, job: Job, hold: Hold
    ) -> ToolFinished | None:
        """With its keys held, no other run can change what the call is judged on."""
        plan, call = each.plan, each.plan.call
        # While it waited, another run may have written to its keys, or an abandoned write landed.
        is_stale = any(plan.keys or wait.cause == "unknown_outcome" for wait in hold.waits)
        is_open = plan.conditional or (plan.provisional and is_stale)
        if is_open and (plan.external or not (known.started or known.decided)):
            judged = await self._executor.judge(call)
            if judged.problem:
                return ToolFinished(ToolResult(call.id, call.name, (), "invalid", judged.problem))
            plan = each.plan = replace(plan, approval=judged.approval, conditional=False)
            if await self._ask_approval(each, known):
                return None
        if self._is_overtaken(each, known):
            return ToolFinished(ToolResult(call.id, call.name, (), "skipped", OVERTAKEN))
        if plan.external:
            await self._record(each, AnswerAsked(call, plan.read_only, plan.signature))
            return None
        if hold.waits or plan is not job.plan:
            job = replace(job, plan=plan, waits=(*job.waits, *hold.waits))
        is_first, now = known.started is None, self._log.clock()
        entry = ToolStarted(
            call, plan.read_only, plan.signature, job.idempotency_key, job.waits, at=now
        )
        try:
            await self._record(each, entry)
        except BaseException:
            if is_first:  # its start is in the state, but was not stored, so it never ran
                self._log.add(interrupted(CallState(call)))
            raise
        return await self._executor.run(job, hold, each)

    def _idempotency_key(self, plan: Plan, known: CallState) -> str:
        log = self._log
        if known.started:
            return known.started.idempotency_key
        if plan.idempotent and (earlier := log.root.unknown_writes.get(plan.signature)):
            return earlier
        place = "/".join((log.root.start.run_id, *log.path, plan.call.id))
        return hashlib.sha256(place.encode()).hexdigest()[:32]

    async def _refuse(self, each: Scheduled, outcome: Outcome, notice: str) -> None:
        """What the user said in denying a call is passed on, whatever else kept it from running."""
        call, decided = each.plan.call, self._known(each).decided
        content = (Text(decided.reason),) if decided and decided.reason else ()
        result = ToolResult(call.id, call.name, content, outcome, notice)
        await self._answer(each, ToolFinished(result))

    async def _answer(self, each: Scheduled, finished: ToolFinished) -> None:
        known = self._known(each)
        if known.started and not known.started.read_only and not finished.attempts:
            finished = interrupted(known)  # it did run, before a crash
        finished = annotated(finished, known, self._log.root)
        result, attempts, cap = finished.result, finished.attempts, finished.max_tokens
        if each.plan.handoff and not result.is_error:
            result = replace(result, handoff=each.plan.handoff)
        now = self._log.clock()
        await self._record(each, ToolFinished(result, attempts, cap, finished.error, at=now))
        each.result = result

    def _tell(self, each: Scheduled, event: ToolProgress) -> None:
        if not (each.void or each.task.done() or self._known(each).finished):
            self._log.announce(event) if self._released.is_set() else self._held.append(event)

    async def _record(self, each: Scheduled, entry: Entry) -> None:
        if each.void:
            return
        if self._released.is_set():
            self._log.add(entry)
            await self._log.save()
        else:
            self._held.append(entry)
