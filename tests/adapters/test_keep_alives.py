"""A server that keeps its connection busy, and says nothing."""

import asyncio
import json

import pytest
from aiohttp import web

from agentloop import Agent, UnavailableError
from agentloop.adapters import OpenAIChat
from agentloop.testing import cassette
from tests.adapters.exchanges import ADAPTERS, ask, chunk, sse

TIMEOUT = 0.2


def dripping(pieces, requests, kind="text/event-stream"):
    async def handle(http):
        requests.append(await http.read())
        response = web.StreamResponse(headers={"content-type": kind})
        await response.prepare(http)
        for piece in pieces:
            await response.write(piece.encode())
            await asyncio.sleep(TIMEOUT / 20)
        return response

    return handle


def for_ever(piece):
    return iter(lambda: piece, None)


@pytest.mark.parametrize(
    ("route", "piece"),
    [
        ("openai-chat", ": still thinking\n\n"),
        ("openai-chat", sse(chunk(role="assistant", content=""))),
        ("openai-chat", "\n"),
        ("openai", sse({"type": "keepalive", "sequence_number": 3})),
        ("anthropic", sse({"type": "ping"})),
        ("litellm-chat", ": still thinking\n\n"),
    ],
)
async def test_mere_keep_alives_end_the_request_which_is_not_made_again(
    listen, serve, route, piece, monkeypatch
):
    seconds = 2
    if route != "anthropic":  # one case waits for as long as is usual
        seconds = 0.8
        for module in ("transport", "exchange"):
            monkeypatch.setattr(f"agentloop.adapters.{module}.KEEP_ALIVE_TIMEOUTS", 4)
    adapter, name, _ = ADAPTERS[route]
    serve(["OK"])
    await ask(adapter(name))  # what a library loads at its first request would count as silence
    kind = "application/json" if piece == "\n" else "text/event-stream"
    url = await listen(dripping(for_ever(piece), requests := [], kind))
    with pytest.raises(UnavailableError, match=f"only keep-alives for {seconds} seconds"):
        await ask(adapter(name, base_url=url, timeout=TIMEOUT))
    assert len(requests) == 1


async def test_a_reply_that_grows_may_take_longer(listen):
    letters = json.dumps({"port": "a" * 230})
    opening = {"index": 0, "id": "c", "function": {"name": "tide", "arguments": ""}}
    calls = [opening, *[{"index": 0, "function": {"arguments": each}} for each in letters]]
    pieces = [*[sse(chunk(tool_calls=[each])) for each in calls], sse(chunk("tool_calls"))]
    model = OpenAIChat("m", base_url=await listen(dripping(pieces, [])), timeout=TIMEOUT)
    assert (await ask(model)).tool_calls[0].arguments == {"port": "a" * 230}


async def test_a_fallback_list_moves_on_and_so_does_its_cassette(listen, serve, tmp_path):
    serve(["OK"])
    url = await listen(dripping(for_ever(": still thinking\n\n"), requests := []))
    agent = Agent([OpenAIChat("stuck", base_url=url, timeout=TIMEOUT), "openai-chat:spare"])
    for record in (True, False):
        with cassette(tmp_path / "c.yaml", record):
            assert (await agent.run("Go")).output == "OK"
    assert len(requests) == 1
