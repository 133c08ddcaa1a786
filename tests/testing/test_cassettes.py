import asyncio
import json
import os
import subprocess
import sys
import threading
import urllib.parse
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, contextmanager, suppress
from dataclasses import replace
from unittest.mock import patch

import pytest
import vcr

from agentloop import (
    Agent,
    AgentError,
    AuthError,
    ConfigError,
    FormatError,
    Media,
    RequestError,
    UnavailableError,
    tool,
)
from agentloop.adapters import OpenAIChat, Retries
from agentloop.adapters.quirks import target_for
from agentloop.code import code_tool
from agentloop.events import Retrying, TextDelta
from agentloop.react import ReAct
from agentloop.testing import (
    CutStream,
    FakeProvider,
    HttpError,
    MismatchError,
    Raw,
    Reply,
    ScriptedModel,
    Stall,
    StreamError,
    call,
    cassette,
)
from tests.tracing.test_export import posts  # noqa: F401

CHAT = "openai-chat:small"
MODELS = ["openai:gpt-5", CHAT, "anthropic:claude-sonnet-5-6", "litellm:anthropic/claude-opus-5"]
SCRIPT = [Reply(reasoning="Look.", calls=[call("get_order", order_id="A1")]), "Shipped 📦"]
KEY = "live-0a1b2c3d4e5f6a7b8c9d"


@tool(read_only=True)
def get_order(order_id: str) -> dict:
    """Look an order up."""
    return {"id": order_id, "status": "shipped"}


AGENT = Agent(CHAT, tools=[get_order], instructions="Be brief.\nBe kind.")


def echo(request):
    return request.results[-1] if request.turns else call("get_order", order_id=request.last_user)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "new" / "cassette.yaml"


@pytest.fixture
def recording(path):
    @contextmanager
    def record(script, env=None, window=None, **options):
        with (
            FakeProvider(script, window=window) as fake,
            patch.dict(os.environ, fake.env | (env or {})),
            cassette(path, record=True, **options),
        ):
            yield fake

    return record


@pytest.fixture
def recorded(recording, path):
    with recording(SCRIPT):
        AGENT.run_sync("Where is A1?")
    return path


def impatient():
    return OpenAIChat("small", retries=Retries(2, max_wait=0))


def completion(text, **more):
    choice = {"message": {"role": "assistant", "content": text}, "finish_reason": "stop"}
    return json.dumps({"choices": [choice], **more}).encode()


async def watch(agent, prompt="Where is A1?"):
    async with agent.stream(prompt) as events:
        seen = [(event.type, getattr(event, "text", "")) async for event in events]
    result = events.result
    return seen, [message.content for message in result.messages], result.usage


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize("model", MODELS)
async def test_a_replay_gives_the_events_and_usage_of_its_recording(recording, path, model, stream):
    agent = replace(AGENT, model=model, settings={"stream": stream})
    with recording(SCRIPT):
        live = await watch(agent)
    first = path.read_bytes()
    with cassette(path):
        assert await watch(agent) == live
    with cassette(path):
        assert agent.run_sync("Where is A1?").output == "Shipped 📦"

    with recording(SCRIPT):
        await agent.run("Where is A1?")
    assert path.read_bytes() == first


def test_replay_needs_no_key_address_sdk_or_socket(recording, path):
    with recording(lambda _: "Hello."):
        for model in MODELS:
            Agent(model).run_sync("Hi")
    program = f"""
import sys
from agentloop import Agent
from agentloop.testing import cassette
def forbid(event, _):
    assert event not in ("socket.connect", "socket.getaddrinfo")
with cassette({str(path)!r}):
    Agent({CHAT!r}).run_sync("Hi")  # Windows connects a socket to make an event loop
    sys.addaudithook(forbid)
    print(*[Agent(model).run_sync("Hi").output for model in {MODELS!r} if model != {CHAT!r}])
assert not {{"openai", "anthropic", "litellm"}} & set(sys.modules)
"""
    env = {k: v for k, v in os.environ.items() if not k.startswith(("OPENAI_", "ANTHROPIC_"))}
    done = subprocess.run([sys.executable, "-c", program], env=env, capture_output=True, text=True)
    assert done.stdout == "Hello. Hello. Hello.\n", done.stderr


