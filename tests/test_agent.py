import asyncio
import contextvars
import json
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import FrozenInstanceError

import pytest

from agentloop import (
    Agent,
    AssistantMessage,
    ConfigError,
    Context,
    Media,
    MemoryStore,
    Text,
    ToolCall,
    ToolResult,
    events,
    tool,
)
from agentloop.testing import HttpError, Reply, ScriptedModel, Stall, call
from tests.histories import approve_all, assert_valid, outcomes, results, until


def calls_then_repeats(*calls):
    return ScriptedModel(lambda request: request.results[-1] if request.turns else list(calls))


@pytest.fixture
def provider(serve):
    return serve(lambda request: request.wire)


def test_the_environment_chooses_the_provider_when_each_run_starts(provider, monkeypatch):
    agent, history = Agent(), []
    for wire in ("anthropic", "openai", "openai-chat"):
        monkeypatch.setenv("AGENTLOOP_MODEL", f"{wire}:test")
        result = agent.run_sync("Who are you?", history=history)
        assert result.output == wire
        history = result.messages


def test_a_session_goes_on_under_another_provider(provider, tmp_path):
    for wire in ("anthropic", "openai"):
        Agent(f"{wire}:test", store=tmp_path / "s.db").run_sync("hi", session="s")
    assert provider.requests[-1].turns == 1


def test_run_sync_works_again_and_from_many_threads(provider):
    agent = Agent("openai-chat:test")
    with ThreadPoolExecutor(8) as threads:
        assert {r.output for r in threads.map(agent.run_sync, ["hi"] * 24)} == {"openai-chat"}


async def test_run_sync_works_in_a_running_loop_and_in_a_tool_and_carries_context():
    user = contextvars.ContextVar("user")
    user.set("ann")
    inner = Agent(calls_then_repeats(call("who")), tools=[tool(lambda: user.get(), name="who")])

    async def ask() -> str:
        return inner.run_sync("Who?").output

    assert Agent(calls_then_repeats(call("ask")), tools=[ask]).run_sync("go").output == "ann"


INTERRUPTED = """
import signal, time
from agentloop import Agent, MemoryStore
from agentloop.testing import ScriptedModel, call

signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits SIG_IGN

def work(seconds: int):
    if seconds:
        print("working", flush=True)
    time.sleep(seconds)

model = ScriptedModel([[call("work", seconds=0), call("work", seconds=600)], "done"])
agent = Agent(model, tools=[work], store=MemoryStore())
try:
    agent.run_sync("go", session="s")
except KeyboardInterrupt:
    print(*[message.outcome for message in agent.resume_sync("s").messages[2:4]])
"""


def test_ctrl_c_stops_run_sync_and_keeps_finished_results():
    command = [sys.executable, "-c", INTERRUPTED]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout.readline() == "working\n"
        process.send_signal(signal.SIGINT)
        assert process.communicate(timeout=60)[0] == "ok unknown\n"


async def test_cancelling_the_task_keeps_finished_results_and_leaves_no_task():
    started = []

    @tool(read_only=True)
    async def look(hang: bool) -> str:
        started.append(hang)
        await asyncio.sleep(600 * hang)
        return "seen"

    model = calls_then_repeats(call("look", hang=True), call("look", hang=False))
    agent, before = Agent(model, tools=[look], store=MemoryStore()), asyncio.all_tasks()
    task = asyncio.create_task(agent.run("go", session="s"))
    await until(lambda: len(started) == 2)
    await asyncio.sleep(0.01)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert asyncio.all_tasks() == before
    assert outcomes((await agent.resume("s")).messages) == ["cancelled", "ok"]


async def test_a_stream_gives_frozen_json_events_in_order_and_then_the_result():
    model = ScriptedModel([Reply(calls=[call("look")], reasoning="Hm."), "Seen."])
    agent = Agent(model, tools=[tool(lambda: 1, name="look")], instructions="Our secret rules.")
    async with agent.stream("go") as stream:
        seen = [event async for event in stream]
    assert " ".join(json.loads(event.to_json())["type"] for event in seen) == (
        "reasoning_delta arguments_delta replied tool_started tool_finished observed "
        "text_delta replied run_ended"
    )
    assert "secret" not in "".join(event.to_json() for event in seen)
    with pytest.raises(FrozenInstanceError):
        seen[0].text = ""
    assert stream.result.output == "Seen."
    assert stream.messages == stream.result.messages


