"""Nothing half-received is run."""

import threading
from contextlib import suppress
from dataclasses import replace

import pytest

from agentloop import RefusalError, TruncatedError, events, model_middleware, tool
from agentloop.testing import Call, CutStream, Reply, call
from tests.histories import approve_all, assert_valid, outcomes, results


@pytest.fixture
def ran():
    return []


@pytest.fixture
def tools(ran):
    def write(folder: str = "everything") -> None:
        ran.append(folder)

    @tool(read_only=True, resource_key=lambda: "elsewhere")
    def look() -> int:
        ran.append("look")
        return len(ran)

    return [write, look]


async def test_unparseable_arguments_do_not_become_defaults(runtime, tools, ran):
    agent = await runtime.agent([Call("write", '{"folder":"arc'), "ok"], tools=tools)
    assert (await agent.run("go")).output == "ok"
    assert ran == []


@pytest.mark.parametrize(("stop", "kind"), [("length", TruncatedError), ("refusal", RefusalError)])
async def test_no_write_of_a_cut_off_or_refused_reply_runs(runtime, tools, ran, stop, kind):
    agent = await runtime.agent([Reply(calls=[call("write")], stop=stop), "ok"], tools=tools)
    with pytest.raises(kind) as caught:
        await agent.run("go")
    assert ran == []
    assert (await agent.run("Again.", history=caught.value.messages)).output == "ok"


async def test_a_cut_off_answer_raises_with_its_text(runtime):
    agent = await runtime.agent([Reply("The total is 12", stop="length")])
    with pytest.raises(TruncatedError, match="The total is 12") as caught:
        await agent.run("go")
    assert caught.value.partial == "The total is 12"


async def test_a_broken_stream_runs_no_write_and_leaves_no_trace(runtime, tools, ran):
    script = [CutStream([call("look"), call("write", folder="old")]), call("write", folder="new")]
    result = await (await runtime.agent([*script, "ok"], tools=tools)).run("go")
    assert [name for name in ran if name != "look"] == ["new"]
    assert [each.name for each in results(result.messages)] == ["write"]
    assert_valid(result.messages)


@pytest.mark.in_process
async def test_a_read_starts_before_its_reply_ends_and_is_logged_after_it(runtime, ran):
    started = threading.Event()

    @tool(read_only=True, resource_key=lambda: "b")
    def look() -> None:
        ran.append("look")
        started.set()

    write = tool(lambda: ran.append("write"), name="write", resource_key=lambda: "a")
    reply = Reply(calls=[call("write"), call("look")], hold=started)
    agent = await runtime.agent([reply, "ok"], tools=[write, look])
    async with agent.stream("go") as stream:
        kinds = [type(event) async for event in stream]
    assert ran == ["look", "write"]
    assert kinds.index(events.Replied) < kinds.index(events.ToolStarted)


async def test_no_read_starts_while_model_middleware_could_stop_it(runtime, tools, ran):
    @model_middleware
    async def veto(ctx, request, proceed):
        await proceed(request)
        raise RefusalError("Vetoed.")

    reply = Reply(calls=[call("look")] * 2, call_delay=0.02)
    agent = await runtime.agent([reply], tools=tools, middleware=[veto])
    with pytest.raises(RefusalError, match="Vetoed"):
        await agent.run("go")
    assert ran == []


async def test_no_read_starts_before_its_approval(runtime, ran):
    look = tool(lambda: ran.append("look"), name="look", read_only=True, approval=True)
    agent = await runtime.agent(
        [Reply(calls=[call("look")] * 2, call_delay=0.02), "ok"], tools=[look]
    )
    paused = await agent.run("go")
    assert ran == []
    assert outcomes((await agent.resume(paused, approve_all(paused))).messages) == ["ok", "ok"]


async def test_a_tool_that_was_not_offered_is_unknown_even_after_a_pause(runtime):
    ran = []

    @model_middleware
    async def hide(ctx, request, proceed):
        offered = tuple(spec for spec in request.tools if spec.name != "wipe")
        return await proceed(replace(request, tools=offered))

    wipe = tool(lambda: ran.append("wipe"), name="wipe")
    ask = tool(lambda: "seen", name="ask", read_only=True, approval=True)
    script = [[call("ask"), call("wipe"), call("missing")], "ok"]
    agent = await runtime.agent(script, tools=[ask, wipe], middleware=[hide])
    paused = await agent.run("go")
    result = await agent.resume(paused, {paused.pending[0].id: True})
    assert (ran, outcomes(result.messages)) == ([], ["ok", "invalid", "invalid"])
    assert "wipe" not in result.messages[-2].text


async def test_no_tool_runs_when_the_choice_is_none(runtime):
    ran = []
    wipe = tool(lambda: ran.append("wipe"), name="wipe")
    agent = await runtime.agent(
        [call("wipe"), "ok"], tools=[wipe], settings={"tool_choice": "none"}
    )
    await agent.run("go")
    assert ran == []


async def test_no_approval_function_is_asked_about_a_reply_that_is_cut_off(runtime, ran):
    asked = {"read_only": True, "approval": lambda: ran.append("asked")}
    look = tool(lambda: ran.append("look"), name="look", **asked)
    reply = Reply(calls=[call("look")] * 2, call_delay=0.02, stop="length")
    with suppress(TruncatedError):
        await (await runtime.agent([reply, "ok"], tools=[look])).run("go")
    assert ran == []


async def test_a_reply_that_middleware_picks_may_call_only_what_it_was_offered(runtime, tools, ran):
    @model_middleware
    async def first_of_two(ctx, request, proceed):
        first = await proceed(replace(request, tools=request.tools[1:]))
        await proceed(request)
        return first

    script = [call("write"), "No.", "ok", "ok"]
    result = await (await runtime.agent(script, tools=tools, middleware=[first_of_two])).run("go")
    assert (ran, outcomes(result.messages)) == ([], ["invalid"])
