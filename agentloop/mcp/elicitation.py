"""Makes one call, and turns each question that its server asks on the way into a pause.

Since the protocol of 2026, a server ends the request with its questions, and expects it again with
the answers: all that this needs is kept in the log. An older server asks while the request is open,
so the request is kept open, in this process, and is never sent again.
"""

import asyncio
import os
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any

from mcp import types

from agentloop.core.effects import Answered, Asking
from agentloop.data.errors import ToolError
from agentloop.data.events import Question
from agentloop.data.messages import Json
from agentloop.mcp.endpoints import Endpoint
from agentloop.tools.attempts import logger

Outcome = types.CallToolResult | Asking
Send = Callable[[Json | None, str | None], Awaitable[types.Result]]
"""Sends the call, with the answers to the last round's questions and the server's state."""

_POLL_SECONDS = 0.25


class RequestLostError(Exception):
    """The open request that an answer belongs to is not here any more."""


@dataclass(slots=True)
class _OpenCall:
    task: asyncio.Task[Outcome]
    asked: asyncio.Queue[tuple[Json, asyncio.Future[Json]]] = field(default_factory=asyncio.Queue)
    answer: asyncio.Future[Json] | None = None
    """What the server waits for, while the run is paused."""


class Elicitation:
    """The calls of one server. It is used only on that server's thread."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._calls: dict[str, _OpenCall] = {}

    async def call(self, send: Send, answered: Answered | None) -> Outcome:
        """Begin a call, or go on with one, until it ends or asks."""
        key = answered.question.state.get("open") if answered else None
        if answered and key:
            if not ((call := self._calls.get(key)) and call.answer):
                raise RequestLostError
            if not call.answer.done():  # the server may have given up, and ended the call
                call.answer.set_result(_response(answered))
            call.answer = None
        else:
            key = os.urandom(16).hex()
            call = self._calls[key] = _OpenCall(asyncio.create_task(self._rounds(send, answered)))
            call.task.add_done_callback(lambda task: task.cancelled() or task.exception())
        asked = asyncio.create_task(call.asked.get())
        try:
            await asyncio.wait([call.task, asked], return_when=asyncio.FIRST_COMPLETED)
            if call.task.done():
                return call.task.result()
            request, call.answer = asked.result()
            return self._asking(request, {"open": key})
        finally:
            asked.cancel()
            if call.answer is None:
                del self._calls[key]
                call.task.cancel()

    async def on_request(self, _: Any, params: types.ElicitRequestParams) -> Any:
        """An older server's question, which does not say what call it is about."""
        running = [c for c in self._calls.values() if not (c.answer or c.task.done())]
        if len(running) != 1:  # a guess could put one user's question to another
            why = f"it came while {len(running)} calls were running, and so belongs to no one call"
            logger.warning(
                "A question of the MCP server %s is refused: %s.", self._endpoint.name, why
            )
            return types.ErrorData(code=types.INVALID_REQUEST, message=f"Nobody was asked: {why}.")
        answer: asyncio.Future[Json] = asyncio.get_running_loop().create_future()
        running[0].asked.put_nowait((_plain(params), answer))
        return types.ElicitResult(**await answer)

    async def _rounds(self, send: Send, answered: Answered | None) -> Outcome:
        requests: Json = {}
        responses: Json = {}
        state = None
        if answered:
            kept = answered.question.state
            requests, state = dict(kept["requests"]), kept["state"]
            responses = kept["responses"] | {kept["key"]: _response(answered)}
        while not requests:
            given = {key: types.ElicitResult(**each) for key, each in responses.items()}
            result = await send(given or None, state)
            if not isinstance(result, types.InputRequiredResult):
                assert isinstance(result, types.CallToolResult)
                return result
            for key, request in (result.input_requests or {}).items():
                if not isinstance(request, types.ElicitRequest):
                    raise ToolError(f"Its server needs {request.method}, which is not supported.")
                requests[key] = _plain(request.params)
            responses, state = {}, result.request_state
            await asyncio.sleep(0 if requests else _POLL_SECONDS)
        request = requests.pop(key := next(iter(requests)))
        return self._asking(
            request, {"key": key, "requests": requests, "responses": responses, "state": state}
        )

    def _asking(self, request: Json, state: Json) -> Asking:
        message = self._endpoint.credential_filter()(request["message"])
        return Asking(Question(message, request.get("requestedSchema"), request.get("url"), state))


def _plain(params: types.ElicitRequestParams) -> Json:
    return params.model_dump(mode="json", by_alias=True, exclude_none=True)


def _response(answered: Answered) -> Json:
    if (result := answered.result) is None or result.is_error:
        return {"action": "decline" if result is None else "cancel"}
    return {"action": "accept", "content": result.value if answered.question.schema else None}
