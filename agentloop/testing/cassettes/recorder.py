"""Passes requests on to the real models, and writes down what comes back."""

import asyncio
import json
import sys
from collections.abc import AsyncGenerator, Callable, Iterable, Iterator
from contextlib import aclosing, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from agentloop.adapters.providers import endpoint_of
from agentloop.adapters.quirks import Target
from agentloop.adapters.reader import END_OF_STREAM
from agentloop.adapters.transport import Attempt, Route
from agentloop.data.errors import ConfigError, ModelError
from agentloop.data.messages import Json
from agentloop.models.protocol import Request
from agentloop.testing.cassettes import file
from agentloop.testing.cassettes.file import Exchange, Failure, RecordedAttempt
from agentloop.testing.cassettes.privacy import (
    Credentials,
    Secrets,
    ambient_secrets,
    anonymous,
    domain_of,
    tidy,
)
from agentloop.testing.cassettes.replayer import Replayer
from agentloop.testing.cassettes.requests import describe, said
from agentloop.testing.differences import Mask
from agentloop.testing.redaction import Redactor

asking_model = ContextVar("agentloop_asking_model", default=False)
"""The HTTP request that is being made is a model's, not a tool's."""


async def _next(events: AsyncGenerator[Json, None]) -> Json | None:
    """Marks only the wait for an event, since a tool may start between two of them."""
    asking_model.set(True)
    try:
        return await anext(events, None)
    finally:
        asking_model.set(False)


@dataclass(slots=True)
class _RecordingTransport:
    """The transport that writes down what the real one answers to one request."""

    route: Route
    attempts: list[RecordedAttempt]
    seen_secrets: set[str]
    latest: Attempt | None = None
    interrupted: bool = False

    def secrets(self, attempt: Attempt) -> Iterable[str]:
        return self.route.transport.secrets(attempt)

    async def send(self, attempt: Attempt) -> AsyncGenerator[Json, None]:
        self.latest, attempts = attempt, self.attempts
        # A refusal of our encoding is not kept, since a later version may mend it.
        if attempts and attempts[-1].was_refused:
            attempts.pop()
        attempts.append(recorded := RecordedAttempt())
        try:
            async with aclosing(self.route.transport.send(attempt)) as events:
                while (event := await _next(events)) is not None:
                    recorded.streamed = attempt.streamed
                    kept: Any = file.DONE if event is END_OF_STREAM else tidy(event)
                    recorded.events.append(json.loads(json.dumps(kept, default=str)))
                    yield event if event is END_OF_STREAM else kept
        except ModelError as error:
            recorded.error = self.failure(error)
            raise
        except asyncio.CancelledError:
            self.interrupted = True
            raise
        finally:
            self.seen_secrets.update(self.secrets(attempt))

    def failure(self, error: ModelError) -> Failure:
        text, limit = str(error), getattr(error, "limit", None)
        if self.route.address:
            text = text.replace(endpoint_of(self.route.address), "the server")
        return Failure(
            type(error).__name__, anonymous(text), error.status, error.retry_after, limit
        )


@dataclass(eq=False)
class Recorder:
    """An `Interceptor` that records. Nothing is written before `save`."""

    path: Path
    mask: Mask
    redactor: Redactor
    origin: str
    previous: Replayer | None
    """Answers the requests that have not changed."""
    http: list[Json] | None
    credentials: Credentials = field(default_factory=Credentials)
    _exchanges: list[Exchange] = field(default_factory=list)
    _secrets: set[str] = field(default_factory=set)
    _sources: set[str] = field(default_factory=set)

    def target(self, route: Route) -> Target:
        return route.target

    @contextmanager
    def connect(self, route: Route, request: Request) -> Iterator[Route]:
        where = endpoint_of(route.address) or route.target.endpoint
        model, sources = route.name, [f"{route.name} at {domain_of(where)}"]
        if self.previous and (replay := self.previous.unchanged(route, request)):
            model, route = replay.exchange.model, replay.serving(route)
            sources = self.previous.recording.origin.split(", ")
        asked, target = describe(route, request), route.target
        served = target.quirks.provider, target.quirks.window
        wire = "" if model.startswith(f"{target.wire}:") else target.wire
        # Until it ends it counts as cancelled, since the cassette may end first.
        exchange = Exchange(model, asked, *served, cancelled=True, wire=wire)
        self._exchanges.append(exchange)
        self._secrets.update(ambient_secrets())  # a test may set one for only a while
        self._sources.update(sources)
        transport = _RecordingTransport(route, exchange.attempts, self._secrets)
        try:
            # Shared rate limits depend on other runs and the clock, so they would not replay.
            yield replace(route, transport=transport, account=None)
        except ConfigError:  # it was never sent
            self._exchanges.remove(exchange)
            raise
        except ModelError as error:
            if transport.interrupted:  # by the adapter, which had heard only keep-alives
                exchange.attempts[-1].error = replace(transport.failure(error), final=True)
            raise
        finally:
            exchange.cancelled = isinstance(sys.exception(), asyncio.CancelledError)
            exchange.summary = said(transport.latest.reader.partial()) if transport.latest else {}

    def save(self) -> None:
        if not self._exchanges and not self.http:
            raise ConfigError(
                f"No model request was made, so {self.path} is not written. A cassette sees only "
                "agentloop's adapters in this process, not a Model of your own or a subprocess."
            )
        exchanges = self._exchanges
        if self.http is not None:  # a tool may pass on what a response held
            exchanges = [replace(e, request=self.credentials.hidden(e.request)) for e in exchanges]
        secrets = Secrets([*self._secrets, *self.credentials.found, *ambient_secrets()])

        def hidden(value: Any) -> Any:
            return self.redactor(secrets.hidden(value))

        if self.previous:  # a reply may keep a placeholder, whose number must not be used again
            self.redactor.reserve([[each.summary for each in exchanges], self.http])
        # Twice, since a value may be recognised only after it has appeared elsewhere.
        for _ in range(2 if self.redactor else 1):
            http = hidden(self.http)
            cleaned = [_changed(exchange, hidden) for exchange in exchanges]
        for each in cleaned:
            events = [recorded.events for recorded in each.attempts]
            if secrets.survive_in([each.model, each.request, each.summary, events]):
                raise ConfigError(
                    f"{self.path} is not written, because a credential would stay in it: "
                    f"{each.model} repeats one. Keep it out of prompts and tools' results."
                )
        # Masked last: a mask could otherwise change a credential just enough to let it through.
        # What a response repeats is in the file anyway, and a replay must know it to replace it.
        responses = json.dumps([[each.summary for each in cleaned], http])
        for each in cleaned:
            each.request = self.mask(each.request, lambda text: json.dumps(text)[1:-1] in responses)
        origin = hidden(self.origin or ", ".join(sorted(self._sources)))
        file.write(self.path, file.Recording(cleaned, origin, http), self.mask)


def _changed(exchange: Exchange, change: Callable[[Any], Any]) -> Exchange:
    request, summary = change([exchange.request, exchange.summary])
    attempts = [
        replace(
            recorded,
            events=change(recorded.events),
            error=recorded.error
            and replace(recorded.error, message=change(recorded.error.message)),
        )
        for recorded in exchange.attempts
    ]
    return replace(exchange, request=request, attempts=attempts, summary=summary)
