"""Turns what a provider or a connection says went wrong into a typed error, free of secrets."""

import re
import time
from collections.abc import Iterable, Iterator, Mapping
from email.utils import parsedate_to_datetime
from typing import Any

from agentloop.data.errors import (
    AgentError,
    AuthError,
    ContextOverflowError,
    ModelError,
    QuotaError,
    RateLimitError,
    RequestError,
    UnavailableError,
)

GARBAGE = (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError)
"""What code that reads JSON raises when the JSON has the wrong shape."""

_QUOTA = (
    r"insufficient_quota|credit_balance_exhausted|spend_limit|usage_limit_exceeded|billing_error"
    r"|credit balance is too low|exceeded your current quota, please check your plan(?!.*retry in)"
)
_OVERFLOW = (
    r"context_length_exceeded|context_window_exceeded|maximum context length|too many input tokens"
    r"|(prompt|input) is too long|exceeds? (the )?(available |model's )?context|exceed_context"
    r"|request_too_large|input token count.*exceeds|reduce the length of the messages"
    r"|maximum (prompt|model) length|ContextWindowExceeded"
)
# An error inside a 200 has no status of its own, so its type stands in for one.
_STATUS_OF = (
    (r"rate_limit|throttling|resource_exhausted", 429),
    (r"authentication|permission|invalid_api_key", 401),
    (r"invalid_|not_found|validation|_policy|bad_request", 400),
)
_SHAPED_LIKE_SECRETS = (
    r"(?<=://)[^/\s]+(?=@)|\b(?:sk|gsk|xai)[-_][\w*-]{8,}|(?<=Bearer )[\w.~+/=-]{8,}"
    r"|(?:(?<=key=)|(?<=token=)|(?<=secret=)|(?<=sig=))[^&\s\"']+|\beyJ[\w-]+\.[\w-]+\.[\w-]+"
)


class Final(Exception):
    """Carries an error past the retries."""

    def __init__(self, error: Exception) -> None:
        self.error = error


def classify(
    body: Any, status: int | None = None, headers: Mapping[str, str] | None = None
) -> ModelError:
    """The error for a provider's complaint. `status` is left out for one inside a 200."""
    if isinstance(body, list) and body:
        body = body[0]
    if isinstance(body, dict) and body.get("error"):
        body = body["error"]
    detail = body if isinstance(body, dict) else {"message": body}
    labels = [
        str(detail[key]) for key in ("type", "code", "error_code", "param") if detail.get(key)
    ]
    said = str(detail.get("message") or detail.get("detail") or body or "no reason given")
    if more := detail.get("metadata") or detail.get("details"):
        said += f" {more}"
    said = said[:20_000] + (f" [{', '.join(labels)}]" if labels else "")
    code = status or _implied_status(detail, " ".join(labels))
    kind = _kind(code, said)
    text = f"HTTP {status}: {said}" if status else f"the reply reported an error: {said}"
    return kind(text, status=status, retry_after=_retry_after(headers or {}))


def _implied_status(detail: dict[str, Any], labels: str) -> int:
    for key in ("status_code", "code", "status"):
        if re.fullmatch(r"[45]\d\d", code := str(detail.get(key))):
            return int(code)
    return next((code for words, code in _STATUS_OF if re.search(words, labels, re.I)), 500)


def _kind(status: int, said: str) -> type[ModelError]:
    if status == 402 or re.search(_QUOTA, said, re.I | re.S):
        return QuotaError
    if status == 429:
        return RateLimitError
    if status in (401, 403):
        return AuthError
    if status == 413 or re.search(_OVERFLOW, said, re.I):
        return ContextOverflowError
    if status in (408, 409) or (status >= 500 and status != 501):
        return UnavailableError
    return RequestError


def _retry_after(headers: Mapping[str, str]) -> float | None:
    try:
        if milliseconds := headers.get("retry-after-ms"):
            seconds = float(milliseconds) / 1000
        elif "," in (value := headers.get("retry-after", "")):
            seconds = parsedate_to_datetime(value).timestamp() - time.time()
        else:
            seconds = float(value)
    except (ValueError, OverflowError):
        return None
    return seconds if seconds >= 0 else None


def causes(error: BaseException | None) -> Iterator[BaseException]:
    """An error and all that led to it, outermost first."""
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or error.__context__


def raise_ours(error: Exception, outer: BaseException | None) -> None:
    """If a library wrapped an error of ours, such as a cassette's, raise that past the retries.

    `outer` is what the caller was already handling, which Python chains on to every new error.
    """
    for cause in causes(error):
        if cause is outer:
            return
        if isinstance(cause, AgentError):
            raise Final(cause) from None


def scrub(text: str, secrets: Iterable[str] = ()) -> str:
    """The text without the given secrets, nor anything that is shaped like one."""
    for secret in sorted(filter(None, secrets), key=len, reverse=True):
        if len(secret) >= 8:
            text = text.replace(secret, "***")
        elif len(secret) >= 4:  # short enough to be part of an ordinary word
            text = re.sub(rf"(?<![\w-]){re.escape(secret)}(?![\w-])", "***", text)
    return re.sub(_SHAPED_LIKE_SECRETS, "***", text)
