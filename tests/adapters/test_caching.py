"""What is sent so that a provider's prompt cache serves, through the real SDKs."""

import asyncio
import json
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from uuid import uuid4

import pytest

from agentloop import Agent, AuthError, Settings, Usage, tool
from agentloop.adapters import Anthropic, OpenAIChat, OpenAIResponses, warming
from agentloop.testing import HttpError, Reply, call, cassette

CLAUDE = "anthropic:claude-sonnet-5-6"
NEW_GPTS = ["openai:gpt-5.6", "openai-chat:gpt-5.6"]


@pytest.fixture
def policy():
    """Instructions that are long enough to cache, and that no other test has warmed."""
    return f"Policy {uuid4()}. " + "Be kind. " * 600


@tool(read_only=True)
def fact(number: int) -> str:
    return f"<fact {number}> " + "so " * (500 if number % 2 else 0)


def has(request, field):
    return f'"{field}"' in json.dumps(request.body)


@pytest.mark.parametrize("model", NEW_GPTS)
async def test_long_instructions_end_at_a_breakpoint_from_gpt_5_6(model, serve, policy):
    provider = serve(lambda _: "ok")
    await Agent(model, instructions=policy).run("Hi")
    await Agent(model, instructions="Be kind.").run("Hi")
    await Agent(model.replace("5.6", "5.5"), instructions=policy).run("Hi")
    own = Settings(extra={model.split(":")[0]: {"prompt_cache_options": {"mode": "explicit"}}})
    await Agent(model, instructions=policy, settings=own).run("Hi")
    marked, *others = provider.requests
    [block] = marked.items[0]["content"]
    assert (block["text"], block["prompt_cache_breakpoint"]) == (policy, {"mode": "explicit"})
    assert "instructions" not in marked.body
    assert [has(each, "prompt_cache_breakpoint") for each in others] == [False] * 3


@pytest.mark.parametrize("model", NEW_GPTS)
@pytest.mark.parametrize(
    "refusal",
    [
        "Unknown parameter: 'input[0].content[0].prompt_cache_breakpoint'.",
        "Instructions are required",
        "messages.0.content: Input should be a valid string",
    ],
)
async def test_a_server_that_refuses_a_breakpoint_is_asked_without(model, refusal, serve, policy):
    provider = serve(
        lambda r: HttpError(400, refusal) if has(r, "prompt_cache_breakpoint") else "ok"
    )
    agent = Agent(model, instructions=policy)
    assert [(await agent.run("Hi")).output for _ in range(2)] == ["ok", "ok"]
    assert len(provider.requests) == 3
    assert policy in json.dumps(provider.requests[-1].body)


@pytest.mark.parametrize("model", ["gpt-5.6", "claude-sonnet-5-6"])
async def test_a_gateway_that_takes_only_plain_text_is_asked_without_marks(model, serve, policy):
    refusal = HttpError(422, "invalid type: sequence, expected a string at line 1 column 70")
    serve(lambda r: "ok" if all(isinstance(m["content"], str) for m in r.items) else refusal)
    agent = Agent(f"openai-chat:{model}", tools=[fact], instructions=policy)
    assert (await agent.run("Hi")).output == "ok"


def on_azure(provider):
    return OpenAIResponses("gpt-5.2", provider="azure", base_url=provider.url, api_key="key")


async def test_requests_that_can_share_a_prefix_share_a_cache_key(serve, policy):
    provider = serve(lambda _: "ok")
    for instructions in (f"{policy} It is Monday.", f"{policy} It is Friday.", f"No. {policy}"):
        await Agent(on_azure(provider), instructions=instructions).run("Hi")
    await Agent("openai:gpt-5.2", instructions=policy).run("Hi")
    monday, friday, other, elsewhere = [r.body.get("prompt_cache_key") for r in provider.requests]
    assert monday == friday != other
    assert elsewhere is None, "a server that is not OpenAI's or Azure's gets none"


async def test_a_server_that_refuses_the_cache_key_is_asked_without(serve):
    refusal = HttpError(400, "Unrecognized request argument supplied: prompt_cache_key")
    provider = serve(lambda request: refusal if has(request, "prompt_cache_key") else "ok")
    for instructions in ("One.", "Two."):
        await Agent(on_azure(provider), instructions=instructions).run("Hi")
    assert [has(each, "prompt_cache_key") for each in provider.requests] == [True, False, False]


