"""Drives today's loop on a live model, with every call answered by a `CallMatcher`."""

import copy
import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from agentloop.core.effects import Early, Hold, Job, Paused, Plan, Scope, Step, WrappedExecutor
from agentloop.core.log import Log
from agentloop.core.loop import Loop
from agentloop.data import events
from agentloop.data.errors import Overflow
from agentloop.data.messages import Message, ToolCall
from agentloop.models.protocol import Model
from agentloop.runtime.bind import Binder, Binding
from agentloop.runtime.decisions import pending
from agentloop.runtime.inputs import opening, started
from agentloop.runtime.planner import LocalPlanner, answer_text
from agentloop.runtime.spec import Spec, sub_agent
from agentloop.testing.comparison.budget import CaseModel, CaseRequests, OutOfBudget
from agentloop.testing.comparison.catalog import Catalog
from agentloop.testing.comparison.matcher import CallMatcher, shown
from agentloop.testing.comparison.recording import AgentId, RecordedRun
from agentloop.testing.comparison.report import Line
from agentloop.testing.sessions.executor import NoHold, run_locally
from agentloop.tools.context import Context
from agentloop.tools.definition import Tool, Toolset
from agentloop.tools.executor import LocalExecutor


@dataclass(slots=True)
class Attempt:
    """One try at one recorded run."""

    recorded: RecordedRun
    matcher: CallMatcher
    catalog: Catalog
    model: Model | None
    requests: CaseRequests
    live: bool
    log: Log = field(init=False)
    binding: Binding | None = None
    gap: str = ""
    """Why the recording could take the run no further."""
    is_stopped: bool = False
    error: Exception | None = None
    _sent: int = 0
    _noted: set[tuple[str, ...]] = field(default_factory=set)

    async def play(self, spec: Spec) -> None:
        context, messages = self.catalog.context, self.recorded.opening
        lag = time.time() - self.recorded.began if self.recorded.began else 0
        self.log = Log(clock=lambda: time.time() - lag)  # a script sees the recorded date
        try:
            self.binding = await self._drive(spec, context, self.log, messages)
        except Exception as error:
            self.error = self.error or error
        if isinstance(self.error, OutOfBudget | None):  # a run that raised is tried afresh
            self.requests.save()

    async def _drive(
        self, spec: Spec, context: Context, log: Log, messages: tuple[Message, ...], tool: str = ""
    ) -> Binding:
        """Run an agent or a sub-agent until it answers, deciding each pause on the way."""
        binder = Binder(spec, context, self._tools_of, only_model=self.model)
        binding = await binder.bind(log, messages)
        binding.planner.check()

        async def bind(log: Log) -> Step:
            nonlocal binding
            binding = await binder.bind(log)
            executor = _Executor(binding.executor, self, (tool, binding.spec.name))
            model = CaseModel(binding.planner.model, self.requests)
            planner = _Planner(replace(binding.planner, model=model), self)
            return Step(binding.configured, planner, executor)

        self.send_due()
        decided: list[events.Decided] = []
        while not (log.state.answer or self.is_stopped):
            entry = started(log, "compare", messages, binding.configured, "", context.deps)
            log.add(entry)
            for each in decided:
                self.log.add(each)  # each has its whole path
            await Loop(log, bind, binder.limits).run()
            messages, decided = (), self._decide(log, (tool, binding.spec.name))
        if self.is_stopped:
            self._note_unfinished(log, (tool, binding.spec.name))
        return binding

    async def _tools_of(self, toolset: Toolset) -> Sequence[Tool]:
        return self.catalog.toolsets[id(toolset)]

    def _decide(self, log: Log, agent: AgentId) -> list[events.Decided]:
        """The recorded decisions. A call that has none is approved, since it will not run."""
        decided = []
        for path, known in () if self.is_stopped else pending(log).values():
            call = self.catalog.validate(agent, known.call.target)
            recorded = self.matcher.decision(call)
            if recorded and not recorded.decided:  # the recording ends at this pause
                self.is_stopped = True
            entry = (recorded and recorded.decided) or events.Decided("", True)
            decided.append(replace(entry, call_id=known.call.id, parent=path, answer=None, at=0))
        return decided

    def _note_unfinished(self, log: Log, agent: AgentId) -> None:
        """The writes that the model had already asked for count, though the case has stopped."""
        calls = {(*path, known.call.id): known for path, known in pending(log).values()}
        calls |= {(*log.path, name): known for name, known in log.state.calls.items()}
        for path, known in calls.items():
            if known.finished or path in self._noted:
                continue
            self._noted.add(path)
            call = self.catalog.validate(agent, known.call.target)
            plan, recorded = call.plan, self.matcher.decision(call)
            is_write = not plan.read_only and (not plan.nested or self.matcher.has(call))
            is_refused = plan.problem or (recorded and recorded.is_denied)
            if (is_write or plan.handoff) and not is_refused:
                self.matcher.write(call)

    def note_decorator(self, agent: AgentId, call: ToolCall, log: Log) -> None:
        """Count the decorator of a sub-agent or script once, though a resume enters it again."""
        path, decorator = (*log.path, call.id), self.catalog.decorator_call(agent, call.name)
        if decorator and path not in self._noted:
            self._noted.add(path)
            self.matcher.write(decorator)

    def send_due(self, is_urgent: bool = False, has_answered: bool = False) -> None:
        """Send each mid-run message at its step, or before any write that followed it."""
        for steps, position, message in self.recorded.sent[self._sent :]:
            is_behind = any(each.position < position for each in self.matcher.missing())
            is_due = is_urgent or self.log.state.steps >= steps
            if not has_answered and (is_behind or not is_due):
                return
            self._sent += 1
            self.log.add(events.Received(message))
            self.matcher.lines.append(Line("user", message.text))

    def sub_agent_tool(self, tool: Tool, spec: Spec) -> Tool:
        """The same tool, whose agent is driven here and so runs no write."""

        async def function(ctx: Context, prompt: str) -> Any:
            assert ctx.scope is not None
            log, messages = ctx.scope.log.child(ctx.call_id, spec.name), opening(prompt, None)
            try:
                binding = await self._drive(spec, ctx, log, messages, tool.name)
            except Exception as error:
                self.error, self.is_stopped = self.error or error, True
            if self.is_stopped:
                raise Paused
            return output_of(binding, log)

        twin = copy.copy(tool.unwrapped())
        twin.function = function
        return twin


