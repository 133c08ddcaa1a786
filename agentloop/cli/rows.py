"""Reads the prompts of a batch from a CSV or JSON Lines file, a row at a time."""

import csv
import json
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, TextIO

from agentloop.data.errors import ConfigError
from agentloop.data.jsontext import mend

Record = tuple[int, dict[str, Any] | str]
"""A row's first line, and its fields or what is wrong with it."""


class Row(NamedTuple):
    line: int
    key: str | None = None
    prompt: str = ""
    problem: str = ""


def read_rows(path: Path, prompt_field: str, key_field: str | None) -> Iterator[Row]:
    """Without `key_field`, a row's key is its `id`, if it has that field."""
    is_csv = path.suffix.lower() in (".csv", ".tsv")
    if not is_csv and path.suffix.lower() not in (".jsonl", ".ndjson"):
        raise ConfigError(f"{path} must be a .csv, .tsv, .jsonl or .ndjson file.")
    # Bytes that are not UTF-8 become surrogates, so that they spoil only their own row.
    with path.open(encoding="utf-8-sig", errors="surrogateescape") as file:
        if "\0" in file.read(8):
            raise ConfigError(f"{path} is not UTF-8 text. Save it as UTF-8.")
        file.seek(0)
        for line, fields in _csv(file, _name(prompt_field)) if is_csv else _json_lines(file):
            yield _row(line, fields, prompt_field, key_field)


def _row(line: int, fields: dict[str, Any] | str, prompt_field: str, key_field: str | None) -> Row:
    if isinstance(fields, str):
        return Row(line, problem=fields)
    named = {_name(name): each for name, each in fields.items()}
    prompt, key = (fields.get(n, named.get(_name(n))) for n in (prompt_field, key_field or "id"))
    if not (isinstance(prompt, str) and prompt.strip()):
        return Row(line, problem=f"The row has no text in its field {prompt_field!r}.")
    if mend(f"{prompt}{key}") != f"{prompt}{key}":
        return Row(line, problem="The row is not UTF-8. Save the file as UTF-8.")
    if key_field or "id" in named:
        key = str(key).strip() if type(key) in (str, int) else ""
        if not (key and key.isprintable()):
            problem = f"The row's {key_field or 'id'!r} must be printable text or an int."
            return Row(line, problem=problem)
    return Row(line, key, prompt.strip())


def _json_lines(file: TextIO) -> Iterator[Record]:
    for line, text in enumerate(file, 1):
        try:
            if not text.strip():
                continue
            if isinstance(value := json.loads(text.strip()), dict):  # NaN may be in other fields
                yield line, value
            else:
                yield line, "The line is not a JSON object."
        except (ValueError, RecursionError) as error:
            yield line, f"The line is not valid JSON: {getattr(error, 'msg', error)}."


def _csv(file: TextIO, prompt_field: str) -> Iterator[Record]:
    csv.field_size_limit(2**31 - 1)
    first, header = next(((n, text) for n, text in enumerate(file, 1) if text.strip()), (1, ""))
    for delimiter in "\t,;" if file.name.lower().endswith(".tsv") else ",;\t|":
        file.seek(0)
        lines = islice(file, first - 1, None)
        dialect: dict[str, Any] = {"delimiter": delimiter, "skipinitialspace": True}
        heading = csv.reader(lines, **dialect)  # a heading may hold a line break
        names = next(heading, [])
        if [*map(_name, names)].count(prompt_field) == 1:
            break
    else:
        raise ConfigError(
            f"Line {first} of {file.name} must be a header with one column {prompt_field!r}, and "
            f"it is {header.strip()[:200]!r}. Delete any lines above the header, or name "
            "another column with --prompt."
        )
    first += heading.line_num - 1
    reader = csv.reader(file, strict=True, **dialect)
    while True:
        line = first + reader.line_num + 1
        try:
            if (cells := next(reader, None)) is None:
                return
        except csv.Error as error:
            yield line, f"A quote is misplaced, up to line {first + reader.line_num}: {error}."
            continue
        if len(cells) < len(names) or any(cells[len(names) :]):
            problem = f"The row has {len(cells)} fields, and the header {len(names)}."
            fields: dict[str, Any] | str = f"{problem} Quote text that holds {delimiter!r}."
        else:
            fields = dict(zip(names, cells, strict=False))
        if any(map(str.strip, cells)):
            yield line, fields


def _name(field: str) -> str:
    return field.strip().casefold()
