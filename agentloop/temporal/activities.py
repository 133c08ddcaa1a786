"""Carries out a workflow's effects on a worker, with the planner and executor of a local run."""

import asyncio
import logging
import math
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from temporalio import activity
from temporalio.exceptions import ApplicationError
from temporalio.service import RPCError

from agentloop.core.answers import UNKNOWN
from agentloop.core.effects import Job, Plan, UnwatchedScope
from agentloop.core.log import Log
from agentloop.core.scheduler import BLOCKED
from agentloop.data.errors import AgentError, ConfigError, StoreError
from agentloop.data.events import Compacted, RunStarted, ToolFinished
from agentloop.data.messages import MAX_CALLS_PER_TURN, ToolCall, ToolResult
from agentloop.data.usage import Budget, Usage
from agentloop.runtime.bind import Binder, Binding
from agentloop.runtime.decisions import checked
from agentloop.runtime.inputs import require_deps, started
from agentloop.runtime.spec import Spec
from agentloop.temporal.protocol import (
    Asked,
    Opened,
    Task,
    needs_of,
    to_failure,
    unexpected,
    unpack,
)
from agentloop.temporal.transfer import Handle, Mirror, Parcel, send
from agentloop.tools.context import Context
from agentloop.tools.definition import DEFAULT_TIMEOUT, Tool, Toolset
from agentloop.tools.executor import LocalExecutor
from agentloop.tools.locks import Claim
from agentloop.tools.read_result import read_result_tool
from agentloop.tracing import remote
from agentloop.tracing.hook import Trace, installed

logger = logging.getLogger("agentloop")

HEARTBEAT_SECONDS = 1.0
CACHE_BYTES = 64_000_000
CACHE_SESSIONS = 1_000
_LONGEST_TIMER = 1e9
"""Seconds. A limit may be infinite, but a timer may not."""


@dataclass(slots=True)
class _Cached:
    mirror: Mirror
    binder: Binder | None = None
    """It remembers what it has encoded, for as long as the run that `start` began."""
    start: RunStarted | None = None


