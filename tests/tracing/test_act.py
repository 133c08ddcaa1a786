import asyncio
from contextlib import suppress

import pytest
from opentelemetry.trace import StatusCode

from agentloop import (
    Agent,
    Answer,
    Context,
    Pool,
    Toolbox,
    ToolCall,
    ToolError,
    ToolResult,
    UnavailableError,
    tool,
)
from agentloop.core.effects import Asking
from agentloop.core.scheduler import Turn
from agentloop.events import Question
from agentloop.testing import CutStream, Reply, ScriptedModel, call
from agentloop.tools import attempts


def by_id(spans):
    return {span.attributes["gen_ai.tool.call.id"]: span for span in spans.named("execute_tool")}


async def slow() -> None:
    await asyncio.sleep(0.01)


async def test_a_span_says_which_call_or_pool_it_waited_for(spans):
    pooled = tool(slow, name="pooled", read_only=True, pool=Pool(1, name="db"))
    calls = [ToolCall("a", "pooled"), ToolCall("b", "pooled"), ToolCall("c", "slow")]
    await Toolbox([slow, pooled]).run(calls)
    a, b, c = (span.attributes for span in by_id(spans).values())
    assert "agentloop.wait.causes" not in a
    assert b["agentloop.wait.causes"] == ("pool db",)
    assert c["agentloop.wait.causes"] == ("call b",)
    assert c["agentloop.wait.seconds"] == sum(c["agentloop.wait.durations"]) > 0
    assert by_id(spans)["c"].start_time >= by_id(spans)["b"].end_time
    assert (a["gen_ai.operation.name"], a["gen_ai.tool.name"]) == ("execute_tool", "pooled")


@pytest.mark.parametrize(("decision", "outcome"), [(True, "ok"), ("No.", "denied")])
async def test_a_call_that_needs_approval_shows_its_wait(spans, decision, outcome):
    agent = Agent(ScriptedModel([call("slow"), "Done."]), tools=[tool(slow, approval=True)])
    paused = await agent.run("Go.")
    await agent.resume(paused, {paused.pending[0].id: decision})
    asked, decided = spans.named("execute_tool")
    assert asked.attributes["agentloop.outcome"] == "awaiting_approval"
    assert decided.attributes["agentloop.outcome"] == outcome
    assert decided.attributes["agentloop.wait.causes"] == ("approval",)
    assert decided.attributes["agentloop.wait.seconds"] > 0
    assert decided.status.status_code is StatusCode.UNSET


async def test_every_call_has_one_span_with_its_outcome_and_attempts(spans, monkeypatch):
    monkeypatch.setattr(attempts, "RETRY_DELAYS", (0, 0))

    @tool(read_only=True)
    async def flaky() -> None:
        raise ToolError("Busy.", retry=True)

    @tool(read_only=True, timeout=0.01)
    async def hangs() -> None:
        await asyncio.Event().wait()

    async def breaks() -> None:
        raise KeyError

    names = ["flaky", "hangs", "breaks", "slow", "missing"]
    await Toolbox([flaky, hangs, breaks, slow]).run([ToolCall(name, name) for name in names])
    keys = ("agentloop.outcome", "agentloop.attempts", "error.type")
    assert {id: tuple(map(span.attributes.get, keys)) for id, span in by_id(spans).items()} == {
        "flaky": ("error", 3, "ToolError"),
        "hangs": ("timeout", 1, "timeout"),
        "breaks": ("error", 1, "KeyError"),
        "slow": ("skipped", 0, None),
        "missing": ("invalid", 0, "invalid"),
    }
    assert len(spans.named("execute_tool")) == 5
    points = spans.metric("gen_ai.execute_tool.duration")
    assert {point.attributes["gen_ai.tool.name"] for point in points} == set(names[:3])


async def test_the_type_of_an_error_is_that_of_the_exception_and_never_read_from_text(spans):
    class NoSuchOrder(ToolError):
        pass

    def missing() -> None:
        raise NoSuchOrder("None.")

    def quotes() -> ToolResult:
        return ToolResult("", "", (), "error", "the tool raised Secret5501")

    for function in (missing, quotes):
        await Toolbox([function]).run([(function.__name__, {})])
    types = [span.attributes["error.type"] for span in spans.named("execute_tool")]
    assert types == ["NoSuchOrder", "error"]


async def test_a_cancel_leaves_a_running_write_unknown_and_the_next_call_cancelled(spans):
    running = asyncio.Event()

    async def write() -> None:
        running.set()
        await asyncio.Event().wait()

    task = asyncio.create_task(Toolbox([write]).run([("write", {}), ("write", {})]))
    await running.wait()
    task.cancel()
    with suppress(asyncio.CancelledError):
        await task
    outcomes = [span.attributes["agentloop.outcome"] for span in spans.all]
    assert outcomes == ["cancelled", "unknown", "cancelled"]


@pytest.mark.parametrize("finishes", [True, False])
async def test_an_early_read_whose_reply_fails_is_a_child_of_the_run(spans, finishes):
    running = asyncio.Event()

    @tool(read_only=True)
    async def look() -> None:
        if finishes:
            asyncio.get_running_loop().call_later(0.01, running.set)
        else:
            running.set()
            await asyncio.Event().wait()

    model = ScriptedModel([CutStream(Reply(calls=[call("look")], hold=running))])
    with pytest.raises(UnavailableError):
        await Agent(model, tools=[look]).run("Go.")
    chat, read = spans.one("chat"), spans.one("execute_tool")
    assert spans.tree() == [("invoke_agent agent", [chat.name, read.name])]
    assert read.start_time < chat.end_time
    assert read.attributes["agentloop.outcome"] == ("ok" if finishes else "cancelled")


async def test_the_calls_of_a_script_nest_under_it_whether_they_run_or_not(spans):
    @tool(nested=True, inner={"slow": tool(slow)})
    async def script(ctx: Context) -> None:
        executor = ctx.scope.executor.inside(ToolCall(ctx.call_id, "script"))
        async with Turn(ctx.scope.log.child(ctx.call_id), executor) as turn:
            for each in await turn.start([ToolCall("1", "slow"), ToolCall("2", "missing")]):
                await each.task

    await Toolbox([script]).run([("script", {})])
    inner = ["execute_tool slow", "execute_tool missing"]
    assert spans.tree() == [("toolbox", [("execute_tool script", inner)])]


async def test_code_mode_nests_its_calls_under_run_code(spans):
    pytest.importorskip("pydantic_monty")
    from agentloop.code import code_tool

    await Toolbox([code_tool([slow])]).run([("run_code", {"code": "await slow()\nawait slow()"})])
    assert spans.tree() == [("toolbox", [("execute_tool run_code", ["execute_tool slow"] * 2)])]


async def test_a_call_that_asks_the_user_a_question_is_not_yet_ok(spans):
    def delete(ctx: Context) -> str:
        if ctx.answered is None:
            raise Asking(Question("Sure?"))
        return "Deleted."

    agent = Agent(ScriptedModel([call("delete"), "Done."]), tools=[delete])
    paused = await agent.run("Go.")
    await agent.resume(paused, {paused.pending[0].id: Answer({})})
    ended = [span.attributes["agentloop.outcome"] for span in spans.named("execute_tool")]
    assert ended == ["awaiting_answer", "ok"]
