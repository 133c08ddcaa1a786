"""A worker dies after each entry of a run, and the chat goes on with another."""

import asyncio
from contextlib import AsyncExitStack

import pytest

from agentloop import Agent, MemoryStore, tool
from agentloop.runtime import live
from agentloop.testing import call
from tests.web.clients import AgUiClient


@pytest.fixture
async def desk(chat, monkeypatch):
    """A client, and the lines of a run with a hand-off, a write and an approved refund."""
    monkeypatch.setattr(live, "POLL_SECONDS", 0.001)
    writes = []

    def note() -> str:
        writes.append("note")
        return "Noted."

    @tool(approval=True)
    def refund() -> str:
        writes.append("refund")
        return "Refunded."

    def script(request):
        steps = [call("transfer_to_billing"), call("note"), call("refund"), "Done."]
        return "Hello." if request.last_user == "b" else steps[min(request.turns, 3)]

    client = await chat(script, [Agent(name="billing", tools=[note, refund]).as_handoff()])
    client.a, client.b = client.message("user", "a"), client.message("user", "b")
    await client.decide(client.approval(await client.send(client.a)), True)
    client.store, client.writes = client.agent.spec.store, writes
    client.lines = await client.store.read("web/ana/t")
    return client


async def died_after(desk, count):
    desk.thread, desk.writes[:] = str(count), []
    await desk.store.write(session := f"web/ana/{count}", 0, desk.lines[:count], False)
    return session


@pytest.mark.parametrize("way", ["reconnect", "regenerate", "message"])
async def test_no_write_is_made_twice_and_the_chat_is_answered(desk, way):
    for count in range(1, len(desk.lines)):
        await died_after(desk, count)
        if way == "reconnect":
            response = await desk.call("GET", "stream")
        elif way == "regenerate":
            response = await desk.send(desk.a, regenerate=True)
        else:
            response = await desk.send(desk.a, desk.b)
        answer = "Hello." if way == "message" else "Done."
        if answer not in response.text:
            response = await desk.decide(desk.approval(response), True)
        assert answer in response.text, count
        started = [line for line in desk.lines[:count] if '"tool_started"' in line]
        desk.writes += [name for name in ("note", "refund") if f'"{name}"' in "".join(started)]
        assert len(set(desk.writes)) == len(desk.writes), count
        assert way == "message" or len(desk.writes) == 2, count


async def test_a_client_that_comes_back_before_the_lease_has_run_out_is_answered(desk):
    async with AsyncExitStack() as lease:
        await lease.enter_async_context(desk.store.lock(await died_after(desk, 1)))
        async with desk.open(desk.a) as lines:
            await lease.aclose()
            assert "Noted." in "".join([line async for line in lines])


async def test_a_run_that_is_stopped_after_its_worker_died_stays_stopped(desk, monkeypatch):
    post, posted = MemoryStore.post, asyncio.Event()
    monkeypatch.setattr(MemoryStore, "post", lambda *given: posted.set() or post(*given))
    async with desk.store.lock(session := await died_after(desk, 1)):
        stopping = asyncio.create_task(desk.call("DELETE", "stream"))
        await posted.wait()
    assert (await stopping).status_code == 204
    await desk.call("GET", "stream")
    assert ((await desk.agent.read(session)).status, desk.writes) == ("cancelled", [])


async def test_a_new_message_shows_what_became_of_the_write_that_was_running(desk):
    count = next(i for i, line in enumerate(desk.lines) if "Noted." in line)
    await died_after(desk, count)
    response = await desk.send(desk.a, desk.b)
    shown = response.text if isinstance(desk, AgUiClient) else str(await desk.history())
    assert "may or may not" in shown


async def test_a_run_that_cannot_be_stored_is_taken_over_only_once(desk, monkeypatch):
    async def write_only_starts(session, start, lines, durable):
        if '"run_started"' not in lines[-1]:
            raise OSError("The disk is full.")
        await MemoryStore.write(desk.store, session, start, lines, durable)

    session = await died_after(desk, 1)
    monkeypatch.setattr(desk.store, "write", write_only_starts)
    assert "StoreError" in (await desk.call("GET", "stream")).text
    assert len(await desk.store.read(session)) == 2
