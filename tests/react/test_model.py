import asyncio
import json
import threading
from dataclasses import replace

import pytest
from pydantic import BaseModel

from agentloop import (
    Agent,
    ConfigError,
    OutputError,
    TruncatedError,
    messages_to_json,
    model_middleware,
    tool,
)
from agentloop.core.limits import MAX_CORRECTIONS
from agentloop.models.fallback import Fallback
from agentloop.models.react.prompt import Format
from agentloop.react import ReAct
from agentloop.testing import CutStream, HttpError, Reply, ScriptedModel, Stall, call

LOOK = 'Action: look\nAction Input: {"order": "A1"}'
REFUND = 'Action: refund\nAction Input: {"order": "A1"}'
DONE = "Final Answer: Shipped."


class Order(BaseModel):
    name: str
    shipped: bool


def react(model, tools, **options):
    return Agent(model, tools=tools, mode="react", **options)


def said(request):
    return [message.text for message in request.messages]


async def streamed(agent):
    """The run's thoughts and text, as a display that honours `Retrying` would end up showing."""
    shown, kept = [], 0
    async with agent.stream("Where is A1?") as events:
        async for event in events:
            if event.type == "retrying":
                del shown[kept:]
            elif event.type == "replied":
                kept = len(shown)
            elif event.type.endswith("_delta"):
                shown.append(event)
    kinds = ("reasoning_delta", "text_delta")
    return [[event.text for event in shown if event.type == kind] for kind in kinds]


@pytest.mark.parametrize("stream", [True, False])
async def test_an_agent_runs_with_no_native_tools(serve, model, tools, ran, stream):
    fake = serve([f"Thought: Check.\n{LOOK}", DONE])
    settings = {"stream": stream, "tool_choice": "required"}
    result = await react(model, tools, settings=settings, parallel_tool_calls=False).run("A1?")

    assert (result.output, ran, fake.refusals) == ("Shipped.", ["A1"], [])
    assert fake.requests[1].last_user == f"Observation: A1 has shipped\n\n{Format().say('next')}"
    for request in fake.requests:
        native = {"tools", "tool_choice", "parallel_tool_calls", "stop", "stop_sequences"}
        assert not native & request.body.keys()
        assert request.results == []


async def test_the_environment_can_choose_the_mode(monkeypatch, tools, ran):
    monkeypatch.setenv("AGENTLOOP_MODE", "react")
    result = await Agent(ScriptedModel([LOOK, DONE]), tools=tools).run("A1?")
    assert (result.output, ran) == ("Shipped.", ["A1"])


async def test_the_prompt_follows_the_instructions_and_describes_each_argument(tools):
    model = ScriptedModel([DONE])
    await react(model, tools, instructions="Be brief.").run("A1?")
    system = model.requests[0].system
    assert system.startswith("Be brief.\n\n") and "Action Input:" in system
    assert (
        'Look an order up.\nAction: look\nAction Input: {"order": <string: Its number.>}' in system
    )
    assert '"cents": <integer, default: 100, optional>' in system


async def test_the_prompt_keeps_the_definitions_that_arguments_refer_to():
    def save(orders: list[Order], *, first: Order) -> None: ...

    model = ScriptedModel([DONE])
    await react(model, [save]).run("Save.")
    assert '"shipped": {"type": "boolean"}' in model.requests[0].system


@pytest.mark.parametrize("prompt", ['Write {"a": 1}.\n\nTools:\n{tools}', 'Write {"a": 1}.'])
async def test_the_prompt_can_be_replaced_and_never_loses_the_tools(tools, prompt):
    model = ScriptedModel([DONE])
    await Agent(ReAct(model, prompt=prompt), tools=tools).run("A1?")
    assert model.requests[0].system.startswith('Write {"a": 1}.\n\nTools:\nLook an order')
    assert "Thought" not in model.requests[0].system


def test_a_prompt_that_is_not_text_is_refused(tmp_path):
    with pytest.raises(ConfigError, match="must be text"):
        ReAct("openai:gpt-6.1-terra", prompt=tmp_path)


