"""Describes a tool's parameters as JSON Schema, and checks a call's arguments against them."""

import contextlib
import sys
import typing
from collections.abc import Callable, Hashable, Iterable
from types import GenericAlias
from typing import Annotated, Any, Protocol

import pydantic
import typing_extensions
from pydantic.fields import FieldInfo
from pydantic.json_schema import GenerateJsonSchema

from agentloop.data.errors import ConfigError
from agentloop.data.jsontext import dumps, loads
from agentloop.data.messages import Json
from agentloop.tools.functions import (
    bound_arguments,
    declared_by,
    is_foreign_context,
    resolve_hint,
    takes_context,
    visible_names,
)
from agentloop.tools.misreadings import Misreadings
from agentloop.tools.schemas import branches, coerce, upgrade, validator_of

_ABSENT = object()
_UNDESCRIBABLE = (AttributeError, NameError, TypeError, ValueError, pydantic.PydanticUserError)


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

    def enum_schema(self, schema: Any) -> Any:
        """Also names the members whose values, such as those of `auto()`, say nothing."""
        result = super().enum_schema(schema)
        numbered = [f"{m.value} = {m.name}" for m in schema["members"] if type(m.value) is int]
        if numbered:
            result["description"] = f"{result.get('description', '')} {', '.join(numbered)}".strip()
        return result

    def generate_inner(self, schema: Any) -> Any:
        """Also describes a class's fields by the strings in their `Annotated` types."""
        result = super().generate_inner(schema)
        if schema["type"] in ("model", "dataclass", "typed-dict") and "cls" in schema:
            with contextlib.suppress(NameError, TypeError, RuntimeError):
                hints = typing.get_type_hints(schema["cls"], include_extras=True)
                for name, item in self.resolve_ref_schema(result).get("properties", {}).items():
                    if notes := [n for n in _notes(hints.get(name)) if isinstance(n, str)]:
                        item.setdefault("description", " ".join(notes))
        return result


def _notes(hint: Any) -> list[Any]:
    """The metadata of `Annotated`, anywhere in a type. A `Doc` counts as its text."""
    if typing.get_origin(hint) is Annotated:
        inner, *notes = typing.get_args(hint)
        return [getattr(note, "documentation", note) for note in notes] + _notes(inner)
    return [note for argument in typing.get_args(hint) for note in _notes(argument)]


def for_pydantic(hint: Any, made: dict[Any, Any]) -> Any:
    """The same type in a form that pydantic checks whole. `made` holds those that are converted."""
    if Iterable in (hint, typing.get_origin(hint)):  # it would be checked lazily, and read once
        hint = GenericAlias(list, typing.get_args(hint) or Any)
    # Before Python 3.12, pydantic takes only the `TypedDict` of typing_extensions.
    if typing.is_typeddict(hint) and sys.version_info < (3, 12):
        if hint not in made:
            made[hint] = twin = typing_extensions.TypedDict(hint.__name__, {})  # type: ignore[operator]
            fields = typing.get_type_hints(hint, include_extras=True)
            twin.__annotations__ = {name: for_pydantic(item, made) for name, item in fields.items()}
            for name in ("__required_keys__", "__optional_keys__", "__doc__", "__module__"):
                setattr(twin, name, getattr(hint, name))
        return made[hint]
    old = typing.get_args(hint)
    new = tuple(for_pydantic(argument, made) for argument in old)
    if new == old:
        return hint
    origin = typing.get_origin(hint)
    return (typing.Union if origin is type(int | str) else origin)[new if new[1:] else new[0]]


def _like(default: float) -> Any:
    """The type of a parameter that has only a default: anything, but read as the default is."""
    schema = {"type": "boolean" if isinstance(default, bool) else "number"}
    return Annotated[Any, pydantic.AfterValidator(lambda value: coerce(value, schema))]


def _refuse(names: Iterable[str]) -> None:
    if faults := [([name], "no such argument") for name in sorted(names)]:
        raise Invalid(faults)


