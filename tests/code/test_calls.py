import asyncio
import json
import subprocess
import sys

import pytest

from agentloop import Agent, Approve, Context, tool
from agentloop.code import code_tool
from agentloop.testing import ScriptedModel, call, cassette, replay


@pytest.fixture
def done():
    return []


@pytest.fixture
def tools(done):
    async def note(text: str):
        done.append(text)

    @tool(approval=True, resource_key=lambda text: text)
    async def refund(text: str):
        done.append(f"refund {text}")

    return [note, refund]


def agent_for(code, tools, **options):
    def script(request):
        return request.results[-1] if request.turns else call("run_code", code=code)

    return Agent(ScriptedModel(script), tools=[code_tool(tools)], **options)


async def approve(agent, paused, decision=True):
    return await agent.resume(paused, {each.id: decision for each in paused.pending})


async def test_a_resume_repeats_nothing_that_finished(tools, done):
    code = "print('hi')\nawait note('a')\nawait refund('1')\nawait note('b')\nawait refund('2')"
    agent = agent_for(code, tools)
    first = await agent.run("Go.")
    assert [(each.name, each.arguments) for each in first.pending] == [("refund", {"text": "1"})]
    second = await approve(agent, first)
    assert done == ["a", "refund 1", "b"]
    assert (await approve(agent, second)).output == "Printed:\nhi"
    assert done == ["a", "refund 1", "b", "refund 2"]


async def test_gathered_approvals_are_asked_together_and_decided_one_by_one(tools, done):
    code = """
import asyncio
async def attempt(text):
    try:
        await refund(text)
    except ToolError as error:
        return str(error)
await asyncio.gather(*[attempt(text) for text in 'abc'])
"""
    agent = agent_for(code, tools)
    paused = await agent.run("Go.")
    a, b, c = paused.pending
    paused = await agent.resume(paused, {b.id: True, c.id: "Too much."})
    assert paused.pending == [a] and done == ["refund b"]
    assert "Too much." in (await approve(agent, paused)).output
    assert done == ["refund b", "refund a"]


async def test_the_clock_and_randomness_are_the_same_on_a_resume(tools, done):
    code = """
import datetime, random, time
random.seed()
text = f"{datetime.datetime.now()} {time.time()} {time.monotonic()} {random.random()}"
await note(text)
await refund(text)
"""
    agent = agent_for(code, tools)
    paused = await agent.run("Go.")
    await approve(agent, paused)
    assert done == [done[0], f"refund {done[0]}"]
    await agent.run("Go.")
    assert done[2].split()[-1] != done[0].split()[-1]


async def test_the_order_in_which_calls_finish_does_not_reach_the_script(tools, done):
    last_ended = asyncio.Event()

    @tool(read_only=True)
    async def look(text: str) -> str:
        if text == "a":
            await last_ended.wait()
            await asyncio.sleep(0.02)
        last_ended.set()
        return text

    code = """
import asyncio
async def work(text):
    await note(await look(text))
await asyncio.gather(work('a'), work('b'))
await refund('c')
"""
    agent = agent_for(code, [*tools, look])
    await approve(agent, await agent.run("Go."))
    assert done == ["a", "b", "refund c"]


async def test_a_resumed_script_that_makes_other_calls_is_stopped(tools, done, tmp_path):
    @tool(name="refund", approval=True)
    async def changed(account: str):
        done.append("changed")

    code, store = "await note('a')\nawait refund('1')\nawait note('b')", tmp_path / "s.db"
    paused = await agent_for(code, tools, store=store).run("Go.")
    result = await approve(agent_for(code, [tools[0], changed], store=store), paused)
    assert done == ["a"]
    assert "did not make the calls" in result.output and 'note({"text":"a"}): ok' in result.output


async def test_a_write_that_moves_to_another_place_is_not_repeated(done, tmp_path):
    @tool(approval=True, resource_key=lambda: "gate")
    async def gate(): ...

    @tool(resource_key=lambda: "gate")
    async def extra(): ...

    @tool(resource_key=lambda: "note")
    async def note():
        done.append("note")

    code = """
import asyncio
calls = [gate()]
try:
    calls.append(extra())
except NameError:
    pass
await asyncio.gather(*calls, note())
"""
    paused = await agent_for(code, [gate, extra, note], store=tmp_path / "s.db").run("Go.")
    result = await approve(agent_for(code, [gate, note], store=tmp_path / "s.db"), paused)
    assert done == ["note"] and "did not make the calls" in result.output


async def test_a_sub_agent_in_a_script_pauses_and_resumes_it(tools, done):
    steps = [call("note", text="inner"), call("refund", text="1"), "Refunded."]
    clerk = Agent(ScriptedModel(steps), tools=tools, name="clerk")
    agent = agent_for("await note('a')\nawait clerk('Refund.')", [tools[0], clerk.as_tool()])
    assert (await approve(agent, await agent.run("Go."))).output == "Refunded."
    assert done == ["a", "inner", "refund 1"]


async def test_a_cancel_stops_inner_calls_and_leaves_a_write_in_doubt():
    began, stopped = asyncio.Event(), asyncio.Event()

    async def send():
        began.set()
        try:
            await asyncio.Event().wait()
        finally:
            stopped.set()

    agent = agent_for("await send()", [send])
    async with agent.stream("Go.") as events:
        await began.wait()
    assert stopped.is_set() and events.messages[-1].outcome == "unknown"
    again = Agent(ScriptedModel([call("send")]), tools=[send])
    assert (await again.run("Again.", history=events.messages)).status == "paused"


