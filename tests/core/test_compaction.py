import re

import pytest

from agentloop import (
    Agent,
    AssistantMessage,
    ContextOverflowError,
    MemoryStore,
    Text,
    ToolResult,
    Usage,
    UserMessage,
    events,
    messages_from_json,
    messages_to_json,
    tool,
)
from agentloop.data.cuts import apply_cut, clear, cut
from agentloop.data.history import every_message
from agentloop.testing import HttpError, Reply, ScriptedModel, call
from tests.histories import assert_valid, results


@tool(read_only=True)
def page(number: int) -> str:
    return f"page {number} " * 200


def reader(turns):
    """A script that reads pages, and writes a summary when it is asked with no tools."""
    numbers = iter(range(turns))

    def script(request):
        tools = request.body.get("tools") if hasattr(request, "body") else request.tools
        if not tools:
            return "So far, pages were read."
        number = next(numbers, None)
        calls = [] if number is None else [call("page", number=number)]
        return Reply("" if calls else "done", calls, reasoning=f"Thinking about {number}.")

    return script


async def compactions(agent, prompt="Read it all.", **options):
    async with agent.stream(prompt, **options) as stream:
        found = [event async for event in stream if isinstance(event, events.Compacted)]
    return found, stream.result


@pytest.mark.parametrize(
    "model", ["anthropic:claude-sonnet-5-6", "openai:test", "openai-chat:test"]
)
async def test_300_turns_end_well_in_a_small_window_that_only_the_provider_knows(model, serve):
    provider = serve(reader(300), window=8000)
    found, result = await compactions(Agent(model, tools=[page], max_steps=400))
    assert result.output == "done"
    assert len(provider.refusals) <= 3, "the window is learnt, and no changed history is refused"
    assert all("token" in refusal or "context" in refusal for refusal in provider.refusals)
    assert any(entry.summary for entry in found)
    assert len(found) < 100
    assert_valid(result.messages)
    everything = results(every_message(result.messages))
    assert [each.value for each in everything] == [page(number) for number in range(300)]


async def test_old_results_are_cleared_first_and_stay_readable():
    script = [call("page", number=number) for number in range(12)]
    model = ScriptedModel([*script, call("read_result", call_id="call_1_1"), "done"], window=7000)
    found, result = await compactions(Agent(model, tools=[page]))
    assert [bool(entry.summary) for entry in found] == [False]
    first, *_, reread = results(result.messages)
    assert "cleared" in first.text
    assert reread.text.startswith(page(0))


async def test_a_summary_keeps_the_rules_and_the_question_and_is_paid_for():
    rules = UserMessage((Text("Be brief."),), "system")
    store, model = MemoryStore(), ScriptedModel(reader(80), window=4000)
    agent = Agent(model, tools=[page], max_steps=99, store=store)
    _, result = await compactions(agent, history=[rules], session="s")
    assert [message.text for message in result.messages[:3:2]] == ["Be brief.", "Read it all."]
    assert "So far, pages were read." in result.messages[1].text
    assert len(result.usage.calls) == len(model.requests) > 81
    assert (await agent.resume("s")).messages == result.messages
    assert messages_from_json(messages_to_json(result.messages)) == result.messages


async def test_a_long_chat_with_no_tools_is_summarised_in_pieces_that_fit():
    model = ScriptedModel(lambda request: "Noted.", window=3000)
    history = []
    for number in range(40):
        history += (await Agent(model).run(f"Fact {number}. " * 100)).messages
    result = await Agent(model).run("What now?", history=history)
    assert result.messages[0].author == "harness"
    assert len(list(every_message(result.messages))) == len(history) + 3


async def test_a_prompt_that_can_never_fit_raises_without_looping():
    model = ScriptedModel([], window=100)
    with pytest.raises(ContextOverflowError, match="cannot be made shorter"):
        await Agent(model, tools=[page]).run("word " * 5000)
    assert len(model.requests) == 1


async def test_each_attempt_must_make_progress_against_a_provider_that_always_overflows():
    overflow = HttpError(400, code="context_length_exceeded")
    model = ScriptedModel(lambda request: overflow if request.turns else call("page", number=1))
    with pytest.raises(ContextOverflowError) as caught:
        await Agent(model, tools=[page]).run("go")
    assert len(model.requests) < 10
    assert results(every_message(caught.value.messages))[0].value == page(1)


async def test_large_instructions_do_not_count_as_something_to_compact():
    model = ScriptedModel(reader(10), window=128_000)
    found, result = await compactions(Agent(model, tools=[page], instructions="x" * 310_000))
    assert (found, result.output) == ([], "done")


@pytest.mark.parametrize("padding", [300, 1500, 20_000])
async def test_each_summarised_result_reaches_the_summariser_once(padding):
    numbers = iter(range(300))

    def script(request):
        if not request.tools:
            return "Facts were read."
        number = next(numbers, None)
        return "done" if number is None else call("fact", number=number)

    @tool(read_only=True)
    def fact(number: int) -> str:
        return f"<start {number}> {'so ' * padding}<end {number}>"

    model = ScriptedModel(script, window=16_000)
    result = await Agent(model, tools=[fact], max_steps=400).run("go")
    record = "".join(request.last_user for request in model.requests if not request.tools)
    summarised = len(results(result.messages[0].replaces))
    assert summarised > 150 and "Result cleared" not in record
    for edge in ("start", "end"):
        assert re.findall(rf"<{edge} (\d+)>", record) == [str(n) for n in range(summarised)]


async def test_a_sum_of_a_providers_passes_is_not_taken_for_the_size_of_the_context():
    chat = [UserMessage((Text("Fact. " * 1000),)), AssistantMessage((Text("Noted."),))] * 30
    searched = AssistantMessage((Text("Found."),), usage=Usage(1_100_000, 50, summed=True))
    history = [*chat, UserMessage((Text("Search."),)), searched]
    agent = Agent(ScriptedModel(lambda request: "ok", window=1_000_000))
    assert (await compactions(agent, history=history))[0] == []
    agent = Agent(ScriptedModel(lambda request: "ok", window=70_000))
    assert len((await compactions(agent, history=history))[0]) == 1


async def test_a_result_that_is_cut_and_then_cleared_keeps_what_the_harness_said():
    first = ToolResult("c", "pay", (Text("x" * 9000),), "unknown", "Outcome unknown.")
    second = apply_cut(first, cut(first, 500))
    assert apply_cut(second, clear(second)).notice.startswith("Outcome unknown. [Result cleared")


@pytest.mark.parametrize("stored", [False, True])
async def test_a_pinned_tools_latest_result_is_in_every_request(stored):
    plan = tool(lambda version: f"Plan {version}: " + "step " * 150, name="plan", pinned=True)
    missed, summaries, steps = [], [], []

    def script(request):
        if not request.tools:
            summaries.append(request)
            return "So far, pages were read."
        steps.append(number := len(steps))
        latest = f"Plan {1 + (number > 60)}: " + "step " * 150
        if number and not any(latest in message.text for message in request.messages):
            missed.append(number)
        if number in (0, 60):
            return call("plan", version=1 + number // 60)
        return "done" if number % 25 == 0 else Reply("Hm. " * 50, [call("page", number=number)])

    store = MemoryStore() if stored else None
    agent, messages = Agent(ScriptedModel(script, window=4000), tools=[page, plan], store=store), []
    for _ in range(12):
        options = {"session": "s"} if stored else {"history": messages}
        messages = (await agent.run("Go on.", **options)).messages
    assert (missed, len(summaries) > 10) == ([], True)
    assert not any("Plan 1" in message.text for message in messages)
    assert not stored or await store.read_snapshot("s")
