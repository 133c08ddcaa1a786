"""The JSON Schemas that each vendor refuses, plain and in strict mode."""

from collections.abc import Iterator
from typing import Any

from agentloop.data.messages import Json
from agentloop.testing.rules.refused import forbid, need

_UNIONS = ("oneOf", "anyOf", "allOf")
_BOUNDS = (
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
    *("minLength", "maxLength", "maxItems"),
)


def _walk(schema: Any, depth: int = 0) -> Iterator[tuple[Json, int]]:
    """Every subschema, with the number of objects that it is inside."""
    if isinstance(schema, list):
        for each in schema:
            yield from _walk(each, depth)
    elif isinstance(schema, dict):
        yield schema, depth
        yield from _walk(list(schema.get("properties", {}).values()), depth + 1)
        for key in ("$defs", "definitions"):
            yield from _walk(list(schema.get(key, {}).values()), depth)
        for key in (*_UNIONS, "items", "prefixItems", "additionalProperties"):
            yield from _walk(schema.get(key), depth)


def _is(node: Json, kind: str) -> bool:
    declared = node.get("type")
    return kind in declared if isinstance(declared, list) else declared == kind


def _closed(node: Json, where: str) -> None:
    need(
        node.get("additionalProperties") is False,
        f"{where}: 'additionalProperties' is required to be supplied and to be false.",
    )


def check_openai(schema: Json, strict: bool | None, where: str) -> None:
    """Check a function's parameters, or a strict output's schema."""
    where = f"Invalid schema for {where}"
    need(schema.get("type", "object") == "object", f"{where}: schema must have type 'object'.")
    banned = (*_UNIONS, "enum", "const", "not")
    forbid(schema, banned, where + ": schema must not have '{}' at the top level.")
    for node, _ in _walk(schema):
        need("items" in node or not _is(node, "array"), f"{where}: array schema missing items.")
    if not strict:
        return
    properties = 0
    for node, depth in _walk(schema):
        forbid(node, ("oneOf", "allOf", "not"), where + ": '{}' is not permitted.")
        need(depth <= 10, f"{where}: {depth} levels of nesting exceeds limit of 10.")
        if _is(node, "object"):
            _closed(node, where)
            properties += len(node.get("properties", {}))
            need(
                set(node.get("required", ())) == set(node.get("properties", ())),
                f"{where}: 'required' must be an array including every key in properties.",
            )
        if _is(node, "array") and "prefixItems" not in node:
            typed = {"type", "$ref", "anyOf", "enum", "const"} & set(node.get("items") or ())
            need(typed, f"{where}: array items must have a 'type' key.")
    need(properties <= 5000, f"{where}: {properties} properties exceeds limit of 5000.")


def check_anthropic(schema: Json, where: str) -> None:
    """Check a tool's input schema."""
    forbid(schema, _UNIONS, where + ": input_schema does not support {} at the top level")
    need(schema.get("type") == "object", f"{where}.type: Input should be 'object'")


def check_anthropic_strict(schema: Json, where: str) -> None:
    """Check the schema of a strict tool or of an output."""
    for node, _ in _walk(schema):
        forbid(node, _BOUNDS, where + ": property '{}' is not supported")
        need(node.get("minItems", 0) <= 1, f"{where}: 'minItems' above 1 is not supported")
        if _is(node, "object"):
            _closed(node, where)
    need(not _is_recursive(schema), f"{where}: recursive schemas are not supported")


def _is_recursive(schema: Json) -> bool:
    named = {"#": schema}
    for key in ("$defs", "definitions"):
        named |= {f"#/{key}/{name}": each for name, each in schema.get(key, {}).items()}
    uses = {name: {node.get("$ref") for node, _ in _walk(each)} for name, each in named.items()}
    while leaves := [name for name, used in uses.items() if not used & uses.keys()]:
        for name in leaves:
            del uses[name]
    return bool(uses)


def optional_and_union_counts(schemas: list[Json]) -> tuple[int, int]:
    """How many parameters of some schemas are optional, and how many are unions."""
    optional = unions = 0
    for node, _ in _walk(schemas):
        for name, each in node.get("properties", {}).items():
            optional += name not in node.get("required", ())
            unions += "anyOf" in each or isinstance(each.get("type"), list)
    return optional, unions
