"""What OpenAI and Anthropic refuse, as pure functions that share no code with the adapters."""

import json
from typing import Any

from agentloop.data.errors import ConfigError
from agentloop.testing.rules import anthropic, chat, responses
from agentloop.testing.rules.refused import Refused, need

__all__ = ["Refused", "check", "refusal"]


def refusal(wire: str, body: Any, anthropic_version: str | None = None) -> str | None:
    """Why the real API would refuse a request body, or `None` if it would accept it.

    `wire` is "openai-chat", "openai" or "anthropic". `anthropic_version` is the request's
    header of that name, and defaults to the current one.
    """
    try:
        check(wire, body, anthropic_version)
    except Refused as refused:
        return refused.error.message
    return None


def check(wire: str, body: Any, anthropic_version: str | None = None) -> None:
    """Like `refusal`, but raises `Refused`, which also has the status and the code."""
    if wire not in ("openai-chat", "openai", "anthropic"):
        raise ConfigError(f'Unknown wire {wire!r}. Use "openai-chat", "openai" or "anthropic".')
    try:
        json.dumps(body, ensure_ascii=False, allow_nan=False).encode()
    except (TypeError, ValueError) as error:  # a lone surrogate, NaN, or not data at all
        raise Refused(f"The request body is not valid JSON: {error}") from None
    need(isinstance(body, dict), "The request body must be a JSON object.")
    try:
        need(isinstance(body["model"], str) and body["model"], "model: must be a model's name.")
        if wire == "anthropic":
            anthropic.check(body, anthropic_version)
        else:
            (chat if wire == "openai-chat" else responses).check(body)
    # The rules read the body as if it had the right shape, so these mean that it has not.
    except KeyError as error:
        raise Refused(f"Missing required parameter: {error}.") from error
    except (TypeError, AttributeError) as error:
        raise Refused(f"Invalid type in the request: {error}.") from error