async def test_with_no_tools_claude_caches_instructions_and_a_chat_but_no_lone_question(
    serve, policy
):
    provider = serve(lambda _: "ok")
    agent = Agent(CLAUDE, instructions=policy)
    await agent.run("And then?", history=(await agent.run("Hi")).messages)
    first, second = (request.body for request in provider.requests)
    assert "cache_control" in first["system"][0] and "cache_control" not in first
    assert second["system"] == first["system"] and "cache_control" in second


class Crowd:
    """A script that holds its first reply open until the other runs have asked."""

    def __init__(self, runs):
        self.runs, self.begun, self.all_asked = runs, False, threading.Event()
        self.found_it_cached = []

    async def __call__(self, request):
        self.found_it_cached.append(self.begun)
        if len(self.found_it_cached) == self.runs:
            self.all_asked.set()
        if len(self.found_it_cached) > 1:
            return "ok"
        await asyncio.sleep(0.2)  # room for a request that fails to wait
        self.begun = True
        return Reply("ok", hold=self.all_asked)


@pytest.mark.parametrize("model", [CLAUDE, "openai:gpt-5.6", "openai-chat:gpt-4.1"])
@pytest.mark.parametrize("threads", [False, True])
async def test_runs_that_start_together_wait_until_one_reply_has_begun(
    model, threads, serve, policy, monkeypatch
):
    monkeypatch.setattr(warming, "MAX_WAIT", 600)
    serve(crowd := Crowd(6))
    agent = Agent(model, instructions=policy)
    if threads:
        with ThreadPoolExecutor(6) as pool:
            list(pool.map(agent.run_sync, "abcdef"))
    else:
        await asyncio.gather(*map(agent.run, "abcdef"))
    assert crowd.found_it_cached == [False, *[True] * 5]


@pytest.mark.parametrize("model", [CLAUDE, "openai-chat:gpt-4.1"])
async def test_runs_with_other_instructions_wait_for_the_tools_that_they_share(
    model, serve, policy, monkeypatch
):
    monkeypatch.setattr(warming, "MAX_WAIT", 600)
    serve(crowd := Crowd(3))
    manual = tool(lambda: 1, name=f"t{uuid4().hex}", description=policy)
    agent = Agent(model, tools=[manual], instructions=lambda ctx: f"The user is {ctx.deps}.")
    await asyncio.gather(*[agent.run("Hi", deps=name) for name in "abc"])
    assert crowd.found_it_cached == [False, True, True]


NO_CACHE = {
    "short": (CLAUDE, 60, {}),
    "short for OpenAI": ("openai:gpt-5.6", 3000, {}),
    "unknown model": ("openai-chat:qwen", None, {}),
    "turned off": (CLAUDE, None, {"anthropic": {"cache_control": None}}),
    "slow": (CLAUDE, None, {}),
}


@pytest.mark.parametrize("case", NO_CACHE)
async def test_nobody_waits_for_a_cache_that_will_not_come(case, serve, policy, monkeypatch):
    monkeypatch.setattr(warming, "MAX_WAIT", 0.05 if case == "slow" else 600)
    together = asyncio.Barrier(3)

    async def script(_):
        await together.wait()
        return "ok"

    serve(script)
    model, length, extra = NO_CACHE[case]
    agent = Agent(model, instructions=policy[:length], settings=Settings(extra=extra))
    results = await asyncio.wait_for(asyncio.gather(*map(agent.run, "abc")), 60)
    assert [result.output for result in results] == ["ok"] * 3


@pytest.mark.parametrize("ending", [AuthError, asyncio.CancelledError])
async def test_the_others_go_on_if_the_first_run_or_one_that_waits_ends(
    ending, serve, policy, monkeypatch
):
    monkeypatch.setattr(warming, "MAX_WAIT", 600)
    asked, go = threading.Event(), threading.Event()

    async def script(request):
        if request.last_user != "first":
            return "ok"
        asked.set()
        await asyncio.to_thread(go.wait)
        return HttpError(401)

    serve(script)
    agent = Agent(CLAUDE, instructions=policy)
    first, leaver, other = [asyncio.create_task(agent.run(p)) for p in ("first", "b", "c")]
    await asyncio.to_thread(asked.wait)
    leaver.cancel()
    go.set() if ending is AuthError else first.cancel()
    assert (await asyncio.wait_for(other, 60)).output == "ok"
    go.set()
    with pytest.raises(ending):
        await first


