"""Sends a run to one client as server-sent events, until the run ends or the client leaves."""

import time
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Mapping
from contextlib import aclosing
from typing import Any, ClassVar

from starlette.responses import StreamingResponse

from agentloop.data import errors
from agentloop.data.jsontext import dumps
from agentloop.data.messages import Json
from agentloop.tools.attempts import logger
from agentloop.web.requests import ChatRequest
from agentloop.web.threads import Thread
from agentloop.web.view import Turn, Writer

_KEEP_ALIVE_SECONDS = 10
_BUFFER_BYTES = 64_000
FAILED = "The agent could not finish. Try again."
_SHOWN = {"done", "paused", "cancelled", *vars(errors)}
"""The name of any other exception could say too much."""


class Protocol(Writer, ABC):
    """A protocol: how its requests are read, and as an instance, how one response is written."""

    headers: ClassVar[Mapping[str, str]] = {}

    def __init__(self, request: ChatRequest, thread: Thread) -> None:
        self.request, self.thread = request, thread
        self.buffer = bytearray()
        self.is_stale = False
        """The client shows something that is no longer so, and must catch up."""

    @staticmethod
    @abstractmethod
    def parse(body: Any) -> ChatRequest: ...

    @staticmethod
    @abstractmethod
    def messages(turns: list[Turn], thread: Thread) -> list[Any]: ...

    @abstractmethod
    def begin(self, turn: Turn) -> None: ...

    @abstractmethod
    async def catch_up(self) -> None:
        """Send what the view has, to a client that may have missed some of it."""

    @abstractmethod
    def end(self, outcome: str) -> None:
        """With "done", "paused", "cancelled", or the type of the error."""

    def emit(self, event: Json) -> None:
        self.buffer += b"data: %b\n\n" % dumps(event)


def event_stream(protocol: Protocol, *, catch_up: bool) -> StreamingResponse:
    """The replies to a thread's latest message. A slow reader does not hold the run up."""
    headers = {"cache-control": "no-store", "x-accel-buffering": "no", **protocol.headers}
    return StreamingResponse(_body(protocol, catch_up), 200, headers, "text/event-stream")


async def _body(protocol: Protocol, catch_up: bool) -> AsyncIterator[bytes]:
    """A message in mid-run moves the rest of the run to the response that it was sent with."""
    view, sent_at = protocol.thread.view, time.monotonic()
    protocol.begin(view.all_turns[-1])
    if not view.waiting:
        view.writer = protocol
    try:
        if catch_up and not view.waiting:
            await protocol.catch_up()
        async with aclosing(protocol.thread.follow(_KEEP_ALIVE_SECONDS)) as events:
            async for event in events:
                turn = view.turns[-1]
                if event:
                    view.take(event)
                if view.turns[-1] is not turn:
                    if view.writer is protocol and view.turns[-1].message.metadata:
                        break
                    view.writer, protocol.is_stale = protocol, True
                if protocol.is_stale:
                    protocol.is_stale = False
                    await protocol.catch_up()
                if event and len(protocol.buffer) < _BUFFER_BYTES:
                    continue  # events that come together are sent together
                if protocol.buffer or time.monotonic() - sent_at >= _KEEP_ALIVE_SECONDS:
                    yield bytes(protocol.buffer) or b": keep-alive\n\n"
                    protocol.buffer, sent_at = bytearray(), time.monotonic()
        if view.writer is not protocol:
            await protocol.catch_up()
        outcome = (view.ended.error or view.ended.status) if view.ended else "done"
    except Exception as error:
        logger.exception("The stream of %r failed", protocol.thread.session)
        outcome = type(error).__name__
    view.close()
    protocol.end(outcome if outcome in _SHOWN else "AgentError")
    yield bytes(protocol.buffer)
