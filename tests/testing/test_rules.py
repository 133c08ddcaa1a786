import copy
import gzip
import json
import os
import random
from pathlib import Path

import pytest

from agentloop.testing.rules import refusal
from agentloop.testing.signatures import encrypted, sign

OLD = "2023-06-01"
CACHE = {"cache_control": {"type": "ephemeral"}}
USER = {"role": "user", "content": "Hi"}
SYSTEM = {"role": "system", "content": "Be brief"}
SAID = {"role": "assistant", "content": "Hello"}


def obj(**properties):
    closed = {"required": list(properties), "additionalProperties": False}
    return {"type": "object", "properties": properties, **closed}


def nested(depth):
    return obj(a=nested(depth - 1)) if depth else {"type": "string"}


def function(schema=None, name="f", **more):
    return {"name": name, "parameters": schema or obj(), **more}


def chat_tools(*args, **more):
    return {"tools": [{"type": "function", "function": function(*args, **more)}]}


def chat_calls(*ids, name="f", arguments="{}"):
    made = {"type": "function", "function": {"name": name, "arguments": arguments}}
    return {"role": "assistant", "tool_calls": [{"id": each, **made} for each in ids]}


def chat_result(id="a", content="ok"):
    return {"role": "tool", "tool_call_id": id, "content": content}


def item_call(call_id="a", **more):
    return {"type": "function_call", "call_id": call_id, "name": "f", "arguments": "{}", **more}


def claude_tool(schema=None, name="f", **more):
    return {"name": name, "input_schema": schema or obj(), **more}


def strict(schema):
    return {"tools": [claude_tool(schema, strict=True)]}


def text(words, **more):
    return {"type": "text", "text": words, **more}


def uses(*ids, input=None):
    use = {"type": "tool_use", "name": "f", "input": input or {}}
    return {"role": "assistant", "content": [{"id": each, **use} for each in ids]}


def result(id="a", **more):
    return {"type": "tool_result", "tool_use_id": id, "content": "ok", **more}


def user(*blocks):
    return {"role": "user", "content": list(blocks)}


def answered(*blocks):
    return {"messages": [USER, uses("a"), user(*blocks)]}


OUTPUT = {"type": "function_call_output", "call_id": "a", "output": "ok"}
THOUGHT = {"type": "reasoning", "id": "rs_fake1", "summary": []}
KEPT = {**SAID, "id": "msg_1"}
IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AA"}}
BUDGET = {"type": "enabled", "budget_tokens": 1024}
TREE = {**obj(a={"$ref": "#/$defs/n"}), "$defs": {"n": obj(next={"$ref": "#/$defs/n"})}}

VALID = {
    "openai-chat": {
        "model": "gpt-4o",
        "messages": [SYSTEM, USER, chat_calls("a", "b"), chat_result("b"), chat_result("a")],
        **chat_tools(nested(10), strict=True),
    },
    "openai": {
        "model": "gpt-6.2-sol",
        "input": [
            USER,
            {**THOUGHT, "encrypted_content": encrypted("rs_fake1")},
            item_call(id="fc_fake1_r"),
            OUTPUT,
        ],
        "tools": [{"type": "function", **function()}],
        "store": False,
    },
    "anthropic": {
        "model": "claude-sonnet-5-6",
        "max_tokens": 2000,
        "messages": [USER, uses("a", "b"), user(result("b")), user(result("a"), text("Go on"))],
        "tools": [claude_tool()],
    },
}

