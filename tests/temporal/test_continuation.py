"""A session goes on in a new workflow before its history is full."""

import asyncio
from contextlib import suppress

import pytest
from temporalio.client import WorkflowHandle, WorkflowUpdateFailedError
from temporalio.service import RPCError, RPCStatusCode

from agentloop import Agent, ConfigError, NoRunError, PauseError, QuotaError, StoreError, tool
from agentloop.runtime.inputs import opening
from agentloop.temporal import connection, continuation, transfer
from agentloop.temporal.protocol import RunRequest, pack
from agentloop.testing import HttpError, call
from tests.histories import approve_all, outcomes, results, until
from tests.temporal.test_transfer import dump, noise


@pytest.fixture(autouse=True)
def two_runs_a_workflow(monkeypatch):
    monkeypatch.setattr(continuation, "AFTER_UPDATES", 2)


@pytest.fixture
def workflow_of(temporal):
    async def run_id(session):
        return (await temporal.get_workflow_handle(session).describe()).run_id

    return run_id


def echo(request):
    return f"Re: {request.last_user[:9]}"


async def test_it_can_be_read_followed_and_forked_across_workflows(durable, session, workflow_of):
    client, workflows = await durable(echo), set()
    for n in range(1, 8):
        async with client.stream(str(n), session=session) as stream:
            assert [event.type async for event in stream] == ["replied", "run_ended"]
        workflows.add(await workflow_of(session))
    said = [text for n in range(1, 8) for text in (str(n), f"Re: {n}")]
    assert len(workflows) == 4
    assert [each.text for each in stream.result.messages] == said
    assert (await client.read(session)).messages == stream.result.messages
    async with client.follow(session, after=0) as stream:
        assert [e.message.text async for e in stream if e.type == "replied"] == said[1::2]
    for run in (1, 4, 7, 8):
        forked = await client.run("x", session=await client.fork(session, f"{session}{run}", run))
        assert [each.text for each in forked.messages] == [*said[: 2 * run - 2], "x", "Re: x"]


async def test_no_run_is_lost_or_doubled_when_clients_race_across_the_change(durable, session):
    client = await durable(echo)

    async def insist(prompt):
        while True:
            try:
                return await client.run(prompt, session=session)
            except StoreError as error:
                assert type(error).__name__ == "SessionBusyError"

    await asyncio.gather(*(insist(str(n)) for n in range(7)))
    prompts = [each.text for each in (await client.read(session)).messages[::2]]
    assert sorted(prompts) == list("0123456")


async def test_a_hand_off_and_an_unknown_write_are_remembered(durable, session, workflow_of):
    pay = tool(asyncio.Event().wait, name="pay", timeout=0.01)
    billing = Agent(name="billing", tools=[pay]).as_handoff()
    steps = [call("transfer_to_billing"), call("pay"), "One.", "Two.", call("pay")]
    client = await durable(steps, tools=[billing])
    await client.run("1", session=session)
    await client.run("2", session=session)
    first, paused = await workflow_of(session), await client.run("3", session=session)
    assert await workflow_of(session) != first
    assert (paused.agent, [each.repeat for each in paused.pending]) == ("billing", [True])
    assert len(approve_all(paused)) == 1


async def test_large_results_stay_behind_where_read_result_finds_them(
    durable, temporal, session, monkeypatch
):
    monkeypatch.setattr(continuation, "AFTER_BYTES", 1_000_000)
    read = call("read_result", call_id="call_1_1", offset=1_999_900)
    client = await durable([call("dump", size=2_000_000), "One.", read, "Two."], tools=[dump])
    await client.run("1", session=session)
    second = await client.run("2", session=session)
    assert results(second.messages)[1].content[0].text == noise(2_000_000)[-100:]
    used = (await temporal.get_workflow_handle(session).describe()).raw_info
    assert used.history_size_bytes < 200_000


async def test_a_conversation_larger_than_a_payload_is_taken_along(durable, session, workflow_of):
    client, large = await durable(echo), noise(3_000_000)
    await client.run(large, session=session)
    await client.run("2", session=session)
    first, third = await workflow_of(session), await client.run("3", session=session)
    assert await workflow_of(session) != first
    assert [each.text for each in third.messages[::2]] == [large, "2", "3"]


async def test_a_session_that_one_run_has_filled_goes_on(durable, session, monkeypatch):
    monkeypatch.setattr(transfer, "MAX_HISTORY_EVENTS", 60)
    monkeypatch.setattr(continuation, "AFTER_EVENTS", 30)
    client = await durable(
        lambda request: "Done." if request.last_user == "2" else call("dump", size=request.turns),
        tools=[dump],
    )
    with pytest.raises(StoreError, match="outgrown") as caught:
        await client.run("1", session=session)
    result = await client.run("2", session=session)
    assert (result.output, outcomes(result.messages)) == ("Done.", outcomes(caught.value.messages))


