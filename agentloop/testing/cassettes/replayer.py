"""Answers requests from a cassette."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NoReturn

from agentloop.adapters.failures import Final
from agentloop.adapters.quirks import Target
from agentloop.adapters.reader import END_OF_STREAM
from agentloop.adapters.transport import Attempt, Route
from agentloop.data import errors
from agentloop.data.messages import Json
from agentloop.models.protocol import Request
from agentloop.testing.cassettes import file
from agentloop.testing.cassettes.file import RECORD
from agentloop.testing.cassettes.matching import MatchRules, RecordedRequests
from agentloop.testing.cassettes.privacy import Credentials
from agentloop.testing.cassettes.requests import describe, is_summary
from agentloop.testing.differences import MismatchError, printable
from agentloop.testing.rewriting import replaced

CANCEL_SECONDS = 60.0
"""How long a request that was cancelled while it was recorded waits to be cancelled again."""


class Replayer:
    """An `Interceptor` that replays. After a mismatch it answers nothing, so none is swallowed."""

    def __init__(self, path: Path, rules: MatchRules) -> None:
        self._path, self.recording = path, file.read(path)
        self._exchanges, self._http = self.recording.exchanges, self.recording.http or []
        self._mismatch = ""
        requests = [{"model": each.model, **each.request} for each in self._exchanges]
        if rules.redactor:
            replies = [[recorded.events for recorded in each.attempts] for each in self._exchanges]
            rules.redactor.reserve([requests, replies, self._http])
        self._model_requests = RecordedRequests("request", requests, rules)
        tool_requests = [each["request"] for each in self._http]
        self._tool_requests = RecordedRequests("tool request", tool_requests, rules)

    @contextmanager
    def checked(self) -> Iterator[None]:
        """Fail the block if it hid a mismatch, or left a recording unused."""
        try:
            yield
        except Exception as error:
            if self._mismatch and not isinstance(error, MismatchError):
                raise MismatchError(self._mismatch) from error
            raise
        left = [n for n in self._model_requests.unplayed if not self._exchanges[n].cancelled]
        unsent = [n for n in self._tool_requests.unplayed if self._http[n]["response"]]
        unused = self._model_requests.unused(left) or self._tool_requests.unused(unsent)
        if self._mismatch or unused:
            self._fail(unused)

    def target(self, route: Route) -> Target:
        recorded = next((each for each in self._exchanges if each.model == route.name), None)
        return _as_served(route.target, recorded) if recorded else route.target

    @contextmanager
    def connect(self, route: Route, request: Request) -> Iterator[Route]:
        today = self._described(route, request)
        number, changes = self._summary_again(today) or self._claim(self._model_requests, today)
        transport = self._transport(number, changes)
        if not _can_read(route, transport.exchange):
            self._fail(
                f"{route.name} cannot read the replies of {printable(transport.exchange.model)}, "
                "which speaks another API."
            )
        try:
            yield transport.serving(route)
        except errors.ModelError:
            if transport.left:
                transport.fail("is tried less often than was recorded")
            raise

    def unchanged(self, route: Route, request: Request) -> "ReplayTransport | None":
        """The recorded answer to a request, if it has one that ended by itself."""
        if not (claimed := self._model_requests.claim(self._described(route, request))):
            return None
        exchange = (transport := self._transport(*claimed)).exchange
        stopped = exchange.cancelled or any(t.error and t.error.final for t in exchange.attempts)
        return transport if _can_read(route, exchange) and not stopped else None

    def answer_http(self, request: Json) -> Json | None:
        """The recorded response to a tool's own request, unless that was cancelled."""
        number, changes = self._claim(self._tool_requests, request)
        response: Json | None = replaced(self._http[number]["response"], changes)
        return response

    def _described(self, route: Route, request: Request) -> Json:
        described = {"model": route.name, **describe(route, request)}
        return described if self.recording.http is None else Credentials().hidden(described)

    def _summary_again(self, request: Json) -> tuple[int, dict[str, str]] | None:
        """Another version may have summarised in fewer requests. Its last reply serves the rest."""
        if not is_summary(request) or self._mismatch:
            return None
        recorded = [n for n, each in enumerate(self._exchanges) if is_summary(each.request)]
        is_spent = recorded and set(recorded).isdisjoint(self._model_requests.unplayed)
        return (recorded[-1], {}) if is_spent else None

    def _claim(self, recorded: RecordedRequests, request: Json) -> tuple[int, dict[str, str]]:
        if self._mismatch:
            self._fail("")
        return recorded.claim(request) or self._fail(recorded.difference(request))

    def _transport(self, number: int, changes: dict[str, str]) -> "ReplayTransport":
        exchange = self._exchanges[number]
        attempts = [replace(a, events=replaced(a.events, changes)) for a in exchange.attempts]
        return ReplayTransport(
            exchange, attempts, lambda what: self._fail(f"Request {number + 1} {what}.")
        )

    def _fail(self, what: str) -> NoReturn:
        self._mismatch = self._mismatch or (
            f"This run does not match the cassette {self._path}. {what}\n"
            "Mask text that changes from run to run. "
            f"If the change is meant, record it again: {RECORD}"
        )
        raise MismatchError(self._mismatch) from None


@dataclass(slots=True)
class ReplayTransport:
    """The transport that answers with one request's recorded attempts."""

    exchange: file.Exchange
    left: list[file.RecordedAttempt]
    fail: Callable[[str], NoReturn]

    def serving(self, route: Route) -> Route:
        target = _as_served(route.target, self.exchange)
        return replace(route, target=target, transport=self, account=None, instant=True)

    def secrets(self, attempt: Attempt) -> Iterable[str]:
        return ()

    async def send(self, attempt: Attempt) -> AsyncGenerator[Json, None]:
        last = self.exchange.attempts[-1:]
        # Asked again with a field less, the model refused again, or that would be recorded.
        recorded = self.left.pop(0) if self.left else next((t for t in last if t.was_refused), None)
        if recorded:
            attempt.streamed = recorded.streamed
            for event in recorded.events:
                yield END_OF_STREAM if event == file.DONE else event
                await asyncio.sleep(0)  # whoever reads the stream sees it grow
            if failure := recorded.error:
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
        if not recorded:
            self.fail("is tried more often than was recorded")


def _as_served(target: Target, exchange: file.Exchange) -> Target:
    """The target with what the recorded server's address told: who bills, and the window."""
    quirks = replace(target.quirks, provider=exchange.provider, window=exchange.window)
    return replace(target, quirks=quirks)


def _can_read(route: Route, exchange: file.Exchange) -> bool:
    prefix = exchange.model.partition(":")[0]
    return prefix == route.target.prefix or (exchange.wire or prefix) == route.target.wire