CHAT = [
    ({"messages": []}, "empty array"),
    ({"messages": [USER, chat_calls("a"), USER, chat_result()]}, "must be followed by tool"),
    ({"messages": [USER, chat_calls("a")]}, "must be followed by tool"),
    ({"messages": [USER, chat_result()]}, "response to a preceeding"),
    ({"messages": [USER, chat_calls("a"), chat_result(), chat_result()]}, "to a preceeding"),
    ({"messages": [USER, chat_calls("a", "a")]}, "Duplicate"),
    ({"messages": [USER, chat_calls("a" * 41)]}, "maximum length 40"),
    ({"messages": [USER, chat_calls("a", name="a.b")]}, "function.name"),
    ({"messages": [USER, chat_calls("a", arguments={})]}, "expected a string"),
    ({"messages": [USER, chat_calls()]}, "empty array"),
    ({"messages": [USER, {"role": "assistant"}]}, "got null"),
    ({"messages": [chat_result(content=[{"type": "image_url"}])]}, "cannot hold"),
    ({"messages": [{**chat_result(), "is_error": True}]}, "is_error"),
    ({"messages": [{"role": "user", "content": "\ud83d"}]}, "not valid JSON"),
    (chat_tools(name="f\n"), "tools[0].function.name"),
    (chat_tools(name="f" * 65), "tools[0].function.name"),
    ({"tools": chat_tools()["tools"] * 129}, "array too long"),
    ({"tools": []}, "empty array"),
    ({"tools": None, "tool_choice": "auto"}, "only allowed when 'tools'"),
    ({"tools": None, "parallel_tool_calls": False}, "only allowed when 'tools'"),
    ({"tool_choice": "any"}, "tool_choice"),
    ({"tool_choice": {"type": "function", "function": {"name": "g"}}}, "not found"),
    (chat_tools({"anyOf": [obj()]}), "at the top level"),
    (chat_tools({**obj(a={}), "required": []}, strict=True), "every key in properties"),
    (chat_tools(obj(a={"type": "object"}), strict=True), "additionalProperties"),
    (chat_tools(obj(a={"type": "array", "items": {}}), strict=True), "array items"),
    (chat_tools(nested(11), strict=True), "nesting"),
    (chat_tools(obj(**{f"p{n}": {} for n in range(5001)}), strict=True), "limit of 5000"),
    ({"model": "gpt-6.1-terra"}, "Function tools with reasoning_effort"),
    ({"model": "gpt-5.4", "reasoning_effort": "low"}, "Function tools with reasoning_effort"),
    ({"model": "gpt-6.2-sol", "reasoning_effort": "none"}, "'none' is not supported"),
    ({"model": "o3", "max_tokens": 9}, "max_completion_tokens"),
    ({"model": "o3", "temperature": 0}, "'temperature'"),
    ({"model": "gpt-6-luna", "tools": None, "n": 1}, "'n'"),
    ({"stream_options": {}}, "stream_options"),
]
RESPONSES = [
    ({"input": []}, "'input'"),
    ({"input": [USER, item_call()]}, "No tool output found"),
    ({"input": [USER, OUTPUT, item_call()]}, "No tool call found"),
    ({"input": [item_call("a" * 65)]}, "maximum length 64"),
    ({"input": [item_call(id="toolu_1"), OUTPUT]}, "begins with 'fc'"),
    ({"input": [KEPT, USER, KEPT]}, "Duplicate item"),
    ({"input": [THOUGHT, USER], "store": True}, "required following item"),
    ({"input": [THOUGHT, SAID], "store": True}, "required following item"),
    ({"input": [item_call(id="fc_fake1_r"), OUTPUT]}, "required 'reasoning' item"),
    ({"input": [THOUGHT, KEPT]}, "not persisted"),
    ({"input": [{**THOUGHT, "encrypted_content": "x"}, KEPT]}, "could not be verified"),
    ({"input": [{**THOUGHT, "summary": None}, KEPT]}, "summary"),
    ({"input": [USER, {**THOUGHT, "status": None}, KEPT]}, "'input[1].status'"),
    ({"input": [{**SAID, "content": [{"type": "input_text", "text": "a"}]}]}, "output_text"),
    ({"input": [user({"type": "input_text", "text": "a", **CACHE})]}, "cache_control"),
    (chat_tools(), "tools[0].name"),
    ({"tool_choice": {"type": "function", "name": "g"}}, "not found"),
    ({"max_output_tokens": 15}, ">= 16"),
    ({"top_p": 0.5}, "'top_p'"),
    ({"previous_response_id": "r", "conversation": "c"}, "Mutually exclusive"),
    ({"text": {"format": {"type": "json_schema", "name": "a b"}}}, "text.format.name"),
]
ANTHROPIC = [
    ({"messages": [USER, uses("a"), USER]}, "immediately after"),
    (answered(text("First"), result()), "immediately after"),
    (answered(result(), result("b")), "unexpected `tool_use_id`"),
    (answered(result(), result()), "single result"),
    ({"messages": [USER, uses("a", "a")]}, "must be unique"),
    ({"messages": [USER, uses("a:1")]}, "should match pattern"),
    ({"messages": [USER, uses("a", input="{}")]}, "dictionary"),
    ({"messages": [user()]}, "non-empty content"),
    ({"messages": [user(text(""))]}, "must be non-empty"),
    ({"messages": [{"role": "user", "content": " \n"}]}, "non-whitespace"),
    ({"system": [text("")]}, "must be non-empty"),
    (answered(result(content=[])), "at least 1 item"),
    (answered(result(content="", is_error=True)), "cannot be empty if `is_error`"),
    (answered(result(content=[IMAGE], is_error=True)), "must be type `text`"),
    (answered(result(status="failed", is_error=True)), "cannot both be set"),
    ({"messages": [USER, SAID]}, "prefill"),
    ({"model": "claude-haiku-4-5", "messages": [USER, {**SAID, "content": "a "}]}, "trailing"),
    ({"model": "claude-haiku-4-5", "messages": [USER, SYSTEM]}, "'system' is not supported"),
    ({"messages": [SYSTEM, USER]}, "must follow a user turn"),
    ({"tools": []}, "must define `tools`"),
    ({"tools": [claude_tool(name="a.b")]}, "tools.0.custom.name"),
    ({"tools": [claude_tool()] * 2}, "must be unique"),
    ({"tools": [claude_tool({"oneOf": []})]}, "at the top level"),
    (strict(obj(a={"type": "array", "maxItems": 2})), "'maxItems' is not supported"),
    (strict(obj(a={"type": "array", "minItems": 2})), "'minItems'"),
    (strict({"type": "object"}), "additionalProperties"),
    (strict(TREE), "recursive"),
    (
        {
            "model": "claude-sonnet-5-5",
            "tools": [claude_tool(name=f"t{n}", strict=True) for n in range(21)],
        },
        "Too many strict tools",
    ),
    ({"tool_choice": {"type": "any"}}, '"any" are not supported'),
    (
        {"model": "claude-haiku-4-5", "tool_choice": {"type": "any"}, "thinking": BUDGET},
        "Thinking may not be enabled",
    ),
    ({"tool_choice": {"type": "none", "disable_parallel_tool_use": True}}, "Extra inputs"),
    ({"parallel_tool_calls": False}, "Extra inputs"),
    ({"model": "claude-haiku-4-5", "temperature": 0}, "temperature"),
    ({"thinking": BUDGET}, "thinking.type.enabled"),
    ({"thinking": {"type": "disabled"}}, "thinking.type.disabled"),
    ({"model": "claude-haiku-4-5", "thinking": BUDGET, "max_tokens": 1024}, "greater than"),
    ({"system": [text("a", **CACHE)] * 4, **CACHE}, "maximum of 4 blocks"),
    ({"tools": [claude_tool(), claude_tool(name="g", defer_loading=True, **CACHE)]}, "deferred"),
]
BROKEN = [
    (wire, *case)
    for wire, cases in zip(VALID, (CHAT, RESPONSES, ANTHROPIC), strict=True)
    for case in cases
]


