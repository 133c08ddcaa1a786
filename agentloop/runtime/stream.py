"""A run that is watched as it happens."""

import asyncio
import copy
from collections import deque
from collections.abc import AsyncIterator
from dataclasses import replace
from typing import Generic, Self

from agentloop.data.errors import ConfigError
from agentloop.data.events import (
    AnswerAsked,
    ApprovalAsked,
    Configured,
    Event,
    Replied,
    RunEnded,
    RunStarted,
    TextDelta,
    ToolStarted,
)
from agentloop.data.messages import Message, ToolCall, with_calls
from agentloop.runtime.inputs import Prompt, user_message
from agentloop.runtime.result import OutputT, Result
from agentloop.runtime.run import Run


class Stream(Generic[OutputT]):
    """A run's events. Use it in `async with`: leaving the block early cancels the run."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._events: deque[Event] = deque()
        self._arrived = asyncio.Event()
        self._task: asyncio.Task[Result[OutputT]] | None = None
        self._told = self._ending = False

    @property
    def messages(self) -> list[Message]:
        """The history so far, with every call answered, even after a cancel."""
        return self._run.history()

    @property
    def result(self) -> Result[OutputT]:
        """The result, once the events have ended."""
        if self._task is None or not self._task.done() or self._task.cancelled():
            error = ConfigError("The stream has no result, because it was not read to its end.")
            error.messages = self.messages
            raise error
        return self._task.result()

    def send(self, text: Prompt) -> None:
        """Add a user message to the live run, from any thread. The model gets it at its next step.

        Writes that have not yet been started or approved are not run. If the run has ended, this
        raises `NoRunError`.
        """
        self._run.send(user_message(text))

    async def __aenter__(self) -> Self:
        if self._task is not None:
            raise ConfigError("A stream can be entered only once.")
        self._task = asyncio.create_task(self._run.execute(self._take))
        self._task.add_done_callback(lambda _: self._arrived.set())
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        task = self._task
        assert task is not None
        if not self._ending:
            task.cancel()
        interrupted = None
        while not task.done():  # the history must be closed, however often we are cancelled
            try:
                await asyncio.wait([task])
            except asyncio.CancelledError as error:
                interrupted = error
                task.cancel()
        failure = None if task.cancelled() else task.exception()
        if interrupted:
            raise interrupted
        if failure and kind is None and not self._told:
            raise failure

    def __aiter__(self) -> AsyncIterator[Event]:
        if self._task is None:
            raise ConfigError("Enter the stream first: `async with agent.stream(...) as events:`.")
        return self

    async def __anext__(self) -> Event:
        assert self._task is not None
        while not self._events:
            if self._task.done():
                self._told = True
                if not self._task.cancelled():
                    self._task.result()
                raise StopAsyncIteration
            self._arrived.clear()
            await self._arrived.wait()
        return self._events.popleft()

    def _take(self, event: Event) -> None:
        if isinstance(event, RunEnded):
            self._ending = not event.parent
        if visible := shown(event):
            self._events.append(visible)
            self._arrived.set()


def shown(event: Event) -> Event | None:
    """An event as a stream gives it, if it does."""
    match event:
        case TextDelta():
            pass
        case RunStarted() | Configured():
            return None  # events go to browsers, and these hold the instructions
        case Replied():
            return replace(event, message=with_calls(event.message, _copy))
        case ApprovalAsked() | AnswerAsked() | ToolStarted():
            return replace(event, call=_copy(event.call))
    return event


def _copy(call: ToolCall) -> ToolCall:
    """Whoever masks an event's arguments to show them must not change what runs."""
    return replace(call, arguments=copy.deepcopy(call.arguments))
