"""Runs a turn's calls side by side, so that they end as if they had run one by one."""

import asyncio
import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace

from agentloop.core.effects import Executor, Job, Plan
from agentloop.core.keys import ancestors, overlap
from agentloop.core.log import Log
from agentloop.data.events import ApprovalAsked, Entry, ToolFinished, ToolStarted, Wait
from agentloop.data.messages import Outcome, Text, ToolCall, ToolResult

Answer = ToolResult | None
"""`None` while a call waits for a decision, its own or an earlier call's."""

_FAILURES: dict[Outcome, str] = {
    "denied": "was denied",
    "skipped": "was not run",
    "invalid": "was invalid",
    "unknown": "has an unknown outcome",
}


def conflict(first: Plan, second: Plan) -> bool:
    """Whether the order of two calls matters."""
    return not (first.read_only and second.read_only) and overlap(first.keys, second.keys)


@dataclass(slots=True)
class _Step:
    plan: Plan
    task: asyncio.Task[Answer]


class Turn:
    """The calls of one reply, or of one script.

    Calls may be added while their reply is still being written. Until `release`, only plain
    reads run, and nothing is logged, so a turn that is never released leaves no trace.
    """

    def __init__(self, log: Log, executor: Executor, *, serial: bool = False) -> None:
        self._log, self._executor, self._serial = log, executor, serial
        self._steps: dict[str, _Step] = {}
        self._writes: dict[str, _Step] = {}  # all that a read may have to wait for
        self._keyed: set[str] | None = set()  # the turn's keys, until a call touches everything
        self._above: set[str] = set()  # their ancestors
        self._released = asyncio.Event()
        self._held: list[Entry] = []

    def add(self, plan: Plan) -> asyncio.Task[Answer]:
        """Start a call as soon as the earlier calls that it conflicts with have ended."""
        if self._serial:
            plan = replace(plan, alone=True)
        step = _Step(plan, asyncio.create_task(self._settle(plan, self._earlier(plan))))
        self._steps[plan.call.id] = step
        if plan.alone or not plan.read_only:
            self._writes[plan.call.id] = step
        return step.task

    def forget(self, call_id: str) -> None:
        """The caller has seen this call's result, so its failure skips no call made from now on."""
        self._steps.pop(call_id, None)
        self._writes.pop(call_id, None)

    def release(self) -> None:
        """Let everything run, now that the reply is whole and logged."""
        self._released.set()
        for entry in self._held:
            self._log.add(entry)

    async def finish(self, calls: Sequence[ToolCall]) -> bool:
        """Run these calls to their end. False if some wait for a decision."""
        fresh = [call for call in calls if call.id not in self._steps]
        for plan in await self._executor.prepare(fresh) if fresh else ():
            self.add(plan)
        self.release()
        answers = await asyncio.gather(*[step.task for step in self._steps.values()])
        return all(answer is not None for answer in answers)

    def cancel(self) -> None:
        for step in self._steps.values():
            if not step.task.cancelling():
                step.task.cancel()

    async def close(self) -> None:
        """Cancel whatever still runs, and wait until it has stopped."""
        tasks = [step.task for step in self._steps.values()]
        if not all(task.done() for task in tasks):
            self.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    def _earlier(self, plan: Plan) -> list[_Step]:
        if self._is_apart(plan):
            return []
        steps = self._writes if plan.read_only and not plan.alone else self._steps
        found = []
        for step in reversed(steps.values()):
            other = step.plan
            if plan.alone or other.alone or conflict(plan, other):
                found.append(step)
                if other.keys is None and not (other.read_only or other.problem or plan.alone):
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

    async def _settle(self, plan: Plan, earlier: list[_Step]) -> Answer:
        log, call = self._log, plan.call
        if not plan.read_only or plan.approval or plan.nested or plan.problem:
            await self._released.wait()
        if call.id in log.finished:
            return log.finished[call.id].result
        if plan.problem:
            return await self._refuse(call, "invalid", plan.problem)
        if call.id in log.started and not (plan.read_only or plan.idempotent or plan.nested):
            return await self._answer(log.unanswered(call))

        waits = await self._wait_for(earlier)
        failure = self._failed_write(plan, earlier)
        verdict = None if failure else await self._approval(plan)
        if any(step.task.result() is None for step in earlier):
            return None
        if failure:
            return await self._refuse(call, "skipped", failure)
        if verdict is None:
            return None
        if not verdict:
            reason = log.decided[call.id].reason
            return await self._refuse(call, "denied", "Not run: the user denied it.", reason)
        return await self._run(plan, waits)

    async def _wait_for(self, earlier: list[_Step]) -> list[Wait]:
        waits = []
        for step in earlier:
            if not step.task.done():
                since = self._log.clock()
                await asyncio.shield(step.task)
                waits.append(Wait("call", self._log.clock() - since, step.plan.call.id))
        return waits

    def _failed_write(self, plan: Plan, earlier: list[_Step]) -> str:
        for step in () if plan.read_only else earlier:
            result = step.task.result()
            if result and result.is_error and not step.plan.read_only and conflict(plan, step.plan):
                return (
                    f"Not run: skipped because the earlier call {result.name} ({result.call_id}) "
                    f"{_FAILURES.get(result.outcome, 'failed')}, and this call may depend on it."
                )
        return ""

    async def _approval(self, plan: Plan) -> bool | None:
        """Whether the call may run, or `None` once its approval has been asked for."""
        log, call = self._log, plan.call
        if call.id in log.decided:
            return log.decided[call.id].approved
        if call.id not in log.asked:
            repeat = not plan.idempotent and log.doubt(plan.signature) is not None
            if call.id in log.started or not (plan.approval or repeat):
                return True
            await self._record(ApprovalAsked(call, repeat))
        return None

    async def _run(self, plan: Plan, waits: list[Wait]) -> Answer:
        log, call = self._log, plan.call
        root, doubt, before = log.lineage()[-1], log.doubt(plan.signature), log.started.get(call.id)
        place = "/".join((root.start.run_id, *log.path, call.id))
        key = hashlib.sha256(place.encode()).hexdigest()[:32]
        if before:
            key = before.idempotency_key
        elif doubt and plan.idempotent:
            key = doubt
        if call.id in log.decided:
            waits.append(Wait("approval", log.decided[call.id].at - log.asked[call.id].at))

        async def begin(queued: Sequence[Wait]) -> None:
            entry = ToolStarted(call, plan.read_only, plan.signature, key, (*waits, *queued))
            try:
                await self._record(entry)
            except BaseException:
                if not before:
                    notice = "Not run: the run stopped."
                    log.add(ToolFinished(ToolResult(call.id, call.name, (), "cancelled", notice)))
                raise

        job = Job(plan, key, tuple(filter(None, root.doubts.values())), tuple(waits))
        finished = await self._executor.run(log, job, begin)
        if finished is None:
            return None
        if (result := log.with_doubts(finished.result)) is not finished.result:
            finished = replace(finished, result=result)
        return await self._answer(finished)

    async def _refuse(
        self, call: ToolCall, outcome: Outcome, notice: str, reason: str = ""
    ) -> ToolResult:
        content = (Text(reason),) if reason else ()
        result = ToolResult(call.id, call.name, content, outcome, notice)
        return await self._answer(ToolFinished(result))

    async def _answer(self, finished: ToolFinished) -> ToolResult:
        start = self._log.started.get(finished.result.call_id)
        if start and not start.read_only and not finished.attempts:
            finished = self._log.unanswered(start.call)  # it did run, before a crash
        await self._record(finished)
        return finished.result

    async def _record(self, entry: Entry) -> None:
        if self._released.is_set():
            self._log.add(entry)
            await self._log.save()
        else:
            self._held.append(replace(entry, at=self._log.clock()))
