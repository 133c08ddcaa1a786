"""Answers the loop with a session's replies, and checks them against today's output type."""

from collections import deque
from dataclasses import dataclass
from typing import Any

from agentloop.core.effects import Early
from agentloop.core.log import Log
from agentloop.data.errors import ContextOverflowError, Overflow
from agentloop.data.events import Compacted, Configured, LimitReached, Replied, RunStarted
from agentloop.data.messages import Text
from agentloop.runtime.output import Output
from agentloop.runtime.planner import answer_text
from agentloop.testing.differences import is_redacted, printable
from agentloop.testing.sessions.record import RecordedPart
from agentloop.tools.parameters import Invalid


class EndOfRecording(Exception):
    """The record has no more replies, or a difference has been found."""


@dataclass(slots=True)
class ReplayPlanner:
    """A `Planner` that asks no model."""

    steps: deque[Any]
    record: RecordedPart
    configured_by: RunStarted | Configured
    """The recorded entry whose set-up is in force."""
    is_last_step: bool
    """The recorded run had reached a limit, and asked for its answer."""
    output: Output | None = None
    answer: Any = None

    def catch_up(self, log: Log) -> None:
        """Log the changes of agent or tools that came before the next reply."""
        while self.steps and isinstance(self.steps[0], Configured | LimitReached):
            if isinstance(entry := self.steps.popleft(), Configured):
                log.add(entry)
                self.configured_by = entry
            else:
                self.is_last_step = True

    async def ask(self, log: Log, early: Early) -> Replied:
        if self.record.difference or not self.steps:
            raise EndOfRecording
        if not isinstance(step := self.steps[0], Replied):
            raise ContextOverflowError("The session was compacted here.")
        if log.state.is_last_step != self.is_last_step:
            what = f"the run {'no longer' if self.is_last_step else 'now'} reaches its limit here"
            self.record.differs(step_place(log, log.state.steps + 1), what)
            raise EndOfRecording
        self.steps.popleft()
        reply, self.is_last_step = step.message, False
        # ReAct keeps the text of a reply that it cannot read as commentary.
        answered = any(isinstance(part, Text) and not part.commentary for part in reply.content)
        was_refused = reply.stop == "malformed" and answered and self.output is not None
        if (was_refused or reply.stop == "end") and not reply.tool_calls:
            if self.output and is_redacted(reply.text):  # today's type may refuse a placeholder
                self.answer = None
                return step
            place = step_place(log, log.state.steps + 1)
            self._check_answer(place, answer_text(reply), was_refused)
        return step

    async def compact(self, log: Log, overflowed: Overflow | None) -> Compacted | None:
        if not self.steps or not isinstance(entry := self.steps[0], Compacted):
            return None
        self.steps.popleft()
        return entry

    def _check_answer(self, place: str, text: str, was_refused: bool) -> None:
        try:
            self.answer = self.output.parse(text) if self.output else text
        except Invalid as error:
            if not was_refused:
                problem = f"  {printable(str(error), 500)}"
                self.record.differs(place, "the answer is no longer valid", problem)
        else:
            if was_refused:
                self.record.differs(place, "the answer was invalid, and is now accepted")


def step_place(log: Log, step: int) -> str:
    """Names a model call for the user."""
    inside = f" of the sub-agent {log.state.start.agent} (call {printable('/'.join(log.path))})"
    return f"step {step}{inside if log.path else ''}"
