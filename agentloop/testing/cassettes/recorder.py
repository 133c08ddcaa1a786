"""Passes requests on to the real models, and writes down what comes back."""

import asyncio
import json
import sys
from collections.abc import AsyncGenerator, Iterable, Iterator
from contextlib import aclosing, contextmanager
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
from agentloop.testing.cassettes.file import Exchange, Failure, Take
from agentloop.testing.cassettes.privacy import Secrets, ambient_secrets, anonymous, domain_of, tidy
from agentloop.testing.cassettes.requests import describe, said
from agentloop.testing.differences import Mask


@dataclass(slots=True)
class _Recording:
    """The transport that writes down what the real one answers to one request."""

    route: Route
    takes: list[Take]
    seen_secrets: set[str]
    latest: Attempt | None = None
    interrupted: bool = False

    def secrets(self, attempt: Attempt) -> Iterable[str]:
        return self.route.transport.secrets(attempt)

    async def send(self, attempt: Attempt) -> AsyncGenerator[Json, None]:
        self.latest, takes = attempt, self.takes
        if takes and takes[-1].was_refused:  # for our encoding, which a later version may mend
            takes.pop()
        takes.append(take := Take())
        try:
            async with aclosing(self.route.transport.send(attempt)) as events:
                async for event in events:
                    take.streamed = attempt.streamed
                    kept: Any = file.DONE if event is END_OF_STREAM else tidy(event)
                    take.events.append(json.loads(json.dumps(kept, default=str)))
                    yield event if event is END_OF_STREAM else kept
        except ModelError as error:
            take.error = self.failure(error)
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
    origin: str
    _exchanges: list[Exchange] = field(default_factory=list)
    _secrets: set[str] = field(default_factory=set)
    _sources: set[str] = field(default_factory=set)

    def target(self, route: Route) -> Target:
        return route.target

    @contextmanager
    def connect(self, route: Route, request: Request) -> Iterator[Route]:
        asked, quirks = describe(route, request), route.target.quirks
        # Until it ends it counts as cancelled, since the cassette may end first.
        exchange = Exchange(route.name, asked, quirks.provider, quirks.window, cancelled=True)
        self._exchanges.append(exchange)
        self._secrets.update(ambient_secrets())  # a test may set one for only a while
        where = endpoint_of(route.address) or route.target.endpoint
        self._sources.add(f"{route.name} at {domain_of(where)}")
        transport = _Recording(route, exchange.takes, self._secrets)
        try:
            # Shared rate limits depend on other runs and the clock, so they would not replay.
            yield replace(route, transport=transport, account=None)
        except ConfigError:  # it was never sent
            self._exchanges.remove(exchange)
            raise
        except ModelError as error:
            if transport.interrupted:  # by the adapter, which had heard only keep-alives
                exchange.takes[-1].error = replace(transport.failure(error), final=True)
            raise
        finally:
            exchange.cancelled = isinstance(sys.exception(), asyncio.CancelledError)
            exchange.summary = said(transport.latest.reader.partial()) if transport.latest else {}

    def save(self) -> None:
        if not self._exchanges:
            raise ConfigError(
                f"No model request was made, so {self.path} is not written. A cassette hears only "
                "agentloop's adapters in this process, not a Model of your own or a subprocess."
            )
        secrets = Secrets([*self._secrets, *ambient_secrets()])
        exchanges = [self._cleaned(exchange, secrets) for exchange in self._exchanges]
        origin = self.origin or ", ".join(sorted(self._sources))
        file.write(self.path, exchanges, secrets.hidden(origin))

    def _cleaned(self, exchange: Exchange, secrets: Secrets) -> Exchange:
        takes = [
            replace(
                take,
                events=secrets.hidden(take.events),
                error=take.error
                and replace(take.error, message=secrets.hidden(take.error.message)),
            )
            for take in exchange.takes
        ]
        request, summary = secrets.hidden([exchange.request, exchange.summary])
        if secrets.survive_in([exchange.model, request, summary, [take.events for take in takes]]):
            raise ConfigError(
                f"{self.path} is not written, because a credential would stay in it: "
                f"{exchange.model} repeats one. Keep it out of prompts and tools' results."
            )
        # Masked last: a mask could otherwise change a credential just enough to let it through.
        return replace(exchange, request=self.mask(request), takes=takes, summary=summary)
