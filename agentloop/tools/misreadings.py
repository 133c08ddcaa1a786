"""Finds what pydantic accepts from a model, but reads as something that the model did not mean."""

import difflib
import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import pydantic

from agentloop.data.jsontext import dumps, loads
from agentloop.data.messages import Json
from agentloop.tools.schemas import branches, members

Path = tuple[str | int, ...]
Fault = tuple[Path, str]

_TIMES = {
    "date-time": "write a time as in 2024-01-05T09:30:00",
    "time": "write a time as in 09:30:00",
}
_NO_TIMESTAMP = re.compile(r"\d{1,8}(\.\d+)?|\d{12}|\d{14}")
_MAX_TRIALS = 20


class Misreadings:
    """Finds two kinds of misreading in data of one schema.

    A misnamed field is ignored, and its default takes its place: `{"Status": "late"}` becomes a
    filter that matches everything. And a time such as 20240105 is taken for seconds since 1970.
    """

    def __init__(self, schema: Json) -> None:
        self._schema = schema
        objects = [schema, *schema.get("$defs", {}).values()]
        text = dumps(schema)
        self._has_times = any(f'"format":"{each}"'.encode() in text for each in _TIMES)
        self._is_possible = self._has_times or any(
            "additionalProperties" not in each
            and each.get("properties", {}).keys() - each.get("required", ())
            for each in objects
        )

    def find(self, data: Any, validate: Callable[[Any], Any], validated: Any) -> list[Fault]:
        """The faults in JSON data, of which `validate` has made `validated`."""
        if not self._is_possible:
            return []
        # An alias or a validator may read a value after all, so each name has a trial of its own.
        trials: dict[tuple[bool, str], list[Fault]] = {}
        for is_time, fault in self._suspects([((), data)], [self._schema]):
            names = [key for key in fault[0] if isinstance(key, str)]
            trials.setdefault((is_time, names[-1] if names else ""), []).append(fault)
        return [
            fault
            for (is_time, _), faults in list(trials.items())[:_MAX_TRIALS]
            if _is_misread(faults, is_time, data, validate, validated)
            for fault in faults
        ]

    def _suspects(
        self, values: list[tuple[Path, Any]], schemas: list[Any]
    ) -> Iterator[tuple[bool, Fault]]:
        """What may be misread in values of the same schemas, each with whether it is a time."""
        if not (options := branches(schemas, self._schema)):
            return
        known = {name for option in options for name in option.get("properties", ())}
        ignores_unknown = known and not any("additionalProperties" in each for each in options)
        typed = [option for option in options if option.get("type", "null") != "null"]
        is_time = typed and all(option.get("format") in _TIMES for option in typed)
        tuple_length = max(len(option.get("prefixItems", ())) for option in options)
        inside: dict[str | int, list[tuple[Path, Any]]] = {}
        for path, value in values:
            if isinstance(value, dict):
                if ignores_unknown and not value.keys() <= known:
                    yield from ((False, fault) for fault in _misnamed(path, value, known))
                items: Any = value.items()
            elif isinstance(value, list):
                items = enumerate(value)
            else:
                if is_time and _NO_TIMESTAMP.fullmatch(str(value)):
                    yield True, (path, _TIMES[typed[0]["format"]])
                continue
            for key, item in items:
                if self._has_times or isinstance(item, dict | list):
                    place = key if isinstance(key, str) else min(key, tuple_length)
                    inside.setdefault(place, []).append(((*path, key), item))
        for key, items in inside.items():
            yield from self._suspects(items, members(options, key))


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


def _is_misread(
    faults: list[Fault], is_time: bool, data: Any, validate: Callable[[Any], Any], validated: Any
) -> bool:
    """Whether the data gives the same without these fields, or with seconds for these times."""
    try:
        edited = [loads(dumps(data))]
        for path, _ in faults:
            *outer, name = 0, *path
            holder: Any = edited
            for key in outer:
                holder = holder[key]
            if is_time:
                holder[name] = float(holder[name])
            else:
                del holder[name]
        read = partial(pydantic.TypeAdapter(Any).dump_python, exclude_unset=True, warnings=False)
        # A dataclass's default, such as a new uuid, stays in. Then the trial proves nothing.
        before = read(validated)
        return bool(read(validate(edited[0])) == before or read(validate(data)) != before)
    except Exception:  # the user's validator, on data that it was not written for
        return False
