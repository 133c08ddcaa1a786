"""Features used together, each with tracing on."""

import pytest

from agentloop import Agent, Budget, BudgetError, MemoryStore, Usage, events, tool
from agentloop.code import code_tool
from agentloop.testing import CutStream, HttpError, Reply, Stall, call, cassette, replay
from tests.histories import approve_all, assert_valid, outcomes, results, until

pytestmark = pytest.mark.usefixtures("spans")
INPUT_TOKENS = "gen_ai.usage.input_tokens"


def recorder(name, ran, **options):
    return tool(lambda what: ran.append(what) or f"{name} {what}", name=name, **options)


async def test_react_pauses_for_approval_and_resumes_after_a_restart(serve, spans, tmp_path):
    ran = []
    action = 'Action: {}\nAction Input: {{"what": "{}"}}\n'
    invented = "Observation: refused\nFinal Answer: No."
    provider = serve(
        [action.format("note", "a") + action.format("pay", "b") + invented, "Final Answer: Paid."]
    )

    def start():
        tools = [recorder("note", ran), recorder("pay", ran, approval=True)]
        return Agent("openai-chat:test", mode="react", tools=tools, store=tmp_path / "s.db")

    paused = await start().run("go", session="s")
    assert ran == ["a"]
    result = await start().resume("s", approve_all(paused), model="anthropic:test")
    assert (result.output, ran, provider.refusals) == ("Paid.", ["a", "b"], [])
    assert "pay b" in provider.requests[1].last_user
    assert "refused" not in str(provider.requests[1].body["messages"])
    first, second = spans.named("invoke_agent")
    assert second.links[0].context.span_id == first.context.span_id
    assert replay(start(), "s", ignore={"model"}).output == "Paid."


async def test_a_script_that_crashes_after_any_entry_repeats_no_write(serve, spans):
    code = "for what in 'abc':\n    await pay(what)\n'all paid'"
    serve(lambda request: "done" if request.turns else call("run_code", code=code))

    def start(store, ran):
        return Agent("openai:test", tools=[code_tool([recorder("pay", ran)])], store=store)

    await start(store := MemoryStore(), []).run("go", session="s")
    lines = await store.read("s")
    for stored in range(1, len(lines)):
        await (survivor := MemoryStore()).write("s", 0, lines[:stored], durable=False)
        started = [line for line in lines[:stored] if '"tool_started"' in line]
        before = [what for what in "abc" if any(f'"what":"{what}"' in line for line in started)]
        spans.exporter.clear()
        result = await start(survivor, again := []).resume("s")
        assert result.output == "done"
        assert_valid(result.messages)
        assert not set(before) & set(again)
        if outcomes(result.messages) == ["ok"]:
            assert before + again == list("abc")
        else:
            assert "unknown" in results(result.messages)[0].text
        assert spans.tree()


async def test_a_sub_agent_that_was_cancelled_resumes_on_what_is_left_of_the_budget(serve, spans):
    ran = []

    def spending(step):
        return Reply(calls=[step], usage=Usage(400, 0))

    first = [spending(call("helper", prompt="Pay.")), spending(call("pay", what="a")), Stall()]
    provider = serve([*first, spending(call("helper", prompt="Go on."))])
    helper = Agent(tools=[recorder("pay", ran)], name="helper")
    options = {"budget": Budget(tokens=1000), "store": MemoryStore()}
    agent = Agent("anthropic:test", tools=[helper.as_tool()], **options)

    async with agent.stream("go", session="s") as stream:
        await until(lambda: len(provider.requests) == 3)
    assert outcomes(stream.messages) == ["unknown"]
    with pytest.raises(BudgetError) as caught:
        await agent.resume("s")

    assert (ran, len(provider.requests), provider.refusals) == (["a"], 4, [])
    assert 'pay({"what":"a"}): ok' in provider.requests[3].results[0]
    assert_valid(caught.value.messages)
    assert spans.total(INPUT_TOKENS) == 1200
    ends = [span.attributes["agentloop.outcome"] for span in spans.named("invoke_agent")]
    assert ends == ["cancelled", "cancelled", "failed", "failed"]
    assert len(spans.tree()) == 2


async def test_a_stream_that_falls_back_replays_from_a_cassette(serve, spans, tmp_path):
    provider = serve([call("pay", what="a"), CutStream("Half an ans"), HttpError(402), "Whole."])

    async def watch(**options):
        spans.exporter.clear()
        ran, shown = [], ""
        agent = Agent(["anthropic:test", "openai:test"], tools=[recorder("pay", ran)])
        with cassette(tmp_path / "c.yaml", **options):
            async with agent.stream("go") as stream:
                async for event in stream:
                    if isinstance(event, events.TextDelta):
                        shown += event.text
                    elif isinstance(event, events.Retrying):
                        ran.append((shown, event.reason))
                        shown = ""
        return ran, shown, spans.tree(), spans.total(INPUT_TOKENS)

    live = await watch(record=True)
    assert live[:2] == (["a", ("Half an ans", "UnavailableError"), ("", "QuotaError")], "Whole.")
    assert await watch() == live
    assert len(provider.requests) == 4


async def test_a_session_is_compacted_while_it_moves_between_providers(serve, spans, tmp_path):
    numbers = iter(range(100))

    def script(request):
        if not request.body.get("tools"):
            return "Pages were read."
        if request.last_user.startswith("Recall") and not asked:
            asked.append(True)
            return call("read_result", call_id=first_id, search="page 0")
        if asked or (number := next(numbers)) % 10 == 9:
            return Reply(request.results[-1][:40], reasoning="Enough.")
        return Reply(calls=[call("page", number=number)], reasoning=f"Next, {number}.")

    asked, provider = [], serve(script, window=5000)
    page = tool(lambda number: f"page {number} " * 300, name="page", read_only=True)
    agent = Agent(tools=[page], store=tmp_path / "s.db")
    claude, spent = "anthropic:claude-sonnet-5-6", 0
    for model in (claude, "openai:gpt-6.1-terra", "openai-chat:test", claude):
        spent += (await agent.run("Read on.", session="s", model=model)).usage.input_tokens
    first_id = spans.named("execute_tool")[0].attributes["gen_ai.tool.call.id"]
    result = await agent.run("Recall the first.", session="s", model="openai:gpt-6.1-terra")

    assert "page 0 page 0" in result.output
    assert_valid(result.messages)
    assert all("token" in refusal or "context" in refusal for refusal in provider.refusals)
    assert len(spans.named("compact")) >= 4
    assert spans.total(INPUT_TOKENS) == spent + result.usage.input_tokens
    assert replay(agent, "s").runs == 5
