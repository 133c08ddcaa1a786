import asyncio
import subprocess
import sys
import threading

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import sampling
from opentelemetry.trace import StatusCode

from agentloop import Agent, ConfigError, MaxStepsError, MemoryStore, Toolbox, events, tool
from agentloop.testing import Reply, ScriptedModel, call

CHAT = "chat scripted"


@tool(read_only=True)
def look() -> str:
    return "seen"


@tool(approval=True, repeatable=True)
def refund() -> str:
    return "refunded"


async def test_a_run_is_plan_act_observe_under_the_applications_span(spans):
    agent = Agent(ScriptedModel([call("look"), "Done."]), tools=[look], name="clerk")
    with spans.tracer.start_as_current_span("request") as request:
        await agent.run("Look.")
        assert trace.get_current_span() is request
    steps = [CHAT, "execute_tool look", "observe", CHAT]
    assert spans.tree() == [("request", [("invoke_agent clerk", steps)])]
    phases = [span.attributes["agentloop.phase"] for span in spans.all[2:]]
    assert phases == ["plan", "act", "observe", "plan"]
    run = spans.one("invoke_agent").attributes
    assert run["gen_ai.operation.name"] == "invoke_agent"
    assert (run["gen_ai.agent.name"], run["agentloop.outcome"]) == ("clerk", "done")
    assert "gen_ai.conversation.id" not in run


def test_spans_of_parallel_threads_nest_under_their_own_calls_in_run_sync(spans):
    together = threading.Barrier(2)

    def query(name):
        with spans.tracer.start_as_current_span(f"query {name}"):
            together.wait(30)

    tools = [tool(lambda n=n: query(n), name=n, read_only=True) for n in "ab"]
    agent = Agent(ScriptedModel([[call("a", n="a"), call("b", n="b")], "Done."]), tools=tools)
    with spans.tracer.start_as_current_span("request"):
        agent.run_sync("Go.")
    calls = [("execute_tool a", ["query a"]), ("execute_tool b", ["query b"])]
    assert spans.tree() == [("request", [("invoke_agent agent", [CHAT, *calls, "observe", CHAT])])]


async def test_concurrent_runs_keep_to_their_own_traces(spans):
    together = asyncio.Barrier(5)

    @tool(read_only=True)
    async def meet() -> None:
        await together.wait()

    agent = Agent(ScriptedModel(lambda r: "Done." if r.turns else call("meet")), tools=[meet])
    await asyncio.gather(*[agent.run("Go.") for _ in range(5)])
    assert (
        spans.tree() == [("invoke_agent agent", [CHAT, "execute_tool meet", "observe", CHAT])] * 5
    )
    assert len({span.context.trace_id for span in spans.all}) == 5


async def test_a_stream_left_early_ends_its_spans_and_leaves_the_context_alone(spans):
    model = ScriptedModel(
        [Reply("Let me see.", [call("look")], hold=asyncio.Event(), hold_after=0)]
    )
    with spans.tracer.start_as_current_span("request") as request:
        async with Agent(model, tools=[look]).stream("Go.") as stream:
            async for event in stream:
                assert isinstance(event, events.TextDelta)
                assert trace.get_current_span() is request
                break
        assert trace.get_current_span() is request
    assert spans.tree() == [("request", [("invoke_agent agent", [CHAT])])]
    for span in spans.all[1:]:
        assert span.attributes["agentloop.outcome"] == "cancelled"
        assert span.status.status_code is StatusCode.UNSET


async def test_a_sub_agent_nests_under_its_call_and_its_tokens_count_once(spans):
    inner = ScriptedModel([[call("look"), call("missing")], "Found."])
    helper = Agent(inner, tools=[look], name="scout")
    outer = ScriptedModel([call("scout", prompt="Find it."), "Done."])
    result = await Agent(outer, tools=[helper.as_tool()]).run("Go.")
    inside = [CHAT, "execute_tool look", "execute_tool missing", "observe", CHAT]
    delegated = ("execute_tool scout", [("invoke_agent scout", inside)])
    assert spans.tree() == [("invoke_agent agent", [CHAT, delegated, "observe", CHAT])]
    assert spans.total("gen_ai.usage.input_tokens") == result.usage.input_tokens > 0


async def test_a_sub_agent_that_borrows_the_model_has_one_span_a_call(spans):
    model = ScriptedModel([call("scout", prompt="Find it."), "Found.", "Done."])
    await Agent(model, tools=[Agent(name="scout").as_tool()]).run("Go.")
    names = [span.attributes["gen_ai.agent.name"] for span in spans.named("chat")]
    assert names == ["agent", "scout", "agent"]


