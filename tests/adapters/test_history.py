"""Any history becomes a request that its target accepts."""

import copy
import json
import random
import re

import pytest

from agentloop import AssistantMessage, Media, Settings, Text, ToolCall, ToolResult, UserMessage
from agentloop.messages import Opaque, Origin, Reasoning
from agentloop.models.protocol import ToolSpec
from agentloop.testing import Received
from agentloop.testing.rules import refusal
from tests.adapters.exchanges import ADAPTERS, PDF, PNG, WIRES, encode, objects, said

IDS = [
    "",
    "a",
    "b",
    "call_0",
    "fn.tides:4",
    "fn_tides_4",
    "x" * 52,
    "x" * 200,
    "潮",
    "a b",
    "\ud800",
]
NAMES = ["tide", "harbour.book", "harbour_book", "", "查询", "n" * 200, "\ud800"]
TEXTS = ["", " \n", "\u00a0", "Hello", "trailing ", "潮 \ud83c", '"}]\\', "\x00"]
MEDIA = [
    PNG,
    PDF,
    Media("image/*", url="https://example.invalid/a"),
    Media("application/pdf", url="https://example.invalid/a.pdf"),
    Media("image/png"),
    Media.from_bytes(b"II*", "image/tiff"),
    Media.from_bytes(b"RIFF", "audio/wav"),
    Media.from_bytes(b"", "text/plain"),
    Media.from_bytes(b"a,b", "text/csv"),
    Media.from_bytes(b"\xff\xfe", "text/plain"),
]
SCHEMAS = [
    {},
    {"type": "object"},
    {"type": "object", "properties": {"a": {"type": "integer", "minimum": 1}}, "required": ["a"]},
    {"type": "object", "properties": {"a": {"type": "array"}, "b": {}}},
    {"type": "object", "properties": {"a": {"type": ["object", "null"]}}, "required": ["a"]},
    {"anyOf": [{"properties": {"a": {"type": "string"}}}, {"properties": {"a": {"enum": [1]}}}]},
    {
        "$ref": "#/$defs/Node",
        "$defs": {"Node": {"type": "object", "properties": {"next": {"$ref": "#/$defs/Node"}}}},
    },
]
MODELS = {
    "openai": ["gpt-6.2-sol", "gpt-4.1", "gpt-5.2", "local"],
    "openai-chat": ["gpt-5.6-terra", "gpt-4.1", "gpt-5.2", "local", "mistral-large"],
    "anthropic": ["claude-sonnet-5-6", "claude-sonnet-5-5", "claude-haiku-4-5", "claude-opus-4-6"],
}


def some(rng, make, most):
    return tuple(make() for _ in range(rng.randint(0, most)))


def content(rng):
    return some(rng, lambda: rng.choice([Text(rng.choice(TEXTS))] * 20 + MEDIA), 3)


def part(rng, wire):
    """A part as `wire`'s reader would leave it, or with its private data lost."""
    key = rng.getrandbits(64)
    thought, block, call_id, text_id = {
        "openai": (
            {"type": "reasoning", "id": f"rs_{key}", "encrypted_content": "e", "summary": []},
            {"type": "web_search_call", "id": f"ws_{key}"},
            {"id": f"fc_{key}"},
            {"id": f"msg_{key}"},
        ),
        "anthropic": (
            {"type": "thinking", "thinking": "SECRET", "signature": "s"},
            {"type": "server_tool_use", "id": f"s_{key}", "name": "search", "input": {}},
            None,
            None,
        ),
        "openai-chat": ({"text_field": "reasoning"}, {"provider_specific_fields": {}}, None, None),
    }[wire]
    arguments = rng.choice(["", '{"a": "\\ud800"}', '{"a": ', "[1]", {"a": float("nan")}])
    call = ToolCall.parse(rng.choice(IDS), rng.choice(NAMES), arguments, call_id)
    text = Text(rng.choice(TEXTS), rng.random() < 0.2, text_id)
    reasoning = Reasoning("SECRET", rng.choice([thought, None]))
    return rng.choice([call, call, call, text, text, reasoning, reasoning, Opaque(block), PNG])


