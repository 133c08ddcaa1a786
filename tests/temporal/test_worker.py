"""What a worker serves, what it refuses, and what holds between workers."""

import asyncio
import functools
import sys
import threading
from datetime import timedelta
from pathlib import Path

import pytest
from temporalio import activity
from temporalio.worker import Worker

from agentloop import (
    Agent,
    ConfigError,
    Context,
    MemoryStore,
    RunCancelledError,
    ToolError,
    mcp,
    model_middleware,
    tool,
    tool_middleware,
)
from agentloop.cli.temporal import task_queue
from agentloop.temporal import AgentPlugin, Client, worker
from agentloop.testing import ScriptedModel, call
from tests.histories import approve_all, outcomes, results, until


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
    clerk, logged = Agent(name="clerk").as_tool(), tool_middleware(lambda ctx, c, on: on(c))
    inner = Agent(name="inner", tools=[clerk], middleware=[logged])
    for agent in (inner, Agent(tools=[inner.as_tool()]), Agent(tools=[inner.as_handoff()])):
        with pytest.raises(ConfigError, match=r"inside clerk .* tool middleware cannot"):
            AgentPlugin(agent)
    with pytest.raises(ConfigError, match="a decorator cannot"):
        AgentPlugin(Agent(tools=[functools.wraps(clerk)(lambda **given: clerk(**given))]))
    with pytest.raises(ConfigError, match="different names"):
        AgentPlugin(Agent(name="twin"), Agent(name="twin"))


async def test_a_worker_that_lost_its_deps_does_not_use_an_approval_up(temporal, session):
    @tool(approval=True)
    def pay(ctx: Context) -> str:
        return ctx.deps.pop()

    agent = Agent(ScriptedModel([call("pay"), "Paid."]), tools=[pay], name=session)
    client = Client(temporal, agent)
    async with worker(temporal, agent, deps=[]):
        paused = await client.run("go")
    async with worker(temporal, agent):
        with pytest.raises(ConfigError, match="deps"):
            await client.resume(paused, approve_all(paused))
    async with worker(temporal, agent, deps=["once"]):
        done = await client.resume(paused, approve_all(paused))
    assert [each.text for each in results(done.messages)] == ["once"]


def test_a_store_is_not_left_unused_in_silence(caplog):
    AgentPlugin(Agent(store=MemoryStore()))
    assert "store of the agent agent is not used" in caplog.text


async def test_a_worker_holds_an_mcp_server_open_for_all_its_runs(durable, caplog):
    def script(request):
        return request.results[0] if request.turns else call("pid")

    servers = mcp.stdio(sys.executable, Path(__file__).parents[1] / "mcp/shop.py", include=["pid"])
    client = await durable(script, tools=[servers])
    first, second = await client.run("go"), await client.run("go")
    assert outcomes(first.messages) == ["ok"]
    assert first.output == second.output
    assert "keeps state" in caplog.text


async def test_a_worker_whose_mcp_server_does_not_start_stops(temporal, session):
    agent = Agent(tools=[mcp.stdio(sys.executable, "-c", "")], name=session)
    with pytest.raises(mcp.ServerError):
        async with worker(temporal, agent):
            await asyncio.Event().wait()


async def test_unnamed_agents_do_not_answer_for_each_other(temporal, session):
    with pytest.raises(ConfigError, match="has none"):
        Client(temporal, Agent())
    with pytest.raises(ConfigError, match="has none"):
        worker(temporal, Agent())
    targets = ["app:writer", "app:critic", "shop.app:writer", "./shop/app.py:writer"]
    writer, critic, dotted, path = (task_queue(Agent(), target) for target in targets)
    assert len({writer, critic, dotted}) == 3
    assert dotted == path

    a, b, c = (tool(lambda: 0, name=name) for name in "abc")
    async with worker(temporal, Agent(ScriptedModel(["Hi."]), tools=[a, b]), task_queue=session):
        older, other = (Client(temporal, Agent(tools=[t]), task_queue=session) for t in (a, c))
        assert (await older.run("go")).output == "Hi."
        with pytest.raises(ConfigError, match="another unnamed agent"):
            await other.run("go")


