from dataclasses import replace

import pytest

from agentloop import (
    Agent,
    AssistantMessage,
    Text,
    ToolError,
    Usage,
    events,
    model_middleware,
    tool,
    tool_middleware,
)
from agentloop.testing import Reply, ScriptedModel, call
from tests.histories import approve_all, results


def adds(word):
    @model_middleware
    async def add(ctx, request, proceed):
        return await proceed(replace(request, instructions=request.instructions + word))

    return add


async def test_the_first_middleware_is_the_outermost():
    model = ScriptedModel(["ok"])
    await Agent(model, middleware=[adds("a"), adds("b")]).run("go")
    assert model.requests[0].instructions == "ab"


async def test_a_replaced_reply_voids_what_was_streamed_and_all_calls_are_paid_for():
    @model_middleware
    async def twice_then_refuse(ctx, request, proceed):
        await proceed(request)
        await proceed(request)
        return AssistantMessage((Text("No comment."),))

    model, shown = ScriptedModel([Reply("secret", usage=Usage(5, 1))] * 2), ""
    async with Agent(model, middleware=[twice_then_refuse]).stream("go") as stream:
        async for event in stream:
            if isinstance(event, events.Retrying | events.TextDelta):
                shown = shown + event.text if isinstance(event, events.TextDelta) else ""
    assert shown == stream.result.output == "No comment."
    assert stream.result.usage.input_tokens == 10


async def test_what_model_middleware_raises_ends_the_run():
    @model_middleware
    async def block(ctx, request, proceed):
        raise PermissionError

    with pytest.raises(PermissionError):
        await Agent(ScriptedModel([]), middleware=[block]).run("go")


async def test_tool_middleware_may_change_arguments_and_results_or_refuse():
    @tool_middleware
    async def guard(ctx, call, proceed):
        if call.arguments["word"] == "bad":
            raise ToolError("Not that word.")
        call.arguments["word"] += "!"
        return (await proceed(call)).upper()

    model = ScriptedModel([[call("say", word="hi"), call("say", word="bad")], "ok"])
    agent = Agent(model, tools=[tool(lambda word: word, name="say")], middleware=[guard])
    messages = (await agent.run("go")).messages
    assert [each.text for each in results(messages)] == ["HI!", "Not that word."]
    assert messages[1].tool_calls[0].arguments == {"word": "hi"}


async def test_a_reply_from_middleware_alone_costs_nothing():
    @model_middleware
    async def refuse(ctx, request, proceed):
        return AssistantMessage((Text("No."),))

    agent = Agent(ScriptedModel([]), middleware=iter([refuse]), budget={"dollars": 1})
    assert (await agent.run("go")).usage.cost == 0


async def test_tool_middleware_cannot_run_an_approved_write_twice():
    @tool_middleware
    async def twice(ctx, call, proceed):
        await proceed(call)
        return await proceed(call)

    ran = []
    pay = tool(lambda: ran.append(1), name="pay", approval=True)
    agent = Agent(ScriptedModel([call("pay"), "done"]), tools=[pay], middleware=[twice])
    paused = await agent.run("go")
    await agent.resume(paused, approve_all(paused))
    assert ran == [1]