async def test_the_prompt_follows_middleware_that_changes_the_tools(tools):
    @model_middleware
    async def hide(ctx, request, proceed):
        shown = request.tools if len(request.messages) > 1 else request.tools[:1]
        return await proceed(replace(request, tools=shown))

    model = ScriptedModel([LOOK, DONE])
    await react(model, tools, middleware=[hide]).run("A1?")
    assert ["Action: refund" in request.system for request in model.requests] == [False, True]


async def test_without_tools_there_is_no_format():
    model = ScriptedModel(["Hello."])
    assert (await react(model, []).run("Hi")).output == "Hello."
    assert model.requests[0].system == ""


async def test_several_actions_run_at_once_and_are_answered_in_one_message():
    barrier = asyncio.Barrier(2)

    @tool(read_only=True, timeout=30)
    async def meet(who: str) -> str:
        await barrier.wait()
        return who

    model = ScriptedModel(["Action: meet[Ann]\nAction: meet[Bo]", DONE])
    await react(model, [meet]).run("Meet.")
    assert said(model.requests[1])[2:] == [
        f"Observation: [1. meet] Ann\nObservation: [2. meet] Bo\n\n{Format().say('next')}"
    ]


async def test_without_parallel_calls_one_is_asked_for_and_more_run_in_turn():
    steps = []

    @tool(read_only=True)
    async def meet(who: str) -> str:
        steps.append(who)
        for _ in range(50):
            await asyncio.sleep(0)
        steps.append(who)
        return who

    model = ScriptedModel(["Action: meet[Ann]\nAction: meet[Bo]", DONE])
    await react(model, [meet], parallel_tool_calls=False).run("Meet.")
    assert "only one Action" in model.requests[0].system
    assert steps == ["Ann", "Ann", "Bo", "Bo"]


async def test_a_read_starts_before_the_reply_ends(serve, model):
    started = threading.Event()

    @tool(read_only=True)
    def look(order: str) -> str:
        started.set()
        return "Early"

    fake = serve([Reply(LOOK, hold=started), DONE])
    await asyncio.wait_for(react(model, [look]).run("A1?"), 60)
    assert fake.requests[1].last_user.startswith("Observation: Early")


async def test_an_invented_observation_closes_the_stream_and_is_forgotten(serve, model, tools, ran):
    never_ends = Stall(f"{LOOK}\nObservation: A1 was lost\n{REFUND}\nFinal Answer: It was lost.")
    fake = serve([never_ends, DONE])
    result = await asyncio.wait_for(react(model, tools).run("A1?"), 60)

    assert (result.output, ran, len(fake.requests)) == ("Shipped.", ["A1"], 2)
    assert "was lost" not in messages_to_json(result.messages) + json.dumps(fake.requests[1].body)
    assert result.messages[1].usage.output_tokens > 0


async def test_an_invention_that_ran_out_of_tokens_does_not_spoil_its_action(
    serve, model, tools, ran
):
    serve([Reply(f"{REFUND}\nObservation: and so on and", stop="length"), DONE])
    await react(model, tools, settings={"stream": False}).run("A1?")
    assert ran == [("A1", 100)]


@pytest.mark.parametrize("text", [REFUND, REFUND[:-3], "Action: refund\nAction Input: A", DONE])
async def test_a_reply_that_was_cut_off_writes_nothing_and_is_no_answer(tools, ran, text):
    with pytest.raises(TruncatedError) as caught:
        await react(ScriptedModel([Reply(text, stop="length")]), tools).run("A1?")
    assert ran == []
    assert caught.value.partial and caught.value.partial in text


async def test_a_retried_reply_is_read_from_its_start(serve, model, tools, ran):
    serve([CutStream(f"Thought: Pay.\n{REFUND}\nAction: lo"), f"Thought: No.\n{DONE}"])
    thoughts, answer = await streamed(react(model, tools))
    assert ("".join(thoughts), "".join(answer), ran) == ("No.", "Shipped.", [])


async def test_prose_before_an_action_is_a_thought(tools, ran):
    model = ScriptedModel([f"Let me check that.\n\n{LOOK}", "It has shipped."])
    thoughts, answer = await streamed(react(model, tools))
    assert (thoughts, answer, ran) == (["Let me check that."], ["It has shipped."], ["A1"])


