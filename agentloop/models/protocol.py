"""The seam between the loop and a model: one request in, one reply out."""

import hashlib
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Protocol

from agentloop.data.events import ArgumentsDelta, ReasoningDelta, Retrying, TextDelta
from agentloop.data.messages import AssistantMessage, Json, Media, Message, Opaque, Text, ToolCall
from agentloop.data.usage import Usage


@dataclass(frozen=True, slots=True, kw_only=True)
class Settings:
    """Model settings that mean the same everywhere. A model that refuses one goes without it."""

    max_tokens: int | None = None
    temperature: float | None = None
    reasoning: Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"] | None = None
    tool_choice: str | None = None
    """"auto", "none", "required" or a tool's name. Forcing applies to a run's first step."""
    stop: Sequence[str] = ()
    stream: bool = True
    extra: Mapping[str, Json] = field(default_factory=dict)
    """Raw request fields by provider prefix, such as `{"anthropic": {"tools": [...]}}`."""

    def __post_init__(self) -> None:
        if type(self.stop) is not tuple:  # one string is one stop sequence, and not its letters
            stop = [self.stop] if isinstance(self.stop, str) else self.stop or ()
            object.__setattr__(self, "stop", tuple(stop))


@dataclass(frozen=True, slots=True)
class ToolSpec:
    """A tool as the model sees it."""

    name: str
    description: str
    parameters: Json
    strict: bool = False
    """Its definition asked for the provider's strict mode."""
    builtin: bool = False
    """It is agentloop's own, so its wording may change between versions."""
    declared: Json | None = field(default=None, repr=False)
    """What the user declared, if agentloop words the rest, as for a sub-agent or `run_code`."""

    def users_part(self) -> Json:
        """The definition without agentloop's own wording, for replay to compare."""
        return self.declared or filled(
            description=self.description, parameters=self.parameters, strict=self.strict or None
        )


@dataclass(frozen=True, slots=True)
class Request:
    """All that one model call is asked."""

    messages: Sequence[Message]
    instructions: str = ""
    tools: tuple[ToolSpec, ...] = ()
    settings: Settings = field(default_factory=Settings)
    parallel_tool_calls: bool = True
    output_schema: Json | None = None
    """The JSON Schema of the answer. `guidance` already asks for it."""
    guidance: str = ""
    """The harness's own part of the system prompt."""
    original: "Request | None" = field(default=None, repr=False, compare=False)
    """The request that a wrapper, such as ReAct, rewrote into this one."""
    memo: dict[Any, Any] = field(default_factory=dict, repr=False, compare=False)
    """Lasts as long as the run. Models keep here what they have already encoded."""
    watched: bool = field(default=False, repr=False, compare=False)
    """Somebody reads the reply as it is written."""

    @property
    def system(self) -> str:
        """The whole system prompt."""
        return "\n\n".join(text for text in (self.instructions, self.guidance) if text)

    def users_part(self) -> Json:
        """The tools and settings that the user chose. Cassettes and sessions store this.

        Defaults are left out, so that a new setting changes no recording. So are raw settings,
        which can hold credentials.
        """
        names = ("max_tokens", "temperature", "reasoning", "tool_choice", "stop")
        return filled(
            tools={spec.name: spec.users_part() for spec in self.tools if not spec.builtin},
            settings=filled(**{name: getattr(self.settings, name) for name in names}),
            parallel_tool_calls=None if self.parallel_tool_calls else False,
            output_schema=self.output_schema,
        )


def filled(**fields: Any) -> Json:
    """The fields that are not empty."""
    return {name: value for name, value in fields.items() if value not in (None, "", (), [], {})}


Emitted = TextDelta | ReasoningDelta | ArgumentsDelta | Retrying | ToolCall
Emit = Callable[[Emitted], None]
"""Takes a reply as it is written. Calls come in order, each once its arguments are complete.

If the request is `watched`, a model may also emit the pieces of each call just before the call.
"""


class StopReply(Exception):
    """Raised by an `Emit` that has read enough. The model hangs up and returns what it has."""


class Model(Protocol):
    """Anything that can answer a request. One model may serve many runs and threads at once.

    A model that knows whose prices apply to it also has `billing`: see `billing_of`.
    """

    @property
    def name(self) -> str:
        """Such as "anthropic:claude-sonnet-5-6"."""

    @property
    def window(self) -> int | None:
        """How many input tokens fit, where that is known."""

    async def respond(self, request: Request, emit: Emit) -> AssistantMessage:
        """Return the whole reply, or raise a `ModelError`.

        All of the reply's text passes through `emit` first, streamed or not. The loop makes
        blank and repeated call ids unique, so a model passes them on as they came.
        """


def plain_name(tool: str) -> str:
    """A tool's name in the characters that every wire allows."""
    return re.sub(r"[^a-zA-Z0-9_-]", "_", tool)


def name_suffix(tool: str) -> str:
    """What ends the name of a tool that a wire has had to shorten, or to tell from another."""
    return f"_{hashlib.sha256(tool.encode(errors='replace')).hexdigest()[:8]}"


def billing_of(model: Model) -> Usage | None:
    """No tokens, but the provider and model whose prices apply. `None` if that is not known."""
    return getattr(model, "billing", None)


def max_tools_of(model: Model) -> int | None:
    """How many tools its provider takes in one request. `None` if there is no known limit."""
    return getattr(model, "max_tools", None)


_BLANK = re.compile(r"(?:[\s\0\u200b-\u200d\u2060\ufeff]|<[|｜][\w▁]++[|｜]>)*+")
"""Invisible characters, and special tokens that a server has let through."""
LOST_CALL = "Your reply ended as if it made a call, but no call arrived. Make it again, or answer."
"""The `problem` of a reply that its server ended for calls, and that has none of its own."""


def require_answer(reply: AssistantMessage) -> AssistantMessage:
    """The reply, marked as malformed if it ended with no call and nothing for the user."""
    if reply.stop != "end":
        return reply
    if reply.problem and not reply.tool_calls:
        return replace(reply, stop="malformed")
    for part in reply.content:
        is_text = isinstance(part, Text) and not _BLANK.fullmatch(part.text)
        if is_text or isinstance(part, ToolCall | Media):
            return reply
        if isinstance(part, Opaque) and part.private.get("type") == "image_generation_call":
            return reply
    parts = tuple(part for part in reply.content if not isinstance(part, Text))
    problem = "Your reply had no answer in it. Write your answer for the user, or call a tool."
    return replace(reply, content=parts, stop="malformed", problem=problem)