def test_a_missing_cassette_says_how_to_record_it(path):
    with pytest.raises(ConfigError, match=r"--record-cassettes.*record=True"), cassette(path):
        pytest.fail("the block ran")


def test_the_file_is_readable_and_says_each_thing_once(recorded):
    text = recorded.read_text("utf-8")
    assert "origin: openai-chat:small at a local server" in text
    assert "assistant: Shipped 📦" in text
    assert text.count("Be kind.") == text.count("Where is A1?") == 1
    assert len(vcr.cassette.Cassette.load(path=str(recorded))) == 2


@tool(name="get_order", read_only=True)
def delayed_order(order_id: str) -> dict:
    """Look an order up."""
    return {"id": order_id, "status": "delayed"}


@pytest.mark.parametrize(
    ("change", "shown"),
    [
        ({"instructions": "Be brief.\nBe rude."}, "instructions\n    - Be kind.\n    + Be rude.\n"),
        ({"tools": [tool(get_order, description="Find.")]}, "- Look an order up.\n    + Find."),
        ({"tools": [delayed_order]}, '+ {"id":"A1","status":"delayed"}'),
        ({"tools": []}, "tools\n    - "),
        ({"settings": {"temperature": 0}}, '+ {"temperature": 0}'),
        ({"settings": {"extra": {"openai-chat": {"seed": 7}}}}, '"seed": 7'),
        ({"parallel_tool_calls": False}, "parallel_tool_calls\n    + false"),
        ({"output": int}, "output_schema"),
        ({"mode": "react"}, "mode\n    + react"),
        ({"model": "openai-chat:large"}, "+ openai-chat:large"),
    ],
)
def test_what_the_user_changes_is_shown_and_no_model_is_asked(recorded, serve, change, shown):
    fake = serve(SCRIPT)
    with pytest.raises(MismatchError) as raised, cassette(recorded):
        replace(AGENT, **change).run_sync("Where is A1?")
    assert shown in str(raised.value) and len(str(raised.value).splitlines()) <= 5
    assert fake.requests == []


def test_another_image_is_a_mismatch(recording, path):
    with recording(["A cat."]):
        Agent(CHAT).run_sync(["What?", Media.from_bytes(b"cat" * 9999, "image/png")])
    assert path.stat().st_size < 2000
    with pytest.raises(MismatchError, match="image/png"), cassette(path):
        Agent(CHAT).run_sync(["What?", Media.from_bytes(b"dog" * 9999, "image/png")])


def test_the_order_of_keys_and_tools_does_not_matter(recording, path):
    other = tool(get_order, name="other")
    with recording(SCRIPT):
        replace(AGENT, tools=[get_order, other]).run_sync("Where is A1?")

    @tool(name="get_order", description="Look an order up.")
    def reordered(order_id: str):
        return {"status": "shipped", "id": order_id}

    with cassette(path):
        assert replace(AGENT, tools=[other, reordered]).run_sync("Where is A1?").output


def returns_text(order_id: str) -> str:
    """Look an order up."""


HELPER = Agent(name="helper")


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (HELPER.as_tool(), HELPER.as_tool(description="Ask it.")),
        (HELPER.as_tool(), tool(HELPER.as_tool(), description="Ask it.")),
        (code_tool([get_order]), code_tool([get_order], description="Prefer it.")),
        (code_tool([get_order]), code_tool([get_order], max_calls=5)),
        (code_tool([get_order]), code_tool([tool(get_order, description="Find.")])),
        (code_tool([get_order]), code_tool([tool(returns_text, name="get_order")])),
    ],
)
def test_the_users_part_of_a_tool_that_we_word_is_compared(recording, path, old, new):
    with recording(["OK"]):
        Agent(CHAT, tools=[old]).run_sync("Hi")
    with pytest.raises(MismatchError, match=rf"tools\.{old.name}\."), cassette(path):
        Agent(CHAT, tools=[new]).run_sync("Hi")


