"""The adapter for every other provider, through LiteLLM."""

import functools
import os
import re
import sys
from collections.abc import AsyncGenerator, Awaitable, Iterable
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any

from agentloop.adapters import chat
from agentloop.adapters.adapter import Adapter
from agentloop.adapters.chat.read import STOPS
from agentloop.adapters.clients import disown_at_fork
from agentloop.adapters.failures import causes, classify, raise_ours
from agentloop.adapters.loading import loaded
from agentloop.adapters.providers import (
    NO_KEY,
    PROVIDERS,
    Provider,
    address_of,
    endpoint_of,
    secrets_in,
)
from agentloop.adapters.quirks import Target, target_for
from agentloop.adapters.retries import Retries
from agentloop.adapters.transport import Attempt, trace_headers
from agentloop.data.errors import AuthError, ConfigError, ModelError, UnavailableError, require
from agentloop.data.jsontext import loads
from agentloop.data.messages import Json
from agentloop.data.usage import Usage
from agentloop.tools.locks import Pool
from agentloop.tools.threads import close_at_exit

_OFFLINE = {
    "LITELLM_OFFLINE_MODE": "true",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOG": "ERROR",
    "LITELLM_MODE": "PRODUCTION",  # otherwise it loads any .env file that it finds
}
_SECRET_NAME = re.compile(r"key|token|secret|password|auth", re.I)
_SIGNED_ID = "__thought__"
_CLOUD_HOSTS = {
    "azure": r"[\w-]+\.(openai|cognitiveservices|services\.ai)\.azure\.com",
    "bedrock": r"([\w-]+\.)?bedrock-[\w-]+\.[\w-]+(\.vpce)?\.amazonaws\.com",
    "sagemaker": r"([\w-]+\.)?runtime\.sagemaker\.[\w-]+(\.vpce)?\.amazonaws\.com",
    "vertex": r"[\w.-]*aiplatform[\w.-]*\.googleapis\.com",
}


@dataclass(slots=True)
class _Call:
    """One of our calls into LiteLLM. The rest of the process's use of it is left alone."""

    is_for_openai: bool
    reasons: list[str] = field(default_factory=list)

    async def run(self, step: Awaitable[Any]) -> Any:
        token = _call.set(self)
        try:
            return await step
        finally:
            _call.reset(token)


_call: ContextVar[_Call | None] = ContextVar("agentloop_litellm", default=None)


class _RecordingReasons(dict[str, str]):
    """LiteLLM's table of stop reasons, which notes the words that our requests look up.

    It turns errors and unknown reasons into "stop", and for many providers keeps no trace of them.
    """

    def get(self, reason: str, default: Any = None, /) -> Any:
        if reason and reason not in self.values() and (call := _call.get()):
            call.reasons.append(reason)
        return super().get(reason, default)


def _guard_credentials(client: Any) -> None:
    """Keep our requests' credentials where they belong. LiteLLM has no option for either rule."""
    send = client.send

    @functools.wraps(send)
    async def guarded(self: Any, request: Any, **options: Any) -> Any:
        if (call := _call.get()) and request.method == "POST":
            options["follow_redirects"] = False
            if not call.is_for_openai:  # LiteLLM reaches many providers with OpenAI's SDK
                for name, value in _openai_headers():
                    if request.headers.get(name.strip()) == value.strip():
                        del request.headers[name.strip()]
        return await send(self, request, **options)

    client.send = guarded


def _openai_headers() -> list[tuple[str, str]]:
    """The headers that OpenAI's SDK and LiteLLM take from the environment, for any address."""
    get = os.environ.get
    return [
        ("openai-organization", get("OPENAI_ORG_ID", "")),
        ("openai-organization", get("OPENAI_ORGANIZATION", "")),
        ("openai-project", get("OPENAI_PROJECT_ID", "")),
        *re.findall(r"(.+?):(.*)", get("OPENAI_CUSTOM_HEADERS", "")),
    ]


