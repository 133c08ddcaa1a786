"""Messages, cancels, answers and approvals at random points, and a crash after every entry."""

import asyncio
import random
from collections import Counter
from contextlib import suppress
from dataclasses import replace

import pytest

from agentloop import Agent, Answer, Approve, MemoryStore, NoRunError, ToolError, handoff, tool
from agentloop.code import code_tool
from agentloop.events import Decided, Received, TextDelta, ToolStarted
from agentloop.stores.sessions import read_log
from agentloop.testing import Reply, ScriptedModel, call, replay_async
from agentloop.timeline import Timeline
from tests.histories import assert_valid


class World:
    """A desk of two agents, a sub-agent and scripts. Each call has a number that no other has."""

    def __init__(self, seed, first_number=0):
        self.random, self.store = random.Random(seed), MemoryStore()
        self.numbers = iter(range(first_number, first_number + 10**5))
        self.written, self.approved, self.sent, self.cut_short = [], set(), [], []
        self.model, self.busy_steps = ScriptedModel(self.reply), 8

        async def work(n: int) -> int:
            self.written.append(n)
            await self.dawdle()
            return n

        async def pay(n: int) -> int:
            return await work(n) if n in self.approved else self.written.extend([n, n])

        async def look(n: int) -> None:
            await self.dawdle()

        def ask(n: int) -> int: ...

        keyed = {"resource_key": lambda n: str(n % 3)}
        plain = [
            tool(work, **keyed),
            tool(pay, approval=True, **keyed),
            tool(look, read_only=True, **keyed),
            tool(ask, external=True, **keyed),
        ]
        tools = [*plain, code_tool(plain), Agent(name="clerk", tools=plain, max_steps=2).as_tool()]
        billing = Agent(name="billing", tools=[*tools, handoff("triage", description="Back.")])
        tools = [*tools, billing.as_handoff()]
        self.agent = Agent(self.model, name="triage", tools=tools, store=self.store, max_steps=500)

    async def dawdle(self):
        for _ in range(self.random.randrange(8)):
            await asyncio.sleep(0)

    def reply(self, request):
        self.busy_steps -= 1
        text = "".join(f"{next(self.numbers):15} " for _ in range(3))  # no chunk is like another
        if self.busy_steps < 0 or self.random.random() < 0.2:
            return Reply(text, chunk_delay=1e-9)
        names = [each.name for each in request.tools if each.name != "read_result"]
        chosen = self.random.choices(names, k=self.random.randint(1, 3))
        return Reply(text, list(map(self.call, chosen)), chunk_delay=1e-9)

    def call(self, name):
        if name == "run_code":
            inner = self.random.choices(["work", "pay", "look", "ask"], k=2)
            return call(name, code="\n".join(f"await {f}(n={next(self.numbers)})" for f in inner))
        if name == "clerk":
            return call(name, prompt=f"Task {next(self.numbers)}.")
        return call(name) if name.startswith("transfer") else call(name, n=next(self.numbers))

    def decide(self, pending):
        decisions = {}
        for each in self.random.sample(pending, self.random.randint(bool(pending), len(pending))):
            if each.kind == "external":
                decision = self.random.choice([Answer(1), Answer(ToolError("No.")), False])
            else:
                decision = self.random.choice([True, False, Approve(n=next(self.numbers))])
                if decision:
                    self.approved.add((each if decision is True else decision).arguments["n"])
            decisions[each.id] = decision
        return decisions

    def send(self, stream):
        with suppress(NoRunError):
            stream.send(text := f"Message {next(self.numbers)}.")
            self.sent.append(text)

    async def watch(self, stream, chance):
        threads = []
        async with stream:
            async for event in stream:
                if self.random.random() < chance:
                    match self.random.randrange(3):
                        case 0:
                            self.send(stream)
                        case 1:
                            threads.append(
                                asyncio.create_task(asyncio.to_thread(self.send, stream))
                            )
                        case 2:
                            if isinstance(event, TextDelta) and not event.parent:
                                self.cut_short.append(event.text)
                            break
        await asyncio.gather(*threads)
        assert_valid(stream.messages)

    async def finish(self, chance):
        while (session := await self.agent.read("s")).status != "done":
            await self.watch(self.agent.resume_stream("s", self.decide(session.pending)), chance)
            chance *= 0.9
        assert_valid(session.messages)
        assert max(Counter(self.written).values(), default=1) == 1, "twice, or not as approved"
        asked = self.model.requests[-1].messages if self.model.requests else session.messages[:-1]
        said = [message.text for message in asked]
        assert sorted(text for text in said if text.startswith("Message")) == sorted(self.sent)
        return (await read_log(self.store, "s")).entries

    async def converse(self):
        await self.watch(self.agent.stream("Go.", session="s"), 0.08)
        return await self.finish(0.08)


def assert_no_write_passes_a_message(entries):
    waiting, cleared = False, set()
    for entry in entries:
        if isinstance(entry, Received):
            waiting = True
        elif entry.type == "delivered":
            waiting = False
        elif isinstance(entry, Decided) and not waiting:
            cleared.add((*entry.parent, entry.call_id))
        elif isinstance(entry, ToolStarted) and not entry.read_only:
            assert not waiting or (*entry.parent, entry.call.id) in cleared
            cleared.add((*entry.parent, entry.call.id))


@pytest.mark.parametrize("seed", range(40))
async def test_nothing_is_lost_repeated_or_unapproved_and_the_session_replays(seed, spans):
    world = World(seed)
    entries = await world.converse()
    assert_no_write_passes_a_message(entries)
    history = "".join(message.text for message in (await world.agent.read("s")).messages)
    assert all(text in history for text in world.cut_short)
    shown = [row.text for row in Timeline.of(entries).rows]
    assert all(text in shown for text in world.sent)
    assert spans.tree()
    written = list(world.written)
    assert (await replay_async(world.agent, "s")).output == entries[-2].message.text
    assert world.written == written


async def crashes(seed):
    """What a new process finds after each entry of one conversation."""
    world = World(seed)
    entries, lines = await world.converse(), await world.store.read("s")
    for length in range(1, len(lines)):
        kept, after = entries[:length], World(length, first_number=10**5)
        await after.store.write("s", 0, lines[:length], False)
        after.busy_steps, after.approved = 0, set(world.approved)
        after.sent = [entry.message.text for entry in kept if isinstance(entry, Received)]
        started = [e.call for e in kept if isinstance(e, ToolStarted)]
        after.written = [each.arguments["n"] for each in started if each.name in ("work", "pay")]
        assert Timeline.of(kept).rows
        yield after


@pytest.mark.parametrize("seed", range(3))
async def test_a_crash_after_any_entry_loses_and_repeats_nothing(seed):
    async for after in crashes(seed):
        assert_no_write_passes_a_message(await after.finish(0))
        await replay_async(after.agent, "s")


@pytest.mark.in_process
async def test_every_wire_goes_on_from_a_crash_after_any_entry(runtime):
    await runtime.agent(["Done."] * 1000)
    async for after in crashes(1):
        after.agent = replace(after.agent, model=runtime.model, mode=runtime.mode)
        asked = len(runtime.provider.requests)
        assert_no_write_passes_a_message(await after.finish(0))
        if len(runtime.provider.requests) > asked:
            assert all(text in runtime.sent for text in after.sent)