class TypedParameters:
    """Parameters read from a function's annotations, and checked by pydantic."""

    def __init__(self, function: Callable[..., Any], name: str, notes: dict[str, str]) -> None:
        self.context_name: str | None = None
        self.names: list[str] = []
        self._bound = bound_arguments(function).keys()
        self._descriptions: dict[str, str] = {}
        self._null_by_default: set[str] = set()
        self._captured: Json = {}
        """Defaults such as `cache=cache`, of which pydantic would give the function a copy."""
        try:
            self._model = self._build(function, notes)
            self.schema = self._model.model_json_schema(schema_generator=Untitled)
        except _UNDESCRIBABLE as error:
            raise ConfigError(
                f"The parameters of the tool {name} cannot be described to a model: "
                f"{str(error).splitlines()[0]}"
            ) from error
        del self.schema["title"]
        self._misreadings = Misreadings(self.schema)
        for key, item in self.schema["properties"].items():
            if key in self._descriptions:  # in pydantic's order, which is alphabetical
                item["description"] = self._descriptions[key]
                self.schema["properties"][key] = dict(sorted(item.items()))

    def _build(self, function: Callable[..., Any], notes: dict[str, str]) -> Any:
        self._fields: Json = {}
        # NaN is neither above nor below a limit, so it would pass any `approval`.
        config = pydantic.ConfigDict(extra="forbid", allow_inf_nan=False)
        extras: Json = {}
        made: dict[Any, Any] = {}
        for parameter in declared_by(function):
            name, default = parameter.name, parameter.default
            is_untyped = parameter.annotation is parameter.empty
            if takes_context(function, parameter):
                self.context_name = name
                continue
            if is_untyped and parameter.kind is parameter.VAR_POSITIONAL:
                raise TypeError(f"*{name} has no type. Does a decorator lack functools.wraps?")
            hint = resolve_hint(function, parameter)
            if is_foreign_context(hint) or is_foreign_context(default):
                raise TypeError(
                    f"{name} is another framework's context, which the model would have to fill "
                    "in. Take `ctx: Context`, and read `ctx.deps`."
                )
            hint = for_pydantic(hint, made)
            if is_untyped and type(default) in (bool, int, float):  # "false" would count as true
                hint = _like(default)
            if not isinstance(default, Hashable) and any(
                default is each for each in visible_names(function).values()
            ):
                self._captured[name] = default
            if parameter.kind is parameter.VAR_POSITIONAL:
                self._add(name, list[hint], [], notes)  # type: ignore[valid-type]
            elif parameter.kind is not parameter.VAR_KEYWORD:
                self._add(name, hint, ... if default is parameter.empty else default, notes)
            elif typing.get_origin(hint) in (typing.Unpack, typing_extensions.Unpack):
                [keywords] = typing.get_args(hint)
                self._add_keywords(keywords, notes)
            else:
                config["extra"] = "allow"
                if hint is not Any:
                    extras = {"__pydantic_extra__": dict[str, hint]}  # type: ignore[valid-type]
        return pydantic.create_model("Arguments", __config__=config, **self._fields, **extras)

    def _add_keywords(self, keywords: Any, notes: dict[str, str]) -> None:
        """The keys of the `TypedDict` in `**options: Unpack[Options]`."""
        for name, hint in typing.get_type_hints(keywords, include_extras=True).items():
            required = name in keywords.__required_keys__
            if (origin := typing.get_origin(hint)) in (typing.Required, typing.NotRequired):
                required, hint = origin is typing.Required, typing.get_args(hint)[0]
            absent = pydantic.Field(default_factory=lambda: _ABSENT)
            self._add(name, hint, ... if required else absent, notes)

    def _add(self, name: str, hint: Any, default: Any, notes: dict[str, str]) -> None:
        own = typing.get_args(hint)[1:] if typing.get_origin(hint) is Annotated else ()
        fields = [item.description for item in (*own, default) if isinstance(item, FieldInfo)]
        texts = [
            text for text in (notes.get(name), *fields, *_notes(hint)) if isinstance(text, str)
        ]
        if description := " ".join(dict.fromkeys(filter(None, texts))):
            self._descriptions[name] = description
        # Aliased, because a model's fields may not have names such as `schema` or `_id`.
        field = Annotated[hint, pydantic.Field(alias=name)]
        self._fields[f"argument {len(self._fields)}"] = field, default
        self.names.append(name)
        if default is None:
            self._null_by_default.add(name)

    def _validate(self, arguments: Json) -> Any:
        try:
            return self._model.model_validate_json(dumps(arguments))
        except pydantic.ValidationError:
            # `limit: int = None` shows a default of null, which a model may then spell out.
            nulls = {name for name in self._null_by_default if arguments.get(name) is None}
            given = {name: value for name, value in arguments.items() if name not in nulls}
        return self._model.model_validate_json(dumps(coerce(given, self.schema)))

    def bind(self, arguments: Json) -> Json:
        try:
            checked = self._validate(arguments)
        except pydantic.ValidationError as error:
            raise Invalid.from_pydantic(error) from None
        if faults := self._misreadings.find(arguments, self._validate, checked):
            raise Invalid(faults)
        if checked.model_extra:
            _refuse(checked.model_extra.keys() & self._bound)
        values = map(checked.__dict__.__getitem__, self._fields)
        pairs = zip(self.names, values, strict=True)
        bound = (checked.model_extra or {}) | {k: v for k, v in pairs if v is not _ABSENT}
        for name in self._captured.keys() - arguments.keys() if self._captured else ():
            bound[name] = self._captured[name]
        return bound


class SchemaParameters:
    """Parameters given as JSON Schema, and checked by jsonschema."""

    def __init__(self, function: Callable[..., Any], name: str, schema: Json) -> None:
        import jsonschema

        self.schema: Json = {"type": "object", "properties": {}} | upgrade(loads(dumps(schema)))
        self._bound = bound_arguments(function).keys()
        for bound in self._bound & self.schema["properties"].keys():
            self.schema["properties"].pop(bound, None)
            self.schema["required"] = [n for n in self.schema.get("required", ()) if n != bound]
        try:
            self._validator = validator_of(self.schema)
        except jsonschema.SchemaError as error:
            raise ConfigError(
                f"The schema of the tool {name} is invalid at {error.json_path}: {error.message}"
            ) from None
        self.names = list(self.schema["properties"])
        options = branches([self.schema], self.schema)
        self._known = {name for option in options for name in option.get("properties", ())}
        declared = declared_by(function)
        self._open = any(parameter.kind is parameter.VAR_KEYWORD for parameter in declared)
        own = [p for p in declared if p.name not in self._known or p.annotation is not p.empty]
        self.context_name = next((p.name for p in own if takes_context(function, p)), None)

    def bind(self, arguments: Json) -> Json:
        if not self._validator.is_valid(arguments):
            arguments = coerce(arguments, self.schema)
            errors = self._validator.iter_errors(arguments)
            if faults := [(error.absolute_path, error.message) for error in errors]:
                raise Invalid(faults)
        unknown = set() if self._open else arguments.keys() - self._known
        _refuse(unknown | (arguments.keys() & self._bound))
        return dict(loads(dumps(arguments)))
