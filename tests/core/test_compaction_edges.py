"""Compaction beside steering, hand-offs, learnt windows and agents with no tools."""

import pytest

from agentloop import (
    Agent,
    AssistantMessage,
    Budget,
    BudgetError,
    Media,
    MemoryStore,
    Settings,
    Text,
    Usage,
    UserMessage,
    tool,
)
from agentloop.testing import Reply, ScriptedModel, call
from tests.histories import results


def user(text):
    return UserMessage((Text(text),))


def chat(count):
    return [user("Tell me more. " * 30), AssistantMessage((Text("There is more. " * 30),))] * count


def text_of(request):
    return "\n".join(message.text for message in request.messages)


@tool(read_only=True)
def page(number: int = 0) -> str:
    return f"page {number} " * 200


async def test_steering_does_not_clear_or_summarise_what_the_model_has_yet_to_see():
    @tool(read_only=True)
    async def look() -> str:
        stream.send("In French. " * 50)
        stream.send("Be quick. " * 50)
        return "Unseen. " * 400

    def script(request):
        return "done" if len(model.requests) > 1 else call("look")

    model = ScriptedModel(script, window=6000)
    async with Agent(model, tools=[look]).stream("Look.", history=chat(12)) as stream:
        [_ async for _ in stream]
    assert stream.result.messages[0].replaces
    for unseen in ("Unseen. " * 400, "In French. " * 50, "Be quick. " * 50):
        assert unseen in text_of(model.requests[-1])


async def test_a_prompt_that_was_too_long_to_answer_does_not_block_the_next():
    model = ScriptedModel(lambda _: "Noted.", window=3000)
    result = await Agent(model).run("Never mind.", history=[*chat(1), user("word " * 5000)])
    assert [message.text for message in result.messages[1:]] == ["Never mind.", "Noted."]


@pytest.mark.parametrize("window", [8000, 21_000])
async def test_the_last_agents_instructions_do_not_count_against_the_next_ones_window(window):
    small = ScriptedModel(lambda _: "done", window=window, name="small")
    script = [call("page"), call("page", number=1), call("transfer_to_clerk")]
    tools = [page, Agent(small, name="clerk", tools=[page]).as_handoff()]
    await Agent(ScriptedModel(script), tools=tools, instructions="x" * 60_000).run("Go.")
    [request] = small.requests
    assert page(0) in text_of(request)


async def test_a_window_that_was_learnt_without_the_instructions_leaves_room_for_messages():
    steps = iter([call("page", number=1), call("page", number=2), "done"])
    model = ScriptedModel(lambda r: next(steps) if r.tools else "Noted.", window=20_000)
    model = type("Unknown", (), {"name": "m", "window": None, "respond": model.respond})()
    agent = Agent(model, tools=[page], instructions="x" * 42_000)
    result = await agent.run("Go.", history=chat(25))
    assert [each.text for each in results(result.messages)] == [page(1), page(2)]


async def test_with_no_tools_summaries_quote_the_files_that_fit_and_name_the_others():
    terms = Media.from_bytes(b"Clause 7: no refunds.", "text/plain", "terms.txt")
    photo = Media.from_bytes(b"cat", "image/png", "cat.png")
    model = ScriptedModel(lambda _: "Noted.", window=4000)
    agent = Agent(model, store=MemoryStore())
    await agent.run(["Keep these.", terms, photo], session="s")
    for _ in range(12):
        await agent.run("Tell me more. " * 200, session="s")
    assert sum(bool(request.guidance) for request in model.requests) > 2
    summary = model.requests[-1].messages[0].text
    assert summary.count("Clause 7: no refunds.") == 1 and "read_result" not in summary
    assert "cat.png" in summary.partition("attach")[2]


@pytest.mark.parametrize("at_limit", ["raise", "answer"])
async def test_one_budget_covers_both_sides_of_a_hand_off(at_limit):
    def costly(*calls, text=""):
        return Reply(text, calls, usage=Usage(60, 0))

    second = ScriptedModel([costly(call("page")), costly(text="So far.")])
    clerk = Agent(second, name="clerk", tools=[page], budget=Budget(tokens=10**6))
    first = ScriptedModel([costly(call("transfer_to_clerk"))])
    agent = Agent(first, tools=[clerk.as_handoff()], budget=Budget(tokens=100), at_limit=at_limit)
    if at_limit == "raise":
        with pytest.raises(BudgetError) as caught:
            await agent.run("Go.")
        assert (caught.value.usage.total_tokens, len(second.requests)) == (120, 1)
    else:
        result = await agent.run("Go.")
        assert (result.output, result.agent, result.limit) == ("So far.", "clerk", "budget")


async def test_a_limit_on_answers_does_not_cut_a_summary_off():
    def script(request):
        is_cut = request.guidance and request.settings.max_tokens
        return Reply("They", stop="length") if is_cut else "They chatted."

    model = ScriptedModel(script, window=4000)
    result = await Agent(model, settings=Settings(max_tokens=5)).run("Go.", history=chat(14))
    assert result.messages[0].text.endswith("They chatted.")
    assert len(result.usage.calls) == len(model.requests)


async def test_a_session_follows_a_change_of_its_models_window():
    store, model = MemoryStore(), ScriptedModel(lambda _: "ok", window=100_000)
    await Agent(ScriptedModel(["ok"], window=1000), store=store).run("Hi.", session="s")
    for _ in range(4):
        await Agent(model, store=store).run("word " * 300, session="s")
    assert len(model.requests) == 4


async def test_an_agent_with_no_tools_can_read_the_cut_results_that_it_takes_over():
    reading = call("read_result", call_id="call_1_1", search="end")
    model = ScriptedModel([call("big"), call("transfer_to_writer"), *[reading, "done"] * 2])
    tools = [tool(lambda: "z" * 200_000 + "end", name="big"), Agent(name="writer").as_handoff()]
    first = await Agent(model, tools=tools).run("Go.")
    second = await Agent(model).run("Again.", history=first.messages)
    assert [each.text.endswith("zend") for each in results(second.messages)[2:]] == [True, True]
