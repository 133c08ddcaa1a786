"""Carries out a workflow's effects on a worker, with the planner and executor of a local run."""

import asyncio
import math
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any

from temporalio import activity
from temporalio.exceptions import ApplicationError
from temporalio.service import RPCError

from agentloop.code.tool import RunCode
from agentloop.core.effects import Plan
from agentloop.core.log import Log
from agentloop.core.state import State
from agentloop.data.errors import AgentError, StoreError
from agentloop.data.events import Compacted, ToolFinished, ToolProgress
from agentloop.data.messages import MAX_CALLS_PER_TURN, ToolCall, ToolResult
from agentloop.data.usage import Budget, Usage
from agentloop.runtime.bind import Binder
from agentloop.runtime.decisions import checked
from agentloop.runtime.inputs import require_deps, started
from agentloop.runtime.run import Run
from agentloop.runtime.subagent import answer_of
from agentloop.temporal.agents import Agents, check_nested, nested_function, own_workflow
from agentloop.temporal.calls import ToolCalls, changed_meanwhile, needs_approval
from agentloop.temporal.decisions import from_sent
from agentloop.temporal.protocol import (
    ActivityInput,
    NestedCall,
    Packed,
    PlannedReply,
    RunSetup,
    ScriptProgress,
    pack,
    to_failure,
    unexpected,
    unpack,
)
from agentloop.temporal.script import advance
from agentloop.temporal.transfer import receive, send
from agentloop.tools.attempts import logger
from agentloop.tools.definition import DEFAULT_TIMEOUT, Tool
from agentloop.tools.results import as_result
from agentloop.tracing import remote
from agentloop.tracing.hook import Trace, installed

HEARTBEAT_SECONDS = 1.0
"""For a tool. An activity learns of a cancel only from a heartbeat."""
_SLOW_HEARTBEAT_SECONDS = 4.0
"""For other activities, whose cancel nothing waits for. Temporal Cloud bills each heartbeat."""
_PROGRESS_BYTES = 10_000
_LONGEST_TIMER = 1e9
"""Seconds. A limit may be infinite, but a timer may not."""
_progress: ContextVar[list[ToolProgress]] = ContextVar("agentloop_progress")


