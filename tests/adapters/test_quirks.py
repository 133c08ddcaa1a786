"""Servers and models that each want a request, or write a reply, in their own way."""

import json
from itertools import pairwise
from typing import Annotated

import pytest
from aiohttp import web
from pydantic import BaseModel, Field

from agentloop import Agent, AgentError, AssistantMessage, RequestError, Settings, Text, Tool
from agentloop.adapters import LiteLLM, OpenAIChat, parse_history
from agentloop.adapters.quirks import target_for
from agentloop.messages import Reasoning
from agentloop.testing import Call, HttpError, Raw, call
from tests.adapters.exchanges import PNG, WIRES, ask, chunk, encode, objects, said, sse, tide

on_chat = pytest.mark.parametrize("route", ["openai-chat", "litellm-chat"])
BREST = call("tide", port="Brest")


@pytest.mark.parametrize("named", [False, True], ids=["named once", "named each time"])
@pytest.mark.parametrize(
    ("pieces", "arguments"),
    [
        (['{"po', '{"port":"Br', '{"port":"Brest"}'], {"port": "Brest"}),
        (["{", '{"port":"{', '{"port":"{}', '{"port":"{}"}', '{"port":"{}"}'], {"port": "{}"}),
        (['{"port":', '"Br', '{"port":"Brest"}'], {"port": "Brest"}),
        (['{"port":', '"Brest"}', '{"port":"Brest"}'], {"port": "Brest"}),
        (['{"port":', '{"port":"Brest"}', "}"], {"port": {"port": "Brest"}}),
    ],
)
async def test_arguments_that_repeat_what_came_before_are_one_call(serve, pieces, arguments, named):
    def delta(index, piece, first):
        head = {"id": f"c{index}"} if first or named else {}
        function = {"arguments": piece, **({"name": "tide"} if head else {})}
        return chunk(tool_calls=[{"index": index, **head, "function": function}])

    deltas = [delta(index, piece, not n) for index in (0, 1) for n, piece in enumerate(pieces)]
    serve([Raw(sse(*deltas, chunk("tool_calls"), "[DONE]"))])
    reply = await ask(OpenAIChat("local"), heard := [])
    assert [(c.name, c.arguments) for c in reply.tool_calls] == [("tide", arguments)] * 2
    assert heard == reply.tool_calls


def alternating(request):
    """As the chat templates that count only the user's messages and the answers."""
    speakers = [
        item["role"]
        for item in request.items
        if item.get("role") in ("user", "assistant") and not item.get("tool_calls")
    ]
    if any(one == other for one, other in pairwise(speakers)):
        return HttpError(400, "Conversation roles must alternate user/assistant/user/assistant/...")
    return "Final Answer: OK"


@on_chat
@pytest.mark.parametrize("mode", ["native", "react"])
async def test_a_new_prompt_after_a_failed_run_keeps_the_roles_alternating(bench, mode):
    with pytest.raises(AgentError) as failed:
        await bench.agent([HttpError(400)], tide, mode=mode).run(["First", PNG])
    await bench.agent(alternating, tide, mode=mode).run("Second", history=failed.value.messages)
    [sent] = bench.fake.requests
    assert sent.last_user.startswith("First") and "Second" in sent.last_user
    assert "image_url" in json.dumps(sent.body)


@pytest.mark.parametrize("route", ["openai-chat", "litellm-chat", "openai"])
async def test_any_order_of_roles_is_made_to_alternate(bench):
    history = (await bench.agent([BREST, "High."], tide, name="gemma").run("Go")).messages[:-1]
    answer = AssistantMessage((Text("Well."),))
    history += [said("One"), AssistantMessage(()), said("Two"), answer, answer, said("Three")]
    agent = bench.agent(alternating, tide, name="gemma")
    for _ in range(2):
        await agent.run("Four", history=history)
    assert len(bench.bodies) == 3  # one refusal, which is remembered
    assert all(word in json.dumps(bench.bodies[-1]) for word in ("One", "Two", "Three", "Four"))


