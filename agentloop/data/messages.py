"""The provider-neutral conversation: three kinds of message, made of five kinds of part.

A part's `private` is its provider's own JSON, and goes back only to that provider.
"""

import base64
import mimetypes
import operator
import os
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, get_args

from agentloop.data.jsontext import excess, loads, mend, mend_all
from agentloop.data.usage import Usage

Json = dict[str, Any]

MAX_CALLS_PER_TURN = 2_000
MAX_ARGUMENT_DEPTH = 64
"""Arguments are sent back and stored inside other JSON, whose readers stop at 200 levels."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Citation:
    """A source that the provider cited. What the provider does not say is `None`."""

    url: str | None = None
    title: str | None = None
    """The page's title, or the name of the document or file."""
    file_id: str | None = None
    page: int | None = None
    quote: str | None = None
    """The source's own words."""
    start: int | None = None
    end: int | None = None
    """`text[start:end]` is what the source supports: all of the text if both are `None`."""


@dataclass(frozen=True, slots=True)
class Text:
    """Visible text."""

    text: str
    commentary: bool = False
    """Said about an answer or a result, and no part of it.

    A model's remarks along the way are left out of `output`. agentloop's own words in a result
    are left out when replay compares it.
    """
    private: Json | None = None
    citations: tuple[Citation, ...] = ()
    type: Literal["text"] = field(default="text", repr=False)

    def __post_init__(self) -> None:
        if not self.text.isascii():
            object.__setattr__(self, "text", mend(self.text))


@dataclass(frozen=True, slots=True)
class Media:
    """An image or a document, held as base64 `data` or named by a `url`."""

    media_type: str
    data: str | None = field(default=None, repr=False)
    url: str | None = None
    name: str | None = None
    private: Json | None = None
    type: Literal["media"] = field(default="media", repr=False)

    def __post_init__(self) -> None:
        if not (isinstance(self.media_type, str) and isinstance(self.data, str | None)):
            raise TypeError('For raw bytes, use Media.from_bytes(data, "image/png").')

    @classmethod
    def from_bytes(cls, data: bytes, media_type: str, name: str | None = None) -> "Media":
        """Media from raw bytes, such as `Media.from_bytes(png, "image/png")`."""
        return cls(media_type, base64.b64encode(data).decode(), name=name)

    @classmethod
    def from_path(cls, path: str | os.PathLike[str]) -> "Media":
        """Media from a file, whose extension gives its type."""
        file = Path(path)
        media_type, compression = mimetypes.guess_type(file.name)
        if compression or not media_type:  # a .csv.gz is no text
            media_type = "application/octet-stream"
        return cls.from_bytes(file.read_bytes(), media_type, mend(file.name))


@dataclass(frozen=True, slots=True)
class Reasoning:
    """A model's thinking. It is never sent to another provider, not even as text."""

    text: str
    private: Json | None = None
    type: Literal["reasoning"] = field(default="reasoning", repr=False)


@dataclass(frozen=True, slots=True)
class Routing:
    """What tool search notes on a call. It is never sent to a provider."""

    indirect: bool = False
    """It is a `call_tool`, and stands for the call that its arguments describe."""
    hidden: tuple[str, ...] = ()
    """For a search, the tools that middleware took out of its step."""
    functions: tuple[str, ...] | None = None
    """For a script, the functions that the model has been shown."""


@dataclass(frozen=True, slots=True)
class ToolCall:
    """A call that the model proposes."""

    id: str
    name: str
    arguments: Json = field(default_factory=dict)
    broken: str | None = None
    """The arguments as written, when they were not a JSON object. Such a call never runs."""
    private: Json | None = None
    type: Literal["tool_call"] = field(default="tool_call", repr=False)
    routing: Routing | None = field(default=None, repr=False)

    @property
    def target(self) -> "ToolCall":
        """The call that is checked and run: this one, or the one that a `call_tool` stands for."""
        if not (self.routing and self.routing.indirect):
            return self
        name, arguments = str(self.arguments.get("name")), self.arguments.get("arguments")
        routing = replace(self.routing, indirect=False)
        call = ToolCall.parse(self.id, name, arguments)
        return call if routing == Routing() else replace(call, routing=routing)

    @classmethod
    def parse(cls, id: str, name: str, arguments: Any, private: Json | None = None) -> "ToolCall":
        """A call from arguments as servers send them: JSON text, an object, blank or null."""
        value = arguments
        try:
            if isinstance(value, str):
                value = loads(value) if value.strip() else None
            if isinstance(value, str):  # some servers encode the object twice
                value = loads(value)
        except ValueError:
            pass
        if why := excess(value, MAX_ARGUMENT_DEPTH):
            arguments = f"({why})"
        elif value is None or isinstance(value, dict):
            is_sound = isinstance(arguments, str) and arguments.isascii() and "\\u" not in arguments
            value = value if is_sound else mend_all(value)
            return cls(mend(id), mend(name), value or {}, private=private)
        return cls(mend(id), mend(name), broken=mend(str(arguments)), private=private)


@dataclass(frozen=True, slots=True)
class Opaque:
    """A block that only its provider understands, such as a web search and its results."""

    private: Json
    type: Literal["opaque"] = field(default="opaque", repr=False)


Content = Text | Media
Part = Text | Media | Reasoning | ToolCall | Opaque
_PART_TYPES = frozenset(get_args(Part))


def text_of(parts: tuple[Part, ...], separator: str = "\n") -> str:
    """The visible text among some parts."""
    return separator.join([part.text for part in parts if isinstance(part, Text)])