@pytest.mark.parametrize(
    "code", ["{}", "print({})", "print({}['status'])\n1", "raise ValueError(str({}))"]
)
def test_what_a_script_says_of_a_tools_result_is_compared(recording, path, code):
    with recording([call("run_code", code=code.format("(await get_order('A1'))")), "OK"]):
        Agent(CHAT, tools=[code_tool([get_order])]).run_sync("Hi")
    with pytest.raises(MismatchError, match=r"\+ .*delayed"), cassette(path):
        Agent(CHAT, tools=[code_tool([delayed_order])]).run_sync("Hi")


def test_react_hangs_up_in_the_same_place_and_a_users_own_prompt_counts(recording, path):
    action = 'Action: get_order\nAction Input: {"order_id": "A1"}\nObservation: ' + "made up " * 50
    agent = replace(AGENT, model=ReAct(CHAT, prompt="Mine. {tools}"))
    with recording([action, "Final Answer: Shipped."]):
        live = asyncio.run(watch(agent))
    with cassette(path):
        assert asyncio.run(watch(agent)) == live
    with pytest.raises(MismatchError, match=r"\+ Yours"), cassette(path):
        replace(AGENT, model=ReAct(CHAT, prompt="Yours. {tools}")).run_sync("Where is A1?")


def test_masked_text_may_differ_even_if_the_mask_is_newer_than_the_file(recording, path):
    with recording(["OK"]):
        Agent(CHAT, instructions="It is 2027-01-03.").run_sync("Hi")
    with cassette(path, masks=r"\d{4}-\d\d-\d\d"):
        assert Agent(CHAT, instructions="It is 2031-12-31.").run_sync("Hi").output == "OK"
    with pytest.raises(MismatchError, match="It was <masked>"), cassette(path, masks=[r"[\d-]+"]):
        Agent(CHAT, instructions="It was 2031-12-31.").run_sync("Hi")
    for bad in ("(", [b"x"], None):
        with pytest.raises(ConfigError, match="regular expression"), cassette(path, masks=bad):
            pass


def test_vcrpys_word_for_not_recording_does_not_record(path):
    with pytest.raises(ConfigError, match="True or False"), cassette(path, record="none"):
        pytest.fail("the block ran")


def test_a_setting_that_is_no_json_is_our_error(recorded):
    agent = replace(AGENT, settings={"extra": {"openai-chat": {"seed": object()}}})
    with pytest.raises(FormatError, match=r"settings\.extra"), cassette(recorded):
        agent.run_sync("Hi")


def test_too_few_requests_fail_and_so_do_too_many(recorded):
    with pytest.raises(MismatchError, match=r"2 of the 2 .* unused.*Where is"), cassette(recorded):
        pass
    with pytest.raises(MismatchError, match="more than the 2 recorded"), cassette(recorded):
        AGENT.run_sync("Where is A1?")
        AGENT.run_sync("Where is A1?")


async def test_a_mismatch_is_not_retried_and_moves_no_fallback_along(recorded):
    spare, events = ScriptedModel(["Spare."]), []
    with pytest.raises(MismatchError), cassette(recorded):
        async with replace(AGENT, model=[CHAT, spare]).stream("Other") as stream:
            async for event in stream:
                events.append(event)
    assert spare.requests == [] and not any(isinstance(event, Retrying) for event in events)


