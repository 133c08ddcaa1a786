"""A pause takes answers and changed arguments. A bad one leaves the pause as it was."""

from dataclasses import replace

import pytest
from pydantic import BaseModel

from agentloop import (
    Agent,
    Answer,
    Approve,
    MemoryStore,
    PauseError,
    ToolError,
    tool,
    tool_middleware,
)
from agentloop.code import code_tool
from agentloop.testing import call
from tests.histories import outcomes, results


class Choice(BaseModel):
    colour: str


@tool(external=True)
def ask(question: str) -> Choice:
    raise AssertionError("its body never runs")


@pytest.fixture
def paid():
    return []


@pytest.fixture
def refund(paid):
    @tool(approval=True)
    def refund(order: str, cents: int) -> None:
        paid.append((order, cents))

    return refund


ASK, REFUND = call("ask", question="Which?"), call("refund", order="a", cents=5000)
BLUE = Answer({"colour": "blue"})


async def test_a_question_and_an_edited_approval(runtime, refund, paid):
    agent = await runtime.agent([[ASK, REFUND], "ok"], tools=[ask, refund], store=MemoryStore())
    asked, pay = (await agent.run("go", session="s")).pending
    assert (asked.kind, pay.kind) == ("external", "approval")
    good, before = {asked.id: BLUE, pay.id: Approve(cents=3000)}, await agent.read("s")
    wrong = [Answer(5), Answer('{"colour": "red"}, 1'), Answer(ValueError()), "Blue.", True]
    edits = [Approve(cent=1), Approve(cents="many"), Approve(cents=object()), BLUE]
    for bad in [{asked.id: each} for each in wrong] + [{pay.id: each} for each in edits]:
        with pytest.raises(PauseError):
            await agent.resume("s", good | bad)
        assert await agent.read("s") == before
    assert (before.status, before.pending, results(before.messages)) == ("paused", [asked, pay], [])

    done = await agent.resume("s", good)
    assert (paid, results(done.messages)[0].value) == ([("a", 3000)], {"colour": "blue"})
    assert "3000" in runtime.sent


@pytest.mark.parametrize(
    ("decision", "outcome", "said"),
    [
        (Answer(Choice(colour="blue")), "ok", "blue"),
        (Answer(' {"colour": "blue"}'), "ok", "blue"),
        (Answer(ToolError("They hung up.")), "error", "hung up"),
        (False, "denied", "denied"),
    ],
)
async def test_each_kind_of_answer_reaches_the_model(runtime, decision, outcome, said):
    agent = await runtime.agent([ASK, "ok"], tools=[ask])
    paused = await agent.run("go")
    done = await agent.resume(paused, {paused.pending[0].id: decision})
    assert outcomes(done.messages) == [outcome]
    assert said in runtime.sent


async def test_an_edit_is_keyed_by_its_new_arguments(runtime):
    async def is_large(cents):
        return cents > 100

    paid = {}
    keyed = {"resource_key": lambda order: order}
    refund = tool(lambda order, cents: paid.update({order: cents}), name="refund", **keyed)
    look = tool(lambda order: paid.get(order), name="look", read_only=True, approval=True, **keyed)
    tools = [tool(refund, approval=is_large), look]
    agent = await runtime.agent([[REFUND, call("look", order="b")], "ok"], tools=tools)
    paused = await agent.run("go")
    pay, seen = paused.pending
    done = await agent.resume(paused, {pay.id: Approve(order="b"), seen.id: True})
    assert results(done.messages)[1].value == 5000