def message(rng, wire, model):
    role = rng.choice(["user", "assistant", "assistant", "tool", "tool"])
    if role == "user":
        return UserMessage(content(rng), rng.choice(["user", "system", "developer", "harness"]))
    if role == "tool":
        outcome = rng.choice(["ok", "error", "unknown"])
        return ToolResult(rng.choice(IDS), rng.choice(NAMES), content(rng), outcome)
    stop = rng.choice(["end"] * 5 + ["pause", "length", "refusal", "malformed"])
    # An unknown server is trusted to take the ids that it gave out, so it gives out none of these.
    near = "near" if model == "local" else "here"
    origin = rng.choice([Origin(wire), Origin(wire, model, near), Origin(wire, model, "far"), None])
    return AssistantMessage(some(rng, lambda: part(rng, wire), 4), stop, origin=origin)


def broken_history(rng, wire, model):
    messages = list(some(rng, lambda: message(rng, wire, model), 10))
    return messages + rng.sample(messages, min(len(messages), rng.choice([0, 0, 2])))


def options(rng):
    names = rng.sample(NAMES, rng.choice([0, 1, 3]))
    settings = Settings(
        max_tokens=rng.choice([None, 1, 1024, 5000]),
        temperature=rng.choice([None, 0.0, 1.0]),
        reasoning=rng.choice([None, "none", "minimal", "high", "max"]),
        tool_choice=rng.choice([None, "auto", "none", "required", *names[:1]]),
        stream=rng.random() < 0.5,
    )
    return {
        "instructions": rng.choice(TEXTS),
        "tools": tuple(ToolSpec(n, "", rng.choice(SCHEMAS), rng.random() < 0.5) for n in names),
        "settings": settings,
        "parallel_tool_calls": rng.random() < 0.5,
        "output_schema": rng.choice([None, *SCHEMAS]),
    }


@pytest.mark.parametrize("source", WIRES)
@pytest.mark.parametrize("wire", WIRES)
def test_any_history_however_broken_encodes_to_a_valid_request(source, wire):
    for seed in range(500):
        rng = random.Random(seed)
        model = rng.choice(MODELS[wire])
        history, request = broken_history(rng, source, model), options(rng)
        before = repr((history, request))
        body = encode(wire, history, model, **request)
        assert refusal(wire, body) is None, seed
        assert source == wire or "SECRET" not in json.dumps(body), seed
        assert repr((history, request)) == before, seed


@pytest.mark.parametrize("wire", WIRES)
def test_a_history_encoded_step_by_step_is_the_same_as_one_encoded_at_once(wire):
    for seed in range(200):
        rng, memo = random.Random(seed), {}
        history, request = broken_history(rng, wire, ADAPTERS[wire][1]), options(rng)
        for count in range(len(history) + 1):
            stepwise = encode(wire, history[:count], memo=memo, **request)
        assert stepwise == encode(wire, history, **request), seed


def exchange(*ids):
    calls = tuple(ToolCall(id, "tide") for id in ids)
    answers = [ToolResult(id, "tide", (Text(f"answer {n}"),)) for n, id in enumerate(ids)]
    return [said("Go"), AssistantMessage(calls), *answers]


