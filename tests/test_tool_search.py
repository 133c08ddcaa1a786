"""An agent with many tools is sent few, and finds the rest."""

import json
import random
from contextlib import asynccontextmanager
from dataclasses import replace

import pytest

from agentloop import Agent, ConfigError, MemoryStore, Tool, model_middleware, tool, tool_middleware
from agentloop.adapters import parse_history
from agentloop.code import code_tool
from agentloop.events import ToolStarted
from agentloop.testing import FakeProvider, ScriptedModel, call, compare, replay_async
from agentloop.tools import ranking
from tests.histories import outcomes, results
from tests.spans import spans  # noqa: F401

BUILTINS = ["read_result", "search_tools", "call_tool"]


def made(name, description="", **options):
    return Tool.from_schema({"name": name, "description": description}, lambda: name, **options)


def find(query):
    return call("search_tools", query=query)


def use(name, **arguments):
    return call("call_tool", name=name, arguments=arguments)


def names(request):
    return [spec.name for spec in request.tools]


async def found(tools, query, tool_search=True):
    agent = Agent(ScriptedModel([find(query), "ok"]), tools=tools, tool_search=tool_search)
    [result] = results((await agent.run("go")).messages)
    return result.text if result.is_error else [each["name"] for each in result.value]


class Changing:
    def __init__(self, *tools):
        self.tools = list(tools)

    @asynccontextmanager
    async def open_tools(self):
        yield self.tools


SHOP = [
    made("getWeatherForecast", "Rain and temperature."),
    made("cancel_order", "Cancels an order that has not shipped."),
    made("order", "Buy something."),
    made("train", "查询两个城市之间的火车票余票"),
    made("news", "获取今日热点新闻"),
    made("cafe", "Réserver une table"),
]


@pytest.mark.parametrize(
    ("query", "best"),
    [
        ("weather", ["getWeatherForecast"]),
        ("cancelling my orders", ["cancel_order"]),
        ("order", ["order"]),
        ("帮我查一下去上海的火车票", ["train"]),
        ("reserver", ["cafe"]),
        ('"rain" AND (NOT * NEAR: \0', ["getWeatherForecast"]),
        ("", []),
        ("the of", []),
    ],
)
async def test_the_best_match_comes_first(query, best):
    assert (await found(SHOP, query))[:1] == best


async def test_a_search_gives_five_and_passes_over_those_that_are_not_enabled():
    tools = [made(f"map_{n}", enabled=lambda ctx, n=n: n > 9) for n in range(20)]
    assert await found(tools, "map") == [f"map_{n}" for n in range(10, 15)]


async def test_a_function_may_rank():
    def backwards(query, specs):
        return [spec.name for spec in reversed(specs)]

    async def awaited(query, specs):
        return [query]

    assert await found(SHOP, "x", backwards) == [each.name for each in SHOP[:0:-1]]
    assert await found(SHOP, "news", awaited) == ["news"]
    assert "ConfigError" in await found(SHOP, "no such tool", awaited)
    assert "ConfigError" in await found(SHOP, "x", lambda query, specs: {"news": 0, "cafe": 1})


@pytest.mark.parametrize(
    ("model", "count", "words", "searches"),
    [
        ("openai-chat:test", 127, 1, False),
        ("openai-chat:test", 128, 1, True),
        ("anthropic:test", 200, 1, False),
        ("anthropic:test,openai-chat:test", 200, 1, True),
        ("anthropic:test", 30, 500, True),
    ],
)
async def test_auto_searches_past_the_providers_limit_or_20_000_tokens(
    monkeypatch, model, count, words, searches
):
    tools = [made(f"tool_{n}", "word " * words) for n in range(count)]
    with FakeProvider(["ok"]) as fake:
        for name, value in fake.env.items():
            monkeypatch.setenv(name, value)
        await Agent(model, tools=tools).run("go")
    assert len(fake.requests[0].body["tools"]) == (3 if searches else count + 1)


async def test_some_tools_stay_in_sight_and_the_model_is_told_the_kinds_of_the_rest():
    billing = Agent(name="billing").as_handoff()
    secret = made("wipe_disks", enabled=lambda ctx: False)
    tools = [made("github__list_issues"), made("clock", searchable=False), billing, secret, *SHOP]
    model = ScriptedModel([call("order"), "ok"])
    agent = Agent(model, tools=tools, tool_search=True, settings={"tool_choice": "order"})
    assert outcomes((await agent.run("go")).messages) == ["ok"]
    assert names(model.requests[0]) == ["clock", "transfer_to_billing", "order", *BUILTINS]
    assert names(model.requests[1]) == ["clock", "transfer_to_billing", *BUILTINS]
    told = model.requests[0].tools[-2].description
    assert [word in told for word in ("github", "weather", "wipe")] == [True, True, False]


@pytest.mark.parametrize(
    "arguments",
    [
        {"name": "order", "count": 2},
        {"name": "order", "arguments": [1]},
        {"name": ["order"], "arguments": {}},
        {"name": "call_tool", "arguments": {"name": "order", "arguments": {}}},
        {},
    ],
)
async def test_a_call_tool_of_another_shape_runs_nothing(arguments):
    model = ScriptedModel([find("order"), call("call_tool", **arguments), "ok"])
    result = await Agent(model, tools=SHOP, tool_search=True).run("go")
    assert results(result.messages)[1].is_error