@pytest.mark.parametrize("name", ["local", "gpt-4.1"])
@pytest.mark.parametrize("taken", ["", None, "absent"])
async def test_a_message_with_only_calls_has_the_content_that_its_server_takes(serve, name, taken):
    def script(request):
        if not request.results:
            return BREST
        sent = request.items[1].get("content", "absent")
        why = {"absent": "Field required", None: "must be a string", "": "must not be empty"}[sent]
        return "OK" if sent == taken else HttpError(400, f"messages.1.content: {why}")

    fake, agent = serve(script), Agent(f"openai-chat:{name}", tools=[tide])
    await agent.run("Go")
    fake.requests.clear()
    assert (await agent.run("Go")).output == "OK" and len(fake.requests) == 2


async def test_a_refusal_of_other_content_is_raised(serve):
    fake = serve(lambda r: HttpError(400, "content is missing") if r.results else BREST)
    with pytest.raises(RequestError, match="content is missing"):
        await Agent("openai-chat:local", tools=[tide]).run("Go")
    assert len(fake.requests) == 4


@on_chat
async def test_a_server_gets_its_own_ids_back_and_another_gets_aliases(bench):
    id = "functions.harbour__list_free_berths_today:1"
    script = [Call("tide", '{"port": "Brest"}', id), "OK"]
    result = await bench.agent(script, tide, name="kimi-k2").run("Go")
    _, asked, answered = bench.bodies[1]["messages"]
    assert asked["tool_calls"][0]["id"] == answered["tool_call_id"] == id
    for wire in WIRES[1:]:
        assert id not in json.dumps(encode(wire, result.messages))


@pytest.mark.parametrize("wire", ["openai-chat", "anthropic"])
@pytest.mark.parametrize(
    "block",
    [
        {"type": "reasoning", "reasoning": "Be short."},
        {"type": "reasoning", "text": "Be short.", "signature": "s"},
        {
            "type": "reasoning",
            "id": "rs",
            "summary": [{"type": "summary_text", "text": "Be short."}],
        },
        {"type": "thinking", "thinking": "Be short."},
    ],
)
def test_reasoning_that_another_framework_saved_loads_and_is_never_sent(wire, block):
    saved = [{"role": "assistant", "content": [block, {"type": "text", "text": "High."}]}]
    history = parse_history(saved, wire)
    assert history[0].content == (Reasoning("Be short."), Text("High."))
    assert not any("Be short" in json.dumps(encode(each, history)) for each in WIRES)


def test_a_call_that_was_saved_both_as_a_block_and_as_a_call_is_one_call():
    made = {"id": "c", "function": {"name": "tide", "arguments": "{}"}}
    block = {"type": "tool_use", "id": "c", "name": "tide", "input": {}}
    [reply] = parse_history(
        [{"role": "assistant", "content": [block], "tool_calls": [made]}], "openai-chat"
    )
    assert [part.name for part in reply.content] == ["tide"]


def marks(body):
    """Where the cache marks are: by the text of their blocks, or else by their kind."""
    marked = [each for each in objects(body) if "cache_control" in each and each is not body]
    return {each.get("text") or each.get("type", "tool") for each in marked}


@pytest.mark.parametrize("route", ["anthropic"])
async def test_marks_move_to_blocks_when_the_top_level_field_is_refused(bench):
    def script(request):
        if "cache_control" in request.body:
            return HttpError(400, "cache_control: Extra inputs are not permitted")
        return "OK" if request.results else BREST

    await bench.agent(script, tide, instructions="Be brief.").run("Go")
    assert [marks(body) - {"tool", "Be brief."} for body in bench.bodies] == [
        *(set(), {"Go"}, {"tool_result"})
    ]
    assert all(marks(body) > {"tool", "Be brief."} for body in bench.bodies[1:])


@pytest.mark.parametrize("host", ["bedrock-runtime.us-east-1.amazonaws.com", "a.googleapis.com"])
def test_the_clouds_get_marks_on_blocks_from_the_start(host):
    body = encode("anthropic", [said("Go")], host=host, tools=(tide.spec,))
    assert "cache_control" not in body and marks(body) == {"tool", "Go"}


@pytest.mark.parametrize("route", ["openai-chat"])
async def test_claude_is_cached_through_a_chat_gateway_and_other_models_get_no_marks(bench):
    script, name = [BREST, "OK"], "anthropic/claude-sonnet-5.6"
    await bench.agent(script, tide, name=name, instructions="Be brief.").run("Go")
    assert [*map(marks, bench.bodies)] == [{"Be brief.", "Go"}, {"Be brief.", "high at Brest"}]
    await bench.agent(script, tide, instructions="Be brief.").run("Go")
    assert "cache_control" not in json.dumps(bench.bodies)


