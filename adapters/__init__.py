"""The providers' wire formats. Importing this loads no vendor SDK."""

from agentloop.adapters.convert import parse_history, parse_reply, translate
from agentloop.adapters.litellm import LiteLLM
from agentloop.adapters.native import Anthropic, OpenAIChat, OpenAIResponses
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

_ADAPTERS = {kind.wire.name: kind for kind in (OpenAIResponses, OpenAIChat, Anthropic, LiteLLM)}


def model_from_name(name: str) -> Model:
    """The model for "PREFIX:NAME", with the address and key that the environment has now."""
    prefix, colon, model = name.strip().partition(":")
    if not colon or prefix not in _ADAPTERS:
        raise ConfigError(
            f"The model {name!r} names no known provider: write openai:NAME, openai-chat:NAME, "
            "anthropic:NAME or litellm:PROVIDER/NAME."
        )
    return _ADAPTERS[prefix](model.strip())
