"""Turns what a tool returned into the answer to its call."""

import dataclasses
from collections import deque
from collections.abc import Mapping
from typing import Any

from agentloop.data.jsontext import dumps
from agentloop.data.messages import Content, Media, Text, ToolCall, ToolResult
from agentloop.tools.iterators import holds


def as_result(call: ToolCall, value: Any) -> ToolResult:
    """It raises for what has no JSON form."""
    if isinstance(value, ToolResult):
        return dataclasses.replace(value, call_id=call.id, name=call.name)
    if isinstance(value, str | Content):
        return ToolResult(call.id, call.name, (_part(value),))
    if isinstance(value, list | tuple) and any(isinstance(item, Content) for item in value):
        return ToolResult(call.id, call.name, tuple(map(_part, value)))
    data = dumps(value).decode()
    if not holds(value, _is_shown_otherwise, in_models=False):  # a model has its own form
        return ToolResult(call.id, call.name, (Text(data),), is_json=True)
    attached: list[Media] = []
    shown = Text(dumps(_for_model(value, attached)).decode())
    return ToolResult(call.id, call.name, (shown, *attached), is_json=True, structured=data)


def _part(value: Any) -> Content:
    if isinstance(value, Content):
        return value
    return Text(str.__str__(value) if isinstance(value, str) else dumps(value).decode())


def _is_shown_otherwise(kind: type) -> bool:
    return kind is Media or (issubclass(kind, tuple) and hasattr(kind, "_asdict"))


def _for_model(value: Any, attached: list[Media]) -> Any:
    """The data with its named tuples' names, and with its `Media` moved to `attached`."""
    if isinstance(value, Media):
        attached.append(value)
        return f"[attachment {len(attached)}]"
    if _is_shown_otherwise(kind := type(value)):
        value = value._asdict()
    elif dataclasses.is_dataclass(kind) and not hasattr(kind, "__pydantic_fields__"):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(kind)}
    if isinstance(value, Mapping):
        return {key: _for_model(item, attached) for key, item in value.items()}
    if isinstance(value, list | tuple | set | frozenset | deque):
        return [_for_model(item, attached) for item in value]
    return value
