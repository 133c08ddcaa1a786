"""Which store a command uses, and the files that sessions are read from and written to."""

import asyncio
import os
import re
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from agentloop.data.errors import NoSessionError, StoreError
from agentloop.data.events import Entry
from agentloop.data.formats import entries_from_file, entries_from_json
from agentloop.stores import PostgresStore, SqliteStore, Store
from agentloop.stores.opening import as_store

if TYPE_CHECKING:
    from agentloop.agent import Agent

_OBJECT = re.compile(r"([\w.]{2,}|(?!.*://).*\.py):[^\W\d]\w*")

store_option = click.option(
    "--store",
    metavar="STORE",
    help="A SQLite file, a postgresql:// URL, or the MODULE:NAME of a store or an agent. Default: "
    "the agent's own store, else AGENTLOOP_STORE, else a private file in your state folder.",
)


def choose_store(option: str | None, agent: "Agent[Any] | None" = None) -> Store:
    """The store for `--store`. Nothing is created on disk until something is written."""
    given = given_store(option, agent)
    return default_store() if given is None else given


def given_store(option: str | None, agent: "Agent[Any] | None") -> Store | None:
    """The store that the user has asked for, if any."""
    if not option and agent and agent.spec.store is not None:
        return agent.spec.store
    text = option or os.environ.get("AGENTLOOP_STORE")
    if text and _names_an_object(text):
        from agentloop.cli.loading import load_store

        return as_store(load_store(text))
    return as_store(text) if text else None


def store_flags(option: str | None, store: Store | None) -> list[str]:
    """What gives a printed command the same store. It holds no password."""
    if option and _names_an_object(option):
        return ["--store", option]
    if isinstance(store, SqliteStore) or (option and isinstance(store, PostgresStore)):
        return ["--store", str(store)]
    return []


def _names_an_object(text: str) -> bool:
    return bool(_OBJECT.fullmatch(text)) and not os.path.exists(text)


def default_store() -> SqliteStore:
    folder = os.environ.get("XDG_STATE_HOME") or "~/.local/state"
    return SqliteStore(f"{folder}/agentloop/sessions.db")


def session_lines(store: Store, session: str) -> list[str]:
    """A stored session's lines. It is an error if there are none."""
    lines = asyncio.run(store.read(session)) if session.isprintable() else []
    if not lines:
        where = store if isinstance(store, SqliteStore | PostgresStore) else "the store"
        raise NoSessionError(
            f"There is no session {session!r} in {where}. `agentloop sessions list` names those "
            "that there are, and --store chooses another store."
        )
    return lines


def read_session(store: Store, session: str) -> list[Entry]:
    """The entries of SESSION: an exported file if it ends in .jsonl, else a name in the store."""
    if session.lower().endswith(".jsonl"):
        return entries_from_file(session)
    return entries_from_json(session_lines(store, session), f"the session {session!r}")


def write_private(path: str, text: str) -> None:
    """Write a file that holds a conversation: whole or not at all, and for its owner alone."""
    try:
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=Path(path).parent) as folder:
            draft = Path(folder, "draft")
            draft.touch(0o600)
            draft.write_bytes(text.encode())
            draft.replace(path)
    except OSError as error:
        raise StoreError(f"{path} cannot be written: {error.strerror}.") from None
