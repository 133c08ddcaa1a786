"""The span of a run, and the spans within it that only its log knows of."""

import time
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Sequence
from dataclasses import replace

from opentelemetry import context, trace
from opentelemetry.context import Context
from opentelemetry.trace import Span

from agentloop.core.effects import Executor, Job, Step
from agentloop.core.log import Log
from agentloop.data import events, transcript
from agentloop.data.events import Entry
from agentloop.data.transcript import Path, Run, RunPart
from agentloop.runtime.bind import Binding
from agentloop.tracing import content
from agentloop.tracing.act import CallSpans, TracedExecutor, waited
from agentloop.tracing.hook import Trace
from agentloop.tracing.plan import TracedPlanner, traced_model
from agentloop.tracing.telemetry import (
    Telemetry,
    from_traceparent,
    known,
    mark_error,
    nanoseconds,
    to_traceparent,
)


class CallsTrace(Trace):
    """Traces model and tool calls under a run's span, which is current while this is entered."""

    def __init__(self, telemetry: Telemetry, run: Context) -> None:
        self._telemetry, self.calls = telemetry, CallSpans(telemetry, run)

    def __enter__(self) -> Trace:
        self._token = context.attach(self.calls.run)
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        context.detach(self._token)

    def step(self, binding: Binding) -> Step:
        calls = self.calls.of_agent(binding.spec.name)
        model = traced_model(binding.planner.model, calls.telemetry)
        planner = TracedPlanner(replace(binding.planner, model=model), calls.telemetry)
        return Step(binding.configured, planner, TracedExecutor(binding.executor, calls))

    def executor(self, executor: Executor) -> Executor:
        return TracedExecutor(executor, self.calls)

    def refused(self, job: Job, answer: events.ToolFinished) -> None:
        call = job.plan.call
        self.calls.end(self.calls.start(call, (), waited(job.waits)), call, answer)


class RunTrace(CallsTrace):
    """One part of a run: from its start or a resume, to its end or a pause."""

    def __init__(
        self, telemetry: Telemetry, parent: Context | None = None, at: float | None = None
    ):
        if telemetry.agent is None:
            self._span = telemetry.start("toolbox", {"agentloop.phase": "act"}, parent, at)
        else:
            attributes = {"gen_ai.operation.name": "invoke_agent"}
            self._span = telemetry.start(f"invoke_agent {telemetry.agent}", attributes, parent, at)
        super().__init__(telemetry, trace.set_span_in_context(self._span, parent))
        self._started = at or time.time()
        self._place: tuple[Sequence[Entry], int, Path] = ((), 0, ())

    def begin(self, log: Log, session: str | None) -> str:
        self._place = log.entries, len(log.entries), log.path
        if session:
            self._telemetry.session = session
            self._span.set_attribute("gen_ai.conversation.id", self._telemetry.conversation or "")
        return to_traceparent(self._span) if self._span.is_recording() else ""

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        try:
            self.end(*self._place, error)
        finally:
            super().__exit__(kind, error, traceback)

    def end(
        self,
        entries: Sequence[Entry],
        first: int,
        path: Path = (),
        error: BaseException | None = None,
        at: float | None = None,
    ) -> None:
        """End the span. Its part of the log is the entries at `path` from index `first` on."""
        span, telemetry = self._span, self._telemetry
        own = [entry for entry in entries[first:] if entry.parent == path]
        error_type = None
        if ended := next((e for e in reversed(own) if isinstance(e, events.RunEnded)), None):
            span.set_attribute("agentloop.outcome", ended.status)
        is_idle = telemetry.agent is not None and not (own or error)  # a resume with nothing to do
        if is_idle:
            span.set_attribute("agentloop.outcome", "unchanged")
        elif error:
            span.set_attribute("agentloop.outcome", "failed")
            error_type = telemetry.fail(span, error)
        elif ended and ended.error:
            error_type = mark_error(span, ended.error)
        if span.is_recording():
            self._emit_logged(entries, first, path)
        span.end(nanoseconds(at))
        if telemetry.meters and telemetry.agent is not None and not is_idle:
            labels = {"gen_ai.agent.name": telemetry.agent}
            seconds = (at or time.time()) - self._started
            telemetry.meters.run.record(seconds, known(labels | {"error.type": error_type}))
            kinds = [type(entry) for entry in own]
            telemetry.meters.model_calls.record(kinds.count(events.Replied), labels)
            telemetry.meters.tool_calls.record(kinds.count(events.ToolFinished), labels)

    def _emit_logged(self, entries: Sequence[Entry], first: int, path: Path) -> None:
        new = set(map(id, entries[first:]))
        for run in runs_since(entries, first, path):
            # A new prompt first closes the calls that the part before it left open.
            for part in run.parts[-2:]:
                _emit_unrun(self.calls, part, lambda entry: id(entry) in new)
            if id(run.parts[-1].start) in new and self._telemetry.agent is not None:
                _describe(self._span, self._telemetry, run)
                _emit_observed(self.calls, run.parts[-1])