async def test_thoughts_and_the_answer_stream_apart_with_no_label(serve, model, tools):
    replies = [f"**Thought:** Check it. \n{LOOK}", f"Thought: Found it.\n{DONE}"]
    serve([Reply(text, chunk_size=1) for text in replies])
    thoughts, answer = await streamed(react(model, tools))
    assert ("".join(thoughts), "".join(answer)) == ("Check it.Found it.", "Shipped.")
    assert len(thoughts) > 2 and len(answer) > 1


async def test_an_action_named_none_is_no_call_and_an_answer_is_asked_for(tools, ran):
    model = ScriptedModel(["Thought: Private.\nAction: None (nothing to look up)", DONE])
    _, answer = await streamed(react(model, tools))
    assert ("".join(answer), ran) == ("Shipped.", [])
    assert "neither an Action nor a Final Answer" in model.requests[1].last_user


async def test_a_malformed_action_is_shown_corrected_and_voids_its_reply(tools, ran):
    text = f'{REFUND}\nAction: look\nAction Input: {{"order": A1 or so}}'
    model = ScriptedModel([text, LOOK, DONE])
    await react(model, tools).run("A1?")
    _, shown, correction = said(model.requests[1])
    assert (shown, ran) == (text, ["A1"])
    assert correction.startswith("The input of look must be one complete JSON object.")


@pytest.mark.parametrize("text", ["Action: look(", "Thought: Hm.\nAction: None", "Observation: 1"])
async def test_corrections_are_bounded(serve, model, tools, text):
    fake = serve(lambda _: text)
    with pytest.raises(OutputError, match="still unusable"):
        await react(model, tools).run("A1?")
    assert (len(fake.requests), fake.refusals) == (1 + MAX_CORRECTIONS, [])


async def test_labels_inside_reasoning_end_nothing(serve, model, tools, ran):
    musing = f"I could write\n{REFUND}\nObservation: and stop."
    serve([f"<think>{musing}</think>\n{LOOK}", Reply(DONE, reasoning=musing)])
    assert (await react(model, tools).run("A1?")).output == "Shipped."
    assert ran == ["A1"]


@pytest.mark.parametrize(("then", "calls"), [([DONE], []), ([LOOK, DONE], ["A1"])])
async def test_an_action_in_thinking_that_the_template_opened_is_not_run(
    serve, model, tools, ran, then, calls
):
    serve([f"I could write\n{REFUND}\nbut no.\n</think>\n{then[0]}", *then[1:]])
    assert ((await react(model, tools).run("A1?")).output, ran) == ("Shipped.", calls)


async def test_a_reply_that_ends_with_such_thinking_is_corrected(tools, ran):
    model = ScriptedModel([f"{REFUND}\n</think>", DONE])
    assert ((await react(model, tools).run("A1?")).output, ran) == ("Shipped.", [])


async def test_a_refused_stop_sequence_is_dropped_and_not_sent_again(serve, model, tools, ran):
    def stops(request):
        return request.body.keys() & {"stop", "stop_sequences"}

    def script(request):
        for name in stops(request):
            return HttpError(400, f"Unsupported parameter: '{name}' is not supported.")
        return DONE if request.turns else f"{LOOK}\nObservation: lost"

    fake = serve(script)
    agent = react(model, tools, settings={"stop": ("\nObservation:",)})
    for _ in range(2):
        assert (await agent.run("A1?")).output == "Shipped."
    refused = [] if model.startswith("openai:") else [True]  # Responses has no such field
    assert [bool(stops(request)) for request in fake.requests] == refused + [False] * 4
    assert ran == ["A1", "A1"]


async def test_a_call_that_the_server_lifted_out_of_the_text_is_run(tools, ran):
    await react(ScriptedModel([call("look", order="A1"), DONE]), tools).run("A1?")
    assert ran == ["A1"]


async def test_a_forced_tool_is_asked_for_and_enforced_on_the_first_step(tools, ran):
    model = ScriptedModel([LOOK, "Final Answer: No.", REFUND, DONE])
    result = await react(model, tools, settings={"tool_choice": "refund"}).run("A1?")
    assert "must use the tool refund" in model.requests[0].last_user
    assert (result.output, ran) == ("Shipped.", [("A1", 100)])