class Reader:
    """A script that reads 42 facts, and reports that its prompts are cached."""

    def __init__(self, in_place="Sure. <summary>Facts were read.</summary>", cached_from=0):
        self.numbers, self.in_place, self.cached_from = count(), in_place, cached_from
        self.steps, self.in_places, self.records = [], [], []

    def __call__(self, request):
        if not request.body.get("tools"):
            self.records.append(request)
            return f"Notes {len(self.records)}."
        if request.last_user.startswith("Call no tool"):
            self.in_places.append((request, self.steps[-1]))
            return self.in_place
        self.steps.append(request)
        cached = request.tokens if len(self.steps) > self.cached_from else 0
        usage = Usage(request.tokens, 10, cache_read_tokens=cached)
        if (number := next(self.numbers)) == 42:
            return "done"
        return Reply(calls=[call("fact", number=number)], usage=usage)

    def facts_read(self, in_place):
        """The large results that summarisers were given. Small ones are never cleared."""
        requests = self.records + [request for request, *_ in self.in_places if in_place]
        found = re.findall(r"<fact (\d+)> so", json.dumps([each.items for each in requests]))
        return sorted(map(int, found))


async def read_facts(model, **options):
    result = await Agent(model, tools=[fact], max_steps=200, **options).run("Read.")
    replaced = [each for each in result.messages[0].replaces if hasattr(each, "call_id")]
    assert result.output == "done" and len(replaced) > 10
    return result, list(range(1, len(replaced), 2))


@pytest.mark.parametrize("adapter", [Anthropic, OpenAIResponses, OpenAIChat])
@pytest.mark.parametrize("cleared", [False, True])
async def test_the_summariser_reads_a_cached_conversation_in_place(adapter, cleared, serve):
    provider = serve(script := Reader(cached_from=27 * cleared))
    result, summarised = await read_facts(adapter("test", window=6000))
    assert script.in_places and bool(script.records) == cleared
    for request, step in script.in_places:
        assert request.items[:-1] == step.items[: len(request.items) - 1]
        for name in request.body.keys() | step.body.keys():
            assert name in ("messages", "input") or request.body[name] == step.body[name]
    assert not cleared or re.search(r"Notes \d+\.$", script.in_places[0][0].last_user)
    assert script.facts_read(in_place=True) == summarised
    assert result.messages[0].text.endswith("\n\nFacts were read.")
    assert len(result.usage.calls) == len(provider.requests)


@pytest.mark.parametrize(
    "reply",
    [
        Reply("<summary>Reading on.</summary>", [call("fact", number=999)]),
        "Sorry, I only answer questions about facts.",
        Reply("<summary>Facts were", stop="length"),
        "",
        HttpError(400, "No."),
    ],
)
async def test_a_model_that_gives_no_summary_in_place_is_sent_the_record(reply, serve):
    serve(script := Reader(in_place=reply))
    result, summarised = await read_facts(Anthropic("test", window=6000))
    assert script.in_places and script.facts_read(in_place=False) == summarised
    assert "Notes" in result.messages[0].text and "999" not in repr(result.messages[0].text)


@pytest.mark.parametrize("case", ["no cache", "provider's tools", "cassette"])
async def test_where_a_summary_in_place_is_no_gain_or_a_risk_none_is_asked(case, serve, tmp_path):
    serve(script := Reader(cached_from=99 if case == "no cache" else 0))
    model = Anthropic("test", window=6000)
    if case == "cassette":
        for record in (True, False):
            with cassette(tmp_path / "facts.yaml", record=record):
                await read_facts(model)
    else:
        search = {"type": "web_search_20250305", "name": "web_search"}
        extra = {"anthropic": {"tools": [search]}} if case == "provider's tools" else {}
        await read_facts(model, settings=Settings(extra=extra))
    assert script.records and not script.in_places
