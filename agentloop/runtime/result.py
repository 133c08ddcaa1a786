"""What a run gives back."""

import copy
from dataclasses import dataclass, field, replace
from typing import Any, Generic, Literal

from typing_extensions import TypeVar

from agentloop.core.log import Log
from agentloop.data.errors import PauseError
from agentloop.data.messages import Message, ToolCall
from agentloop.data.usage import Usage

OutputT = TypeVar("OutputT", default=str)


@dataclass(frozen=True, slots=True)
class Result(Generic[OutputT]):
    """A run that has answered, or that has paused for a decision."""

    status: Literal["done", "paused"]
    messages: list[Message] = field(repr=False)
    """The whole conversation, ready for `history=`."""
    usage: Usage
    """All that the run has spent, before any pause and in sub-agents too."""
    pending: list[ToolCall]
    """The calls that wait for a decision."""
    session: str | None
    _output: Any
    _position: tuple[str, int] = field(repr=False, compare=False)
    """The run's id and the log's length, by which a stale pause is told."""
    _log: Log | None = field(default=None, repr=False, compare=False)

    @classmethod
    def of(cls, log: Log, output: Any, session: str | None) -> "Result[Any]":
        paused = log.answer is None
        return cls(
            "paused" if paused else "done",
            log.history(),
            Usage.total(log.usages),
            # Copies, so that what runs is what was shown, whatever is done to them.
            [replace(copy.deepcopy(call), id=id) for id, (_, call) in log.pending().items()],
            session,
            output,
            (log.start.run_id, len(log.entries)),
            log if paused and session is None else None,
        )

    @property
    def output(self) -> OutputT:
        """The answer. A paused run has none, and raises."""
        if self.status == "paused":
            error = PauseError(
                f"The run is paused for approval of {', '.join(c.name for c in self.pending)}, so "
                "it has no output yet. Call agent.resume(result, {call.id: True, ...})."
            )
            error.messages, error.session = self.messages, self.session
            raise error
        output: OutputT = self._output
        return output
