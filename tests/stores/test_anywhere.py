"""`start`, `follow`, `send` and `cancel`, in the run's own process and from another."""

import asyncio
import sys
from contextlib import asynccontextmanager, suppress

import pytest

from agentloop import (
    Agent,
    ConfigError,
    MaxStepsError,
    MemoryStore,
    NoRunError,
    NoSessionError,
    PauseError,
    RunCancelledError,
    SessionBusyError,
    SqliteStore,
    tool,
)
from agentloop.events import Entry, Received, RunEnded, TextDelta, ToolStarted
from agentloop.runtime import live, tail
from agentloop.testing import ScriptedModel, call
from tests.stores.server import postgres  # noqa: F401
from tests.stores.test_conformance import FiveMethods


@pytest.fixture(params=["five methods", "memory", "sqlite", "postgres"])
def store(request, tmp_path):
    if request.param == "postgres":
        return request.getfixturevalue("postgres").new_schema()
    return {"five methods": FiveMethods(), "memory": MemoryStore()}.get(
        request.param, str(tmp_path / "s.db")
    )


@pytest.fixture(params=["here", "elsewhere"])
def place(request, monkeypatch):
    """From "elsewhere", a run can be reached only through its store."""
    monkeypatch.setattr(live, "POLL_SECONDS", 0.005)
    if request.param == "elsewhere":
        monkeypatch.setattr(tail, "live_runs", {})
    return request.param


class Desk:
    """An agent that waits in a read until `go` is set, and answers with what the user said."""

    def __init__(self, store, then=(), **options):
        self.waiting, self.go, self.refunds = asyncio.Event(), asyncio.Event(), []

        @tool(read_only=True)
        async def wait() -> str:
            self.waiting.set()
            await self.go.wait()
            return "ok"

        @tool(approval=True)
        def refund() -> None:
            self.refunds.append(1)

        def script(request):
            steps = [call("wait"), *then]
            said = " ".join(each.text for each in request.messages if each.role == "user")
            return steps[request.turns] if request.turns < len(steps) else said

        self.agent = Agent(ScriptedModel(script), tools=[wait, refund], store=store, **options)

    async def finish(self, session):
        self.go.set()
        return await self.agent.resume(session)

    async def start(self):
        session = await self.agent.start("one")
        await self.waiting.wait()
        return session


async def followed(agent, session, after=None):
    async with agent.follow(session, after) as events:
        return [event async for event in events], events


def stored(events):
    return [event for event in events if isinstance(event, Entry)]


def needs_mail(store, place):
    if isinstance(store, FiveMethods) and place == "elsewhere":
        pytest.skip("the store has no mailbox")


async def test_a_follower_that_reconnects_at_every_entry_sees_each_once(store, place):
    desk = Desk(store)
    session, seen, position = await desk.start(), [], None
    attached = asyncio.Event()

    async def follow_throughout():
        async with desk.agent.follow(session) as stream:
            return [attached.set() or event async for event in stream], stream

    whole = asyncio.create_task(follow_throughout())
    await attached.wait()  # once the run has ended, its deltas are gone
    while not (seen and isinstance(seen[-1], RunEnded)):
        async with desk.agent.follow(session, after=position) as events:
            seen.append(await anext(each async for each in events if stored([each])))
            position = events.position
        if isinstance(seen[-1], ToolStarted):
            desk.go.set()
    events, stream = await whole
    assert seen == stored(events)
    assert stream.result.output == "one"
    deltas = "".join(each.text for each in events if isinstance(each, TextDelta))
    assert any(each.type == "arguments_delta" for each in events) == (place == "here")
    assert deltas == ("one" if place == "here" else "")
    assert (await followed(desk.agent, session, position))[0] == []


async def test_the_next_run_can_start_as_soon_as_a_follower_sees_the_end(store, place):
    desk = Desk(store)
    desk.go.set()
    for prompt in "abc":
        await desk.agent.start(prompt, session="s")
        events, stream = await followed(desk.agent, "s")
        assert sum(isinstance(each, RunEnded) for each in events) == 1
    assert stream.result.output == "a b c"


async def test_start_raises_what_keeps_a_run_from_beginning(store):
    desk = Desk(store, [call("refund")])
    session = await desk.start()
    with pytest.raises(SessionBusyError):
        await desk.agent.start("two", session=session)
    desk.go.set()
    [pending] = (await followed(desk.agent, session))[1].result.pending
    with pytest.raises(PauseError):
        await desk.agent.start_resume(session, {"wrong": True})
    await desk.agent.start_resume(session, {pending.id: True})
    events, stream = await followed(desk.agent, session)
    assert [each.status for each in events if isinstance(each, RunEnded)] == ["paused", "done"]
    assert (stream.result.output, desk.refunds) == ("one", [1])