async def test_no_tool_runs_when_the_choice_is_none(tools, ran):
    agent = react(ScriptedModel([LOOK, DONE]), tools, settings={"tool_choice": "none"})
    assert ((await agent.run("A1?")).output, ran) == ("Shipped.", [])


@pytest.mark.parametrize("form", ["Final Answer: %s", "Final Answer:\n```json\n%s\n```", "%s"])
async def test_a_typed_answer_is_validated_and_corrected(serve, model, tools, form):
    answers = ['{"name": "look"}', '{"name": "look", "shipped": true}']
    fake = serve([LOOK, *(form % answer for answer in answers)])
    result = await react(model, tools, output=Order).run("A1?")
    assert result.output == Order(name="look", shipped=True)
    assert "shipped" in fake.requests[2].last_user
    assert not {"response_format", "text", "output_config"} & fake.requests[0].body.keys()


async def test_a_typed_answer_that_looks_like_a_call_is_not_run(tools, ran):
    class Advice(BaseModel):
        action: str
        input: str

    model = ScriptedModel(['{"action": "refund", "input": "A1"}'])
    result = await react(model, tools, output=Advice).run("What should I do?")
    assert (result.output, ran) == (Advice(action="refund", input="A1"), [])


@pytest.mark.parametrize(
    "wrap",
    [
        lambda inner: inner,
        ReAct,
        lambda inner: Fallback([ScriptedModel(lambda _: HttpError(503)), inner]),
        lambda inner: [ScriptedModel(lambda _: HttpError(503)), inner],
    ],
    ids=["alone", "wrapped", "fallback", "list"],
)
async def test_a_model_that_is_wrapped_again_is_sent_just_what_it_would_be(tools, wrap):
    async def sent(wrap, mode):
        model = ScriptedModel([f"Thought: Check.\n{LOOK}", "Final Answer: Thought: none."])
        agent = Agent(wrap(ReAct(model, prompt="Mine. {tools}")), tools=tools, mode=mode)
        assert (await agent.run("A1?")).output == "Thought: none."
        return [(request.system, said(request)) for request in model.requests]

    assert await sent(wrap, "react") == await sent(lambda inner: inner, "native")


async def test_an_outer_prompt_wins_over_an_inner_default(tools):
    model = ScriptedModel([DONE])
    await Agent(ReAct(ReAct(model), prompt="Mine. {tools}"), tools=tools).run("A1?")
    assert model.requests[0].system.startswith("Mine. Look an order")


async def test_a_native_model_can_fall_back_to_a_react_one(tools, ran):
    native = ScriptedModel([call("look", order="A1"), HttpError(503)])
    text = ScriptedModel([DONE])
    assert (await Agent([native, ReAct(text)], tools=tools).run("A1?")).output == "Shipped."
    assert said(text.requests[0]) == [
        "A1?",
        LOOK,
        f"Observation: A1 has shipped\n\n{Format().say('next')}",
    ]


async def test_a_dollar_budget_with_no_price_is_refused_before_any_request(serve, tools):
    fake = serve([DONE])
    with pytest.raises(ConfigError, match="no known price"):
        await Agent(ReAct("openai-chat:local"), tools=tools, budget={"dollars": 1}).run("A1?")
    assert fake.requests == []


async def test_one_string_is_one_stop_sequence(serve, tools):
    fake = serve([DONE])
    await react("openai-chat:local", tools, settings={"stop": "Observation:"}).run("A1?")
    assert fake.requests[0].body["stop"] == ["Observation:"]


@pytest.mark.parametrize("size", [1, 9, 1000])
async def test_the_answer_after_thinking_that_the_template_opened_is_streamed_once(tools, size):
    text = "It has.\n</think>\nFinal Answer: It has shipped, and is on its way."
    async with react(ScriptedModel([Reply(text, chunk_size=size)]), tools).stream("A1?") as events:
        kinds = [event.type async for event in events]
    assert "retrying" not in kinds and events.result.output == text.partition(": ")[2]
    assert size == 1000 or kinds.count("text_delta") > 2
