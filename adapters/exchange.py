"""One request to a model: encodes it, sends it, reads the reply, and recovers from refusals."""

import asyncio
import logging
from contextlib import aclosing
from dataclasses import dataclass, field, replace

from agentloop.adapters.body import Body, write_body
from agentloop.adapters.failures import GARBAGE, Final, scrub
from agentloop.adapters.quirks import Target
from agentloop.adapters.reader import MALFORMED, Reader
from agentloop.adapters.recovery import refuses_private_data, without_refused
from agentloop.adapters.transport import KEEP_ALIVE_TIMEOUTS, Attempt, Route
from agentloop.adapters.wire import Wire
from agentloop.data.errors import (
    AuthError,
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
_KEEP_ALIVES = ("ping", "keepalive", "keep_alive", "response.queued", "response.in_progress")
_MAX_LEARNED = 1_024
_learned: dict[Target, Target] = {}
"""What refusals have shown about each model, for the life of the process."""

_ADVICE = {
    QuotaError: "Add credit or raise the account's limit.",
    RateLimitError: "Try again later, or run fewer requests at once.",
    ContextOverflowError: "Shorten the conversation, or use a model with a larger window.",
}


@dataclass(slots=True)
class Exchange:
    """A request on its route, with what its attempts have found out so far."""

    wire: Wire
    route: Route
    request: Request
    emit: Emit
    timeout: float | None
    key_advice: str
    billed_model: str
    """Whose prices apply, if the reply does not name its model."""
    tokens: int = field(default=0, init=False)
    """The request's estimated size."""
    _target: Target = field(init=False)
    _afresh: bool = field(default=False, init=False)

    def __post_init__(self) -> None:
        self._target = _learned.get(self.route.target, self.route.target)

    async def ask(self) -> AssistantMessage:
        """Send the request, and again without any part that the server refuses."""
        body, recoveries = self._write(), 0
        self.tokens = body.tokens
        while True:
            try:
                message = await self._attempt(body)
                break
            except RequestError as error:
                recoveries += 1
                if isinstance(error, ContextOverflowError) or recoveries == _MAX_RECOVERIES:
                    raise
                if not (changed := self._without_refused(body, str(error))):
                    raise
                body = changed
                self.announce(error, 0.0)
        if self._target is not self.route.target:
            if len(_learned) >= _MAX_LEARNED:
                _learned.clear()
            _learned[self.route.target] = self._target
        return message

    def announce(self, error: ModelError, delay: float) -> None:
        """Tell the consumer that the reply so far is void, and the request will be sent again."""
        try:
            self.emit(Retrying(type(error).__name__, self.route.name, delay))
        except Exception as raised:
            raise Final(raised) from None

    def _without_refused(self, refused: Body, said: str) -> Body | None:
        lessons = [*without_refused(self._target, refused.fields, said)]
        if not self._afresh and refuses_private_data(said):
            self._afresh = True
            lessons.insert(0, (self._target, "the reasoning that was sent back"))
        for target, what in lessons:
            self._target = target
            if (body := self._write()).content != refused.content:
                log.warning("%s refused %s, and is asked again without.", self.route.name, what)
                return body
        return None

    def _write(self) -> Body:
        try:
            return write_body(self.wire, self._target, self.request, afresh=self._afresh)
        except GARBAGE as error:
            raise FormatError(
                f"The request for {self.route.name} cannot be written as JSON ({error}). "
                "Check the history, the tools' schemas and settings.extra."
            ) from error

    async def _attempt(self, body: Body) -> AssistantMessage:
        """Make one HTTP request. Every attempt of every adapter passes through here."""
        name, timeout = self.route.name, self.timeout or (300 if body.stream else 600)
        reader, clock = self.wire.reader(body.names), asyncio.get_running_loop().time
        reader.watched = self.request.watched
        attempt = Attempt(self.request, body, reader, timeout)
        try:
            async with attempt.timer, aclosing(self.route.transport.send(attempt)) as events:
                async for event in events:
                    try:
                        (reader.event if attempt.streamed else reader.body)(event)
                        if clock() > attempt.restart_after and not _is_keep_alive(event):
                            attempt.restart_timer()
                    except GARBAGE as error:
                        raise _unreadable(error) from None
                    if reader.news:
                        self._pass_on(reader)
            message = self._finish(reader)
        except TimeoutError:
            seconds = f"{timeout * KEEP_ALIVE_TIMEOUTS:g}"
            said = f"sent only keep-alives for {seconds} seconds. Try again, or raise the timeout."
            raise Final(UnavailableError(f"{name}: the server {said}")) from None
        except StopReply:
            message = reader.partial()
        except ModelError as error:
            self._explain(error, attempt)
            if "tool_use_failed" not in str(error):
                raise error from None
            # Groq checks calls itself, and reports the model's slip as the caller's.
            said = str(error).removeprefix(name)
            message = replace(reader.partial(), stop="malformed", problem=MALFORMED + said)
        return self._stamp(message, attempt)

    def _finish(self, reader: Reader) -> AssistantMessage:
        try:
            message = reader.finish()
        except GARBAGE as error:
            raise _unreadable(error) from None
        self._pass_on(reader)
        return message

    def _pass_on(self, reader: Reader) -> None:
        news, reader.news = reader.news, []
        try:
            for item in news:
                self.emit(item)
        except StopReply:
            raise
        except Exception as error:
            raise Final(error) from None

    def _explain(self, error: ModelError, attempt: Attempt) -> None:
        route = self.route
        said = " ".join(scrub(mend(str(error)), route.transport.secrets(attempt)).split())
        said = "".join(filter(str.isprintable, said if len(said) < 1500 else said[:1500] + "..."))
        advice = self.key_advice if isinstance(error, AuthError) else _ADVICE.get(type(error))
        if isinstance(error, ContextOverflowError) and error.limit != "tokens":
            advice = "Send fewer, smaller or other images and documents."
        if "Function tools with reasoning_effort" in said:
            advice = f'Use "openai:{route.target.model}", which is the Responses API.'
        error.args = (f"{route.name}: {said} {advice or ''}".rstrip(),)
        error.__context__ = None  # the SDK's exception holds the request's headers

    def _stamp(self, message: AssistantMessage, attempt: Attempt) -> AssistantMessage:
        """The reply with its origin, and with usage that can be priced."""
        target, reader = self.route.target, attempt.reader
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
            message.problem and scrub(message.problem, self.route.transport.secrets(attempt)),
            Origin(
                target.wire, target.model, target.endpoint, attempt.body.fingerprint, response_id
            ),
            usage.billed_as(target.quirks.provider, served or self.billed_model),
        )


def _is_keep_alive(event: Json) -> bool:
    if "type" in event:
        return event["type"] in _KEEP_ALIVES
    deltas = [choice.get("delta") or {} for choice in event.get("choices") or ()]
    return not any(value for delta in deltas for name, value in delta.items() if name != "role")


def _unreadable(error: Exception) -> UnavailableError:
    return UnavailableError(
        f"the reply is not in this API's format ({type(error).__name__}: {error}). "
        "Check the base URL."
    )
