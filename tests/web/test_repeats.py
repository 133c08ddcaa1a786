"""Requests that come twice, late or from a second tab lose no message and repeat no write."""

import asyncio
from contextlib import asynccontextmanager

import pytest

from agentloop import Context, MemoryStore, tool
from agentloop.core.effects import Asking
from agentloop.data.events import Question
from agentloop.testing import HttpError, Reply, call
from tests.web.clients import AgUiClient
from tests.web.test_chat import ag_ui_only
from tests.web.test_trust import seen

CHARGE = call("charge")


@pytest.fixture
def charges():
    return []


@pytest.fixture
def charge(charges):
    def charge(cents: int = 1, tip: int = 0) -> str:
        charges.append((cents, tip))
        return "Charged."

    return charge


def said(client, texts):
    return [client.message("user", text) for text in texts]


async def test_an_old_request_that_comes_again_undoes_nothing(chat, charge, charges):
    client = await chat([CHARGE, "One.", "Two.", "Three."], [charge])
    await client.post(old := client.body(*said(client, "a")))
    await client.send(*said(client, "ab"))
    assert (await client.post(old)).status_code == (200 if isinstance(client, AgUiClient) else 409)
    assert (len(charges), "Two." in str(await client.history())) == (1, True)
    edit = client.body(*said(client, "a"), regenerate=isinstance(client, AgUiClient))
    assert client.text(await client.post(edit | {"messageId": "a"})) == "Three."
    assert seen(client) == ["a", "", "Charged."]


async def test_a_tab_that_is_behind_drops_no_message_unless_it_goes_back(chat):
    client = await chat(lambda request: f"Re {request.last_user}")
    for texts in ("a", "ab", "ac"):
        response = await client.send(*said(client, texts))
    assert seen(client) == ["a", "Re a", "b", "Re b", "c"]
    assert ("Re b" in response.text) == isinstance(client, AgUiClient)
    await client.send(*said(client, "ad"), regenerate=True)
    assert seen(client) == ["a", "Re a", "d"]


async def test_a_regeneration_that_is_sent_twice_runs_once(chat, charge, charges):
    ag_ui_only(client := await chat(["One.", CHARGE, "Two.", CHARGE, "Three."], [charge]))
    await client.send(*said(client, "a"))
    body = client.body(*said(client, "a"), regenerate=True)
    assert ["Two." in (await client.post(body)).text for _ in "12"] == [True, True]
    assert len(charges) == 1


async def test_a_regeneration_keeps_its_writes_however_often_it_comes(chat, charge, charges):
    def script(request):
        return f"Take {len(client.model.requests)}." if request.results else CHARGE

    client = await chat(script, [charge])
    await client.send(*said(client, "a"))
    body = client.body(*said(client, "a"), regenerate=True)
    for take in ("Take 3.", "Take 4."):
        response = await client.post(body)
        assert (client.text(response), "Charged." in response.text) == (take, True)
    assert (len(charges), str(await client.history()).count("Take")) == (1, 1)
    await client.post(client.body(client.message("user", "b", id="a")) | {"messageId": "a"})
    assert (seen(client), len(charges)) == (["b", "", "Charged."], 2)


async def test_a_first_request_that_comes_again_does_not_undo_an_edit(chat):
    client = await chat(["One.", "Two."])
    if isinstance(client, AgUiClient):
        pytest.skip("AG-UI does not mark an edit")
    await client.post(first := client.body(*said(client, "a")))
    await client.post(client.body(client.message("user", "b", id="a")) | {"messageId": "a"})
    assert (await client.post(first)).status_code == 409


@pytest.mark.parametrize("redone", ["a", "ab"])
async def test_going_back_keeps_a_write_that_a_message_came_during(chat, redone):
    started, go = asyncio.Event(), asyncio.Event()

    async def charge() -> str:
        started.set()
        await go.wait()
        return "Charged."

    client = await chat([CHARGE, "One.", "Two."], [charge])
    async with client.open(*said(client, "a")):
        await started.wait()
        async with client.open(*said(client, "ab")) as lines:
            go.set()
            assert "One." in "".join([line async for line in lines])
    assert client.text(await client.send(*said(client, redone), regenerate=True)) == "Two."
    assert seen(client) == ["a", "", "Charged.", *redone[1:]]