async def test_a_message_reaches_a_live_run(store, place):
    needs_mail(store, place)
    desk = Desk(store)
    session = await desk.start()
    await desk.agent.send(session, "two")
    assert (await desk.agent.read(session)).messages[-1].text == "two"
    desk.go.set()
    assert (await followed(desk.agent, session))[1].result.output == "one two"
    with pytest.raises(NoRunError):
        await desk.agent.send(session, "three")


async def test_a_paused_session_keeps_a_message_for_its_resume(store, place):
    desk = Desk(store, [call("refund")])
    desk.go.set()
    paused = await desk.agent.run("one")
    await desk.agent.send(paused.session, "two")
    await desk.agent.send(paused.session, "three")
    done = await desk.agent.resume(paused, {paused.pending[0].id: False})
    assert done.output == "one two three"


@pytest.mark.parametrize("then", [(), [call("refund")]], ids=["ends", "pauses"])
async def test_a_message_to_a_run_that_is_ending_is_kept_once_or_refused(store, place, then):
    needs_mail(store, place)
    for ticks in (0, 4, 8, 12, 16, 32):
        desk = Desk(store, then)
        session = await desk.start()
        desk.go.set()
        for _ in range(ticks):
            await asyncio.sleep(0)
        accepted = 0
        with suppress(NoRunError):
            await desk.agent.send(session, "two")
            accepted = 1
        events, stream = await followed(desk.agent, session)
        assert sum(isinstance(each, Received) for each in events) <= accepted
        messages = (await desk.agent.read(session)).messages
        assert [each.text for each in messages if each.role == "user"].count("two") == accepted
        if stream.result.status == "done":
            assert stream.result.output == ("one two" if accepted else "one")


async def test_a_cancelled_run_can_be_resumed_at_once(store, place):
    needs_mail(store, place)
    desk = Desk(store)
    running = asyncio.create_task(desk.agent.run("one", session="s"))
    await desk.waiting.wait()
    await desk.agent.cancel("s")
    events, _ = await followed(desk.agent, "s")
    assert events[-1].status == "cancelled"
    assert (await desk.agent.resume("s")).output == "one"
    await desk.agent.cancel("s")
    with pytest.raises(RunCancelledError):
        await running


async def test_a_failed_run_raises_in_its_followers_and_is_logged(store, place, caplog):
    desk = Desk(store, max_steps=1)
    session = await desk.start()
    desk.go.set()
    with pytest.raises(MaxStepsError):
        await followed(desk.agent, session)
    await asyncio.sleep(0.01)
    assert "MaxStepsError" in caplog.text


async def test_a_fork_is_not_taken_for_a_crash(tmp_path):
    agent = Agent(ScriptedModel(["ok"]), store=tmp_path / "s.db")
    await agent.run("hi", session="s")
    await agent.fork("s", "empty", before_run=1)
    await agent.fork("s", "whole")
    assert [each.status for each in await agent.spec.store.list_sessions()] == ["done"] * 3


async def test_what_cannot_be_followed_or_reached_says_so(monkeypatch):
    desk = Desk(FiveMethods())
    with pytest.raises(NoSessionError):
        await followed(desk.agent, "none")
    session = await desk.start()
    for after in (-1, "3", 99):
        with pytest.raises(ConfigError, match="position"):
            await followed(desk.agent, session, after)
    with monkeypatch.context() as patch:
        patch.setattr(tail, "live_runs", {})
        with pytest.raises(ConfigError, match="another process"):
            await desk.agent.send(session, "two")
    await desk.agent.cancel(session)
    with pytest.raises(ConfigError, match="store"):
        await Desk(None).start()


async def test_a_follower_that_falls_behind_gets_no_reply_with_a_gap(monkeypatch):
    monkeypatch.setattr(live, "_UNSTORED_KEPT", 3)
    desk = Desk(MemoryStore(), ["many words " * 50])
    session = await desk.start()
    async with desk.agent.follow(session) as slow:
        desk.go.set()
        await followed(desk.agent, session)
        events = [event async for event in slow]
    assert events == stored(events)
    assert slow.result.output.strip() == ("many words " * 50).strip()


