"""What the three wires' writers share. Errors take OpenAI's shape unless a wire has its own."""

from abc import ABC, abstractmethod
from collections.abc import AsyncIterator

from agentloop.data.jsontext import dumps
from agentloop.data.messages import Json
from agentloop.testing.received import Received
from agentloop.testing.script import HttpError, Reply, StreamError
from agentloop.testing.signatures import digest

CREATED = 1_800_000_000
"""A fixed time, so that the same request always gets the same bytes."""


class Writer(ABC):
    """Writes one reply to one request."""

    call_prefix = "call"

    def __init__(self, request: Received, reply: Reply) -> None:
        self.body = request.body
        self.reply = reply.numbered(self.call_prefix, request.turns + 1)
        self.usage = reply.spent(request.tokens)
        self.id = "fake" + digest([request.tokens, request.items[-1:], reply.text, reply.reasoning])

    @abstractmethod
    def whole(self) -> Json:
        """The body of a reply that is not streamed."""

    @abstractmethod
    def content(self) -> AsyncIterator[bytes]:
        """A stream's events up to the end of its content, paced as the script asks."""

    @abstractmethod
    def ending(self) -> bytes:
        """The events that give the stop reason and end a stream."""

    def broken(self, fault: StreamError) -> bytes:
        """The event that reports an error inside a stream."""
        return self.event(self.failure(fault))

    @staticmethod
    def event(data: Json) -> bytes:
        """One server-sent event, which is named if its data has a type."""
        name = f"event: {data['type']}\n".encode() if "type" in data else b""
        return name + b"data: " + dumps(data) + b"\n\n"

    @classmethod
    def error(cls, fault: HttpError) -> Json:
        """The body of an error."""
        usual = "server_error" if fault.status >= 500 else "invalid_request_error"
        code = fault.code or {401: "invalid_api_key", 429: "rate_limit_exceeded"}.get(fault.status)
        kind = fault.type or (code if fault.status == 429 else usual)
        return {"error": {"message": fault.message, "type": kind, "param": None, "code": code}}

    @classmethod
    def failure(cls, fault: StreamError) -> Json:
        """The body of an error that arrives inside a 200."""
        return cls.error(HttpError(500, fault.message, code=fault.code or "server_error"))

    @staticmethod
    @abstractmethod
    def overflow(tokens: int, window: int) -> HttpError:
        """The vendor's words for a prompt that is too long."""