def output_of(binding: Binding, log: Log) -> Any:
    if binding.planner.parsed:
        return binding.planner.parsed[0]
    return log.state.answer and answer_text(log.state.answer)


@dataclass(frozen=True, slots=True)
class _Planner:
    """Starts no call before its reply is whole."""

    inner: LocalPlanner
    attempt: Attempt

    async def ask(self, log: Log, early: Early) -> events.Replied:
        replied = await self.inner.ask(log, lambda plan: None)
        if not (log.path or replied.message.tool_calls):
            self.attempt.send_due(has_answered=True)
        return replied

    async def compact(self, log: Log, overflowed: Overflow | None) -> events.Compacted | None:
        return await self.inner.compact(log, overflowed)


@dataclass(frozen=True, slots=True)
class _Executor(WrappedExecutor):
    """Of the user's tools, it runs only live reads."""

    inner: LocalExecutor
    attempt: Attempt
    agent: AgentId

    async def prepare(
        self, calls: Sequence[ToolCall], offered: Collection[str] | None = None
    ) -> list[Plan]:
        plans = await self.inner.prepare(calls, offered)
        self.attempt.send_due(is_urgent=any(p.signature and not p.nested for p in plans))
        return [replace(plan, external=False) if plan.external else plan for plan in plans]

    async def acquire(self, job: Job) -> Hold:
        return NoHold()

    async def run(self, job: Job, hold: Hold, scope: Scope) -> events.ToolFinished:
        attempt, matcher = self.attempt, self.attempt.matcher
        tool = self.inner.tools[job.plan.call.name]
        call, policy = attempt.catalog.validate(self.agent, job.plan.call), tool.policy
        if attempt.is_stopped:
            raise Paused
        # A history has only the result of a sub-agent or a script, and not the calls inside it.
        is_entered = ((spec := sub_agent(tool)) or policy.inner) and not matcher.has(call)
        if is_entered or policy.handoff or tool.spec.builtin:
            attempt.note_decorator(self.agent, job.plan.call, scope.log)
            tools = {tool.name: attempt.sub_agent_tool(tool, spec) if spec else tool.unwrapped()}
            bare = replace(self.inner, tools=tools, middleware=())
            if (finished := await run_locally(bare, job, scope)) is None:
                raise Paused
            if policy.handoff:
                matcher.note(call, finished.result)
            return finished
        if not policy.read_only:
            result = matcher.write(call)
            attempt.send_due()
        elif recorded := matcher.read(call):
            matcher.note(call, result := recorded)
        elif self._may_run(tool) and (live := await run_locally(self.inner, job, scope)):
            matcher.note(call, result := live.result)
        else:
            matcher.note(call, None, differs=True)
            attempt.gap = f"The recording has no result at this point for: {shown(call)}"
            attempt.is_stopped = True
            raise Paused
        result = replace(result, call_id=job.plan.call.id, unknown_writes=None, signature="")
        return events.ToolFinished(result, 1, policy.max_result_tokens)

    def _may_run(self, tool: Tool) -> bool:
        policy = tool.policy
        is_read = policy.read_only and tool.unwrapped().policy.read_only
        return self.attempt.live and is_read and not (policy.nested or policy.external)
