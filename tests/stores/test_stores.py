import asyncio
import sqlite3
import stat
import subprocess
import sys
from contextlib import closing, nullcontext
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from agentloop import (
    Agent,
    ConfigError,
    FormatError,
    MemoryStore,
    NoSessionError,
    SessionBusyError,
    SqliteStore,
    StoreError,
    messages_from_json,
    tool,
)
from agentloop.testing import ScriptedModel, call
from tests.histories import approve_all, outcomes, results, settle


@pytest.fixture(params=["memory", "sqlite"])
def store(request, tmp_path):
    return MemoryStore() if request.param == "memory" else SqliteStore(tmp_path / "new" / "s.db")


def echo(store, **options):
    return Agent(ScriptedModel(lambda request: f"turn {request.turns}"), store=store, **options)


async def test_sessions_go_on_separately_and_can_be_listed_and_deleted(store):
    names = ["../订单 1", "'; DROP TABLE entries; --"]
    answers = [(await echo(store).run("hi", session=name)).output for name in names + names[:1]]
    assert answers == ["turn 0", "turn 0", "turn 1"]
    assert await store.sessions() == sorted(names)
    await store.delete(names[0])
    assert await store.sessions() == names[1:]
    with pytest.raises(NoSessionError, match="no session"):
        await echo(store).resume(names[0])


async def test_a_run_with_no_session_name_is_given_one(store):
    first = await echo(store).run("hi")
    assert (await echo(store).run("hi", session=first.session)).output == "turn 1"


async def test_a_history_can_seed_a_new_session_only(store):
    history = (await echo(None).run("hi")).messages
    assert (await echo(store).run("hi", session="s", history=history)).output == "turn 1"
    with pytest.raises(ConfigError, match="has a history"):
        await echo(store).run("hi", session="s", history=history)


async def test_a_live_session_is_busy(store):
    async with store.lock("s"):
        for attempt in (echo(store).run("hi", session="s"), store.delete("s")):
            with pytest.raises(SessionBusyError, match="busy"):
                await attempt
    assert (await echo(store).run("hi", session="s")).output == "turn 0"


async def test_a_whole_result_is_readable_after_a_restart(tmp_path):
    dump = tool(lambda: "x" * 200_000 + "end", name="dump")
    reread = call("read_result", call_id="call_1_1", offset=200_000)
    for step in (call("dump"), reread):
        agent = Agent(ScriptedModel([step, "ok"]), tools=[dump], store=tmp_path / "s.db")
        result = await agent.run("go", session="s")
    assert results(result.messages)[1].content[0].text == "end"


async def test_files_are_private_and_a_deleted_session_leaves_no_text(tmp_path):
    store = SqliteStore(tmp_path / "s.db")
    await echo(store).run("my secret", session="s")
    async with store.lock("s"):
        assert {stat.S_IMODE(path.stat().st_mode) & 0o077 for path in tmp_path.rglob("*")} == {0}
    await store.delete("s")
    assert not any(b"my secret" in p.read_bytes() for p in tmp_path.rglob("*") if p.is_file())


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        ("PRAGMA user_version = 3", "newer version"),
        ("PRAGMA application_id = 0", "another database"),
        (
            """UPDATE entries SET entry = replace(entry, '"format":', '"format":9')""",
            "newer version",
        ),
        ("UPDATE entries SET entry = '{' WHERE position = 1", "Entry 2 .* not valid JSON"),
        ("""UPDATE entries SET entry = '{"type":"replied"}' WHERE position = 1""", "damaged"),
    ],
)
async def test_a_store_that_cannot_be_read_says_why(tmp_path, damage, cause):
    await echo(tmp_path / "s.db").run("hi", session="s")
    connection = sqlite3.connect(tmp_path / "s.db", isolation_level=None)
    connection.execute(damage)
    connection.close()
    with pytest.raises(StoreError, match=cause):
        await echo(tmp_path / "s.db").run("hi", session="s")


async def test_a_corrupt_file_is_named_and_left_alone(tmp_path):
    (tmp_path / "s.db").write_text("my notes " * 100)
    with pytest.raises(StoreError, match=r"s\.db .*not a database"):
        await echo(tmp_path / "s.db").run("hi", session="s")
    assert (tmp_path / "s.db").read_text() == "my notes " * 100


async def test_a_write_whose_start_does_not_fit_on_the_disk_does_not_run(tmp_path):
    store, ran = SqliteStore(tmp_path / "s.db"), []

    @tool(read_only=True)
    async def fill_disk() -> None:
        await store._do(lambda db: db.execute("PRAGMA max_page_count = 1").fetchall())

    write = tool(lambda text: ran.append(text), name="write")
    model = ScriptedModel([[call("fill_disk"), call("write", text="x" * 50_000)]])
    with pytest.raises(StoreError, match="disk is full") as caught:
        await Agent(model, tools=[fill_disk, write], store=store).run("go", session="s")
    assert ran == []
    assert outcomes(caught.value.messages) == ["ok", "cancelled"]