def _litellm() -> Any:
    for name, value in _OFFLINE.items():
        os.environ.setdefault(name, value)
    litellm: Any = require("litellm", "litellm")
    litellm.suppress_debug_info = True
    helpers = litellm.litellm_core_utils.core_helpers
    helpers._FINISH_REASON_MAP = _RecordingReasons(helpers._FINISH_REASON_MAP)
    disown_at_fork(litellm.in_memory_llm_clients_cache.cache_dict)
    close_at_exit(litellm.close_litellm_async_clients)  # its own handler uses another event loop
    for library in ("httpx", "httpx2"):
        _guard_credentials(require(library, library).AsyncClient)
    return litellm


class LiteLLM(Adapter):
    """A model that LiteLLM reaches, as in `"litellm:PROVIDER/NAME"`.

    Args:
        name: LiteLLM's name for the model, such as "gemini/gemini-3.8-flash".
        base_url: The server's address. Left out, LiteLLM's own variables decide.
        api_key: Likewise, but a variable's key goes only to the provider's address.
        window: How many input tokens fit, for a model that agentloop does not know.
        retries: How often to try again after a transient failure, or a `Retries`.
        timeout: Seconds of silence that end an attempt: 300, or 600 if it is not streamed.
        pool: A `Pool` that limits this model's requests.
    """

    wire = replace(chat.WIRE, name="litellm")

    def __init__(
        self,
        name: str,
        *,
        base_url: str | None = None,
        api_key: str | None = None,
        window: int | None = None,
        retries: int | Retries = Retries(),  # noqa: B008 (frozen)
        timeout: float | None = None,
        pool: Pool | None = None,
    ) -> None:
        provider = name.partition("/")[0]
        get, prefix = os.environ.get, provider.upper()
        foreign = bool(base_url and address_of(base_url) and not _is_at(provider, base_url))
        if foreign and provider.startswith(("sagemaker", "vertex")):  # which take no api_key
            raise ConfigError(
                "LiteLLM would send your cloud credentials to this base_url. If it is your own "
                f"endpoint, name it in {prefix}_API_BASE too."
            )
        if foreign:
            api_key = api_key or NO_KEY
        elif provider in ("openai", "anthropic"):
            base_url = base_url or get(f"{prefix}_API_BASE") or get(f"{prefix}_BASE_URL")
            keyless = base_url and not get(f"{prefix}_AUTH_TOKEN")
            api_key = api_key or get(f"{prefix}_API_KEY") or (NO_KEY if keyless else None)
        address = address_of(base_url) if base_url else ""
        target = target_for(self.wire.name, name, provider)
        where = endpoint_of(address) or provider
        is_for_openai = provider == "openai" and not foreign
        advice = f"Check the key that LiteLLM reads for {provider}."
        super().__init__(
            target,
            _LiteLLMTransport(target, where, base_url, api_key, is_for_openai),
            address=address,
            account=(base_url, api_key),
            key_advice="Check api_key: no variable's key is sent there." if foreign else advice,
            window=window,
            retries=retries,
            timeout=timeout,
            pool=pool,
        )

    @property
    def billing(self) -> Usage:
        billing = super().billing
        return replace(billing, model=billing.model.split("/", 1)[-1])


def _is_at(provider: str, url: str) -> bool:
    """Whether an address is the provider's own, or the one that its variables name."""
    for cloud, hosts in _CLOUD_HOSTS.items():
        if provider.startswith(cloud) and re.fullmatch(f"https://{hosts}", address_of(url)):
            return True
    prefix = provider.upper()
    unknown = Provider(provider, "litellm", "", "", f"{prefix}_BASE_URL")
    row = PROVIDERS.get(provider.removesuffix("_ai"), unknown)
    return row.is_at(url, f"{prefix}_API_BASE")


