"""Shows tools to the model as typed Python functions, and binds a script's arguments to them."""

import builtins
import json
import keyword
import re
import textwrap
import unicodedata
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pydantic

from agentloop.data.messages import Json, Media, ToolResult
from agentloop.models.protocol import filled
from agentloop.tools import parameters
from agentloop.tools.definition import Tool

MODULES = (
    "asyncio, collections, csv, datetime, decimal, functools, itertools, json, math, random, re, "
    "statistics, time"
)

# A tool by one of these names would be hidden by it, or would hide it.
_RESERVED = frozenset([*dir(builtins), "ToolError", *MODULES.split(", ")])
_MORE_NAMES = ("additionalProperties", "patternProperties", "allOf", "anyOf", "oneOf", "$ref")
_TYPES = {"string": "str", "integer": "int", "number": "float", "boolean": "bool", "null": "None"}


@dataclass(frozen=True, slots=True)
class Function:
    """A tool as a script sees it."""

    tool: Tool
    parameters: Mapping[str, str]
    """Each parameter's name in Python, to its name in the tool. The required come first."""

    @property
    def takes_more(self) -> bool:
        """Whether it has parameters beyond those. A schema's silence is not taken as a yes."""
        schema = self.tool.spec.parameters
        undescribed = not self.parameters and "additionalProperties" not in schema
        required = set(schema.get("required", ())) - set(self.parameters.values())
        return undescribed or bool(required) or any(map(schema.get, _MORE_NAMES))

    def users_part(self) -> Json:
        """All that its declaration is written from."""
        return self.tool.spec.users_part() | filled(returns=_returned(self.tool))

    def bind(self, args: Sequence[Any], kwargs: Json) -> Json:
        """The tool's arguments, or `ValueError`. The tool itself checks their types."""
        if len(args) > len(self.parameters):
            raise ValueError(f"it takes {len(self.parameters)} arguments, and got {len(args)}")
        arguments = dict(zip(self.parameters.values(), args, strict=False))
        for name, value in kwargs.items():
            if (real := self.parameters.get(name, name)) in arguments:
                raise ValueError(f"it got two values for {name!r}")
            if real not in self.parameters.values() and not self.takes_more:
                # A server would ignore a misspelt `dry_run`, and go ahead.
                raise ValueError(f"it has no argument {name!r}")
            arguments[real] = value
        return arguments


def functions_of(tools: Iterable[Tool]) -> dict[str, Function]:
    """The tools, by names that are legal in Python."""
    named = {tool.name: tool for tool in tools}
    functions = {}
    for alias, name in _identifiers(named, _RESERVED).items():
        tool = named[name]
        required = tool.spec.parameters.get("required", ())
        ordered = sorted(tool.parameters.names, key=lambda each: each not in required)
        functions[alias] = Function(tool, _identifiers(ordered))
    return functions


def _identifiers(names: Collection[str], reserved: Collection[str] = ()) -> dict[str, str]:
    """A distinct identifier for each name. One that is already legal keeps it."""
    found: dict[str, str] = {}
    for name in names:
        letters = unicodedata.normalize("NFKC", name)  # as Python's parser does
        alias = "".join(letter if f"_{letter}".isidentifier() else "_" for letter in letters)
        alias = alias if alias.isidentifier() else f"_{alias}"
        while (
            keyword.iskeyword(alias)
            or alias in reserved
            or alias in found
            or (alias != name and alias in names)
        ):
            alias += "_"
        found[alias] = name
    return found


def declarations(functions: Mapping[str, Function]) -> tuple[str, set[str]]:
    """The functions and their dicts as Python source, and the dicts' names that are free."""
    classes: dict[str, str] = {}
    stubs = [_stub(name, function, classes) for name, function in functions.items()]
    return "\n\n".join([*classes.values(), *stubs]), classes.keys() - _RESERVED - functions.keys()


