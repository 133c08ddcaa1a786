"""Describes a tool's parameters as JSON Schema, and checks a call's arguments against them."""

import functools
import inspect
import typing
from collections.abc import Callable, Iterable
from typing import Annotated, Any, Protocol

import docstring_parser
import pydantic
from pydantic.json_schema import GenerateJsonSchema

from agentloop.data.errors import ConfigError
from agentloop.data.jsontext import dumps, loads
from agentloop.data.messages import Json
from agentloop.tools.context import Context


class Invalid(Exception):
    """Data does not fit its schema. The message tells the model how."""

    def __init__(self, faults: Iterable[tuple[Iterable[str | int], str]]) -> None:
        lines = [f"{'.'.join(map(str, path)) or 'value'}: {why}"[:400] for path, why in faults]
        more = [f"and {len(lines) - 10} more"] if len(lines) > 10 else []
        super().__init__("; ".join(lines[:10] + more))

    @classmethod
    def from_pydantic(cls, error: pydantic.ValidationError) -> "Invalid":
        return cls((fault["loc"], fault["msg"]) for fault in error.errors(include_url=False))


class Parameters(Protocol):
    schema: Json
    names: list[str]
    context_name: str | None
    """The parameter that takes the `Context`."""

    def bind(self, arguments: Json) -> Json:
        """Fresh keyword arguments for the function, or `Invalid`."""


class Untitled(GenerateJsonSchema):
    """Leaves out the titles that only repeat a field's name, and cost tokens."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def _inner(function: Callable[..., Any]) -> Any:
    """The function that holds the annotations and the docstring."""
    inner = inspect.unwrap(function)
    if isinstance(inner, functools.partial):
        return _inner(inner.func)
    return inner if inspect.isroutine(inner) or inspect.isclass(inner) else type(inner).__call__


def _declared(function: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    declared = dict(inspect.signature(function).parameters)
    if next(iter(declared), None) == "self":  # a method, decorated in its class
        del declared["self"]
    return {name: item for name, item in declared.items() if name not in _bound(function)}


def _bound(function: Callable[..., Any]) -> set[str]:
    """What the application bound, such as a user's id, is not the model's to override."""
    return set(function.keywords) if isinstance(function, functools.partial) else set()


def _refuse(names: Iterable[str]) -> None:
    if faults := [([name], "no such argument") for name in sorted(names)]:
        raise Invalid(faults)


def resolve_hint(function: Callable[..., Any], parameter: inspect.Parameter) -> Any:
    """Resolve one annotation alone, so that a return type need not be importable."""
    if parameter.annotation is parameter.empty:
        return Any
    holder = type("Holder", (), {"__annotations__": {"hint": parameter.annotation}})
    namespace = getattr(_inner(function), "__globals__", {})
    return typing.get_type_hints(holder, namespace, _caller_locals(function), True)["hint"]


def _caller_locals(function: Callable[..., Any]) -> Json:
    """The names around a function defined inside another, which postponed annotations may use."""
    outer = getattr(_inner(function), "__qualname__", "").rpartition(".<locals>.")[0]
    frame = inspect.currentframe() if outer else None
    while frame and frame.f_code.co_qualname != outer:
        frame = frame.f_back
    return dict(frame.f_locals) if frame else {}


def _is_context(hint: Any) -> bool:
    origin = typing.get_origin(hint)
    if hint is Context or origin is Context:
        return True
    wraps = origin in (Annotated, typing.Union, type(int | str))
    return wraps and any(map(_is_context, typing.get_args(hint)))


def describe(function: Callable[..., Any]) -> tuple[str, dict[str, str]]:
    """A docstring's description of the function, and of each parameter."""
    doc = docstring_parser.parse(inspect.getdoc(_inner(function)) or "")
    returns = doc.returns and doc.returns.description and f"Returns: {doc.returns.description}"
    summary = "\n\n".join(text.strip() for text in (doc.description, returns) if text)
    return summary, {param.arg_name: param.description or "" for param in doc.params}


