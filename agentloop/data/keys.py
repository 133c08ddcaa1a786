"""Resource keys: paths such as `order/17`, which overlap their ancestors and descendants."""

import os
from collections.abc import Iterable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Literal, Protocol, runtime_checkable

Keys = tuple[str, ...] | None
"""What a call touches. `None` is everything, and `()` is nothing that is shared."""


Standing = Literal["granted", "waiting", "blocked", "lost"]
"""A claim is "blocked" behind an abandoned one, and "lost" if it is no longer in the queue."""


@runtime_checkable
class SharedKeys(Protocol):
    """Optional methods of a store, which hold resource keys between its processes."""

    async def claim(self, name: str, keys: Sequence[str], write: bool) -> None:
        """Join the one queue of claims, under a new name. A crash must remove the claim."""

    async def standing(self, name: str) -> Standing:
        """A claim waits for each earlier one whose keys overlap its own, unless both only read."""

    async def abandon(self, name: str) -> None:
        """Note that the claim's call has timed out and still runs."""

    def release(self, name: str) -> None:
        """Remove the claim soon. It is called from any thread, and neither blocks nor raises."""


def file_key(path: str | os.PathLike[str]) -> str:
    """The key of a file or folder, the same however its path is spelled."""
    real = Path(os.path.realpath(os.path.expanduser(path)))
    key = f"file:/{real.as_posix().strip('/')}"
    return key.casefold() if _ignores_case(real) else key


def _ignores_case(path: Path) -> bool:
    for existing in (path, *path.parents):
        swapped = existing.name.swapcase()
        if swapped != existing.name and os.path.exists(existing):
            twin = existing.with_name(swapped)
            return os.path.exists(twin) and os.path.samestat(twin.lstat(), existing.lstat())
    return os.name == "nt"


def as_keys(value: object) -> Keys:
    """The keys in what a `resource_key` function returned. With none, it touches everything."""
    many = isinstance(value, Iterable) and not isinstance(value, str | bytes)
    values = list(value) if many else [value]  # type: ignore[call-overload]
    keys = tuple("" if item is None else str(item).rstrip("/") for item in values)
    return keys if keys and all(keys) else None


def ancestors(key: str) -> list[str]:
    """`a` and `a/b`, for `a/b/c`."""
    return [key[:index] for index, character in enumerate(key) if character == "/"]


@lru_cache(maxsize=4096)
def _with_ancestors(keys: tuple[str, ...]) -> frozenset[str]:
    return frozenset(keys).union(*map(ancestors, keys))


def overlap(first: Keys, second: Keys) -> bool:
    """Whether two calls of one conversation may touch the same thing."""
    if first is None or second is None:
        return first != () and second != ()
    return not (
        _with_ancestors(first).isdisjoint(second) and _with_ancestors(second).isdisjoint(first)
    )
