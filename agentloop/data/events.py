"""What happens in a run. A stream yields these, and a run's log is a list of the `Entry` kinds."""

from dataclasses import dataclass, field
from typing import Any, Literal, TypeGuard

from agentloop.data.jsontext import dumps
from agentloop.data.messages import (
    AssistantMessage,
    Json,
    Message,
    ToolCall,
    ToolResult,
    UserMessage,
)
from agentloop.data.usage import Usage

FORMAT = 2
"""The version of the JSON form of messages and log entries."""


@dataclass(frozen=True, slots=True, kw_only=True)
class _Event:
    agent: str = ""
    """The sub-agent that it happened in. Empty for the agent that was called."""
    parent: tuple[str, ...] = ()
    """The ids of the calls that it happened inside, outermost first."""

    def to_json(self) -> str:
        """One line of JSON, whose `type` names the kind of event."""
        return dumps(self).decode()


@dataclass(frozen=True, slots=True)
class TextDelta(_Event):
    """More of the reply's visible text."""

    text: str
    type: Literal["text_delta"] = field(default="text_delta", repr=False)


@dataclass(frozen=True, slots=True)
class ReasoningDelta(_Event):
    """More of the model's reasoning, or of a ReAct thought."""

    text: str
    type: Literal["reasoning_delta"] = field(default="reasoning_delta", repr=False)


@dataclass(frozen=True, slots=True)
class ArgumentsDelta(_Event):
    """More of the JSON of a call's arguments. One call ends before the next begins."""

    call_id: str
    name: str
    text: str
    type: Literal["arguments_delta"] = field(default="arguments_delta", repr=False)


@dataclass(frozen=True, slots=True)
class PartialOutput(_Event):
    """A typed answer so far, as plain dicts and lists. It has not been validated."""

    value: Any
    type: Literal["partial_output"] = field(default="partial_output", repr=False)


@dataclass(frozen=True, slots=True)
class Retrying(_Event):
    """The partial reply so far is void, because the request is being made again."""

    reason: str
    """The error's type, or a word such as "malformed". Never the provider's text."""
    model: str = ""
    """The model that is asked next."""
    delay: float = 0.0
    type: Literal["retrying"] = field(default="retrying", repr=False)


@dataclass(frozen=True, slots=True)
class ToolProgress(_Event):
    """A running tool called `ctx.progress`. It is not stored, or shown to the model."""

    call_id: str
    value: Any
    type: Literal["tool_progress"] = field(default="tool_progress", repr=False)


@dataclass(frozen=True, slots=True, kw_only=True)
class _Entry(_Event):
    at: float = 0.0
    """Unix time."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Configured(_Entry):
    """The steps from here on have another agent, model, instructions or tools."""

    name: str = ""
    """The agent that has the conversation."""
    model: str = ""
    instructions: str = ""
    setup: Json | None = None
    """The tools and settings, for replay. Kept in stores only, and only when they changed."""
    window: int | None = None
    type: Literal["configured"] = field(default="configured", repr=False)


@dataclass(frozen=True, slots=True)
class RunStarted(_Entry):
    """A run began with these new messages, or with none if it was resumed.

    It also has the fields of `Configured`, as they are for the first step.
    """

    run_id: str
    messages: tuple[Message, ...] = ()
    resumed: bool = False
    name: str = ""
    model: str = ""
    instructions: str = ""
    setup: Json | None = None
    window: int | None = None
    trace: str = ""
    """The run's span as a W3C `traceparent`, for a resumed run to link to."""
    has_deps: bool = False
    """It was given `deps`, which are not stored, so a resume needs them again."""
    nonce: str = ""
    """Random, so that a store can tell two workers that resume one pause from one that retries."""
    format: int = FORMAT
    type: Literal["run_started"] = field(default="run_started", repr=False)