@pytest.mark.parametrize("inner", ["sub-agent", "tool"])
def test_a_mismatch_inside_a_call_ends_the_outer_run(recording, path, inner):
    def outer(instructions):
        helper = Agent(CHAT, instructions=instructions, name="ask")

        def ask(prompt: str):
            with suppress(AgentError):
                helper.run_sync(prompt)

        return Agent(CHAT, tools=[ask if inner == "tool" else helper.as_tool()])

    with recording([call("ask", prompt="Help"), "Helped.", "Done."]):
        outer("Old.").run_sync("Go")
    with cassette(path):
        assert outer("Old.").run_sync("Go").output == "Done."
    with pytest.raises(MismatchError, match=r"\+ New\."), cassette(path):
        outer("New.").run_sync("Go")
        pytest.fail("the run went on")


@pytest.mark.parametrize("then", [None, AssertionError])
def test_a_mismatch_that_the_application_catches_still_fails(recorded, then):
    with pytest.raises(MismatchError, match=r"\+ Other"), cassette(recorded):
        with suppress(Exception):
            AGENT.run_sync("Other")
        if then:
            raise then


async def test_concurrent_runs_give_one_file_and_replay_in_any_order(recording, path):
    async def ask(ids):
        results = await asyncio.gather(*map(AGENT.run, ids))
        assert [json.loads(result.output)["id"] for result in results] == list(ids)

    with recording(echo):
        await ask("abcdef")
    first = path.read_bytes()
    with recording(echo):
        await ask("fedcba")
    assert path.read_bytes() == first
    with cassette(path):
        await ask("cafbed")


def test_plain_threads_are_recorded_and_replayed(recording, path):
    def ask():
        with ThreadPoolExecutor(4) as pool:
            return [result.output for result in pool.map(AGENT.run_sync, "abcdefgh")]

    with recording(echo) as fake:
        live = ask()
    assert path.read_text("utf-8").count("- request:") == len(fake.requests) == 16
    with cassette(path):
        assert ask() == live


async def test_overlapping_cassettes_keep_to_their_own_tasks(serve, tmp_path):
    serve(echo)
    both = asyncio.Barrier(2)

    async def use(name, record):
        with cassette(tmp_path / name, record):
            await both.wait()
            return json.loads((await AGENT.run(name)).output)["id"]

    for record in (True, False):
        assert await asyncio.gather(use("a", record), use("b", record)) == ["a", "b"]


async def test_work_that_outlives_its_cassette_reaches_no_model(recorded, serve):
    fake = serve(["Live."])
    with cassette(recorded):
        await AGENT.run("Where is A1?")
        late = asyncio.create_task(AGENT.run("Late"))
    with pytest.raises(MismatchError, match="after its cassette had ended"):
        await late
    assert (await AGENT.run("Now")).output == "Live." and len(fake.requests) == 1


def test_a_run_in_a_thread_that_outlives_its_cassette_reaches_no_model(recording, path, serve):
    reached, ended = threading.Event(), threading.Event()

    def wait():
        reached.set()
        ended.wait()

    agent = Agent(CHAT, tools=[wait], max_steps=1)
    ended.set()
    with recording([call("wait")]), suppress(AgentError):
        agent.run_sync("Go")
    reached.clear()
    ended.clear()
    fake = serve(["Live."])
    with ThreadPoolExecutor(1) as pool:
        with cassette(path):
            late = pool.submit(replace(agent, max_steps=2).run_sync, "Go")
            reached.wait()
        ended.set()
    assert isinstance(late.exception(), MismatchError) and fake.requests == []


async def test_a_request_that_the_recording_ends_on_counts_as_cancelled(serve, path):
    serve([Stall("Begun")])
    async with AsyncExitStack() as stack:
        with cassette(path, record=True):
            async for event in await stack.enter_async_context(Agent(CHAT).stream("Hi")):
                if isinstance(event, TextDelta):
                    break
    assert "cancelled: true" in path.read_text("utf-8")


