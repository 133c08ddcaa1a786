"""Retries, the sentences that say what went wrong, and the secrets that they leave out."""

import asyncio
import copy
import logging
import math
import random
import socket
import sys
import time
import traceback
from dataclasses import replace
from email.utils import formatdate
from functools import partial

import pytest
from aiohttp import web

from agentloop import (
    Agent,
    AuthError,
    ConfigError,
    FormatError,
    ModelError,
    RateLimitError,
    Request,
    UnavailableError,
)
from agentloop.adapters import LiteLLM, OpenAIChat, Retries, litellm, model_from_name
from agentloop.adapters.failures import classify
from agentloop.adapters.providers import PROVIDERS
from agentloop.testing import CutStream, HttpError, Reply, Stall, StreamError
from tests.adapters.exchanges import ADAPTERS, WIRES, Bench, ask, said
from tests.adapters.mutations import mutated

KEY = "hunter2hunter2hunter2"


@pytest.fixture
def waits(monkeypatch):
    """The seconds that retries would have slept."""

    async def sleep(seconds):
        slept.append(seconds)

    slept = []
    monkeypatch.setattr("agentloop.adapters.retries.sleep", sleep)
    return slept


@pytest.fixture
def refusing():
    """The address of a port that is ours, and takes no connection."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{held.getsockname()[1]}"


async def test_waits_double_with_jitter(serve, waits):
    serve([HttpError(500)] * 3 + ["OK"])
    await ask(OpenAIChat("local"), heard := [])
    assert all(top / 2 <= wait < top for wait, top in zip(waits, [0.5, 1, 2], strict=True))
    assert [each.delay for each in heard if each.type == "retrying"] == waits


async def test_retry_after_is_obeyed_up_to_a_cap(route, serve, waits):
    script = [HttpError(503, retry_after=7), HttpError(503, retry_after=86_400), "OK"]
    await ask(Bench(route, True, serve).model(script, retries=2))
    assert 7 <= waits[0] <= 7.7 and waits[1:] == [60]


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"retry-after-ms": "1500", "retry-after": "9"}, 1.5),
        ({"retry-after": "soon"}, None),
        ({"retry-after": "-1"}, None),
        ({"retry-after": "nan"}, None),
        ({"retry-after": "Sun, 99 Foo"}, None),
    ],
)
def test_retry_after_is_read_in_each_form(headers, seconds):
    assert classify({}, 429, headers).retry_after == seconds


def test_retry_after_may_be_a_date():
    date = formatdate(time.time() + 1000, usegmt=True)
    assert 800 < classify({}, 429, {"retry-after": date}).retry_after <= 1000


@pytest.mark.parametrize("retries", [0, 1])
async def test_one_retry_is_two_requests(bench, retries, waits):
    with pytest.raises(RateLimitError):
        await ask(bench.model(lambda _: HttpError(429), retries=retries), stream=bench.stream)
    assert len(bench.bodies) == retries + 1


@pytest.mark.parametrize(("status", "header", "requests"), [(500, "false", 1), (400, "true", 2)])
async def test_the_providers_word_on_retrying_is_taken(listen, waits, status, header, requests):
    async def refuse(_):
        return web.json_response({}, status=status, headers={"x-should-retry": header})

    with pytest.raises(ModelError):
        await ask(OpenAIChat("local", base_url=await listen(refuse), retries=1))
    assert len(waits) + 1 == requests


@pytest.mark.parametrize("stall", [Stall(), Stall("So far")], ids=["headers", "body"])
async def test_silence_ends_an_attempt(route, serve, stall):
    with pytest.raises(UnavailableError):
        await ask(Bench(route, True, serve).model([stall], timeout=0.1, retries=0))


async def test_a_request_that_cannot_be_encoded_is_not_retried(bench):
    model = bench.model(["OK"])
    with pytest.raises(FormatError, match=r"settings\.extra"):
        await ask(model, extra={bench.prefix: {"metadata": object()}})
    assert not bench.bodies


async def test_a_listeners_own_error_is_not_retried(bench):
    def listener(_):
        raise UnavailableError("mine")

    with pytest.raises(UnavailableError, match=r"^mine$"):
        await bench.model(["OK", "OK"]).respond(Request([said("Go")]), listener)
    assert len(bench.bodies) == 1


@pytest.mark.parametrize("name", ["gpt-6", "google:pro", "llama3:8b", "openai:", ""])
def test_a_bad_model_name_is_told_the_right_form(name):
    with pytest.raises(ConfigError, match="openai:NAME"):
        model_from_name(name)


@pytest.mark.parametrize("url", ["localhost:8080", "http://", "http://127.0.0.1:port"])
def test_a_bad_base_url_is_told_the_right_form(url):
    with pytest.raises(ConfigError, match="Write it like http://"):
        OpenAIChat("local", base_url=url)


def test_negative_retries_are_refused():
    with pytest.raises(ConfigError, match="negative"):
        Retries(-1)


@pytest.mark.parametrize("wire", WIRES)
async def test_a_missing_key_names_its_variable_before_any_request(
    serve, wire, monkeypatch, tmp_path
):
    fake, vendor = serve(["OK"]), wire.removesuffix("-chat")
    # The fake stands for the vendor.
    monkeypatch.setitem(PROVIDERS, vendor, replace(PROVIDERS[vendor], url=fake.url))
    monkeypatch.delenv(variable := f"{vendor.upper()}_API_KEY")
    for name in ("HOME", "XDG_CONFIG_HOME", "APPDATA"):  # where the SDK keeps profiles
        monkeypatch.setenv(name, str(tmp_path))
    with pytest.raises(ConfigError, match=rf"^There is no key for \S+: set {variable}\.$"):
        await Agent(f"{wire}:any").run("Go")
    assert not fake.requests


async def test_a_local_server_needs_no_key(route, serve, monkeypatch):
    serve(["OK"])
    monkeypatch.delenv("OPENAI_API_KEY")
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    kind, name, _ = ADAPTERS[route]
    assert (await ask(kind(name))).text == "OK"


async def test_litellm_says_when_it_has_no_key_or_no_such_provider(serve, monkeypatch):
    fake = serve([])
    for name in ("GEMINI_API_KEY", "GOOGLE_API_KEY", "PALM_API_KEY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("GEMINI_API_BASE", fake.url)
    with pytest.raises(AuthError, match="no key for gemini"):
        await ask(LiteLLM("gemini/gemini-3.8-flash", base_url=fake.url, retries=0))
    with pytest.raises(ConfigError, match="litellm:PROVIDER/NAME"):
        await ask(LiteLLM("nobody/nothing", base_url=fake.url))


async def test_a_missing_extra_names_the_package(serve, monkeypatch):
    serve([])
    monkeypatch.setitem(sys.modules, "litellm", None)
    monkeypatch.setattr(litellm, "_litellm", partial(litellm._litellm))
    with pytest.raises(ConfigError, match=r"pip install litellm$"):
        await Agent("litellm:openai/local").run("Go")


async def test_an_unreachable_server_is_named_with_what_to_check(route, refusing):
    kind, name, _ = ADAPTERS[route]
    with pytest.raises(UnavailableError) as raised:
        await ask(kind(name, base_url=f"http://{refusing}", retries=0))
    text = str(raised.value)
    assert f"cannot reach {refusing}" in text and text.endswith("the base URL is right.")
    assert "\n" not in text and len(text) < 250


async def test_a_server_that_hangs_up_is_not_called_unreachable():
    async def hang_up(reader, writer):
        await reader.readuntil(b"]}")
        writer.close()

    async with await asyncio.start_server(hang_up, "127.0.0.1", 0) as server:
        url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        with pytest.raises(UnavailableError, match="closed the connection without an answer"):
            await ask(OpenAIChat("local", base_url=url, retries=0))


@pytest.mark.parametrize("place", ["key", "password", "query", "header"])
@pytest.mark.parametrize(
    "fault",
    [HttpError(401, f"Bad: {KEY}"), StreamError(message=KEY), CutStream("Hi", abort=True), None],
    ids=["refused", "inside", "cut", "unreachable"],
)
async def test_a_credential_reaches_no_error_and_no_log(
    route, serve, refusing, caplog, place, fault
):
    caplog.set_level(logging.INFO)
    host = serve(lambda _: fault).url.removeprefix("http://") if fault else refusing
    url = {"password": f"http://me:{KEY}@{host}", "query": f"http://{host}/?key={KEY}"}
    kind, name, _ = ADAPTERS[route]
    key = KEY if place == "key" else "other"
    model = kind(name, base_url=url.get(place, f"http://{host}"), api_key=key, retries=0)
    headers = {"x-gateway-key": KEY} if place == "header" else {}
    with pytest.raises(ModelError) as raised:
        await ask(model, extra={kind.wire.name: {"extra_headers": headers}})
    error = raised.value
    assert error.__context__ is None and error.__cause__ is None
    assert KEY not in "".join(traceback.format_exception(error)) + caplog.text + repr(model)


@pytest.mark.parametrize("wire", WIRES)
async def test_a_credential_reaches_no_debug_log_and_no_message(serve, caplog, wire):
    caplog.set_level(logging.DEBUG)
    host = serve([Reply("Hi")] * 2).url.removeprefix("http://")
    for url in (f"http://{host}", f"http://me:{KEY}@{host}/?key={KEY}"):
        reply = await ask(ADAPTERS[wire][0]("local", base_url=url, api_key=KEY))
        assert KEY not in repr(reply) + caplog.text


async def test_a_key_with_a_line_break_is_refused_unquoted(serve):
    serve([])
    with pytest.raises(ConfigError, match="characters") as raised:
        await ask(OpenAIChat("local", api_key=f"{KEY}\nmore"))
    assert KEY not in str(raised.value)


@pytest.mark.parametrize("route", WIRES)
async def test_a_redirect_is_not_followed(serve, listen, route):
    elsewhere = serve(["OK"])

    async def redirect(request):
        return web.Response(status=307, headers={"location": elsewhere.url + request.path})

    kind, name, _ = ADAPTERS[route]
    with pytest.raises(ModelError, match=r"307.*redirect"):
        await ask(kind(name, base_url=await listen(redirect), retries=0))
    assert not elsewhere.requests


async def test_a_providers_words_cannot_drive_the_terminal(serve):
    serve([HttpError(400, "\x1b[2Jgone\r\n" + "x" * 100_000)])
    with pytest.raises(ModelError) as raised:
        await ask(OpenAIChat("local"))
    assert str(raised.value).isprintable() and len(str(raised.value)) < 2000


COMPLAINTS = [
    {
        "error": {
            "message": "Rate limit reached. Try again in 1m2.5s",
            "type": "tokens",
            "code": 429,
        }
    },
    {"type": "error", "error": {"type": "invalid_request_error", "message": "prompt is too long"}},
    [{"error": {"code": 429, "status": "RESOURCE_EXHAUSTED", "details": [{"retryDelay": "7s"}]}}],
    {"error": {"message": "Bad", "metadata": {"raw": "retry_after_ms: 250"}}, "detail": "Nope"},
]
WAITS = ["", "2", "-1", "nan", "1e999", "٣", "soon", ",", "Mon, 99 Jan 9999 00:00:00 GMT", "1, 2"]


def test_any_damaged_complaint_becomes_a_typed_error_with_a_usable_wait():
    kinds, waits = set(), set()
    for seed in range(2000):
        rng = random.Random(seed)
        body = mutated(copy.deepcopy(rng.choice(COMPLAINTS)), rng)
        headers = {rng.choice(["retry-after", "retry-after-ms"]): rng.choice(WAITS)}
        error = classify(body, rng.choice([None, 400, 401, 429, 500]), headers)
        assert isinstance(error, ModelError) and str(error), seed
        assert error.retry_after is None or 0 <= error.retry_after < math.inf, seed
        kinds.add(type(error))
        waits.add(error.retry_after)
    assert len(kinds) >= 5 and waits >= {None, 0.25, 2, 7, 62.5}
