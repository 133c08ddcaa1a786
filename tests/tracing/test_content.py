import json
import random

import httpx2
import pytest

from agentloop import (
    Agent,
    AssistantMessage,
    AuthError,
    Media,
    MemoryStore,
    Text,
    Toolbox,
    ToolCall,
    ToolError,
    model_middleware,
    tool,
    web,
)
from agentloop.testing import Call, HttpError, Reply, ScriptedModel, call
from agentloop.tracing import content
from tests.histories import until
from tests.spans import CAPTURE


@tool(resource_key=lambda account: f"key-5501/{account}")
def balance(account: str) -> str:
    """Knows about 5501."""
    if account == "closed":
        raise ToolError("The account 5501 is closed.")
    if account == "broken":
        raise ValueError("The account 5501 has the password hunter2.")
    return "The balance is 5501."


def exported(spans):
    """All the text in spans, without ids and times, which may hold any digits."""
    found = [(span.name, span.status.description) for span in spans.all]
    for holder in (each for span in spans.all for each in (span, *span.events)):
        values = {k: v for k, v in holder.attributes.items() if k != "agentloop.run.id"}
        found += [value for value in values.values() if isinstance(value, str)]
        found += [v for value in values.values() if isinstance(value, tuple) for v in value]
    return repr([value for value in found if not isinstance(value, float)])


async def run_with_content_everywhere(serve, monkeypatch):
    calls = [call("balance", account=name) for name in ("account 5501", "closed", "broken")]
    calls += [Call("balance", '{"account": "5501')]
    refusal = HttpError(401, "The key sk-secret-abcdefgh is wrong for the account 5501.")
    serve([Reply("About 5501.", calls, reasoning="Hmm, 5501."), refusal])
    monkeypatch.setenv("OPENAI_API_KEY", "sk-secret-abcdefgh")
    agent = Agent("openai-chat:test", tools=[balance], instructions="Serve 5501.")
    with pytest.raises(AuthError):
        await agent.run("I am 5501.")


@pytest.mark.parametrize("value", ["", "false", "NO_CONTENT", "EVENT_ONLY", "0"])
async def test_spans_hold_no_content_unless_asked(spans, serve, monkeypatch, value):
    monkeypatch.setenv(CAPTURE, value)
    await run_with_content_everywhere(serve, monkeypatch)
    assert len(spans.named("execute_tool")) == 4
    assert "AuthError" in exported(spans)
    assert "5501" not in exported(spans)


async def test_text_in_place_of_a_tools_name_is_not_exported(spans):
    await Agent(ScriptedModel([call("look up account 5501"), "Done."]), tools=[balance]).run("Go.")
    assert spans.one("execute_tool").name == "execute_tool _OTHER"
    assert "5501" not in exported(spans)


@pytest.mark.parametrize("value", ["true", "SPAN_ONLY", " span_and_event\r"])
async def test_opting_in_exports_content_but_no_credential(spans, serve, monkeypatch, value):
    monkeypatch.setenv(CAPTURE, value)
    await run_with_content_everywhere(serve, monkeypatch)
    first, second = spans.named("chat")

    def read(span, name):
        return json.loads(span.attributes[f"gen_ai.{name}"])

    asked = [{"role": "user", "parts": [{"type": "text", "content": "I am 5501."}]}]
    assert read(first, "input.messages") == read(spans.all[0], "input.messages") == asked
    assert read(first, "system_instructions") == [{"type": "text", "content": "Serve 5501."}]
    assert read(first, "tool.definitions")[0]["description"] == "Knows about 5501."
    assert read(first, "output.messages")[0]["finish_reason"] == "tool_call"
    assert read(second, "input.messages")[2]["parts"][0]["response"] == "The balance is 5501."
    arguments = {s.attributes["gen_ai.tool.call.arguments"] for s in spans.named("execute_tool")}
    assert {'{"account":"account 5501"}', '{"account": "5501'} <= arguments
    assert "is wrong for the account 5501" in second.status.description
    for secret in ("sk-secret", "hunter2", "key-5501"):
        assert secret not in exported(spans)


