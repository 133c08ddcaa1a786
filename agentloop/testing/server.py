"""The HTTP side of `FakeProvider`: it checks each request, then plays a step of the script."""

import asyncio
import logging
import socket
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass

from aiohttp import web

from agentloop.data.errors import AgentError
from agentloop.data.jsontext import dumps, loads
from agentloop.testing import rules
from agentloop.testing.received import Received
from agentloop.testing.script import (
    CutStream,
    HttpError,
    Raw,
    Reply,
    ScriptRunner,
    Stall,
    StreamError,
    as_reply,
    pause,
)
from agentloop.testing.wires import WRITERS
from agentloop.testing.wires.writer import Writer

logger = logging.getLogger("agentloop.testing")

_WIRES = {"chat/completions": "openai-chat", "responses": "openai", "messages": "anthropic"}
_Written = Reply | StreamError | CutStream | Stall


@dataclass(frozen=True, slots=True)
class Server:
    """Answers requests from a script, and notes them in the lists that it is given."""

    script: ScriptRunner[Received]
    window: int | None
    requests: list[Received]
    refusals: list[str]

    async def serve(self, listener: socket.socket, stop: Future[None]) -> None:
        """Serve under any prefix, since Azure and proxies have their own."""
        app = web.Application(client_max_size=2**30)
        app.router.add_post("/{prefix:(?:.*/)?}{api:" + "|".join(_WIRES) + "}", self._handle)
        runner = web.AppRunner(
            app, access_log=None, handler_cancellation=True, shutdown_timeout=0.01
        )
        with listener:
            await runner.setup()
            await web.SockSite(runner, listener, backlog=2048).start()
            await asyncio.wrap_future(stop)
            await runner.cleanup()  # it hangs up on every client, stalled or not

    async def _handle(self, http: web.Request) -> web.StreamResponse:
        wire = _WIRES[http.match_info["api"]]
        try:
            request = self._admit(wire, http, await http.read())
        except rules.Refused as refused:
            self.refusals.append(refused.error.message)
            return _error(wire, refused.error)
        try:
            step = await self.script.next(request)
        except AgentError as error:
            return _error(wire, HttpError(400, str(error)))
        except asyncio.CancelledError:
            raise
        except BaseException as error:  # pytest.fail() raises no Exception
            logger.exception("FakeProvider's script raised")
            return _error(wire, HttpError(400, f"The script raised {error!r}"))
        if isinstance(step, HttpError):
            return _error(wire, step)
        if isinstance(step, Raw):
            body = step.body.encode() if isinstance(step.body, str) else step.body
            headers = {"content-type": step.content_type}
            return web.Response(body=body, status=step.status, headers=headers)
        return await _play(http, request, step)

    def _admit(self, wire: str, http: web.Request, data: bytes) -> Received:
        try:
            body = loads(data)
        except ValueError as error:
            raise rules.Refused(f"The request body is not valid JSON: {error}") from None
        request = Received(wire, body, http.headers, http.path_qs)
        if isinstance(body, dict):
            self.requests.append(request)
        rules.check(wire, body, http.headers.get("anthropic-version"))
        if self.window is not None and request.tokens > self.window:
            overflow = WRITERS[wire].overflow(request.tokens, self.window)
            raise rules.Refused(overflow.message, code=overflow.code)
        return request


def _error(wire: str, fault: HttpError) -> web.Response:
    body = dumps(WRITERS[wire].error(fault))
    response = web.Response(body=body, status=fault.status, content_type="application/json")
    if fault.retry_after is not None:
        response.headers["retry-after"] = f"{fault.retry_after:.10g}"
    return response


async def _play(http: web.Request, request: Received, step: _Written) -> web.StreamResponse:
    if isinstance(step, Stall) and step.after is None:
        await asyncio.Event().wait()
    reply = step if isinstance(step, Reply) else as_reply(step.after)
    writer = WRITERS[request.wire](request, reply)
    await pause(reply.delay)
    response = web.StreamResponse()
    with suppress(ConnectionError):  # a client may hang up once it has read enough
        await (_stream if request.body.get("stream") else _whole)(http, response, writer, step)
        if isinstance(step, Stall):
            await asyncio.Event().wait()
        if isinstance(step, CutStream) and step.abort and http.transport:
            http.transport.close()
    return response


async def _stream(
    http: web.Request, response: web.StreamResponse, writer: Writer, step: _Written
) -> None:
    response.headers["content-type"] = "text/event-stream; charset=utf-8"
    await response.prepare(http)
    async for event in writer.content():
        await response.write(event)
    if isinstance(step, Reply):
        await response.write_eof(writer.ending())
    elif isinstance(step, StreamError):
        await response.write_eof(writer.broken(step))


async def _whole(
    http: web.Request, response: web.StreamResponse, writer: Writer, step: _Written
) -> None:
    async for _ in writer.content():  # it takes as long to write as the stream would
        pass
    body = dumps(writer.failure(step) if isinstance(step, StreamError) else writer.whole())
    response.content_type = "application/json"
    await response.prepare(http)
    await response.write(body[: len(body) // 2] if isinstance(step, CutStream | Stall) else body)
