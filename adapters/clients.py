"""Makes the vendors' SDK clients, and keeps each one's connections for as long as its loop runs."""

import asyncio
import base64
import logging
import os
from collections.abc import AsyncGenerator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

from agentloop.adapters.failures import scrub
from agentloop.adapters.loading import loaded
from agentloop.data.errors import ConfigError, require

MAX_CLIENTS = 32
"""Idle clients are closed beyond this many on one event loop."""
NO_KEY = "no-key-needed"
_MAX_ERROR_BYTES = 1 << 20
_HOSTED = {"openai": "https://api.openai.com/v1", "anthropic": "https://api.anthropic.com"}
_OTHER_VARIABLES = {
    "openai": ("OPENAI_ORG_ID", "OPENAI_PROJECT_ID", "OPENAI_CUSTOM_HEADERS"),
    "anthropic": (
        "ANTHROPIC_AUTH_TOKEN",
        "ANTHROPIC_PROFILE",
        "ANTHROPIC_FEDERATION_RULE_ID",
        "ANTHROPIC_CUSTOM_HEADERS",
    ),
}


@dataclass(frozen=True, slots=True)
class Account:
    """An address and the credentials for it."""

    vendor: str
    base_url: str = field(repr=False)
    api_key: str = field(repr=False)
    others: tuple[str, ...] = field(repr=False)

    @classmethod
    def now(cls, vendor: str, base_url: str | None, api_key: str | None) -> "Account":
        """What is not given comes from the SDK's variables, as they stand."""
        get, prefix = os.environ.get, vendor.upper()
        return cls(
            vendor,
            (base_url or get(f"{prefix}_BASE_URL", "")).strip(),
            (api_key or get(f"{prefix}_API_KEY", "")).strip(),
            tuple([get(name, "").strip() for name in _OTHER_VARIABLES[vendor]]),
        )

    @property
    def url(self) -> str:
        return self.base_url or _HOSTED[self.vendor]


def endpoint_of(url: str) -> str:
    """A URL's host and port, which hold no credential."""
    try:
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname:
            return parts.hostname + (f":{parts.port}" if parts.port else "")
    except ValueError:
        pass
    raise ConfigError("The base URL is not valid. Write it like http://localhost:8080/v1.")


def secrets_in(url: str) -> list[str]:
    parts = urlsplit(url)
    found = [parts.password or parts.username or "", *(v for _, v in parse_qsl(parts.query))]
    return [*found, unquote(found[0]), parts.query]


@dataclass(slots=True)
class Lease:
    """A client, and how many requests are using it."""

    client: Any
    http: Any
    """The HTTP client inside it."""
    users: int = 0
    patterns: dict[str, tuple[Any, Any]] = field(default_factory=dict, repr=False)
    """The URL and headers that the SDK wrote for each path, where they cannot change."""


_pools: dict[asyncio.AbstractEventLoop, tuple[dict[Account, Lease], object]] = {}


def disown_at_fork(clients: dict[Any, Any]) -> None:
    """Have a forked child empty this cache, and never use or close what was in it.

    Both processes share one list of watched sockets, so a client that the child's garbage
    collector closed would leave the parent deaf on that connection.
    """

    def disown() -> None:
        if clients:
            import ctypes

            ctypes.pythonapi.Py_IncRef(ctypes.py_object(dict(clients)))  # it outlasts even exit
            clients.clear()

    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=disown)


disown_at_fork(_pools)


def _import_sdk(vendor: str) -> Any:
    """The SDK, with the slow parts that it would otherwise load at its first request."""
    sdk = require(vendor, vendor)
    require("aiohttp", "aiohttp")
    with suppress(OSError, ValueError):  # `_connect` says what is wrong
        _tls()
    return sdk


_SDKS = {vendor: partial(_import_sdk, vendor) for vendor in _HOSTED}


async def lease(account: Account) -> Lease:
    """This loop's client for an account. The caller lowers `users` when it is done."""
    sdk = await loaded(_SDKS[account.vendor])
    loop = asyncio.get_running_loop()
    if loop not in _pools:
        for closed in [other for other in list(_pools) if other.is_closed()]:
            _pools.pop(closed, None)
        keeper = _keep(loop)
        _pools[loop] = ({}, keeper)
        await anext(keeper)
    pool = _pools[loop][0]
    if account not in pool and len(pool) >= MAX_CLIENTS:
        idle = [key for key, held in pool.items() if not held.users]
        for stale in [pool.pop(key) for key in idle[: len(pool) - MAX_CLIENTS + 1]]:
            await stale.client.close()
    pool[account] = held = pool.pop(account, None) or _connect(sdk, account)
    held.users += 1
    return held


