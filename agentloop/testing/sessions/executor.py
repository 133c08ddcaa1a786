"""Answers the scheduler with a session's results, after today's checks on each call."""

from collections.abc import Awaitable, Callable, Collection, Sequence
from dataclasses import dataclass, replace

from agentloop.core.effects import (
    Executor,
    Hold,
    Job,
    Paused,
    Plan,
    Scope,
    UnwatchedScope,
    WrappedExecutor,
)
from agentloop.core.log import Log
from agentloop.core.scheduler import OVERTAKEN
from agentloop.data.events import AnswerAsked, ApprovalAsked, ToolFinished, ToolStarted, Wait
from agentloop.data.messages import Json, ToolCall, ToolResult
from agentloop.data.transcript import Path
from agentloop.runtime.spec import Spec, sub_agent
from agentloop.testing.differences import diff, is_redacted, media_in, result_text
from agentloop.testing.sessions.record import RecordedPart, awaited, outcome_of, was_interrupted
from agentloop.tools.definition import Tool
from agentloop.tools.executor import LocalExecutor


class NoHold:
    """A recorded result needs no keys or slots."""

    waits: Sequence[Wait] = ()

    def release(self) -> None:
        pass


@dataclass(frozen=True, slots=True)
class ReplayExecutor(WrappedExecutor):
    """Plans calls as today's agent does, and runs only scripts and live tools."""

    inner: LocalExecutor
    log: Log
    record: RecordedPart
    live: bool | Collection[str]
    unopened: Collection[str]
    """The tools of toolsets, of which only the record tells."""
    play: Callable[[Spec, Log], Awaitable[object]]
    """Replays a sub-agent in its log."""

    def inside(self, script: ToolCall) -> Executor:
        return replace(self, inner=self.inner.inside(script), log=self.log.child(script.id))

    async def prepare(
        self, calls: Sequence[ToolCall], offered: Collection[str] | None = None
    ) -> list[Plan]:
        for call in calls:
            # When a message came cannot be played again, so the record says what it overtook.
            recorded = self.record.finished((*self.log.path, call.id))
            known = self.log.state.calls.get(call.id)
            is_open = not (known and known.finished)
            if is_open and recorded and recorded.result.notice.startswith(OVERTAKEN):
                self.log.add(recorded)
        return [self._plan(call, offered) for call in calls]

    def _plan(self, call: ToolCall, offered: Collection[str] | None) -> Plan:
        # Redacted arguments cannot be validated or judged again, so the record decides.
        redacted = call.name in self.inner.tools and is_redacted(call.arguments)
        as_recorded = redacted or call.name in self.unopened
        if not as_recorded or (offered is not None and call.name not in offered):
            return self.inner.plan(call, offered)
        path = (*self.log.path, call.id)
        approval = bool(self.record.last(path, ApprovalAsked))
        asked = self.record.last(path, AnswerAsked)
        external = bool(asked and not asked.question)
        return Plan(call, read_only=True, keys=(), approval=approval, external=external)

    async def judge(self, call: ToolCall) -> Plan:
        """Middleware does not run, so the record says whether it let an external call through."""
        plan = await replace(self.inner, middleware=()).judge(call)
        path = (*self.log.path, call.id)
        if not (plan.external and self.inner.middleware) or plan.problem:
            return plan
        if self.record.asked(path) or self.record.last(path, ToolStarted):
            return plan
        recorded = self.record.finished(path)
        return replace(plan, problem=recorded.result.notice if recorded else "Not run.")

    async def acquire(self, job: Job) -> Hold | None:
        record, path = self.record, (*self.log.path, job.plan.call.id)
        recorded, started = record.finished(path), record.last(path, ToolStarted)
        if recorded and not started and self._was_blocked(recorded.result, job):
            return None
        return NoHold()

    async def run(self, job: Job, hold: Hold, scope: Scope) -> ToolFinished:
        record, call = self.record, job.plan.call
        path = (*self.log.path, call.id)
        place, recorded = record.place(path, call), record.finished(path)
        if (asked := record.last(path, AnswerAsked)) and asked.question:
            return ToolFinished(ToolResult(call.id, call.name), 1, question=asked.question)
        self._check(path, call, place)
        started, tool = record.last(path, ToolStarted), self.inner.tools.get(call.name)
        if started and tool and not record.difference:
            await self._play(job, tool, scope, started, place)
        elif started:
            record.opaque.add(path)
        if record.difference or not recorded:
            raise Paused
        return replace(recorded, max_tokens=tool.policy.max_result_tokens) if tool else recorded

    async def _play(
        self, job: Job, tool: Tool, scope: Scope, started: ToolStarted, place: str
    ) -> None:
        """Run what is safe to run of a call, and compare what comes of it."""
        record, call = self.record, job.plan.call
        path = (*self.log.path, call.id)
        recorded, bare, agent = record.finished(path), tool.unwrapped(), sub_agent(tool)
        plain = not self.inner.middleware and not is_decorated(tool)
        if recorded and self._is_live(tool) and not is_redacted(call.arguments):
            today = await run_locally(self.inner, job, scope) or recorded
            changed = diff(*(record.mask(_result_data(e.result)) for e in (recorded, today)))
            record.live[path] = changed and record.finding(place, "its result changed", changed)
        elif (
            tool.policy.inner
            and (plain or any(each[:-1] == path for each in record.calls))
            and not record.redacted_within(path)
        ):
            # Middleware or a decorator may have answered in its place, if it made no call.
            at = min(started.at, scope.started_at)  # an earlier part may have started it
            executor = replace(self.inner, tools={call.name: bare}, middleware=())
            result = await run_locally(executor, job, UnwatchedScope(scope.log, scope.executor, at))
            if plain and result and recorded and recorded.result.outcome in ("ok", "error"):
                results = (_result_data(each.result) for each in (recorded, result))
                record.compare(place, "the script gives another result", *results)
        elif agent and path in record.parts:
            await self.play(agent, self.log.child(call.id, agent.name))
        else:
            record.opaque.add(path)

    def _check(self, path: Path, call: ToolCall, place: str) -> None:
        """Note a difference if this call, which today's agent would run, did not run then."""
        record = self.record
        asked = record.asked(path)
        started, recorded = record.last(path, ToolStarted), record.finished(path)
        if before := started or asked:
            made = ({each.name: each.arguments} for each in (before.call, call))
            record.compare(place, "the script makes another call", *made)
        if asked:
            record.differs(place, f"it no longer needs {awaited(asked)}")
        elif started or self.unopened or is_redacted(call.arguments):
            return
        elif recorded is None:
            if not (was_interrupted(record.parts[()]) or record.last(path, ToolFinished)):
                record.differs(place, "it would now run, and did not then")
        elif not recorded.attempts:
            record.differs(place, f"it would now run, and was {outcome_of(recorded.result)}")

    def _was_blocked(self, result: ToolResult, job: Job) -> bool:
        """Whether it was skipped for a write that still ran, rather than one that had failed."""
        failed = any(c.finished and c.result.is_error for c in self.log.state.calls.values())
        return result.outcome == "skipped" and (bool(job.unknown_writes) or not failed)

    def _is_live(self, tool: Tool) -> bool:
        if tool.policy.nested or tool.spec.builtin:
            return False
        if isinstance(self.live, bool):
            return self.live and tool.policy.read_only
        return tool.name in self.live


async def run_locally(executor: LocalExecutor, job: Job, scope: Scope) -> ToolFinished | None:
    if (hold := await executor.acquire(job)) is None:
        return None
    try:
        finished = await executor.run(job, hold, scope)
        return None if finished.question else finished
    except Paused:
        return None
    finally:
        hold.release()


def is_decorated(tool: Tool) -> bool:
    """Whether the user's own code stands around another tool."""
    while isinstance(tool.function, Tool):
        tool = tool.function
    return tool.unwrapped() is not tool


def _result_data(result: ToolResult) -> Json:
    return {
        "outcome": result.outcome,
        "result": result_text(result),
        "media": media_in(result.content),
    }
