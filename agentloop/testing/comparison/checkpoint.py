"""Keeps a model's replies in a file, so that a stopped comparison does not pay for them again.

Only replies are kept. Each verdict is worked out afresh, so none can be stale.
"""

import hashlib
import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from agentloop.data.errors import StoreError
from agentloop.data.formats import adapter
from agentloop.data.jsontext import dumps
from agentloop.data.messages import AssistantMessage
from agentloop.models.fallback import Fallback
from agentloop.models.protocol import Model, Request

_HEADER = b"agentloop comparison\n"


@dataclass(frozen=True, slots=True)
class TimedReply:
    """A reply, and how long the model took."""

    reply: AssistantMessage
    seconds: float


def key_of(model: Model, request: Request, *case: Any) -> bytes:
    """A digest of who is asked what, and in which case."""
    asked = _identity(model), replace(request, memo={}), case
    return hashlib.sha256(dumps(asked)).hexdigest().encode()


def _identity(model: Model) -> Any:
    if isinstance(model, Fallback):
        return [_identity(each) for each in model.models]
    return [str(getattr(model, name, "")) for name in ("name", "address", "prompt")]  # ReAct's


class Checkpoint:
    """A line for each reply: its key, and its JSON."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._path = Path(path)
        self._append(b"")
        if not (saved := self._path.read_bytes()):
            self._append(_HEADER)
        elif not saved.startswith(_HEADER):
            raise StoreError(f"{path} is not a comparison's checkpoint. Name a new file.")
        self._lines = {line[:64]: line[64:] for line in saved.split(b"\n")}

    def get(self, key: bytes) -> TimedReply | None:
        try:
            found: TimedReply = adapter(TimedReply).validate_json(self._lines[key])
        except (KeyError, ValueError):  # a crash may have cut the line short
            return None
        return found

    def put(self, replies: Mapping[bytes, TimedReply]) -> None:
        self._append(b"".join(b"\n" + key + dumps(each) for key, each in replies.items()))

    def _append(self, data: bytes) -> None:
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            self._path.touch(0o600)
            with self._path.open("ab") as file:
                file.write(data)
        except OSError as error:
            raise StoreError(f"{self._path} cannot be written: {error.strerror}.") from None
