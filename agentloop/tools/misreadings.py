"""Finds what pydantic accepts from a model, but reads as something that the model did not mean."""

import difflib
import re
from collections.abc import Callable
from typing import Any

from agentloop.data.jsontext import dumps, loads
from agentloop.data.messages import Json
from agentloop.tools.schemas import branches, members

Path = tuple[str | int, ...]
Fault = tuple[Path, str]


class Misreadings:
    """For one schema. There are two kinds.

    A misnamed field is ignored, and its default takes its place: `{"Status": "late"}` becomes a
    filter that matches everything. And a time such as 20240105 is taken for seconds since 1970.
    """

    def __init__(self, schema: Json) -> None:
        self._schema = schema
        objects = [schema, *schema.get("$defs", {}).values()]
        self._has_times = b'"date-time"' in dumps(schema)
        self._is_possible = self._has_times or any(
            "additionalProperties" not in each
            and each.get("properties", {}).keys() - each.get("required", ())
            for each in objects
        )

    def find(self, data: Any, validate: Callable[[Any], Any], validated: Any) -> list[Fault]:
        """The faults in JSON data, of which `validate` has made `validated`."""
        if not self._is_possible:
            return []
        times: list[Fault] = []
        fields: list[Fault] = []
        self._search([((), data)], [self._schema], times, fields)
        # A field may be read after all, under another alias or by a validator.
        return times + (fields if fields and _is_ignored(fields, data, validate, validated) else [])

    def _search(
        self,
        values: list[tuple[Path, Any]],
        schemas: list[Any],
        times: list[Fault],
        fields: list[Fault],
    ) -> None:
        """All the values have the same schemas, as a list's items do, so those are read once."""
        if not (options := branches(schemas, self._schema)):
            return
        known = {name for option in options for name in option.get("properties", ())}
        ignores = known and not any("additionalProperties" in option for option in options)
        typed = [option for option in options if option.get("type", "null") != "null"]
        is_time = typed and all(option.get("format") == "date-time" for option in typed)
        in_place = max(len(option.get("prefixItems", ())) for option in options)
        inside: dict[str | int, list[tuple[Path, Any]]] = {}
        for path, value in values:
            if isinstance(value, dict):
                if ignores and not value.keys() <= known:
                    fields += _misnamed(path, value, known)
                items: Any = value.items()
            elif isinstance(value, list):
                items = enumerate(value)
            else:
                if is_time and re.fullmatch(r"\d{1,8}|\d{14}", str(value)):
                    times.append((path, "write a time as in 2024-01-05T09:30:00"))
                continue
            for key, item in items:
                if self._has_times or isinstance(item, dict | list):
                    place = key if isinstance(key, str) else min(key, in_place)
                    inside.setdefault(place, []).append(((*path, key), item))
        for key, items in inside.items():
            self._search(items, members(options, key), times, fields)


def _misnamed(path: Path, value: Json, known: set[str]) -> list[Fault]:
    """Unknown fields that resemble a missing one, or that are all that the object has."""
    missing = sorted(known - value.keys())
    lowered = [name.lower() for name in missing]
    return [
        ((*path, name), f"no such field. There are also: {', '.join(missing)}")
        for name in value
        if name not in known
        and (
            known.isdisjoint(value) or difflib.get_close_matches(name.lower(), lowered, cutoff=0.75)
        )
    ]


def _is_ignored(
    fields: list[Fault], data: Any, validate: Callable[[Any], Any], validated: Any
) -> bool:
    data = loads(dumps(data))
    for (*outer, name), _ in fields:
        holder = data
        for key in outer:
            holder = holder[key]
        del holder[name]
    try:
        return bool(validate(data) == validated)
    except ValueError:
        return False
