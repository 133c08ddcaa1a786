"""Records and replays the tools' own HTTP requests, through vcrpy's patches."""

import asyncio
import base64
import hashlib
import json
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any
from unittest import mock
from urllib.parse import unquote, urlsplit

import vcr
from opentelemetry import context as otel
from vcr.cassette import Cassette
from vcr.filters import decode_response
from vcr.patch import patch_cassette

from agentloop.data.errors import ConfigError
from agentloop.data.messages import Json
from agentloop.testing.cassettes.privacy import Credentials
from agentloop.testing.cassettes.recorder import asking_model
from agentloop.testing.cassettes.replayer import CANCEL_SECONDS
from agentloop.testing.differences import SECRET

_NOT_KEPT = {"date", "content-length", "transfer-encoding", "connection", "keep-alive"}


class _WasCancelled(TimeoutError):
    """The recorded request was cancelled before its response had ended."""


def _is_ours() -> bool:
    """Whether this request is a model's or the trace exporter's."""
    return asking_model.get() or bool(otel.get_value(otel._SUPPRESS_INSTRUMENTATION_KEY))  # noqa: SLF001


@contextmanager
def _patched(cassette: Cassette, cancelled: Callable[[Any], object]) -> Iterator[None]:
    """vcrpy reads even an ignored httpx response to its end, so a model's stream goes around it."""

    unanswered: set[Any] = set()  # such as an MCP client's stream of notifications

    def choose(real: Any, stub: Any) -> Any:
        async def send(transport: Any, request: Any) -> Any:
            if _is_ours():
                return await real(transport, request)
            unanswered.add(request)
            try:
                return await stub(transport, request)
            except _WasCancelled:
                await asyncio.sleep(CANCEL_SECONDS)
                raise
            finally:
                if not isinstance(sys.exception(), asyncio.CancelledError):
                    unanswered.discard(request)

        return send

    kinds = [sys.modules[name].AsyncHTTPTransport for name in {"httpx", "httpx2"} & {*sys.modules}]
    reals = [kind.handle_async_request for kind in kinds]
    with patch_cassette(cassette), ExitStack() as stack:
        for kind, real in zip(kinds, reals, strict=True):
            chosen = choose(real, kind.handle_async_request)
            stack.enter_context(mock.patch.object(kind, "handle_async_request", chosen))
        yield
    for request in list(unanswered):
        body = b"".join(request.stream) if isinstance(request.stream, Iterable) else b""
        cancelled(vcr.Request(request.method, str(request.url), body, request.headers))


@contextmanager
def recording(interactions: list[Json], credentials: Credentials) -> Iterator[None]:
    """Let the block's requests through, and add each with its response to `interactions`."""

    def described(request: Any) -> Json | None:
        return None if _is_ours() else _request(request, credentials)

    class Recording(Cassette):  # type: ignore[misc]
        def can_play_response_for(self, request: Any) -> bool:
            return False

    cassette = Recording("", record_mode=vcr.mode.ALL, before_record_request=described)
    with _patched(cassette, lambda request: interactions.append({"request": described(request)})):
        yield
    for request, response in cassette.data:
        interactions.append({"request": request, "response": _response(response, credentials)})


@contextmanager
def replaying(answer: Callable[[Json], Json | None]) -> Iterator[None]:
    """Send nothing. `answer` gives each request's stored response, or raises."""

    class Replaying(Cassette):  # type: ignore[misc]
        def can_play_response_for(self, request: Any) -> bool:
            return not _is_ours()

        def filter_request(self, request: Any) -> Any:
            return None if _is_ours() else request

        def append(self, request: Any, response: Any) -> None:
            """Only the exporter's requests are sent, and they are not kept."""

        def find_requests_with_most_matches(self, request: Any) -> list[tuple[Any]]:
            return [(request,)]  # asked for a redirect, which must match like any other

        def play_response(self, request: Any) -> Json:
            if (stored := answer(_request(request, Credentials()))) is None:
                raise _WasCancelled("This request was cancelled then, and is not now.")
            body = stored["body"].encode(errors="surrogateescape")
            return {
                "status": {"code": stored["status"], "message": stored["reason"]},
                "headers": {"content-length": [str(len(body))], **stored["headers"]},
                "body": {"string": body},
            }

    with _patched(Replaying("", record_mode=vcr.mode.NONE), lambda request: None):
        yield


def _request(request: Any, credentials: Credentials) -> Json:
    """What is matched. Headers are not, and are read only to learn their credentials."""
    url = urlsplit(request.uri)
    credentials.learn("password", unquote(url.password or url.username or ""))
    for name, value in request.headers.items():
        text = value.decode("latin-1") if isinstance(value, bytes) else str(value)
        _header(name, text, credentials)
    query = "&".join(sorted(url.query.split("&"), key=lambda pair: pair.partition("=")[0]))
    address = url._replace(netloc=url.netloc.rpartition("@")[2], query=query, fragment="").geturl()
    described = {"method": request.method.upper(), "url": address, "body": _body(request)}
    hidden: Json = credentials.hidden(described, in_request=True)
    return hidden


def _body(request: Any) -> str:
    """Text, with JSON's keys in one order. An upload is known by its digest."""
    body = request.body_bytes or b""
    if isinstance(body, bytes | bytearray):
        text = body.decode(errors="replace")
        if boundary := re.match(rb"--[\w-]+(?=\r\n)", body):  # it is drawn at random
            return hashlib.sha256(body.replace(boundary[0], b"")).hexdigest()
        if text.encode() != body:
            return hashlib.sha256(body).hexdigest()
        try:
            body = json.loads(text)
        except (ValueError, RecursionError):
            return text
    # aiohttp gives its data unencoded.
    return json.dumps(body, ensure_ascii=False, sort_keys=True, default=lambda v: type(v).__name__)


def _header(name: str, value: str, credentials: Credentials) -> str:
    """A header's value without its credentials, which are learned."""
    if name.lower() in ("cookie", "set-cookie"):
        cookies = value.split(";")[: 1 if name.lower() == "set-cookie" else None]
        for cookie in cookies:
            credentials.learn("session", cookie.partition("=")[2].strip(' "'))
        return f"{value.partition('=')[0]}={SECRET}"
    scheme, _, token = value.rpartition(" ")
    if scheme.lower() == "basic":
        with suppress(ValueError):
            user, _, password = base64.b64decode(token).decode().partition(":")
            credentials.learn("password", password or user)
    return SECRET if credentials.learn(name, token) else str(credentials.hidden(value, True))


def _response(response: Json, credentials: Credentials) -> Json:
    response = decode_response(response | {"body": {"string": b"", **response["body"]}})
    headers = {
        name.lower(): [_header(name, value, credentials) for value in values]
        for name, values in response["headers"].items()
        if name.lower() not in _NOT_KEPT
    }
    if (encoding := headers.get("content-encoding", ["identity"])) != ["identity"]:
        raise ConfigError(
            f"A response is compressed with {encoding[0]}, so it cannot be searched for "
            "credentials, and nothing is saved. Send the header Accept-Encoding: gzip."
        )
    return {
        "status": response["status"]["code"],
        "reason": response["status"]["message"] or "",
        "headers": headers,
        "body": credentials.hidden(response["body"]["string"].decode(errors="surrogateescape")),
    }
