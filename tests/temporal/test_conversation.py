"""Messages, followers, progress and decisions, between a client and a workflow."""

import asyncio
import datetime
from typing import Annotated

import pydantic
import pytest

from agentloop import (
    Agent,
    Answer,
    Approve,
    ConfigError,
    Context,
    Media,
    NoRunError,
    PauseError,
    QuotaError,
    tool,
)
from agentloop.runtime.inputs import user_message
from agentloop.temporal import Client, activities, effects, remote, worker
from agentloop.temporal.decisions import to_sent
from agentloop.testing import HttpError, Reply, ScriptedModel, call
from agentloop.tools.executor import LocalExecutor
from tests.histories import approve_all, outcomes, results, until
from tests.temporal.test_client import Gate
from tests.temporal.test_transfer import noise

pay = tool(lambda: "paid", name="pay", approval=True)


def texts(messages):
    return [message.text for message in messages]


async def test_a_message_reaches_a_model_that_was_just_answering(durable, session):
    gate = asyncio.Event()
    model = ScriptedModel([Reply("Blue.", hold=gate), "Bleu."])
    client = await durable(model)
    await client.start("go", session=session)
    await until(lambda: model.requests)
    await client.send(session, "In French.")
    gate.set()
    async with client.follow(session) as stream:
        [event async for event in stream]
    assert texts(stream.result.messages) == ["go", "Blue.", "In French.", "Bleu."]
    with pytest.raises(NoRunError):
        await client.send(session, "Late.")


async def test_a_paused_session_keeps_a_message_for_its_resume(durable, session):
    client = await durable([call("pay"), "Not paid."], tools=[pay])
    paused = await client.run("go", session=session)
    await client.send(session, "Stop!")
    assert (await client.read(session)).messages[-1].text == "Stop!"
    done = await client.resume(paused, approve_all(paused))
    assert (outcomes(done.messages), done.messages[-2].text) == (["skipped"], "Stop!")


@pytest.fixture
def send_at_the_end(monkeypatch):
    """Has a stream take a message once its run has ended, before the stream knows."""

    def arrange(text):
        watch, unsent = remote.RemoteRun._watch, [text]

        async def late(run, ending, detached):
            await asyncio.wait([ending])
            if unsent:
                run.send(user_message(unsent.pop()))
            return await watch(run, ending, detached)

        monkeypatch.setattr(remote.RemoteRun, "_watch", late)

    return arrange


@pytest.mark.parametrize("named", [True, False])
async def test_a_message_that_just_misses_the_answer_is_answered(
    durable, session, send_at_the_end, named
):
    send_at_the_end("In French.")
    client = await durable(["Blue.", "Bleu."])
    async with client.stream("go", session=session if named else None) as stream:
        kinds = [event.type async for event in stream]
    assert kinds == ["replied", "received", "delivered", "replied", "run_ended"]
    assert texts(stream.result.messages) == ["go", "Blue.", "In French.", "Bleu."]


async def test_a_message_that_just_misses_a_failure_is_kept(durable, session, send_at_the_end):
    send_at_the_end("In French.")
    client = await durable([HttpError(402), "Bleu."])
    with pytest.raises(QuotaError) as caught:
        async with client.stream("go", session=session) as stream:
            [event async for event in stream]
    assert texts(caught.value.messages) == ["go", "In French."]
    assert texts((await client.resume(session)).messages) == ["go", "In French.", "Bleu."]


async def test_a_follower_that_reconnects_gets_each_entry_once(durable, session):
    client = await durable(["One.", call("pay"), "Two."], tools=[pay])
    await client.run("1", session=session)
    paused = await client.run("2", session=session)
    await client.start_resume(paused, approve_all(paused))
    async with client.follow(session) as stream:
        whole = [event async for event in stream]
    assert [e.status for e in whole if e.type == "run_ended"] == ["paused", "done"]
    one_by_one, position = [], None
    for _ in whole:
        async with client.follow(session, position) as stream:
            one_by_one.append(await anext(aiter(stream)))
        position = stream.position
    assert one_by_one == whole
    with pytest.raises(ConfigError, match="no position"):
        async with client.follow(session, position + 1) as stream:
            await anext(aiter(stream))


async def test_a_tools_latest_progress_reaches_the_stream(durable):
    seen = asyncio.Event()

    async def work(ctx: Context) -> None:
        ctx.progress({"done": 3})
        await seen.wait()

    client = await durable([call("work"), "Done."], tools=[work])
    async with client.stream("go") as stream:
        told = [(e.value, seen.set()) async for e in stream if e.type == "tool_progress"]
    assert told == [({"done": 3}, None)]


async def test_a_slow_model_is_not_asked_about_again_and_again(durable, monkeypatch):
    asked, query, gate = [], remote.Mirror.catch_up, asyncio.Event()
    monkeypatch.setattr(
        remote.Mirror, "catch_up", lambda *a, **k: asked.append(1) or query(*a, **k)
    )
    model = ScriptedModel([Reply("Done.", hold=gate)])
    async with (await durable(model)).stream("go") as stream:
        await until(lambda: model.requests)
        before = len(asked)
        await asyncio.sleep(2)  # eight polls
        assert len(asked) - before <= 2
        gate.set()
        [event async for event in stream]


class Slot(pydantic.BaseModel):
    day: datetime.date


