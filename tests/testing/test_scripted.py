import asyncio
import subprocess
import sys

import pytest

from agentloop import Request, Usage
from agentloop.data import errors
from agentloop.events import ReasoningDelta, TextDelta
from agentloop.messages import Reasoning, Text, ToolCall, ToolResult, UserMessage
from agentloop.models.protocol import StopReply
from agentloop.testing import (
    Call,
    CutStream,
    HttpError,
    Raw,
    Reply,
    ScriptedModel,
    Stall,
    StreamError,
    call,
)

HI = UserMessage((Text("Hi"),))


async def ask(model, *messages, emit=lambda event: None):
    return await model.respond(Request(messages or [HI]), emit)


async def test_a_reply_is_emitted_in_order_and_returned_whole():
    seen = []
    model = ScriptedModel([Reply("Hello", [call("f", name="x")], "Hm", chunk_size=3)])
    reply = await ask(model, emit=seen.append)
    made = ToolCall("call_1_1", "f", {"name": "x"})
    assert seen == [ReasoningDelta("Hm"), TextDelta("Hel"), TextDelta("lo"), made]
    assert reply.content == (Reasoning("Hm"), Text("Hello"), made)


async def test_shorthands_play_in_order_and_then_the_script_runs_out():
    model = ScriptedModel(["text", call("f"), [call("g"), Call("h", '{"a', id="mine")]])
    assert (await ask(model)).text == "text"
    first = await ask(model)
    assert first.tool_calls == [ToolCall("call_1_1", "f")]
    assert (await ask(model, HI, first)).tool_calls == [
        ToolCall("call_2_1", "g"),
        ToolCall("mine", "h", broken='{"a'),
    ]
    with pytest.raises(errors.RequestError, match="no reply for request 4"):
        await ask(model)


async def test_a_function_is_given_the_request_as_it_stood():
    async def script(request):
        return f"{request.turns} {request.results} {request.last_user}"

    model = ScriptedModel(script)
    messages = [HI, await ask(model), ToolResult("c", "f", (Text("sent"),))]
    assert (await model.respond(Request(messages), print)).text == "1 ['sent'] Hi"
    messages.clear()
    assert len(model.requests[1].messages) == 3


async def test_stop_reply_returns_what_was_written():
    def emit(event):
        if event.text == "cd":
            raise StopReply

    reply = await ask(ScriptedModel([Reply("abcdef", [call("f")], chunk_size=2)]), emit=emit)
    assert (reply.content, reply.stop) == ((Text("abcd"),), "end")


async def test_a_held_reply_waits_for_its_event():
    go, seen = asyncio.Event(), asyncio.Queue()
    model = ScriptedModel([Reply(calls=[call("f"), call("g")], hold=go, hold_after=1)])
    task = asyncio.create_task(ask(model, emit=seen.put_nowait))
    assert (await seen.get()).name == "f"
    assert seen.empty()
    go.set()
    assert len((await task).tool_calls) == 2


async def test_a_stall_writes_its_reply_and_never_ends():
    seen = asyncio.Queue()
    task = asyncio.create_task(ask(ScriptedModel([Stall("a")]), emit=seen.put_nowait))
    assert await seen.get() == TextDelta("a")
    assert task.cancel()


@pytest.mark.parametrize(
    ("step", "error"),
    [
        (HttpError(400), errors.RequestError),
        (HttpError(400, code="context_length_exceeded"), errors.ContextOverflowError),
        (HttpError(401), errors.AuthError),
        (HttpError(429), errors.RateLimitError),
        (HttpError(429, code="insufficient_quota"), errors.QuotaError),
        (HttpError(529), errors.UnavailableError),
        (StreamError("a"), errors.UnavailableError),
        (CutStream(call("f")), errors.UnavailableError),
        (Raw(b"junk"), errors.ConfigError),
        (ValueError("mine"), ValueError),
        (42, errors.ConfigError),
    ],
)
async def test_a_fault_raises_its_error(step, error):
    with pytest.raises(error) as raised:
        await ask(ScriptedModel([step]))
    assert raised.type is error


async def test_usage_and_stop_follow_the_script():
    model = ScriptedModel([Reply("a", stop="length", usage=Usage(7, 9)), Reply("abcd", stop="odd")])
    first, second = await ask(model), await ask(model)
    assert (first.stop, first.usage) == ("length", Usage(7, 9))
    assert (second.stop, second.usage) == ("incomplete", Usage(1, 2))


async def test_an_overflow_uses_no_step():
    model = ScriptedModel(["fits"], window=10)
    with pytest.raises(errors.ContextOverflowError):
        await ask(model, UserMessage((Text("x" * 31),)))
    assert (await ask(model)).text == "fits"


@pytest.mark.parametrize(
    "mistake",
    [
        lambda: ScriptedModel("not in a list"),
        lambda: Reply(call("f")),
        lambda: Reply(calls=["f"]),
        lambda: Reply(chunk_size=0),
        lambda: Reply(calls=[call("f")], hold_after=2),
    ],
)
def test_a_mistake_in_a_script_is_reported_at_once(mistake):
    with pytest.raises(errors.ConfigError):
        mistake()


def test_importing_the_package_loads_no_server_sdk_or_extra():
    code = "import sys, agentloop.testing; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"aiohttp", "openai", "anthropic", "vcr", "litellm"} & set(loaded)