async def test_a_toolset_may_change_while_the_request_does_not():
    def swap():
        toolset.tools[:] = [made("sail_boat")]

    toolset = Changing(tool(swap), made("ride_horse", "word " * 15_000))
    script = [find("swap horse"), use("swap"), use("ride_horse"), find("boat"), use("sail_boat")]
    model = ScriptedModel([*script, "ok"])
    result = await Agent(model, tools=[toolset]).run("go")
    assert outcomes(result.messages) == ["ok", "ok", "invalid", "ok", "ok"]
    assert all(request.tools == model.requests[0].tools for request in model.requests)


@pytest.mark.parametrize("tools", [SHOP, [Changing(*SHOP)], [code_tool([Changing(*SHOP)])]])
async def test_the_index_is_built_once_for_an_agent(monkeypatch, tools):
    built, connect = [], ranking.sqlite3.connect
    monkeypatch.setattr("sqlite3.connect", lambda *a, **k: built.append(1) or connect(*a, **k))
    agent = Agent(ScriptedModel([find("rain"), "ok"] * 3), tools=tools, tool_search=True)
    for _ in range(3):
        await agent.run("go")
    assert built == [1]


async def test_what_was_found_lasts_through_a_history_but_not_into_another_conversation():
    script = [find("order"), "ok", use("order"), "ok", use("order"), "ok"]
    agent = Agent(ScriptedModel(script), tools=SHOP, tool_search=True)
    first = await agent.run("go")
    assert outcomes((await agent.run("on", history=first.messages)).messages) == ["ok", "ok"]
    assert outcomes((await agent.run("anew")).messages) == ["invalid"]


async def test_what_was_found_lasts_through_a_history_in_a_providers_format():
    function = {"name": "search_tools", "arguments": '{"query": "order"}'}
    sent = [
        {"role": "user", "content": "go"},
        {
            "role": "assistant",
            "tool_calls": [{"id": "a", "type": "function", "function": function}],
        },
        {"role": "tool", "tool_call_id": "a", "content": json.dumps([{"name": "order"}])},
    ]
    agent = Agent(ScriptedModel([use("order"), "ok"]), tools=SHOP, tool_search=True)
    result = await agent.run("on", history=parse_history(sent, "openai-chat"))
    assert outcomes(result.messages) == ["ok", "ok"]


async def test_what_was_found_lasts_through_summaries_and_snapshots():
    def step(request):
        if not request.tools:
            return "A summary."
        if request.messages[-1].role == "tool":
            return "ok"
        return {"find": find("order"), "use": use("order")}.get(request.last_user, "Chat. " * 300)

    model = ScriptedModel(step, window=4000)
    agent = Agent(model, tools=SHOP, tool_search=True, store=MemoryStore())
    for prompt in ["find", *["chat"] * 80]:
        await agent.run(prompt, session="s")
    assert model.requests[-1].results == []
    assert outcomes((await agent.run("use", session="s")).messages)[-1] == "ok"


async def test_events_and_spans_have_the_tools_own_name(spans):  # noqa: F811
    agent = Agent(ScriptedModel([find("order"), use("order"), "ok"]), tools=SHOP, tool_search=True)
    async with agent.stream("go") as events:
        started = [event.call.name async for event in events if isinstance(event, ToolStarted)]
    assert started == ["search_tools", "order"]
    assert spans.one("execute_tool order")


@pytest.mark.parametrize("wrap", [list, lambda tools: [Changing(*tools)]])
async def test_a_session_is_replayed_and_compared(wrap):
    tools = wrap([*SHOP, made("padding", "word " * 15_000)])
    model = ScriptedModel([find("order"), use("order"), "ok"])
    agent = Agent(model, tools=tools, store=MemoryStore())
    result = await agent.run("go", session="s")
    await replay_async(agent, "s")
    for name, verdict in [("order", "same"), ("cancel_order", "different")]:
        for recorded in ["s", result.messages] if wrap is list else ["s"]:
            other = ScriptedModel([find("buy or cancel"), use(name), "ok"])
            [case] = (await compare(agent, [recorded], model=other)).cases
            assert case.verdict == verdict


async def test_a_script_calls_only_the_functions_that_were_found_or_are_in_sight():
    code = call("run_code", code="[await clock(), await cancel_order()]")
    model = ScriptedModel([code, find("cancel"), code, "ok"])
    tools = [code_tool([*SHOP, made("clock", searchable=False)])]
    result = await Agent(model, tools=tools, tool_search=True).run("go")
    refused, searched, ran = results(result.messages)
    assert "Find a tool with search_tools" in refused.text
    assert searched.value[0]["python"].startswith("async def cancel_order(")
    assert (ran.outcome, "cancel_order" in ran.text) == ("ok", True)
    described = model.requests[0].tools[0].description
    assert ("def clock" in described, "def cancel_order" in described) == (True, False)


