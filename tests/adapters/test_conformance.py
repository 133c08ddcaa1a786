"""What every adapter does alike, streamed or not. FakeProvider refuses what the vendors refuse."""

import json
import threading
from dataclasses import dataclass

import pytest

from agentloop import (
    Agent,
    AuthError,
    Budget,
    ConfigError,
    ContextOverflowError,
    QuotaError,
    RateLimitError,
    RefusalError,
    RequestError,
    Settings,
    Tool,
    TruncatedError,
    UnavailableError,
    Usage,
    tool,
)
from agentloop.adapters import model_from_name
from agentloop.messages import Reasoning
from agentloop.testing import Call, CutStream, HttpError, Raw, Reply, StreamError, call
from tests.adapters.exchanges import ADAPTERS, PDF, PNG, ask, objects, sse, tide, wind
from tests.histories import assert_valid, outcomes, results

BOTH = [call("tide", port="Brest"), call("wind", port="Cork")]
CAN_BE_FORCED = {"anthropic": "claude-sonnet-5"}


async def test_text_arrives_whole_and_as_deltas(bench):
    text = '潮汐 🌊 "quoted" \\ \u2028 line\n' * 3
    agent = bench.agent([Reply(text, chunk_size=5)], instructions="Be brief.")
    async with agent.stream("Hello") as events:
        deltas = [event.text async for event in events if event.type == "text_delta"]
    assert events.result.output == "".join(deltas) == text
    assert (len(deltas) > 1) == bench.stream == bool(bench.bodies[0].get("stream"))
    assert "Be brief." in json.dumps(bench.bodies[0])


async def test_results_go_back_in_call_order_under_the_providers_ids(bench):
    calls = [Call("wind", '{"port":"Cork"}', "id_1"), Call("tide", '{"port":"Brest"}', "id_2")]
    result = await bench.agent([Reply("Looking.", calls), "Done."], tide, wind).run("Go")
    assert [each.call_id for each in results(result.messages)] == ["id_1", "id_2"]
    failed, worked = bench.fake.requests[1].results
    assert "the mast is down" in failed and worked == "high at Brest"
    assert json.dumps(bench.bodies[1]).count('"id_1"') == 2
    assert result.messages[1].text == "Looking."
    if bench.route == "anthropic":
        assert [o["tool_use_id"] for o in objects(bench.bodies[1]) if o.get("is_error")] == ["id_1"]


@pytest.mark.parametrize("id", ["", "call_0", "fn.tides:4", "x" * 90])
async def test_blank_repeated_and_illegal_ids_are_answered(bench, id):
    twice = [Call("tide", '{"port":"A"}', id), Call("tide", '{"port":"B"}', id)]
    result = await bench.agent([twice, twice, "Done."], tide).run("Go")
    assert_valid(result.messages)
    assert bench.fake.requests[-1].results == ["high at A", "high at B"] * 2


async def test_tool_names_that_a_provider_refuses_are_aliased_both_ways(bench):
    names = ["harbour.book", "harbour_book", "harbour/book", "查询潮汐", "long" * 40]
    tools = [Tool.from_schema({"name": n, "description": "Odd."}, lambda n=n: n) for n in names]

    def script(request):
        declared = [o["name"] for o in objects(request.body["tools"]) if "Odd." in o.values()]
        return "Done." if request.turns else [call(name) for name in declared]

    result = await bench.agent(script, *tools).run("Go")
    assert [each.name for each in result.messages[1].tool_calls] == names
    assert bench.fake.requests[1].results == names


@pytest.mark.parametrize("choice", ["auto", "none", "required", "tide"])
async def test_tool_choice_is_sent_in_the_wires_form(bench, choice):
    name = CAN_BE_FORCED.get(bench.wire)
    await bench.agent(["OK"], tide, name=name, settings={"tool_choice": choice}).run("Go")
    expected = {
        "openai": {"tide": {"type": "function", "name": "tide"}},
        "openai-chat": {"tide": {"type": "function", "function": {"name": "tide"}}},
        "anthropic": {
            "auto": {"type": "auto"},
            "none": {"type": "none"},
            "required": {"type": "any"},
            "tide": {"type": "tool", "name": "tide"},
        },
    }
    assert bench.bodies[0]["tool_choice"] == expected[bench.wire].get(choice, choice)


async def test_forcing_is_never_sent_where_it_would_be_refused(bench):
    settings = {"tool_choice": "required"}
    for tools in ([tide], []):
        agent = bench.agent(["OK"], *tools, settings=settings, parallel_tool_calls=False)
        await agent.run("Go")
        assert not bench.fake.refusals


