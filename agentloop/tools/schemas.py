"""Reads JSON Schema as people and servers write it, and fits a model's arguments to it."""

import contextlib
import logging
import re
from collections.abc import Iterator
from functools import cache, lru_cache
from typing import Any

from agentloop.data.jsontext import excess, loads
from agentloop.data.messages import Json

_MAPS = ("properties", "patternProperties", "$defs", "definitions", "dependentSchemas")
_CHOICES = ("anyOf", "oneOf", "allOf")
_SUBSCHEMAS = (
    *_CHOICES,
    *("items", "prefixItems", "additionalItems", "contains", "additionalProperties"),
    *("propertyNames", "not", "if", "then", "else"),
)
_TYPES = {
    str: "string",
    int: "integer",
    float: "number",
    bool: "boolean",
    list: "array",
    dict: "object",
    type(None): "null",
}


def upgrade(schema: Any) -> Any:
    """A copy in draft 2020-12, from the forms of older drafts and OpenAPI."""
    if isinstance(schema, list):
        return [upgrade(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    new = {k: v for k, v in schema.items() if v is not None or k in ("default", "const")}
    for flag, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if isinstance(new.get(flag), bool) and new.pop(flag) and bound in new:
            new[flag] = new.pop(bound)
    if isinstance(new.get("items"), list):
        new["prefixItems"] = new.pop("items")
        new["items"] = new.pop("additionalItems", True)
    if new.get("nullable") is True and isinstance(new.get("type"), str):
        new["type"] = [new["type"], "null"]
    if str(new.get("$id")).startswith("#"):
        del new["$id"]
    if not isinstance(new.get("examples", []), list):
        new["examples"] = [new["examples"]]
    if isinstance(new.get("required"), bool):  # draft 3 marks the property itself
        del new["required"]
    for key in _MAPS:
        if isinstance(inner := new.get(key), dict):
            new[key] = {name: upgrade(item) for name, item in inner.items()}
            for name, item in inner.items() if key == "properties" else ():
                if isinstance(item, dict) and item.get("required") is True:
                    new["required"] = list(dict.fromkeys([*new.get("required", ()), name]))
    new |= {key: upgrade(new[key]) for key in _SUBSCHEMAS if key in new}
    if new != schema:
        new.pop("$schema", None)
    return new


def validator_of(schema: Json) -> Any:
    """A jsonschema validator for an upgraded schema, or `jsonschema.SchemaError`."""
    import referencing

    kind = _validator_class()
    kind.check_schema(schema, format_checker=None)  # which would hold patterns to Python's syntax
    # With an empty registry, a `$ref` to a URL is never fetched.
    own = {key: item for key, item in schema.items() if key != "$schema"}
    return kind(own, registry=referencing.Registry())


@cache
def _validator_class() -> Any:
    from jsonschema import Draft7Validator, Draft202012Validator, ValidationError, validators

    def pattern(validator: Any, source: str, value: Any, schema: Json) -> Iterator[Any]:
        if isinstance(value, str) and not _compiled(source).search(value):
            yield ValidationError(f"{value!r} does not match {source!r}")

    def by_literal_names(keyword: str) -> Any:
        """The standard check, once each of `patternProperties` has become the names it matches."""

        def check(validator: Any, _: Any, value: Any, schema: Json) -> Any:
            if isinstance(value, dict) and "patternProperties" in schema:
                literal: Json = {}
                for source, item in schema["patternProperties"].items():
                    for name in filter(_compiled(source).search, value):
                        literal.setdefault(rf"^{re.escape(name)}\Z", {"allOf": []})["allOf"] += [
                            item
                        ]
                schema = {**schema, "patternProperties": literal}
            return standard[keyword](validator, schema[keyword], value, schema)

        return check

    standard: Any = Draft202012Validator.VALIDATORS
    keywords = {key: by_literal_names(key) for key in ("patternProperties", "additionalProperties")}
    keywords |= {"pattern": pattern, "dependencies": Draft7Validator.VALIDATORS["dependencies"]}
    return validators.extend(Draft202012Validator, keywords)  # type: ignore[no-untyped-call]


@lru_cache(maxsize=1024)
def _compiled(pattern: str) -> Any:
    """`regex` reads what JavaScript, Go and Java write, such as `\\p{L}` and `(?<name>...)`."""
    import regex

    source = regex.sub(r"\\u\{(\w+)\}", lambda code: rf"\U{code[1]:0>8}", pattern)
    try:
        return regex.compile(source.replace(r"\k<", r"\g<").replace("[^]*", r"[\s\S]*"))
    except regex.error as error:
        logging.getLogger("agentloop").warning("The pattern %r is not checked: %s", pattern, error)
        return regex.compile("")


def branches(schemas: list[Any], root: Json) -> list[Json]:
    """The schemas, with all that they refer to or offer as alternatives."""
    found: dict[int, Json] = {}
    waiting = list(schemas)
    while waiting:
        schema = waiting.pop()
        if isinstance(schema, dict) and id(schema) not in found:
            found[id(schema)] = schema
            waiting += [item for key in _CHOICES for item in schema.get(key, ())]
            if str(schema.get("$ref")).startswith("#"):
                target: Any = root
                for step in schema["$ref"].split("/")[1:]:
                    target = target.get(step, {}) if isinstance(target, dict) else {}
                waiting.append(target)
    return list(found.values())


def coerce(value: Any, schema: Json) -> Any:
    """The data, with each value of the wrong type read in the one way that fits.

    That is JSON inside a string, or a whole number where a string is wanted. Anything that would
    be a guess is left for validation to refuse.
    """
    return _coerce(value, [schema], schema)


def _coerce(value: Any, schemas: list[Any], root: Json) -> Any:
    options = branches(schemas, root)
    types = types_of(options)
    if types and _TYPES.get(type(value)) not in types:
        if type(value) is int and "string" in types:
            return str(value)
        if isinstance(value, str):
            with contextlib.suppress(ValueError):
                parsed = loads(value.lower() if value in ("True", "False") else value)
                if _TYPES[type(parsed)] in types and not excess(parsed, 64):
                    value = parsed
    if isinstance(value, dict) and options:
        return {key: _coerce(item, members(options, key), root) for key, item in value.items()}
    if isinstance(value, list) and options:
        return [_coerce(item, members(options, at), root) for at, item in enumerate(value)]
    return value


def types_of(options: list[Json]) -> set[str | None]:
    """The JSON types that some `branches` allow. One that says nothing of its value allows all."""
    types: set[str | None] = set()
    for each in options:
        if "type" in each:
            types.update([each["type"]] if isinstance(each["type"], str) else each["type"])
        elif "enum" in each or "const" in each:
            types.update(_TYPES.get(type(item)) for item in each.get("enum", [each.get("const")]))
        elif each.keys().isdisjoint(("$ref", *_CHOICES)):
            types.update(_TYPES.values())
    return types | {"integer"} if "number" in types else types


def members(options: list[Json], key: str | int) -> list[Any]:
    """The schemas of one property or item."""
    if isinstance(key, str):
        return [o.get("properties", {}).get(key, o.get("additionalProperties")) for o in options]
    return [(o.get("prefixItems", [])[key : key + 1] or [o.get("items")])[0] for o in options]
