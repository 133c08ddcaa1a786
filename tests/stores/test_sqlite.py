import shutil
import sqlite3
import subprocess
import sys
from contextlib import ExitStack, closing
from pathlib import Path

import pytest

from agentloop import SqliteStore

FORMAT_1 = Path(__file__).parents[1] / "formats" / "format_1" / "sessions.sqlite"


def query(path, statement):
    with closing(sqlite3.connect(path, isolation_level=None)) as db:
        return db.execute(statement).fetchall()


def python(program, *arguments):
    command = [sys.executable, "-c", program, *arguments]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


DAEMON = """
import os, sys
from agentloop import Agent
from agentloop.testing import ScriptedModel

agent = Agent(ScriptedModel(lambda request: "ok"), store=sys.argv[1])
agent.run_sync("hi", session="parent")
parent_exited, parent_lives = os.pipe()
child_ready, child_starting = os.pipe()
if os.fork():
    os.read(child_ready, 1)
    sys.exit()
os.close(parent_lives)
agent.run_sync("hi", session="early")
os.write(child_starting, b".")
os.read(parent_exited, 1)
agent.run_sync("hi", session="late")
os._exit(0)
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs fork")
async def test_a_forked_child_keeps_its_sessions_when_its_parent_exits(tmp_path):
    python(DAEMON, tmp_path / "s.db").communicate(timeout=60)
    assert await SqliteStore(tmp_path / "s.db").sessions() == ["early", "late", "parent"]


FORK_IN_A_RUN = """
import asyncio, os, sys
from agentloop import SessionBusyError, SqliteStore

async def main(store):
    async with store.lock("s"):
        if not os.fork():
            return
        os.wait()
        await store.write("s", 0, ["1"], False)
        try:
            await store.delete("s")
        except SessionBusyError:
            print(await store.read("s"))

asyncio.run(main(SqliteStore(sys.argv[1])))
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs fork")
def test_a_forked_child_does_not_free_its_parents_lock(tmp_path):
    assert python(FORK_IN_A_RUN, tmp_path / "s.db").communicate(timeout=60)[0] == "['1']\n"


WRITER = """
import asyncio, sys
from agentloop import SqliteStore

async def main(store, name):
    await store.write(name, 0, [name], False)
    await store.write_snapshot(name, 1, name)

print(flush=True)
for path in sys.stdin:
    asyncio.run(main(SqliteStore(path.strip()), sys.argv[1]))
    print("done", flush=True)
"""


def test_several_processes_create_or_upgrade_a_file_at_once(tmp_path):
    old = query(shutil.copy(FORMAT_1, tmp_path / "old"), "SELECT * FROM entries")
    with ExitStack() as stack:
        writers = [stack.enter_context(python(WRITER, name)) for name in "abcd"]
        assert [each.stdout.readline() for each in writers] == ["\n"] * 4
        for number in range(20):
            path, kept = tmp_path / f"{number}.db", old if number % 2 else []
            if kept:
                shutil.copy(FORMAT_1, path)
            for each in writers:
                print(path, file=each.stdin, flush=True)
            assert [each.stdout.readline() for each in writers] == ["done\n"] * 4
            new = [(name, 0, name) for name in "abcd"]
            assert sorted(query(path, "SELECT * FROM entries")) == sorted(kept + new)
            assert query(path, "SELECT count(*) FROM snapshots") == [(4,)]
            assert query(path, "PRAGMA user_version") == [(2,)]
            assert query(path, "PRAGMA journal_mode") == [("wal",)]


async def test_reading_leaves_an_older_file_in_its_format(tmp_path):
    store = SqliteStore(shutil.copy(FORMAT_1, tmp_path))
    name = (await store.sessions())[0]
    assert await store.read(name)
    assert await store.read_snapshot(name) is None
    assert query(store.path, "PRAGMA user_version") == [(1,)]


async def test_a_missing_optional_table_is_created_within_a_version(tmp_path):
    await SqliteStore(tmp_path / "s.db").write("s", 0, ["1"], False)
    query(tmp_path / "s.db", "DROP TABLE snapshots")
    await (store := SqliteStore(tmp_path / "s.db")).write_snapshot("s", 1, "state")
    assert await store.read_snapshot("s") == (1, "state")


async def test_entries_that_are_deleted_with_sql_take_their_snapshot_along(tmp_path):
    await (store := SqliteStore(tmp_path / "s.db")).write("s", 0, ["1"], False)
    await store.write_snapshot("s", 1, "state")
    query(store.path, "DELETE FROM entries")
    assert await store.read_snapshot("s") is None


@pytest.mark.parametrize(("durable", "synchronous"), [(True, 2), (False, 1)])
async def test_a_durable_write_is_flushed_through_the_disks_cache(tmp_path, durable, synchronous):
    await (store := SqliteStore(tmp_path / "s.db")).write("s", 0, ["1"], durable)
    settings = await store._do(
        lambda db: [db.execute(f"PRAGMA {n}").fetchone()[0] for n in ("synchronous", "fullfsync")]
    )
    assert settings == [synchronous, 1]