@pytest.mark.parametrize("parallel", [True, False])
async def test_the_parallel_switch_is_the_providers_own(bench, parallel):
    await bench.agent(["OK"], tide, parallel_tool_calls=parallel).run("Go")
    body = bench.bodies[0]
    if bench.wire == "anthropic":
        assert body.get("tool_choice", {}).get("disable_parallel_tool_use", False) != parallel
    else:
        assert body.get("parallel_tool_calls", True) == parallel


@pytest.mark.parametrize(
    ("stop", "error"),
    [("length", TruncatedError), ("refusal", RefusalError), ("a_new_reason", TruncatedError)],
)
async def test_a_reply_that_did_not_end_is_an_error_and_writes_nothing(bench, stop, error):
    moored = []
    moor = tool(name="moor")(lambda: moored.append(1))
    with pytest.raises(error) as raised:
        await bench.agent([Reply("So far", [call("moor")], stop=stop)], moor).run("Go")
    assert raised.value.partial == "So far" and not moored
    assert_valid(raised.value.messages)


@pytest.mark.parametrize("route", ["anthropic", "litellm-anthropic"])
class TestAnthropicsOwn:
    async def test_a_paused_turn_is_sent_back_with_nothing_after_it(self, bench):
        result = await bench.agent([Reply("Searching. ", stop="pause"), "Found."], tide).run("Go")
        assert result.output == "Found." and not bench.fake.refusals
        last = bench.bodies[1]["messages"][-1]
        assert last["role"] == "assistant" and last["content"][-1]["type"] == "server_tool_use"

    async def test_a_failed_schema_enforcement_runs_nothing_and_is_asked_again(self, bench):
        moored = []
        moor = tool(name="moor")(lambda: moored.append(1))
        script = [Reply(calls=[call("moor")], stop="malformed"), "OK"]
        assert (await bench.agent(script, moor).run("Go")).output == "OK" and not moored

    async def test_running_past_the_window_is_an_overflow(self, bench):
        model = bench.model([Reply("So far", stop="model_context_window_exceeded")])
        with pytest.raises(ContextOverflowError):
            await ask(model, stream=bench.stream)

    @pytest.mark.parametrize("tools", [[tide], []])
    async def test_prompt_caching_is_on_for_an_agent_with_tools(self, bench, tools):
        await bench.agent(["OK"], *tools, instructions="Be brief.").run("Go")
        assert any("cache_control" in each for each in objects(bench.bodies[0])) == bool(tools)


async def test_reasoning_goes_back_to_its_provider_and_is_not_the_answer(bench):
    script = [Reply("Looking.", BOTH, "First thought"), Reply("", BOTH, "Second thought"), "Done."]
    agent = bench.agent(script, tide, wind, settings={"reasoning": "low"})
    async with agent.stream("Go") as events:
        thought = "".join([e.text async for e in events if e.type == "reasoning_delta"])
    assert thought == "First thoughtSecond thought" and events.result.output == "Done."
    assert isinstance(events.result.messages[1].content[0], Reasoning)
    sent = json.dumps(bench.bodies[2])
    assert sent.count("First thought") == sent.count("Second thought") == 1
    assert not bench.fake.refusals


async def test_what_was_sent_is_never_rewritten(bench):
    await bench.agent([Reply("", BOTH, "Hm"), BOTH, "Done."], tide, wind).run("Go")
    second, third = (request.items for request in bench.fake.requests[1:])
    for each in objects([second, third]):
        each.pop("cache_control", None)
    assert third[: len(second)] == second


@pytest.mark.parametrize("media", [PNG, PDF], ids=["image", "pdf"])
@pytest.mark.parametrize("place", ["prompt", "result"])
async def test_media_reaches_the_model_as_media(bench, media, place):
    chart = tool(name="chart", read_only=True)(lambda: media if place == "result" else "none")
    agent = bench.agent([[call("chart"), call("tide", port="A")], "Seen."], chart, tide)
    await agent.run(["Look.", media] if place == "prompt" else "Look.")
    kinds = {
        "image/png": "image image_url input_image",
        "application/pdf": "document file input_file",
    }
    blocks = [
        o for o in objects(bench.bodies[1]) if o.get("type") in kinds[media.media_type].split()
    ]
    assert len(blocks) == 1 and media.data in json.dumps(blocks)


async def test_usage_counts_the_cache_and_reasoning_once(bench):
    spent = Usage(1000, 200, 600, 100, 50)
    script = [Reply(calls=BOTH, usage=spent), Reply("OK", usage=spent)]
    usage = (await bench.agent(script, tide, wind).run("Go")).usage
    assert usage == Usage(2000, 400, 1200, 200, 100, calls=usage.calls)


