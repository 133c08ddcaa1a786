"""Traces a run whose calls are made in other processes, which know its span by a traceparent.

No process sees the whole of the run, or of a sub-agent or script in it. So their spans' ids are
chosen first, for the calls inside to name as their parent, and the spans are emitted from the log.
"""

import copy
import hashlib
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.sdk.trace import SpanProcessor, Tracer, sampling
from opentelemetry.sdk.trace.id_generator import IdGenerator

from agentloop.data.events import Entry, ToolFinished, ToolStarted
from agentloop.data.jsontext import dumps
from agentloop.data.transcript import Path, RunPart
from agentloop.tracing.act import running
from agentloop.tracing.hook import UNTRACED, Trace, installed
from agentloop.tracing.runs import CallsTrace, RunTrace, by_time, runs_since
from agentloop.tracing.telemetry import Telemetry, from_traceparent, to_traceparent


def current_span() -> str:
    """The traceparent of the current span, or "" if there is none."""
    return to_traceparent(trace.get_current_span())


def reserve(parent: str) -> str:
    """The traceparent of a run's span that `emit_run` will emit."""
    if not installed()[0]:
        return ""
    tracer = _altered(Telemetry.of(None).tracer, span_processor=SpanProcessor())
    reserved = tracer.start_span("invoke_agent", from_traceparent(parent))
    reserved.end()
    return to_traceparent(reserved)


def around(run: str, path: Path) -> str:
    """From a run's traceparent, that of the sub-agent's run or the script at a path in it."""
    if not (run and path and isinstance(Telemetry.of(None).tracer, Tracer)):
        return run
    version, trace_id, span_id, flags = run.split("-")
    return f"{version}-{trace_id}-{hashlib.sha256(dumps([span_id, path])).hexdigest()[:16]}-{flags}"


def under(traceparent: str, agent: str, session: str | None = None) -> Trace:
    """A context manager that traces model and tool calls under that span."""
    if not any(installed()):
        return UNTRACED
    return CallsTrace(Telemetry.of(agent, session), from_traceparent(traceparent))


def emit_run(
    entries: Sequence[Entry],
    agent: str,
    session: str | None = None,
    parent: str = "",
    untraced: Collection[Path] = (),
) -> None:
    """Emit the spans of the log's last part. `untraced` are the calls that started with no span."""
    within: dict[Path, list[Entry]] = defaultdict(list)
    for entry in entries:
        for depth in range(len(entry.parent) + 1):
            within[entry.parent[:depth]].append(entry)
    outermost = runs_since(entries, len(entries), ())[-1].parts[-1]

    def emit(part: RunPart, name: str, parent: Context) -> None:
        telemetry, start = Telemetry.of(name, session), part.start
        if start.trace and not (start.parent or isinstance(telemetry.tracer, Tracer)):
            parent = from_traceparent(start.trace)  # that tracer really emitted the reserved span
        with _with_ids(telemetry, start.trace):
            run = RunTrace(telemetry, parent, start.at)
        calls_at = by_time(run.calls, part)
        for call in (each.during(part) for each in part.calls if each.path in untraced):
            if not (starts := call.every(ToolStarted)):
                continue
            started, finished = starts[0], call.last(ToolFinished)
            calls, subagent = calls_at(started.at), part.subagents.get(call.path)
            ids = "" if subagent else around(outermost.start.trace, call.path)
            with _with_ids(calls.telemetry, ids):
                attributes = running(started.read_only, started.waits)
                span = calls.start(call.approved, call.path[:-1], attributes, started.at)
            inside = calls.inside[call.path] = trace.set_span_in_context(span)
            if subagent:
                emit(subagent, subagent.start.agent, inside)
            ended = finished.at if finished else part.last_at
            error_type = calls.end(span, call.approved, finished or "paused", ended)
            calls.measure(call.approved, ended - started.at, error_type)
        own = within[start.parent]
        first = next(index for index, entry in enumerate(own) if entry is start)
        run.end(own, first, start.parent, at=part.last_at)

    emit(outermost, agent, from_traceparent(parent))


@contextmanager
def _with_ids(telemetry: Telemetry, traceparent: str) -> Iterator[None]:
    """Give the span that is started inside the ids and the sampling decision of a traceparent."""
    tracer, ids = telemetry.tracer, trace.get_current_span(from_traceparent(traceparent))
    if (reserved := ids.get_span_context()).is_valid:
        sampler = sampling.ALWAYS_ON if reserved.trace_flags.sampled else sampling.ALWAYS_OFF
        telemetry.tracer = _altered(tracer, id_generator=_Reserved(reserved), sampler=sampler)
    yield
    telemetry.tracer = tracer


def _altered(tracer: trace.Tracer, **parts: Any) -> trace.Tracer:
    """The API cannot choose a span's ids, but a copy of the SDK's own tracer can."""
    if not isinstance(tracer, Tracer):
        return tracer
    tracer = copy.copy(tracer)
    vars(tracer).update(parts)
    return tracer


@dataclass(frozen=True)
class _Reserved(IdGenerator):
    ids: trace.SpanContext

    def generate_span_id(self) -> int:
        return self.ids.span_id

    def generate_trace_id(self) -> int:
        return self.ids.trace_id