WORKER = """
import asyncio, sys
from agentloop import Agent, PostgresStore, tool
from agentloop.testing import ScriptedModel, call

@tool(resource_key=lambda key: key, timeout=float(sys.argv[3]))
def hold(key: str) -> None:
    print("holding", flush=True)
    sys.stdin.readline()

async def main(store):
    store = PostgresStore(store, lease=1.5) if "://" in store else store
    model = ScriptedModel(lambda r: "ok" if r.turns else call("hold", key=sys.argv[2]))
    result = await Agent(model, tools=[hold], store=store).run("one", session="s")
    print(result.output, flush=True)
    await asyncio.sleep(60)

asyncio.run(main(sys.argv[1]))
"""


@asynccontextmanager
async def worker(store, key="a/b", timeout=60, script=WORKER):
    """Another process, in a write on `key` until it is given a line."""
    if not isinstance(store, str):
        pytest.skip("the store lives in one process")
    pipes = {"stdin": asyncio.subprocess.PIPE, "stdout": asyncio.subprocess.PIPE}
    arguments = sys.executable, "-c", script, store, key, str(timeout)
    process = await asyncio.create_subprocess_exec(*arguments, **pipes)
    try:
        assert await process.stdout.readline() == b"holding\n"
        yield process
    finally:
        with suppress(ProcessLookupError):
            process.kill()
        await process.wait()


async def test_a_message_outlives_its_worker_whose_session_is_found_and_resumed(store):
    desk = Desk(store)
    desk.go.set()
    async with worker(store) as process:
        await desk.agent.send("s", "two")
        listed = desk.agent.spec.store.list_sessions
        assert await listed(status="crashed") == []
        following = asyncio.create_task(followed(desk.agent, "s"))
        process.kill()
        with pytest.raises(NoRunError, match="lost its process"):
            await following
    [crashed] = await listed(status="crashed")
    with pytest.raises(NoRunError):
        await desk.agent.send("s", "three")
    assert (await desk.agent.resume(crashed.name)).output == "one two"


async def test_a_run_in_another_process_is_cancelled(store):
    agent = Agent(ScriptedModel([]), store=store)
    async with worker(store):
        await agent.cancel("s")
        assert (await agent.read("s")).status == "cancelled"


@pytest.mark.parametrize("then", ["goes on", "ends"])
async def test_a_message_to_a_worker_that_only_seemed_dead_arrives_once(monkeypatch, then):
    """It is silent for longer than its lease, and wakes before anybody takes its session."""
    monkeypatch.setattr(tail, "live_runs", {})
    mail = []

    class Frozen(MemoryStore):
        async def read_mail(self, sessions):
            return []

        async def describe(self, sessions):
            found = await super().describe(sessions)
            return [each._replace(status="crashed") for each in found] if len(mail) == 1 else found

        async def post(self, session, name, text):
            mail.append((name, text))
            if len(mail) > 1:
                running.deliver(*mail[-1 if text else -2])
                await asyncio.sleep(0)
                await running.log.save()
                if then == "ends":
                    desk.go.set()
                    await followed(desk.agent, session)

    desk = Desk(Frozen())
    session = await desk.start()
    [running] = [each for each in live.live_runs.values() if each.journal.session == session]
    await desk.agent.send(session, "two")
    desk.go.set()
    assert (await followed(desk.agent, session))[1].result.output == "one two"


async def test_a_resume_waits_for_a_send_to_the_paused_session():
    writing, refused = asyncio.Event(), asyncio.Event()

    class Slow(MemoryStore):
        async def write(self, session, start, lines, durable):
            if len(lines) == 1 and '"received"' in lines[0]:
                writing.set()
                await refused.wait()
            await super().write(session, start, lines, durable)

        def lock(self, session):
            if writing.is_set():
                refused.set()
            return super().lock(session)

    desk = Desk(Slow(), [call("refund")])
    desk.go.set()
    paused = await desk.agent.run("one")
    sending = asyncio.create_task(desk.agent.send(paused.session, "two"))
    await writing.wait()
    assert (await desk.agent.resume(paused, {paused.pending[0].id: False})).output == "one two"
    await sending


def test_a_started_run_that_ends_with_its_event_loop_is_left_for_another_worker(caplog):
    desk = Desk(MemoryStore())
    session = asyncio.run(desk.start())
    assert f"{session!r} has stopped, as the event loop" in caplog.text
    [listed] = asyncio.run(desk.agent.spec.store.list_sessions())
    assert listed.status == "crashed"
    assert asyncio.run(Desk(desk.agent.spec.store).finish(session)).output == "one"


async def test_a_misspelt_status_is_not_an_empty_list(tmp_path):
    for store in (MemoryStore(), SqliteStore(tmp_path / "s.db")):
        with pytest.raises(ConfigError, match="crashed"):
            await store.list_sessions(status="dead")
