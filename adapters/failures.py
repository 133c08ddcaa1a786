"""Turns what a provider or a connection says went wrong into a typed error, free of secrets."""

import math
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
    Overflow,
    QuotaError,
    RateLimitError,
    RequestError,
    UnavailableError,
)
from agentloop.data.messages import Media, ToolResult
from agentloop.models.protocol import Request

GARBAGE = (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError)
"""What code that reads JSON raises when the JSON has the wrong shape."""

_QUOTA = (
    r"insufficient[_ ](account )?(quota|balance|credit|funds)|credit_balance_exhausted"
    r"|billing_error|spend(ing)?[_ ]limit|usage[_ ]limit|billing[_ ]hard[_ ]limit"
    r"|credit balance is too low|(out of|all available) credits|arrearage|余额不足"
    r"|quotaId\W+\w+PerDay"
    r"|exceeded your current quota, please check your plan(?!.*retry( in|Delay))"
)
_RATE = r"rate.?limit(ed|[ _](exceeded|reached))|(tokens|requests) per (sec|min|hour|day)"
# Each server has its own sentence for an overflow, but they all name a size and an excess.
_SIZE = (
    r"context[ _-]?(length|window|size|limit)|(available|model's|exceed)[ _]context|n_ctx"
    r"|(prompt|input|message|sequence|model)s?`?[ _](token|len)|token (limit|count)|current length"
    r"|length of the (messages|prompt|input)|(prompt|input) (has|contains) [\d,]+ tokens"
    r"|(prompt|input|context|conversation|messages?)( is| are|': array)? too (long|large|big)"
    r"|too many (\w+ )?tokens|tokens in (the )?(request|prompt|input)"
    r"|(request|prompt|input) exceeds .{0,40}tokens"
    r"|上下文|(输入|请求|prompt|tokens?) ?(长度|超[长限]|过长)"
)
_EXCESS = (
    r"exceed|too (long|large|big|many)|(greater|longer|larger|more) than|max|limit|overflow|reduce"
    r"|must be|should be|configured|\bfull\b|超|过长"
)
_REPLY_SIZE = r"max_(\w+_)?tokens|(output|completion|budget)[ _]tokens?"
_BYTES = r"(payload|entity|body|request)([ _]size| is)?[ _](too[ _]large|exceeds .*byte)"
_MEDIA = (
    r"(?<![\w/-])(images?|image_\w+|pdfs?|audio|multi-?modal|file[ _](type|data))(?![\w-])"
    r"|(invalid|empty|unsupported|download)_(base64_)?(image|file\b)|document_text_limit"
    r"|media_(processing|download|type)|\.document\.|图片"
)
_OF_A_TOOL = r"schema|\btools\W\d|\btool (type|')|image_generation"
_UNUSABLE = r"not support|unsupported|invalid|(failed|unable) to (load|decode|process)"
# Servers of open models report what their chat template or their parser refuses as a 500.
_REFUSED_BY_TEMPLATE = (
    r"roles must alternate|unexpected (message )?role|jinja|raise_exception|template ?error"
    r"|validation errors?\b.*field required"
)
# An error inside a 200 has no status of its own, so its type stands in for one.
_STATUS_OF = (
    (r"rate_limit|throttling|resource_exhausted|too_many_requests", 429),
    (r"authentication|permission|invalid_api_key", 401),
    (r"invalid_|not_found|validation|_policy|bad_request|mismatch|unsupported|image|_too_", 400),
)
_AMOUNT = r"(\d{1,9}(?:\.\d+)?) ?(?:(ms|milli|h|m|s)(?:ours?|in(?:ute)?s?|(?:s?ec(?:ond)?s?))?)"
_NAMED_WAIT = (
    rf"(?:try again|retry|wait|resets?)(?: in| after| for|_?delay)?\W{{1,6}}((?:{_AMOUNT} ?)+)\b"
)
_SECONDS = {"ms": 0.001, "milli": 0.001, "s": 1, "m": 60, "h": 3600}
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
    text = f"HTTP {status}: {said}" if status else f"the reply reported an error: {said}"
    kind = _kind(code, said)
    # The end of a long complaint is the request itself, in which any word may stand.
    if kind not in (QuotaError, AuthError) and (limit := _limit(code, f"{said[:1000]} {labels}")):
        return ContextOverflowError(text, status=status, limit=limit)
    wait = _retry_after(headers or {})
    return kind(
        text, status=status, retry_after=_named_wait(said, detail) if wait is None else wait
    )