class Renamed(pydantic.BaseModel):
    seats: int = pydantic.Field(0, serialization_alias="seatCount")


class Doubled(pydantic.BaseModel):
    seats: Annotated[int, pydantic.AfterValidator(lambda seats: 2 * seats)]


ANSWERS = {
    "model": Slot(day="2030-01-02"),
    "renamed field": Renamed(seats=4),
    "media": Media.from_bytes(b"%PDF-1", "application/pdf"),
    "large": noise(3_000_000),
}


async def test_an_answer_that_json_would_change_is_refused(durable):
    @tool(external=True)
    def ask() -> list[Doubled]: ...

    client = await durable([call("ask"), "Done."], tools=[ask])
    paused = await client.run("go")
    with pytest.raises(PauseError, match="a Doubled does not survive"):
        await client.resume(paused, {paused.pending[0].id: Answer([Doubled(seats=1)])})
    done = await client.resume(paused, {paused.pending[0].id: Answer([{"seats": 1}])})
    assert results(done.messages)[0].value == [{"seats": 2}]


def test_an_edit_that_json_would_mask_is_refused():
    with pytest.raises(PauseError, match="stored masked"):
        to_sent({"call_1": Approve(password=pydantic.SecretStr("b"))})


@pytest.mark.parametrize("value", ANSWERS.values(), ids=ANSWERS)
async def test_an_answer_arrives_as_in_one_process(durable, value):
    @tool(external=True)
    def ask() -> type(value): ...

    answered = []
    script = [call("ask"), "Done."]
    for agent in (Agent(ScriptedModel(script), tools=[ask]), await durable(script, tools=[ask])):
        paused = await agent.run("go")
        done = await agent.resume(paused, {paused.pending[0].id: Answer(value)})
        answered.append(results(done.messages))
    assert answered[0] == answered[1]


async def test_a_refused_start_is_raised_and_leaves_the_pause(durable, session):
    @tool(external=True)
    def ask() -> int: ...

    client = await durable([call("ask")], tools=[ask])
    [asked] = (await client.run("go", session=session)).pending
    for wrong in ("many", object()):
        with pytest.raises(PauseError):
            await client.start_resume(session, {asked.id: Answer(wrong)})
    async with client.follow(session) as stream:
        [event async for event in stream]
    assert stream.result.pending == [asked]


async def test_a_cancel_returns_once_the_run_has_stopped(durable, session):
    gate = Gate()
    client = await durable([call("write")], tools=[gate.tool])
    await client.start("go", session=session)
    await until(gate.entered.is_set)
    await client.cancel(session)
    assert (await client.read(session)).status == "cancelled"


async def test_a_worker_with_the_wrong_deps_asks_no_model(temporal, session):
    agent = Agent(model := ScriptedModel([]), name=session, deps_type=int)
    async with worker(temporal, agent, deps="seven"):
        with pytest.raises(ConfigError, match="deps= of the type int"):
            await Client(temporal, agent).run("go")
    assert not model.requests


@pytest.fixture
async def queued(durable, session, monkeypatch):
    """Starts a run whose write waits on its worker for a key that another session holds."""
    gate, written, asked, acquire = asyncio.Event(), [], [], LocalExecutor.acquire
    monkeypatch.setattr(
        LocalExecutor, "acquire", lambda self, job: asked.append(job) or acquire(self, job)
    )

    async def write(text: str) -> None:
        written.append(text)
        await gate.wait()

    def model(request):
        return "Done." if request.turns else call("write", text=request.last_user)

    async def start(approved=False):
        keyed = tool(write, resource_key=lambda: session, approval=lambda text: text == "approved")
        client = await durable(model, tools=[keyed])
        await client.start("first")
        await until(lambda: written)
        if approved:
            paused = await client.run("approved", session=session)
            await client.start_resume(paused, approve_all(paused))
        else:
            await client.start("second", session=session)
        await until(lambda: len(asked) == 2)
        return client, gate, written

    yield start
    gate.set()


@pytest.mark.parametrize(("approved", "outcome"), [(False, "skipped"), (True, "ok")])
async def test_a_message_stops_a_write_that_waits_for_a_key_unless_it_was_approved(
    queued, session, approved, outcome
):
    client, gate, written = await queued(approved=approved)
    await client.send(session, "Stop!")
    gate.set()
    async with client.follow(session) as stream:
        [event async for event in stream]
    assert (outcomes(stream.result.messages), len(written)) == ([outcome], 1 + approved)


async def test_a_write_that_is_cancelled_as_it_waits_is_known_not_to_have_run(
    queued, session, monkeypatch
):
    monkeypatch.setattr(effects, "_STOP_SECONDS", 30)
    client, gate, written = await queued()
    await client.cancel(session)
    gate.set()
    assert (outcomes((await client.read(session)).messages), written) == (["cancelled"], ["first"])


async def test_a_worker_that_has_not_heard_that_a_waiting_write_is_over_does_not_start_it(
    queued, session, monkeypatch
):
    monkeypatch.setattr(effects, "_STOP_SECONDS", 0.01)
    monkeypatch.setattr(activities, "HEARTBEAT_SECONDS", 9)
    client, gate, written = await queued()
    await client.cancel(session)
    gate.set()
    await client.run("third")
    assert written == ["first", "third"]
