import asyncio
import subprocess
import sys

import pytest

from agentloop import Agent, Context, MemoryStore, SessionBusyError, tool
from agentloop.testing import ScriptedModel, call
from tests.histories import approve_all, assert_valid, outcomes, results, until


def shop(store, effects):
    """An agent with each kind of tool. `effects` gets what ran, and how much was stored by then."""

    async def act(ctx: Context, what: str) -> str:
        effects.append((what, ctx.idempotency_key, len(await store.read("s"))))
        await asyncio.sleep(0)
        return what

    tools = [
        tool(act, name="read", read_only=True),
        tool(act, name="write", resource_key=lambda what: what),
        tool(act, name="upsert", idempotent=True),
        tool(act, name="refund", approval=True),
    ]
    inner = [[call("write", what="inner write"), call("refund", what="inner refund")], "helped"]
    helper = Agent(ScriptedModel(lambda request: inner[request.turns]), tools=tools, name="helper")
    script = [
        [call("read", what="read 1"), call("write", what="write 1"), call("write", what="write 2")],
        [call("upsert", what="upsert"), call("refund", what="refund"), call("read", what="read 2")],
        call("helper", prompt="Help."),
        "done",
    ]
    model = ScriptedModel(lambda request: script[request.turns])
    return Agent(model, tools=[*tools, helper.as_tool()], store=store)


async def to_the_end(agent, result):
    while result.status == "paused":
        result = await agent.resume("s", approve_all(result))
    return result


async def test_a_run_stopped_after_any_entry_resumes_without_repeating_or_losing_anything():
    store, effects = MemoryStore(), []
    agent = shop(store, effects)
    await to_the_end(agent, await agent.run("go", session="s"))
    lines = await store.read("s")
    assert len(effects) == 8

    for stored in range(1, len(lines) + 1):
        survivor, again = MemoryStore(), []
        await survivor.write("s", 0, lines[:stored], durable=False)
        agent = shop(survivor, again)
        result = await to_the_end(agent, await agent.resume("s"))

        assert result.output == "done"
        assert_valid(result.messages)
        before = {what: key for what, key, known in effects if known <= stored}
        for what, key, _ in again:
            if what in before:
                assert what.startswith("read") or (what, key) == ("upsert", before[what])
        finished = [line for line in lines[:stored] if '"tool_finished"' in line]
        for what in before:
            if any(f'"text":"{what}"' in line for line in finished):
                assert what not in [name for name, _, _ in again]
                assert "inner" in what or what in [each.text for each in results(result.messages)]


async def test_a_new_run_on_a_crashed_session_closes_the_open_turn():
    store = MemoryStore()
    await shop(store, []).run("go", session="s")
    lines = await store.read("s")
    crash = next(n for n, line in enumerate(lines) if "tool_started" in line and "write 1" in line)
    await (store := MemoryStore()).write("s", 0, lines[: crash + 1], durable=False)
    result = await Agent(ScriptedModel(["ok"]), store=store).run("Never mind.", session="s")
    assert outcomes(result.messages) == ["ok", "unknown", "cancelled"]


PROGRAM = """
import pathlib, sys, time
from agentloop import Agent, AgentError, tool
from agentloop.testing import ScriptedModel, call

folder, action = pathlib.Path(sys.argv[1]), sys.argv[2]

@tool(approval=action == "ask")
def pay():
    with open(folder / "ledger", "a") as ledger:
        ledger.write("paid\\n")
    time.sleep(60 if action == "hang" else 0)

model = ScriptedModel(lambda request: "done" if request.turns else call("pay"))
agent = Agent(model, tools=[pay], store=folder / "s.db")
if action != "approve":
    agent.run_sync("go", session="s")
    sys.exit()
print("ready", flush=True)
input()
try:
    print(agent.resume_sync("s", {"call_1_1": True}).output)
except AgentError as error:
    print(type(error).__name__)
"""


def start(folder, action):
    command = [sys.executable, "-c", PROGRAM, folder, action]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


async def test_a_killed_process_frees_its_session_and_its_write_is_not_repeated(tmp_path):
    pay = tool(lambda: pytest.fail("repeated"), name="pay")
    agent = Agent(ScriptedModel(["done"]), tools=[pay], store=tmp_path / "s.db")
    with start(tmp_path, "hang") as process:
        try:
            await until((tmp_path / "ledger").exists)
            with pytest.raises(SessionBusyError):
                await agent.resume("s")
        finally:
            process.kill()
    assert outcomes((await agent.resume("s")).messages) == ["unknown"]


def test_two_processes_that_resume_one_approval_run_it_once(tmp_path):
    start(tmp_path, "ask").communicate()
    with start(tmp_path, "approve") as first, start(tmp_path, "approve") as second:
        assert [each.stdout.readline() for each in (first, second)] == ["ready\n"] * 2
        for each in (first, second):
            each.stdin.write("\n")
            each.stdin.flush()
        ends = sorted(each.stdout.read().strip() for each in (first, second))
    assert ends in (["PauseError", "done"], ["SessionBusyError", "done"])
    assert (tmp_path / "ledger").read_text() == "paid\n"
