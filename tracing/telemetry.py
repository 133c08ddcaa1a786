"""What the spans of one run share: where they go, whose they are, and what they may hold."""

import functools
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from opentelemetry import context, trace
from opentelemetry.context import Context
from opentelemetry.trace import Span, SpanKind, StatusCode, Tracer
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from agentloop.data.errors import AgentError
from agentloop.data.jsontext import mend
from agentloop.tracing.hook import installed
from agentloop.tracing.meters import Meters

Attributes = dict[str, Any]

_CAPTURE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
_WEB_OWNER = re.compile(r"^web/[^/]+/")
_W3C = TraceContextTextMapPropagator()


@dataclass(slots=True)
class Telemetry:
    """Starts the spans of one run."""

    tracer: Tracer
    meters: Meters | None
    capture: bool
    """The user has opted in to prompts, arguments and results in spans."""
    agent: str | None
    session: str | None = None

    @classmethod
    def of(cls, agent: str | None, session: str | None = None) -> "Telemetry":
        capture = os.environ.get(_CAPTURE, "").strip().upper()
        opted_in = capture in ("TRUE", "SPAN_ONLY", "SPAN_AND_EVENT")
        return cls(*_instruments(*installed()), opted_in, agent, session)

    @property
    def conversation(self) -> str | None:
        """The session's name. A web app's has its signed-in user in it, who is content."""
        if self.capture or not self.session:
            return self.session
        return _WEB_OWNER.sub("web/*/", self.session)

    def start(
        self,
        name: str,
        attributes: Attributes,
        parent: Context | None = None,
        at: float | None = None,
        kind: SpanKind = SpanKind.INTERNAL,
    ) -> Span:
        """A span under `parent` or the current span, from Unix time `at` or from now."""
        whose = {"gen_ai.agent.name": self.agent, "gen_ai.conversation.id": self.conversation}
        return self.tracer.start_span(
            name, parent, kind, known(attributes | whose), start_time=nanoseconds(at)
        )

    @contextmanager
    def current(self, span: Span) -> Iterator[Span]:
        """Make the span current, and then end it. The SDK's way would export exceptions' text."""
        token = context.attach(trace.set_span_in_context(span))
        try:
            yield span
        except BaseException as error:
            self.fail(span, error)
            raise
        finally:
            span.end()
            context.detach(token)

    def fail(self, span: Span, error: BaseException) -> str | None:
        """Mark the span, and give its `error.type`. Being cancelled is no error."""
        if not isinstance(error, Exception):
            span.set_attribute("agentloop.outcome", "cancelled")
            return None
        # Only our own messages have been scrubbed of credentials.
        text = mend(str(error)) if self.capture and isinstance(error, AgentError) else None
        return mark_error(span, type(error).__name__, text)


@functools.lru_cache(maxsize=1)
def _instruments(tracers: Any, meters: Any) -> tuple[Tracer, Meters | None]:
    tracer = tracers.get_tracer("agentloop") if tracers else trace.NoOpTracer()
    return tracer, Meters(meters.get_meter("agentloop")) if meters else None


def mark_error(span: Span, error_type: str, text: str | None = None) -> str:
    span.set_attribute("error.type", error_type)
    span.set_status(StatusCode.ERROR, text)
    return error_type


def known(attributes: Attributes) -> Attributes:
    return {name: value for name, value in attributes.items() if value is not None}


def nanoseconds(at: float | None) -> int | None:
    return None if at is None else int(at * 1e9)


def to_traceparent(span: Span) -> str:
    carrier: dict[str, str] = {}
    _W3C.inject(carrier, trace.set_span_in_context(span))
    return carrier.get("traceparent", "")


def from_traceparent(traceparent: str) -> Context:
    """A context that holds that span, or no span if the text names none."""
    return _W3C.extract({"traceparent": traceparent})
