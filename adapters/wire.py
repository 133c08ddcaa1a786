"""What a wire format consists of: pure functions to write a request and to read one back."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

from agentloop.adapters.history import Prepared
from agentloop.adapters.quirks import Target
from agentloop.adapters.reader import Reader
from agentloop.data.messages import Json, Message
from agentloop.models.protocol import Request, ToolSpec


@dataclass(frozen=True, slots=True)
class Options:
    """The parts of a request, other than messages and tools, that are settled for any wire."""

    request: Request
    system: str
    has_tools: bool
    choice: str | None
    """"auto", "none", "required" or a tool's name on the wire. `None` without tools."""
    output_schema: Json | None
    caching: bool
    """The system prompt is to carry Claude's cache mark."""
    caches_history: bool
    """So is the last message."""
    breakpoint: bool
    """The system prompt is to carry OpenAI's."""
    cache_key: str | None


class Writer(Protocol):
    """A module that writes requests."""

    def messages(self, prepared: Prepared, target: Target) -> list[Json]:
        """One prepared message as the wire's messages."""

    def tools(self, specs: list[ToolSpec], target: Target) -> list[Json]:
        """Tools whose names are already legal."""

    def fields(self, options: Options, target: Target) -> Json:
        """All else in the body, with any messages that come before the history."""


@dataclass(frozen=True, slots=True)
class Wire:
    """One wire format."""

    name: str
    history_field: str
    write: Writer
    reader: type[Reader]
    parse_history: Callable[[Any], list[Message]]
    parse_request: Callable[[Json], Request]


def present(**fields: Any) -> Json:
    """The fields that have a value."""
    return {name: value for name, value in fields.items() if value is not None}
