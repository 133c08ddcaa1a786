"""A span for each tool call."""

import re
import time
from collections.abc import Sequence
from contextvars import Token
from dataclasses import dataclass, field, fields
from typing import Any, cast

from opentelemetry import context, trace
from opentelemetry.context import Context
from opentelemetry.trace import Span

from agentloop.core.effects import Begin, Job
from agentloop.core.log import Log
from agentloop.data.events import ToolFinished, Wait
from agentloop.data.messages import ToolCall
from agentloop.tools.executor import LocalExecutor
from agentloop.tracing import content
from agentloop.tracing.scope import Attributes, Scope, known, mark_error, nanoseconds

_ERRORS = ("error", "invalid", "timeout", "unknown")
_RAISED = context.create_key("agentloop.raised")
_TOOL_NAME = re.compile(r"[\w.-]{1,128}")


@dataclass(frozen=True, slots=True)
class Calls:
    """Starts and ends the tool spans of one run."""

    scope: Scope
    run: Context
    """Named outright, since a read that starts early inherits the model call's context."""
    inside: dict[tuple[str, ...], Context] = field(default_factory=dict)
    """The context of each call that makes calls of its own, by the path of its log."""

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
        raised: str = "",
    ) -> str | None:
        """End it with its answer, or with an outcome that has none. Gives its `error.type`."""
        result, outcome = None, ending
        if isinstance(ending, ToolFinished):
            result, outcome = ending.result, ending.result.outcome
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
class TracedExecutor(LocalExecutor):
    """A subclass, so that the executors that it hands to scripts are traced too."""

    calls: Calls = field(kw_only=True)

    @classmethod
    def of(cls, executor: LocalExecutor, calls: Calls) -> "TracedExecutor":
        given = {item.name: getattr(executor, item.name) for item in fields(executor) if item.init}
        return cls(**given, calls=calls)

    async def run(self, log: Log, job: Job, begin: Begin) -> ToolFinished | None:
        plan, call, calls = job.plan, job.plan.call, self.calls
        running: list[tuple[Span, Token[Context], float]] = []
        raised: list[str] = []

        async def begin_span(queued: Sequence[Wait]) -> None:
            extra = waited((*job.waits, *queued)) | {"agentloop.tool.read_only": plan.read_only}
            span = calls.start(call, log.path, extra)
            inside = trace.set_span_in_context(span)
            if plan.nested:
                calls.inside[*log.path, call.id] = inside
            token = context.attach(context.set_value(_RAISED, raised, inside))
            running.append((span, token, time.perf_counter()))
            await begin(queued)

        # As the log will have it, if the run stops under the call.
        ending: ToolFinished | str = "cancelled" if plan.read_only else "unknown"
        try:
            finished = await LocalExecutor.run(self, log, job, begin_span)
            ending = finished or "paused"
            return finished
        finally:
            for span, token, started in running:
                error_type = calls.end(span, call, ending, raised="".join(raised))
                if meters := calls.scope.meters:
                    labels = {
                        "gen_ai.tool.name": call.name,
                        "gen_ai.tool.type": "function",
                        "gen_ai.agent.name": calls.scope.agent,
                        "error.type": error_type,
                    }
                    meters.tool.record(time.perf_counter() - started, known(labels))
                context.detach(token)

    async def _call(self, *arguments: Any) -> Any:
        """Note the type of what the tool raises, since its result does not keep that."""
        raised = cast(list[str], context.get_value(_RAISED))
        try:
            return await LocalExecutor._call(self, *arguments)
        except (Exception, SystemExit) as error:
            raised.append(type(error).__name__)
            raise