@dataclass(frozen=True, slots=True)
class Activities:
    """One worker's activities."""

    _agents: Agents
    _calls: ToolCalls

    def definitions(self) -> list[Callable[[Packed], Awaitable[Packed]]]:
        steps = self.open, self.bind, self.ask, self.compact, self.prepare, self.judge, self.tool
        others = self.enter, self.leave, self.script, self.trace, self.restore
        return [_define(work) for work in (*steps, *others)]

    async def open(self, task: ActivityInput) -> RunSetup:
        """Check a run that is about to start or be resumed, and bind its first step."""
        agents = self._agents
        if task.path:
            log, binder = await agents.located(task)
            binder = replace(binder, resumed=task.resumed)
        else:
            binder, log = agents.binder(task, resumed=task.resumed), Log()
            log.state.handoff = task.handoff
            log = await agents.log(task) if task.resumed else log
        require_deps(log, agents.deps)
        binder.spec.check_deps(agents.deps)
        setup = await self._setup(log, binder)
        decided = await checked(log, from_sent(task.decisions), binder.executor_at)
        span = remote.around(task.trace, task.path) if task.path else remote.reserve(task.trace)
        entry = replace(setup.started, resumed=task.resumed, trace=span)
        return replace(setup, started=entry, decided=decided)

    async def bind(self, task: ActivityInput) -> RunSetup:
        """Bind the first step after a hand-off."""
        log, binder = await self._agents.located(task)
        return await self._setup(log, replace(binder, resumed=False))

    async def _setup(self, log: Log, binder: Binder) -> RunSetup:
        binding, limits = await binder.bind(log), binder.limits
        binding.planner.check()
        executor = binding.executor
        check_nested(executor.tools.values(), executor.middleware)
        return RunSetup(
            started(log, "", (), binding.configured, "", self._agents.deps),
            limits.max_steps,
            binder.spec.max_concurrency,
            executor.serial,
            limits.budget and _portable(limits.budget),
            dict(_timeouts(executor.tools.values())),
            any(installed()),
            at_limit=limits.at_limit,
        )

    async def ask(self, task: ActivityInput) -> PlannedReply:
        log, binder = await self._agents.located(task)
        binding = await binder.bind(log)
        with _traced(task, binding.spec.name) as trace:
            replied = await trace.step(binding).planner.ask(log, lambda _: None)
        reply, offered = replied.message, replied.offered
        plans = await binding.executor.prepare(reply.tool_calls[:MAX_CALLS_PER_TURN], offered)
        reply = replace(reply, usage=_priced(binder, reply.usage))
        return PlannedReply(reply, [*map(_without_call, plans)], offered)

    async def compact(self, task: ActivityInput) -> Compacted | None:
        log, binder = await self._agents.located(task)
        binding = await binder.bind(log)
        with _traced(task, binding.spec.name) as trace:
            overflowed = task.limit if task.overflowed else None
            entry = await trace.step(binding).planner.compact(log, overflowed)
        return entry and replace(entry, usage=_priced(binder, entry.usage))

    async def prepare(self, task: ActivityInput) -> list[Plan]:
        log, executor = await self._agents.log(task), await self._agents.executor(task)
        plans = await executor.prepare(_calls_of(task, log), log.state.offered)
        return [*map(_without_call, plans)]

    async def judge(self, task: ActivityInput) -> Plan:
        log, executor = await self._agents.log(task), await self._agents.executor(task)
        return _without_call(await executor.judge(_calls_of(task, log)[0]))

    async def tool(self, task: ActivityInput) -> ToolFinished:
        name = task.handoff or task.agent
        if task.path:
            state = (await self._agents.mirror(task)).log.state
            for call_id in task.path:
                state = state.calls[call_id].inner or State()
                name = state.configured.name or name  # a script is no agent
        return await self._calls.run(task, _traced(task, name), _progress.get())

    async def enter(self, task: ActivityInput) -> NestedCall:
        """Check the call of a sub-agent or a script, and tell the workflow how to run it."""
        assert task.job is not None
        call = (await self._agents.log(task)).state.calls[task.job.plan.call.id].call
        plan = replace(task.job.plan, call=call)
        executor = await self._calls.executor_for(task, plan)
        if not executor or await needs_approval(executor, plan):
            return NestedCall(None, None, False, refusal=changed_meanwhile(call))
        tool = executor.tools[call.name]
        check_nested([tool], executor.middleware)
        policy, function = tool.policy, nested_function(tool)
        timeout = policy.timeout and min(policy.timeout, _LONGEST_TIMER)
        nested = NestedCall(timeout, policy.max_result_tokens, policy.pinned)
        if isinstance(function, RunCode):
            return replace(nested, reads=tuple(sorted(function.reads)))
        assert function is not None
        prompt = tool.parameters.bind(call.arguments)["prompt"]
        return replace(nested, agent=function.agent.name, prompt=prompt)

    async def leave(self, task: ActivityInput) -> ToolResult:
        """The answer of a sub-agent that is done."""
        log, binder = await self._agents.located(task)
        result = Run((await binder.bind(log)).spec, log=log).result()
        return as_result(ToolCall("", ""), answer_of(binder.spec.name, result))

    async def script(self, task: ActivityInput) -> ScriptProgress:
        assert task.job is not None
        known = (await self._agents.log(task)).state.calls[task.job.plan.call.id]
        tool = (await self._agents.executor(task)).require(known.call.name)
        function, code = nested_function(tool), tool.parameters.bind(known.call.arguments)["code"]
        assert isinstance(function, RunCode)
        return await advance(function, code, known, *task.script)

    async def trace(self, task: ActivityInput) -> None:
        log, session = await self._agents.log(task), activity.info().workflow_id
        entries = log.entries[: task.position - log.first]
        remote.emit_run(entries, task.agent, session, task.trace, set(task.untraced))

    async def restore(self, task: ActivityInput) -> bytes:
        run_id, name = task.origin
        return await receive(self._agents.mirror_of(own_workflow().id, run_id).handle, name)


