"""Keeps finished cases in a file, so that a stopped comparison goes on without paying again."""

import contextlib
import hashlib
import inspect
import os
from pathlib import Path
from typing import Any

from agentloop.data.errors import StoreError
from agentloop.data.formats import adapter
from agentloop.data.jsontext import dumps
from agentloop.testing.comparison.catalog import Catalog
from agentloop.testing.comparison.report import Case

_HEADER = b"agentloop comparison\n"


class Checkpoint:
    """A line for each case: a digest of all that decided it, and its JSON."""

    def __init__(self, path: str | os.PathLike[str], catalog: Catalog, *options: Any) -> None:
        agents = [
            (
                s.name,
                s.instructions,
                s.mode,
                s.settings,
                s.limits,
                s.output and s.output.schema,
                getattr(s.model, "name", s.model),
                *(each.model for each in s.middleware),
            )
            for s in catalog.agents
        ]
        tools = [(t.spec, t.policy.read_only) for ts in catalog.tools.values() for t in ts.values()]
        self._setup = dumps(
            [[_source(item) for item in each] for each in (*agents, *tools, options)]
        )
        self._path = Path(path)
        self._append(b"")
        if not (saved := self._path.read_bytes()):
            self._append(_HEADER)
        elif not saved.startswith(_HEADER):
            raise StoreError(f"{path} is not a comparison's checkpoint. Name a new file.")
        self._lines = {line[:64]: line[64:] for line in saved.split(b"\n")}

    def key(self, *what: Any) -> bytes:
        return hashlib.sha256(self._setup + dumps(what)).hexdigest().encode()

    def get(self, key: bytes) -> Case | None:
        try:
            case: Case | None = adapter(Case).validate_json(self._lines.get(key, b"null"))
        except ValueError:  # a crash cut the line short
            return None
        return case

    def put(self, key: bytes, case: Case) -> None:
        self._append(b"\n" + key + dumps(case))

    def _append(self, data: bytes) -> None:
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            self._path.touch(0o600)
            with self._path.open("ab") as file:
                file.write(data)
        except OSError as error:
            raise StoreError(f"{self._path} cannot be written: {error.strerror}.") from None


def _source(value: Any) -> str:
    with contextlib.suppress(OSError, TypeError):
        return inspect.getsource(value) if callable(value) else repr(value)
    return repr(value)