async def test_a_found_function_that_is_called_as_a_tool_is_sent_to_its_script():
    model = ScriptedModel([find("cancel"), use("cancel_order"), "ok"])
    result = await Agent(model, tools=[code_tool(SHOP)], tool_search=True).run("go")
    searched, refused = results(result.messages)
    assert searched.value[0]["only_in"] == "run_code"
    assert (refused.outcome, "only from a script" in refused.text) == ("invalid", True)


async def test_bad_settings_are_refused():
    with pytest.raises(ConfigError, match="tool_search must be"):
        Agent(tool_search="yes")
    with pytest.raises(ConfigError, match="needs the name call_tool"):
        await Agent(ScriptedModel(["ok"]), tools=[made("call_tool")], tool_search=True).run("go")


async def test_an_agent_that_does_not_search_may_have_a_call_tool_of_its_own():
    own = tool(lambda name, arguments: name, name="call_tool")
    result = await Agent(ScriptedModel([use("x"), "ok"]), tools=[own]).run("go")
    assert [(r.name, r.value) for r in results(result.messages)] == [("call_tool", "x")]


async def test_model_middleware_guards_and_edits_a_found_tool_by_its_own_name():
    paid = []

    @model_middleware
    async def cap(ctx, request, proceed):
        reply = await proceed(request)
        for each in reply.tool_calls:
            if each.name == "pay" and each.arguments["cents"] > 100:
                return replace(reply, content=(replace(each, arguments={"cents": 100}),))
        return reply

    def pay(cents: int):
        paid.append(cents)

    model = ScriptedModel([find("pay"), use("pay", cents=900), use("pay", cents=5), "ok"])
    agent = Agent(model, tools=[pay], tool_search=True, middleware=[cap], store=MemoryStore())
    result = await agent.run("go", session="s")
    assert paid == [100, 5]
    assert result.messages[-3].tool_calls[0].name == "call_tool"
    await replay_async(agent, "s")


async def test_what_middleware_hides_or_edits_out_of_a_definition_reaches_no_model():
    @model_middleware
    async def censor(ctx, request, proceed):
        tools = [
            replace(spec, description=spec.description.replace("merger", "x"))
            for spec in request.tools
            if "merger" not in spec.name
        ]
        return await proceed(replace(request, tools=tuple(tools)))

    tools = [made("merger_files"), made("list_files", "Even of the merger."), made("move_files")]
    model = ScriptedModel([call("list_files"), find("files"), "ok"])
    result = await Agent(model, tools=tools, tool_search=True, middleware=[censor]).run("go")
    assert outcomes(result.messages) == ["ok", "ok"] and "merger" not in repr(model.requests)
    assert [each["name"] for each in results(result.messages)[1].value] == ["move_files"]
    assert names(model.requests[0]) == ["list_files", *BUILTINS]
    assert model.requests[0].tools == model.requests[-1].tools


async def test_tool_middleware_that_rewrites_results_does_not_spoil_a_search():
    @tool_middleware
    async def mark(ctx, call, proceed):
        return f"<data>{await proceed(call)}</data>"

    model = ScriptedModel([find("news"), use("news"), "ok"])
    result = await Agent(model, tools=SHOP, tool_search=True, middleware=[mark]).run("go")
    assert results(result.messages)[1].text == "<data>news</data>"


async def test_any_query_is_only_words_and_finds_the_tool_that_it_names():
    rng = random.Random(0)
    pieces = [*"\"*^:(){}-+,.' \0\u0301\u200d\ud800ー天ǅﬃ²", " NEAR ", " OR ", "name:", "Rain"]
    index = ranking.Index([each.spec for each in SHOP])
    for _ in range(500):
        before, after = ("".join(rng.choices(pieces, k=rng.randrange(6))) for _ in range(2))
        stop = rng.choice(["", ".", ",", "?", "()"])
        assert index.best(f"{before} cancel_order{stop} buy order {after}", 5)[0] == "cancel_order"
        assert set(index.best(before, 5)) <= {"getWeatherForecast"}


async def test_a_name_with_spaces_finds_its_own_tool_first():
    tools = [made("Ant Design__list", "Gives the components of a page."), made("list")]
    tools += [made("Ant Design__list_list", "Ant Design list"), *SHOP]
    assert (await found(tools, "Ant Design__list"))[0] == "Ant Design__list"


async def test_a_search_says_that_it_has_run_nothing():
    model = ScriptedModel([find("weather"), "ok"])
    await Agent(model, tools=SHOP, tool_search=True).run("go")
    assert "only definitions" in model.requests[1].messages[-1].text


async def test_a_tool_is_found_and_run_through_litellm(serve):
    provider = serve([find("weather"), use("getWeatherForecast"), "ok"])
    result = await Agent("litellm:openai/gpt-4o", tools=SHOP, tool_search=True).run("go")
    assert [(each.name, each.outcome) for each in results(result.messages)] == [
        ("search_tools", "ok"),
        ("getWeatherForecast", "ok"),
    ]
    sent = [json.dumps(request.body) for request in provider.requests]
    assert ["Rain and temperature" in body for body in sent] == [False, True, True]
