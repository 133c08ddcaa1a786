"""Drives today's loop through one `Record`, and checks each decision that it takes."""

from collections.abc import Collection
from contextlib import AsyncExitStack
from dataclasses import dataclass, field, replace
from typing import Any, cast

from agentloop.core.log import Log
from agentloop.core.loop import Loop
from agentloop.data import events
from agentloop.data.errors import ConfigError, FormatError
from agentloop.data.messages import Json, ToolResult
from agentloop.models.protocol import Model
from agentloop.runtime import config as setup
from agentloop.runtime.run import describe
from agentloop.testing.differences import printable
from agentloop.testing.sessions.executor import ReplayExecutor
from agentloop.testing.sessions.planner import Over, ReplayPlanner, step_place
from agentloop.testing.sessions.record import Part, Path, Record, outcome_of
from agentloop.tools.context import Context
from agentloop.tools.definition import Tool


@dataclass(slots=True)
class ReplayRun:
    """One replay, which leaves its findings in `record`."""

    record: Record
    context: Context
    live: bool | Collection[str]
    output: Any = None
    cause: Exception | None = None
    """The error that today's agent ended with, if the recorded one did not."""
    _reached: set[Path] = field(default_factory=set)

    async def check(self, config: setup.Config[Any], log: Log) -> None:
        """Go on from a log that ends where the user started or resumed the run."""
        record = self.record
        log.listener = self._watch
        self.output = await self._play(config, log)
        for path in (*record.asked, *record.finished):
            hidden = any(path[:depth] in record.opaque for depth in range(1, len(path)))
            if path not in self._reached and not hidden:
                record.differs(record.place(path), "it is no longer reached")

    async def _play(self, config: setup.Config[Any], log: Log) -> Any:
        record, part = self.record, self.record.parts[log.path]
        if log.outer:
            log.agent = config.name
            log.add(replace(part.start))
        async with AsyncExitStack() as stack:
            executor = await self._set_up(config, log, stack)
            planner = ReplayPlanner(part, record, config._output)
            budget = config._budget and replace(config._budget, seconds=None)
            error = None
            try:
                await Loop(log, planner, executor, config.max_steps, budget, executor.serial).run()
            except Exception as raised:
                error = raised
        self._check_end(config, log, part, error)
        return planner.answer if log.answer else None

    async def _set_up(
        self, config: setup.Config[Any], log: Log, stack: AsyncExitStack
    ) -> ReplayExecutor:
        """Today's executor. Notes a difference if the model would be asked something else."""
        # Opening a toolset starts or calls its server.
        plain = [item for item in config._tools if isinstance(item, Tool)]
        closed = not self.live and len(plain) < len(config._tools)
        opened = replace(config, tools=plain, settings=None) if closed else config
        local = await setup.build_executor(opened, self.context, stack)
        instructions = await self._instructions(config, log.start)
        template = setup.build_planner(opened, cast(Model, None), instructions, local).template
        recorded, theirs = _asked(log.start.instructions, log.setup)
        today, _ = _asked(
            instructions, describe(opened, replace(template, settings=config._settings))
        )
        theirs = theirs if closed else {}
        today["tools"] = theirs | today["tools"]
        self.record.compare(
            step_place(log, log.steps + 1), "the model would be asked otherwise", recorded, today
        )
        return ReplayExecutor(
            local.tools,
            local.context,
            local.slots,
            serial=local.serial,
            record=self.record,
            live=self.live,
            around_live=local.middleware,
            unopened={*theirs, "read_result"} - local.tools.keys() if closed else (),
            play=self._play,
        )

    async def _instructions(self, config: setup.Config[Any], start: events.RunStarted) -> str:
        if start.resumed and callable(config.instructions):
            return start.instructions
        try:
            return await setup.resolve_instructions(config, self.context)
        except Exception as error:
            raise ConfigError(
                f"The instructions of {config.name} raised {error!r}. If they need deps, call "
                "replay(agent, session, deps=...)."
            ) from error

    def _watch(self, event: events.Event) -> None:
        record = self.record
        match event:
            case events.ApprovalAsked():
                self._reached.add(path := (*event.parent, event.call.id))
                if path not in record.asked and (path in record.finished or path in record.started):
                    record.differs(record.place(path, event.call), "it now needs approval")
            case events.ToolStarted():
                # A script reads the time from the entry of its start.
                at = record.started.get((*event.parent, event.call.id), event.at)
                object.__setattr__(event, "at", at)
            case events.ToolFinished() if event.result.outcome != "cancelled":
                self._reached.add(path := (*event.parent, event.result.call_id))
                self._check_refusal(path, event.result)
            case events.Observed() if record.observed[event.parent]:
                self._check_cuts(record.observed[event.parent].popleft(), event)

    def _check_refusal(self, path: Path, today: ToolResult) -> None:
        """Results come from the record, so this finds the calls that are no longer run."""
        record = self.record
        recorded = record.finished.get(path)
        if recorded and recorded.result.outcome != today.outcome:
            was = outcome_of(recorded.result)
        elif not recorded and path in record.asked:
            was = "waiting for approval"
        else:
            return
        record.differs(record.place(path), f"it was {was}, and is now {outcome_of(today)}")

    def _check_cuts(self, recorded: events.Observed, today: events.Observed) -> None:
        before, now = ({cut.call_id: len(cut.text) for cut in e.cuts} for e in (recorded, today))
        for call_id in before | now:
            if before.get(call_id) != now.get(call_id):
                sizes = (
                    f"{n[call_id]} characters" if call_id in n else "all" for n in (before, now)
                )
                what = "the model was shown {} of its result, and now {}".format(*sizes)
                self.record.differs(self.record.place((*today.parent, call_id)), what)

    def _check_end(
        self, config: setup.Config[Any], log: Log, part: Part, error: Exception | None
    ) -> None:
        record, place = self.record, step_place(log, log.steps + bool(error))
        failure = part.end.error if part.end else ""
        was = f"was {part.end.status}" if part.end else "was interrupted"
        was = f"failed with {printable(failure)}" if failure else was
        if isinstance(error, Over):
            if not part.interrupted or _is_limit(failure, config):
                record.differs(place, f"the run {was}, and now asks the model again")
        elif error:
            if type(error).__name__ != failure or part.steps:
                self.cause = None if record.difference else error
                what = f"the run went on and {was}, and now fails with {type(error).__name__}"
                record.differs(place, what, f"  {printable(str(error), 500)}")
        elif part.steps or (part.end and not part.interrupted and log.status != part.end.status):
            record.differs(place, f"the run went on and {was}, and now stops here, {log.status}")


def _is_limit(failure: str, config: setup.Config[Any]) -> bool:
    """Whether this failure comes from the agent's own limits, and so should happen again."""
    timed = config._budget and config._budget.seconds is not None
    return failure in ("MaxStepsError", "OutputError") or (failure == "BudgetError" and not timed)


def _asked(instructions: str, described: Any) -> tuple[Json, Json]:
    """What is compared, and the definitions of the tools that came from toolsets."""
    try:
        asked = {"instructions": instructions, **described, "tools": {**described["tools"]}}
        return asked, {name: asked["tools"][name] for name in asked.pop("from_toolsets", ())}
    except (TypeError, KeyError):
        raise FormatError("The session is damaged: it does not say what tools it had.") from None
