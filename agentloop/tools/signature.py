"""A digest of a write, by which a repeat of it is recognised in any process."""

import hashlib
import json
from decimal import Decimal
from typing import Any

from pydantic_core import to_jsonable_python

from agentloop.data.jsontext import mend_all
from agentloop.data.messages import Json
from agentloop.tools.definition import Tool
from agentloop.tools.schemas import branches, coerce, members

_SCALARS = (str, int, float, bool)


def signatures(tool: Tool, arguments: Json, bound: Json) -> tuple[str, str]:
    """A write's signature, and the one that format 1 stored for it.

    Each is another half of a hash, so a new signature never matches an old one by accident.
    `bound` holds the validated arguments. Only its scalars are used, since a validated object may
    hold a fresh id, a set's order or a masked secret.
    """
    stated = tool.spec.parameters.get("properties", {})
    in_format_1 = {
        name: bound[name] if type(bound.get(name)) in _SCALARS else value
        for name, value in arguments.items()
        if value != (field.get("default") if isinstance(field := stated.get(name), dict) else None)
    }
    digest = _hash(tool.name, today := _normalised(tool, arguments, bound))
    return digest[32:], (digest if in_format_1 == today else _hash(tool.name, in_format_1))[:32]


def _hash(name: str, arguments: Json) -> str:
    plain = to_jsonable_python(mend_all(arguments), fallback=repr, bytes_mode="base64")
    return hashlib.sha256(json.dumps([name, plain], sort_keys=True).encode()).hexdigest()


def _normalised(tool: Tool, arguments: Json, bound: Json) -> Json:
    """The same for two calls that differ only in spelling a default out, or in 1.5 and "1.50"."""
    schema, chosen = tool.spec.parameters, {}
    for name, value in coerce(arguments, schema).items():
        if name in tool.defaults and value == tool.defaults[name]:
            continue
        if type(checked := bound.get(name)) in _SCALARS:
            chosen[name] = checked
        elif isinstance(checked, Decimal):
            chosen[name] = format(checked.normalize(), "f")
        elif value is not None or name not in schema.get("required", ()):
            chosen[name] = _without_defaults(value, members([schema], name), schema)
    return chosen


def _without_defaults(value: Any, schemas: list[Any], root: Json) -> Any:
    """A null is kept, even if it is the default: in a patch, it clears the field."""
    if not (isinstance(value, dict | list) and (options := branches(schemas, root))):
        return value
    if isinstance(value, list):
        return [_without_defaults(v, members(options, at), root) for at, v in enumerate(value)]
    kept = {}
    for name, item in value.items():
        fields = [field for field in members(options, name) if isinstance(field, dict)]
        if item is None or not fields or any(field.get("default") != item for field in fields):
            kept[name] = _without_defaults(item, fields, root)
    return kept
