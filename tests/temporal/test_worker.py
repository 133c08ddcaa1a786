"""What a worker serves, what it refuses, and what holds between workers."""

import threading
from contextlib import asynccontextmanager

import pytest
from temporalio import activity
from temporalio.worker import Worker

from agentloop import Agent, ConfigError, tool
from agentloop.temporal import AgentPlugin, Client
from agentloop.temporal.protocol import queue_of
from agentloop.testing import ScriptedModel, call
from tests.histories import outcomes, results
from tests.spans import spans  # noqa: F401


async def test_agents_join_a_users_own_worker(temporal, session):
    @activity.defn
    async def own() -> None: ...

    agents = [Agent(ScriptedModel([name]), name=name) for name in ("one", "two")]
    async with Worker(
        temporal, task_queue=session, activities=[own], plugins=[AgentPlugin(*agents)]
    ):
        for agent in agents:
            assert (
                await Client(temporal, agent, task_queue=session).run("go")
            ).output == agent.name
        with pytest.raises(ConfigError, match="does not have the agent 'three'"):
            await Client(temporal, Agent(name="three"), task_queue=session).run("go")


def test_what_would_lose_a_guarantee_is_refused_at_the_start():
    class Server:
        @asynccontextmanager
        async def open_tools(self):
            yield []

    with pytest.raises(ConfigError, match="toolset Server"):
        AgentPlugin(Agent(tools=[Server()]))
    with pytest.raises(ConfigError, match="clerk, which is a sub-agent"):
        AgentPlugin(Agent(tools=[Agent(name="clerk").as_tool()]))
    with pytest.raises(ConfigError, match="different names"):
        AgentPlugin(Agent(name="twin"), Agent(name="twin"))


def test_unnamed_agents_with_different_tools_share_no_queue():
    first, second = (Agent(tools=[tool(lambda: 0, name=name)]) for name in "ab")
    assert queue_of(first) != queue_of(second)


async def test_a_write_that_still_runs_holds_back_its_rivals_on_any_worker(
    durable, session, monkeypatch
):
    # Another worker would know nothing of this process's abandoned calls.
    monkeypatch.setattr(
        "agentloop.temporal.effects.Job.doubts", property(lambda _: (), lambda *_: None)
    )
    gate, order = threading.Event(), []

    @tool(timeout=0.05)
    def hang() -> None:
        gate.wait(100)
        order.append("hang")

    hasty = tool(lambda: order.append("hasty"), name="hasty", timeout=0.1)
    write = tool(lambda: order.append("write"), name="write")
    script = [call("hang"), call("hasty"), call("write"), "Done."]
    client = await durable(script, tools=[hang, hasty, write])
    async with client.stream("go") as stream:
        async for event in stream:
            if event.type == "replied" and "write" in [c.name for c in event.message.tool_calls]:
                gate.set()
    assert outcomes(stream.messages) == ["unknown", "skipped", "ok"]
    assert order == ["hang", "write"]


async def test_a_call_is_not_run_by_a_version_of_its_tool_that_needs_approval(durable):
    ran = []
    pay = tool(lambda: ran.append(1), name="pay")

    def deploy() -> None:
        pay.policy = tool(pay, approval=True).policy

    client = await durable([[call("deploy"), call("pay")], "Done."], tools=[deploy, pay])
    assert "changed" in results((await client.run("go")).messages)[1].text
    assert ran == []


async def test_a_run_is_one_trace_though_every_step_is_replayed_on_two_workers(
    address,
    temporal,
    session,
    spans,  # noqa: F811
):
    look = tool(lambda: "seen", name="look", read_only=True)
    pay = tool(lambda: None, name="pay", approval=True)
    agent = Agent(ScriptedModel([call("look"), call("pay"), "Done."]), tools=[look, pay], name="a")
    client = Client(temporal, agent, task_queue=session)

    async def forgetful():
        own, plugins = await temporal.connect(address), [AgentPlugin(agent)]
        return Worker(own, task_queue=session, plugins=plugins, max_cached_workflows=0)

    async with await forgetful(), await forgetful():
        with spans.tracer.start_as_current_span("request"):
            paused = await client.run("go")
            await client.resume(paused, {paused.pending[0].id: True})
    first = ["chat scripted", "execute_tool look", "observe", "chat scripted", "execute_tool pay"]
    second = ["execute_tool pay", "observe", "chat scripted"]
    assert spans.tree() == [("request", [("invoke_agent a", first), ("invoke_agent a", second)])]
    assert len({span.context.trace_id for span in spans.all}) == 1
