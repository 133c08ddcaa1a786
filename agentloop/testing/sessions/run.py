"""Drives today's loop through one `RecordedPart`, and checks each decision that it takes."""

import os
from collections.abc import Collection, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass, field, replace
from typing import Any

from agentloop.core.effects import Step
from agentloop.core.limits import Limits
from agentloop.core.log import Inbox, Log
from agentloop.core.loop import Loop
from agentloop.core.state import State
from agentloop.data import events
from agentloop.data.errors import AgentError, ConfigError, FormatError
from agentloop.data.messages import Json, ToolResult
from agentloop.data.transcript import Path, RunPart
from agentloop.models.protocol import filled
from agentloop.runtime.bind import Binder, Binding, opened_on
from agentloop.runtime.spec import Spec
from agentloop.testing.differences import diff, printable, without
from agentloop.testing.scripted import ScriptedModel
from agentloop.testing.sessions.executor import ReplayExecutor
from agentloop.testing.sessions.planner import EndOfRecording, ReplayPlanner, step_place
from agentloop.testing.sessions.record import RecordedPart, awaited, outcome_of, was_interrupted
from agentloop.tools.context import Context
from agentloop.tools.definition import Tool, Toolset
from agentloop.tools.search import BUILTINS, LOWEST_LIMIT

NOT_ASKED = "A replay asks no model. To try one on this session, use `agentloop compare`."
_ACCEPT = (
    "Mask text that changes from run to run. If the change is meant, update an exported session "
    "with `agentloop replay --accept`."
)


class _NoModel(ScriptedModel):
    max_tools = LOWEST_LIMIT  # so that the agent can search, if it could on any provider


async def _unopened(toolset: Toolset) -> Sequence[Tool]:
    """Opening a toolset would start or call its server."""
    return ()


