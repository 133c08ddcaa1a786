"""The routes: who may call them, what they read, and how they refuse."""

import inspect
from collections.abc import Awaitable, Callable, Collection
from dataclasses import dataclass
from functools import partial
from typing import Any

from pydantic import ValidationError
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from agentloop.agent import Agent
from agentloop.data.errors import ConfigError, PauseError, SessionBusyError, StoreError
from agentloop.data.jsontext import dumps, loads, mend_all
from agentloop.tools.attempts import logger
from agentloop.web.actions import act
from agentloop.web.ag_ui import AgUi
from agentloop.web.ai_sdk import AiSdk
from agentloop.web.requests import Caller, ChatRequest
from agentloop.web.streaming import Protocol, event_stream
from agentloop.web.threads import Thread, own_tools

Authenticate = Callable[[Request], Caller | str | Awaitable[Caller | str | None] | None]
_MAX_ITEMS = 100_000
_Handler = Callable[[Request, Caller], Awaitable[Response]]


def app(
    agent: Agent[Any, Any],
    *,
    authenticate: Authenticate,
    front_end_tools: Collection[str] = (),
    max_body_bytes: int = 16_000_000,
    stream_before_middleware: bool = False,
) -> Starlette:
    """An ASGI application with `POST /ag-ui` and `POST /ai-sdk`, to run or to mount.

    Args:
        agent: It needs a store. Workers that share the store share the conversations.
        authenticate: A function, sync or async, from the request to a `Caller`, or to just the
            owner. `None` or an exception refuses the request.
        front_end_tools: The names of those of the agent's external tools that any caller may
            answer, because they run in the browser.
        max_body_bytes: Of a request, in which clients send the whole conversation.
        stream_before_middleware: Send replies as they are written, though the agent has model
            middleware. Otherwise each is sent whole, as that middleware may block or redact it.
    """
    agent.spec.require_store()
    if not callable(authenticate):
        raise ConfigError("authenticate must be a function from the request to its Caller.")
    own = own_tools(agent)
    if isinstance(front_end_tools, str) or not all(
        isinstance(name, str) and (name not in own or own[name].policy.external)
        for name in front_end_tools
    ):
        raise ConfigError("front_end_tools must be a list of the names of external tools.")
    specs = (agent.spec, *agent.spec.handoffs.values())
    is_checked = any(each.model for spec in specs for each in spec.middleware)
    unchecked = set() if is_checked else {spec.name for spec in specs}

    def streams(name: str) -> bool:  # the middleware of a toolset's agent is not known here
        return stream_before_middleware or name in unchecked

    thread, routes = partial(Thread, agent, frozenset(front_end_tools), streams), []
    for path, protocol in (("/ag-ui", AgUi), ("/ai-sdk", AiSdk)):
        served = _Endpoints(thread, max_body_bytes, protocol)
        for method, rest, handler in (
            ("POST", "", served.post),
            ("GET", "/{thread:path}/messages", served.messages),
            ("GET", "/{thread:path}/stream", served.reconnect),
            ("DELETE", "/{thread:path}/stream", served.stop),
        ):
            endpoint = partial(_respond, authenticate, handler)
            routes.append(Route(path + rest, endpoint, methods=[method]))
    return Starlette(routes=routes)


@dataclass(frozen=True, slots=True)
class _Endpoints:
    thread: Callable[[Caller, str], Thread]
    max_body_bytes: int
    protocol: type[Protocol]

    async def post(self, request: Request, caller: Caller) -> Response:
        try:
            asked = self.protocol.parse(await self._json(request))
        except ValidationError as error:
            where = ".".join(map(str, error.errors(include_input=False)[0]["loc"]))[:200]
            raise HTTPException(400, f"The request is not valid at: {where or 'body'}.") from None
        thread = await self.thread(caller, asked.thread).read()
        catch_up = await act(thread, asked)
        return event_stream(self.protocol(asked, thread), catch_up=catch_up)

    async def messages(self, request: Request, caller: Caller) -> Response:
        thread = await self.thread(caller, request.path_params["thread"]).read()
        await thread.read_earlier()
        body = dumps(self.protocol.messages(thread.view.all_turns, thread))
        return Response(body, 200, {"cache-control": "no-store"}, "application/json")

    async def reconnect(self, request: Request, caller: Caller) -> Response:
        thread = await self.thread(caller, request.path_params["thread"]).read()
        if not thread.view.turns:
            return Response(status_code=204)
        return event_stream(self.protocol(ChatRequest(thread.id), thread), catch_up=True)

    async def stop(self, request: Request, caller: Caller) -> Response:
        thread = self.thread(caller, request.path_params["thread"])
        if await thread.find():
            await thread.agent.cancel(thread.session)
        return Response(status_code=204)

    async def _json(self, request: Request) -> Any:
        # Another site's form cannot send this type, so a login by cookie is safe from it.
        kind = request.headers.get("content-type", "").partition(";")[0]
        if kind.strip().lower() != "application/json":
            raise HTTPException(415, "The Content-Type must be application/json.")
        too_large = HTTPException(413, f"The body is over {self.max_body_bytes} bytes.")
        try:
            if int(request.headers.get("content-length", 0)) > self.max_body_bytes:
                raise too_large
            body = bytearray()
            async for chunk in request.stream():
                body += chunk
                if len(body) > self.max_body_bytes:
                    raise too_large
            value = loads(bytes(body))
        except (ValueError, ClientDisconnect):
            raise HTTPException(400, "The body is not valid JSON.") from None
        if _count_items(value) > _MAX_ITEMS:  # each could cost a validation error
            raise HTTPException(413, f"The body has over {_MAX_ITEMS} messages and parts.")
        return mend_all(value) if b"\\ud" in body.lower() else value


def _count_items(body: Any, levels: int = 2) -> int:
    """How many items the lists of an object have, with those of the objects in them."""
    if not (levels and isinstance(body, dict)):
        return 0
    lists = [each for each in body.values() if isinstance(each, list | dict)]
    if (count := sum(map(len, lists))) > _MAX_ITEMS:
        return count
    return count + sum(_count_items(item, levels - 1) for each in lists for item in each)


async def _respond(authenticate: Authenticate, handler: _Handler, request: Request) -> Response:
    try:
        return await handler(request, await _caller(authenticate, request))
    except HTTPException as refusal:
        return JSONResponse({"error": refusal.detail}, refusal.status_code, refusal.headers)
    except SessionBusyError:
        status, words = 409, "This thread is busy with a run, or a pause, that you have not seen."
    except PauseError:
        status, words = 409, "That call is no longer waiting, or the edit or result does not fit."
    except Exception as error:
        logger.exception("A request failed")
        status, words = 503 if isinstance(error, StoreError) else 500, "The agent is not available."
    return JSONResponse({"error": words}, status)


async def _caller(authenticate: Authenticate, request: Request) -> Caller:
    try:
        is_async = inspect.iscoroutinefunction(authenticate)
        found = (
            authenticate(request) if is_async else await run_in_threadpool(authenticate, request)
        )
        found = await found if inspect.isawaitable(found) else found
        if found:
            return found if isinstance(found, Caller) else Caller(found)
    except HTTPException:
        raise
    except Exception:
        logger.exception("authenticate raised, so the request was refused")
    raise HTTPException(401, "The request is not authenticated.")
