"""Which store a command uses, and reading a session from it or from an exported file."""

import asyncio
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from agentloop.errors import FormatError, StoreError
from agentloop.events import Entry
from agentloop.formats import entries_from_json
from agentloop.stores import SqliteStore, Store

if TYPE_CHECKING:
    from agentloop.agent import Agent

store_option = click.option(
    "--store",
    metavar="FILE",
    help="The SQLite file of sessions. Default: the agent's own store, else AGENTLOOP_STORE, "
    "else a private file in your state folder.",
)


def choose_store(option: str | None, agent: "Agent[Any] | None" = None) -> Store:
    """The store for `--store`. Nothing is created on disk until something is written."""
    if option:
        return SqliteStore(option)
    if agent and agent._store is not None:
        return agent._store
    state = os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state"
    return SqliteStore(os.environ.get("AGENTLOOP_STORE") or Path(state, "agentloop", "sessions.db"))


def session_lines(store: Store, session: str) -> list[str]:
    """A stored session's lines. It is an error if there are none."""
    lines = asyncio.run(store.read(session)) if session.isprintable() else []
    if not lines:
        where = store.path if isinstance(store, SqliteStore) else "the agent's store"
        raise StoreError(
            f"There is no session {session!r} in {where}. `agentloop sessions list` names those "
            "that there are, and --store chooses another store."
        )
    return lines


def read_session(store: Store, session: str) -> list[Entry]:
    """The entries of SESSION: an exported file if it ends in .jsonl, else a name in the store."""
    if not session.lower().endswith(".jsonl"):
        return entries_from_json(session_lines(store, session), f"the session {session!r}")
    try:
        # Not splitlines(), which also breaks at separators that JSON leaves inside strings.
        lines = Path(session).read_text(encoding="utf-8-sig").split("\n")
    except OSError as error:
        raise StoreError(f"{session} cannot be read: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise FormatError(f"{session} is not UTF-8 text. Save it as UTF-8.") from None
    if entries := entries_from_json(lines, session):
        return entries
    raise FormatError(f"{session} is empty. `agentloop sessions export` writes a session to it.")
