"""Answers the scheduler with a session's results, through today's checks and middleware."""

import copy
import functools
import inspect
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from typing import Any

from agentloop.config import Config
from agentloop.core.effects import Begin, Job
from agentloop.core.log import Log
from agentloop.errors import ToolError
from agentloop.events import ToolFinished
from agentloop.messages import Json, Media, Text, ToolResult, text_of
from agentloop.testing.differences import diff
from agentloop.testing.sessions.record import Record, applied_again, call_place, outcome_of
from agentloop.tools.attempts import Paused
from agentloop.tools.definition import Tool
from agentloop.tools.executor import LocalExecutor


@dataclass(frozen=True, slots=True, kw_only=True)
class ReplayExecutor(LocalExecutor):
    """Plans calls as today's agent does, and runs only live tools and scripts."""

    record: Record
    is_live: Callable[[Tool], bool]
    play: Callable[[Config[Any], Log], Awaitable[object]]
    """Replays a sub-agent in its log."""

    async def run(self, log: Log, job: Job, begin: Begin) -> ToolFinished | None:
        record, call = self.record, job.plan.call
        path, tool = (*log.path, call.id), self.tools[call.name]
        place, recorded = call_place(path, call), record.finished.get(path)
        if recorded and not recorded.attempts:
            if _was_stuck(recorded.result, log, job):
                return replace(recorded)
            record.differs(place, f"it would now run, but was {outcome_of(recorded.result)}")
        if before := record.calls.get(path):
            made = ({each.name: each.arguments} for each in (before, call))
            record.compare(place, "the script makes another call", *made)
        if record.difference or not (recorded or (before and tool.policy.nested)):
            return None  # the run stopped before this call ended

        live = self.is_live(tool) and not (tool.policy.nested or tool.spec.builtin)
        runner = tool if live else self._stand_in(tool, log, call.id, recorded)
        executor = replace(self, tools={**self.tools, call.name: runner})
        today = await LocalExecutor.run(executor, log, job, begin)
        if today is None or recorded is None:
            return None
        before_said, said = _said(recorded.result), _said(today.result)
        if live:
            if changed := diff(record.mask(before_said), record.mask(said)):
                record.changes[path] = f"Run {record.number}, {place}:\n{changed}"
        elif _is_own_word(recorded.result) and not _is_same(before_said, said):
            cause = "the script" if _is_script(tool) else "middleware"
            record.compare(place, f"{cause} gives another result", before_said, said)
        return replace(recorded, max_tokens=tool.policy.max_result_tokens)

    def _stand_in(self, tool: Tool, log: Log, call_id: str, recorded: ToolFinished | None) -> Tool:
        """The tool, with its recorded result in place of its work, and no pool to wait for."""
        if _is_script(tool):  # it touches nothing but through its calls, which come back here
            return tool

        async def answer(**_: Any) -> Any:
            if config := _agent_of(tool):
                child = log.child(call_id)
                child.agent = config.name
                await self.play(config, child)
            if recorded is None or self.record.difference:
                raise Paused
            return _returned(recorded.result)

        stand_in = copy.copy(tool)
        stand_in.function, stand_in.is_async = answer, True
        stand_in.policy = replace(tool.policy, pool=None, timeout=None)
        return stand_in


def _agent_of(tool: Tool) -> Config[Any] | None:
    """The agent behind `as_tool`, under any decorators."""
    function: Any = tool if tool.policy.nested else None
    while function is not None:
        for cell in function.__closure__ or () if inspect.isfunction(function) else ():
            if isinstance(cell.cell_contents, Config) and not hasattr(function, "__wrapped__"):
                return cell.cell_contents
        partial = isinstance(function, functools.partial)
        function = function.func if partial else getattr(function, "__wrapped__", None)
    return None


def _is_script(tool: Tool) -> bool:
    return tool.policy.nested and _agent_of(tool) is None


def _was_stuck(result: ToolResult, log: Log, job: Job) -> bool:
    """Whether it was skipped for a write that still ran, rather than for one that had failed."""
    failed = any(entry.result.is_error for entry in log.finished.values())
    return result.outcome == "skipped" and (bool(job.doubts) or not failed)


def _is_own_word(result: ToolResult) -> bool:
    """Whether the tool returned it or raised `ToolError`. A crash or timeout cannot be staged."""
    return result.outcome in ("ok", "error") and not result.notice


def _returned(result: ToolResult) -> Any:
    """What a tool must return, or raise, to get this result."""
    if result.is_error:
        raise ToolError(result.text)
    match result.content:
        case [Text()] if not result.notice:
            return result.value
        case [Media() as media]:
            return media
    return result


def _said(result: ToolResult) -> Json:
    media = [part.data or part.url for part in result.content if isinstance(part, Media)]
    value = result.value if result.is_json else text_of(result.content)
    return {"outcome": result.outcome, "result": value, **({"media": media} if media else {})}


def _is_same(recorded: Json, today: Json) -> bool:
    texts = (str(said["result"]) for said in (recorded, today))
    return recorded["outcome"] == today["outcome"] and applied_again(*texts)
