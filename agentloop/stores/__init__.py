"""Where sessions are kept."""

from agentloop.data.keys import SharedKeys
from agentloop.stores.memory import MemoryStore
from agentloop.stores.postgres import PostgresStore
from agentloop.stores.protocol import Listing, Mailbox, SessionInfo, Snapshots, Store
from agentloop.stores.sqlite import SqliteStore

__all__ = [
    "Listing",
    "Mailbox",
    "MemoryStore",
    "PostgresStore",
    "SessionInfo",
    "SharedKeys",
    "Snapshots",
    "SqliteStore",
    "Store",
]
