"""Drives today's loop through one recorded run, and checks each decision that it takes."""

from collections.abc import Callable
from contextlib import AsyncExitStack
from dataclasses import dataclass, field, replace
from typing import Any

from agentloop import config as setup
from agentloop import events
from agentloop.context import Context
from agentloop.core.log import Log
from agentloop.core.loop import Loop
from agentloop.messages import Json, ToolCall, ToolResult, text_of
from agentloop.planner import LocalPlanner
from agentloop.run import describe
from agentloop.testing.differences import printable
from agentloop.testing.sessions.executor import ReplayExecutor
from agentloop.testing.sessions.planner import Over, RecordedModel, ReplayPlanner, step_place
from agentloop.testing.sessions.record import Part, Path, Record, call_place, outcome_of
from agentloop.tools.definition import Tool


@dataclass(slots=True)
class ReplayRun:
    """The replay of `record`, on from a `log` that holds all the runs before it."""

    record: Record
    log: Log
    context: Context
    is_live: Callable[[Tool], bool]
    cause: Exception | None = None
    """The error that today's agent ended with, if the recorded one did not."""
    _asked: set[Path] = field(default_factory=set)
    _turns: dict[Path, list[ToolResult]] = field(default_factory=dict)

    async def check(self, config: setup.Config[Any]) -> LocalPlanner | None:
        """Leave the findings in the record. Returns the planner, which holds a typed answer."""
        self.log.listener = self._watch
        return await self._play(config, self.log)

    async def _play(self, config: setup.Config[Any], log: Log) -> LocalPlanner | None:
        planner, parts = None, self.record.parts[log.path]
        while parts and not self.record.difference:
            async with AsyncExitStack() as stack:
                planner = await self._play_part(config, log, parts.popleft(), stack)
        return planner

    async def _play_part(
        self, config: setup.Config[Any], log: Log, part: Part, stack: AsyncExitStack
    ) -> LocalPlanner:
        record, start = self.record, part.start
        local = await setup.build_executor(config, self.context, stack)
        executor = ReplayExecutor(
            *(local.tools, local.context, local.slots, local.middleware, local.serial),
            record=record,
            is_live=self.is_live,
            play=self._play,
        )
        instructions = start.instructions
        if not (start.resumed and callable(config.instructions)):
            instructions = await setup.resolve_instructions(config, self.context)
        planner = setup.build_planner(config, RecordedModel(part), instructions, executor)

        self._begin(log, start)
        record.compare(
            step_place(log, log.steps + 1),
            "the model would be asked something else",
            _asked(start.instructions, log.setup),
            _asked(instructions, describe(planner.template)),
        )
        if record.difference:
            return planner
        budget = config._budget and replace(config._budget, seconds=None)
        replayer = ReplayPlanner(planner, part, record)
        error: Over | Exception | None = None
        try:
            await Loop(log, replayer, executor, config.max_steps, budget, executor.serial).run()
        except (Over, Exception) as raised:
            error = raised
        self._check_end(config, log, part, error)
        return planner

    def _begin(self, log: Log, start: events.RunStarted) -> None:
        log.add(replace(start))
        for decided in () if log.outer else self.record.decisions:
            inner = log
            for call_id in decided.parent:
                inner = inner.child(call_id)
            inner.add(replace(decided))

    def _watch(self, event: events.Event) -> None:
        record = self.record
        match event:
            case events.ApprovalAsked():
                path = (*event.parent, event.call.id)
                self._asked.add(path)
                if path not in record.asked and (path in record.finished or path in record.calls):
                    record.differs(call_place(path, event.call), "it now needs approval")
            case events.ToolFinished() if event.result.outcome != "cancelled":
                self._check_refusal((*event.parent, event.result.call_id), event)
            case events.Observed():
                self._check_cuts(event)

    def _check_refusal(self, path: Path, today: events.ToolFinished) -> None:
        """Results come from the record, so this finds the calls that are no longer run."""
        record, result = self.record, today.result
        self._turns.setdefault(today.parent, []).append(result)
        recorded = record.finished.get(path)
        if recorded and recorded.result.outcome == result.outcome:
            return
        if recorded or (path in record.asked and result.outcome != "unknown"):
            was = outcome_of(recorded.result) if recorded else "waiting for approval"
            record.differs(self._place(path, result), f"it was {was}, and is now {outcome_of(result)}")

    def _check_cuts(self, observed: events.Observed) -> None:
        """Compare how much of each result the model is shown, if it went on to read them."""
        record, now = self.record, {cut.call_id: cut.text for cut in observed.cuts}
        for result in self._turns.pop(observed.parent, ()):
            path, whole = (*observed.parent, result.call_id), text_of(result.content)
            sizes = len(record.shown.get(path, whole)), len(now.get(result.call_id, whole))
            if path in record.observed and sizes[0] != sizes[1]:
                what = "the model was shown {} characters of its result, and now {}"
                record.differs(self._place(path, result), what.format(*sizes))

    def _place(self, path: Path, result: ToolResult) -> str:
        return call_place(path, self.record.calls.get(path) or ToolCall(path[-1], result.name))

    def _check_end(
        self, config: setup.Config[Any], log: Log, part: Part, error: Over | Exception | None
    ) -> None:
        record, place = self.record, step_place(log, log.steps + bool(error))
        was = "was interrupted" if part.end is None else f"was {part.end.status}"
        failure = part.end.error if part.end else ""
        was = f"failed with {failure}" if failure else was
        if isinstance(error, Exception) and type(error).__name__ != failure:
            self.cause = self.cause or error
            what = f"the run {was}, and now fails with {type(error).__name__}"
            record.differs(place, what, f"  {printable(str(error), 500)}")
        for path, call in record.asked.items():
            if path[: len(log.path)] == log.path and path not in self._asked:
                record.differs(call_place(path, call), "it no longer needs approval")
        if isinstance(error, Over):
            if not part.interrupted or _is_limit(failure, config):
                record.differs(place, f"the run {was}, and now asks the model again")
        elif part.steps or (part.end and not part.interrupted and log.status != part.end.status):
            record.differs(place, f"the run went on and {was}, and now stops here, {log.status}")


def _is_limit(failure: str, config: setup.Config[Any]) -> bool:
    """Whether this failure comes from the agent's own limits, and so should happen again."""
    timed = config._budget and config._budget.seconds is not None
    return failure in ("MaxStepsError", "OutputError") or (failure == "BudgetError" and not timed)


def _asked(instructions: str, described: Any) -> Json:
    described = dict(described or {})
    tools = {tool["name"]: tool for tool in described.get("tools", ())}
    return {"instructions": instructions, **described, "tools": tools}
