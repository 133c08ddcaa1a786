"""Reshapes JSON Schemas, on copies, to what the providers accept."""

import re
from typing import Any

from agentloop.data.messages import Json

_COMBINATORS = ("allOf", "anyOf", "oneOf")
_NOT_AT_ROOT = {*_COMBINATORS, "enum", "const", "not", "$ref"}
_DEFINITIONS = ("$defs", "definitions")
_NOTES = {"title", "description", "default", "examples", "$schema"}
_STRICT = {*_NOTES, *_DEFINITIONS, "type", "properties", "required", "additionalProperties"}
_STRICT |= {"items", "anyOf", "enum", "const", "$ref", "format", "pattern"}
_BOUNDS = {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"}
_BOUNDS |= {"minItems", "maxItems"}
_FORMATS = ("date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid")
_MAX_DEPTH = 10
_BEYOND_GRAMMARS = re.compile(r"\(\?(?!:)|\\(?![dDwWsSnrt])\w|\{\d*,?\d{3}|[*+?}][?+]")
"""Lookaround, flags, references, boundaries, Unicode classes, long or lazy repeats."""


def _resolve(node: Any, root: Json) -> Json:
    if not isinstance(node, dict):
        return {}
    found: Any = root
    if not str(node.get("$ref")).startswith("#/"):
        return node
    for step in node["$ref"][2:].split("/"):
        found = found.get(step) if isinstance(found, dict) else None
    return {**found, **node} if isinstance(found, dict) else node


def object_schema(schema: Json) -> Json:
    """The schema as a plain object, which is all that a provider takes at the root.

    Alternatives are merged into one looser object. Arguments are validated against the original.
    """
    top = _resolve(schema, schema)
    properties = dict(top.get("properties") or {})
    required = list(top.get("required") or ())
    for keyword in _COMBINATORS:
        branches = [_resolve(branch, schema) for branch in top.get(keyword, ())]
        for branch in branches:
            for name, wanted in branch.get("properties", {}).items():
                known = properties.setdefault(name, wanted)
                if known != wanted:
                    properties[name] = {"allOf" if keyword == "allOf" else "anyOf": [known, wanted]}
            for name in branch.get("required", ()):
                needed = keyword == "allOf" or all(name in b.get("required", ()) for b in branches)
                if needed and name not in required:
                    required.append(name)
    flat = {key: value for key, value in top.items() if key not in _NOT_AT_ROOT}
    flat.update(type="object", properties=properties)
    return {**flat, "required": required} if required else flat


def with_items(node: Any) -> Any:
    """The schema with `items` on every array, tuples included. OpenAI refuses one without."""
    if isinstance(node, list):
        return [with_items(each) for each in node]
    if not isinstance(node, dict):
        return node
    out = dict(node)
    for key, value in node.items():
        if key in ("properties", *_DEFINITIONS) and isinstance(value, dict):
            out[key] = {name: with_items(child) for name, child in value.items()}
        elif key in (*_COMBINATORS, "items", "prefixItems", "additionalProperties"):
            out[key] = with_items(value)
    if "array" in (node.get("type") or "") and "items" not in node:
        # Some servers read `items` alone, so it repeats a tuple's types.
        out["items"] = {"anyOf": out["prefixItems"]} if out.get("prefixItems") else {}
    return out


class _Unfit(Exception):
    pass


def strict_schema(schema: Json, *, openai: bool, fill: bool = False) -> Json | None:
    """The schema with its objects closed, or `None` if strict mode cannot express it.

    OpenAI has no optional properties. With `fill` they become required, which suits an answer.
    """

    def convert(node: Any, depth: int) -> Json:
        allowed = _STRICT | _BOUNDS if openai else _STRICT
        if not isinstance(node, dict) or depth > _MAX_DEPTH or node.keys() - allowed:
            raise _Unfit
        if _BEYOND_GRAMMARS.search(re.sub(r"\\\W", "x", str(node.get("pattern", "")))):
            raise _Unfit
        if "$ref" in node:
            return {"$ref": node["$ref"]}
        if not node.keys() & {"type", "anyOf"} or node.get("format", "date") not in _FORMATS:
            raise _Unfit
        out = {key: value for key, value in node.items() if key not in ("default", "examples")}
        for key in ("properties", *_DEFINITIONS):
            if key in node:
                out[key] = {name: convert(child, depth + 1) for name, child in node[key].items()}
        if "anyOf" in node:
            out["anyOf"] = [convert(child, depth) for child in node["anyOf"]]
        if "array" in node.get("type", ""):
            out["items"] = convert(node.get("items"), depth + 1)
        if "object" in node.get("type", ""):
            if node.get("additionalProperties", "properties" not in node) is not False:
                raise _Unfit  # a free-form map
            names = list(out.setdefault("properties", {}))
            out["additionalProperties"] = False
            if openai and set(names) != set(node.get("required", ())):
                if not fill:
                    raise _Unfit
                out["required"] = names
            out.setdefault("required", [])
        return out

    top = {key: value for key, value in _resolve(schema, schema).items() if key != "$ref"}
    if top.get("type") != "object" or "anyOf" in top or (not openai and _recurs(top, schema, ())):
        return None
    try:
        return convert(top, 0)
    except _Unfit:
        return None


def _recurs(node: Any, root: Json, path: tuple[str, ...]) -> bool:
    if isinstance(node, list):
        return any(_recurs(child, root, path) for child in node)
    if not isinstance(node, dict):
        return False
    if isinstance(ref := node.get("$ref"), str):
        if ref == "#" or ref in path:
            return True
        node, path = _resolve(node, root), (*path, ref)
    return any(_recurs(child, root, path) for key, child in node.items() if key not in _DEFINITIONS)