@pytest.mark.warm
@pytest.mark.parametrize("http", [False, True])
def test_the_trace_exporter_is_neither_recorded_nor_blocked(serve, path, posts, http):  # noqa: F811
    serve(["Hello."])
    program = f"""
from opentelemetry import trace
from agentloop import Agent, tracing
from agentloop.testing import cassette
tracing.configure()
for record in (True, False):
    with cassette({str(path)!r}, record, http={http}):
        Agent({CHAT!r}).run_sync("Hi")
        assert trace.get_tracer_provider().force_flush()
"""
    env = os.environ | {"OTEL_BSP_SCHEDULE_DELAY": "600000"}
    subprocess.run([sys.executable, "-c", program], env=env, check=True)
    assert [b"chat small" in body for url, _, body in posts if url == "/v1/traces"] == [True] * 2
    assert path.read_text("utf-8").count("- request:") == 1


def test_a_tools_own_http_is_neither_recorded_nor_blocked(recording, path):
    with FakeProvider(lambda _: "Fresh.") as service:

        def fetch() -> str:
            body = json.dumps({"model": "m", "messages": [{"role": "user", "content": "Own"}]})
            url = f"{service.url}/v1/chat/completions"
            with urllib.request.urlopen(url, body.encode()) as reply:
                return json.load(reply)["choices"][0]["message"]["content"]

        with recording([call("fetch"), "Done."]):
            Agent(CHAT, tools=[fetch]).run_sync("Go")
        with cassette(path):
            assert Agent(CHAT, tools=[fetch]).run_sync("Go").messages[2].text == "Fresh."
    assert len(service.requests) == 2 and "Own" not in path.read_text("utf-8")


@pytest.mark.parametrize(
    "fault",
    [
        HttpError(429, retry_after=3600),
        CutStream("Half a rep"),
        CutStream("Half a rep", abort=True),
        StreamError("Half a rep"),
        Raw(b"<html>", "text/html", 200),
    ],
)
async def test_failures_replay_without_their_waits(recording, path, fault):
    with recording([fault, "Whole."]):
        live = await watch(Agent(impatient()))
    assert ("retrying", "") in live[0]
    with cassette(path):
        patient = OpenAIChat("small", retries=Retries(first_wait=3600, max_wait=3600))
        assert await watch(Agent(patient)) == live
    with pytest.raises(MismatchError, match="less often"), cassette(path):
        await Agent(OpenAIChat("small", retries=0)).run("Where is A1?")


def test_an_outage_and_its_fallback_replay(recording, path):
    with recording([HttpError(503)] * 3 + ["Spare."]):
        Agent([impatient(), "anthropic:spare"]).run_sync("Hi")
    with cassette(path):
        assert Agent([impatient(), "anthropic:spare"]).run_sync("Hi").output == "Spare."
    with pytest.raises(MismatchError, match="more often"), cassette(path):
        Agent([CHAT, "anthropic:spare"]).run_sync("Hi")


def test_no_model_rests_under_a_cassette_or_because_of_one(recording, path, serve):
    def ask():
        return agent.run_sync("Hi").messages[-1].origin.model

    agent = Agent([CHAT, "anthropic:spare"])
    spent = HttpError(429, code="insufficient_quota")
    with recording([spent, "Spare.", "First.", spent, "Spare."]):
        assert [ask(), ask(), ask()] == ["spare", "small", "spare"]
    serve([spent, "Spare.", "Spare."])
    assert [ask(), ask()] == ["spare", "spare"]
    with cassette(path):
        assert [ask(), ask(), ask()] == ["spare", "small", "spare"]


def test_refusals_replay_whatever_the_process_has_learned_since(recording, path):
    agent = Agent("openai-chat:picky", settings={"temperature": 1})
    refusal = HttpError(400, "Unsupported parameter: temperature")
    with recording([refusal, refusal, refusal, "OK"]):
        with pytest.raises(RequestError):
            agent.run_sync("One")
        agent.run_sync("Two")
    with cassette(path):
        with pytest.raises(RequestError, match="temperature"):
            agent.run_sync("One")
        assert agent.run_sync("Two").output == "OK"


