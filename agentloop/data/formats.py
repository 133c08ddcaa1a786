"""The JSON forms that users keep: a history, and a session's entries."""

import functools
import json
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any

from agentloop.data.errors import FormatError, StoreError
from agentloop.data.events import FORMAT, Entry, Snapshot
from agentloop.data.jsontext import dumps
from agentloop.data.messages import Json, Message

_RENAMED = {"unknown_writes": "doubts", "timeouts": "patience"}
"""The migration from format 1: each field's old name. Every other change was an addition."""


def messages_to_json(messages: Iterable[Message]) -> str:
    """A history as JSON text, losing nothing."""
    return dumps({"format": FORMAT, "messages": list(messages)}).decode()


def messages_from_json(data: str | bytes | Json) -> list[Message]:
    """A history from `messages_to_json`, as text or as a database's JSON column gives it back."""
    document = data if isinstance(data, dict | list) else _parse(data, "The history")
    if not isinstance(document, dict) or not isinstance(document.get("messages"), list):
        raise FormatError(
            "This is not the output of messages_to_json. For a provider's own messages, use "
            "agentloop.adapters.parse_history."
        )
    _check_format(document, "The history")
    return [
        _validate(Message, "role", message, f"Message {number} of the history")
        for number, message in enumerate(document["messages"], 1)
    ]


def entries_from_json(lines: Iterable[str], source: str, first: int = 0) -> list[Entry]:
    """Log entries, each from the line that its `to_json` gave. Blank lines are passed over."""
    entries = []
    for number, line in enumerate(lines, first + 1):
        if line.strip():
            what = f"Entry {number} of {source}"
            document = _parse(line, what)
            _check_format(document, what)
            entries.append(_validate(Entry, "type", document, what))
    return entries


def snapshot_from_json(text: str, source: str) -> Snapshot:
    what = f"The snapshot of {source}"
    _check_format(document := _parse(text, what), what)
    snapshot: Snapshot = _validate(Snapshot, "", document or {}, what)
    return snapshot


def entries_from_file(path: str | os.PathLike[str]) -> list[Entry]:
    """The entries of a session that `agentloop sessions export` wrote to a JSON Lines file."""
    try:
        # Not splitlines(), which also breaks at separators that JSON leaves inside strings.
        lines = Path(path).read_text(encoding="utf-8-sig").split("\n")
    except OSError as error:
        raise StoreError(f"{path} cannot be read: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise FormatError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    if entries := entries_from_json(lines, str(path)):
        return entries
    raise FormatError(f"{path} is empty. `agentloop sessions export` writes a session to it.")


def _parse(text: str | bytes, what: str) -> Any:
    try:
        return json.loads(text.removeprefix("\ufeff") if isinstance(text, str) else text)
    except (TypeError, ValueError, RecursionError) as error:
        raise FormatError(f"{what} is not valid JSON: {error}") from None


def _check_format(document: Any, what: str) -> None:
    if isinstance(document, dict) and document.get("format", FORMAT) not in (1, FORMAT):
        raise FormatError(
            f"{what} has format {document['format']!r}, and this agentloop reads 1 and {FORMAT}. "
            "If a newer version wrote it, upgrade."
        )


def _validate(kind: Any, tag: str, document: Any, what: str) -> Any:
    try:
        return adapter(kind, tag).validate_python(document)
    except ValueError as error:
        faults = error.errors()  # type: ignore[attr-defined]
        # A nested union reports on each of its kinds, and only the one that was meant matters.
        others = {each["loc"][:-1] for each in faults if each["loc"][-1:] in (("type",), ("role",))}
        meant = (f for f in faults if others.isdisjoint(f["loc"][:n] for n in range(len(f["loc"]))))
        fault = next(meant, faults[0])
        place = ".".join(map(str, fault["loc"])) or tag
        raise FormatError(f"{what} is damaged: {place}: {fault['msg']}") from None


def is_loaded() -> bool:
    """Whether reading has begun in this process. The first read builds pydantic's validators."""
    return adapter.cache_info().currsize > 0


@functools.cache
def adapter(kind: Any, tag: str = "") -> Any:
    """Pydantic's validator for a stored type, or for a union whose kinds `tag` tells apart."""
    import pydantic  # slow to import, and most runs read nothing back

    def names(name: str) -> Any:
        return pydantic.AliasChoices(name, _RENAMED[name]) if name in _RENAMED else name

    aliases = pydantic.AliasGenerator(validation_alias=names)
    config = pydantic.ConfigDict(allow_inf_nan=False, alias_generator=aliases)
    # Inside `Annotated` or a union, since a dataclass alone takes no config.
    kind = Annotated[kind, pydantic.Discriminator(tag)] if tag else kind | None
    return pydantic.TypeAdapter(kind, config=config)
