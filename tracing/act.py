"""A span for each tool call."""

import re
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from opentelemetry import context, trace
from opentelemetry.context import Context
from opentelemetry.trace import Span

from agentloop.core.effects import Hold, Job, Paused, WrappedExecutor
from agentloop.core.effects import Scope as CallScope
from agentloop.data.events import ToolFinished, Wait
from agentloop.data.messages import ToolCall
from agentloop.tracing import content
from agentloop.tracing.scope import Attributes, Scope, known, mark_error, nanoseconds

_ERRORS = ("error", "invalid", "timeout", "unknown")
_TOOL_NAME = re.compile(r"[\w.-]{1,128}")


@dataclass(frozen=True, slots=True)
class CallSpans:
    """Starts and ends the tool spans of one run."""

    scope: Scope
    run: Context
    """Named outright, since a read that starts early inherits the model call's context."""
    inside: dict[tuple[str, ...], Context] = field(default_factory=dict)
    """The context of each call that makes calls of its own, by the path of its log."""

    def of_agent(self, name: str) -> "CallSpans":
        """After a hand-off, spans have the name of the agent that took the conversation over."""
        if name in ("", self.scope.agent):
            return self
        return replace(self, scope=replace(self.scope, agent=name))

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
        return self.scope.start(f"execute_tool {name}", attributes | extra, parent, at)

    def end(
        self,
        span: Span,
        call: ToolCall,
        ending: ToolFinished | str,
        at: float | None = None,
    ) -> str | None:
        """End it with its answer, or with an outcome that has none. Gives its `error.type`."""
        result, outcome, raised = None, ending, ""
        if isinstance(ending, ToolFinished):
            result, outcome, raised = ending.result, ending.result.outcome, ending.error
            span.set_attribute("agentloop.attempts", ending.attempts)
        assert isinstance(outcome, str)
        span.set_attribute("agentloop.outcome", outcome)
        if self.scope.capture and span.is_recording():
            span.set_attributes(content.of_call(call, result))
        error_type = mark_error(span, raised or outcome) if outcome in _ERRORS else None
        span.end(nanoseconds(at))
        return error_type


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

    async def run(self, job: Job, hold: Hold, scope: CallScope) -> ToolFinished:
        plan, call, calls, path = job.plan, job.plan.call, self.calls, scope.log.path
        extra = waited(job.waits) | {"agentloop.tool.read_only": plan.read_only}
        inside = trace.set_span_in_context(span := calls.start(call, path, extra))
        if plan.nested:
            calls.inside[*path, call.id] = inside
        token, started = context.attach(inside), time.perf_counter()
        # As the log will have it, if the run stops under the call.
        ending: ToolFinished | str = "cancelled" if plan.read_only else "unknown"
        try:
            ending = await self.inner.run(job, hold, scope)
            return ending
        except Paused:
            ending = "paused"
            raise
        finally:
            error_type = calls.end(span, call, ending)
            if meters := calls.scope.meters:
                labels = {
                    "gen_ai.tool.name": call.name,
                    "gen_ai.tool.type": "function",
                    "gen_ai.agent.name": calls.scope.agent,
                    "error.type": error_type,
                }
                meters.tool.record(time.perf_counter() - started, known(labels))
            context.detach(token)