async def test_a_reply_is_billed_as_the_model_said_it_would_be(bench):
    model = bench.model(["OK"], "claude-sonnet-4-6" if bench.wire == "anthropic" else "gpt-4.1")
    usage = (await ask(model, stream=bench.stream)).usage
    assert (usage.provider, usage.model) == (model.billing.provider, model.billing.model)
    assert model.billing.cost == 0 and usage.cost > 0


async def test_a_dollar_budget_on_an_unpriced_model_is_refused_before_any_request(bench):
    with pytest.raises(ConfigError, match="no known price"):
        await bench.agent(["OK"], name="home-made", budget=Budget(dollars=1)).run("Go")
    assert not bench.bodies


async def test_tools_and_a_typed_answer_work_together(bench):
    @dataclass
    class Report:
        height: int

    result = await bench.agent([BOTH, '{"height": 4}'], tide, wind, output=Report).run("Go")
    assert result.output == Report(4) and outcomes(result.messages) == ["ok", "error"]
    assert not bench.fake.refusals


async def test_neutral_settings_are_accepted(bench):
    settings = {"max_tokens": 777, "temperature": 0.5, "reasoning": "max", "stop": ("END",)}
    await bench.agent(["OK"], tide, settings=settings).run("Go")
    assert 777 in bench.bodies[0].values() and not bench.fake.refusals


async def test_raw_extras_reach_only_their_own_provider(bench):
    extra = {prefix: {"metadata": {"user_id": prefix}} for prefix in ("openai", "anthropic")}
    extra[bench.prefix] = {"service_tier": "auto", "extra_headers": {"x-team": "tides"}}
    await bench.agent(["OK"], settings={"extra": extra}).run("Go")
    assert bench.fake.requests[0].headers["x-team"] == "tides"
    assert "metadata" not in bench.bodies[0] and "extra_headers" not in bench.bodies[0]
    assert bench.bodies[0].get("service_tier") == "auto" or bench.prefix == "litellm"


@pytest.mark.parametrize(
    ("fault", "error", "requests"),
    [
        (HttpError(400), RequestError, 1),
        (HttpError(401), AuthError, 1),
        (HttpError(404), RequestError, 1),
        (HttpError(402), QuotaError, 1),
        (HttpError(429, code="insufficient_quota"), QuotaError, 1),
        (HttpError(400, "Your credit balance is too low"), QuotaError, 1),
        (HttpError(429), RateLimitError, 4),
        (HttpError(529), UnavailableError, 4),
        (StreamError("So far"), UnavailableError, 4),
        (StreamError("So far", code="rate_limit_error"), RateLimitError, 4),
        (StreamError("So far", code="invalid_request_error"), RequestError, 1),
        (CutStream("So far"), UnavailableError, 4),
        (CutStream("So far", abort=True), UnavailableError, 4),
        (CutStream(call("tide", port="A")), UnavailableError, 4),
        (Raw("<html>Sign in</html>", "text/html"), UnavailableError, 4),
    ],
    ids=str,
)
async def test_a_failure_is_typed_and_retried_only_if_transient(bench, fault, error, requests):
    if bench.route == "litellm-anthropic" and isinstance(fault, StreamError):
        error, requests = UnavailableError, 4  # LiteLLM drops the type of such an error
    model = bench.model(lambda _: fault)
    with pytest.raises(error) as raised:
        await ask(model, stream=bench.stream)
    assert type(raised.value) is error and model.name in str(raised.value)
    assert len(bench.bodies) == requests


async def test_a_prompt_that_is_too_long_is_an_overflow(bench):
    with pytest.raises(ContextOverflowError):
        await ask(bench.model(["OK"], window=1), stream=bench.stream)


async def test_text_from_a_broken_attempt_is_declared_void(bench):
    agent = bench.agent([CutStream("The tide is lo"), StreamError("The ti"), "The tide is high."])
    shown, retries = "", 0
    async with agent.stream("Go") as events:
        async for event in events:
            retries += event.type == "retrying"
            shown = "" if event.type == "retrying" else shown
            shown += event.text if event.type == "text_delta" else ""
    assert shown == events.result.output == "The tide is high." and retries == 2


async def test_broken_arguments_never_run_and_go_back_as_valid_json(bench):
    result = await bench.agent([Call("tide", '{"port":"Bre'), "Sorry."], tide).run("Go")
    assert outcomes(result.messages) == ["invalid"]
    assert "Bre" in bench.fake.requests[1].results[0]
    sent = [o.get("arguments", o.get("input")) for o in objects(bench.fake.requests[1].items)]
    assert [each for each in sent if each is not None] in (["{}"], [{}])