class TypedParameters:
    """Parameters read from a function's annotations, and checked by pydantic."""

    def __init__(self, function: Callable[..., Any], name: str, notes: dict[str, str]) -> None:
        self.context_name: str | None = None
        self.names: list[str] = []
        self._bound = _bound(function)
        try:
            self._model = self._build(function, notes)
            self.schema = self._model.model_json_schema(schema_generator=Untitled)
        except (NameError, TypeError, ValueError, pydantic.PydanticUserError) as error:
            raise ConfigError(
                f"The parameters of the tool {name} cannot be described to a model: "
                f"{str(error).splitlines()[0]}"
            ) from error
        del self.schema["title"]

    def _build(self, function: Callable[..., Any], notes: dict[str, str]) -> Any:
        fields: Json = {}
        config = pydantic.ConfigDict(extra="forbid")
        for name, parameter in _declared(function).items():
            if parameter.kind in (parameter.VAR_POSITIONAL, parameter.POSITIONAL_ONLY):
                raise TypeError(f"{name} cannot be passed by name")
            if parameter.kind is parameter.VAR_KEYWORD:
                config["extra"] = "allow"
            elif _is_context(hint := resolve_hint(function, parameter)):
                self.context_name = name
            else:
                # Aliased, because a model's fields may not have names such as `schema` or `_id`.
                note: Json = {"description": notes[name]} if notes.get(name) else {}
                default = ... if parameter.default is parameter.empty else parameter.default
                field = Annotated[hint, pydantic.Field(alias=name, **note)]  # type: ignore[valid-type]
                fields[f"argument {len(fields)}"] = field, default
                self.names.append(name)
        self._fields = list(fields)
        return pydantic.create_model("Arguments", __config__=config, **fields)

    def bind(self, arguments: Json) -> Json:
        try:
            checked = self._model.model_validate_json(dumps(arguments))
        except pydantic.ValidationError as error:
            raise Invalid.from_pydantic(error) from None
        if checked.model_extra:
            _refuse(checked.model_extra.keys() & self._bound)
        values = map(checked.__dict__.__getitem__, self._fields)
        return (checked.model_extra or {}) | dict(zip(self.names, values, strict=True))


class SchemaParameters:
    """Parameters given as JSON Schema, and checked by jsonschema."""

    def __init__(self, function: Callable[..., Any], name: str, schema: Json) -> None:
        import jsonschema
        import referencing

        self.schema: Json = {"type": "object", "properties": {}} | loads(dumps(schema))
        self._bound = _bound(function)
        for bound in self._bound & self.schema["properties"].keys():
            self.schema["properties"].pop(bound, None)
            self.schema["required"] = [n for n in self.schema.get("required", ()) if n != bound]
        kind = jsonschema.validators.validator_for(self.schema, jsonschema.Draft202012Validator)
        try:
            kind.check_schema(self.schema)
        except jsonschema.SchemaError as error:
            raise ConfigError(
                f"The schema of the tool {name} is invalid at {error.json_path}: {error.message}"
            ) from None
        # With an empty registry, a `$ref` to a URL is never fetched.
        self._validator = kind(self.schema, registry=referencing.Registry())
        self.names = list(self.schema["properties"])
        declared = _declared(function).values()
        self._open = any(parameter.kind is parameter.VAR_KEYWORD for parameter in declared)
        self.context_name = None
        for parameter in declared:
            if "Context" in str(parameter.annotation) and _is_context(
                resolve_hint(function, parameter)
            ):
                self.context_name = parameter.name

    def bind(self, arguments: Json) -> Json:
        faults = [(e.absolute_path, e.message) for e in self._validator.iter_errors(arguments)]
        if faults:
            raise Invalid(faults)
        _refuse(arguments.keys() & self._bound if self._open else arguments.keys() - self.names)
        return dict(loads(dumps(arguments)))