@pytest.mark.parametrize("wire", VALID)
def test_a_valid_request_is_accepted(wire):
    assert refusal(wire, VALID[wire]) is None


@pytest.mark.parametrize(("wire", "change", "words"), BROKEN, ids=[case[2] for case in BROKEN])
def test_each_rule_refuses_in_its_own_words(wire, change, words):
    assert words in refusal(wire, VALID[wire] | change)


def test_the_old_anthropic_version_refuses_sampling_by_model():
    warm = VALID["anthropic"] | {"temperature": 0}
    assert "deprecated" in refusal("anthropic", warm, OLD)
    warm["model"] = "claude-haiku-4-5-20251001"
    assert refusal("anthropic", warm, OLD) is None
    assert "cannot both" in refusal("anthropic", warm | {"top_p": 1}, OLD)


def test_a_property_may_be_named_like_a_keyword():
    named = strict(obj(maxItems={"type": "integer"}, properties={"type": "string"}))
    assert refusal("anthropic", VALID["anthropic"] | named) is None


def slots(value):
    """Every place in some JSON data, as its container and its key."""
    if isinstance(value, dict | list):
        for key in list(value) if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from slots(value[key])


@pytest.mark.parametrize("wire", VALID)
def test_a_body_of_any_shape_gets_a_verdict(wire):
    chance = random.Random(1)
    verdicts = set()
    for _ in range(500):
        body = copy.deepcopy(VALID[wire])
        holder, key = chance.choice(list(slots(body)))
        holder[key] = chance.choice([None, 1, "", "x", [], [1], {}, {"type": []}, True])
        verdicts.add(type(refusal(wire, body)))
    assert verdicts == {str, type(None)}


