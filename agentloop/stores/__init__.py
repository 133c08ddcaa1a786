"""Where sessions are kept."""

from agentloop.stores.memory import MemoryStore
from agentloop.stores.protocol import Snapshots, Store
from agentloop.stores.sqlite import SqliteStore

__all__ = ["MemoryStore", "Snapshots", "SqliteStore", "Store"]