def _define(work: Callable[[ActivityInput], Awaitable[Any]]) -> Callable[[Packed], Awaitable[Any]]:
    seconds = HEARTBEAT_SECONDS if work.__name__ == "tool" else _SLOW_HEARTBEAT_SECONDS

    @activity.defn(name=f"agentloop.{work.__name__}")
    async def run(packed: Packed) -> Packed:
        _progress.set([])
        heartbeats = asyncio.create_task(_send_heartbeats(seconds))
        try:
            task = unpack(await receive(own_workflow(), packed), ActivityInput)
            return await _deliver(await work(task))
        except asyncio.CancelledError:
            if not getattr(activity.cancellation_details(), "not_found", False):
                raise
            # Its workflow has closed since it was cancelled. The SDK would log that as a fault.
            failure = to_failure(AgentError("The activity is no longer wanted."))
        except AgentError as error:
            failure = to_failure(error)
        except RPCError as error:
            logger.exception("A request to Temporal failed")
            failure = ApplicationError(error.status.name, type="RPCError")
        except Exception as error:
            logger.exception("A step of the session %s raised", activity.info().workflow_id)
            failure = to_failure(unexpected(error))
        finally:
            heartbeats.cancel()
        raise failure

    return run


async def _send_heartbeats(seconds: float) -> None:
    """A tool's latest progress goes with each heartbeat, where clients read it at no cost."""
    while True:
        await asyncio.sleep(seconds)
        details: list[bytes] = []
        with suppress(Exception):  # a value that has no JSON form must not stop the heartbeats
            details = [data for data in map(pack, _progress.get()) if len(data) < _PROGRESS_BYTES]
        activity.heartbeat(*details)


async def _deliver(value: Any) -> Packed:
    try:
        return await send(own_workflow(), value)
    except StoreError:
        if not isinstance(value, ToolFinished):
            raise
    # The outcome stands, since an error would invite the model to repeat a write.
    notice = "It ran, but its result is too large to keep. Ask for less."
    result = ToolResult(value.result.call_id, value.result.name, (), value.result.outcome, notice)
    return await send(own_workflow(), replace(value, result=result))


def _traced(task: ActivityInput, agent: str) -> Trace:
    return remote.under(remote.around(task.trace, task.path), agent, activity.info().workflow_id)


def _calls_of(task: ActivityInput, log: Log) -> list[ToolCall]:
    calls = log.state.calls
    return [*task.unlogged] or [calls[call_id].call for call_id in task.calls or calls]


def _without_call(plan: Plan) -> Plan:
    return replace(plan, call=ToolCall("", ""))  # the workflow has it


def _timeouts(tools: Iterable[Tool]) -> Iterator[tuple[str, float]]:
    for tool in tools:
        yield from _timeouts((tool.policy.inner or {}).values())
        yield tool.name, min(tool.policy.timeout or DEFAULT_TIMEOUT, _LONGEST_TIMER)


def _priced(binder: Binder, usage: Usage | None) -> Usage | None:
    """Fix the price now. List prices change, and a replay must stop where the run did."""
    if usage is None or not binder.limits.needs_prices:
        return usage
    priced = [replace(call, price=call.cost) for call in usage.calls or (usage,)]
    return replace(usage, calls=tuple(priced)) if usage.calls else priced[0]


def _portable(budget: Budget) -> Budget:
    """The same limits, as a whole number of tokens and a time that a timer can take."""
    tokens, seconds = budget.tokens, budget.seconds
    return replace(
        budget,
        tokens=tokens and math.ceil(min(tokens, 2**62)),
        seconds=seconds and min(seconds, _LONGEST_TIMER),
    )