@dataclass(frozen=True, slots=True)
class Replied(_Entry):
    """The model finished a reply."""

    message: AssistantMessage
    started: float = 0.0
    offered: tuple[str, ...] | None = None
    """The tools that the model was offered, if they were not all of the agent's."""
    type: Literal["replied"] = field(default="replied", repr=False)


@dataclass(frozen=True, slots=True)
class Received(_Entry):
    """The user sent a message to the run. It waits in the inbox until the next step."""

    message: UserMessage
    id: str = ""
    """By which a sender in another process knows that it has arrived."""
    type: Literal["received"] = field(default="received", repr=False)


@dataclass(frozen=True, slots=True)
class Delivered(_Entry):
    """The messages in the inbox joined the conversation."""

    type: Literal["delivered"] = field(default="delivered", repr=False)


@dataclass(frozen=True, slots=True)
class CutShort(_Entry):
    """The run was stopped in the middle of a reply, of which its reader had been given this."""

    text: str
    type: Literal["cut_short"] = field(default="cut_short", repr=False)


@dataclass(frozen=True, slots=True)
class LimitReached(_Entry):
    """The model was told this, and has one last step, with no calls, in which to answer."""

    limit: Literal["max_steps", "budget"]
    text: str
    type: Literal["limit_reached"] = field(default="limit_reached", repr=False)


@dataclass(frozen=True, slots=True)
class HandedOff(_Entry):
    """Another agent has the conversation from the next step on."""

    to: str
    type: Literal["handed_off"] = field(default="handed_off", repr=False)


@dataclass(frozen=True, slots=True)
class Forked(_Entry):
    """The entries so far were copied from another session."""

    source: str
    messages: tuple[Message, ...] = ()
    """The history that the run which was left out had been given."""
    type: Literal["forked"] = field(default="forked", repr=False)


@dataclass(frozen=True, slots=True)
class Corrected(_Entry):
    """The last reply was malformed, and the model was told this."""

    text: str
    type: Literal["corrected"] = field(default="corrected", repr=False)


@dataclass(frozen=True, slots=True)
class ApprovalAsked(_Entry):
    """A call waits for a decision."""

    call: ToolCall
    repeat: bool = False
    """It is asked because an identical call may already have taken effect."""
    type: Literal["approval_asked"] = field(default="approval_asked", repr=False)


@dataclass(frozen=True, slots=True)
class Question:
    """What a running tool, such as an MCP server's, asks the user. It is the tool's own text."""

    message: str
    schema: Json | None = None
    """The JSON Schema of the answer, if it takes one."""
    url: str | None = None
    """A page that the user is asked to visit first."""
    state: Json = field(default_factory=dict, repr=False)
    """What the tool needs to go on."""


@dataclass(frozen=True, slots=True)
class AnswerAsked(_Entry):
    """An external tool's call waits for its result, or another for the answer to its `question`."""

    call: ToolCall
    read_only: bool = False
    signature: str = ""
    question: Question | None = None
    type: Literal["answer_asked"] = field(default="answer_asked", repr=False)


@dataclass(frozen=True, slots=True)
class Decided(_Entry):
    """A pending call was approved, denied or answered."""

    call_id: str
    approved: bool
    reason: str = ""
    arguments: Json | None = None
    """All the arguments that it runs with, if the approval changed any."""
    answer: "ToolFinished | None" = None
    type: Literal["decided"] = field(default="decided", repr=False)


@dataclass(frozen=True, slots=True)
class Wait:
    """Time that a call spent queued."""

    cause: Literal[
        "call", "approval", "answer", "key", "pool", "max_concurrency", "unknown_outcome"
    ]
    seconds: float
    on: str = ""
    """The earlier call's id, or the pool's name. Never a resource key."""


@dataclass(frozen=True, slots=True)
class ToolStarted(_Entry):
    """A call began to run."""

    call: ToolCall
    read_only: bool = False
    signature: str = ""
    """For a write, a digest of its name and arguments, by which a repeat is recognised."""
    idempotency_key: str = ""
    waits: tuple[Wait, ...] = ()
    type: Literal["tool_started"] = field(default="tool_started", repr=False)