@dataclass(frozen=True, slots=True)
class _LiteLLMTransport:
    target: Target
    where: str
    base_url: str | None = field(repr=False)
    api_key: str | None = field(repr=False)
    is_for_openai: bool

    def secrets(self, attempt: Attempt) -> Iterable[str]:
        yield self.api_key or ""
        yield from secrets_in(self.base_url or "")
        extra = attempt.request.settings.extra.get("litellm", {})
        for name, value in (*os.environ.items(), *extra.items(), *attempt.body.headers.items()):
            if _SECRET_NAME.search(name) and isinstance(value, str) and len(value) >= 8:
                yield value

    async def send(self, attempt: Attempt) -> AsyncGenerator[Json, None]:
        litellm = await loaded(_litellm)
        attempt.restart_timer()
        outer = sys.exception()
        stream = None
        call = _Call(self.is_for_openai)
        try:
            reply = await call.run(litellm.acompletion(**self._arguments(attempt)))
            if not attempt.body.stream:
                attempt.streamed = False
                yield _tidy(reply, call.reasons)
                return
            stream = reply
            while (chunk := await call.run(anext(stream, None))) is not None:
                yield _tidy(chunk, call.reasons, stream)
        except Exception as error:
            raise_ours(error, outer)
            raise self._failure(error) from None
        finally:
            if stream is not None:
                await stream.aclose()

    def _arguments(self, attempt: Attempt) -> Json:
        body = attempt.body
        arguments: Json = {
            "api_base": self.base_url,
            "api_key": self.api_key,
            "extra_headers": {**trace_headers(), **body.headers} or None,
            "timeout": attempt.timeout,
            "drop_params": True,
        }
        if self.target.quirks.caching and attempt.request.tools:
            arguments["cache_control_injection_points"] = [{"location": "message", "index": -1}]
        return {**arguments, **loads(body.content), "num_retries": 0, "max_retries": 0}

    def _failure(self, error: Exception) -> Exception:
        chain = list(causes(error))
        kinds = " ".join(type(cause).__name__ for cause in chain)
        name, said = f"litellm:{self.target.model}", str(error).partition("\nTraceback")[0]
        if "LLM Provider NOT provided" in said:
            return ConfigError(f'LiteLLM does not know {name}. Write "litellm:PROVIDER/NAME".')
        if re.search(r"Missing .*(credentials|API Key)|api_key client option", said, re.I):
            return AuthError(f"there is no key for {self.target.endpoint}.")
        if missing := next((c for c in chain if isinstance(c, ModuleNotFoundError)), None):
            return ConfigError(f"{name} needs the {missing.name} package. Install it.")
        if re.search("ConnectError|ClientConnectorError", kinds):
            return UnavailableError(
                f"cannot reach {self.where}: check that the server is up and the base URL is right."
            )
        if not (status := getattr(error, "status_code", None)):
            return ModelError(f"LiteLLM failed ({type(error).__name__}: {said}).")
        # LiteLLM's own message may leave out the provider's code.
        bodies = [body for cause in chain if isinstance(body := getattr(cause, "body", 0), dict)]
        detail = {**(bodies[-1] if bodies else {}), "message": said, "error": None}
        headers = getattr(error, "litellm_response_headers", None)
        if not isinstance(status, int):  # the code of an error inside a 200
            return classify({**detail, "code": status})
        invented = status < 400 or (status == 500 and "MidStream" in kinds)
        return classify(detail, None if invented else status, headers)


def _tidy(response: Any, reasons: list[str], stream: Any = None) -> Json:
    """Undo what LiteLLM invents: a "stop" for any ending, and ids that hold signatures."""
    reply: Json = response.model_dump(exclude_none=True, warnings=False)
    for choice in reply.get("choices", ()):
        if reason := choice.get("finish_reason"):
            native = choice.get("provider_specific_fields", {}).get("native_finish_reason")
            native = native or (reasons[-1] if reasons else None)
            if stream is not None:
                native = (
                    native or stream.received_finish_reason or stream.intermittent_finish_reason
                )
                if not (native or stream.received_any_finish_reason):
                    choice["finish_reason"] = None
            if native and STOPS.get(reason) == "end" and native.lower() not in STOPS:
                choice["finish_reason"] = native
            choice["provider_specific_fields"] = {"native_finish_reason": native}
        for call in (choice.get("delta") or choice.get("message") or {}).get("tool_calls", ()):
            id, _, signature = call.get("id", "").partition(_SIGNED_ID)
            if signature:
                call["id"] = id
                call.setdefault("provider_specific_fields", {})["thought_signature"] = signature
    return reply
