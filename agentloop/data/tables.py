"""Turns rows, arrays and data frames into plain data, without importing their libraries."""

import os
from collections.abc import Iterable, Mapping, MappingView, Sequence, Set
from typing import Any


def plain(value: Any) -> Any:
    """Lists, dicts and scalars for a value that pydantic cannot write, or `TypeError`."""
    kinds = {(kind.__module__.partition(".")[0], kind.__name__) for kind in type(value).__mro__}
    libraries = {library for library, _ in kinds}
    # Not anything with `keys`: an XML element or an email would lose its text.
    if ("sqlite3", "Row") in kinds:
        return _row(value.keys(), value)  # by name, it ignores case
    if ("sqlalchemy", "Row") in kinds:
        return _row(value._fields, value)
    if isinstance(value, Mapping):
        return _row(value.keys(), value.values())
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if kinds & {("numpy", "dtype"), ("pandas", "ExtensionDtype"), ("polars", "DataType")}:
        return str(value)
    if "pandas" in libraries:
        return _from_pandas(value, {name for _, name in kinds})
    if "numpy" in libraries and hasattr(value, "tolist"):
        return _from_numpy(value)
    for method in ("to_dicts", "to_pylist", "as_py", "to_list", "tolist"):  # polars, Arrow, tensors
        if hasattr(type(value), method):
            return getattr(value, method)()
    if isinstance(value, Sequence | Set | MappingView):
        return list(value)  # type: ignore[arg-type]
    raise TypeError(f"A {type(value).__name__} has no JSON form.")


def _row(names: Iterable[Any], cells: Iterable[Any]) -> dict[Any, Any]:
    pairs = list(zip(names, cells, strict=True))
    if len(row := dict(pairs)) < len(pairs):
        raise ValueError("Two columns have one name. Rename one, in SQL with AS.")
    return row


def _from_numpy(value: Any) -> Any:
    # `tolist` would drop the names of a record's fields, and turn some times into integers.
    if not value.dtype.names and value.dtype.kind not in "mM":
        return value.tolist()
    if value.ndim:
        return list(value)
    if value.dtype.names:
        return {name: value[name] for name in value.dtype.names}
    return None if str(value) == "NaT" else str(value)


def _from_pandas(value: Any, kinds: set[str]) -> Any:
    if "NAType" in kinds:
        return None
    if kinds & {"Period", "Interval"}:
        return str(value)
    if kinds & {"Index", "ExtensionArray"}:
        return value.tolist() if "MultiIndex" in kinds else _cells(value)
    if not kinds & {"DataFrame", "Series"}:
        raise TypeError(f"A {type(value).__name__} has no JSON form.")
    index = value.index
    numbered = index.names == [None] and index.tolist() == list(range(len(index)))
    if "Series" in kinds:
        # In `value_counts()`, labels such as 0 and 1, or False and True, are the data.
        numbered = numbered and type(index).__name__ == "RangeIndex"
        if numbered:
            return _cells(value)
        if index.is_unique and index.nlevels == 1 and not index.hasnans:
            return _row(index, _cells(value))
        value = value.to_frame("value" if value.name is None else value.name)
    if not numbered:  # the labels are data, unless a column already holds them
        kept = index.name in value.columns and index.tolist() == value[index.name].tolist()
        value = value.reset_index(drop=kept)
    columns = [_cells(column) for _, column in value.items()]
    names = value.columns
    if names.nlevels > 1:
        names = [".".join(filter(None, map(str, levels))) for levels in names]
    return [_row(names, cells) for cells in zip(*columns, strict=True)]


def _cells(column: Any) -> list[Any]:
    """pandas marks a missing value as NaN, NaT or NA, depending on the column's type."""
    pairs = zip(column.tolist(), column.isna().tolist(), strict=True)
    return [None if missing else cell for cell, missing in pairs]