def test_an_overflow_and_its_summary_replay(recording, path):
    def script(request):
        return "Short." if request.last_user != "Next" else "Answer."

    def talk():
        history = []
        for prompt in ("word " * 400, "more " * 400, "last " * 400, "Next"):
            history = Agent(CHAT).run_sync(prompt, history=history).messages
        return [message.text for message in history]

    with recording(script, window=1400):
        live = talk()
    assert "ContextOverflowError" in path.read_text("utf-8")
    with cassette(path):
        assert talk() == live


async def test_a_stream_that_is_left_early_replays(recording, path, monkeypatch):
    async def peek():
        async with Agent(CHAT).stream("Hi") as events:
            async for event in events:
                if isinstance(event, TextDelta):
                    return event.text
        return None

    with recording([Stall("Begun")]):
        assert await peek() == "Begun"
    with cassette(path):
        assert await peek() == "Begun"
    monkeypatch.setattr("agentloop.testing.cassettes.replayer.CANCEL_SECONDS", 0)
    with pytest.raises(MismatchError, match="was cancelled then"), cassette(path):
        await Agent(CHAT).run("Hi")


def test_a_failed_recording_leaves_the_old_file(recorded, recording):
    before = recorded.read_bytes()
    with pytest.raises(UnavailableError), recording(["One.", *[HttpError(503)] * 3]):
        Agent(impatient()).run_sync("One")
        Agent(impatient()).run_sync("Two")
    with (
        patch("os.replace", side_effect=OSError(28, "No space left")),
        pytest.raises(ConfigError, match="No space left"),
        recording(["One."]),
    ):
        Agent(CHAT).run_sync("One")
    with pytest.raises(ConfigError, match="No model request was made"), recording([]):
        Agent(ScriptedModel(["Unheard."])).run_sync("Hi")
    assert recorded.read_bytes() == before and os.listdir(recorded.parent) == [recorded.name]


@pytest.mark.parametrize("model", MODELS)
def test_no_key_or_account_id_is_saved(recording, path, model):
    private = [KEY, "org-Ab12Cd34Ef56", "gateway-secret-99", "customer-5501", "127.0.0.1"]
    extra = {"extra_headers": {"X-Gateway": private[2]}, "metadata": {"user_id": private[3]}}
    agent = Agent(model, settings={"extra": {model.partition(":")[0]: extra}})
    refusal = HttpError(401, f"Key {KEY} of {private[1]} is wrong")
    with recording([refusal, "OK"], {"OPENAI_API_KEY": KEY, "ANTHROPIC_API_KEY": KEY}):
        with pytest.raises(AuthError):
            agent.run_sync("One")
        agent.run_sync(f"Is {KEY} right?")
    assert [each for each in private if each in path.read_text("utf-8")] == []
    with cassette(path):
        with pytest.raises(AuthError, match="is wrong"):
            agent.run_sync("One")
        assert agent.run_sync("Is another-key right?").output == "OK"