@pytest.mark.parametrize("inside", ["sub-agent", "script"])
async def test_both_work_inside_a_call(runtime, refund, paid, inside):
    if inside == "script":
        code = "choice = await ask(question='?')\nawait refund(order=choice['colour'], cents=5000)"
        script, outer = [call("run_code", code=code)], code_tool([ask, refund])
    else:
        refunding = call("refund", order="blue", cents=5000)
        script = [call("clerk", prompt="Refund."), ASK, refunding, "Refunded."]
        outer = Agent(name="clerk", tools=[ask, refund]).as_tool()
    agent = await runtime.agent([*script, "ok"], tools=[outer])
    result = await agent.run("go")
    for bad, good in [(Answer(5), BLUE), (Approve(cents="many"), Approve(cents=3000))]:
        [waiting] = result.pending
        with pytest.raises(PauseError):
            await agent.resume(result, {waiting.id: bad})
        result = await agent.resume(result, {waiting.id: good})
    assert (paid, outcomes(result.messages)) == ([("blue", 3000)], ["ok"])
    assert "3000" in runtime.sent


async def test_a_scripts_external_call_can_be_edited_and_then_answered(runtime):
    script = [call("run_code", code="await ask(question='Rude?')"), "ok"]
    agent = await runtime.agent(script, tools=[code_tool([tool(ask, approval=True)])])
    paused = await agent.run("go")
    paused = await agent.resume(paused, {paused.pending[0].id: Approve(question="Kind?")})
    assert paused.pending[0].arguments == {"question": "Kind?"}
    done = await agent.resume(paused, {paused.pending[0].id: BLUE})
    assert outcomes(done.messages) == ["ok"]


async def test_the_reason_for_a_denial_is_told_even_if_the_call_is_skipped(runtime, refund):
    other = call("refund", order="b", cents=1)
    agent = await runtime.agent([[REFUND, other], "ok"], tools=[refund])
    paused = await agent.run("go")
    first, second = paused.pending
    await agent.resume(paused, {first.id: False, second.id: "It was order c."})
    assert "It was order c." in runtime.sent


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
async def test_answers_may_come_in_any_order_and_a_write_waits_for_all(runtime, order):
    shipped = []

    @tool
    def ship() -> None:
        shipped.append(True)

    turn = [ASK, call("ask", question="Sure?"), call("ship")]
    agent = await runtime.agent([turn, "ok"], tools=[ask, ship])
    result = await agent.run("go")
    ids, answers = [each.id for each in result.pending], [Answer(ToolError("No.")), BLUE]
    for index in order:
        assert ids[index] in [each.id for each in result.pending]
        result = await agent.resume(result, {ids[index]: answers[index]})
    assert (outcomes(result.messages), shipped) == (["error", "ok", "skipped"], [])


@tool_middleware
async def own_orders_only(ctx, call, proceed):
    order = call.arguments["order"]
    if order == "theirs":
        raise ToolError("Not yours.")
    if order == "closed":
        return "It is closed."
    return await proceed(replace(call, arguments={"order": order.strip()}))


async def test_a_guard_refuses_an_external_call_before_anybody_is_asked(runtime):
    @tool(external=True, read_only=True)
    def inspect(order: str) -> str: ...

    turn = [call("inspect", order=each) for each in ("theirs", "closed", " a", "a", "b", "theirs")]
    options = {"tools": [inspect], "middleware": [own_orders_only], "store": MemoryStore()}
    agent = await runtime.agent([turn, "ok"], **options)
    pending = (await agent.run("go", session="s")).pending
    assert [each.arguments["order"] for each in pending] == ["a", "b"]
    done = await agent.resume("s", {each.id: Answer("Fine.") for each in pending})
    assert outcomes(done.messages) == ["invalid"] * 3 + ["ok", "ok", "invalid"]
    said = [each.text for each in results(done.messages)]
    assert said[:2] == ["Not run: Not yours.", "Not run: It is closed."]


async def test_a_guard_sees_the_edit_of_an_external_call(runtime):
    @tool(external=True, approval=True)
    def ship(order: str) -> str: ...

    options = {"tools": [ship], "middleware": [own_orders_only], "store": MemoryStore()}
    agent = await runtime.agent([call("ship", order="a"), "ok"], **options)
    [asked] = (await agent.run("go", session="s")).pending
    done = await agent.resume("s", {asked.id: Approve(order="theirs")})
    assert (done.status, outcomes(done.messages)) == ("done", ["invalid"])
