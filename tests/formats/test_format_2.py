"""What only format 2 holds. Its samples are frozen too: if a test here fails, mend the code."""

import json
import re
import shutil
from dataclasses import MISSING, fields, is_dataclass
from typing import get_args

import pytest

from agentloop import Answer, MemoryStore, PostgresStore, SqliteStore, messages_from_json
from agentloop.core.log import Log
from agentloop.data.events import FORMAT, Entry
from agentloop.data.formats import entries_from_file, snapshot_from_json
from agentloop.stores.sessions import open_log, read_log
from agentloop.testing import cassette, replay_async
from agentloop.testing.comparison.checkpoint import Checkpoint
from tests.formats import desk, shop
from tests.formats.samples import (
    FORMAT_2,
    assert_cassette_is_read_whole,
    assert_holds,
    lines_of,
    select,
    stored_entries,
)
from tests.formats.write_samples import command
from tests.stores.server import postgres  # noqa: F401
from tests.web.clients import AgUiClient, AiSdkClient

EXPORT, HISTORY = FORMAT_2 / "desk.jsonl", FORMAT_2 / "desk.json"
NEVER_SET = {
    "Cut.media",  # only format 1 writes it
    "RunStarted.trace",  # only with tracing, and as in format 1
    "ToolFinished.question",  # such an entry is never logged
}


@pytest.fixture
def database(tmp_path):
    return shutil.copy(FORMAT_2 / "sessions.sqlite", tmp_path)


@pytest.fixture(params=["sqlite", "postgres"])
def store(request, database):
    if request.param == "sqlite":
        return SqliteStore(database)
    server = request.getfixturevalue("postgres")
    url = server.new_database()
    server.execute((FORMAT_2 / "postgres.sql").read_text("utf-8"), url.rpartition("/")[2])
    return PostgresStore(url)


def objects_in(value):
    if is_dataclass(value):
        yield value
        value = [getattr(value, each.name) for each in fields(value)]
    for item in value if isinstance(value, list | tuple) else ():
        yield from objects_in(item)


async def test_the_samples_hold_every_kind_of_entry_and_every_field(database):
    """A new kind or field needs a sample of its own, beside the frozen ones."""
    store = SqliteStore(database)
    read = [(await read_log(store, name)).entries for name in await store.sessions()]
    read += [snapshot_from_json(s, "") for s in select(database, "SELECT snapshot FROM snapshots")]
    known, held = set(), set()
    for item in objects_in(read):
        for each in fields(item):
            is_common = each.name in ("agent", "parent", "at")
            known.add(name := each.name if is_common else f"{type(item).__name__}.{each.name}")
            default = each.default if each.default_factory is MISSING else each.default_factory()
            if getattr(item, each.name) != default or each.name in ("type", "role", "format"):
                held.add(name)
    assert [kind for kind in get_args(Entry) if f"{kind.__name__}.type" not in held] == []
    assert known - held == NEVER_SET


def test_the_manual_lists_every_kind_of_entry():
    page = (FORMAT_2.parents[2] / "docs/replay.md").read_text("utf-8")
    rows = re.findall(r"(?m)^\| (.*?) \|", page.partition("### The exported file")[2])
    listed = set(re.findall(r"`(\w+)`", " ".join(rows))) - {"type"}
    assert listed == {kind.__dataclass_fields__["type"].default for kind in get_args(Entry)}


def test_the_files_are_read_whole(database):
    assert_holds(entries_from_file(EXPORT), stored_entries(database, desk.SESSION))
    assert_holds(messages_from_json(text := HISTORY.read_bytes()), json.loads(text)["messages"])
    assert_cassette_is_read_whole(FORMAT_2 / "http.yaml")
    assert json.loads(text)["format"] == FORMAT, "today's format has no samples"


async def test_each_session_is_read_whole(store):
    names = await store.sessions()
    assert {desk.SESSION, desk.EDITED} <= set(names)
    for name in names:
        stored = [json.loads(line) for line in await store.read(name)]
        assert_holds((await read_log(store, name)).entries, stored)
    assert desk.SESSION in [each.name for each in await store.list_sessions(status="paused")]


