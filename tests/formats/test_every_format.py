"""Every later version reads what each format wrote, and goes on from it.

The files in format_1/ and format_2/ are frozen: if a test here fails, mend the code. Their replies
are scripted, by write_samples.py, and come from no model.
"""

import json
import shutil
from dataclasses import replace

import pytest

from agentloop import MemoryStore, SqliteStore, messages_from_json
from agentloop.data.formats import entries_from_file
from agentloop.stores.sessions import read_log
from agentloop.testing import Replayed, call, cassette, replay_async
from tests.formats import nested, shop
from tests.formats.samples import (
    FORMAT_1,
    FORMAT_2,
    assert_cassette_is_read_whole,
    assert_holds,
    lines_of,
    select,
    stored_entries,
)

ENTRIES = {"run_started", "replied", "corrected", "approval_asked", "decided", "tool_started"}
ENTRIES |= {"tool_finished", "observed", "compacted", "run_ended"}
PARTS = {"text", "media", "reasoning", "tool_call", "opaque"}
DONE = '{"text": "好"}'


@pytest.fixture(params=[FORMAT_1, FORMAT_2], ids=lambda folder: folder.name)
def samples(request):
    return request.param


@pytest.fixture
def database(samples, tmp_path):
    return shutil.copy(samples / "sessions.sqlite", tmp_path)


@pytest.fixture
def lines(samples):
    return lines_of(samples / "session.jsonl")


@pytest.fixture
def saved(samples):
    return (samples / "history.json").read_bytes()


def values_of(key, data):
    """The text under a key, at any depth."""
    if isinstance(data, dict):
        own = {data[key]} if isinstance(data.get(key), str) else set()
        return own | values_of(key, list(data.values()))
    return (
        set().union(*(values_of(key, item) for item in data)) if isinstance(data, list) else set()
    )


def assert_has_every_message(data):
    assert values_of("role", data) == {"user", "assistant", "tool"}
    assert values_of("author", data) >= {"user", "system", "developer"}
    assert values_of("type", data) >= PARTS and values_of("signature", data)
    assert values_of("outcome", data) >= {"ok", "invalid", "denied", "unknown"}
    assert any("truncated" in notice for notice in values_of("notice", data))


def test_the_exported_session_is_read_whole(samples, lines):
    stored = [json.loads(line) for line in lines]
    assert_holds(entries_from_file(samples / "session.jsonl"), stored)
    assert_has_every_message(stored)
    assert {entry["type"] for entry in stored} == ENTRIES
    assert values_of("agent", stored) == {"", "clerk"}
    assert any("杯坏了。" in summary for summary in values_of("summary", stored))


async def test_the_store_is_read_whole(database, lines, saved):
    stored, store = stored_entries(database, shop.SESSION), SqliteStore(database)
    assert stored == [json.loads(line) for line in lines]
    names = select(database, "SELECT DISTINCT session FROM entries ORDER BY 1")
    assert await store.sessions() == names and shop.SESSION in names
    log = await read_log(store, shop.SESSION)
    assert_holds(log.entries, stored)
    # The last is the answer that a pending call gets in a history, in today's words.
    assert_holds(log.state.messages, json.loads(saved)["messages"][:-1])


def test_the_history_is_read_whole(saved):
    stored = json.loads(saved)
    assert_holds(messages_from_json(saved), stored["messages"])
    assert_has_every_message(stored)
    assert any(message.get("replaces") for message in stored["messages"])


def test_the_cassette_is_read_whole(samples):
    assert_cassette_is_read_whole(samples / "cassette.yaml")


@pytest.mark.parametrize("source", ["store", "export"])
async def test_the_pause_is_resumed(serve, database, lines, source):
    store = database
    if source == "export":
        await (store := MemoryStore()).write(shop.SESSION, 0, lines, False)
    agent, fake = replace(shop.agent, store=store), serve([DONE])
    shop.refunds.clear()
    [pending] = (await agent.resume(shop.SESSION)).pending
    assert (await agent.resume(shop.SESSION, {pending.id: True})).output.text == "好"
    assert shop.refunds == [450] and fake.requests[0].results[-1] == "Refunded."
    assert (await replay_async(agent, shop.SESSION)).output.text == "好"


@pytest.mark.parametrize("model", ["anthropic:claude-sonnet-5-6", "openai:gpt-5", "openai-chat:m"])
async def test_the_history_goes_on_with_its_cut_result_and_its_unknown_write(serve, saved, model):
    read_on = call("read_result", call_id="terms", offset=360)
    fake = serve([read_on, call("notify", order_id="A1")])
    history = messages_from_json(saved)
    result = await shop.agent.run("And?", history=history, model=model)
    assert fake.requests[1].results[-1].startswith("الضمان سنتان")
    assert [each.name for each in result.pending] == ["notify"]  # it may already have been done


async def test_the_session_replays(samples, database):
    for session in (samples / "session.jsonl", shop.SESSION):
        same = await replay_async(replace(shop.agent, store=database), session, live=True)
        assert same == Replayed(runs=2, steps=8, calls=9, live_calls=3, output=None)


async def test_the_cassette_replays(samples):
    with cassette(samples / "cassette.yaml"):
        paused = await shop.converse(replace(shop.agent, store=MemoryStore()))
        assert await shop.chat() == ("Γειά", "One")
    assert [(each.name, each.arguments) for each in paused.pending] == [("refund", {"cents": 450})]


async def test_a_pause_inside_a_sub_agent_and_a_script_is_resumed():
    lines = lines_of(FORMAT_1.with_name("format_1_paused") / "nested.jsonl")
    await (store := MemoryStore()).write("s", 0, lines, False)
    agent = nested.agent_of(store, done := [], ["All paid."], ["Paid."])
    result = await agent.resume("s")
    assert sorted(each.arguments["cents"] for each in result.pending) == [1, 3, 4]
    while result.pending:
        result = await agent.resume("s", {each.id: True for each in result.pending})
    assert sorted(done) == [1, 2, 3, 4]  # each once, and neither note again
    assert agent.model.requests[0].results == ["4", "Paid.", "[1,2]"]
    assert (await replay_async(agent, "s")).output == "All paid."