@pytest.mark.parametrize("wire", WIRES)
class TestOnEveryWire:
    def test_a_window_that_begins_at_a_result_keeps_it_as_data(self, wire):
        body = encode(wire, [*exchange("a")[2:], said("Well?")])
        assert refusal(wire, body) is None
        assert Received(wire, body).results == [] and "answer 0" in json.dumps(body)

    def test_an_unanswered_call_is_answered_as_unknown(self, wire):
        body = encode(wire, [*exchange("a", "b")[:-1], said("Well?")])
        assert Received(wire, body).results[0] == "answer 0"
        assert "may or may not have run" in Received(wire, body).results[1]

    def test_late_and_shuffled_results_follow_their_calls_in_order(self, wire):
        ask, reply, first, second = exchange("a", "b")
        body = encode(wire, [ask, reply, said("Hurry"), second, first])
        assert refusal(wire, body) is None
        assert Received(wire, body).results == ["answer 0", "answer 1"]

    def test_illegal_ids_are_rewritten_alike_each_time_and_without_collisions(self, wire):
        history = exchange("fn.tides:4", "fn_tides_4", "fn:tides.4", "x" * 70 + "1", "x" * 70 + "2")
        kept, body = copy.deepcopy(history), encode(wire, history)
        assert refusal(wire, body) is None and body == encode(wire, history) and history == kept
        assert Received(wire, body).results == [f"answer {n}" for n in range(5)]

    def test_an_empty_reply_is_left_out(self, wire):
        body = encode(wire, [said("Go"), AssistantMessage((Text(""),)), said("Well?")])
        assert Received(wire, body).turns == 0

    def test_imported_system_messages_reach_the_model(self, wire):
        history = [said("Rule 1", "system"), said("Go"), said("Rule 2", "developer"), said("Go")]
        body = encode(wire, history, instructions="Rule 0")
        assert re.findall(r"Rule \d", json.dumps(body)) == ["Rule 0", "Rule 1", "Rule 2"]

    def test_a_schema_is_strict_only_once_converted_and_is_changed_on_a_copy(self, wire):
        bare, open_map = {"type": "object"}, SCHEMAS[4]
        closable = {"type": "object", "properties": {"a": {"type": "string"}}, "required": ["a"]}
        specs = [("a", bare, False), ("b", open_map, True), ("c", closable, True)]
        tools = tuple(ToolSpec(name, "", *rest) for name, *rest in specs)
        body = encode(wire, [said("Go")], tools=tools)
        sent = [tool.get("function", tool) for tool in body["tools"]]
        assert [bool(tool.get("strict")) for tool in sent] == [False, False, True]
        assert {"type": "object", "properties": {}} in sent[0].values()
        assert bare == {"type": "object"} and "additionalProperties" not in closable

    def test_a_recursive_schema_keeps_its_definitions(self, wire):
        body = encode(wire, [said("Go")], tools=(ToolSpec("a", "", SCHEMAS[-1]),))
        assert [o["$defs"] for o in objects(body) if "$defs" in o] == [SCHEMAS[-1]["$defs"]]

    def test_media_that_cannot_be_sent_is_named_to_the_model_and_the_log(self, wire, caplog):
        body = encode(wire, [UserMessage((Media.from_bytes(b"II*", "image/tiff", "scan.tif"),))])
        assert "scan.tif" in json.dumps(body) and "scan.tif" in caplog.text

    @pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
    def test_a_text_file_is_sent_as_text_or_said_to_be_unreadable(self, wire, encoding):
        file = Media.from_bytes("marée".encode(encoding), "text/csv", "a.csv")
        text = Received(wire, encode(wire, [UserMessage((file,))])).last_user
        assert "not UTF-8" in text if encoding == "utf-16" else text.endswith(":\nmarée")


def test_mistral_gets_nine_character_ids_and_no_user_straight_after_a_tool():
    messages = encode("openai-chat", [*exchange("call_1"), said("Go")], "mistral-large")["messages"]
    assert [each["role"] for each in messages] == ["user", "assistant", "tool", "assistant", "user"]
    assert re.fullmatch("[a-zA-Z0-9]{9}", messages[2]["tool_call_id"])


@pytest.mark.parametrize(
    ("host", "field"),
    [
        ("api.deepseek.com", "reasoning_content"),
        ("generativelanguage.googleapis.com", "thought_signature"),
    ],
)
def test_another_models_calls_get_the_field_that_a_server_demands(host, field):
    assert field in json.dumps(encode("openai-chat", exchange("a"), host=host))
    assert field not in json.dumps(encode("openai-chat", exchange("a")))


def test_raw_extras_are_merged_and_none_removes_a_field():
    extra = {"reasoning": {"summary": "auto"}, "store": None, "max_output_tokens": 50}
    settings = Settings(reasoning="low", max_tokens=99, extra={"openai": extra})
    body = encode("openai", [said("Go")], settings=settings)
    assert body["reasoning"] == {"effort": "low", "summary": "auto"}
    assert body["max_output_tokens"] == 50 and "store" not in body


@pytest.mark.parametrize("own", [None, {"type": "ephemeral", "ttl": "1h"}])
def test_a_users_cache_control_replaces_ours(own):
    settings = Settings(extra={"anthropic": {"cache_control": own}})
    body = encode("anthropic", [said("Go")], tools=(ToolSpec("a", "", {}),), settings=settings)
    marks = [each["cache_control"] for each in objects(body) if "cache_control" in each]
    assert marks == ([own] if own else [])


def test_a_paused_reply_with_only_text_is_not_sent_as_a_prefill():
    paused = AssistantMessage((Text("So far"),), "pause", origin=Origin("anthropic"))
    assert encode("anthropic", [said("Go"), paused])["messages"][-1]["role"] == "user"