async def test_a_stream_left_early_has_messages_but_no_result():
    async with Agent(ScriptedModel([Stall("Once upon")])).stream("go") as stream:
        async for event in stream:
            if isinstance(event, events.TextDelta):
                break
    assert [message.text for message in stream.messages][:2] == ["go", "Once upon"]
    with pytest.raises(ConfigError, match="no result"):
        stream.result  # noqa: B018


async def test_a_stream_raises_what_ends_its_run():
    with pytest.raises(Exception, match="Nope") as caught:
        async with Agent(ScriptedModel([HttpError(400, "Nope")])).stream("go") as stream:
            [event async for event in stream]
    assert [message.text for message in caught.value.messages] == ["go"]


async def test_instructions_are_worked_out_once_a_run_and_deps_reach_tools():
    asked = []

    def instructions(ctx: Context) -> str:
        asked.append(ctx.deps)
        return f"Serve {ctx.deps}."

    @tool(approval=True)
    def who(ctx: Context) -> str:
        return ctx.deps

    model = calls_then_repeats(call("who"))
    agent = Agent(model, tools=[who], instructions=instructions)
    paused = await agent.run("go", deps="ann")
    async with agent.resume_stream(paused, approve_all(paused), deps="ann again") as stream:
        [event async for event in stream]
    assert results(stream.result.messages)[0].text == "ann again"
    assert asked == ["ann"]
    assert [request.instructions for request in model.requests] == ["Serve ann."] * 2


async def test_a_prompt_may_hold_media():
    model, picture = ScriptedModel(["A cat."]), Media.from_bytes(b"png", "image/png")
    await Agent(model).run(["What is this?", picture])
    assert model.requests[0].messages[0].content[1] == picture


@pytest.mark.parametrize(
    ("attempt", "cause"),
    [
        (lambda: Agent().run_sync("hi"), "AGENTLOOP_MODEL"),
        (lambda: Agent("openai:x").run_sync(" "), "empty"),
        (lambda: Agent("openai:x").run_sync([{"role": "user"}]), "history="),
        (lambda: Agent("openai:x").run_sync("hi", history=[{"role": "user"}]), "parse_history"),
        (lambda: Agent("openai:x").run_sync("hi", session="s"), "needs a store"),
        (lambda: Agent("openai:x", settings={"tool_choice": "nope"}).run_sync("hi"), "tool_choice"),
        (lambda: Agent(settings={"top_k": 1}), "top_k"),
        (lambda: Agent(mode="chain"), "react"),
        (lambda: Agent(middleware=[print]), "model_middleware"),
        (lambda: Agent(max_steps=0), "max_steps"),
        (lambda: Agent(max_steps=None), "max_steps"),
        (lambda: Agent(budget={"tokens": "100"}), "number"),
        (lambda: Agent(store=MemoryStore), "a path or a Store"),
    ],
)
def test_a_mistake_gets_one_clear_sentence(attempt, cause):
    with pytest.raises(ConfigError, match=cause):
        attempt()


def test_importing_the_agent_loads_no_sdk():
    program = "import sys; from agentloop import Agent; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert not {"openai", "anthropic", "litellm", "aiohttp", "opentelemetry.sdk"} & set(loaded)


async def test_masking_an_events_arguments_does_not_change_what_runs():
    pay = tool(lambda card: card, name="pay", approval=True)
    agent = Agent(calls_then_repeats(call("pay", card="4242")), tools=[pay])
    async with agent.stream("go") as stream:
        async for event in stream:
            if isinstance(event, events.Replied):
                event.message.tool_calls[0].arguments["card"] = "****"
            elif isinstance(event, events.ApprovalAsked):
                event.call.arguments["card"] = "****"
    assert (await agent.resume(stream.result, approve_all(stream.result))).output == "4242"


async def test_a_history_that_repeats_call_ids_gets_unique_ones():
    history = []
    for name in ("ann", "bob"):
        history += [
            AssistantMessage((ToolCall("call_0", "look", {"name": name}),)),
            ToolResult("call_0", "look", (Text(name),)),
        ]
    result = await Agent(ScriptedModel(["ok"])).run("go", history=history)
    assert_valid(result.messages)
    assert [each.value for each in results(result.messages)] == ["ann", "bob"]