@dataclass(slots=True)
class ReplayRun:
    """One replay, which leaves its findings in `record`."""

    record: RecordedPart
    context: Context
    live: bool | Collection[str]
    output: Any = None
    cause: Exception | None = None
    """The error that today's agent ended with, if the recorded one did not."""
    _reached: set[Path] = field(default_factory=set)
    _inbox: Inbox = field(default_factory=Inbox)
    _runs: dict[Path, tuple[Limits, State]] = field(default_factory=dict)

    async def check(self, spec: Spec, log: Log) -> None:
        """Go on from a log that ends where the user started or resumed the run."""
        record = self.record
        log.attach(self._watch, self._inbox)
        if not log.state.calls:
            self._send()
        self.output = await self._play(spec, log)
        for path in record.calls:
            hidden = any(path[:depth] in record.opaque for depth in range(1, len(path)))
            decided = record.finished(path) or record.asked(path)
            if decided and path not in self._reached and not hidden:
                record.differs(record.place(path), "it is no longer reached")

    def _send(self) -> None:
        """Send the next step its messages. No turn is open, so they overtake nothing."""
        while self.record.sent[0]:
            self._inbox.put(self.record.sent[0].pop(0))

    def _callers(self, log: Log) -> list[tuple[Limits, State]]:
        """The runs around a sub-agent's, outermost first."""
        paths = (log.path[:depth] for depth in range(len(log.path)))
        return [self._runs[path] for path in paths if path in self._runs]

    def _limits(self, spec: Spec, log: Log) -> Limits:
        limits = spec.limits_inside(self._callers(log)) if log.path else spec.limits
        limits = replace(limits, budget=limits.budget and replace(limits.budget, seconds=None))
        self._runs[log.path] = limits, log.state
        return limits

    async def _play(self, spec: Spec, log: Log) -> Any:
        record, part = self.record, self.record.parts[log.path]
        if log.path:
            log.add(part.start)
        planner = ReplayPlanner(record.steps[log.path], record, part.start, log.state.is_last_step)
        compared: list[object] = []

        async def bind(log: Log) -> Step:
            if not log.state.calls:
                planner.catch_up(log)
            binding = await binder.bind(log)
            # It may have stopped between a hand-off and the step of the agent that took over.
            was_bound = planner.steps or binding.spec.name == log.state.configured.name
            if (was_bound or not log.state.handoff) and compared != [binding, log.state.configured]:
                compared[:] = binding, log.state.configured
                record.setups.setdefault(id(planner.configured_by), self._setup(spec, binding, log))
            planner.output = binding.spec.output
            return Step(log.state.configured, planner, self._executor(binding, log))

        async with AsyncExitStack() as stack:
            open_toolset = opened_on(stack) if self.live else _unopened
            binder = Binder(spec, self.context, open_toolset, only_model=_NoModel([]))
            binder.resumed, binder.describes = part.start.resumed, True
            try:
                await binder.bind(log)
            except AgentError:
                raise
            except Exception as raised:
                raise ConfigError(
                    f"The instructions of {spec.name} raised {raised!r}. If they need deps, call "
                    "replay(agent, session, deps=...)."
                ) from raised
            error = None
            try:
                await Loop(log, bind, self._limits(spec, log)).run()
            except FormatError:
                raise
            except Exception as raised:
                error = raised
        self._check_end(spec, log, part, error)
        return planner.answer if log.state.answer else None

    def _closed_tools(self, binding: Binding, log: Log) -> Json | None:
        """The recorded tools of the toolsets that this replay does not open, if there are any."""
        if self.live or all(isinstance(item, Tool) for item in binding.spec.tools):
            return None
        return _asked(log.state.configured)[1]

    def _setup(self, called: Spec, binding: Binding, log: Log) -> events.Configured:
        """Today's set-up. Notes a difference if another model, or anything else, would be asked."""
        record, then, now = self.record, log.state.configured, binding.configured
        if now.setup and (closed := self._closed_tools(binding, log)):
            added = {"tools": closed | now.setup["tools"], "from_toolsets": sorted(closed)}
            added |= filled(toolset_writes=(then.setup or {}).get("toolset_writes"))
            now = replace(now, setup=now.setup | added)
        place = step_place(log, log.state.steps + 1)
        ignored = {*record.ignored}
        if log.state.start.format == 1 and not binding.spec.tool_search:  # it was always off then
            ignored.add("tool_search")
        asked = (record.mask(without(_asked(each)[0], ignored)) for each in (then, now))
        if changed := diff(*asked):
            record.differs(place, "the request to the model has changed", f"{changed}\n{_ACCEPT}")
        model = "" if "model" in record.ignored else self._model_name(called, binding.spec, log)
        if model and (changed := diff({"model": then.model}, {"model": model})):
            record.differs(place, "the agent has another model", f"{changed}\n{NOT_ASKED}")
        return now

    def _model_name(self, called: Spec, spec: Spec, log: Log) -> str:
        """The model that the agent would ask today. Empty if nothing names one."""
        choice = spec.model or called.model
        if not choice and log.path:  # a sub-agent borrows its caller's
            return self._callers(log)[-1][1].configured.model
        choice = choice or os.environ.get("AGENTLOOP_MODEL", "").strip()
        if not choice or isinstance(choice, ScriptedModel):
            return ""
        try:
            return spec.resolve_model(choice).name
        except ConfigError:  # a replay needs neither its SDK nor its address
            return str(choice)

    def _executor(self, binding: Binding, log: Log) -> ReplayExecutor:
        closed, local = self._closed_tools(binding, log), binding.executor
        recorded = set() if closed is None else {*closed, "read_result", *BUILTINS}
        unopened = recorded - local.tools.keys()
        return ReplayExecutor(local, log, self.record, self.live, unopened, self._play)

    def _watch(self, event: events.Event) -> None:
        record = self.record
        if isinstance(event, events.Replied) and not event.parent:
            record.sent.popleft()
        if isinstance(event, events.Replied | events.Observed) and not self._runs[()][1].calls:
            self._send()
        match event:
            case events.ApprovalAsked() | events.AnswerAsked():
                self._reached.add(path := (*event.parent, event.call.id))
                ran = record.finished(path) or record.last(path, events.ToolStarted)
                if ran and not record.last(path, type(event)):
                    record.differs(record.place(path, event.call), f"it now needs {awaited(event)}")
            case events.ToolFinished() if event.result.outcome != "cancelled":
                self._reached.add(path := (*event.parent, event.result.call_id))
                self._check_refusal(path, event.result)
            case events.Observed() if record.parts[event.parent].observed:
                self._check_cuts(record.parts[event.parent].observed.pop(0), event)

    def _check_refusal(self, path: Path, today: ToolResult) -> None:
        """Results come from the record, so this finds the calls that are no longer run."""
        record = self.record
        recorded = record.finished(path)
        if recorded and recorded.result.outcome != today.outcome:
            was = outcome_of(recorded.result)
        elif not recorded and (asked := record.asked(path)):
            was = f"waiting for {awaited(asked)}"
        else:
            return
        record.differs(record.place(path), f"it was {was}, and is now {outcome_of(today)}")

    def _check_cuts(self, recorded: events.Observed, today: events.Observed) -> None:
        before, now = ({cut.call_id: len(cut.text) for cut in e.cuts} for e in (recorded, today))
        # A turn's results share their room, and redaction changes their sizes.
        resized = before != now and self.record.redacted_within(today.parent)
        for call_id in before | now:
            path = (*today.parent, call_id)
            if before.get(call_id) != now.get(call_id) and not resized:
                sizes = (
                    f"{n[call_id]} characters" if call_id in n else "all" for n in (before, now)
                )
                what = "the model was shown {} of its result, and now {}".format(*sizes)
                self.record.differs(self.record.place(path), what)

    def _check_end(self, spec: Spec, log: Log, part: RunPart, error: Exception | None) -> None:
        record, status = self.record, log.state.status
        place = step_place(log, log.state.steps + bool(error))
        failure, interrupted = part.end.error if part.end else "", was_interrupted(part)
        left = record.steps[log.path]
        unplayed = any(isinstance(each, events.Replied | events.Compacted) for each in left)
        was = f"was {part.end.status}" if part.end else "was interrupted"
        was = f"failed with {printable(failure)}" if failure else was
        if isinstance(error, EndOfRecording):
            if not interrupted or _is_limit(failure, spec):
                record.differs(place, f"the run {was}, and now asks the model again")
        elif error:
            stopped_first = interrupted and not failure
            if unplayed or not (stopped_first or type(error).__name__ == failure):
                self.cause = None if record.difference else error
                what = f"the run went on and {was}, and now fails with {type(error).__name__}"
                record.differs(place, what, f"  {printable(str(error), 500)}")
        elif unplayed or (part.end and not interrupted and status != part.end.status):
            record.differs(place, f"the run went on and {was}, and now stops here, {status}")


def _is_limit(failure: str, spec: Spec) -> bool:
    """Whether this failure comes from the agent's own limits, and so should happen again."""
    timed = spec.limits.budget and spec.limits.budget.seconds is not None
    own = ("MaxStepsError", "OutputError", "StuckError")
    return failure in own or (failure == "BudgetError" and not timed)


def _asked(configured: events.Configured) -> tuple[Json, Json]:
    """What is compared, and the definitions of the tools that came from toolsets."""
    setup: Any = configured.setup
    try:
        asked = {"instructions": configured.instructions, **setup, "tools": {**setup["tools"]}}
        asked.pop("toolset_writes", None)  # only a comparison reads it
        return asked, {name: asked["tools"][name] for name in asked.pop("from_toolsets", ())}
    except (TypeError, KeyError):
        raise FormatError("The session is damaged: it does not say what tools it had.") from None
