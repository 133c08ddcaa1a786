"""A client behaves as the agent itself does, and can also follow and cancel a run."""

import asyncio
import math
import zlib
from dataclasses import replace

import pydantic
import pytest
from temporalio.client import WorkflowExecutionStatus

from agentloop import (
    Agent,
    AgentError,
    AuthError,
    BudgetError,
    ConfigError,
    Context,
    MaxStepsError,
    PauseError,
    QuotaError,
    SessionBusyError,
    StoreError,
    Usage,
    events,
    model_middleware,
    tool,
)
from agentloop.temporal import Client, connection, remote, worker
from agentloop.testing import HttpError, Reply, ScriptedModel, call
from tests.histories import approve_all, assert_valid, outcomes, results, until
from tests.temporal.server import served


@tool(read_only=True)
def look(size: int = 1) -> str:
    return "x" * size


class Gate:
    """A write that runs until it is let through."""

    def __init__(self):
        self.entered, self.open = asyncio.Event(), asyncio.Event()
        self.tool = tool(self._write, name="write")

    async def _write(self) -> None:
        self.entered.set()
        await self.open.wait()


async def recorded(temporal, session):
    """A workflow's whole history as text, with every payload unpacked."""

    def texts(message):
        for _, value in message.ListFields():
            values = value.values() if hasattr(value, "values") else [value]
            for item in value if hasattr(value, "extend") else values:
                if hasattr(item, "ListFields"):
                    yield from texts(item)
                elif isinstance(item, bytes) and item.startswith(b"x\x01"):
                    yield zlib.decompress(item).decode()
                else:
                    yield str(item)

    history = await temporal.get_workflow_handle(session).fetch_history()
    return "\n".join(text for event in history.events for text in texts(event))


async def test_the_result_is_the_local_one_with_typed_output_and_the_workers_deps(durable):
    class Price(pydantic.BaseModel):
        cents: int

    def price(ctx: Context) -> int:
        return ctx.deps["cents"]

    def script(request):
        return f'{{"cents": {request.results[0]}}}' if request.turns else call("price")

    options, deps = {"tools": [price], "output": Price}, {"cents": 7}
    local = await Agent(ScriptedModel(script), **options).run("How much?", deps=deps)
    result = await (await durable(script, deps, **options)).run("How much?")
    assert result.output == Price(cents=7)
    assert replace(result, session=None) == local


async def test_a_named_session_goes_on_and_streams_only_the_new_run(durable, session):
    client = await durable(["One.", call("look"), "Two."], tools=[look])
    await client.run("First.", session=session)
    async with client.stream("Second.", session=session) as stream:
        kinds = [event.type async for event in stream]
    assert kinds == ["replied", "tool_started", "tool_finished", "observed", "replied", "run_ended"]
    assert [each.text for each in stream.messages] == ["First.", "One.", "Second.", "", "x", "Two."]
    assert (await client.resume(session)).output == "Two."
    async with client.follow(session) as stream:  # that resume only looked
        assert [event.type async for event in stream] == kinds


async def test_an_unnamed_session_ends_with_its_run(durable, temporal):
    client = await durable(["Done."])
    first = await client.run("go")
    await temporal.get_workflow_handle(first.session).result()
    async with client.follow(first.session) as stream:
        assert [event.type async for event in stream] == ["replied", "run_ended"]
    assert stream.result == first
    assert await client.resume(first.session) == first
    await client.cancel(first.session)
    await client.close(first.session)
    with pytest.raises(StoreError, match="has ended") as caught:
        await client.run("More.", session=first.session)
    assert [each.text for each in caught.value.messages] == ["go", "Done.", "More."]


async def test_a_live_session_is_busy_and_following_it_cancels_nothing(durable, session):
    gate = Gate()
    client = await durable([call("write"), "Done."], tools=[gate.tool])
    assert await client.start("go", session=session) == session
    for refused in (client.run, client.start):
        with pytest.raises(SessionBusyError):
            await refused("Me too.", session=session)
    async with client.follow(session) as stream:
        async for event in stream:
            if isinstance(event, events.ToolStarted):
                break
    gate.open.set()
    async with client.follow(session) as stream:
        assert [event async for event in stream][-1].status == "done"
    assert outcomes(stream.result.messages) == ["ok"]


async def test_leaving_a_stream_cancels_the_run_and_answers_every_call(durable, session):
    gate = Gate()
    calls = [call("look"), call("write"), call("write")]
    client = await durable([calls, "Carried on."], tools=[look, gate.tool])
    async with client.stream("go", session=session) as stream:
        await until(gate.entered.is_set)
    assert outcomes(stream.messages) == ["ok", "unknown", "cancelled"]
    assert (await client.resume(session)).output == "Carried on."


@pytest.mark.parametrize("verb", ["cancel", "close"])
async def test_anyone_can_stop_a_run(durable, temporal, session, verb):
    gate = Gate()
    client = await durable([call("write")], tools=[gate.tool])
    running = asyncio.create_task(client.run("go", session=session))
    await until(gate.entered.is_set)
    await getattr(client, verb)(session)
    with pytest.raises(AgentError, match="cancelled") as caught:
        await running
    assert outcomes(caught.value.messages) == ["unknown"]
    status = (await temporal.get_workflow_handle(session).describe()).status
    assert (status == WorkflowExecutionStatus.RUNNING) == (verb == "cancel")


async def test_a_workflow_that_is_terminated_under_a_run_raises_our_error(
    durable, temporal, session
):
    gate = Gate()
    client = await durable([call("write")], tools=[gate.tool])
    running = asyncio.create_task(client.run("go", session=session))
    await until(gate.entered.is_set)
    await temporal.get_workflow_handle(session).terminate()
    gate.open.set()
    with pytest.raises(StoreError) as caught:
        await running
    assert outcomes(caught.value.messages) == ["unknown"]


