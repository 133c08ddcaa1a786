"""A long session is opened from a snapshot, and behaves as if it had been read whole."""

import asyncio
from contextlib import suppress
from dataclasses import replace

import pytest

from agentloop import Agent, MaxStepsError, MemoryStore, Text, ToolError, tool
from agentloop.core.answers import history
from agentloop.stores.sessions import open_log, read_log, save_snapshot
from agentloop.testing import Call, ScriptedModel, call, replay_async
from tests.histories import outcomes, results


class FiveMethods:
    """A store as 0.1.0's manual describes it."""

    def __init__(self):
        inner = MemoryStore()
        for name in ("lock", "read", "write", "sessions", "delete"):
            setattr(self, name, getattr(inner, name))


class Counting(MemoryStore):
    lines_read = 0

    async def read(self, session):
        return await self.read_range(session, 0, None)

    async def read_range(self, session, start, stop):
        lines = await super().read_range(session, start, stop)
        self.lines_read += len(lines)
        return lines


def look(number: int) -> str:
    return f"fact {number} " + "filler " * 100


def lose() -> None:
    raise ToolError("Lost.") from TimeoutError()


def clerk(store, first_id=""):
    """Looks up the number that it is given, or makes the call that it is told to."""

    def script(request):
        if not request.tools:
            return "A summary."
        if request.messages[-1].role != "user":
            return "Done."
        name, _, argument = request.messages[-1].text.partition(" ")
        if name == "look":
            return Call("look", f'{{"number": {argument}}}', first_id if argument == "0" else "")
        return call(name, call_id=argument) if argument else call(name)

    model = ScriptedModel(script, window=3000)
    return Agent(model, tools=[tool(look, read_only=True), lose], store=store)


async def converse(agent, runs):
    for number in range(runs):
        result = await agent.run(f"look {number}", session="s")
    return result


async def test_a_run_reads_only_the_tail_and_still_reaches_the_first_result():
    agent = clerk(store := Counting(), "first")
    await converse(agent, 150)
    store.lines_read = 0
    result = await agent.run("look 150", session="s")
    assert store.lines_read < 50
    assert "fact 0 " not in repr([getattr(m, "replaces", m) for m in result.messages])
    found = await agent.run("read_result first", session="s")
    assert results(found.messages)[-1].text.startswith("fact 0 filler")
    assert (await replay_async(agent, "s")).runs == 152


async def test_a_snapshot_gives_the_state_that_the_whole_log_gives():
    agent = clerk(store := MemoryStore())
    await agent.run("lose", session="s")
    await converse(agent, 120)
    short, whole = await open_log(store, "s"), await read_log(store, "s")
    assert short.first > 500 and short.position == whole.position
    assert [m.text for m in history(short)] == [m.text for m in history(whole)]
    for name in ("call_ids", "forgotten_ids", "unknown_writes", "configured", "window", "usages"):
        assert getattr(short.state, name) == getattr(whole.state, name), name
    assert len(short.state.call_ids) < 40


async def test_an_unknown_write_is_remembered_past_snapshots_and_in_the_history():
    agent = clerk(MemoryStore())
    assert outcomes((await agent.run("lose", session="s")).messages) == ["unknown"]
    messages = (await converse(agent, 120)).messages
    assert (await agent.run("lose", session="s")).pending[0].repeat
    assert (await clerk(None).run("lose", history=messages)).pending[0].repeat


async def test_a_store_with_only_the_five_methods_keeps_working():
    agent = clerk(FiveMethods(), "first")
    await converse(agent, 60)
    found = await agent.run("read_result first", session="s")
    assert results(found.messages)[-1].content[0] == Text(look(0))


class Slow(MemoryStore):
    async def write(self, *arguments):
        await asyncio.sleep(0.001)
        await super().write(*arguments)


@pytest.mark.parametrize("streamed", [False, True])
async def test_a_cancel_that_is_repeated_at_every_tick_still_closes_the_session(streamed):
    running = asyncio.Event()

    async def hang() -> None:
        running.set()
        await asyncio.Event().wait()

    async def read():
        async with agent.stream("go", session="s") as events:
            async for _ in events:
                pass

    agent = Agent(ScriptedModel([call("hang"), "ok"]), tools=[hang], store=(store := Slow()))
    task = asyncio.create_task(read() if streamed else agent.run("go", session="s"))
    await running.wait()
    while task.cancel():
        await asyncio.sleep(0)
    with suppress(asyncio.CancelledError):
        await task
    assert (await read_log(store, "s")).state.status == "cancelled"
    assert outcomes((await agent.resume("s")).messages) == ["unknown"]


class Encoded:
    """Changes lines on their way, as a store that encrypts them does."""

    async def read(self, session):
        return [bytes.fromhex(line).decode() for line in await self.plain.read(session)]

    async def write(self, session, start, lines, durable):
        await self.plain.write(session, start, [line.encode().hex() for line in lines], durable)


class EncodedSubclass(Encoded, MemoryStore):
    @property
    def plain(self):
        return super(Encoded, self)


class EncodedWrapper(Encoded):
    def __init__(self):
        self.plain = MemoryStore()

    def __getattr__(self, name):
        return getattr(self.plain, name)


@pytest.mark.parametrize("kind", [EncodedSubclass, EncodedWrapper])
async def test_snapshots_never_go_around_a_stores_own_read_and_write(kind):
    assert (await converse(clerk(store := kind()), 20)).output == "Done."
    assert await store.read_snapshot("s") is None


async def test_a_store_with_some_of_the_optional_methods_is_read_whole():
    class Partial(FiveMethods):
        async def read_snapshot(self, session):
            return None

    assert (await converse(clerk(Partial()), 20)).output == "Done."


@pytest.mark.parametrize("text", ["{", "", "null", '{"position": 1}', '{"format": 99}'])
async def test_a_damaged_snapshot_is_passed_over_and_replaced(text):
    await converse(agent := clerk(store := MemoryStore()), 20)
    expected = history(await read_log(store, "s"))
    await store.write_snapshot("s", len(await store.read("s")) - 1, text)
    assert history(await open_log(store, "s")) == expected
    await agent.run("look 20", session="s")
    assert (await open_log(store, "s")).first > 0


async def test_a_crash_just_after_a_snapshot_leaves_the_last_run_as_it_ended():
    await converse(agent := clerk(store := MemoryStore()), 10)
    await save_snapshot(await read_log(store, "s"))
    agent.model.requests.clear()
    assert (await agent.resume("s")).output == "Done."
    assert agent.model.requests == []


async def test_a_result_that_came_in_a_summarised_history_is_still_reached():
    given = (await converse(clerk(FiveMethods(), "first"), 60)).messages
    agent = clerk(MemoryStore())
    await agent.run("look 1", history=given, session="s")
    for number in range(2, 40):
        await agent.run(f"look {number}", session="s")
    found = await agent.run("read_result first", session="s")
    assert results(found.messages)[-1].text.startswith("fact 0 filler")


async def test_a_run_that_is_resumed_across_a_snapshot_keeps_its_usage():
    await converse(agent := clerk(store := MemoryStore()), 10)
    with pytest.raises(MaxStepsError):
        await replace(agent, max_steps=1).run("look 10", session="s")
    await save_snapshot(await read_log(store, "s"))  # and the run that it was for never began
    result = await agent.resume("s")
    assert (await agent.resume("s")).usage == result.usage
