"""A run that is watched through its session, from any process."""

from collections.abc import AsyncIterator
from typing import Any, Self

from agentloop.data import errors
from agentloop.data.errors import AgentError, ConfigError
from agentloop.data.events import Event, RunEnded
from agentloop.data.messages import Message
from agentloop.runtime.inputs import Prompt
from agentloop.runtime.result import OutputT, Result
from agentloop.runtime.run import Run
from agentloop.runtime.stream import Stream, shown
from agentloop.runtime.tail import Tail
from agentloop.stores.sessions import open_log


class Follower(Stream[OutputT]):
    """The events of a session's latest run. Leaving the `async with` block cancels nothing.

    Every follower gets each entry once it is stored. One in the run's process gets deltas too.
    """

    def __init__(self, run: Run, after: int | None) -> None:
        if after is not None and (type(after) is not int or after < 0):
            raise ConfigError(f"after must be a follower's position, not {after!r}.")
        self._run, self._after = run, after
        self._tail = Tail(run.spec.require_store(), run.session or "")
        self._is_entered = self._is_over = False
        self._outcome: Result[Any] | Exception | None = None

    @property
    def position(self) -> int:
        """How many of the session's entries lie behind it. To reconnect, give it as `after`."""
        return self._tail.position

    @property
    def messages(self) -> list[Message]:
        """The history, once the events have ended. Until then, `agent.read` has it."""
        if self._outcome is None:
            raise ConfigError("A follower has no messages until its events have ended.")
        return self._run.history()

    @property
    def result(self) -> Result[OutputT]:
        """The result, once the events have ended."""
        if self._outcome is None:
            raise ConfigError("The stream has no result, because it was not read to its end.")
        if isinstance(self._outcome, Exception):
            raise self._outcome.with_traceback(None)
        return self._outcome

    def send(self, text: Prompt) -> None:
        raise ConfigError("A follower only reads. Use `await agent.send(session, text)`.")

    async def __aenter__(self) -> Self:
        if self._is_entered:
            raise ConfigError("A stream can be entered only once.")
        tail = await self._tail.__aenter__()
        try:
            if self._after is not None:
                if self._after > tail.info.length:
                    raise ConfigError(f"The session has no position {self._after}.")
                tail.position = self._after
            elif tail.start.resumed:
                tail.position, _ = await tail.last_start(tail.position, resumed=False)
        except BaseException:
            await tail.__aexit__()
            raise
        self._is_entered = True
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._is_over = True
        await self._tail.__aexit__()

    def __aiter__(self) -> AsyncIterator[Event]:
        if not self._is_entered:
            raise ConfigError("Enter the stream first: `async with agent.follow(...) as events:`.")
        return self

    async def __anext__(self) -> Event:
        tail = self._tail
        while not self._is_over:
            event = await tail.next()
            if event is None or tail.ends_run(event):
                try:
                    await self._finish(event is not None)
                except BaseException:
                    tail.back(event)  # its reader has not had it
                    raise
            if event and (visible := shown(event)):
                return visible
        outcome = self._outcome
        if isinstance(outcome, Exception) and not isinstance(outcome, errors.RunCancelledError):
            raise outcome.with_traceback(None)
        raise StopAsyncIteration

    async def _finish(self, has_just_ended: bool) -> None:
        tail, run = self._tail, self._run
        if has_just_ended:
            await tail.until_free()
        live = tail.live
        run.log = live.log if live else await open_log(tail.store, tail.session, tail.position)
        self._outcome = (live and live.outcome) or self._stored_outcome()
        self._is_over = True

    def _stored_outcome(self) -> Result[Any] | AgentError:
        run, status = self._run, self._run.log.state.status
        said = f"The run of the session {run.session!r}"
        if status in ("done", "paused"):
            return run.result()
        error: AgentError
        if status == "failed":
            name = next(e.error for e in reversed(run.log.entries) if isinstance(e, RunEnded))
            kind = getattr(errors, name, AgentError)
            error = kind(f"{said} failed with {name}. The process that ran it has the details.")
        elif status == "cancelled":
            error = errors.RunCancelledError(f"{said} was cancelled.")
        elif status == "running":
            error = errors.NoRunError(f"{said} has lost its process. Resume the session.")
        else:
            error = errors.NoRunError(f"The session {run.session!r} has had no run.")
        run.has_begun = True
        run.explain(error)
        return error