async def test_a_paused_session_refuses_a_run_and_its_pause_is_consumed_once(durable, session):
    paid = []
    pay = tool(lambda: paid.append(1), name="pay", approval=True)
    client = await durable([call("pay"), "Paid."], tools=[pay])
    paused = await client.run("go", session=session)
    with pytest.raises(PauseError, match="paused"):
        await client.run("Hello?", session=session)
    assert (await client.resume(session)).pause == paused.pause  # looking uses nothing up
    assert (await client.resume(session, approve_all(paused))).output == "Paid."
    for stale in (session, paused):
        with pytest.raises(PauseError):
            await client.resume(stale, approve_all(paused))
    assert paid == [1]


async def test_an_error_keeps_its_type_and_details_and_the_run_can_be_resumed(durable):
    client = await durable([call("look"), HttpError(402, "Pay up."), "Done."], tools=[look])
    with pytest.raises(QuotaError, match="Pay up") as caught:
        await client.run("go")
    assert (caught.value.status, outcomes(caught.value.messages)) == (402, ["ok"])
    assert (await client.resume(caught.value.session)).output == "Done."


async def test_limits_hold(durable, temporal):
    with pytest.raises(MaxStepsError):
        await (await durable([call("look")], tools=[look], max_steps=1)).run("go")
    with pytest.raises(BudgetError, match="seconds"):
        await (await durable([Reply(hold=asyncio.Event())], budget={"seconds": 0.2})).run("go")

    class Billed(ScriptedModel):
        async def respond(self, request, emit):
            usage = Usage(1_000_000, provider="openai", model="gpt-4o")
            return replace(await super().respond(request, emit), usage=usage)

    client = await durable(Billed([call("look")]), tools=[look], budget={"dollars": 1})
    with pytest.raises(BudgetError, match=r"\$1") as caught:
        await client.run("go")
    assert caught.value.messages[1].usage.price > 1  # recorded, so that a replay agrees


@pytest.mark.parametrize("limit", [math.inf, 1e6 / 3])
async def test_any_limit_that_a_local_run_takes_is_taken(durable, limit):
    budget = {"tokens": limit, "seconds": limit}
    client = await durable([call("look"), "Done."], tools=[look], budget=budget)
    assert (await client.run("go")).output == "Done."


async def test_an_error_in_the_workflow_fails_the_run_and_leaves_the_session_usable(
    durable, monkeypatch
):
    client = await durable([call("write"), "Done."], tools=[tool(lambda: 1, name="write")])
    with monkeypatch.context() as faulty, pytest.raises(AgentError, match="raised Zero") as caught:
        faulty.setattr("agentloop.temporal.effects.Effects.run", lambda *arguments: 1 / 0)
        await client.run("go")
    assert outcomes(caught.value.messages) == ["unknown"]
    assert (await client.resume(caught.value.session)).output == "Done."


async def test_with_no_worker_a_client_says_so_and_a_cancel_withdraws_the_run(
    temporal, session, caplog, monkeypatch
):
    monkeypatch.setattr(connection, "SILENT_SECONDS", 0.1)
    monkeypatch.setattr(remote, "_ACCEPT_SECONDS", 0)
    monkeypatch.setattr(remote, "_CANCEL_SECONDS", 1_000)
    agent = Agent(ScriptedModel(["Hi."]), name=session)
    client = Client(temporal, agent)
    running = asyncio.create_task(client.run("Never.", session=session))
    await until(
        lambda: f"No worker has answered on the task queue 'agentloop-{session}'" in caplog.text
    )
    running.cancel()
    await until(running.cancelled)
    async with worker(temporal, agent):
        result = await client.run("Now.", session=session)
    assert [each.text for each in result.messages] == ["Now.", "Hi."]


async def test_a_conversation_that_overflows_is_compacted(durable):
    script = [call("look", size=6_000 + n) for n in range(9)] + ["Done."]
    result = await (await durable(ScriptedModel(script, window=12_000), tools=[look])).run("go")
    assert_valid(result.messages)
    assert "cleared" in results(result.messages)[0].text


async def test_no_key_or_exception_text_enters_the_history(serve, address, temporal, session):
    @model_middleware
    async def fragile(ctx, request, proceed):
        if request.messages[-1].text == "Break.":
            raise KeyError(secret)
        return await proceed(request)

    def leak() -> None:
        raise OSError(secret)

    secret = "account 5501"
    serve([call("leak"), HttpError(401, "Incorrect API key: fake-anthropic-key")])
    agent = Agent("anthropic:test", tools=[leak], middleware=[fragile])
    async with served(address, agent) as client:
        with pytest.raises(AuthError):
            await client.run("go", session=session)
        with pytest.raises(AgentError, match="raised KeyError"):
            await client.run("Break.", session=session)
    text = await recorded(temporal, session)
    assert all(word in text for word in ("OSError", "KeyError", "Incorrect API key"))
    assert secret not in text
    assert "fake-anthropic-key" not in text


async def test_a_wrong_name_is_explained(durable, temporal, session):
    client = await durable(["Hi."])
    with pytest.raises(StoreError, match="no session"):
        await client.resume(session)
    with pytest.raises(ConfigError, match="printable"):
        await client.run("go", session="a\nb")
    with pytest.raises(ConfigError, match="holds keys"):
        await client.run("go", session="agentloop.keys")
    await client.run("go", session=session)
    with pytest.raises(ConfigError, match="task queue"):
        await Client(temporal, Agent(name="other")).run("go", session=session)
