"""A batch's output file, and what a restart learns from it."""

import hashlib
import os
import sqlite3
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO

import filelock

from agentloop.cli.rows import Row
from agentloop.cli.screen import json_line
from agentloop.cli.stores import write_private
from agentloop.data.errors import ConfigError, SessionBusyError
from agentloop.data.jsontext import loads
from agentloop.data.messages import Json


@dataclass(slots=True)
class Results:
    """One line for each row that has ended."""

    name: str
    """Begins the name of each session. A new output file gets a new one, and so starts afresh."""
    file: BinaryIO
    keys: sqlite3.Connection
    """On disk, so that memory does not grow with the batch."""
    counts: Counter[str] = field(default_factory=Counter)
    tokens: int = 0
    cost: float | None = 0.0

    def add(self, record: Json) -> None:
        self.file.write(json_line(record))
        self.file.flush()
        self.counts[record["status"]] += 1
        if (usage := record["usage"]) and (n := usage["input_tokens"] + usage["output_tokens"]):
            self.tokens += n
            self.cost = None if None in (self.cost, usage["cost"]) else self.cost + usage["cost"]

    def admit(self, row: Row) -> Row | None:
        """The row with its key, or with why it cannot run. `None` if it is done already."""
        if row.problem:
            return row
        digest, key = _digest(row.prompt), row.key
        if key is None:  # not its line's number, which changes when a row is added above it
            count = "INSERT INTO uses VALUES (?, 1) ON CONFLICT DO UPDATE SET n = n + 1 RETURNING n"
            key = f"{digest}-{self.keys.execute(count, [digest]).fetchone()[0]}"
        claim = (
            "INSERT INTO keys VALUES (?1, ?2, NULL) "
            "ON CONFLICT DO UPDATE SET line = coalesce(line, ?2) RETURNING line, answered"
        )
        line, answered = self.keys.execute(claim, (key, row.line)).fetchone()
        if line != row.line:
            return Row(row.line, problem=f"The key {key!r} is also that of line {line}.")
        if answered not in (None, digest):
            return Row(row.line, problem=f"The key {key!r} has an answer to another prompt.")
        return None if answered else row._replace(key=key)

    def __str__(self) -> str:
        counts = ", ".join(f"{self.counts[each]:,} {each}" for each in ("done", "failed", "paused"))
        cost = "" if self.cost is None else f", ${self.cost:.4f}"
        return f"{counts}; {self.tokens:,} tokens{cost}"


@contextmanager
def open_results(path: Path, folder: Path) -> Iterator[Results]:
    """Keep the lines of rows that are done. The others, and a torn one, will be written again."""
    name, draft = folder / "name", folder / "draft"
    if path.exists() and not name.exists():
        raise ConfigError(f"{path} exists, with no {folder.name} beside it. Give another --output.")
    try:
        folder.mkdir(0o700, parents=True, exist_ok=True)
        lock = filelock.FileLock(folder / "lock").acquire(blocking=False)
    except filelock.Timeout:
        raise SessionBusyError(f"Another batch is writing to {path}.") from None
    except OSError as error:
        raise ConfigError(f"{path} cannot be written: {error.strerror}.") from None
    with lock, closing(sqlite3.connect("")) as keys, draft.open("wb") as file:
        keys.execute("CREATE TABLE keys (key PRIMARY KEY, line, answered) WITHOUT ROWID")
        keys.execute("CREATE TABLE uses (digest PRIMARY KEY, n) WITHOUT ROWID")
        if not path.exists():
            write_private(str(name), f"batch-{os.urandom(4).hex()}")
            path.touch(0o600)
        draft.chmod(path.stat().st_mode)
        results = Results(name.read_text(), file, keys)
        with path.open("rb") as old:
            for number, text in enumerate(old, 1):
                try:
                    if text.strip() and (record := loads(text))["status"] == "done":
                        done = record["key"], _digest(record["prompt"])
                        keys.execute("REPLACE INTO keys VALUES (?, NULL, ?)", done)
                        results.add(record)
                except (ValueError, LookupError, TypeError):
                    if text.endswith(b"\n"):
                        problem = f"Line {number} of {path} is not a result. Delete that line."
                        raise ConfigError(problem) from None
        os.fsync(file.fileno())
        file.close()
        draft.replace(path)
        with path.open("ab") as results.file:
            yield results


def _digest(prompt: str) -> str:
    return hashlib.sha256(prompt.encode()).hexdigest()[:16]
