"""Traces a run whose calls are made in other processes, which know its span by a traceparent."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from opentelemetry import trace
from opentelemetry.sdk.trace import SpanProcessor, Tracer, sampling
from opentelemetry.sdk.trace.id_generator import IdGenerator

from agentloop.data.events import Entry, RunStarted
from agentloop.tracing.hook import UNTRACED, Trace, installed
from agentloop.tracing.runs import RunTrace, Under
from agentloop.tracing.scope import Scope, from_traceparent, to_traceparent


def reserve() -> tuple[str, str]:
    """The traceparents of a run's span that `emit_run` will emit, and of the current span."""
    providers = installed()
    if not providers[0]:
        return "", ""
    tracer = _altered(Scope.of(providers, None).tracer, span_processor=SpanProcessor())
    reserved = tracer.start_span("invoke_agent")
    reserved.end()
    return to_traceparent(reserved), to_traceparent(trace.get_current_span())


def under(traceparent: str, agent: str, session: str | None = None) -> Trace:
    """A context manager whose `planner` and `executor` trace calls under that run's span."""
    providers = installed()
    if not any(providers):
        return UNTRACED
    return Under(Scope.of(providers, agent, session), from_traceparent(traceparent))


def emit_run(
    entries: Sequence[Entry], agent: str, session: str | None = None, parent: str = ""
) -> None:
    """Emit the span of the log's last part, with the ids in its `RunStarted.trace`."""
    providers = installed()
    if not any(providers):
        return
    *_, (first, start) = (
        (index, entry)
        for index, entry in enumerate(entries)
        if isinstance(entry, RunStarted) and not entry.parent
    )
    scope = Scope.of(providers, agent, session)
    tracer = scope.tracer
    ids = trace.get_current_span(from_traceparent(start.trace)).get_span_context()
    if ids.is_valid:
        if not isinstance(tracer, Tracer):  # the reserved span was really emitted, so it is taken
            parent = start.trace
        sampler = sampling.ALWAYS_ON if ids.trace_flags.sampled else sampling.ALWAYS_OFF
        scope.tracer = _altered(tracer, id_generator=_Reserved(ids), sampler=sampler)
    run = RunTrace(scope, from_traceparent(parent), start.at)
    scope.tracer = tracer
    run.end(entries, first, at=entries[-1].at)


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