class Activities:
    """One worker's activities. `grace` is how long it lets them run once it is told to stop."""

    def __init__(
        self,
        agents: Mapping[str, Spec],
        toolsets: Mapping[int, Sequence[Tool]],
        deps: Any,
        grace: float,
    ) -> None:
        self._agents, self._toolsets, self._deps, self._grace = agents, toolsets, deps, grace
        self._cache: dict[str | None, _Cached] = {}  # the most recently used last

    def definitions(self) -> list[Callable[[bytes], Awaitable[Parcel]]]:
        works = self.open, self.ask, self.compact, self.prepare, self.judge, self.tool, self.trace
        return [_define(work) for work in works]

    async def open(self, task: Task) -> Opened:
        binder = self._binder(task)
        log = (await self._fetch(task)).mirror.log if task.resumed else Log()
        require_deps(log, self._deps)
        binding = await binder.bind(log)
        binding.planner.check()
        decided = await checked(log, task.decisions, binder.executor_at)
        with self._traced(task):
            span, _ = remote.reserve()
        entry = started(log, "", (), binding.configured, span, self._deps)
        timeouts = {
            name: min(tool.policy.timeout or DEFAULT_TIMEOUT, _LONGEST_TIMER)
            for name, tool in binding.executor.tools.items()
        }
        spec, limits = binding.spec, binder.limits
        return Opened(
            replace(entry, resumed=task.resumed),
            limits.max_steps,
            spec.max_concurrency,
            binding.executor.serial,
            limits.budget and _portable(limits.budget),
            timeouts,
            any(installed()),
            decided,
        )

    async def ask(self, task: Task) -> Asked:
        log, binding = await self._bound(task)
        with self._traced(task) as trace:
            replied = await trace.step(binding).planner.ask(log, lambda _: None)
        reply, offered = replied.message, replied.offered
        plans = await binding.executor.prepare(reply.tool_calls[:MAX_CALLS_PER_TURN], offered)
        reply = replace(reply, usage=self._priced(task, reply.usage))
        return Asked(reply, [*map(_without_call, plans)], offered)

    async def compact(self, task: Task) -> Compacted | None:
        log, binding = await self._bound(task)
        with self._traced(task) as trace:
            overflowed = task.limit if task.overflowed else None
            entry = await trace.step(binding).planner.compact(log, overflowed)
        return entry and replace(entry, usage=self._priced(task, entry.usage))

    async def prepare(self, task: Task) -> list[Plan]:
        log = (await self._fetch(task)).mirror.log
        calls = [log.state.calls[call_id].call for call_id in task.calls or log.state.calls]
        executor = await self._binder(task).executor_at(log)
        return [*map(_without_call, await executor.prepare(calls, log.state.offered))]

    async def judge(self, task: Task) -> Plan:
        log = (await self._fetch(task)).mirror.log
        executor = await self._binder(task).executor_at(log)
        return _without_call(await executor.judge(log.state.calls[task.calls[0]].call))

    async def tool(self, task: Task) -> ToolFinished:
        job, log = task.job, Log()
        assert job is not None
        call, lost = job.plan.call, activity.info().attempt - 1
        if task.by_reference or call.name == read_result_tool().name:
            log = (await self._fetch(task)).mirror.log
            job = replace(job, plan=replace(job.plan, call=log.state.calls[call.id].call))
        try:
            finished = await self._run(task, job, log)
            # The workflow has logged a start, so it reads no attempts as one that was lost.
            count = finished.attempts + lost if finished.attempts else int(not lost)
            result = finished.result
            if lost and result.outcome == "error" and not job.plan.read_only:
                # As a plain failure, the model's repeat of it would get a new idempotency key.
                notice = UNKNOWN.format(why="an earlier attempt was lost with its worker")
                result = replace(result, outcome="unknown", notice=notice)
            finished = replace(finished, result=result, attempts=count)
            if finished.result.outcome == "unknown":
                await self._report(finished, job.idempotency_key)
            return finished
        except asyncio.CancelledError:
            if (why := activity.cancellation_details()) and why.cancel_requested:
                await self._outlast(job.idempotency_key)
            raise

    async def _run(self, task: Task, job: Job, log: Log) -> ToolFinished:
        call = job.plan.call
        notice = "Not run: the tool, or what it was judged on, changed meanwhile. Call it again."
        changed = ToolFinished(ToolResult(call.id, call.name, (), "error", notice))
        executor = None if self._objection(task) else await self._binder(task).executor_at(log)
        if executor is None or not _is_as_planned(executor, job.plan):
            return changed
        if (hold := await executor.acquire(job)) is None:
            return ToolFinished(ToolResult(call.id, call.name, (), "skipped", BLOCKED))
        try:
            if executor.tools[call.name].policy.approval and not job.plan.approval:
                judged = await executor.judge(call)  # now that this process's keys are held
                if judged.approval or judged.problem:
                    return changed
            with self._traced(task) as trace:
                traced, waits = trace.executor(executor), (*job.waits, *hold.waits)
                return await traced.run(
                    replace(job, waits=waits), hold, UnwatchedScope(log, traced)
                )
        finally:
            hold.release()

    async def trace(self, task: Task) -> None:
        entries = (await self._fetch(task)).mirror.log.entries[: task.position]
        remote.emit_run(entries, self._spec(task).name, activity.info().workflow_id, task.trace)

    def _traced(self, task: Task) -> Trace:
        return remote.under(task.trace, self._spec(task).name, activity.info().workflow_id)

    async def _report(self, finished: ToolFinished, key: str) -> None:
        """If the write does not stop at once, give its answer ahead of the activity's end."""
        try:
            await asyncio.wait_for(self._outlast(key), 0.1)
        except TimeoutError:
            parcel = await send(_handle(), finished)
            await _handle().signal("report", args=[finished.result.call_id, parcel])
            await self._outlast(key)

    async def _outlast(self, key: str) -> None:
        """Wait while an abandoned write still runs, so that the workflow holds back its rivals."""

        async def stopping() -> None:
            await activity.wait_for_worker_shutdown()
            await asyncio.sleep(self._grace)

        claim = Claim(None, True, (), "")
        waits = asyncio.create_task(claim.acquire([key], math.inf)), asyncio.create_task(stopping())
        try:
            await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for wait in waits:
                wait.cancel()
            claim.release()

    def _objection(self, task: Task) -> str:
        """Why this worker's agent is not the one that the task is for, if it is not."""
        if task.agent not in self._agents:
            return f"does not have the agent {task.agent!r}"
        if missing := set(task.needs).difference(needs_of(self._agents[task.agent])):
            return f"has another unnamed agent, which lacks the tool {min(missing)}"
        return ""

    def _spec(self, task: Task) -> Spec:
        if objection := self._objection(task):
            raise ConfigError(
                f"A worker on the task queue {activity.info().task_queue!r} {objection}. Give all "
                "the workers of one queue the same agents, and different agents different names."
            )
        return self._agents[task.agent]

    def _binder(self, task: Task) -> Binder:
        context = Context(self._deps, activity.info().workflow_id)
        return Binder(self._spec(task), context, self._opened, task.model, resumed=task.resumed)

    async def _opened(self, toolset: Toolset) -> Sequence[Tool]:
        return self._toolsets[id(toolset)]

    async def _bound(self, task: Task) -> tuple[Log, Binding]:
        cached = await self._fetch(task)
        log = cached.mirror.log
        if cached.binder is None or cached.start is not log.state.start:
            cached.binder, cached.start = self._binder(replace(task, resumed=True)), log.state.start
        return log, await cached.binder.bind(log)

    def _priced(self, task: Task, usage: Usage | None) -> Usage | None:
        """Fix the price now. List prices change, and a replay must stop where the run did."""
        if usage is None or not self._spec(task).limits.needs_prices:
            return usage
        priced = [replace(call, price=call.cost) for call in usage.calls or (usage,)]
        return replace(usage, calls=tuple(priced)) if usage.calls else priced[0]

    async def _fetch(self, task: Task) -> _Cached:
        """The session's log, as far as the task needs it."""
        cache, key = self._cache, activity.info().workflow_run_id
        cached = cache[key] = cache.pop(key) if key in cache else _Cached(Mirror(_handle(), Log()))
        if len(cached.mirror.log.entries) < task.position:
            await cached.mirror.catch_up()
        size = sum(each.mirror.size for each in cache.values())
        while len(cache) > 1 and (size > CACHE_BYTES or len(cache) > CACHE_SESSIONS):
            size -= cache.pop(next(iter(cache))).mirror.size
        return cached


