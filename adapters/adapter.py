"""What every adapter does with a request: encode it, send it, read the reply, and recover."""

import logging
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Iterable
from contextlib import aclosing
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

from agentloop.adapters.body import Body, write_body
from agentloop.adapters.failures import GARBAGE, Final, scrub
from agentloop.adapters.quirks import Target, target_for
from agentloop.adapters.reader import MALFORMED, Reader
from agentloop.adapters.recovery import refuses_private_data, without_refused
from agentloop.adapters.retries import Retries
from agentloop.adapters.wire import Wire
from agentloop.data.errors import (
    AuthError,
    ConfigError,
    ContextOverflowError,
    FormatError,
    ModelError,
    QuotaError,
    RateLimitError,
    RequestError,
    UnavailableError,
)
from agentloop.data.events import Retrying
from agentloop.data.jsontext import dumps, mend
from agentloop.data.messages import AssistantMessage, Json, Origin, Reasoning, Text
from agentloop.data.usage import Usage, estimate_tokens
from agentloop.models.protocol import Emit, Request, StopReply

log = logging.getLogger("agentloop.adapters")

_MAX_RECOVERIES = 8
_MAX_LEARNED = 1_024
_learned: dict[Target, Target] = {}
"""What refusals have shown about each model, for the life of the process."""

_ADVICE = {
    QuotaError: "Add credit or raise the account's limit.",
    RateLimitError: "Try again later, or run fewer requests at once.",
    ContextOverflowError: "Shorten the conversation, or use a model with a larger window.",
}


@dataclass(slots=True)
class Attempt:
    """One try at one request."""

    request: Request
    body: Body
    reader: Reader
    streamed: bool = True
    """The reply comes as events. The transport clears it before it gives a whole body."""
    sent: Any = field(default=None, repr=False)
    """The HTTP request, once there is one. Its headers tell which secrets to scrub."""