@pytest.fixture
def signed():
    """Three turns, each of which opens with thinking. The replies are messages 1, 3 and 5."""
    tools = [claude_tool(), claude_tool(name="g")]
    body = VALID["anthropic"] | {"system": "Be brief", "tools": tools, "messages": [dict(USER)]}
    for id in "abc":
        reply = uses(id, input={"x": 1, "y": 2})
        thought = {"type": "thinking", "thinking": id, "signature": sign(body, id)}
        reply["content"].insert(0, thought)
        body["messages"] += [reply, user(result(id))]
    return body


def first_block(body, index):
    return body["messages"][index]["content"][0]


@pytest.mark.parametrize(
    "change",
    [
        lambda body: body.update(system="Be long"),
        lambda body: body["tools"].pop(),
        lambda body: body["tools"][0].update(description="Reworded"),
        lambda body: body["messages"][0].update(content="Hey"),
        lambda body: first_block(body, 2).update(content="trimmed"),
        lambda body: body["messages"][1]["content"][1].update(input={"x": 1}),
        lambda body: body["messages"][3]["content"].pop(0),
        lambda body: body.update(messages=[USER, *body["messages"][3:]]),
    ],
)
def test_a_change_under_thinking_is_refused_unless_the_request_opts_out(signed, change):
    change(signed)
    assert "bound to a different conversation" in refusal("anthropic", signed)
    binding = {"type": "adaptive", "block_binding": {"prefix_mismatch_behavior": "drop_block"}}
    assert refusal("anthropic", signed | {"thinking": binding}) is None


@pytest.mark.parametrize(
    "change",
    [
        lambda body: body.update(max_tokens=5, tool_choice={"type": "none"}),
        lambda body: body.update(system=[text("Be brief", **CACHE)]),
        lambda body: body.update(model="claude-opus-5-6", system="Be long"),
        lambda body: body["tools"].reverse(),
        lambda body: body["tools"][1].update(CACHE),
        lambda body: first_block(body, 2).update(CACHE, content=[text("ok")]),
        lambda body: first_block(body, 6).update(content="after the last thinking"),
        lambda body: body["messages"][1]["content"][1].update(input={"y": 2, "x": 1}),
        lambda body: body["messages"][1]["content"].pop(0),
        lambda body: body["messages"][5]["content"].pop(0),
    ],
)
def test_a_harmless_change_under_thinking_is_accepted(signed, change):
    change(signed)
    assert refusal("anthropic", signed) is None


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"thinking": "edited"}, "cannot be modified"),
        ({"signature": ""}, "Invalid `signature`"),
        ({"signature": encrypted("rs_1")}, "Invalid `signature`"),
    ],
)
def test_thinking_must_come_back_as_it_was_signed(signed, change, words):
    first_block(signed, 5).update(change)
    assert words in refusal("anthropic", signed)


def test_no_request_that_the_real_apis_accepted_is_refused():
    if not (folder := os.environ.get("AGENTLOOP_CORPUS")):
        pytest.skip("AGENTLOOP_CORPUS does not name the folder of recorded exchanges")
    with gzip.open(Path(folder, "exchanges.jsonl.gz")) as lines:
        accepted = [
            each
            for each in map(json.loads, lines)
            if each["status"] == 200 and each["host"] in ("api.openai.com", "api.anthropic.com")
        ]
    assert {refusal(each["wire"], each["request"], OLD) for each in accepted} == {None}
