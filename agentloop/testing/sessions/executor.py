"""Answers the scheduler with a session's results, after today's checks on each call."""

from collections.abc import Awaitable, Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

from agentloop.core.effects import Begin, Job, Plan
from agentloop.core.log import Log
from agentloop.data.events import ToolFinished
from agentloop.data.messages import Json, ToolCall, ToolResult
from agentloop.runtime.config import Config
from agentloop.runtime.subagent import SubAgent
from agentloop.testing.differences import comparable, diff, media_in
from agentloop.testing.sessions.record import Record, outcome_of
from agentloop.tools.definition import Tool
from agentloop.tools.executor import LocalExecutor
from agentloop.tools.middleware import Around


@dataclass(frozen=True, slots=True, kw_only=True)
class ReplayExecutor(LocalExecutor):
    """Plans calls as today's agent does, and runs only scripts and live tools."""

    record: Record
    live: bool | Collection[str]
    around_live: Sequence[Around[ToolCall, Any]]
    """The tool middleware. A recorded result has been through it already."""
    unopened: Collection[str]
    """The tools of toolsets, of which only the record tells."""
    play: Callable[[Config[Any], Log], Awaitable[object]]
    """Replays a sub-agent in its log."""

    def plan(self, call: ToolCall) -> Plan:
        if call.name not in self.unopened:
            return LocalExecutor.plan(self, call)
        return Plan(call, read_only=True, keys=(), approval=call in self.record.asked.values())

    async def run(self, log: Log, job: Job, begin: Begin) -> ToolFinished | None:
        record, call = self.record, job.plan.call
        path = (*log.path, call.id)
        place, recorded = record.place(path, call), record.finished.get(path)
        self._check(log, job, place)
        if record.difference or path not in record.started:
            return None if record.difference else recorded and replace(recorded)

        tool = self.tools.get(call.name)
        bare = tool and tool.unwrapped()
        plain = not self.around_live and not _is_decorated(tool)
        if tool and recorded and self._is_live(tool):
            live = replace(self, middleware=self.around_live)
            today = await LocalExecutor.run(live, log, job, begin)
            changed = diff(*(record.mask(_said(e.result)) for e in (recorded, today or recorded)))
            record.live[path] = changed and record.finding(place, "its result changed", changed)
        elif bare and _is_script(bare) and (path in record.parents or plain):
            # Middleware or a decorator may have answered in its place, if it made no call.
            executor = replace(self, tools={call.name: bare})
            today = await LocalExecutor.run(executor, log, job, begin)
            if plain and today and recorded and recorded.result.outcome in ("ok", "error"):
                results = (_said(each.result) for each in (recorded, today))
                record.compare(place, "the script gives another result", *results)
        else:
            await begin(())
            if bare and isinstance(bare.function, SubAgent) and path in record.parts:
                await self.play(bare.function.config, log.child(call.id))
            else:
                record.opaque.add(path)
        if record.difference or not recorded:
            return None
        cap = tool.policy.max_result_tokens if tool else recorded.max_tokens
        return replace(recorded, max_tokens=cap)

    def _check(self, log: Log, job: Job, place: str) -> None:
        """Note a difference if this call, which today's agent would run, did not run then."""
        record, call = self.record, job.plan.call
        path = (*log.path, call.id)
        recorded = record.finished.get(path)
        if before := record.calls.get(path):
            made = ({each.name: each.arguments} for each in (before, call))
            record.compare(place, "the script makes another call", *made)
        if path in record.asked:
            record.differs(place, "it no longer needs approval")
        elif path in record.started or path in record.cancelled or self.unopened:
            return
        elif recorded is None:
            if not record.parts[()].interrupted:
                record.differs(place, "it would now run, and did not then")
        elif not (recorded.attempts or _was_stuck(recorded.result, log, job)):
            record.differs(place, f"it would now run, and was {outcome_of(recorded.result)}")

    def _is_live(self, tool: Tool) -> bool:
        if tool.policy.nested or tool.spec.builtin:
            return False
        if isinstance(self.live, bool):
            return self.live and tool.policy.read_only
        return tool.name in self.live


def _is_script(tool: Tool) -> bool:
    """A script touches nothing but through its calls, which come back here."""
    return (tool.spec.declared or {}).get("kind") == "code"


def _is_decorated(tool: Tool | None) -> bool:
    """Whether the user's own code stands around another tool."""
    while tool and isinstance(tool.function, Tool):
        tool = tool.function
    return tool is not None and tool.unwrapped() is not tool


def _was_stuck(result: ToolResult, log: Log, job: Job) -> bool:
    """Whether it was skipped for a write that still ran, rather than for one that had failed."""
    failed = any(entry.result.is_error for entry in log.finished.values())
    return result.outcome == "skipped" and (bool(job.doubts) or not failed)


def _said(result: ToolResult) -> Json:
    return {
        "outcome": result.outcome,
        "result": comparable(result),
        "media": media_in(result.content),
    }
