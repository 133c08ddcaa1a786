"""Answers the loop with a session's replies, through today's middleware and output type."""

from dataclasses import dataclass, replace

from agentloop.core.effects import Early
from agentloop.core.log import Log
from agentloop.errors import ContextOverflowError
from agentloop.events import Compacted, Replied
from agentloop.messages import AssistantMessage, Json
from agentloop.model import Emit, Request
from agentloop.planner import LocalPlanner
from agentloop.testing.differences import printable
from agentloop.testing.sessions.record import Part, Record, applied_again

_REFUSED_OUTPUT = "That answer is invalid"


class Over(BaseException):
    """The record has no more to play. No middleware should take it for a model's error."""


@dataclass(frozen=True, slots=True)
class RecordedModel:
    """Gives the next recorded reply, as it was before its output was validated."""

    part: Part
    name: str = "replay"
    window: int | None = None

    async def respond(self, request: Request, emit: Emit) -> AssistantMessage:
        step = self.part.steps[0] if self.part.steps else None
        if not isinstance(step, Replied):
            raise Over
        if step.message.problem.startswith(_REFUSED_OUTPUT):
            return replace(step.message, stop="end", problem="")
        return step.message


@dataclass(frozen=True, slots=True)
class ReplayPlanner:
    """A `Planner` that checks what `today` makes of each reply, and goes on with the record's."""

    today: LocalPlanner
    part: Part
    record: Record

    async def ask(self, log: Log, early: Early) -> AssistantMessage:
        steps = self.part.steps
        if self.record.difference:
            raise Over
        if steps and isinstance(steps[0], Compacted):
            raise ContextOverflowError("The session was compacted here.")
        reply = await self.today.ask(log, lambda _: None)
        if not steps:  # middleware answered by itself
            raise Over
        step = steps.popleft()
        assert isinstance(step, Replied)
        self._compare(step_place(log, log.steps + 1), step.message, reply)
        if self.record.difference:
            raise Over
        return step.message

    async def compact(self, log: Log, overflowed: bool) -> Compacted | None:
        steps = self.part.steps
        if not steps or not isinstance(entry := steps[0], Compacted):
            return None
        steps.popleft()
        return replace(entry)

    def _compare(self, place: str, recorded: AssistantMessage, today: AssistantMessage) -> None:
        before, after = _said(recorded), _said(today)
        if applied_again(recorded.text, today.text):
            after["text"] = recorded.text
        self.record.compare(place, "middleware changes the reply", before, after)
        if recorded.stop == today.stop:
            return
        if today.stop == "end":
            self.record.differs(place, "the answer was invalid, and is now accepted")
        else:
            problem = f"  {printable(today.problem, 500)}"
            self.record.differs(place, "the answer is no longer valid", problem)


def step_place(log: Log, step: int) -> str:
    """Names a model call for the user."""
    inside = f" of the sub-agent {log.agent} (call {printable('/'.join(log.path))})"
    return f"step {step}{inside if log.path else ''}"


def _said(reply: AssistantMessage) -> Json:
    return {"text": reply.text, "calls": [{call.name: call.arguments} for call in reply.tool_calls]}
