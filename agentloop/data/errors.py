"""Every error that agentloop raises, in one hierarchy."""

import importlib
from types import ModuleType
from typing import Literal

from agentloop.data.messages import Message
from agentloop.data.usage import Usage

Overflow = Literal["tokens", "bytes", "media"]
"""What a provider could not take: so many tokens, so many bytes, or an image or a document."""


class AgentError(Exception):
    """The base of our errors.

    `messages` is the history so far, which any provider accepts, and `usage` is what the run had
    used when it failed.
    """

    def __init__(self, message: str) -> None:
        super().__init__(message)
        self.messages: list[Message] = []
        self.session: str | None = None
        self.usage = Usage()


class ConfigError(AgentError):
    """Something was set up or passed wrongly, and trying again will not help."""


class FormatError(AgentError):
    """Data cannot be read as what it should be, or cannot be expressed on the target wire."""


class ToolError(AgentError):
    """Raise it in a tool to tell the model what went wrong. The model sees the message.

    With `retry=True`, a read-only or idempotent tool is tried again first.
    """

    def __init__(self, message: str, *, retry: bool = False) -> None:
        super().__init__(message)
        self.retry = retry


class HarnessToolError(ToolError):
    """A `ToolError` in agentloop's own words, which replay does not compare."""


class ModelError(AgentError):
    """A model call failed."""

    def __init__(
        self, message: str, *, status: int | None = None, retry_after: float | None = None
    ) -> None:
        super().__init__(message)
        self.status = status
        self.retry_after = retry_after


class UnavailableError(ModelError):
    """The provider is unreachable, overloaded or silent, or its reply broke off. Transient."""


class RateLimitError(ModelError):
    """The provider asks for fewer requests. Transient."""


class QuotaError(ModelError):
    """The account's credit or quota is spent."""


class AuthError(ModelError):
    """The provider refused the credentials."""


class RequestError(ModelError):
    """The provider refused the request itself."""


class ContextOverflowError(RequestError):
    """The provider cannot take the conversation as it is. `limit` says what has to go."""

    def __init__(
        self,
        message: str,
        *,
        status: int | None = None,
        retry_after: float | None = None,
        limit: Overflow = "tokens",
    ) -> None:
        super().__init__(message, status=status, retry_after=retry_after)
        self.limit = limit


class ReplyError(AgentError):
    """The model's reply cannot be used. `partial` is the text that it did write."""

    def __init__(self, message: str, *, partial: str = "") -> None:
        super().__init__(message)
        self.partial = partial


class TruncatedError(ReplyError):
    """The reply was cut off."""


class RefusalError(ReplyError):
    """The model, or the provider's filter, refused to answer."""


class OutputError(ReplyError):
    """The model kept writing malformed calls, or answers that do not fit `output`."""


class MaxStepsError(AgentError):
    """The run made `max_steps` model calls without an answer."""


class BudgetError(AgentError):
    """The run has spent its budget."""


class StuckError(AgentError):
    """The model made the same calls, a write among them, five times with the same results."""


class NoRunError(AgentError):
    """A message was sent, and no run is there to take it."""


class RunCancelledError(AgentError):
    """The run was stopped by `cancel`. Its session can be resumed."""


class PauseError(AgentError):
    """A pause was misused: it is stale, still undecided, or has no such call."""


class StoreError(AgentError):
    """A session could not be read or written."""


class NoSessionError(StoreError):
    """There is no session of that name."""


class SessionBusyError(StoreError):
    """Another run is using the session."""


def require(module: str, package: str) -> ModuleType:
    """Import an optional dependency, or say which package to install."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ConfigError(f"This needs the {package} package: pip install {package}") from error
