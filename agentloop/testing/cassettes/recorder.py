"""Passes requests on to the real models, and writes down what comes back."""

import asyncio
import copy
import json
import sys
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from agentloop.adapters.adapter import Adapter, Attempt
from agentloop.adapters.reader import END_OF_STREAM
from agentloop.data.errors import ConfigError, ModelError
from agentloop.data.messages import Json
from agentloop.models.protocol import Request
from agentloop.testing.cassettes import file
from agentloop.testing.cassettes.file import Exchange, Failure, Take
from agentloop.testing.cassettes.privacy import Secrets, ambient_secrets, anonymous, domain_of, tidy
from agentloop.testing.cassettes.requests import describe, said
from agentloop.testing.differences import Mask


@dataclass(eq=False)
class Recorder:
    """A `Deck` that records. Nothing is written before `save`."""

    path: Path
    mask: Mask
    origin: str
    _exchanges: list[Exchange] = field(default_factory=list)
    _secrets: set[str] = field(default_factory=set)
    _sources: set[str] = field(default_factory=set)

    def recall(self, adapter: Adapter) -> Adapter:
        return adapter

    @contextmanager
    def connect(self, adapter: Adapter, request: Request) -> Iterator[Adapter]:
        asked = describe(adapter, request)
        quirks = adapter._target.quirks
        # Until it ends it counts as cancelled, since the cassette may end first.
        exchange = Exchange(adapter.name, asked, quirks.provider, quirks.window, cancelled=True)
        self._exchanges.append(exchange)
        self._secrets.update(ambient_secrets())  # a test may set one for only a while
        where = getattr(adapter, "_where", adapter._target.endpoint)
        self._sources.add(f"{adapter.name} at {domain_of(where)}")
        latest: list[Attempt] = []

        async def send(attempt: Attempt) -> AsyncGenerator[Json, None]:
            latest[:] = [attempt]
            takes = exchange.takes
            if takes and takes[-1].was_refused:  # for our encoding, which a later version may mend
                takes.pop()
            takes.append(take := Take())
            try:
                async with aclosing(adapter._send(attempt)) as events:
                    async for event in events:
                        take.streamed = attempt.streamed
                        kept: Any = file.DONE if event is END_OF_STREAM else tidy(event)
                        take.events.append(json.loads(json.dumps(kept, default=str)))
                        yield event if event is END_OF_STREAM else kept
            except ModelError as error:
                # LiteLLM may know the server only by the provider's name, which is no address.
                text = (
                    str(error) if where.isidentifier() else str(error).replace(where, "the server")
                )
                message = anonymous(text)
                take.error = Failure(type(error).__name__, message, error.status, error.retry_after)
                raise
            finally:
                self._secrets.update(adapter._secrets(attempt))

        connected = copy.copy(adapter)
        vars(connected)["_send"] = send
        try:
            yield connected
        except ConfigError:  # it was never sent
            self._exchanges.remove(exchange)
            raise
        finally:
            exchange.cancelled = isinstance(sys.exception(), asyncio.CancelledError)
            exchange.summary = said(latest[0].reader.partial()) if latest else {}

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
