"""Turns a name and an input, as a model wrote them, into a call if their meaning is certain."""

import re
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from typing import Any

from agentloop.data.jsontext import loads
from agentloop.data.messages import Json, ToolCall, ToolResult
from agentloop.models.protocol import Request, ToolSpec, name_suffix, plain_name
from agentloop.models.text.literals import BACKSLASHES, read_arguments, read_value

_NAME_KEYS = ("name", "action", "tool", "tool_name")
_INPUT_KEYS = ("arguments", "action_input", "parameters", "args", "input", "tool_input")
_NAME = re.compile(r"[\w./-]{1,128}")
_PHRASE = re.compile(r"(?:(?:use|call) )?(?:the )?[`'\"]?(?:functions\.)?(\S+?)[`'\"]?(?: tool)?")
_NAMED = re.compile(r"(?:\A|, *+)[\"']?(\w++)[\"']? *+[=:]")
_LITERAL = re.compile(r"\{|(?:[\[(]|\w++=)[\"']")
_NOTHING = ("", "none", "null", "n/a")
ONE_INPUT = "Each Action Input is one JSON object, and needs its own Action line before it."


class Malformed(ValueError):
    """The reply cannot be acted on. The message tells the model why."""


def bad_input(name: str, text: str = "") -> Malformed:
    hint = f" {BACKSLASHES}" if "\\" in text else ""
    return Malformed(f"The input of {name[:128]} must be one complete JSON object.{hint}")


