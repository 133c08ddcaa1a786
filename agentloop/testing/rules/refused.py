"""How a rule refuses a request."""

from collections.abc import Collection

from agentloop.data.messages import Json
from agentloop.testing.script import HttpError


class Refused(Exception):
    """A request broke a rule. `error` is the answer that it gets."""

    def __init__(self, message: str, *, status: int = 400, code: str | None = None) -> None:
        super().__init__(message)
        self.error = HttpError(status, message, code=code)


def need(condition: object, message: str, *, status: int = 400, code: str | None = None) -> None:
    """Refuse the request unless the condition holds."""
    if not condition:
        raise Refused(message, status=status, code=code)


def forbid(value: Json, keys: Collection[str], message: str) -> None:
    """Refuse the request if any of the keys is there. The message has `{}` for the key."""
    for key in keys:
        if key in value:
            raise Refused(message.replace("{}", key))
