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
from agentloop.adapters.providers import NO_KEY, Account, address_of, endpoint_of, secrets_in
from agentloop.data.errors import ConfigError, require

MAX_CLIENTS = 32
"""Idle clients are closed beyond this many on one event loop."""
_MAX_ERROR_BYTES = 1 << 20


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


_SDKS = {vendor: partial(_import_sdk, vendor) for vendor in ("openai", "anthropic")}


async def lease(account: Account) -> Lease:
    """This loop's client for an account. The caller lowers `users` when it is done."""
    sdk = await loaded(_SDKS[account.provider.wire.removesuffix("-chat")])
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

    name, key = account.provider.name, account.api_key
    if not (key.isascii() and key.isprintable()):
        raise ConfigError(f"The API key has characters that no key has. {account.key_advice}")
    options = _address(account.base_url) if account.base_url else {}
    make = _CLIENTS.get(name, _openai)(sdk, account, options)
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
        raise ConfigError(f"The {name} client cannot be set up: {said}") from None
    if name == "anthropic" and not (client.api_key or client.auth_token or client.credentials):
        raise _no_key(account)
    if account.foreign or name not in _SDKS:
        # Whatever the address, the SDKs take these from their own vendor's variables.
        client._custom_headers = options.get("default_headers", {})
        client.organization = client.project = client.admin_api_key = None
    return Lease(client, http)


# Each of these adds the account's credentials to the options, and returns the client's class.


def _openai(sdk: Any, account: Account, options: dict[str, Any]) -> Any:
    if not account.api_key and (account.provider.needs_key or _is_at_vendor(account)):
        raise _no_key(account)
    options.setdefault("base_url", account.url)
    options["api_key"] = account.api_key or NO_KEY
    options["organization"] = account.get("OPENAI_ORG_ID")
    options["project"] = account.get("OPENAI_PROJECT_ID")
    return sdk.AsyncOpenAI


def _anthropic(sdk: Any, account: Account, options: dict[str, Any]) -> Any:
    key, token = account.api_key, account.get("ANTHROPIC_AUTH_TOKEN")
    profile = account.get("ANTHROPIC_PROFILE") or account.get("ANTHROPIC_FEDERATION_RULE_ID")
    if token and not key:
        options["auth_token"] = token
    elif key or not (profile or _is_at_vendor(account)):
        options["api_key"] = key or NO_KEY
    if "api_key" in options or token:  # a profile may bring an address of its own
        options.setdefault("base_url", account.url)
    return partial(sdk.AsyncAnthropic, open_telemetry=False)


def _azure(sdk: Any, account: Account, options: dict[str, Any]) -> Any:
    if not account.base_url:
        raise ConfigError("There is no address for azure: set AZURE_OPENAI_ENDPOINT.")
    if account.api_key:
        options["api_key"] = account.api_key
    elif token := account.get("AZURE_OPENAI_AD_TOKEN"):
        options["azure_ad_token"] = token
    else:
        raise _no_key(account)
    # The v1 API needs no dated version. Azure's portal shows endpoints with either ending.
    version = account.get("OPENAI_API_VERSION") or "v1"
    root = options["base_url"].rstrip("/").removesuffix("/v1").removesuffix("/openai")
    options["base_url"] = f"{root}/openai" + "/v1" * (version in ("v1", "preview"))
    return partial(sdk.AsyncAzureOpenAI, api_version=version)


def _bedrock(sdk: Any, account: Account, options: dict[str, Any]) -> Any:
    if account.api_key:
        options["api_key"] = account.api_key
    elif account.foreign:
        raise _no_key(account)
    else:  # given these, the SDK does not hold on to the ones that it saw first
        options["aws_access_key"] = account.get("AWS_ACCESS_KEY_ID")
        options["aws_secret_key"] = account.get("AWS_SECRET_ACCESS_KEY")
        options["aws_session_token"] = account.get("AWS_SESSION_TOKEN")
    return partial(sdk.AsyncAnthropicBedrock, open_telemetry=False)


def _vertex(sdk: Any, account: Account, options: dict[str, Any]) -> Any:
    if account.foreign and not account.api_key:
        raise _no_key(account)
    options["access_token"] = account.api_key or None
    return partial(sdk.AsyncAnthropicVertex, open_telemetry=False)


_CLIENTS = {"anthropic": _anthropic, "azure": _azure, "bedrock": _bedrock, "vertex": _vertex}


def _is_at_vendor(account: Account) -> bool:
    usual = account.provider.url
    return account.provider.name in _SDKS and address_of(account.url) == address_of(usual)


def _no_key(account: Account) -> ConfigError:
    where, provider = endpoint_of(address_of(account.url)), account.provider
    remedy = f"set {provider.key_variable}"
    if account.foreign:
        remedy = f"pass api_key, or give the address in {provider.url_variable}"
    return ConfigError(f"There is no key for {where}: {remedy}.")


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
