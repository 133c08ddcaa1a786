"""The transport that sends bytes through a vendor's own SDK client."""

import asyncio
import codecs
import re
import sys
from collections.abc import AsyncGenerator, Callable, Iterable
from contextlib import aclosing
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from agentloop.adapters.clients import Lease, lease
from agentloop.adapters.failures import causes, classify, raise_ours
from agentloop.adapters.providers import Account, secrets_in
from agentloop.adapters.reader import END_OF_STREAM
from agentloop.adapters.sse import EventReader, TooLarge
from agentloop.adapters.transport import Attempt, trace_headers
from agentloop.data.errors import AuthError, ConfigError, ModelError, RequestError, UnavailableError
from agentloop.data.jsontext import loads
from agentloop.data.messages import Json

MAX_EVENT_BYTES = 32 << 20
"""The limit on one event of a stream, and on a reply that is not streamed."""
MAX_STREAM_BYTES = 128 << 20
_GRACE_SECONDS = 1.0
_SECRET_HEADER = re.compile(r"auth|key|token|secret|cookie", re.I)
_WITHOUT_VERSION = ("/chat/completions", "/responses")
_EVENT_STREAM = "text/event-stream"
_UNREAD = (b"ping", b"response.created", b"response.in_progress")
"""Events with nothing of the reply. The last two repeat all the tools and instructions."""
_FIRST_FIELD = re.compile(rb"\s*(data|event|id|retry)?:")