async def test_other_peoples_exceptions_and_media_stay_out_even_then(spans, monkeypatch):
    monkeypatch.setenv(CAPTURE, "true")

    @model_middleware
    async def fails(ctx, request, proceed):
        await proceed(request)
        raise ValueError("postgres://admin:hunter2@db")

    prompt = ["See.", Media("image/png", url="https://files.example/a.png?signature=hunter2")]
    with pytest.raises(ValueError):
        await Agent(ScriptedModel(["Hi."]), middleware=[fails]).run(prompt)
    assert "image/png" in exported(spans)
    assert "hunter2" not in exported(spans)


async def test_a_huge_result_is_clipped(spans, monkeypatch):
    monkeypatch.setenv(CAPTURE, "true")

    def dump() -> str:
        return "x" * 1_000_000

    await Agent(ScriptedModel([call("dump"), "Done."]), tools=[dump]).run("Go.")
    result = spans.one("execute_tool").attributes["gen_ai.tool.call.result"]
    assert result == "x" * 16_000 + "... (984000 more characters)"
    assert spans.one("observe").attributes["agentloop.truncated"] == 1


async def test_a_long_conversation_and_huge_arguments_make_no_huge_span(spans, monkeypatch):
    monkeypatch.setenv(CAPTURE, "true")
    script = [*(call("balance", account="x" * 30_000) for _ in range(6)), "Done."]
    await Agent(ScriptedModel(script), tools=[balance]).run("Go.")
    first, *_, last = (span.attributes for span in spans.named("chat"))

    assert len(first["gen_ai.output.messages"]) < 17_000
    assert len(last["gen_ai.input.messages"]) < 65_000
    kept = json.loads(last["gen_ai.input.messages"])
    assert kept[-1]["role"] == "tool" and len(kept) + last["agentloop.input.omitted"] == 13


@pytest.mark.parametrize("value", [object(), b"\xff"])
async def test_arguments_that_are_not_json_are_left_out(spans, monkeypatch, value):
    monkeypatch.setenv(CAPTURE, "true")
    (result,) = await Toolbox([balance]).run([("balance", {"account": value})])
    assert result.outcome == "invalid"
    assert "gen_ai.tool.call.arguments" not in spans.one("execute_tool").attributes


@pytest.mark.parametrize(("capture", "owner"), [("", "*"), ("true", "ann@shop.example")])
async def test_a_web_request_is_one_trace_and_its_user_is_content(
    spans, monkeypatch, capture, owner
):
    monkeypatch.setenv(CAPTURE, capture)
    agent = Agent(ScriptedModel(["Hi."]), store=MemoryStore())
    transport = httpx2.ASGITransport(web.app(agent, authenticate=lambda _: "ann@shop.example"))
    message = {"id": "m", "role": "user", "content": "Hello."}
    async with httpx2.AsyncClient(transport=transport, base_url="http://127.0.0.1") as client:
        with spans.tracer.start_as_current_span("request"):
            await client.post("/ag-ui", json={"threadId": "t", "runId": "r", "messages": [message]})
    await until(lambda: spans.named("invoke_agent"))
    assert spans.tree() == [("request", [("invoke_agent agent", ["chat scripted"])])]
    assert {each.attributes["gen_ai.conversation.id"] for each in spans.all[1:]} == {
        f"web/{owner}/t"
    }


def test_captured_messages_are_json_that_holds_their_text_up_to_the_limits(monkeypatch):
    monkeypatch.setattr(content, "MAX_CHARACTERS", 100)
    monkeypatch.setattr(content, "MAX_LIST_CHARACTERS", 600)
    chance = random.Random(0)

    def text():
        return "".join(chance.choices('a"\\\n{}],é😀\0', k=chance.randrange(130)))

    def message():
        calls = [ToolCall(text(), "look", {"q": text()}) for _ in range(chance.randrange(4))]
        return AssistantMessage((Text(text()), *calls), "end")

    for _ in range(200):
        messages = [message() for _ in range(chance.randint(1, 6))]
        captured = content.of_input(messages)
        kept = json.loads(captured["gen_ai.input.messages"])
        assert len(kept) == 1 or len(captured["gen_ai.input.messages"]) <= 601
        for found, sent in zip(kept, messages[captured["agentloop.input.omitted"] :], strict=True):
            assert found["parts"][0]["content"][:100] == sent.content[0].text[:100]
        [reply] = json.loads(content.of_reply(messages[-1])["gen_ai.output.messages"])
        assert reply["parts"] == kept[-1]["parts"]