@pytest.mark.parametrize("arguments", ["", "{}", "null"])
async def test_blank_arguments_are_no_arguments(bench, arguments):
    boats = tool(name="list_boats")(lambda: "two")
    await bench.agent([Call("list_boats", arguments), "OK"], boats).run("Go")
    assert bench.fake.requests[1].results == ["two"]


async def test_surrogates_are_joined_or_replaced_wherever_they_stand(bench):
    text = "a \ud83c\udf0a b \ud800"
    echo = tool(name="echo", description=text)(lambda: text)
    await bench.agent([call("echo"), "OK"], echo, instructions=text).run(text)
    assert len(bench.bodies) == 2
    assert json.dumps(bench.bodies[1], ensure_ascii=False).count("a 🌊 b \ufffd") == 4


async def test_a_read_starts_while_its_reply_is_still_streaming(route, serve):
    started = threading.Event()
    peek = tool(name="peek", read_only=True)(lambda: started.set())
    serve([Reply(calls=[call("peek"), call("peek")], hold=started, hold_after=1), "OK"])
    kind, name, _ = ADAPTERS[route]
    assert (await Agent(kind(name), tools=[peek]).run("Go")).output == "OK"


SEARCHES = {
    "anthropic": (
        {"type": "web_search_20250305", "name": "web_search"},
        [
            {
                "type": "server_tool_use",
                "id": "srvtoolu_1",
                "name": "web_search",
                "input": {"q": "t"},
            },
            {"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1", "content": []},
        ],
    ),
    "openai": (
        {"type": "web_search"},
        [{"type": "web_search_call", "id": "ws_1", "status": "completed", "action": {"q": "t"}}],
    ),
}


def searched(wire, blocks, stream):
    """A reply in which the provider ran its own search, and then answered."""
    if wire == "openai":
        text = {"type": "message", "role": "assistant", "content": [{"text": "Found."}]}
        whole = {"status": "completed", "output": [*blocks, text]}
        events = [{"type": "response.completed", "response": whole}]
    else:
        blocks = [*blocks, {"type": "text", "text": "Found."}]
        usage = {"input_tokens": 1, "output_tokens": 1}
        whole = {"model": "claude", "content": blocks, "stop_reason": "end_turn", "usage": usage}
        events = [{"type": "message_start", "message": {"id": "msg_1", "usage": usage}}]
        for index, block in enumerate(blocks):
            start = {**block, "input": {}} if "input" in block else block
            start = {**block, "text": ""} if "text" in block else start
            events.append({"type": "content_block_start", "index": index, "content_block": start})
            delta = {"type": "input_json_delta", "partial_json": json.dumps(block.get("input"))}
            delta = {"type": "text_delta", "text": block["text"]} if "text" in block else delta
            if start != block:
                events.append({"type": "content_block_delta", "index": index, "delta": delta})
            events.append({"type": "content_block_stop", "index": index})
        ending = {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": usage}
        events += [ending, {"type": "message_stop"}]
    return Raw(sse(*events)) if stream else Raw(json.dumps(whole), "application/json")


@pytest.mark.parametrize("route", ["openai", "anthropic", "litellm-anthropic"])
async def test_a_providers_own_tool_passes_through_and_its_blocks_come_back(bench):
    definition, blocks = SEARCHES[bench.wire]
    script = [searched(bench.wire, blocks, bench.stream), "OK", "OK"]
    agent = bench.agent(script, tide, settings={"extra": {bench.prefix: {"tools": [definition]}}})
    first = await agent.run("Search.")
    assert first.output == "Found." and not results(first.messages)
    await agent.run("More.", history=first.messages)
    assert definition in bench.bodies[1]["tools"]
    assert [each for each in objects(bench.fake.requests[1].items) if each in blocks] == blocks
    await agent.run("More.", history=first.messages, model=model_from_name("openai-chat:other"))
    assert "web_search" not in json.dumps(bench.bodies[2])


async def test_a_parameter_refused_by_name_is_dropped_and_remembered(bench, caplog):
    def script(request):
        refused = {"stop", "stop_sequences", "temperature"} & set(request.body)
        return HttpError(400, f"Unsupported parameter: '{min(refused)}'") if refused else "OK"

    model = bench.model(script, f"picky-{bench.stream}")
    agent = Agent(model, settings=Settings(stream=bench.stream, stop=("END",), temperature=0.5))
    await agent.run("Go")
    asked = len(bench.bodies)
    await agent.run("Go")
    assert asked > 1 and len(bench.bodies) == asked + 1 and "asked again without" in caplog.text