@dataclass(frozen=True, slots=True)
class SdkTransport:
    """Posts to one path, with the user's client or else the one that is kept for the account."""

    account: Account
    client: Any = field(repr=False)
    path: str
    endpoint: str
    own_timeout: bool
    """The user's client keeps its timeout."""

    def secrets(self, attempt: Attempt) -> Iterable[str]:
        yield self.account.api_key
        yield from secrets_in(self.account.url)
        # OpenAI's SDK takes the credentials out of a request that failed, but not out of the
        # server's words, so they are also read from where they were given.
        headers = [*attempt.body.headers.items()]
        for name, value in self.account.variables:
            listed = name.endswith("_CUSTOM_HEADERS")
            headers += re.findall(r"(.+?):(.*\S)", value) if listed else [(name, value)]
        if self.client:
            for name in ("api_key", "_azure_ad_token"):
                headers.append((name, getattr(self.client, name, "")))
            headers += self.client._custom_headers.items()
        if attempt.sent is not None:
            yield from secrets_in(str(attempt.sent.url))
            headers += attempt.sent.headers.items()
        for name, value in headers:
            if isinstance(value, str) and _SECRET_HEADER.search(name):
                yield value.rpartition(" ")[2]

    async def send(self, attempt: Attempt) -> AsyncGenerator[Json, None]:
        import httpx2

        held = None if self.client else await lease(self.account)
        client = held.client if held else self.client
        attempt.restart_timer()
        response = None
        outer = sys.exception()
        try:
            try:
                response = await (
                    self._resend(held, attempt) if held else self._post(client, attempt)
                )
            except Exception as error:
                raise_ours(error, outer)
                raise self._failure(error, attempt) from None
            attempt.sent = response.request
            kind = response.headers.get("content-type", "").partition(";")[0].strip().lower()
            try:
                if response.status_code >= 300:
                    raise _refusal(response, await _error_body(response))
                split: Callable[[Any], Iterable[tuple[bytes, str]]]
                split = EventReader(MAX_EVENT_BYTES).feed
                if kind == _EVENT_STREAM and attempt.body.stream:
                    is_plain = "content-encoding" not in response.headers
                    is_open = is_plain and not response.is_stream_consumed
                    chunks = aiter(response.stream) if is_open else response.aiter_bytes()
                elif "amazon.eventstream" in kind:
                    chunks = client._make_sse_decoder().aiter_bytes(response.aiter_bytes())
                    split = _decoded_event
                elif _FIRST_FIELD.match(whole := await _whole(response)):  # a mislabelled stream
                    chunks = httpx2.Response(200, content=whole).aiter_bytes()
                else:
                    attempt.streamed = False
                    yield _parse(whole)
                    return
                async with aclosing(chunks):
                    size, reader = 0, attempt.reader
                    async for chunk in chunks:
                        for name, data in split(chunk):
                            if (size := size + len(data) + 8) > MAX_STREAM_BYTES:
                                raise _too_large("the stream", MAX_STREAM_BYTES)
                            if data and name not in _UNREAD and not reader.over:
                                yield END_OF_STREAM if data.startswith("[DONE]") else _parse(data)
                                if name == b"error":  # and its data did not say so
                                    raise classify(_parse(data))
                        if reader.over:
                            break
                    # A connection is only used again if it was read to its end.
                    async with asyncio.timeout(_GRACE_SECONDS):
                        async for _ in chunks:
                            pass
            except ModelError:
                raise
            except Exception as error:
                raise_ours(error, outer)
                if isinstance(error, TooLarge):
                    raise _too_large("an event", MAX_EVENT_BYTES) from None
                if attempt.reader.stop is None:  # otherwise only the epilogue is lost
                    raise self._failure(error, attempt) from None
        finally:
            if held:
                held.users -= 1
            if response is not None:
                await response.aclose()

    async def _resend(self, held: Lease, attempt: Attempt) -> Any:
        """The SDK takes longer to write a URL and headers than a step takes, so it does it once."""
        import httpx2

        body = attempt.body
        expiring = self.account.provider.is_cloud or getattr(held.client, "credentials", None)
        if body.headers or expiring:  # tokens and signatures do not last
            return await self._post(held.client, attempt)
        if pattern := held.patterns.get(self.path):
            url, headers = pattern
            extensions = {"timeout": _timeout(attempt.timeout).as_dict()}
            # With `stream`, httpx leaves the headers as they are. aiohttp adds the length.
            stream = httpx2.ByteStream(body.content)
            request = httpx2.Request(
                "POST", url, headers=headers, stream=stream, extensions=extensions
            )
            request.read()
            request.headers.encoding = headers.encoding  # or it is worked out again
            if traced := trace_headers():
                request.headers.update(traced)
            return await held.http.send(request, stream=True)
        response = await self._post(held.client, attempt)
        # Any other header is this request's own, such as the baggage that a tracer adds.
        defaults = (*held.http.headers, *held.client.default_headers)
        names = ("host", "authorization", "x-api-key", *defaults)
        sent = response.request
        lasting = httpx2.Headers({n.lower(): sent.headers[n] for n in names if n in sent.headers})
        held.patterns[self.path] = sent.url, lasting
        return response

    async def _post(self, client: Any, attempt: Attempt) -> Any:
        try:
            return await self._post_once(client, attempt)
        except Exception as error:
            if getattr(error, "status_code", 0) != 401 or not getattr(client, "_token_cache", None):
                raise
        # The SDK has dropped the refused token, and fetches another.
        return await self._post_once(client, attempt)

    async def _post_once(self, client: Any, attempt: Attempt) -> Any:
        import httpx2

        body = attempt.body
        options: Json = {"max_retries": 0, "headers": {**trace_headers(), **body.headers}}
        if self.account.provider.wire != "anthropic":
            options["security"] = {"bearer_auth": True}  # never the admin key
        if not (self.client and self.own_timeout):
            options["timeout"] = _timeout(attempt.timeout)
        if not (self.client or self.account.provider.is_cloud):
            return await client.post(
                self.path,
                cast_to=httpx2.Response,
                content=body.content,
                options=options,
                stream=True,
            )
        # Cloud clients and SDK middleware read the body, and expect the SDK's response wrapper.
        options["headers"]["X-Stainless-Raw-Response"] = "raw"
        options["follow_redirects"] = False
        wrapper = await client.post(
            self.path, cast_to=object, body=loads(body.content), options=options, stream=body.stream
        )
        return wrapper.http_response

    def _failure(self, error: Exception, attempt: Attempt) -> Exception:
        import httpx2

        where = self.endpoint
        if (response := getattr(error, "response", None)) is not None and hasattr(error, "body"):
            attempt.sent = response.request
            if response.status_code >= 300:
                refusal = _refusal(response, error.body)
                if response.status_code == 404 and response.request.url.path in _WITHOUT_VERSION:
                    refusal.args = (f"{refusal} A base URL usually ends in /v1.",)
                return refusal
        chain = list(causes(error))
        if missing := next((c for c in chain if isinstance(c, ModuleNotFoundError)), None):
            extra = self.account.provider.name if self.account.provider.is_cloud else ""
            install = f"'anthropic[{extra}]'" if extra else missing.name
            return ConfigError(f"This needs the {missing.name} package: pip install {install}")
        kinds = " ".join(type(cause).__name__ for cause in chain)
        detail = next((str(cause) for cause in reversed(chain) if str(cause)), kinds)
        if "Certificate" in kinds or "SSLCert" in kinds:
            return RequestError(f"the certificate of {where} is not trusted ({detail}).")
        if re.search("ReadTimeout|SocketTimeout", kinds):
            return UnavailableError(f"{where} went silent. Try again, or raise the timeout.")
        if self.client and re.search("loop is closed|different (event )?loop", detail):
            # The client drops the connection that failed, so another attempt may succeed.
            return UnavailableError(
                "the client's connections belong to another event loop. Make a client for each "
                "loop, or use only run_sync."
            )
        if attempt.sent is not None:
            return UnavailableError(f"the reply from {where} broke off ({detail}).")
        if "ServerDisconnected" in kinds:  # often an idle connection that it had just given up
            return UnavailableError(f"{where} closed the connection without an answer.")
        if re.search("Connect|Timeout|Client(Response|OS)Error", kinds) or any(
            isinstance(cause, httpx2.TransportError | OSError) for cause in chain
        ):
            return UnavailableError(
                f"cannot reach {where} ({detail}): check that the server is up and the base URL "
                "is right."
            )
        kind = (
            AuthError if re.search("credential|authenticat", kinds + detail, re.I) else ModelError
        )
        return kind(f"the SDK could not send the request ({type(error).__name__}: {detail}).")