@dataclass(frozen=True, slots=True)
class ToolFinished(_Entry):
    """A call was answered, whether it ran or not. The result is not yet cut to size."""

    result: ToolResult
    attempts: int = 0
    max_tokens: int | None = None
    error: str = ""
    """The type of the exception that the tool raised."""
    question: Question | None = field(default=None, repr=False)
    """From an executor: the call is not over, and asks this. Such an entry is never logged."""
    type: Literal["tool_finished"] = field(default="tool_finished", repr=False)


@dataclass(frozen=True, slots=True)
class Cut:
    """What the model is shown of a result that is too large, or too old."""

    call_id: str
    text: str
    notice: str
    media: int = 0
    """In format 1, how many of its first attachments are kept."""
    kept: tuple[int, ...] = ()
    """Which of its attachments are kept, counted from 0."""


@dataclass(frozen=True, slots=True)
class LeftOut:
    """An attachment that is no longer sent, and the text that the model is shown in its place."""

    message: int
    part: int
    text: str


@dataclass(frozen=True, slots=True)
class Observed(_Entry):
    """A turn's results joined the conversation, in call order."""

    cuts: tuple[Cut, ...] = ()
    digest: str = ""
    """Of the turn's calls and results, by which a model that goes round in circles is noticed."""
    notice: str = ""
    """What the model was told of that, after the last result."""
    type: Literal["observed"] = field(default="observed", repr=False)


@dataclass(frozen=True, slots=True)
class Compacted(_Entry):
    """Old results were cleared, and the first `replaced` messages gave way to `summary`."""

    cuts: tuple[Cut, ...] = ()
    summary: str = ""
    replaced: int = 0
    window: int | None = None
    """The window that an overflow revealed, in estimated tokens."""
    usage: Usage | None = None
    left_out: tuple[LeftOut, ...] = ()
    """Attachments that were too large, too many or refused, by their place before this entry."""
    type: Literal["compacted"] = field(default="compacted", repr=False)

    @property
    def shortens(self) -> bool:
        """False for an attempt that came to nothing, and is logged for its `usage`."""
        return bool(self.cuts or self.summary or self.left_out)


@dataclass(frozen=True, slots=True)
class RunEnded(_Entry):
    """The run stopped."""

    status: Literal["done", "paused", "failed", "cancelled"]
    error: str = ""
    """The type of the error that failed it."""
    type: Literal["run_ended"] = field(default="run_ended", repr=False)


Entry = (
    RunStarted
    | Configured
    | Received
    | Delivered
    | Replied
    | CutShort
    | LimitReached
    | HandedOff
    | Forked
    | Corrected
    | ApprovalAsked
    | AnswerAsked
    | Decided
    | ToolStarted
    | ToolFinished
    | Observed
    | Compacted
    | RunEnded
)
Event = (
    TextDelta | ReasoningDelta | ArgumentsDelta | PartialOutput | Retrying | ToolProgress | Entry
)


@dataclass(frozen=True, slots=True)
class Snapshot:
    """All that a new run needs of the entries before it."""

    position: int
    """How many entries it stands for."""
    messages: tuple[Message, ...]
    inbox: tuple[UserMessage, ...]
    call_ids: tuple[str, ...]
    forgotten_ids: int
    unknown_writes: dict[str, str | None]
    configured: Configured
    window: int | None
    handoff: str = ""
    format: int = FORMAT
    type: Literal["snapshot"] = field(default="snapshot", repr=False)


def begins_run(entry: Entry) -> TypeGuard[RunStarted]:
    """Whether an entry opens one of the session's runs, and not a resume or a sub-agent's."""
    return isinstance(entry, RunStarted) and not (entry.resumed or entry.parent)
