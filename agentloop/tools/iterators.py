"""Reads the iterators in a tool's result into lists, as a part of the call.

Their code is the tool's own: it may block, raise, need the tool's thread or never end.
"""

import asyncio
import copy
import dataclasses
import gc
import io
import sys
from collections import deque
from collections.abc import (
    AsyncIterator,
    Callable,
    Generator,
    Iterable,
    Iterator,
    Mapping,
    MappingView,
)
from contextlib import closing, suppress
from datetime import datetime
from itertools import chain
from types import AsyncGeneratorType, CoroutineType, GeneratorType
from typing import Any

from agentloop.data.errors import HarnessToolError

MAX_ITEMS = 1_000_000
MAX_BYTES = 256 * 2**20

_SCALARS = frozenset([str, int, float, bool, bytes, type(None)])
_SEQUENCES = (list, tuple, set, frozenset, deque)
_LAZY = (Iterator, range, MappingView)


def needs_reading(value: Any) -> bool:
    """Whether there is anything for a `Reader` to do, at any depth."""
    is_awaited = isinstance(value, CoroutineType)  # by the call, before anything is read
    return not is_awaited and holds(value, _is_unfinished)


def _is_unfinished(kind: type) -> bool:
    return issubclass(kind, (*_LAZY, AsyncIterator, CoroutineType)) or _is_no_time(kind)


def holds_secret(value: Any) -> bool:
    """Whether data has a value such as pydantic's `SecretStr`, which JSON would mask."""
    return holds(value, lambda kind: hasattr(kind, "get_secret_value"))


def holds(value: Any, is_wanted: Callable[[type], bool], in_models: bool = True) -> bool:
    """Whether data has a value of a wanted type at any depth, perhaps in a pydantic model."""
    level, depth = [value], 0
    seen: set[int] = set()
    while kinds := set(map(type, level)) - _SCALARS:
        # Most results are a few levels of lists and dicts, which this opens without a Python loop.
        if kinds <= {dict, list, tuple} and (depth := depth + 1) <= 4:
            level = gc.get_referents(*level)
            continue
        if any(map(is_wanted, kinds)):
            return True
        if not in_models:
            kinds = {kind for kind in kinds if not hasattr(kind, "__pydantic_fields__")}
        boxes = {id(item): item for item in level if type(item) in kinds and id(item) not in seen}
        seen.update(boxes)
        level = list(chain.from_iterable(map(_contents, boxes.values())))
    return False


def _is_no_time(kind: type) -> bool:
    """pandas' missing time is a `datetime`, and would be written as a day in the year 1."""
    return issubclass(kind, datetime) and kind.__name__ == "NaTType"


def _contents(value: Any) -> Iterable[Any]:
    if isinstance(value, _SEQUENCES):
        return value
    return (value if isinstance(value, (dict, Mapping)) else _fields(value)).values()


def _fields(value: Any) -> dict[str, Any]:
    kind = type(value)
    if dataclasses.is_dataclass(kind):
        with suppress(Exception):  # an ORM's expired row: the call has succeeded all the same
            return {each.name: getattr(value, each.name, None) for each in dataclasses.fields(kind)}
    return dict(vars(value)) if hasattr(kind, "__pydantic_fields__") else {}


def _rows_changed(cursor: Any) -> int:
    """The count of a database write's cursor, which may raise if it is read. Otherwise -1."""
    is_write = not getattr(cursor, "returns_rows", True) or not getattr(cursor, "description", True)
    return getattr(cursor, "rowcount", -1) if is_write else -1


def _with_return_value(generator: Generator[Any, None, Any]) -> Generator[Any, None, None]:
    """What a generator returns, such as "No such order.", is its last item."""
    if (last := (yield from generator)) is not None:
        yield last


class Reader:
    """Copies one result, with a list in place of each iterator. It gives up once `stopped()`."""

    def __init__(self, stopped: Callable[[], bool]) -> None:
        self._stopped = stopped
        self._items = self._bytes = 0
        self.unread: deque[tuple[AsyncIterator[Any], list[Any]]] = deque()

    def read(self, value: Any) -> Any:
        """The copy. The lists of async iterators are empty until `finish`."""
        if type(value) in _SCALARS:
            self._bytes += sys.getsizeof(value)
            return value
        if isinstance(value, GeneratorType):
            with closing(_with_return_value(value)) as items:
                return [self._item(item) for item in items]
        if isinstance(value, _LAZY):
            if isinstance(value, io.StringIO | io.BytesIO):  # one that was written is at its end
                return value.getvalue()
            if (rows := _rows_changed(value)) >= 0:
                return {"rowcount": rows}
            # Depth first, because `groupby` empties a group when it gives the next.
            return [self._item(item) for item in value]  # type: ignore[union-attr]
        if isinstance(value, CoroutineType):
            value.close()
            raise TypeError(f"The result holds a call of {value.__name__} that was never awaited.")
        if isinstance(value, AsyncIterator):
            self.unread.append((value, []))
            return self.unread[-1][1]
        if isinstance(value, dict | Mapping):
            return {key: self.read(item) for key, item in value.items()}
        if isinstance(value, _SEQUENCES):
            make = getattr(value, "_make", list)  # a named tuple keeps its names
            return make([self.read(item) for item in value])
        if needs_reading(fields := _fields(value)):
            value = copy.copy(value)
            for name, item in fields.items():
                if needs_reading([item]):
                    object.__setattr__(value, name, self.read(item))
        else:
            self._bytes += sum(map(sys.getsizeof, fields.values()), sys.getsizeof(value, 0))
        return None if _is_no_time(type(value)) else value

    async def finish(self) -> None:
        """Read the async iterators that `read` has met."""
        while self.unread:
            iterator, items = self.unread.popleft()
            try:
                async for item in iterator:
                    items.append(self._item(item))
            finally:
                if isinstance(iterator, AsyncGeneratorType):
                    await iterator.aclose()

    def _item(self, item: Any) -> Any:
        self._items += 1
        if self._stopped():
            raise asyncio.CancelledError
        if self._items > MAX_ITEMS or self._bytes > MAX_BYTES:
            raise HarnessToolError(
                f"It ran, but its result went on past {MAX_ITEMS:,} items or "
                f"{MAX_BYTES >> 20} MB, and was dropped. Ask for less."
            )
        return self.read(item)