async def test_read_result_finds_what_stayed_behind_and_was_then_summarised(
    durable, session, monkeypatch
):
    def model(request):
        if request.last_user == "1":
            return "One." if request.results else call("dump", size=2_000_000)
        if request.last_user != "4":
            return "Two."
        if not any(getattr(each, "replaces", ()) for each in request.messages):
            return HttpError(400, code="context_length_exceeded")
        is_read = request.messages[-1].role == "tool"
        return "Four." if is_read else call("read_result", call_id="call_1_1", offset=1_999_900)

    client = await durable(model, tools=[dump])
    for prompt in ("1", "2", "3 " * 20_000, "4"):
        result = await client.run(prompt, session=session)
    assert results(result.messages)[-1].text.startswith(noise(2_000_000)[-100:])


async def test_a_workflow_whose_first_run_has_not_come_shows_the_run_before(
    durable, temporal, session, workflow_of
):
    client = await durable(echo)
    await client.run("1", session=session)
    done, first = await client.run("2", session=session), await workflow_of(session)
    request = RunRequest("agent", None, opening("3", None), can_ask_again=True)
    with pytest.raises(WorkflowUpdateFailedError):  # and its client never asks again
        await temporal.get_workflow_handle(session).execute_update("run", pack(request))
    assert await workflow_of(session) != first
    read = await client.read(session)
    assert (read.status, read.usage) == ("done", done.usage)
    async with client.follow(session, after=0) as stream:
        assert [e.message.text async for e in stream if e.type == "replied"] == ["Re: 1", "Re: 2"]


@pytest.mark.parametrize("method", ["start_update", "execute_update"])
async def test_a_request_that_arrives_as_it_continues_is_not_asked_for_ever(
    durable, temporal, session, monkeypatch, method
):
    client, update, closed = await durable(echo), getattr(WorkflowHandle, method), []
    await client.run("1", session=session)
    await client.run("2", session=session)

    async def aborted(handle, *arguments, id, **options):
        """The server goes on refusing an update that a continue-as-new has aborted."""
        if not closed:
            closed.append(id)
            await client.run("3", session=session)
        if (id, handle.run_id) == (closed[0], first.run_id):
            raise RPCError("workflow is closing", RPCStatusCode.RESOURCE_EXHAUSTED, b"")
        return await update(handle, *arguments, id=id, **options)

    first = await temporal.get_workflow_handle(session).describe()
    monkeypatch.setattr(WorkflowHandle, method, aborted)
    async with asyncio.timeout(20):
        if method == "start_update":
            result = await client.run("4", session=session)
            assert [each.text for each in result.messages[::2]] == list("1234")
        else:
            with pytest.raises(NoRunError):
                await client.send(session, "Late.")


async def test_a_run_whose_acceptance_is_heard_of_only_after_it_continues_is_not_repeated(
    durable, session, monkeypatch
):
    client, start, late = await durable(echo), WorkflowHandle.start_update, []
    await client.run("1", session=session)

    fetch, fetched = WorkflowHandle.fetch_history_events, []
    monkeypatch.setattr(connection, "_CLOSED_POLL", 0.05)
    monkeypatch.setattr(
        WorkflowHandle, "fetch_history_events", lambda handle: fetched.append(1) or fetch(handle)
    )

    async def slow(handle, *arguments, **options):
        update = await start(handle, *arguments, **options)
        if not late:
            late.append(await update.result())
            await client.run("3", session=session)
            await until(lambda: len(fetched) > 1)
        return update

    monkeypatch.setattr(WorkflowHandle, "start_update", slow)
    assert (await client.run("2", session=session)).output == "Re: 2"
    assert [each.text for each in (await client.read(session)).messages[::2]] == list("123")


@pytest.mark.parametrize("second", ["Two.", HttpError(402)])
async def test_a_run_that_a_worker_refuses_leaves_the_one_before_as_the_latest(
    durable, session, second
):
    client = await durable(["One.", second, "Three."])
    await client.run("1", session=session)
    with suppress(QuotaError):
        await client.run("2", session=session)
    with pytest.raises(ConfigError):
        await client.run("3", session=session, model="nonsense")
    if second == "Two.":
        assert (await client.resume(session)).output == "Two."
        async with client.follow(session) as stream:
            assert [event.type async for event in stream] == ["replied", "run_ended"]
    else:
        with pytest.raises(PauseError, match="a new one was requested after it"):
            await client.resume(session)
    assert (await client.run("3", session=session)).output == "Three."