def _stub(name: str, function: Function, classes: dict[str, str]) -> str:
    tool, schema = function.tool, function.tool.spec.parameters
    types = _Types(schema, classes)
    shown, notes = [], [tool.spec.description]
    for alias, real in function.parameters.items():
        item = schema["properties"][real]
        item = item if isinstance(item, dict) else {}
        default = f" = {item['default']!r}" if "default" in item else " = ..."
        optional = real not in schema.get("required", ())
        shown.append(f"{alias}: {types.of(item, alias)}{default if optional else ''}")
        if item.get("description"):
            notes.append(f"{alias}: {item['description']}")
    if schema.get("additionalProperties"):
        shown.append("**more")
    returned = _returned(tool)
    returns = _Types(returned, classes).of(returned, f"{name}_result")
    note = "\n".join(filter(None, notes))
    body = "\n" + textwrap.indent(f'"""{note}"""', "    ") if note else " ..."
    return f"async def {name}({', '.join(shown)}) -> {returns}:{body}"


def _returned(tool: Tool) -> Json:
    """The schema of what a tool returns: its function's `output_schema`, or its annotation."""
    if schema := getattr(tool.function, "output_schema", None):
        return dict(schema)
    try:
        hint = tool.returns
        if hint is Media:
            return {"type": "string"}
        if hint is ToolResult:
            return {}
        return pydantic.TypeAdapter(hint).json_schema(
            mode="serialization", schema_generator=parameters.Untitled
        )
    except (NameError, TypeError, ValueError, pydantic.PydanticUserError):
        return {}  # a tool's return type need not be one that can be described


class _Types:
    """Writes the parts of one JSON Schema as annotations, adding its objects to `classes`."""

    def __init__(self, root: Json, classes: dict[str, str]) -> None:
        self._classes = classes
        self._definitions = root.get("$defs") or root.get("definitions") or {}
        self._references: dict[str, str] = {}

    def of(self, schema: Any, name: str) -> str:
        if not isinstance(schema, dict):
            return "Any"
        if "$ref" in schema:
            key = str(schema["$ref"]).rpartition("/")[2]
            if key not in self._references:
                self._references[key] = _class_name(key)  # for a type that refers to itself
                self._references[key] = self.of(self._definitions.get(key), key)
            return self._references[key]
        if values := [schema["const"]] if "const" in schema else schema.get("enum"):
            return f"Literal[{', '.join(map(repr, values))}]"
        kind = schema.get("type")
        choices = schema.get("anyOf") or schema.get("oneOf") or schema.get("allOf", [])[:1]
        if isinstance(kind, list):
            choices = [schema | {"type": each} for each in kind]
        if (choices and "properties" not in schema) or isinstance(kind, list):
            return " | ".join(dict.fromkeys(self.of(choice, name) for choice in choices))
        if kind == "array":
            return f"list[{self.of(schema.get('items'), name)}]"
        if kind in ("object", None) and schema.get("properties"):
            return self._class(schema, _class_name(schema.get("title") or name))
        if kind == "object":
            return f"dict[str, {self.of(schema.get('additionalProperties'), name)}]"
        return _TYPES.get(str(kind), "Any")

    def _class(self, schema: Json, name: str) -> str:
        body = ""
        for key, item in schema["properties"].items():
            item = item if isinstance(item, dict) else {}
            hint = self.of(item, key)
            hint = hint if key in schema.get("required", ()) else f"NotRequired[{hint}]"
            note = " ".join(str(item.get("description") or item.get("format") or "").split())
            body += f"\n    {key if key.isidentifier() else json.dumps(key)}: {hint}"
            body += note and f"  # {note}"
        while True:
            source = f"class {name}(TypedDict):{body}"
            if self._classes.setdefault(name, source) == source:
                return name
            name += "_"


def _class_name(name: str) -> str:
    return "".join(word[0].upper() + word[1:] for word in re.findall(r"[^\W_]+", name)) or "Item"
