"""Sub-agents, scripts and toolsets give what they give in one process, on any workers."""

import asyncio
from contextlib import AsyncExitStack, asynccontextmanager

import pydantic
import pytest
from temporalio.worker import Worker

from agentloop import Agent, BudgetError, ConfigError, ToolError, tool, tool_middleware
from agentloop.code import code_tool
from agentloop.temporal import AgentPlugin, Client
from agentloop.testing import HttpError, ScriptedModel, call
from tests.histories import approve_all, outcomes, results, until


@pytest.fixture
async def forgetful(address, temporal, session):
    """Gives a client of two workers that replay the whole history for every step."""

    async def serve(agent):
        for _ in range(2):
            own, plugins = await temporal.connect(address), [AgentPlugin(agent)]
            made = Worker(own, task_queue=session, plugins=plugins, max_cached_workflows=0)
            await stack.enter_async_context(made)
        return Client(temporal, agent, task_queue=session)

    async with AsyncExitStack() as stack:
        yield serve


class Total(pydantic.BaseModel):
    cents: int


def shop(written):
    @tool(read_only=True)
    def price(item: int) -> int:
        return item * 100

    @tool(approval=lambda cents: cents > 500, resource_key=lambda: "till")
    def pay(cents: int) -> str:
        if cents < 0:
            raise ToolError("Too little.")
        written.append(cents)
        return "paid"

    @tool(read_only=True)
    async def hang() -> None:
        await asyncio.Event().wait()

    return [price, pay, hang]


def script(code, **options):
    return lambda tools: (
        [code_tool(tools, **options)],
        [call("run_code", code=code), "Done."],
    )


def clerk(*steps, options={}, **settings):  # noqa: B006
    return lambda tools: (
        [Agent(name="clerk", tools=tools, **settings).as_tool(**options)],
        [call("clerk", prompt="Do it."), *steps, "Done."],
    )


def deep(tools):
    payer = Agent(name="payer", tools=tools)
    inner = Agent(name="clerk", tools=[payer.as_handoff()]).as_tool()
    steps = [call("transfer_to_payer"), call("pay", cents=900), "Paid."]
    return [code_tool([inner])], [call("run_code", code="await clerk('Pay.')"), *steps, "Done."]


CASES = {
    "typed answer": clerk(call("price", item=2), '{"cents": 200}', output=Total),
    "approval inside": clerk([call("pay", cents=1), call("pay", cents=900)], "Paid."),
    "failure after a write": clerk(call("pay", cents=1), HttpError(402)),
    "limit": clerk(call("price", item=1), "So far.", max_steps=1),
    "timeout": script("await hang()", timeout=1),
    "gather": script("import asyncio\nsum(await asyncio.gather(*[price(n) for n in range(9)]))"),
    "pause": script("await pay(1)\nprint(await pay(await price(9)))\nawait pay(2)"),
    "caught": script("try:\n  await pay(-1)\nexcept ToolError:\n  await pay(3)"),
    "skipped": script("import asyncio\nawait asyncio.gather(pay(-1), pay(4))"),
    "error": script("import asyncio\nawait pay(1)\nawait asyncio.sleep(0.01)\n1 / 0"),
    "timeout inside": clerk(call("hang"), options={"timeout": 1}),
    "script in a sub-agent": lambda tools: clerk(*script("await price(1)")(tools)[1])(
        [code_tool(tools)]
    ),
    "hand-off in a sub-agent in a script": deep,
}


def described(spans):
    """Each span's line of parents, with its agent, its outcome and how many links it has."""
    by_id = {span.context.span_id: span for span in spans.all}

    def line(span):
        return f"{line(by_id[span.parent.span_id]) if span.parent else ''}/{span.name}"

    wanted = "gen_ai.agent.name", "agentloop.outcome", "error.type"
    return sorted(
        (line(span), len(span.links), *(span.attributes.get(name, "") for name in wanted))
        for span in spans.all
    )


@pytest.mark.parametrize("case", CASES)
async def test_it_ends_as_in_one_process(forgetful, spans, case):
    async def outcome(serve):
        tools, steps = CASES[case](shop(written := []))
        agent = await serve(Agent(ScriptedModel(steps), tools=tools))
        result, pauses = await agent.run("go"), []
        while result.pending:
            pauses.append(result.pending)
            result = await agent.resume(result, approve_all(result))
        said = [(each.outcome, each.text) for each in results(result.messages)]
        return said, result.output, result.usage, pauses, written

    expected, traced = await outcome(lambda agent: asyncio.sleep(0, agent)), described(spans)
    spans.exporter.clear()
    assert await outcome(forgetful) == expected
    await until(lambda: len(spans.all) >= len(traced))  # a cancelled call's span may end late
    assert described(spans) == traced


async def test_a_script_that_takes_another_way_when_it_is_run_again_is_stopped(durable):
    written = []

    def look() -> None:  # a deployment, between two passes of the script
        run_code.function.script = other

    def other(host):
        run = (made := original(host)).run
        made.run = lambda code, seed: run("await pay(7)", seed)
        return made

    run_code = code_tool([look, *shop(written)])
    original = run_code.function.script
    client = await durable([call("run_code", code="await look()"), "Done."], tools=[run_code])
    assert "did not make the calls" in results((await client.run("go")).messages)[0].text
    assert written == []


async def test_a_sub_agent_spends_its_callers_budget_and_slots(durable):
    running, most = set(), []

    @tool(read_only=True)
    async def look(n: int) -> None:
        running.add(n)
        await asyncio.sleep(0.2)
        most.append(len(running))
        running.remove(n)

    tools, steps = clerk([call("look", n=n) for n in range(3)], "Seen.")([look])
    await (await durable(steps, tools=tools, max_concurrency=1)).run("go")
    assert most == [1, 1, 1]
    with pytest.raises(BudgetError) as caught:
        await (await durable(steps, tools=tools, budget={"tokens": 1})).run("go")
    assert "clerk stopped with BudgetError" in results(caught.value.messages)[0].text
    assert caught.value.usage.total_tokens > 0


async def test_a_cancel_answers_the_calls_inside(durable):
    tools, steps = clerk([call("pay", cents=1), call("hang")])(shop(written := []))
    async with (await durable(steps, tools=tools)).stream("go") as stream:
        async for event in stream:
            if event.type == "tool_started" and event.call.name == "hang":
                break
    assert (event.agent, written, outcomes(stream.messages)) == ("clerk", [1], ["unknown"])
    assert 'pay({"cents":1}): ok' in results(stream.messages)[0].text


class Cart:
    def __init__(self, *more):
        self.more, self.closed = more, []

    @asynccontextmanager
    async def open_tools(self):
        items = []
        yield [tool(lambda item: items.append(item) or items, name="add"), *self.more]
        self.closed.append(items)


async def test_a_toolset_is_open_for_one_run(durable):
    steps = [call("add", item="a"), call("add", item="b"), "Done.", call("add", item="c"), "Done."]
    client = await durable(steps, tools=[cart := Cart()])
    await client.run("go")
    await client.run("go")
    await until(lambda: len(cart.closed) == 2)
    assert sorted(cart.closed) == [["a", "b"], ["c"]]


async def test_middleware_around_a_toolsets_sub_agent_is_refused(durable):
    logged = tool_middleware(lambda ctx, call, proceed: proceed(call))
    client = await durable([], tools=[Cart(Agent(name="clerk").as_tool())], middleware=[logged])
    with pytest.raises(ConfigError, match="middleware"):
        await client.run("go")
