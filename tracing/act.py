"""A span for each tool call."""

import re
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from opentelemetry import context, trace
from opentelemetry.context import Context
from opentelemetry.trace import Span

from agentloop.core.effects import Hold, Job, Paused, Scope, WrappedExecutor
from agentloop.data.events import ToolFinished, Wait
from agentloop.data.messages import ToolCall
from agentloop.tracing import content
from agentloop.tracing.telemetry import Attributes, Telemetry, known, mark_error, nanoseconds

_ERRORS = ("error", "invalid", "timeout", "unknown")
_TOOL_NAME = re.compile(r"[\w.-]{1,128}")


@dataclass(frozen=True, slots=True)
class CallSpans:
    """Starts and ends the tool spans of one run."""

    telemetry: Telemetry
    run: Context
    """Their parent. The current span will not do: for an early read, that is the model call."""
    inside: dict[tuple[str, ...], Context] = field(default_factory=dict)
    """The context of each call that makes calls of its own, by the path of its log."""

    def of_agent(self, name: str) -> "CallSpans":
        """After a hand-off, spans have the name of the agent that took the conversation over."""
        if name in ("", self.telemetry.agent):
            return self
        return replace(self, telemetry=replace(self.telemetry, agent=name))

    def start(
        self, call: ToolCall, path: tuple[str, ...], extra: Attributes, at: float | None = None
    ) -> Span:
        # The name of a tool that does not exist can be any text that the model wrote.
        name = call.name if _TOOL_NAME.fullmatch(call.name) else "_OTHER"
        attributes = {
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": name,
            "gen_ai.tool.call.id": call.id,
            "gen_ai.tool.type": "function",
            "agentloop.phase": "act",
        }
        parent = self.inside.get(path, self.run)
        return self.telemetry.start(f"execute_tool {name}", attributes | extra, parent, at)

    def end(
        self, span: Span, call: ToolCall, ending: ToolFinished | str, at: float | None = None
    ) -> str | None:
        """End it with its answer, or with an outcome that has none. Gives its `error.type`."""
        result, raised = None, ""
        if isinstance(ending, str):
            outcome = ending
        elif ending.question:
            outcome = "awaiting_answer"
        else:
            result, outcome, raised = ending.result, ending.result.outcome, ending.error
            span.set_attribute("agentloop.attempts", ending.attempts)
        span.set_attribute("agentloop.outcome", outcome)
        if self.telemetry.capture and span.is_recording():
            span.set_attributes(content.of_call(call, result))
        error_type = mark_error(span, raised or outcome) if outcome in _ERRORS else None
        span.end(nanoseconds(at))
        return error_type

    def measure(self, call: ToolCall, seconds: float, error_type: str | None) -> None:
        if meters := self.telemetry.meters:
            labels = {
                "gen_ai.tool.name": call.name,
                "gen_ai.tool.type": "function",
                "gen_ai.agent.name": self.telemetry.agent,
                "error.type": error_type,
            }
            meters.tool.record(seconds, known(labels))


def running(read_only: bool, waits: Sequence[Wait]) -> Attributes:
    return waited(waits) | {"agentloop.tool.read_only": read_only}


def waited(waits: Sequence[Wait]) -> Attributes:
    if not waits:
        return {}
    return {
        "agentloop.wait.seconds": sum(wait.seconds for wait in waits),
        "agentloop.wait.causes": [f"{wait.cause} {wait.on}".rstrip() for wait in waits],
        "agentloop.wait.durations": [float(wait.seconds) for wait in waits],
    }


@dataclass(frozen=True, slots=True)
class TracedExecutor(WrappedExecutor):
    """Puts each call that runs in a span."""

    calls: CallSpans

    async def run(self, job: Job, hold: Hold, scope: Scope) -> ToolFinished:
        plan, call, calls, path = job.plan, job.plan.call, self.calls, scope.log.path
        span = calls.start(call, path, running(plan.read_only, job.waits))
        inside = trace.set_span_in_context(span)
        if plan.nested:
            calls.inside[*path, call.id] = inside
        token, started = context.attach(inside), time.perf_counter()
        # The outcome that the log gives a call whose run is stopped meanwhile.
        ending: ToolFinished | str = "cancelled" if plan.read_only else "unknown"
        try:
            ending = await self.inner.run(job, hold, scope)
            return ending
        except Paused:
            ending = "paused"
            raise
        finally:
            calls.measure(call, time.perf_counter() - started, calls.end(span, call, ending))
            context.detach(token)