@pytest.mark.parametrize("route", ["openai-chat", "anthropic"])
async def test_a_server_that_takes_no_marks_gets_none(bench):
    def script(request):
        marked = "cache_control" in json.dumps(request.body)
        return HttpError(400, "Unknown parameter: 'cache_control'") if marked else "OK"

    assert (await bench.agent(script, tide, name="claude-sonnet-5-6").run("Go")).output == "OK"


@pytest.mark.parametrize("route", WIRES)
@pytest.mark.parametrize(
    ("pattern", "strict"),
    [
        *((plain, True) for plain in (r"^[A-Z]{3}-\d+$", r"^(?:a|b)\.\w*$", r"^\(?\d+\)?\\b$")),
        *((rich, False) for rich in (r"^(?!x)", r"(a)\1", r"\bA", r"(?i)a", r"a{1,5000}")),
    ],
)
async def test_a_plain_pattern_stays_strict(bench, pattern, strict):
    code = {"type": "string", "pattern": pattern}
    schema = {"type": "object", "properties": {"code": code}, "required": ["code"]}
    definition = {"name": "find", "parameters": schema, "strict": True}
    await bench.agent(["OK"], Tool.from_schema(definition, lambda code: code)).run("Go")
    sent = next(each for each in objects(bench.bodies[0]) if each.get("name") == "find")
    assert bool(sent.get("strict")) is strict and code in objects(sent)


@pytest.mark.parametrize("route", ["anthropic"])
async def test_a_pattern_that_is_refused_is_checked_here_instead(bench):
    class Berth(BaseModel):
        code: Annotated[str, Field(pattern="^[A-Z]+$")]

    script = [HttpError(400, "Invalid regex in pattern field"), '{"code": "a"}', '{"code": "A"}']
    assert (await bench.agent(script, output=Berth).run("Go")).output.code == "A"
    assert ["output_config" in body for body in bench.bodies] == [True, False, False]


@pytest.mark.parametrize(
    ("name", "wanted", "sent"),
    [
        ("openai:gpt-6.2-sol", "max", "max"),
        ("openai:gpt-6-luna", "max", "max"),
        ("openai:gpt-6.2-sol", "none", "low"),
        ("openai:gpt-5.6", "max", "xhigh"),
        ("openai:gpt-5.1", "max", "high"),
        ("openai:gpt-5.5-pro", "low", "medium"),
        ("openai-chat:gpt-6-luna", "max", "xhigh"),
        ("openai-chat:gemini-3.8-flash", "xhigh", "high"),
        ("openai-chat:gemini-3.8-flash", "none", "low"),
        ("openai-chat:gemini-2.5-flash", "none", "none"),
        ("openai-chat:gemini-4-neon", "max", "xhigh"),
    ],
)
async def test_the_nearest_effort_is_sent(serve, name, wanted, sent):
    fake = serve(["OK"])
    await Agent(name, settings=Settings(reasoning=wanted)).run("Go")
    [body] = [request.body for request in fake.requests]
    assert (body.get("reasoning_effort") or body["reasoning"]["effort"]) == sent


@pytest.mark.parametrize("wanted", ["xhigh", "max"])
async def test_gemini_thinks_as_hard_as_it_can_through_litellm(listen, wanted):
    async def answer(request):
        bodies.append(await request.json())
        candidate = {"content": {"parts": [{"text": "OK"}]}, "finishReason": "STOP"}
        return web.json_response({"candidates": [candidate], "usageMetadata": {}})

    bodies = []
    model = LiteLLM("gemini/gemini-3.8-flash", base_url=await listen(answer), api_key="key")
    await ask(model, reasoning=wanted, stream=False)
    assert bodies[0]["generationConfig"]["thinkingConfig"]["thinkingLevel"] == "high"


async def test_a_model_that_reasons_by_default_is_sent_no_temperature(serve):
    fake = serve(["OK"])
    await Agent("openai:gpt-5.5", settings=Settings(temperature=0.2)).run("Go")
    assert "temperature" not in fake.requests[0].body


@pytest.mark.parametrize("host", ["api.deepseek.com", "openrouter.ai"])
def test_deepseek_v4_has_a_window_of_a_million(host):
    assert target_for("openai-chat", "deepseek-v4-pro", host).quirks.window == 1_000_000
