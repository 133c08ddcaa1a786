"""What a run gives back."""

import copy
from dataclasses import dataclass, field, replace
from typing import Any, Generic, Literal

from typing_extensions import TypeVar

from agentloop.core.answers import history
from agentloop.core.log import Log
from agentloop.data.errors import PauseError
from agentloop.data.events import ApprovalAsked, Question
from agentloop.data.messages import Message, ToolCall
from agentloop.data.usage import Usage
from agentloop.runtime.decisions import pending
from agentloop.runtime.pause import Pause, position_of

OutputT = TypeVar("OutputT", default=str)


@dataclass(frozen=True, slots=True)
class PendingCall(ToolCall):
    """A call that waits for a decision. Inside a sub-agent or script, its `id` is a path."""

    kind: Literal["approval", "external"] = "approval"
    repeat: bool = False
    """It waits because an identical call may already have taken effect."""
    question: Question | None = None
    """What it asks, if it has begun to run. Its `Answer` is then to this, and is not its result."""


def pending_calls(log: Log) -> list[PendingCall]:
    """Copies, so that what runs is what was shown, whatever is done to them."""
    calls = []
    for call_id, (_, known) in pending(log).items():
        call = PendingCall(call_id, known.call.name, copy.deepcopy(known.call.arguments))
        if isinstance(known.asked, ApprovalAsked):
            calls.append(replace(call, repeat=known.asked.repeat))
        else:
            calls.append(replace(call, kind="external", question=copy.deepcopy(known.question)))
    return calls


@dataclass(frozen=True, slots=True)
class Result(Generic[OutputT]):
    """A run that has answered, or that has paused for a decision."""

    status: Literal["done", "paused"]
    messages: list[Message] = field(repr=False)
    """The whole conversation, ready for `history=`."""
    usage: Usage
    """All that the run has spent, in sub-agents too. A resumed run's includes the paused one's."""
    pending: list[PendingCall]
    """The calls that wait for a decision."""
    session: str | None
    _output: Any
    agent: str = ""
    """The name of the agent that has the conversation."""
    limit: Literal["max_steps", "budget"] | None = None
    """The limit at which the model was asked for its best answer so far, if it was."""
    pause: Pause | None = field(default=None, repr=False, compare=False)
    """For `resume`, which tells by it whether this result is stale."""

    @classmethod
    def of(cls, log: Log, output: Any, session: str | None, called: str) -> "Result[Any]":
        state, pause = log.state, None
        if state.answer is None:
            pause = Pause(position_of(log), log if session is None else None)
        return cls(
            "paused" if pause else "done",
            history(log),
            Usage.total(state.usages),
            pending_calls(log),
            session,
            output,
            state.configured.name or called,
            state.limit,
            pause,
        )

    @property
    def output(self) -> OutputT:
        """The answer. A paused run has none, and raises."""
        if self.status == "paused":
            error = PauseError(
                f"The run is paused for a decision on {', '.join(c.name for c in self.pending)}, "
                "so it has no output yet. Call agent.resume(result, {call.id: True, ...})."
            )
            error.messages, error.session, error.usage = self.messages, self.session, self.usage
            raise error
        output: OutputT = self._output
        return output
