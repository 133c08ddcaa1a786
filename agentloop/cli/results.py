"""A batch's output file, and what a restart learns from it."""

import hashlib
import os
import sqlite3
from collections import Counter
from collections.abc import Iterable, Iterator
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
    rows: sqlite3.Connection
    """A copy of the input, which may be saved again meanwhile. It is on disk, to spare memory."""
    total: int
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

    def left(self) -> Iterator[Row]:
        """The rows that are not done, as the file had them when the batch began."""
        query = "SELECT line, key, prompt, problem FROM rows WHERE NOT done ORDER BY line"
        return map(Row._make, self.rows.execute(query))

    def keep(self, record: Json) -> None:
        """Copy an earlier answer, with the line that its row is on now, if it is on any."""
        key, prompt = record["key"], record["prompt"]
        claim = "UPDATE rows SET done = 1 WHERE key = ? AND prompt = ? AND NOT done RETURNING line"
        if found := self.rows.execute(claim, (key, prompt)).fetchone():
            self.add(record | {"line": found[0]})
        else:
            refuse = "UPDATE rows SET key = NULL, problem = ? WHERE key = ? AND NOT done"
            self.rows.execute(refuse, (f"The key {key!r} has an answer to another prompt.", key))
            self.file.write(json_line(record | {"line": None}))

    def __str__(self) -> str:
        counts = ", ".join(f"{self.counts[each]:,} {each}" for each in ("done", "failed", "paused"))
        cost = "" if self.cost is None else f", ${self.cost:.4f}"
        return f"{counts}; {self.tokens:,} tokens{cost}"


@contextmanager
def open_results(path: Path, folder: Path, agent: str, rows: Iterable[Row]) -> Iterator[Results]:
    """Keep the lines of rows that are done. The others, and a torn one, will be written again."""
    name, owner, draft = folder / "name", folder / "agent", folder / "draft"
    if path.exists() and not name.exists():
        raise ConfigError(f"{path} exists, with no {folder.name} beside it. Give another --output.")
    if path.exists() and (first := owner.read_text("utf-8")) != agent:
        raise ConfigError(f"{path} has the answers of {first}. Give another --output.")
    try:
        folder.mkdir(0o700, parents=True, exist_ok=True)
        lock = filelock.FileLock(folder / "lock").acquire(blocking=False)
    except filelock.Timeout:
        raise SessionBusyError(f"Another batch is writing to {path}.") from None
    except OSError as error:
        raise ConfigError(f"{path} cannot be written: {error.strerror}.") from None
    with lock, closing(sqlite3.connect("")) as table, draft.open("wb") as file:
        total = _copy(rows, table)
        if not path.exists():
            write_private(str(owner), agent)
            write_private(str(name), f"batch-{os.urandom(4).hex()}")
            path.touch(0o600)
        draft.chmod(path.stat().st_mode)
        results = Results(name.read_text(), file, table, total)
        with path.open("rb") as old:
            for number, text in enumerate(old, 1):
                try:
                    if text.strip() and (record := loads(text))["status"] == "done":
                        results.keep(record)
                except (ValueError, LookupError, TypeError, sqlite3.ProgrammingError):
                    if text.endswith(b"\n"):
                        problem = f"Line {number} of {path} is not a result. Delete that line."
                        raise ConfigError(problem) from None
        file.flush()
        os.fsync(file.fileno())
        file.close()
        draft.replace(path)
        with path.open("ab") as results.file:
            yield results


def _copy(rows: Iterable[Row], table: sqlite3.Connection) -> int:
    """Store each row with its key, or with why it cannot run, and count them."""
    table.execute("CREATE TABLE rows (line INTEGER PRIMARY KEY, key UNIQUE, prompt, problem, done)")
    table.execute("CREATE TABLE uses (digest PRIMARY KEY, n) WITHOUT ROWID")
    count = "INSERT INTO uses VALUES (?, 1) ON CONFLICT DO UPDATE SET n = n + 1 RETURNING n"
    total = 0
    for line, key, prompt, problem in rows:
        if key is None and not problem:  # not its line, which changes when a row is added above it
            digest = hashlib.sha256(prompt.encode()).hexdigest()[:16]
            key = f"{digest}-{table.execute(count, [digest]).fetchone()[0]}"
        if twin := table.execute("SELECT line FROM rows WHERE key = ?", [key]).fetchone():
            key, problem = None, f"The key {key!r} is also that of line {twin[0]}."
        table.execute("INSERT INTO rows VALUES (?, ?, ?, ?, 0)", (line, key, prompt, problem))
        total += 1
    return total