async def test_waiting_for_another_writer_does_not_block_the_event_loop(tmp_path):
    store = SqliteStore(tmp_path / "s.db")
    await store.write("s", 0, ["first"], False)
    with closing(sqlite3.connect(store.path)) as other:
        other.execute("BEGIN IMMEDIATE")
        writing = asyncio.create_task(store.write("s", 1, ["second"], False))
        await settle()
        assert not writing.done()
    await writing
    assert await store.read("s") == ["first", "second"]


async def test_asking_what_is_pending_changes_nothing(store):
    pay = tool(lambda: "paid", name="pay", approval=lambda ctx: ctx.deps["careful"])
    agent = Agent(ScriptedModel([call("pay"), "done"]), tools=[pay], store=store)
    paused = await agent.run("go", session="s", deps={"careful": True})
    assert (await agent.resume("s")).pending == paused.pending
    done = await agent.resume(paused, approve_all(paused), deps={"careful": True})
    assert outcomes(done.messages) == ["ok"]


async def test_leaving_a_stream_at_its_pause_keeps_the_pause():
    class Remote(MemoryStore):
        async def write(self, *arguments):
            await settle()
            await super().write(*arguments)

    pay = tool(lambda: "paid", name="pay", approval=True)
    agent = Agent(ScriptedModel([call("pay"), "done"]), tools=[pay], store=Remote())
    async with agent.stream("go", session="s") as stream:
        async for event in stream:
            if event.type == "run_ended":
                break
    assert outcomes((await agent.resume("s", approve_all(stream.result))).messages) == ["ok"]


def test_a_damaged_part_is_named_by_its_own_kind_and_field():
    reply = {"role": "assistant", "content": [{"type": "tool_call", "id": "c1"}]}
    with pytest.raises(FormatError, match=r"content\.0\.ToolCall\.name"):
        messages_from_json({"messages": [reply]})


async def test_a_write_starts_only_after_a_durable_save_and_nothing_else_pays_for_one():
    saves = []

    class Watched(MemoryStore):
        async def write(self, session, start, lines, durable):
            await super().write(session, start, lines, durable)
            saves.append(durable)

    look = tool(lambda: any(saves), name="look", read_only=True)
    pay = tool(lambda: saves[-1], name="pay")
    model = ScriptedModel([call("look"), call("pay"), "done"])
    result = await Agent(model, tools=[look, pay], store=Watched()).run("go")
    assert [each.value for each in results(result.messages)] == [False, True]


@pytest.mark.parametrize("late", ["after its read", "before its write starts"])
async def test_a_worker_that_lost_its_lock_starts_nothing(store, late):
    refunds, stalled, failed_over = [], asyncio.Event(), asyncio.Event()
    refund = tool(lambda: refunds.append(1), name="refund", approval=True)

    class LostLock:
        read, sessions, delete = store.read, store.sessions, store.delete

        def lock(self, session):
            return nullcontext()

        async def write(self, session, start, lines, durable):
            if '"tool_started"' in "".join(lines) or late == "after its read":
                stalled.set()
                await failed_over.wait()
            await store.write(session, start, lines, durable)

    def worker(store):
        model = ScriptedModel(lambda request: "done" if request.turns else call("refund"))
        return Agent(model, tools=[refund], store=store)

    decisions = approve_all(await worker(store).run("go", session="s"))
    first = asyncio.create_task(worker(LostLock()).resume("s", decisions))
    await stalled.wait()
    pending = (second := await worker(store).resume("s")).status == "paused"
    second = await worker(store).resume("s", decisions) if pending else second
    lines = await store.read("s")
    failed_over.set()
    with pytest.raises(StoreError, match="lost its lock"):
        await first
    assert (second.output, refunds, await store.read("s")) == ("done", [1], lines)


@pytest.mark.parametrize(
    "address",
    [
        "mysql://app:s3cret@db/prod",
        Path("mysql://app:s3cret@db/prod"),
        ' "REDIS://:s3cret@db"',
        "mysql+aiomysql://app:s3cret@db/prod",
        "jdbc:mysql://db/prod?password=s3cret",
        "Server=db;Uid=app;Pwd=s3cret",
        "sqlite:///s3cret.db",
        "file:s3cret.db?mode=memory",
        ":memory:",
        urlsplit("mysql://app:s3cret@db/prod"),
    ],
    ids=str,
)
def test_a_url_is_not_taken_for_a_path_and_its_password_is_not_shown(address):
    with pytest.raises(ConfigError, match="path") as caught:
        echo(address)
    assert "s3cret" not in str(caught.value)


@pytest.mark.parametrize("name", ["C:/data/s.db", "backup 10:30/s.db", "passwords.db", "a=b/s.db"])
async def test_an_odd_path_is_still_a_path(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    await echo(name).run("hi")
    assert (tmp_path / name).exists()


def test_the_command_line_refuses_a_url_without_showing_it(tmp_path):
    command = [sys.executable, "-m", "agentloop", "sessions", "list", "--store", "x1://a:s3cret@b"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode and "URL" in done.stderr and "s3cret" not in done.stderr + done.stdout