@pytest.mark.parametrize("stored", [False, True])
async def test_a_resumed_run_links_to_its_earlier_parts_the_first_first(spans, stored, tmp_path):
    model = ScriptedModel([call("refund"), call("refund"), "Done."])
    agent = Agent(model, tools=[refund], store=tmp_path / "s.db" if stored else None)
    result = await agent.run("Refund.")
    while result.status == "paused":
        result = await agent.resume(result.session or result, {result.pending[0].id: True})
    first, second, third = parts = spans.named("invoke_agent")
    linked = [[link.context.span_id for link in part.links] for part in parts]
    assert linked == [[], [first.context.span_id], [first.context.span_id, second.context.span_id]]
    assert third.links[0].context.trace_id == first.context.trace_id != third.context.trace_id
    assert [part.attributes["agentloop.outcome"] for part in parts] == ["paused", "paused", "done"]
    assert len({part.attributes["agentloop.run.id"] for part in parts}) == 1
    assert {span.attributes.get("gen_ai.conversation.id") for span in spans.all} == {result.session}


async def test_asking_how_a_paused_session_stands_is_not_counted_as_a_run(spans, tmp_path):
    agent = Agent(ScriptedModel([call("refund")]), tools=[refund], store=tmp_path / "s.db")
    await agent.run("Go.", session="s")
    await agent.resume("s")
    outcomes = [span.attributes["agentloop.outcome"] for span in spans.named("invoke_agent")]
    assert outcomes == ["paused", "unchanged"]
    assert [point.count for point in spans.metric("gen_ai.invoke_agent.duration")] == [1]


async def test_a_pause_inside_a_sub_agent_shows_at_each_level(spans):
    helper = Agent(ScriptedModel([call("refund"), "Refunded."]), tools=[refund], name="cashier")
    model = ScriptedModel([call("cashier", prompt="Refund."), "Done."])
    agent = Agent(model, tools=[helper.as_tool()])
    paused = await agent.run("Go.")
    outcomes = [s.attributes["agentloop.outcome"] for s in spans.all if s.name != CHAT]
    assert outcomes == ["paused", "paused", "paused", "awaiting_approval"]
    await agent.resume(paused, {paused.pending[0].id: True})
    before, after = spans.named("invoke_agent cashier")
    assert [link.context.span_id for link in after.links] == [before.context.span_id]


@pytest.mark.parametrize(
    ("agent", "error"),
    [
        (Agent(ScriptedModel(lambda _: call("look")), tools=[look], max_steps=1), MaxStepsError),
        (Agent(), ConfigError),
    ],
)
async def test_a_failed_run_names_the_type_of_its_error(spans, agent, error):
    with pytest.raises(error):
        await agent.run("Go.")
    run = spans.one("invoke_agent")
    assert run.status.status_code is StatusCode.ERROR
    assert run.attributes["agentloop.outcome"] == "failed"
    (point,) = spans.metric("gen_ai.invoke_agent.duration")
    assert run.attributes["error.type"] == point.attributes["error.type"] == error.__name__


def test_a_toolbox_traces_its_calls(spans):
    Toolbox([look, refund]).run_sync([("look", {}), ("refund", {})])
    assert spans.tree() == [("toolbox", ["execute_tool look", "execute_tool refund"])]
    assert [span.attributes["agentloop.outcome"] for span in spans.all[1:]] == ["ok", "denied"]


async def test_a_run_that_is_not_sampled_has_metrics_and_no_spans(spans):
    spans.provider.sampler = sampling.ParentBased(sampling.ALWAYS_OFF)
    await Agent(ScriptedModel([[call("look")] * 3, "Done."]), tools=[look]).run("Go.")
    assert spans.all == []
    assert spans.metric("gen_ai.invoke_agent.inference_calls")[0].sum == 2
    assert spans.metric("gen_ai.invoke_agent.tool_calls")[0].sum == 3
    assert spans.metric("gen_ai.execute_tool.duration")[0].count == 3


@pytest.mark.parametrize("imported", ["", "import opentelemetry.trace, opentelemetry.metrics"])
def test_with_no_provider_a_run_loads_no_tracing_code(imported):
    code = f"""
import sys
from agentloop import Agent, tracing
from agentloop.testing import ScriptedModel
{imported}
before = set(sys.modules)
Agent(ScriptedModel(["Hi."])).run_sync("Hi.")
assert ("opentelemetry" in sys.modules) == {bool(imported)}
assert not [name for name in set(sys.modules) - before if "tracing" in name or "opentel" in name]
"""
    subprocess.run([sys.executable, "-c", code], check=True)


async def test_a_message_to_a_paused_session_is_an_event_of_its_resume(spans):
    pay = tool(lambda: None, name="pay", approval=True)
    agent = Agent(ScriptedModel([call("pay"), "Done."]), tools=[pay], store=MemoryStore())
    await agent.run("Go.", session="s")
    await agent.send("s", "Stop.")
    await agent.resume("s")
    happened = [[event.name for event in span.events] for span in spans.named("invoke_agent")]
    assert happened == [[], ["agentloop.received"]]
