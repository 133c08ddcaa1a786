"""Reads a tool's exception: is it worth a retry, and may its request have taken effect?

Classes are matched by name, so that no HTTP client or database driver has to be imported.
"""

import re
from collections.abc import Iterator
from typing import Any, Literal

from agentloop.data.errors import HarnessToolError, ToolError

_NEVER_SENT = re.compile(
    "ConnectionRefused|gaierror|ConnectError|Connect(ion)?Timeout|PoolTimeout|ClientConnector"
    "|NewConnectionError|EndpointConnectionError|ServerSelectionTimeout"
)
_NO_ANSWER = re.compile(
    "Timeout|TimedOut|DeadlineExceeded|Disconnect|Connection(Error|Closed|Lost|Failure)"
    "|NetworkError|RemoteProtocolError|ChunkedEncoding|ClientPayload|MaxRetry|IncompleteRead|SSLEOF"
)
# Clients raise these for a failure to connect too. The exception inside tells which it was.
_WRAPPERS = ("ConnectionError", "MaxRetryError", "APIConnectionError", "APITimeoutError")
# Database drivers have one class for every trouble, so only the message tells.
_DATABASE_LOST = re.compile(
    r"(closed|lost|terminating) (the )?connection|connection (is |was )?(closed|lost|reset)"
    r"|gone away|consuming input failed|EOF detected|link failure",
    re.IGNORECASE,
)
# A gateway answered in place of the server, which may have done the work.
_GATEWAY = (502, 504, 520, 524, "DEADLINE_EXCEEDED", "UNAVAILABLE")


def is_transient(error: BaseException) -> bool:
    """Whether the same call may succeed a moment later."""
    if isinstance(error, ToolError):
        return error.retry
    if isinstance(error, BaseExceptionGroup):
        return all(map(is_transient, error.exceptions))
    if isinstance(reason := vars(error).get("reason"), BaseException):  # urllib
        return is_transient(reason)
    return _kind(error) is not None or _status(error) == 503


def may_have_landed(error: BaseException, outside: BaseException | None = None) -> bool:
    """Whether a request went out and got no verdict, anywhere in the exception's chain.

    `outside` is what the application was handling before the tool began, and does not count.
    """
    chain = list(_chain(error, outside))
    # The socket's own timeout, directly under a client's "could not connect".
    explained = [
        inner
        for each in chain
        if _kind(each) == "never sent" and type(each).__module__ not in ("builtins", "socket")
        for inner in _inside(each)
        if type(inner).__module__ == "builtins"
    ]
    for each in chain:
        if _kind(each) == "no answer" and each not in explained:
            wraps = type(each).__name__ in _WRAPPERS
            if not wraps or "never sent" not in map(_kind, _chain(each, outside)):
                return True
    return False


def _chain(error: BaseException, outside: BaseException | None) -> Iterator[BaseException]:
    waiting, seen = [error], {id(outside)}
    while waiting:
        each = waiting.pop()
        if id(each) not in seen and not isinstance(each, HarnessToolError):  # ours are verdicts
            seen.add(id(each))
            yield each
            waiting += _inside(each)


def _inside(error: BaseException) -> list[BaseException]:
    """What it wraps. `raise ... from None` hides `__context__` only from the traceback."""
    members = error.exceptions if isinstance(error, BaseExceptionGroup) else ()
    found = (error.__cause__, error.__context__, *members, *error.args, *vars(error).values())
    return [each for each in found if isinstance(each, BaseException)]


def _kind(error: BaseException) -> Literal["never sent", "no answer"] | None:
    names = " ".join(kind.__name__ for kind in type(error).__mro__)
    if _NEVER_SENT.search(names):
        return "never sent"
    from_driver = "OperationalError" in names or "InterfaceError" in names
    if (
        _NO_ANSWER.search(names)
        or _status(error) in _GATEWAY
        or (from_driver and _DATABASE_LOST.search(str(error)))
        or ("CalledProcessError" in names and vars(error)["returncode"] < 0)  # it was killed
    ):
        return "no answer"
    return None


def _status(error: Any) -> object:
    """The HTTP or gRPC status, wherever the client keeps it."""
    try:
        response = getattr(error, "response", None)
        if isinstance(response, dict):  # botocore
            return response["ResponseMetadata"]["HTTPStatusCode"]
        for holder in (error, response):
            for name in ("status_code", "http_status", "status", "code"):
                if isinstance(status := getattr(holder, name, None), int):
                    return status
        return error.code().name if "Rpc" in type(error).__name__ else None
    except Exception:  # any of these may be a property that raises
        return None
