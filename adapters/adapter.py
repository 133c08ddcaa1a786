"""What every adapter does with a request: encode it, send it, read the reply, and recover."""

import asyncio
import logging
from collections.abc import Hashable
from contextlib import aclosing
from dataclasses import replace
from typing import ClassVar

from agentloop.adapters.body import Body, write_body
from agentloop.adapters.failures import GARBAGE, Final, overflow_or, scrub
from agentloop.adapters.quirks import Target
from agentloop.adapters.reader import MALFORMED, Reader
from agentloop.adapters.recovery import refuses_private_data, without_refused
from agentloop.adapters.retries import Retries
from agentloop.adapters.transport import KEEP_ALIVE_TIMEOUTS, Attempt, Interceptor, Route, Transport
from agentloop.adapters.warming import warmed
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
from agentloop.models import interception
from agentloop.models.protocol import Emit, Request, StopReply
from agentloop.tools.locks import Pool

log = logging.getLogger("agentloop.adapters")

_MAX_RECOVERIES = 8
_KEEP_ALIVES = ("ping", "keepalive", "keep_alive", "response.queued", "response.in_progress")
_MAX_LEARNED = 1_024
_learned: dict[Target, Target] = {}
"""What refusals have shown about each model, for the life of the process."""

_ADVICE = {
    QuotaError: "Add credit or raise the account's limit.",
    RateLimitError: "Try again later, or run fewer requests at once.",
    ContextOverflowError: "Shorten the conversation, or use a model with a larger window.",
}


