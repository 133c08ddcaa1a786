"""Runs one tool call on a worker, and stays for as long as its write does."""

import asyncio
import math
from contextlib import suppress
from dataclasses import dataclass, replace

from temporalio import activity

from agentloop.core.answers import UNKNOWN
from agentloop.core.effects import Job, Plan, UnwatchedScope
from agentloop.core.log import Log
from agentloop.core.scheduler import BLOCKED, OVERTAKEN
from agentloop.data.errors import ConfigError, StoreError
from agentloop.data.events import ToolFinished, ToolProgress
from agentloop.data.keys import SharedKeys
from agentloop.data.messages import ToolCall
from agentloop.temporal.agents import Agents, own_workflow
from agentloop.temporal.continuation import EarlierHistories
from agentloop.temporal.protocol import ActivityInput, answer
from agentloop.temporal.transfer import send
from agentloop.tools.executor import LocalExecutor
from agentloop.tools.locks import Claim
from agentloop.tools.read_result import read_result_tool
from agentloop.tracing.hook import Trace

_STOPPED = "Not run: the run stopped."


@dataclass(frozen=True, slots=True, kw_only=True)
class _Scope(UnwatchedScope):
    call_id: str
    latest: list[ToolProgress]

    def progress(self, value: object) -> None:
        self.latest[:] = [ToolProgress(self.call_id, value, parent=self.log.path)]


@dataclass(frozen=True, slots=True)
class ToolCalls:
    """One worker's tool calls. They may run for `grace` seconds after it is told to stop."""

    agents: Agents
    keys: SharedKeys
    grace: float

    async def run(
        self, task: ActivityInput, trace: Trace, progress: list[ToolProgress]
    ) -> ToolFinished:
        job, lost = task.job, activity.info().attempt - 1
        assert job is not None
        try:
            finished = await self._attempt(task, job, trace, progress)
            if not finished.attempts:
                trace.refused(job, finished)
            # The workflow has logged a start, so with no attempts it takes a write for lost.
            count = finished.attempts + lost if finished.attempts else int(not lost)
            result = finished.result
            if lost and result.outcome == "error" and not job.plan.read_only:
                # As a plain failure, the model's repeat of it would get a new idempotency key.
                notice = UNKNOWN.format(why="an earlier attempt was lost with its worker")
                result = replace(result, outcome="unknown", notice=notice)
            finished = replace(finished, result=result, attempts=count)
            if result.outcome == "unknown":
                await self._report("/".join((*task.path, result.call_id)), finished, job)
            return finished
        except asyncio.CancelledError:
            if _is_cancel_requested():
                await self._wait_for_write(job)
            raise

    async def executor_for(self, task: ActivityInput, plan: Plan) -> LocalExecutor | None:
        """`None` if this worker has another version of the tool than the one that was checked."""
        try:
            executor = await self.agents.executor(task)
        except ConfigError:
            return None
        if not (tool := executor.tools.get(plan.call.name)) or task.by_reference:
            return None
        traits = "read_only", "idempotent", "nested", "external", "handoff"
        is_same = all(getattr(tool.policy, name) == getattr(plan, name) for name in traits)
        return executor if is_same else None

    async def _attempt(
        self, task: ActivityInput, job: Job, trace: Trace, progress: list[ToolProgress]
    ) -> ToolFinished:
        call = job.plan.call
        if not (executor := await self.executor_for(task, job.plan)):
            return changed_meanwhile(call)
        executor, log = replace(executor, shared_keys=self.keys), await self._log(task, call)
        try:
            if (hold := await executor.acquire(job)) is None:
                return answer(call, "skipped", BLOCKED)
        except StoreError as error:
            return answer(call, "skipped", f"Not run: {error}")
        except asyncio.CancelledError:
            if not _is_cancel_requested():
                raise
            return answer(call, "cancelled", _STOPPED)
        try:
            is_delayed_write = hold.waits and not job.plan.read_only
            if is_delayed_write and (why := await self._reason_to_skip(task, job)):
                return answer(call, "skipped", why)
            if await needs_approval(executor, job.plan):  # now that its keys are held
                return changed_meanwhile(call)
            with trace as entered:
                traced, waits = entered.executor(executor), (*job.waits, *hold.waits)
                scope = _Scope(log, traced, call_id=call.id, latest=progress)
                return await traced.run(replace(job, waits=waits), hold, scope)
        finally:
            hold.release()

    async def _reason_to_skip(self, task: ActivityInput, job: Job) -> str:
        """Why a write may no longer start. The workflow logged its start before its wait here."""
        await (await self.agents.mirror(task)).catch_up()
        with suppress(KeyError):  # its turn is over
            log = await self.agents.log(task)
            if not (known := log.state.calls[job.plan.call.id]).finished:
                is_overtaken = log.root.inbox and not (known.approved_first or job.answered)
                return OVERTAKEN if is_overtaken else ""
        return _STOPPED

    async def _log(self, task: ActivityInput, call: ToolCall) -> Log:
        if task.path:
            return await self.agents.log(task)
        if call.name != read_result_tool().name:
            return Log()
        return EarlierHistories(await self.agents.mirror(task), self.agents.mirror_of).log()

    async def _report(self, name: str, finished: ToolFinished, job: Job) -> None:
        """If the write does not stop at once, give its answer ahead of the activity's end."""
        try:
            await asyncio.wait_for(self._wait_for_write(job), 0.1)
        except TimeoutError:
            await own_workflow().signal("report", args=[name, await send(own_workflow(), finished)])
            await self._wait_for_write(job)

    async def _wait_for_write(self, job: Job) -> None:
        """Wait while an abandoned write still runs, so that conflicting calls are held back."""

        async def stopping() -> None:
            await activity.wait_for_worker_shutdown()
            await asyncio.sleep(self.grace)

        claim = Claim(None, True, (), "")
        ended = claim.acquire([job.idempotency_key], math.inf)
        waits = asyncio.create_task(ended), asyncio.create_task(stopping())
        try:
            await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for wait in waits:
                wait.cancel()
            claim.release()


async def needs_approval(executor: LocalExecutor, plan: Plan) -> bool:
    """Whether a call that was not approved may no longer run without."""
    if plan.approval or not executor.tools[plan.call.name].policy.approval:
        return False
    judged = await executor.judge(plan.call)
    return bool(judged.approval or judged.problem)


def changed_meanwhile(call: ToolCall) -> ToolFinished:
    notice = "Not run: the tool, or what it was judged on, changed meanwhile. Call it again."
    return answer(call, "error", notice)


def _is_cancel_requested() -> bool:
    """Whether the workflow cancelled the activity. So does a worker that stops or loses it."""
    why = activity.cancellation_details()
    return bool(why and why.cancel_requested)
