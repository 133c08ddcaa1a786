"""Sends a run to one client as server-sent events, until the run ends or the client leaves."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import aclosing
from typing import Any, ClassVar, cast

from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from agentloop.data import errors
from agentloop.data.events import RunEnded
from agentloop.data.jsontext import dumps
from agentloop.data.messages import Json
from agentloop.tools.attempts import logger
from agentloop.web.requests import ChatRequest
from agentloop.web.threads import Thread
from agentloop.web.view import Turn, Writer

_KEEP_ALIVE_SECONDS = 15
_BUFFER_BYTES = 64_000
"""Past this, no more events are read until the client has caught up. The run does not wait."""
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


class EventStream(Response):
    """The replies to a thread's latest message. Events that come together are sent together."""

    media_type = "text/event-stream"

    def __init__(self, protocol: Protocol, *, catch_up: bool) -> None:
        self.status_code, self.background = 200, None
        self.init_headers(
            {"cache-control": "no-store", "x-accel-buffering": "no", **protocol.headers}
        )
        self._protocol, self._catch_up = protocol, catch_up
        self._filled, self._emptied = asyncio.Event(), asyncio.Event()
        self._has_ended = False

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
        work = self._fill(), self._empty(send), _disconnect(receive)
        tasks = [asyncio.create_task(each) for each in work]
        try:
            first = asyncio.FIRST_COMPLETED
            while not (
                await asyncio.wait(tasks[1:], timeout=_KEEP_ALIVE_SECONDS, return_when=first)
            )[0]:
                self._protocol.buffer += b"" if self._protocol.buffer else b": keep-alive\n\n"
                self._filled.set()
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    async def _empty(self, send: Send) -> None:
        buffer, has_more = self._protocol.buffer, True
        while has_more:
            await self._filled.wait()
            self._filled.clear()
            body, has_more = bytes(buffer), not self._has_ended
            buffer.clear()
            await send({"type": "http.response.body", "body": body, "more_body": has_more})
            self._emptied.set()

    async def _fill(self) -> None:
        protocol, view = self._protocol, self._protocol.thread.view
        protocol.begin(view.all_turns[-1])
        try:
            outcome = await self._follow()
            if view.writer is not protocol:
                await protocol.catch_up()
        except Exception as error:
            logger.exception("The stream of %r failed", protocol.thread.session)
            outcome = type(error).__name__
        try:
            view.close()
            protocol.end(outcome if outcome in _SHOWN else "AgentError")
        finally:
            self._has_ended = True
            self._filled.set()

    async def _follow(self) -> str:
        """A message in mid-run moves the rest of the run to the response that it was sent with."""
        protocol, view = self._protocol, self._protocol.thread.view
        if not view.waiting:
            view.writer = protocol
            if self._catch_up:
                await protocol.catch_up()
        self._filled.set()
        async with aclosing(protocol.thread.follow()) as events:
            async for event in events:
                turn = view.turns[-1]
                view.take(event)
                if view.turns[-1] is not turn:
                    if view.writer is protocol and view.turns[-1].message.metadata:
                        return "done"
                    view.writer, protocol.is_stale = protocol, True
                if protocol.is_stale:
                    protocol.is_stale = False
                    await protocol.catch_up()
                if protocol.buffer:
                    self._filled.set()
                while len(protocol.buffer) > _BUFFER_BYTES:
                    self._emptied.clear()
                    await self._emptied.wait()
        ended = cast(RunEnded, view.ended)
        return ended.error or ended.status


async def _disconnect(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
