"""A model that plays a script in process, for unit tests."""

import asyncio
from contextlib import suppress
from dataclasses import fields
from typing import cast, get_args

from agentloop.data import errors
from agentloop.data.events import ArgumentsDelta, ReasoningDelta, TextDelta
from agentloop.data.jsontext import dumps
from agentloop.data.messages import (
    AssistantMessage,
    Message,
    Origin,
    Part,
    Reasoning,
    Stop,
    Text,
    ToolCall,
    ToolResult,
    UserMessage,
)
from agentloop.data.usage import estimate_tokens
from agentloop.models.protocol import Emit, Request, StopReply
from agentloop.testing.script import (
    CutStream,
    Fault,
    HttpError,
    Raw,
    Reply,
    Script,
    ScriptRunner,
    Stall,
    StreamError,
    as_reply,
    pause,
)


class ScriptedRequest(Request):
    """A `Request`, with the same shortcuts for script functions as `FakeProvider`'s have."""

    @property
    def turns(self) -> int:
        """How many replies the conversation holds so far."""
        return sum(isinstance(message, AssistantMessage) for message in self.messages)

    @property
    def results(self) -> list[str]:
        """The text of every tool result so far, oldest first."""
        return [message.text for message in self.messages if isinstance(message, ToolResult)]

    @property
    def last_user(self) -> str:
        """The text of the last user message."""
        said = (m.text for m in reversed(self.messages) if isinstance(m, UserMessage))
        return next(said, "")


class ScriptedModel:
    """A model that plays a script: `ScriptedModel([call("get_order", order_id="A1"), "Sent."])`.

    A fault raises the error that it would cause, and is not retried. With `window`, a request
    of more tokens than that raises `ContextOverflowError`. `requests` holds all it was asked.
    """

    def __init__(
        self, script: Script[ScriptedRequest], *, window: int | None = None, name: str = "scripted"
    ) -> None:
        self.name = name
        self.window = window
        self.requests: list[ScriptedRequest] = []
        self._script = ScriptRunner(script)

    async def respond(self, request: Request, emit: Emit) -> AssistantMessage:
        """Play the script's next step."""
        values = {field.name: getattr(request, field.name) for field in fields(Request)}
        # The caller's list of messages may go on growing.
        request = ScriptedRequest(**{**values, "messages": list(request.messages)})
        self.requests.append(request)
        tokens = _tokens(request)
        if self.window is not None and tokens > self.window:
            raise errors.ContextOverflowError(
                f"prompt is too long: {tokens} tokens > {self.window} maximum", status=400
            )
        step = await self._script.next(request)
        if isinstance(step, HttpError | Raw):
            raise _error(step)
        reply = step if isinstance(step, Reply) else as_reply(step.after or "")
        reply = reply.numbered("call", request.turns + 1)
        parts: list[Part] = []
        stop: Stop = "end"
        with suppress(StopReply):
            await _write(reply, parts, emit, request.watched)
            if isinstance(step, Stall):
                await asyncio.Event().wait()
            if not isinstance(step, Reply):
                raise _error(step)
            stop = cast(Stop, reply.stop) if reply.stop in get_args(Stop) else "incomplete"
        problem = "" if stop in ("end", "pause") else f"The reply stopped with {reply.stop!r}."
        origin = Origin("scripted", self.name)
        return AssistantMessage(tuple(parts), stop, problem, origin, reply.spent(tokens))


async def _write(reply: Reply, parts: list[Part], emit: Emit, watched: bool) -> None:
    """Emit a reply. Whenever `emit` raises, `parts` holds just what it was given."""
    await pause(reply.delay)
    for text, part, delta in (
        (reply.reasoning, Reasoning, ReasoningDelta),
        (reply.text, Text, TextDelta),
    ):
        written = 0
        try:
            async for chunk in reply.chunks(text):
                written += len(chunk)
                emit(delta(chunk))
        finally:
            if written:
                parts.append(part(text[:written]))
    await reply.reach(0)
    for number, scripted in enumerate(reply.calls, 1):
        async for chunk in reply.chunks(scripted.arguments):
            if watched:
                emit(ArgumentsDelta(scripted.id or "", scripted.name, chunk))
        made = ToolCall.parse(scripted.id or "", scripted.name, scripted.arguments)
        parts.append(made)
        emit(made)
        await reply.reach(number)


def _tokens(request: Request) -> int:
    tools = [tool.name + tool.description + str(tool.parameters) for tool in request.tools]
    return estimate_tokens("".join([request.system, *tools, *map(_shown, request.messages)]))


def _shown(message: Message) -> str:
    if not isinstance(message, AssistantMessage):
        return message.text
    calls = (each.name + dumps(each.arguments).decode() for each in message.tool_calls)
    return message.text + "".join(calls)


def _error(fault: Fault) -> errors.AgentError:
    match fault:
        case HttpError():
            from agentloop.adapters.failures import classify

            body = {"message": fault.message, "code": fault.code, "type": fault.type}
            kind = type(classify(body, fault.status))
            return kind(fault.message, status=fault.status, retry_after=fault.retry_after)
        case StreamError():
            return errors.UnavailableError(fault.message)
        case CutStream():
            return errors.UnavailableError("The reply broke off before its end.")
    return errors.ConfigError("ScriptedModel has no wire to send Raw on. Use FakeProvider.")