class Adapter:
    """A `Model` that is a wire format and a transport."""

    wire: ClassVar[Wire]

    def __init__(
        self,
        target: Target,
        transport: Transport,
        *,
        address: str,
        account: Hashable,
        key_advice: str,
        window: int | None,
        retries: int | Retries,
        timeout: float | None,
        pool: Pool | None,
    ) -> None:
        if not target.model.strip():
            raise ConfigError(f'The model has no name. Write it as "{target.prefix}:NAME".')
        if timeout is not None and not (isinstance(timeout, int | float) and timeout > 0):
            raise ConfigError(f"A model's timeout is a number of seconds above 0, not {timeout!r}.")
        if not isinstance(pool, Pool | None):
            raise ConfigError(f"A model's pool is a Pool, such as Pool(4), not {pool!r}.")
        name = f"{target.prefix}:{target.model}"
        self._retries = retries if isinstance(retries, Retries) else Retries(retries)
        self._route = Route(name, target, transport, address, (account, target.model))
        self._key_advice, self._window = key_advice, window
        self._timeout, self._pool = timeout, pool

    @property
    def name(self) -> str:
        return self._route.name

    @property
    def address(self) -> str:
        """The server's scheme, host and port. Empty if only LiteLLM or a cloud's SDK knows."""
        return self._route.address

    @property
    def window(self) -> int | None:
        return self._window or self._served().quirks.window

    @property
    def max_tools(self) -> int | None:
        return self._served().quirks.max_tools

    @property
    def billing(self) -> Usage:
        """No tokens, but the provider and model whose prices apply."""
        target = self._served()
        return Usage(provider=target.quirks.provider, model=target.model)

    def __repr__(self) -> str:
        target = self._route.target
        named = f", provider={target.prefix!r}" * (target.prefix != target.wire)
        return f"{type(self).__name__}({target.model!r}{named})"

    def _served(self) -> Target:
        interceptor: Interceptor | None = interception.current()
        return interceptor.target(self._route) if interceptor else self._route.target

    async def respond(self, request: Request, emit: Emit) -> AssistantMessage:
        """Return the whole reply, or raise a `ModelError`."""
        interceptor: Interceptor | None = interception.current(request.memo)
        if interceptor is None:
            async with warmed(self._route, request) as route:
                return await self._respond(route, request, emit)
        with interceptor.connect(self._route, request) as route:
            return await self._respond(route, request, emit)

    async def _respond(self, route: Route, request: Request, emit: Emit) -> AssistantMessage:
        target = _learned.get(route.target, route.target)
        afresh, tokens = False, 0

        async def ask() -> AssistantMessage:
            nonlocal target, afresh, tokens
            body = self._write(target, request, afresh)
            tokens = body.tokens
            for left in reversed(range(_MAX_RECOVERIES)):
                try:
                    return await self._attempt(route, request, body, emit)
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
            message = await self._retries.run(
                ask, announce, route.account, self._pool, route.instant
            )
        except ModelError as error:
            raised: Exception = overflow_or(error, request, tokens, self.window)
        except Final as final:
            raised = final.error
        else:
            if target is not route.target:
                if len(_learned) >= _MAX_LEARNED:
                    _learned.clear()
                _learned[route.target] = target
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

    async def _attempt(
        self, route: Route, request: Request, body: Body, emit: Emit
    ) -> AssistantMessage:
        """Make one HTTP request. Every attempt of every adapter passes through here."""
        timeout = self._timeout or (300 if body.stream else 600)
        attempt = Attempt(request, body, self.wire.reader(body.names), timeout)
        attempt.reader.watched = request.watched
        try:
            message = await _read(route.transport, attempt, emit)
        except TimeoutError:
            seconds = f"{timeout * KEEP_ALIVE_TIMEOUTS:g}"
            said = f"sent only keep-alives for {seconds} seconds. Try again, or raise the timeout."
            raise Final(UnavailableError(f"{self.name}: the server {said}")) from None
        except StopReply:
            message = attempt.reader.partial()
        except ModelError as error:
            self._explain(error, route, attempt)
            if "tool_use_failed" not in str(error):
                raise error from None
            # Groq checks calls itself, and reports the model's slip as the caller's.
            said = str(error).removeprefix(self.name)
            message = replace(attempt.reader.partial(), stop="malformed", problem=MALFORMED + said)
        return self._stamp(message, route, attempt)

    def _explain(self, error: ModelError, route: Route, attempt: Attempt) -> None:
        said = " ".join(scrub(mend(str(error)), route.transport.secrets(attempt)).split())
        said = "".join(filter(str.isprintable, said if len(said) < 1500 else said[:1500] + "..."))
        advice = self._key_advice if isinstance(error, AuthError) else _ADVICE.get(type(error))
        if isinstance(error, ContextOverflowError) and error.limit != "tokens":
            advice = "Send fewer, smaller or other images and documents."
        if "Function tools with reasoning_effort" in said:
            advice = f'Use "openai:{route.target.model}", which is the Responses API.'
        error.args = (f"{self.name}: {said} {advice or ''}".rstrip(),)
        error.__context__ = None  # the SDK's exception holds the request's headers

    def _stamp(self, message: AssistantMessage, route: Route, attempt: Attempt) -> AssistantMessage:
        target, reader = route.target, attempt.reader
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
            message.problem and scrub(message.problem, route.transport.secrets(attempt)),
            Origin(
                target.wire, target.model, target.endpoint, attempt.body.fingerprint, response_id
            ),
            usage.billed_as(target.quirks.provider, served or self.billing.model),
        )


async def _read(transport: Transport, attempt: Attempt, emit: Emit) -> AssistantMessage:
    """Raises `TimeoutError` if the server keeps the connection busy and says nothing."""
    reader, clock = attempt.reader, asyncio.get_running_loop().time
    async with attempt.timer, aclosing(transport.send(attempt)) as events:
        async for event in events:
            try:
                (reader.event if attempt.streamed else reader.body)(event)
                if clock() > attempt.restart_after and not _is_keep_alive(event):
                    attempt.restart_timer()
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


def _is_keep_alive(event: Json) -> bool:
    if "type" in event:
        return event["type"] in _KEEP_ALIVES
    deltas = [choice.get("delta") or {} for choice in event.get("choices") or ()]
    return not any(value for delta in deltas for name, value in delta.items() if name != "role")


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