def _check_content(message: "Message") -> None:
    """A message that is made by hand may be given plain text, or a list with text in it."""
    given: Any = message.content
    if type(given) is tuple and _PART_TYPES.issuperset(map(type, given)):
        return
    items = given if isinstance(given, list | tuple) else [given]
    parts = tuple(Text(item) if isinstance(item, str) else item for item in items)
    for part in parts:
        if not isinstance(part, Part):
            raise TypeError(f"A message holds text and Media, not a {type(part).__name__}.")
    object.__setattr__(message, "content", parts)


@dataclass(frozen=True, slots=True)
class UserMessage:
    """What is said to the model: by the user, by an imported system prompt, or by the harness."""

    content: tuple[Content, ...]
    author: Literal["user", "system", "developer", "harness"] = "user"
    replaces: tuple["Message", ...] = field(default=(), repr=False)
    """The messages that this one summarises. They are kept, and never sent."""
    metadata: Json | None = field(default=None, repr=False, compare=False, kw_only=True)
    """The application's own, such as the id that a chat gave it. It is kept, and never sent."""
    role: Literal["user"] = field(default="user", repr=False)

    def __post_init__(self) -> None:
        if self.role != "user" or self.author not in ("user", "system", "developer", "harness"):
            raise ValueError('For another role, use author="system" or an AssistantMessage.')
        _check_content(self)

    @property
    def text(self) -> str:
        return text_of(self.content)


@dataclass(frozen=True, slots=True)
class Origin:
    """Where a reply came from, which decides where its private data may go."""

    wire: str
    model: str = ""
    endpoint: str = ""
    """Tells apart the providers that share a wire. It holds no credential."""
    fingerprint: str = ""
    """A digest of all that preceded the reply. Its reasoning is only valid after the same."""
    response_id: str = ""


Stop = Literal["end", "pause", "malformed", "length", "refusal", "incomplete"]
"""Why a reply ended.

- `end`: it is whole, with or without calls.
- `pause`: the provider wants it sent back as it is, to go on.
- `malformed`: nothing in it may run. `problem` tells the model why, and it tries again.
- `length`, `refusal`, `incomplete`: it is unusable, and the run raises with `problem`.
"""


@dataclass(frozen=True, slots=True)
class AssistantMessage:
    """A model's reply, with its parts in the order they were written."""

    content: tuple[Part, ...]
    stop: Stop = "end"
    problem: str = ""
    origin: Origin | None = None
    usage: Usage | None = None
    role: Literal["assistant"] = field(default="assistant", repr=False)

    def __post_init__(self) -> None:
        _check_content(self)

    @property
    def text(self) -> str:
        return text_of(self.content, "")

    @property
    def tool_calls(self) -> list[ToolCall]:
        return [part for part in self.content if isinstance(part, ToolCall)]


Outcome = Literal["ok", "error", "invalid", "timeout", "unknown", "denied", "skipped", "cancelled"]
"""How a call ended. `unknown` is a write that may or may not have taken effect."""
_OUTCOMES = get_args(Outcome)


@dataclass(frozen=True, slots=True)
class ToolResult:
    """The one answer to a tool call. The model is sent `parts`."""

    call_id: str
    name: str
    content: tuple[Content, ...] = ()
    """What the tool said."""
    outcome: Outcome = "ok"
    notice: str = ""
    """What the harness says, such as why the call did not run or where the result was cut."""
    whole: tuple[Content, ...] | None = field(default=None, repr=False)
    """All that the tool said, when `content` is only its beginning."""
    unknown_writes: dict[str, str | None] | None = field(default=None, repr=False)
    """Writes of unknown outcome: a digest of each call, to its idempotency key.

    `None` in place of a key says that the write has since succeeded.
    """
    is_json: bool = False
    """The tool returned data, which `content` holds as JSON."""
    structured: str | None = field(default=None, repr=False)
    """JSON that programs get as `value`, when the model gets other `content`, as from MCP."""
    signature: str = field(default="", repr=False, compare=False)
    """For a write that was made, a digest of its name and arguments, to recognise a repeat by."""
    handoff: str = field(default="", repr=False)
    """The agent that this call passed the conversation to."""
    pinned: bool = field(default=False, repr=False)
    """The latest such result of each tool survives compaction."""
    role: Literal["tool"] = field(default="tool", repr=False)

    def __post_init__(self) -> None:
        if self.outcome not in _OUTCOMES:  # it could be stored, but not read back
            raise ValueError(f"An outcome is one of: {', '.join(_OUTCOMES)}.")
        _check_content(self)

    @property
    def value(self) -> Any:
        """All that the tool returned: its text, or its data as plain lists and dicts."""
        if self.structured is not None:
            return loads(self.structured)
        text = text_of(self.whole or self.content)
        return loads(text) if self.is_json else text

    @property
    def is_error(self) -> bool:
        return self.outcome != "ok"

    @property
    def parts(self) -> tuple[Content, ...]:
        return (*self.content, Text(self.notice)) if self.notice else self.content

    @property
    def text(self) -> str:
        return text_of(self.parts)

    def __str__(self) -> str:
        return self.text


Message = UserMessage | AssistantMessage | ToolResult


def with_calls(reply: AssistantMessage, change: Callable[[ToolCall], ToolCall]) -> AssistantMessage:
    """The reply with each of its calls put through `change`."""
    parts = tuple([change(part) if isinstance(part, ToolCall) else part for part in reply.content])
    return reply if all(map(operator.is_, parts, reply.content)) else replace(reply, content=parts)