async def test_the_snapshot_agrees_with_its_entries(store):
    position, text = await store.read_snapshot(desk.SESSION)
    entries = (await read_log(store, desk.SESSION)).entries
    assert_holds(Log(entries[:position]).state.snapshot(position), json.loads(text))
    assert_holds(snapshot_from_json(text, ""), json.loads(text))
    assert (await open_log(store, desk.SESSION)).entries == entries[position:]  # so it was used


async def assert_goes_on(store):
    """The pause resumes with the agent that took over, its found tools and its unknown write."""
    agent = desk.agent_of([desk.found("notify", order_id="A1")], store)
    shop.refunds.clear()
    booking, payment = (await agent.resume(desk.SESSION)).pending
    assert booking.question.message == "Which day?"
    result = await agent.resume(desk.SESSION, {booking.id: Answer({"day": 3}), payment.id: True})
    assert agent.model.requests[0].results[-2:] == ["Day 3, step 1.", "Refunded."]
    assert (result.agent, result.pending[0].name, shop.refunds) == ("billing", "notify", [50])
    assert (await replay_async(agent, desk.SESSION)).runs == 4


async def test_the_stored_pause_is_resumed_and_replays(store):
    await assert_goes_on(store)


async def test_the_exported_pause_is_resumed_and_replays():
    await (store := MemoryStore()).write(desk.SESSION, 0, lines_of(EXPORT), False)
    await assert_goes_on(store)


async def test_a_fork_from_before_the_first_run_keeps_its_history(store):
    assert (await desk.agent_of([], store).read(desk.EDITED)).messages == desk.HISTORY


async def test_the_history_goes_on_with_the_agent_that_took_over():
    agent = desk.agent_of([desk.found("notify", order_id="A1")])
    result = await agent.run("And?", history=messages_from_json(HISTORY.read_bytes()))
    assert (result.agent, result.pending[0].name) == ("billing", "notify")


async def test_the_cassette_replays_a_tools_request_with_todays_private_text():
    with cassette(FORMAT_2 / "http.yaml", **desk.PRIVATE):
        assert await desk.look_up("127.0.0.1:9", "bo@example.com") == {"name": "Ana"}


@pytest.mark.parametrize("protocol", [AgUiClient, AiSdkClient])
async def test_the_edited_thread_is_shown_and_its_pause_is_resumed(database, protocol):
    shop.refunds.clear()
    async with desk.chat_with(desk.clerk_of(["Done."], database), protocol) as client:
        said = [each for each in await client.history() if each["role"] == "user"]
        assert [each["id"] for each in said] == ["m1", "m2"] and "Refund 70." in str(said[1])
        pending = client.approval(await client.call("GET", "stream"))
        assert (client.text(await client.decide(pending, True)), shop.refunds) == ("Done.", [70])


def test_the_batch_is_started_again_and_runs_only_its_new_row(database, tmp_path):
    folder = shutil.copytree(FORMAT_2, tmp_path / "copy")
    with (folder / "batch.jsonl").open("a", encoding="utf-8") as rows:
        print('{"prompt": "New"}', file=rows)
    results = folder / "batch.results.jsonl"
    kept, torn = lines_of(results)  # a row whose line is lost has its answer in the store
    results.write_text(f"{kept}\n{torn[:20]}", "utf-8")
    desk.clerk.model.requests.clear()
    command("batch", "tests.formats.desk:clerk", str(folder / "batch.jsonl"), "--store", database)
    assert [request.last_user for request in desk.clerk.model.requests] == ["New"]
    outputs = {json.loads(line)["output"] for line in lines_of(results)}
    assert outputs == {"Filed: 杯", "Filed: No id", "Filed: New"}


def test_the_checkpoint_is_read_whole(tmp_path):
    """Its keys are digests of requests, which a later version may word otherwise."""
    *_, line = lines_of(path := FORMAT_2 / "comparison.checkpoint")
    checkpoint = Checkpoint(shutil.copy(path, tmp_path))
    assert_holds(checkpoint.get(line[:64].encode()), json.loads(line[64:]))
