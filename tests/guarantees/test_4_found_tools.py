"""A tool that a search found is itself, and one that no search gave does not run."""

import asyncio
import json
from dataclasses import replace

import pytest

from agentloop import Agent, Approve, model_middleware, tool
from agentloop.testing import call
from tests.histories import outcomes, results

FIND = call("search_tools", query="refund an order")


def refund_of(cents):
    return call("call_tool", name="refund", arguments={"cents": cents})


@pytest.fixture
def paid():
    return []


@pytest.fixture
def refund(paid):
    def refund(cents: int):
        """Pay money back for an order."""
        paid.append(cents)

    return tool(refund)


async def test_it_runs_as_itself_and_the_requests_keep_their_tools(runtime, refund, paid):
    script = [FIND, refund_of("many"), refund_of(5), "ok"]
    agent = await runtime.agent(script, tools=[refund], tool_search=True)
    result = await agent.run("go")
    assert paid == [5]
    assert [(r.name, r.outcome) for r in results(result.messages)] == [
        ("search_tools", "ok"),
        ("refund", "invalid"),
        ("refund", "ok"),
    ]
    [written] = result.messages[-3].tool_calls
    assert (written.name, written.arguments["name"]) == ("call_tool", "refund")
    bodies = [request.body for request in runtime.provider.requests]
    assert all(body.get("tools") == bodies[0].get("tools") for body in bodies)
    assert "Pay money back" not in json.dumps(bodies[0])
    assert "Pay money back" in json.dumps(bodies[1])


async def test_it_runs_only_after_a_search_has_given_it(runtime, refund, paid):
    script = [refund_of(1), call("refund", cents=2), [FIND, refund_of(3)], refund_of(4), "ok"]
    await (await runtime.agent(script, tools=[refund], tool_search=True)).run("go")
    assert paid == [4]


async def test_its_approval_shows_its_own_name_and_arguments(runtime, refund, paid):
    tools = [tool(refund, approval=lambda cents: cents > 100)]
    agent = await runtime.agent([FIND, refund_of(500), "ok"], tools=tools, tool_search=True)
    paused = await agent.run("go")
    [pending] = paused.pending
    assert (pending.name, pending.arguments, paid) == ("refund", {"cents": 500}, [])
    await agent.resume(paused, {pending.id: True})
    assert paid == [500]


async def test_an_approval_changes_its_own_arguments(runtime, refund, paid):
    tools = [tool(refund, approval=True)]
    agent = await runtime.agent([FIND, refund_of(500), "ok"], tools=tools, tool_search=True)
    paused = await agent.run("go")
    await agent.resume(paused, {paused.pending[0].id: Approve(cents=30)})
    assert paid == [30]


@pytest.mark.parametrize("by", ["enabled", "middleware"])
async def test_once_it_is_withdrawn_it_is_neither_found_nor_run(runtime, refund, paid, by):
    @model_middleware
    async def hide(ctx, request, proceed):
        allowed = tuple(spec for spec in request.tools if spec.name == "other" or not paid)
        return await proceed(replace(request, tools=allowed))

    other = tool(lambda: 1, name="other")
    options = {"tools": [refund, other], "middleware": [hide]}
    if by == "enabled":
        options = {"tools": [tool(refund, enabled=lambda ctx: not paid), other]}
    script = [FIND, refund_of(1), refund_of(2), FIND, "ok"]
    result = await (await runtime.agent(script, tool_search=True, **options)).run("go")
    assert outcomes(result.messages) == ["ok", "ok", "invalid", "ok"]
    assert (paid, results(result.messages)[-1].value) == ([1], [])


async def test_a_sub_agent_has_found_only_what_it_searched_for(runtime, refund, paid):
    clerk = Agent(name="clerk", tools=[refund], tool_search=True).as_tool(searchable=False)
    script = [FIND, call("clerk", prompt="Do it."), refund_of(1), FIND, refund_of(2), "done", "ok"]
    await (await runtime.agent(script, tools=[refund, clerk], tool_search=True)).run("go")
    assert paid == [2]


async def test_its_own_keys_decide_which_calls_overlap(runtime):
    together, totals = asyncio.Barrier(2), {0: 0, 1: 0}

    @tool(resource_key=lambda cents: str(cents % 2), timeout=30)
    async def refund(cents: int) -> None:
        """Pay money back for an order."""
        before = totals[cents % 2]
        await together.wait()  # only a call with the other key can be here too
        totals[cents % 2] = before + cents

    script = [FIND, [refund_of(cents) for cents in (1, 3, 2, 4)], "ok"]
    result = await (await runtime.agent(script, tools=[refund], tool_search=True)).run("go")
    assert outcomes(result.messages) == ["ok"] * 5
    assert totals == {0: 6, 1: 4}