def _define(work: Callable[[Task], Awaitable[Any]]) -> Callable[[bytes], Awaitable[Parcel]]:
    @activity.defn(name=f"agentloop.{work.__name__}")
    async def run(data: bytes) -> Parcel:
        heart = asyncio.create_task(_beat())
        try:
            return await _deliver(await work(unpack(data, Task)))
        except AgentError as error:
            failure = to_failure(error)
        except RPCError as error:
            logger.exception("A request to Temporal failed")
            failure = ApplicationError(error.status.name, type="RPCError")
        except Exception as error:
            logger.exception("A step of the session %s raised", activity.info().workflow_id)
            failure = to_failure(unexpected(error))
        finally:
            heart.cancel()
        raise failure

    return run


async def _beat() -> None:
    while True:
        await asyncio.sleep(HEARTBEAT_SECONDS)
        activity.heartbeat()


async def _deliver(value: Any) -> Parcel:
    try:
        return await send(_handle(), value)
    except StoreError:
        if not isinstance(value, ToolFinished):
            raise
    # The outcome stands, since an error would invite the model to repeat a write.
    notice = "It ran, but its result is too large to keep. Ask for less."
    result = ToolResult(value.result.call_id, value.result.name, (), value.result.outcome, notice)
    return await send(_handle(), replace(value, result=result))


def _handle() -> Handle:
    info = activity.info()
    return activity.client().get_workflow_handle(
        info.workflow_id or "", run_id=info.workflow_run_id
    )


def _without_call(plan: Plan) -> Plan:
    return replace(plan, call=ToolCall("", ""))  # the workflow has it


def _is_as_planned(executor: LocalExecutor, plan: Plan) -> bool:
    """During a deployment, one version of a tool may check a call and another be given it."""
    if (tool := executor.tools.get(plan.call.name)) is None:
        return False
    return (tool.policy.read_only, tool.policy.idempotent) == (plan.read_only, plan.idempotent)


def _portable(budget: Budget) -> Budget:
    """The same limits, as a whole number of tokens and a time that a timer can take."""
    tokens, seconds = budget.tokens, budget.seconds
    return replace(
        budget,
        tokens=tokens and math.ceil(min(tokens, 2**62)),
        seconds=seconds and min(seconds, _LONGEST_TIMER),
    )