class Adapter(ABC):
    """A `Model` behind a wire format. A subclass supplies the transport."""

    wire: ClassVar[Wire]

    def __init__(
        self, model: str, endpoint: str, window: int | None, retries: int | Retries
    ) -> None:
        if not model.strip():
            raise ConfigError(f'The model has no name. Write it as "{self.wire.name}:NAME".')
        self._target = target_for(self.wire.name, model, endpoint)
        self._window = window
        self._retries = retries if isinstance(retries, Retries) else Retries(retries)

    @property
    def name(self) -> str:
        return f"{self.wire.name}:{self._target.model}"

    @property
    def window(self) -> int | None:
        return self._window or self._target.quirks.window

    @property
    def billing(self) -> Usage:
        """No tokens, but the provider and model whose prices apply."""
        return Usage(provider=self._target.quirks.provider, model=self._target.model)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._target.model!r})"

    @abstractmethod
    def _send(self, attempt: Attempt) -> AsyncGenerator[Json, None]:
        """Send the body, and yield the reply's events or its whole body. Errors are typed."""

    @abstractmethod
    def _secrets(self, attempt: Attempt) -> Iterable[str]: ...

    @property
    @abstractmethod
    def _key_advice(self) -> str: ...

    async def respond(self, request: Request, emit: Emit) -> AssistantMessage:
        """Return the whole reply, or raise a `ModelError`."""
        target = _learned.get(self._target, self._target)
        afresh = False

        async def ask() -> AssistantMessage:
            nonlocal target, afresh
            body = self._write(target, request, afresh)
            for left in reversed(range(_MAX_RECOVERIES)):
                try:
                    return await self._attempt(request, body, emit)
                except RequestError as error:
                    if isinstance(error, ContextOverflowError) or not left:
                        raise
                    refused, said = body.content, str(error)
                    lessons = [*without_refused(target, body.fields, said)]
                    if not afresh and refuses_private_data(said):
                        afresh = True
                        lessons.insert(0, (target, "the reasoning that was sent back"))
                    for target, what in lessons:
                        body = self._write(target, request, afresh)
                        if body.content != refused:
                            log.warning(
                                "%s refused %s, and is asked again without.", self.name, what
                            )
                            break
                    else:
                        raise
                    announce(error, 0.0)
            raise AssertionError("the last pass returns or raises")

        def announce(error: ModelError, delay: float) -> None:
            try:
                emit(Retrying(type(error).__name__, self.name, delay))
            except Exception as raised:
                raise Final(raised) from None

        try:
            message = await self._retries.run(ask, announce)
        except Final as final:
            raised = final.error
        else:
            if target is not self._target:
                if len(_learned) >= _MAX_LEARNED:
                    _learned.clear()
                _learned[self._target] = target
            return message
        raise raised

    def _write(self, target: Target, request: Request, afresh: bool) -> Body:
        try:
            return write_body(self.wire, target, request, afresh=afresh)
        except GARBAGE as error:
            raise FormatError(
                f"The request for {self.name} cannot be written as JSON ({error}). "
                "Check the history, the tools' schemas and settings.extra."
            ) from error

    async def _attempt(self, request: Request, body: Body, emit: Emit) -> AssistantMessage:
        """Make one HTTP request. Every attempt of every adapter passes through here."""
        attempt = Attempt(request, body, self.wire.reader(body.names))
        try:
            message = await self._read(attempt, emit)
        except StopReply:
            message = attempt.reader.partial()
        except ModelError as error:
            self._explain(error, attempt)
            if "tool_use_failed" not in str(error):
                raise error from None
            # Groq checks calls itself, and reports the model's slip as the caller's.
            said = str(error).removeprefix(self.name)
            message = replace(attempt.reader.partial(), stop="malformed", problem=MALFORMED + said)
        return self._stamp(message, attempt)

    async def _read(self, attempt: Attempt, emit: Emit) -> AssistantMessage:
        reader = attempt.reader
        async with aclosing(self._send(attempt)) as events:
            async for event in events:
                try:
                    (reader.event if attempt.streamed else reader.body)(event)
                except GARBAGE as error:
                    raise _unreadable(error) from None
                if reader.news:
                    _tell(reader, emit)
        try:
            message = reader.finish()
        except GARBAGE as error:
            raise _unreadable(error) from None
        _tell(reader, emit)
        return message

    def _explain(self, error: ModelError, attempt: Attempt) -> None:
        said = " ".join(scrub(mend(str(error)), self._secrets(attempt)).split())
        said = "".join(filter(str.isprintable, said if len(said) < 1500 else said[:1500] + "..."))
        advice = self._key_advice if isinstance(error, AuthError) else _ADVICE.get(type(error))
        if "Function tools with reasoning_effort" in said:
            advice = f'Use "openai:{self._target.model}", which is the Responses API.'
        error.args = (f"{self.name}: {said} {advice or ''}".rstrip(),)
        error.__context__ = None  # the SDK's exception holds the request's headers

    def _stamp(self, message: AssistantMessage, attempt: Attempt) -> AssistantMessage:
        target, reader = self._target, attempt.reader
        usage = message.usage
        if not (usage and usage.total_tokens):
            texts = [p.text for p in message.content if isinstance(p, Text | Reasoning)]
            texts += [c.name + dumps(c.broken or c.arguments).decode() for c in message.tool_calls]
            usage = Usage(attempt.body.tokens, estimate_tokens("".join(texts)), estimated=True)
        served = mend(reader.model) if isinstance(reader.model, str) else ""
        response_id = mend(reader.response_id) if isinstance(reader.response_id, str) else ""
        return AssistantMessage(
            message.content,
            message.stop,
            message.problem and scrub(message.problem, self._secrets(attempt)),
            Origin(
                target.wire, target.model, target.endpoint, attempt.body.fingerprint, response_id
            ),
            replace(usage, provider=target.quirks.provider, model=served or self.billing.model),
        )


def _tell(reader: Reader, emit: Emit) -> None:
    news, reader.news = reader.news, []
    try:
        for item in news:
            emit(item)
    except StopReply:
        raise
    except Exception as error:
        raise Final(error) from None


def _unreadable(error: Exception) -> UnavailableError:
    return UnavailableError(
        f"the reply is not in this API's format ({type(error).__name__}: {error}). "
        "Check the base URL."
    )