def runs_since(entries: Sequence[Entry], first: int, path: Path) -> list[Run]:
    """The runs at `path` that the entries from index `first` on belong to."""
    own: list[Entry] = []
    for index in reversed(range(len(entries))):
        if (entry := entries[index]).parent[: len(path)] == path:
            own.append(entry)
            is_start = isinstance(entry, events.RunStarted) and not entry.resumed
            if is_start and entry.parent == path and index <= first:
                break
    return transcript.read(reversed(own))


def _describe(span: Span, telemetry: Telemetry, run: Run) -> None:
    *earlier, part = run.parts
    start = part.start
    span.set_attributes({"agentloop.run.id": start.run_id, "agentloop.resumed": start.resumed})
    happened = [step.entry for step in part.steps]
    if earlier and (pause := earlier[-1].end):  # messages that were sent to the paused session
        happened[:0] = [step.entry for step in earlier[-1].steps if step.entry.at > pause.at]
    for entry in happened:
        if isinstance(entry, events.HandedOff):
            span.add_event("agentloop.handoff", {"agentloop.to": entry.to}, nanoseconds(entry.at))
        elif isinstance(entry, events.Received | events.CutShort | events.LimitReached):
            span.add_event(f"agentloop.{entry.type}", None, nanoseconds(entry.at))
    for traceparent in filter(None, (each.start.trace for each in earlier)):
        span.add_link(trace.get_current_span(from_traceparent(traceparent)).get_span_context())
    if telemetry.capture:
        span.set_attributes(content.of_input(start.messages[-1:]))
        if replies := [entry.message for entry in happened if isinstance(entry, events.Replied)]:
            span.set_attributes(content.of_reply(replies[-1]))


def by_time(calls: CallSpans, part: RunPart) -> Callable[[float], CallSpans]:
    """Gives the calls of the agent that had the conversation at a time."""
    changes = [step.entry for step in part.steps if isinstance(step.entry, events.Configured)]
    names, times = [part.start.name, *(e.name for e in changes)], [e.at for e in changes]
    return lambda at: calls.of_agent(names[bisect_left(times, at)])


def _emit_observed(calls: CallSpans, part: RunPart) -> None:
    """Each observe phase lasts from its turn's last result."""
    ends = sorted(end.at for call in part.calls for end in call.every(events.ToolFinished))
    calls_at = by_time(calls, part)
    for entry in part.observed:
        attributes = {"agentloop.phase": "observe", "agentloop.truncated": len(entry.cuts)}
        since = ends[index - 1] if (index := bisect_right(ends, entry.at)) else entry.at
        telemetry = calls_at(entry.at).telemetry
        telemetry.start("observe", attributes, calls.run, since).end(nanoseconds(entry.at))


def _emit_unrun(calls: CallSpans, part: RunPart, is_new: Callable[[Entry], bool]) -> None:
    """Emit a span for each call that did not reach its tool."""
    for subagent in part.subagents.values():
        if not is_new(subagent.start):  # one that ran has emitted its own
            _emit_unrun(calls, subagent, is_new)
    calls_at = by_time(calls, part)
    for call in part.calls:
        last, path = call.during(part).history[-1][1], call.path[:-1]
        if not is_new(last) or any(map(is_new, call.every(events.ToolStarted))):
            continue
        if isinstance(last, transcript.Asked | events.ToolFinished):
            waits = waited(call.decision_waits)
            span = calls_at(last.at).start(call.approved, path, waits, last.at)
            kind = "answer" if isinstance(last, events.AnswerAsked) else "approval"
            ending = last if isinstance(last, events.ToolFinished) else f"awaiting_{kind}"
            calls.end(span, call.approved, ending, last.at)