def scripts(*codes):
    return [call("run_code", code=code) for code in codes]


async def test_two_scripts_in_a_turn_run_in_order_across_a_pause(tools, done):
    first = "await note('a')\nfor text in set('xyz'): await refund(text)"
    model = ScriptedModel([scripts(first, "await note('b')"), "OK"])
    agent = Agent(model, tools=[code_tool(tools)])
    result = await agent.run("Go.")
    for _ in "xyz":
        result = await approve(agent, result)
    assert result.output == "OK" and done == ["a", "refund x", "refund y", "refund z", "b"]


async def test_a_script_that_fails_skips_the_next_one_in_its_turn(tools, done):
    model = ScriptedModel([scripts("await note('a')\n1 / 0", "await note('b')"), "OK"])
    await Agent(model, tools=[code_tool(tools)]).run("Go.")
    assert done == ["a"] and "skipped" in model.requests[1].results[1]


CAUGHT = "try: await send()\nexcept ToolError: pass\n"


@pytest.mark.parametrize(
    "steps",
    [scripts(CAUGHT * 2), [scripts(CAUGHT, CAUGHT)], [*scripts(CAUGHT), call("send")]],
    ids=["same script", "same turn", "outside a script"],
)
async def test_a_write_in_doubt_needs_approval_wherever_it_is_repeated(steps, done):
    async def send():
        done.append("send")
        if len(done) == 1:
            raise ConnectionResetError

    agent = Agent(ScriptedModel([*steps, "OK"]), tools=[send, code_tool([send])])
    paused = await agent.run("Go.")
    assert [each.name for each in paused.pending] == done == ["send"]
    assert (await approve(agent, paused)).output == "OK" and len(done) == 2


async def test_a_write_in_doubt_keeps_its_key_in_a_later_script():
    keys = []

    @tool(idempotent=True, timeout=0.05)
    async def send(ctx: Context):
        keys.append(ctx.idempotency_key)
        if len(keys) == 1:
            await asyncio.Event().wait()

    await Agent(ScriptedModel([*scripts(CAUGHT, CAUGHT), "OK"]), tools=[code_tool([send])]).run(
        "Go."
    )
    assert keys == [keys[0]] * 2


async def test_inner_calls_are_spans_once_and_say_nothing_private(tools, spans):
    agent = agent_for("await note('hunter2')\nawait refund('hunter2')\nint('hunter2')", tools)
    await approve(agent, await agent.run("Go."))
    outer = [span.context.span_id for span in spans.named("execute_tool run_code")]
    assert spans.one("execute_tool note").parent.span_id == outer[0]
    assert spans.named("execute_tool refund")[-1].parent.span_id == outer[-1]
    assert "hunter2" not in "".join(span.to_json() for span in spans.all)


def test_a_paused_script_replays_from_its_cassette_and_its_session(tools, done, serve, tmp_path):
    serve([*scripts("await asyncio.gather(note('a'), refund('1'))"), "OK"])

    def talk(store):
        agent = Agent("openai-chat:x", tools=[code_tool(tools)], store=tmp_path / store)
        (asked,) = agent.run_sync("Go.", session="s").pending
        assert agent.resume_sync("s", {asked.id: True}).output == "OK"
        return agent

    with cassette(tmp_path / "c.yaml", record=True):
        talk("a.db")
    with cassette(tmp_path / "c.yaml"):
        agent = talk("b.db")
    assert replay(agent, "s").output == "OK" and done == ["a", "refund 1"] * 2


CRASH = '''
import os, sys
from agentloop import Agent
from agentloop.code import code_tool
from agentloop.testing import ScriptedModel, call

CODE = """
import random, time
await write([str(random.random()), str(time.time())], set("abcdefgh"))
try:
    await write(["crash"], set())
except ToolError as error:
    print(error)
"done"
"""

def write(words: list[str], letters: list[str]):
    with open("writes", "a") as file:
        print(words[0], file=file)
    if words == ["crash"]:
        os._exit(3)

model = ScriptedModel(lambda r: r.results[-1] if r.turns else call("run_code", code=CODE))
agent = Agent(model, tools=[code_tool([write])], store="s.db")
result = agent.resume_sync("s") if sys.argv[1:] else agent.run_sync("Go.", session="s")
print(__import__("json").dumps(result.output))
'''


def test_after_a_crash_another_process_repeats_no_write(tmp_path):
    def start(*arguments):
        command = [sys.executable, "-c", CRASH, *arguments]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    assert start().returncode == 3
    output = json.loads(start("resume").stdout)
    assert output.startswith("Value:\ndone") and "Outcome unknown" in output
    assert len((tmp_path / "writes").read_text().splitlines()) == 2


async def test_an_edited_call_gives_the_script_only_its_result(tools, done):
    @tool(approval=True)
    def book(seat: str) -> str:
        return f"ticket-{seat}"

    agent = agent_for("await note(await book('1A'))", [*tools, book])
    result = await approve(agent, await agent.run("Go."), Approve(seat="9C"))
    assert done == ["ticket-9C"]
    assert result.output.count('approved this instead: book({"seat":"9C"})') == 1