async def test_a_write_ends_as_its_worker_stops_and_a_cancel_does_not_lose_it(temporal, session):
    entered = asyncio.Event()

    async def write() -> str:
        entered.set()
        await activity.wait_for_worker_shutdown()
        await asyncio.sleep(0.5)  # Temporal's own default would cancel it now
        return "written"

    agent = Agent(ScriptedModel([[call("write"), call("write")]]), tools=[write], name=session)
    client = Client(temporal, agent)
    async with Worker(temporal, task_queue=f"agentloop-{session}", plugins=[AgentPlugin(agent)]):
        await client.start("go", session=session)
        await until(entered.is_set)
    await client.cancel(session)
    async with worker(temporal, agent), client.follow(session) as stream:
        assert [event async for event in stream][-1].status == "cancelled"
    with pytest.raises(RunCancelledError):
        _ = stream.result
    assert outcomes(stream.messages) == ["ok", "cancelled"]


async def test_a_write_that_fails_after_a_lost_attempt_keeps_its_key(temporal, session):
    keys = []

    @tool(idempotent=True)
    async def pay(ctx: Context) -> None:
        keys.append(ctx.idempotency_key)
        if len(keys) == 1:
            await asyncio.Event().wait()
        if len(keys) == 2:
            raise ToolError("That payment is in progress.")

    agent = Agent(ScriptedModel([call("pay"), call("pay"), "Paid."]), tools=[pay], name="payer")
    client = Client(temporal, agent, task_queue=session)
    hasty = {"graceful_shutdown_timeout": timedelta(milliseconds=1)}
    async with Worker(temporal, task_queue=session, plugins=[AgentPlugin(agent)], **hasty):
        running = asyncio.create_task(client.run("go"))
        await until(lambda: keys)
    async with worker(temporal, agent, task_queue=session):
        result = await running
    assert keys == [keys[0]] * 3
    assert outcomes(result.messages) == ["unknown", "ok"]


async def test_a_write_that_is_lost_with_its_worker_has_a_span(durable, spans, monkeypatch):
    async def lost(*arguments):
        raise RuntimeError

    monkeypatch.setattr("agentloop.temporal.calls.ToolCalls.run", lost)
    await (await durable([call("pay"), "Done."], tools=[tool(lambda: 1, name="pay")])).run("go")
    [(_, children)] = spans.tree()
    assert "execute_tool pay" in children
    assert spans.one("execute_tool").attributes["error.type"] == "unknown"


async def test_a_write_that_still_runs_holds_back_its_rivals_on_any_worker(
    durable, session, monkeypatch
):
    # Another worker would know nothing of this process's abandoned calls.
    monkeypatch.setattr(
        "agentloop.temporal.effects.Job.unknown_writes", property(lambda _: (), lambda *_: None)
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


@pytest.mark.parametrize("approval", [True, lambda: True], ids=["always", "function"])
async def test_a_call_is_not_run_by_a_version_of_its_tool_that_needs_approval(
    durable, spans, approval
):
    ran = []

    def deploy() -> str:  # while the call is being checked
        vars(pay).update(vars(tool(pay.function, name="pay", approval=approval)))
        return "till"

    pay = tool(lambda: ran.append(1), name="pay", resource_key=deploy)
    no_early_check = model_middleware(lambda ctx, request, proceed: proceed(request))
    client = await durable([call("pay"), "Done."], tools=[pay], middleware=[no_early_check])
    assert "changed" in results((await client.run("go")).messages)[0].text
    assert ran == []
    assert spans.one("execute_tool pay").attributes["agentloop.outcome"] == "error"


async def test_a_run_is_one_trace_though_every_step_is_replayed_on_two_workers(
    address,
    temporal,
    session,
    spans,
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