def overflow_or(error: ModelError, request: Request, tokens: int, window: int | None) -> ModelError:
    """The error, or an overflow if the request shows it to be one, in whatever words it came.

    `tokens` is the request's estimated size.
    """
    said = str(error)[:1000]
    refused = type(error) is RequestError
    if not (refused or error.status == 500) or _has(_OF_A_TOOL, said):
        return error
    parts = (
        part
        for message in request.messages
        for part in (message.parts if isinstance(message, ToolResult) else message.content)
    )
    blamed = _has(_MEDIA, said) and (refused or _has(_UNUSABLE, said))
    if blamed and any(isinstance(part, Media) for part in parts):
        return ContextOverflowError(str(error), status=error.status, limit="media")
    if error.status not in (None, 400, 422, 500) or _has(_REPLY_SIZE, said):
        return error
    figures = re.findall(r"(?<![\w.:/-])\d[\d,]{3,10}(?![\w-])", said)
    numbers = [int(figure.replace(",", "")) for figure in figures]
    size = max((n for n in numbers if tokens / 3 <= n <= tokens * 2), default=0)
    limits = [n for n in numbers if n >= 2000 and not (n % 1000 and n % 1024)]
    named = any(limit < size or limit == size < tokens for limit in limits)
    if named or (refused and window and tokens >= window):
        return ContextOverflowError(str(error), status=error.status)
    return error


def _has(pattern: str, said: str) -> bool:
    return bool(re.search(pattern, said, re.I | re.S))


def _implied_status(detail: dict[str, Any], labels: str) -> int:
    for key in ("status_code", "code", "status"):
        if re.fullmatch(r"[45]\d\d", code := str(detail.get(key))):
            return int(code)
    return next((code for words, code in _STATUS_OF if _has(words, labels)), 500)


def _kind(status: int, said: str) -> type[ModelError]:
    if status == 402 or _has(_QUOTA, said):
        return QuotaError
    if status == 429 or _has(_RATE, said[:300]):  # a gateway may pass it on under another status
        return RateLimitError
    if status in (401, 403):
        return AuthError
    if status == 500 and _has(_REFUSED_BY_TEMPLATE, said):
        return RequestError
    if status in (408, 409) or (status >= 500 and status != 501):
        return UnavailableError
    return RequestError


def _limit(status: int, said: str) -> Overflow | None:
    """What the request held too much of, if that is the complaint."""
    if _has("request too large.* tokens per", said):  # no wait would let this one in
        return "tokens"
    if status == 429 or _has(_RATE, said[:300]):
        return None
    only_the_reply = _has(_REPLY_SIZE, said) and not _has("context|prompt|input", said)
    if _has(_SIZE, said) and _has(_EXCESS, said) and not only_the_reply:
        return "tokens"
    return "bytes" if status == 413 or _has(_BYTES, said) else None


def _named_wait(said: str, detail: dict[str, Any]) -> float | None:
    """The wait that a body asks for, as in "Please try again in 1m12.5s"."""
    if found := re.search(_NAMED_WAIT, said, re.I):
        amounts = re.findall(_AMOUNT, found[1].lower())
        return sum(float(number) * _SECONDS[unit] for number, unit in amounts)
    field = re.search(r"retry.?after(.?ms)?(?:.?seconds)?\W{1,6}(\d{1,9}\.?\d*)", str(detail), re.I)
    return float(field[2]) / (1000 if field[1] else 1) if field else None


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
    return seconds if 0 <= seconds < math.inf else None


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
