"""The span of a run, and the spans within it that only its log knows of."""

import time
from collections.abc import Sequence
from dataclasses import replace

from opentelemetry import context, trace
from opentelemetry.context import Context
from opentelemetry.trace import Span

from agentloop.core.effects import Planner
from agentloop.core.log import Log
from agentloop.data import events
from agentloop.data.events import Entry, Wait
from agentloop.data.messages import ToolCall
from agentloop.runtime.planner import LocalPlanner
from agentloop.tools.executor import LocalExecutor
from agentloop.tracing import content
from agentloop.tracing.act import Calls, TracedExecutor, waited
from agentloop.tracing.hook import Trace
from agentloop.tracing.plan import TracedPlanner, traced_model
from agentloop.tracing.scope import (
    Scope,
    from_traceparent,
    known,
    mark_error,
    nanoseconds,
    to_traceparent,
)

Path = tuple[str, ...]


class Under(Trace):
    """Traces model and tool calls under a run's span, which is current while this is entered."""

    def __init__(self, scope: Scope, run: Context) -> None:
        self._scope, self._calls = scope, Calls(scope, run)

    def __enter__(self) -> Trace:
        self._token = context.attach(self._calls.run)
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        context.detach(self._token)

    def planner(self, planner: LocalPlanner) -> Planner:
        model = traced_model(planner.model, self._scope)
        return TracedPlanner(replace(planner, model=model), self._scope)

    def executor(self, executor: LocalExecutor) -> LocalExecutor:
        return TracedExecutor.of(executor, self._calls)


class RunTrace(Under):
    """One part of a run: from its start or a resume, to its end or a pause."""

    def __init__(self, scope: Scope, parent: Context | None = None, at: float | None = None):
        if scope.agent is None:
            self._span = scope.start("toolbox", {"agentloop.phase": "act"}, parent, at)
        else:
            attributes = {"gen_ai.operation.name": "invoke_agent"}
            self._span = scope.start(f"invoke_agent {scope.agent}", attributes, parent, at)
        super().__init__(scope, trace.set_span_in_context(self._span, parent))
        self._started = at or time.time()
        self._place: tuple[Sequence[Entry], int, Path] = ((), 0, ())

    def begin(self, log: Log, session: str | None) -> str:
        self._place = log.entries, len(log.entries), log.path
        if session:
            self._scope.session = session
            self._span.set_attribute("gen_ai.conversation.id", session)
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
        span, scope = self._span, self._scope
        own = [entry for entry in entries[first:] if entry.parent == path]
        error_type = None
        if ended := next((e for e in reversed(own) if isinstance(e, events.RunEnded)), None):
            span.set_attribute("agentloop.outcome", ended.status)
        is_idle = scope.agent is not None and not (own or error)  # a resume with nothing to do
        if is_idle:
            span.set_attribute("agentloop.outcome", "unchanged")
        elif error:
            span.set_attribute("agentloop.outcome", "failed")
            error_type = scope.fail(span, error)
        elif ended and ended.error:
            error_type = mark_error(span, ended.error)
        if span.is_recording():
            _describe(span, scope, own, entries[:first])
            _emit_logged(self._calls, entries, first, path)
        span.end(nanoseconds(at))
        if scope.meters and scope.agent is not None and not is_idle:
            labels = {"gen_ai.agent.name": scope.agent}
            seconds = (at or time.time()) - self._started
            scope.meters.run.record(seconds, known(labels | {"error.type": error_type}))
            scope.meters.model_calls.record(_count(own, events.Replied), labels)
            scope.meters.tool_calls.record(_count(own, events.ToolFinished), labels)


def _count(entries: Sequence[Entry], kind: type[Entry]) -> int:
    return sum(isinstance(entry, kind) for entry in entries)


def _describe(span: Span, scope: Scope, own: Sequence[Entry], before: Sequence[Entry]) -> None:
    start = next((entry for entry in own if isinstance(entry, events.RunStarted)), None)
    if start is None or scope.agent is None:
        return
    span.set_attributes({"agentloop.run.id": start.run_id, "agentloop.resumed": start.resumed})
    for entry in before if start.resumed else ():
        if isinstance(entry, events.RunStarted) and entry.run_id == start.run_id and entry.trace:
            span.add_link(trace.get_current_span(from_traceparent(entry.trace)).get_span_context())
    if scope.capture:
        span.set_attributes(content.of_input(start.messages[-1:]))
        if replies := [entry.message for entry in own if isinstance(entry, events.Replied)]:
            span.set_attributes(content.of_reply(replies[-1]))


def _emit_logged(calls: Calls, entries: Sequence[Entry], first: int, path: Path) -> None:
    """Emit a span for each observe phase, and for each call that did not reach its tool."""
    part = entries[first:]
    # A sub-agent's run sees to its own entries. A script's are ours.
    agents = {path} | {entry.parent for entry in part if isinstance(entry, events.RunStarted)}
    paths = {place for place in {entry.parent for entry in part} if _agent(place, agents) == path}
    ran: set[tuple[Path, str]] = set()
    asked: dict[tuple[Path, str], events.ApprovalAsked] = {}
    unrun: list[events.ToolFinished] = []
    answered: list[float] = []
    for entry in (entry for entry in part if entry.parent in paths):
        match entry:
            case events.ApprovalAsked():
                asked[entry.parent, entry.call.id] = entry
            case events.ToolStarted():
                ran.add((entry.parent, entry.call.id))
                asked.pop((entry.parent, entry.call.id), None)
            case events.ToolFinished():
                asked.pop((entry.parent, entry.result.call_id), None)
                if (entry.parent, entry.result.call_id) not in ran:
                    unrun.append(entry)
                if entry.parent == path:
                    answered.append(entry.at)
            case events.Observed() if entry.parent == path and calls.scope.agent is not None:
                attributes = {"agentloop.phase": "observe", "agentloop.truncated": len(entry.cuts)}
                since = min(max(answered, default=entry.at), entry.at)
                calls.scope.start("observe", attributes, calls.run, since).end(
                    nanoseconds(entry.at)
                )
                answered.clear()
    for entry in asked.values():
        span = calls.start(entry.call, entry.parent, {}, entry.at)
        calls.end(span, entry.call, "awaiting_approval", entry.at)
    if unrun:
        _emit_unrun(calls, unrun, entries)


def _agent(place: Path, agents: set[Path]) -> Path | None:
    """The innermost of the agents' paths that holds this one."""
    while place and place not in agents:
        place = place[:-1]
    return place if place in agents else None


def _emit_unrun(calls: Calls, unrun: list[events.ToolFinished], entries: Sequence[Entry]) -> None:
    proposed: dict[tuple[Path, str], ToolCall] = {}
    asked_at: dict[tuple[Path, str], float] = {}
    waits: dict[tuple[Path, str], list[Wait]] = {}
    for entry in entries:  # all of them, since a call may date from before a pause
        match entry:
            case events.Replied():
                proposed |= {(entry.parent, call.id): call for call in entry.message.tool_calls}
            case events.ApprovalAsked():
                proposed[entry.parent, entry.call.id] = entry.call
                asked_at[entry.parent, entry.call.id] = entry.at
            case events.Decided():
                key = entry.parent, entry.call_id
                waits[key] = [Wait("approval", entry.at - asked_at[key])]
    for finished in unrun:
        key = finished.parent, finished.result.call_id
        call = proposed.get(key) or ToolCall(finished.result.call_id, finished.result.name)
        span = calls.start(call, finished.parent, waited(waits.get(key, ())), finished.at)
        calls.end(span, call, finished, finished.at)