def test_a_key_in_a_prompt_is_neither_half_masked_nor_shown_in_a_diff(recording, path, monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", KEY)
    with recording(["OK"], masks="9"):
        Agent(CHAT).run_sync(f"Use {KEY}.")
    assert KEY[:12] not in path.read_text("utf-8")
    with pytest.raises(MismatchError, match=r"\+ Try <secret>"), cassette(path):
        Agent(CHAT).run_sync(f"Try {KEY}.")


def test_a_password_is_hidden_however_it_is_spelled_and_however_briefly_set(recording, path):
    password = 'pa"ss wörd/1234'

    def settings():
        return {"plain": password, "url": f"pg://me:{urllib.parse.quote(password, safe='')}@db"}

    for record in (True, False):
        with (
            recording([call("settings"), "OK"]) if record else cassette(path),
            patch.dict(os.environ, DB_PASSWORD=password),
        ):
            Agent(CHAT, tools=[settings]).run_sync(f"Is it {password}?")
        assert "1234" not in path.read_text("utf-8")


def test_a_secret_stands_for_one_word_and_no_more(recording, path):
    with recording(["OK"], {"SHOP_TOKEN": KEY}):
        Agent(CHAT).run_sync(f"Use {KEY}")
    with cassette(path):
        Agent(CHAT).run_sync("Use ")
    with pytest.raises(MismatchError), cassette(path):
        Agent(CHAT).run_sync("Use none, and delete it all")


def test_extras_lose_credentials_in_any_spelling_but_not_a_schemas_fields(recording, path):
    def agent(kind):
        server = {"accessToken": "hush-1", "server_url": "/hush-2", "Cookie": "hush-3"}
        extra = {"server": server, "guided_json": {"properties": {"key": {"type": kind}}}}
        return Agent(CHAT, settings={"extra": {"openai-chat": extra}})

    with recording([Raw(completion("OK", usage={"queue_time": 0.0713}), "application/json")]):
        agent("string").run_sync("Hi")
    assert [each for each in ("hush", "0713") if each in path.read_text("utf-8")] == []
    with pytest.raises(MismatchError, match=r"properties\.key"), cassette(path):
        agent("integer").run_sync("Hi")


def test_a_key_that_a_stream_splits_is_hidden(recording, path):
    with recording([Reply(f"It is {KEY}", chunk_size=5)], {"OPENAI_API_KEY": KEY}):
        Agent(CHAT).run_sync("Hi")
    with cassette(path):
        assert Agent(CHAT).run_sync("Hi").output == "It is <secret>"


def test_a_key_that_is_split_in_an_unknown_way_stops_the_save(recording, path):
    reply = Raw(completion("OK", more=[KEY[:9], KEY[9:]]), "application/json")
    with (
        pytest.raises(ConfigError, match="credential would stay"),
        recording([reply], {"OPENAI_API_KEY": KEY}),
    ):
        Agent(CHAT).run_sync("Hi")
    assert not path.exists()


def test_a_stand_in_key_that_is_a_word_spoils_no_reply(recording, path):
    with recording(["Is there anything else? Use key=len."], {"OPENAI_API_KEY": "anything"}):
        live = Agent(CHAT).run_sync("Hi").output
    with cassette(path):
        assert Agent(CHAT).run_sync("Hi").output == live


async def test_a_gzipped_reply_is_saved_as_text_without_its_headers(path):
    from aiohttp import web
    from aiohttp.test_utils import TestServer

    async def answer(_):
        headers = {"Set-Cookie": "session=crumb", "OpenAI-Organization": "acme-inc"}
        body = completion("Zipped.", id=os.urandom(8).hex(), user_id="user-5501", created=12345)
        response = web.Response(body=body, content_type="application/json", headers=headers)
        response.enable_compression(web.ContentCoding.gzip)
        return response

    app = web.Application()
    app.router.add_post("/chat/completions", answer)
    files = set()
    async with TestServer(app, host="127.0.0.1") as server:
        agent = Agent(OpenAIChat("small", base_url=str(server.make_url(""))))
        for _ in range(2):
            with cassette(path, record=True):
                await agent.run("Hi")
            files.add(path.read_text("utf-8"))
    [text] = files
    assert '"content":"Zipped."' in text
    assert [each for each in ("crumb", "acme", "5501", "12345") if each in text] == []
    with cassette(path):
        assert (await Agent(CHAT).run("Hi")).output == "Zipped."


async def test_prices_and_window_come_from_the_recorded_server(recording, path, monkeypatch):
    async def ask():
        model = OpenAIChat("deepseek-chat")
        result = await Agent(model, budget={"dollars": 1}).run("Hi")
        return model.window, result.usage.cost

    with recording(["OK"]), monkeypatch.context() as local:
        served = target_for("openai-chat", "deepseek-chat", "api.deepseek.com")
        local.setattr("agentloop.adapters.native.target_for", lambda *_: served)
        window, cost = await ask()
    assert window == 128_000 and cost > 0
    with cassette(path):
        assert await ask() == (window, cost)
