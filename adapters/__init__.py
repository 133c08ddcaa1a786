"""The providers' wire formats. Importing this loads no vendor SDK."""

from collections.abc import Callable
from typing import Any

from agentloop.adapters.convert import parse_history, parse_reply, translate
from agentloop.adapters.litellm import LiteLLM
from agentloop.adapters.native import Anthropic, OpenAIChat, OpenAIResponses
from agentloop.adapters.providers import PROVIDERS
from agentloop.adapters.retries import Retries
from agentloop.data.errors import ConfigError
from agentloop.models.protocol import Model

__all__ = [
    "Anthropic",
    "LiteLLM",
    "OpenAIChat",
    "OpenAIResponses",
    "Retries",
    "model_from_name",
    "parse_history",
    "parse_reply",
    "translate",
]

_ADAPTERS: dict[str, Callable[..., Model]] = {
    kind.wire.name: kind for kind in (OpenAIResponses, OpenAIChat, Anthropic, LiteLLM)
}


def model_from_name(name: str, **options: Any) -> Model:
    """The model for "PREFIX:NAME", with the address and key that the environment has now.

    The options are those of the adapters' classes, such as `pool`, `window` and `timeout`.
    """
    prefix, colon, model = name.strip().partition(":")
    if colon and prefix in _ADAPTERS:
        return _ADAPTERS[prefix](model.strip(), **options)
    if colon and prefix in PROVIDERS:
        return _ADAPTERS[PROVIDERS[prefix].wire](model.strip(), provider=prefix, **options)
    others = ", ".join(prefix for prefix in PROVIDERS if prefix not in _ADAPTERS)
    raise ConfigError(
        f"The model {name!r} names no known provider: write openai:NAME, openai-chat:NAME, "
        f"anthropic:NAME or litellm:PROVIDER/NAME, or use one of the prefixes {others}."
    )