@lru_cache(maxsize=16)
def _timeout(silence: float) -> Any:
    import httpx2

    return httpx2.Timeout(silence, connect=min(silence, 10), pool=None)


def _refusal(response: Any, body: Any) -> ModelError:
    error = classify(body, response.status_code, response.headers)
    if response.status_code < 400:
        error.args = (f"{error} (a redirect is not followed). Use the base URL that it leads to.",)
    retry = response.headers.get("x-should-retry")
    if retry == "false" and isinstance(error, UnavailableError):
        return ModelError(str(error), status=error.status)
    if retry == "true" and type(error) is RequestError:
        return UnavailableError(str(error), status=error.status, retry_after=error.retry_after)
    return error


async def _error_body(response: Any) -> Any:
    await response.aread()
    try:
        return loads(response.content)
    except ValueError:
        return response.text.strip()


def _decoded_event(event: Any) -> list[tuple[bytes, str]]:
    return [((event.event or "").encode(), event.data)]


async def _whole(response: Any) -> bytes:
    body = bytearray()
    async with aclosing(response.aiter_bytes()) as chunks:
        async for chunk in chunks:
            body += chunk
            if len(body) > MAX_EVENT_BYTES:
                raise _too_large("the reply", MAX_EVENT_BYTES)
    return bytes(body).removeprefix(codecs.BOM_UTF8)


def _parse(data: str | bytes) -> Json:
    try:
        parsed: Json = loads(data)
    except ValueError as error:
        raise UnavailableError(f"the reply is not JSON ({error}). Check the base URL.") from None
    return parsed


def _too_large(what: str, limit: int) -> ModelError:
    return ModelError(f"{what} is over the limit of {limit >> 20} MiB. Ask for less at a time.")