async def test_retrying_a_failed_run_keeps_its_write(chat, charge):
    client = await chat([CHARGE, HttpError(401), "Done."], [charge])
    await client.send(*said(client, "a"))
    assert client.text(await client.send(*said(client, "a"), regenerate=True)) == "Done."
    assert seen(client) == ["a", "", "Charged."]


@pytest.mark.parametrize("late", "ab")
async def test_a_request_that_a_whole_run_overtakes_is_refused(chat, monkeypatch, late):
    client = await chat(["One.", "Two."])
    lock, waiting, go = MemoryStore.lock, asyncio.Event(), asyncio.Event()

    @asynccontextmanager
    async def slow_at_first(store, name):
        if not waiting.is_set():
            waiting.set()
            await go.wait()
        async with lock(store, name) as held:
            yield held

    monkeypatch.setattr(MemoryStore, "lock", slow_at_first)
    overtaken = asyncio.create_task(client.send(*said(client, late)))
    await waiting.wait()
    await client.send(*said(client, "a"))
    go.set()
    assert ((await overtaken).status_code, seen(client)) == (409, ["a"])


async def test_a_message_sent_twice_at_once_in_mid_run_arrives_once(chat):
    client = await chat([Reply("One.", hold=(hold := asyncio.Event())), "Two."])
    begun = asyncio.Barrier(4)

    async def send():
        async with client.open(*said(client, "ab")) as lines:
            await begun.wait()
            return "".join([line async for line in lines])

    async with client.open(*said(client, "a")):
        responses = asyncio.gather(send(), send(), send())
        await begun.wait()
        hold.set()
        assert all("Two." in each for each in await responses)
    assert seen(client) == ["a", "One.", "b"]


async def test_a_stale_decision_starts_no_run(chat):
    ag_ui_only(client := await chat([]))
    entry = {"interruptId": "gone", "status": "resolved", "payload": {"approved": True}}
    assert (await client.send(*said(client, "a"), resume=[entry])).status_code == 409


async def test_an_edit_replaces_all_the_arguments(chat, charge, charges):
    tools = [tool(approval=True)(charge)]
    ag_ui_only(client := await chat([call("charge", cents=5, tip=900), "Done."], tools))
    id = client.approval(await client.send(*said(client, "a")))
    await client.decide(id, True, editedArgs={"cents": 5})
    assert charges == [(5, 0)]


async def test_an_answer_that_is_sent_twice_answers_one_question(chat):
    async def wipe(ctx: Context) -> str:
        raise Asking(Question("Sure?", {"properties": {"yes": {}}}, None, {}))

    client = await chat([call("wipe")], [wipe])
    asked = await client.send(*said(client, "a"))
    if isinstance(client, AgUiClient):
        entry = {"interruptId": client.approval(asked), "status": "resolved"}
        body = client.body(resume=[entry | {"payload": {"yes": True}}])
    else:
        [metadata] = [e["toolMetadata"] for e in client.events(asked) if "toolMetadata" in e]
        body = client.body(client.result("call_1_1", {"yes": True}))
        body["messages"][0]["parts"][0]["toolMetadata"] = metadata
    assert [(await client.post(body)).status_code for _ in "12"] == [200, 409]


async def test_a_regeneration_does_not_forget_a_write_that_followed_a_steering_message(
    chat, charge, charges
):
    hold = asyncio.Event()
    script = [Reply("On it.", hold=hold), CHARGE, "One.", CHARGE, "Two."]
    client = await chat(script, [charge])
    async with client.open(*said(client, "a")), client.open(*said(client, "ab")) as lines:
        hold.set()
        assert "One." in "".join([line async for line in lines])
    response = await client.send(*said(client, "a"), regenerate=True)
    assert (len(charges), response.status_code) == (1, 409)