async def _keep(loop: asyncio.AbstractEventLoop) -> AsyncGenerator[None, None]:
    """A loop has no shutdown hook, but it does close its suspended generators."""
    try:
        yield
    finally:
        for held in _pools.pop(loop, ({}, None))[0].values():
            await held.client.close()


def _connect(sdk: Any, account: Account) -> Lease:
    import httpx2

    prefix, key = account.vendor.upper(), account.api_key
    if not (key.isascii() and key.isprintable()):
        raise ConfigError(f"The API key has characters that no key has. Check {prefix}_API_KEY.")
    hosted = endpoint_of(account.url) == endpoint_of(_HOSTED[account.vendor])
    missing = ConfigError(f"There is no key for {endpoint_of(account.url)}: set {prefix}_API_KEY.")
    options = _address(account.base_url) if account.base_url else {}
    if account.vendor == "openai":
        if hosted and not key:
            raise missing
        make, (organization, project, _) = sdk.AsyncOpenAI, account.others
        options.setdefault("base_url", account.url)
        options.update(
            api_key=key or NO_KEY, organization=organization or None, project=project or None
        )
    else:
        make, (token, *profile, _) = sdk.AsyncAnthropic, account.others
        options["open_telemetry"] = False
        if token and not key:
            options["auth_token"] = token
        elif key or not (hosted or any(profile)):
            options["api_key"] = key or NO_KEY
        if "api_key" in options or token:  # a profile may bring an address of its own
            options.setdefault("base_url", account.url)
    try:
        http = sdk.DefaultAioHttpClient(
            verify=_tls(),
            limits=httpx2.Limits(max_connections=1000, keepalive_expiry=60),
            follow_redirects=False,
            event_hooks={"response": [_bound_error_body]},
        )
    except (OSError, ValueError, httpx2.InvalidURL) as error:
        raise ConfigError(
            f"No connection can be set up ({scrub(str(error))}). Check the variables HTTP_PROXY, "
            "HTTPS_PROXY, ALL_PROXY, NO_PROXY and SSL_CERT_FILE."
        ) from None
    try:
        client = make(max_retries=0, http_client=http, **options)
    except Exception as error:
        said = scrub(str(error), [key, *secrets_in(account.url)])
        raise ConfigError(f"The {account.vendor} client cannot be set up: {said}") from None
    if not (client.api_key or client.auth_token or client.credentials):
        raise missing
    return Lease(client, http)


def _address(url: str) -> dict[str, Any]:
    """Options for a base URL, with its credentials moved to where the SDKs do not log them."""
    parts = urlsplit(url)
    login, _, host = parts.netloc.rpartition("@")
    options: dict[str, Any] = {"base_url": f"{parts.scheme}://{host}{parts.path}"}
    if login:
        pair = unquote(login if ":" in login else f"{login}:")
        options["default_headers"] = {
            "Authorization": f"Basic {base64.b64encode(pair.encode()).decode()}"
        }
    if parts.query:
        options["default_query"] = dict(parse_qsl(parts.query))
        for name in ("httpx2", "anthropic._base_client"):
            logging.getLogger(name).addFilter(_hide_queries)
    return options


def _hide_queries(record: logging.LogRecord) -> bool:
    if isinstance(record.args, tuple):
        record.args = tuple(
            str(arg).partition("?")[0] if type(arg).__name__ == "URL" else arg
            for arg in record.args
        )
    return True


@cache
def _tls() -> Any:
    import httpx2

    return httpx2.create_ssl_context()


async def _bound_error_body(response: Any) -> None:
    """The SDKs read an error's body to its end, and it might have none."""
    if response.status_code < 300:
        return
    import httpx2

    stream = response.stream

    class Bounded(httpx2.AsyncByteStream):
        async def __aiter__(self) -> AsyncGenerator[bytes, None]:
            size = 0
            async for chunk in stream:
                yield chunk
                if (size := size + len(chunk)) > _MAX_ERROR_BYTES:
                    return

        async def aclose(self) -> None:
            await stream.aclose()

    response.stream = Bounded()