class Tools:
    """The tools that a reply may name."""

    def __init__(self, specs: Iterable[ToolSpec], *, used_before: bool = False) -> None:
        self.schemas = {spec.name: spec.parameters for spec in specs}
        self.may_be_called = used_before or bool(self.schemas)
        """A model imitates its past calls even once it has no tools, as after a hand-off."""

    @classmethod
    def of(cls, request: Request) -> "Tools":
        """The request's tools, indexed once for as long as they stay the same."""
        if not request.tools:
            return cls((), used_before=any(isinstance(m, ToolResult) for m in request.messages))
        if request.memo.get(cls, (None,))[0] is not request.tools:
            request.memo[cls] = request.tools, cls(request.tools)
        tools: Tools = request.memo[cls][1]
        return tools

    @cached_property
    def written_names(self) -> dict[str, str]:
        """Each tool's name, by itself and by the plain spelling that the wires give it."""
        plain = {plain_name(name): name for name in self.schemas}
        return plain | {name: name for name in self.schemas}

    @cached_property
    def _digests(self) -> dict[str, str]:
        """The wires shorten a name that is long or not ASCII, and end it with a digest."""
        return {name_suffix(name): name for name in self.schemas}

    def resolve(self, written: str) -> str | None:
        """The tool that is meant by `search`, `Search` or `use the search tool`."""
        if written in self.schemas:
            return written
        if name := self.written_names.get(written) or self._digests.get(written[-9:]):
            return name
        if len(written) > 200 or not (phrase := _PHRASE.fullmatch(written.lower())):
            return None
        names = [name for name in self.schemas if name.lower() == phrase[1]]
        return names[0] if len(names) == 1 else None

    def from_text(self, name: str, text: str, *, verbatim: bool = False) -> ToolCall:
        """A call from an object, `a=1, b=2`, or the bare value of the tool's one argument.

        `verbatim` text came in a code fence, so its lines are known to belong together.
        """
        properties, required = self.parameters(name)
        bare = text.strip()
        if bare.lower() in _NOTHING:
            if required:
                raise bad_input(name)
            return self._call(name, {})
        if bare.startswith(f"{name}(") and bare.endswith(")") and not verbatim:
            return self.from_arguments(name, bare[len(name) + 1 : -1].strip())
        if bare.startswith("[") and not verbatim and self.are_inputs(name, bare[1:-1]):
            raise Malformed(ONE_INPUT)
        if verbatim:
            structured = bare.startswith("{")
        else:
            structured = bool(_LITERAL.match(bare) or properties.keys() & _NAMED.findall(bare))
        if structured or not self._takes_text(name):
            return self.from_arguments(name, bare)
        if verbatim:
            return self.from_value(name, text)
        if bare.startswith(("'", '"')):
            with suppress(ValueError):
                return self.from_arguments(name, bare)
        cut_off = bare.startswith(("'", '"')) and bare.count(bare[0]) % 2
        if cut_off or "\n" in bare or bare.startswith("```"):
            raise bad_input(name)
        return self.from_value(name, bare)

    def from_arguments(self, name: str, text: str) -> ToolCall:
        """A call from what stands between the brackets of `name(1, b=2)`."""
        try:
            values, named = ([read_value(text)], {}) if text[:1] == "{" else read_arguments(text)
        except ValueError:
            raise bad_input(name, text) from None
        if len(values) == 1 and not named:
            return self.from_value(name, values[0])
        return self._call(name, self._bind(name, values, named))

    def from_value(self, name: str, value: Any) -> ToolCall:
        """A call from an object of arguments, or from the value of the first argument."""
        if isinstance(value, str) and value.startswith("{"):
            with suppress(ValueError):  # an object that was encoded twice
                if (inner := loads(value)) and inner.keys() <= self.parameters(name)[0].keys():
                    value = inner
        return self._call(name, value if isinstance(value, dict) else self._bind(name, [value], {}))

    def from_object(self, value: Any) -> ToolCall:
        """A call from `{"name": ..., "arguments": ...}`, under any of its usual spellings."""
        name, arguments = split_object(value)
        if isinstance(arguments, str) and arguments.lstrip().startswith("{"):
            return self.from_text(name, arguments)
        return self.from_value(name, {} if arguments in (None, "") else arguments)

    def are_inputs(self, name: str, text: str) -> bool:
        """Whether this is nothing but objects of the tool's arguments, with commas between."""
        try:
            values, _ = read_arguments(text)
        except ValueError:
            return False
        known = self.parameters(name)[0].keys()
        return bool(values) and all(v and isinstance(v, dict) and v.keys() <= known for v in values)

    def parameters(self, name: str) -> tuple[Json, list[str]]:
        """A tool's parameters' schemas, and the names of those that are required."""
        schema = self.schemas.get(self.resolve(name) or "", {})
        return schema.get("properties") or {}, schema.get("required") or []

    def types(self, name: str, parameter: str) -> set[str]:
        """The JSON types that a parameter's schema names."""
        definitions = self.schemas.get(self.resolve(name) or "", {}).get("$defs") or {}
        return _types(self.parameters(name)[0].get(parameter), definitions)

    def _takes_text(self, name: str) -> bool:
        properties, required = self.parameters(name)
        needed = required or list(properties)
        return len(needed) == 1 and "string" in (self.types(name, needed[0]) or {"string"})

    def _bind(self, name: str, values: list[Any], named: Json) -> Json:
        properties, required = self.parameters(name)
        order = required if len(values) == len(required) == 1 else properties
        bound = dict(zip(order, values, strict=False))
        if len(bound) < len(values) or bound.keys() & named.keys():
            raise bad_input(name)
        return bound | named

    def _call(self, name: str, arguments: Json) -> ToolCall:
        # A well-formed call to an unknown tool is the loop's to answer, as in native mode.
        if not (known := self.resolve(name)) and not _NAME.fullmatch(name):
            raise Malformed("A call must name one tool, and nothing else.")
        return ToolCall.parse("", known or name, arguments)


def _types(schema: Any, definitions: Json) -> set[str]:
    if not isinstance(schema, dict):
        return set()
    if "$ref" in schema:
        return _types(definitions.get(str(schema["$ref"]).rpartition("/")[2]), {})
    named = schema.get("type") or ["string" for v in schema.get("enum", ()) if isinstance(v, str)]
    options = (_types(o, definitions) for key in ("anyOf", "oneOf") for o in schema.get(key, ()))
    return ({named} if isinstance(named, str) else set(named)).union(*options)


def split_object(value: Any) -> tuple[str, Any]:
    """The name and the input of a call that was written as one object."""
    if isinstance(value, dict) and isinstance(value.get("function"), dict):
        value = value["function"]
    if isinstance(value, dict):
        names = [value[key] for key in _NAME_KEYS if key in value]
        inputs = [value[key] for key in _INPUT_KEYS if key in value]
        others = value.keys() - {*_NAME_KEYS, *_INPUT_KEYS, "id", "type", "thought"}
        if len(names) == 1 and isinstance(names[0], str) and len(inputs) < 2 and not others:
            return names[0], inputs[0] if inputs else None
    raise Malformed("A call must have a tool's name and its arguments, and nothing else.")
