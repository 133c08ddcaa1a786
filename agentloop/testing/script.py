"""The script language that `ScriptedModel` and `FakeProvider` both play."""

import asyncio
import inspect
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Generic, TypeVar, get_args

from agentloop.data.errors import ConfigError, RequestError
from agentloop.data.jsontext import dumps
from agentloop.data.usage import Usage, estimate_tokens


@dataclass(frozen=True, slots=True)
class Call:
    """A scripted call as it is written: `Call("get_order", '{"order_id": "A', id="c1")`."""

    name: str
    arguments: str = "{}"
    """The raw text, which need not be valid JSON."""
    id: str | None = None
    """Left out, it is made from the call's place in the conversation."""


def call(name: str, /, **arguments: Any) -> Call:
    """A scripted call, such as `call("get_order", order_id="A1")`. See also `Call`."""
    return Call(name, dumps(arguments).decode())


@dataclass(frozen=True, slots=True)
class Reply:
    """One scripted reply. It is written in the order reasoning, text, calls."""

    text: str = ""
    calls: Sequence[Call] = ()
    reasoning: str = ""
    stop: str = "end"
    """One of `agentloop.messages.Stop`. `FakeProvider` sends any other word as it is."""
    _: KW_ONLY
    usage: Usage | None = None
    """Left out, it is estimated from the sizes of the request and the reply."""
    delay: float = 0.0
    """Seconds before the reply begins."""
    call_delay: float = 0.0
    """Seconds before each call."""
    chunk_delay: float = 0.0
    """Seconds before each chunk of reasoning, text or arguments."""
    chunk_size: int = 16
    """Characters in a chunk."""
    hold: threading.Event | asyncio.Event | None = None
    """The reply stops after `hold_after` calls, until this is set."""
    hold_after: int | None = None
    """0 holds after the text. Left out, the reply is held after its last call."""

    def __post_init__(self) -> None:
        calls = (self.calls,) if isinstance(self.calls, Call) else tuple(self.calls)
        object.__setattr__(self, "calls", calls)
        if not isinstance(self.text, str) or not all(isinstance(c, Call) for c in calls):
            raise ConfigError('Write a reply as Reply("text", [call("tool", argument=1)]).')
        if self.chunk_size < 1:
            raise ConfigError(f"chunk_size must be at least 1, not {self.chunk_size}.")
        if not 0 <= (self.hold_after or 0) <= len(calls):
            raise ConfigError(f"hold_after must be from 0 to {len(calls)}, the number of calls.")

    async def chunks(self, text: str) -> AsyncIterator[str]:
        """Some text in the pieces that it is streamed in, each after its delay."""
        for at in range(0, len(text), self.chunk_size):
            await pause(self.chunk_delay)
            yield text[at : at + self.chunk_size]

    def numbered(self, prefix: str, turn: int) -> "Reply":
        """The same reply, with an id on every call."""
        calls = [
            replace(each, id=f"{prefix}_{turn}_{number}") if each.id is None else each
            for number, each in enumerate(self.calls, 1)
        ]
        return replace(self, calls=calls)

    def spent(self, input_tokens: int) -> Usage:
        """The scripted usage, or else an estimate."""
        written = self.text + "".join(each.name + each.arguments for each in self.calls)
        thought = estimate_tokens(self.reasoning)
        output_tokens = estimate_tokens(written) + thought
        return self.usage or Usage(input_tokens, output_tokens, reasoning_tokens=thought)

    async def reach(self, written: int) -> None:
        """Wait for as long as the script asks, once `written` calls are out."""
        held_at = len(self.calls) if self.hold_after is None else self.hold_after
        # Polling serves both kinds of event, whichever thread or loop sets them.
        while self.hold and written == held_at and not self.hold.is_set():
            await asyncio.sleep(0.002)
        if written < len(self.calls):
            await pause(self.call_delay)


async def pause(seconds: float) -> None:
    """Sleep, without giving up the event loop for no time at all."""
    if seconds:
        await asyncio.sleep(seconds)


Said = Reply | str | Call | Sequence[Call]
"""A reply, or a shorthand: text, a call, or a list of calls."""


@dataclass(frozen=True, slots=True)
class HttpError:
    """An error status, with a body in the vendor's own shape."""

    status: int = 500
    message: str = "The script asked for this error."
    _: KW_ONLY
    code: str | None = None
    """Such as "insufficient_quota"."""
    type: str | None = None
    """Left out, it is the vendor's usual type for the status."""
    retry_after: float | None = None


@dataclass(frozen=True, slots=True)
class StreamError:
    """A 200 that writes `after`, then reports an error. By default, that it is overloaded."""

    after: Said = ""
    _: KW_ONLY
    message: str = "Overloaded"
    code: str | None = None
    """OpenAI's error code, or Anthropic's error type."""


@dataclass(frozen=True, slots=True)
class CutStream:
    """A 200 that writes `after`, then ends with no stop reason and no terminal event."""

    after: Said = ""
    _: KW_ONLY
    abort: bool = False
    """Drop the connection, in place of ending the body cleanly."""


@dataclass(frozen=True, slots=True)
class Stall:
    """Silence for ever: after writing `after`, or with none, before even the headers."""

    after: Said | None = None


@dataclass(frozen=True, slots=True)
class Raw:
    """Any body at all, for garbage and for odd servers' streams. `FakeProvider` only."""

    body: bytes | str
    content_type: str = "text/event-stream"
    status: int = 200


Fault = HttpError | StreamError | CutStream | Stall | Raw
Step = Said | Fault | BaseException
R = TypeVar("R")
Script = Iterable[Step] | Callable[[R], Step | Awaitable[Step]]
"""Steps to play in order, or a function from each request to its step."""


def as_reply(said: object) -> Reply:
    """Spell a shorthand out."""
    if isinstance(said, Reply):
        return said
    if isinstance(said, str):
        return Reply(said)
    if isinstance(said, Call):
        return Reply(calls=[said])
    if isinstance(said, list | tuple):
        return Reply(calls=said)
    raise ConfigError(
        f"A script cannot play {said!r}. Use text, call(...), a list of calls, a Reply or a fault."
    )


class ScriptRunner(Generic[R]):
    """Hands out a script's steps, to any number of threads."""

    def __init__(self, script: Script[R]) -> None:
        if isinstance(script, (str, Call, Reply, BaseException, *get_args(Fault))):
            raise ConfigError(f"A script is a list or a function. Write [{script!r}].")
        self._function = script if callable(script) else None
        self._steps = iter(() if callable(script) else script)
        self._played = 0
        self._lock = threading.Lock()

    async def next(self, request: R) -> Reply | Fault:
        """The step that answers a request. An exception in the script is raised."""
        step = self._function(request) if self._function else self._take()
        step = await step if inspect.isawaitable(step) else step
        if isinstance(step, BaseException):
            raise step
        if isinstance(step, StreamError | CutStream | Stall) and step.after is not None:
            as_reply(step.after)  # a mistake in it is reported before anything is written
        return step if isinstance(step, Fault) else as_reply(step)

    def _take(self) -> Step:
        with self._lock:
            for step in self._steps:
                self._played += 1
                return step
        raise RequestError(
            f"The script ran out: it has no reply for request {self._played + 1}. Add one to it.",
            status=400,
        )
