"""Turns a script's values into JSON data, and tools' results into a script's values."""

import re
from typing import Any

from pydantic_monty import MontyClassProxy

from agentloop.core.answers import EDITED
from agentloop.data.jsontext import dumps, loads
from agentloop.data.messages import Media, Text, ToolResult

MAX_SIZE = 10_000_000
_ITEM_SIZE = 32
_MAX_DEPTH = 100
_REPR = re.compile(r'"(dict_(keys|values|items)\(\[|range\(-?\d+, |<[\w.]+ object[>;])')


def as_data(value: Any) -> Any:
    """Plain lists, dicts and scalars, or `ValueError`.

    The size is counted on the way: a few lists that share their items unfold into gigabytes.
    """
    room = MAX_SIZE

    def plain(item: Any, depth: int) -> Any:
        nonlocal room
        room -= _ITEM_SIZE + (len(item) if isinstance(item, str | bytes) else 0)
        room -= item.bit_length() // 3 if isinstance(item, int) else 0
        if room < 0 or depth > _MAX_DEPTH:
            raise ValueError("the data is too large, or nested too deeply")
        if isinstance(item, MontyClassProxy):
            item = item.attributes
        if isinstance(item, dict):
            data = {_key(plain(k, depth + 1)): plain(v, depth + 1) for k, v in item.items()}
            if len(data) < len(item):
                raise ValueError("two keys of a dict are the same once they are text")
            return data
        if isinstance(item, list | tuple):
            return [plain(each, depth + 1) for each in item]
        if isinstance(item, set | frozenset):
            # A set's order differs from one process to the next, and a resume needs the same.
            return sorted((plain(each, depth + 1) for each in item), key=dumps)
        return item

    return loads(dumps(plain(value, 0)))


def check_objects(objects: list[Any]) -> None:
    """Raise `ValueError` for an object that left the sandbox as its `repr`, having no data."""
    for item in objects:
        if isinstance(item, str):
            raise ValueError(f"{item[:100]} is not data")
        # The sandbox cannot list an instance's attributes, so these are told by their look.
        if isinstance(item, MontyClassProxy) and _REPR.search(dumps(as_data(item)).decode()):
            raise ValueError(f"a {item.name} holds an iterator or a view. Make it a list")


def _key(key: Any) -> str:
    key = loads(dumps(key))
    return key if isinstance(key, str) else dumps(key).decode()


def script_value(result: ToolResult) -> Any:
    """What a call that succeeded returns to the script. Its notice is for the model."""
    if result.is_json or result.structured is not None:
        return result.value
    if result.notice and not (result.content or result.notice.startswith(EDITED)):
        return {"error": result.notice}  # its result was lost, which "" would hide
    return "\n".join(filter(None, (result.value, *_left_out(result))))


def our_words(result: ToolResult) -> list[str]:
    """What agentloop itself tells a script about a call."""
    said = [part.text for part in result.content if isinstance(part, Text) and part.commentary]
    return [*said, *_left_out(result), result.notice]


def _left_out(result: ToolResult) -> list[str]:
    media = [part for part in result.content if isinstance(part, Media)]
    return [f"[{part.media_type} left out: a script gets no attachments]" for part in media]
