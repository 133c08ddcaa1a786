"""The three adapters whose transport is a vendor's own SDK."""

import inspect
from typing import Any, ClassVar

from agentloop.adapters import anthropic, chat, responses
from agentloop.adapters.adapter import Adapter
from agentloop.adapters.providers import PROVIDERS, Account, address_of, endpoint_of
from agentloop.adapters.quirks import target_for
from agentloop.adapters.retries import Retries
from agentloop.adapters.sdk import SdkTransport
from agentloop.data.errors import ConfigError
from agentloop.tools.locks import Pool


class _Native(Adapter):
    vendor: ClassVar[str] = "openai"
    path: ClassVar[str]

    def __init__(
        self,
        name: str,
        *,
        provider: str | None = None,
        client: Any = None,
        base_url: str | None = None,
        api_key: str | None = None,
        window: int | None = None,
        retries: int | Retries = Retries(),  # noqa: B008 (frozen)
        timeout: float | None = None,
        pool: Pool | None = None,
    ) -> None:
        """
        Args:
            name: The model, as its provider names it.
            provider: A prefix, such as "groq", whose address, variables, quirks and prices apply.
            client: An async client of the vendor's SDK, which brings its address and credentials.
            base_url: The server's address. Left out, it comes from the provider's variable.
            api_key: Likewise, but a variable's key goes only to the provider's address.
            window: How many input tokens fit, for a model that agentloop does not know.
            retries: How often to try again after a transient failure, or a `Retries`.
            timeout: Seconds of silence that end an attempt: 300, or 600 if it is not streamed.
                A `client` keeps its own timeout unless this is given.
            pool: A `Pool` that limits this model's requests.
        """
        prefix = "" if provider in (None, self.vendor, self.wire.name) else str(provider)
        row = PROVIDERS.get(prefix or self.vendor)
        if row is None or (prefix and row.wire != self.wire.name):
            known = [each.name for each in PROVIDERS.values() if each.wire == self.wire.name]
            raise ConfigError(
                f"{type(self).__name__} has no provider {provider!r}. It has {', '.join(known)}."
            )
        if client is not None:
            if base_url or api_key:
                raise ConfigError("Pass either client, or base_url and api_key, but not both.")
            if not inspect.iscoroutinefunction(getattr(client, "post", None)):
                raise ConfigError(
                    f"{type(client).__name__} is not an async client of the {self.vendor} SDK. "
                    "Pass the class whose name begins with Async."
                )
            base_url = str(client.base_url)
        account = Account.now(row, base_url, api_key)
        address = (url := account.url) and address_of(url)
        endpoint = endpoint_of(address) or prefix
        super().__init__(
            target_for(self.wire.name, name, endpoint, prefix),
            SdkTransport(account, client, self.path, endpoint, own_timeout=not timeout),
            address=address,
            account=id(client) if client else account,
            key_advice="Check the client's credentials." if client else account.key_advice,
            window=window,
            retries=retries,
            timeout=timeout,
            pool=pool,
        )


class OpenAIResponses(_Native):
    """A model behind OpenAI's Responses API, as in `"openai:NAME"`."""

    wire = responses.WIRE
    path = "/responses"


class OpenAIChat(_Native):
    """A model behind Chat Completions, at OpenAI or a compatible server: `"openai-chat:NAME"`."""

    wire = chat.WIRE
    path = "/chat/completions"


class Anthropic(_Native):
    """A model behind Anthropic's Messages API, as in `"anthropic:NAME"`."""

    wire = anthropic.WIRE
    vendor = "anthropic"
    path = "/v1/messages"
