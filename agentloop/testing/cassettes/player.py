"""Answers requests from a cassette, and says how one that is not in it differs."""

import asyncio
import itertools
from collections.abc import AsyncGenerator, Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NoReturn

import vcr
from vcr.cassette import Cassette
from vcr.errors import UnhandledHTTPRequestError

from agentloop.adapters.failures import Final
from agentloop.adapters.quirks import Target
from agentloop.adapters.reader import END_OF_STREAM
from agentloop.adapters.transport import Attempt, Route
from agentloop.data import errors
from agentloop.data.messages import Json
from agentloop.models.protocol import Request
from agentloop.testing.cassettes import file
from agentloop.testing.cassettes.file import RECORD
from agentloop.testing.cassettes.privacy import Secrets, ambient_secrets
from agentloop.testing.cassettes.requests import describe
from agentloop.testing.differences import Mask, MismatchError, diff, places, printable

CANCEL_SECONDS = 60.0
"""How long a request that was cancelled while it was recorded waits to be cancelled again."""


def _same(today: Any, recorded: Any) -> bool:
    old, new = recorded.body, today.body
    return len(old["messages"]) == len(new["messages"]) and not any(places(old, new))


class Player:
    """An `Interceptor` that replays. After a mismatch it answers nothing, so none is swallowed."""

    def __init__(self, path: Path, mask: Mask) -> None:
        self._path, self._mask = path, mask
        self._exchanges = file.read(path, mask)
        self._mismatch = ""
        self._tape = Cassette(str(path), record_mode=vcr.mode.NONE, match_on=[_same])
        for number, exchange in enumerate(self._exchanges):
            self._tape.append(_asking(exchange.model, exchange.request), number)

    @contextmanager
    def checked(self) -> Iterator[None]:
        """Fail the block if it hid a mismatch, or left a recording unused."""
        try:
            yield
        except Exception as error:
            if self._mismatch and not isinstance(error, MismatchError):
                raise MismatchError(self._mismatch) from error
            raise
        unused = [n for n in self._unplayed() if not self._exchanges[n].cancelled]
        if self._mismatch or unused:
            self._fail(self._unused(unused) if unused else "")

    def target(self, route: Route) -> Target:
        recorded = next((each for each in self._exchanges if each.model == route.name), None)
        return _as_served(route.target, recorded) if recorded else route.target

    @contextmanager
    def connect(self, route: Route, request: Request) -> Iterator[Route]:
        number = self._claim(route.name, describe(route, request))
        exchange = self._exchanges[number]
        transport = _Replay(
            exchange, list(exchange.takes), lambda what: self._fail(f"Request {number + 1} {what}.")
        )
        try:
            target = _as_served(route.target, exchange)
            yield replace(route, target=target, transport=transport, account=None, instant=True)
        except errors.ModelError:
            if transport.left:
                transport.fail("is tried less often than was recorded")
            raise

    def _claim(self, model: str, request: Json) -> int:
        if self._mismatch:
            self._fail("")
        today = _asking(model, self._mask(request))
        with suppress(UnhandledHTTPRequestError):
            return int(self._tape.play_response(today))
        # Only now: today's credential may have been ordinary text when this was recorded.
        today = _asking(model, self._mask(Secrets(ambient_secrets()).hidden(request)))
        try:
            return int(self._tape.play_response(today))
        except UnhandledHTTPRequestError:
            self._fail(self._nearest(today.body))

    def _unplayed(self) -> list[int]:
        return [n for n in range(len(self._exchanges)) if not self._tape.play_counts[n]]

    def _nearest(self, today: Json) -> str:
        recorded = {n: self._tape.data[n][0].body for n in self._unplayed()}
        if not recorded:
            return (
                f"It makes a request more than the {len(self._exchanges)} recorded: {_end(today)}"
            )

        def distance(number: int) -> tuple[int, int]:
            old = recorded[number]
            changes = len(list(itertools.islice(places(old, today), 100)))
            return abs(len(old["messages"]) - len(today["messages"])), changes

        number = min(recorded, key=distance)
        return f"Request {number + 1} differs (- recorded, + now):\n{diff(recorded[number], today)}"

    def _unused(self, numbers: list[int]) -> str:
        return (
            f"{len(numbers)} of the {len(self._exchanges)} recorded requests went unused. The "
            f"first is request {numbers[0] + 1}: {_end(self._exchanges[numbers[0]].request)}"
        )

    def _fail(self, what: str) -> NoReturn:
        self._mismatch = self._mismatch or (
            f"This run does not match the cassette {self._path}. {what}\n"
            f"If the change is meant, record it again: {RECORD}"
        )
        raise MismatchError(self._mismatch) from None


@dataclass(slots=True)
class _Replay:
    """The transport that answers with one request's recorded attempts."""

    exchange: file.Exchange
    left: list[file.Take]
    fail: Callable[[str], NoReturn]

    def secrets(self, attempt: Attempt) -> Iterable[str]:
        return ()

    async def send(self, attempt: Attempt) -> AsyncGenerator[Json, None]:
        last = self.exchange.takes[-1:]
        # Asked again with a field less, the model refused again, or that would be recorded.
        take = self.left.pop(0) if self.left else next((t for t in last if t.was_refused), None)
        if take:
            attempt.streamed = take.streamed
            for event in take.events:
                yield END_OF_STREAM if event == file.DONE else event
                await asyncio.sleep(0)  # whoever reads the stream sees it grow
            if failure := take.error:
                kind = getattr(errors, failure.type)
                error = kind(
                    failure.message, status=failure.status, retry_after=failure.retry_after
                )
                if failure.limit:
                    error.limit = failure.limit
                raise Final(error) if failure.final else error
        if self.exchange.cancelled and not self.left:
            await asyncio.sleep(CANCEL_SECONDS)
            self.fail("was cancelled then, and is not now")
        if not take:
            self.fail("is tried more often than was recorded")


def _as_served(target: Target, exchange: file.Exchange) -> Target:
    """The target with what the recorded server's address told: who bills, and the window."""
    quirks = replace(target.quirks, provider=exchange.provider, window=exchange.window)
    return replace(target, quirks=quirks)


def _asking(model: str, request: Json) -> Any:
    return vcr.Request("POST", model, {"model": model, **request}, {})


def _end(request: Json) -> str:
    return f"it ends with {printable(str(request['messages'][-1:])[1:-1])}"
