"""Turns what a user gave as `store` into a store."""

import os
import weakref

from agentloop.data.errors import ConfigError
from agentloop.stores.postgres import SCHEMES, PostgresStore
from agentloop.stores.protocol import Store
from agentloop.stores.sqlite import SqliteStore

StoreLike = str | os.PathLike[str] | Store
_METHODS = [name for name in vars(Store) if not name.startswith("_")]
_by_url = weakref.WeakValueDictionary[str, PostgresStore]()
"""Agents that are given one URL share its connections."""


def as_store(store: StoreLike) -> Store:
    if isinstance(store, str) and store.startswith(SCHEMES):
        return _by_url.get(store) or _by_url.setdefault(store, PostgresStore(store))
    if isinstance(store, str | os.PathLike):
        return SqliteStore(store)
    # From Python 3.12, `isinstance` would refuse a wrapper that forwards with `__getattr__`.
    if isinstance(store, type) or not all(hasattr(store, name) for name in _METHODS):
        # Only its type is named: a URL object or a connection would show its password.
        given = repr(store) if isinstance(store, type) else f"a {type(store).__name__}"
        raise ConfigError(
            f"store must be a URL as text, a path or a Store, such as MemoryStore(), not {given}."
        )
    return store
