"""Providers' own tools, containers, citations and billing terms, from the wire and back to it."""

import json
import random
from contextlib import suppress
from types import SimpleNamespace

import pytest

from agentloop import (
    Agent,
    ConfigError,
    FormatError,
    ModelError,
    ReplyError,
    Settings,
    ToolError,
    messages_from_json,
    messages_to_json,
)
from agentloop.adapters import LiteLLM, parse_reply
from agentloop.messages import Citation, Text
from agentloop.testing import HttpError, Raw, Reply, call
from tests.adapters.exchanges import WIRES, ask, chunk, encode, objects, said, sse, tide
from tests.adapters.mutations import mutated

on_claude = pytest.mark.parametrize("route", ["anthropic", "litellm-anthropic"])
on_chat = pytest.mark.parametrize("route", ["openai-chat", "litellm-chat"])
on_responses = pytest.mark.parametrize("route", ["openai"])
COUNTS = {"input_tokens": 100, "output_tokens": 10}


def whole(body):
    return Raw(json.dumps(body), "application/json")


def claude(bench, *content, usage=COUNTS, stop_reason="end_turn", **ending):
    """A scripted reply of Claude's, as a stream if the bench streams."""
    head = {"id": "m", "type": "message", "role": "assistant", "model": "claude-sonnet-5-6"}
    ending |= {"stop_reason": stop_reason, "stop_sequence": None}
    if not bench.stream:
        return whole({**head, "content": content, "usage": usage, **ending})
    events = [{"type": "message_start", "message": {**head, "content": [], "usage": usage}}]
    for index, block in enumerate(content):
        deltas = [{"type": "citations_delta", "citation": c} for c in block.get("citations", ())]
        if "text" in block:
            deltas.append({"type": "text_delta", "text": block["text"]})
            block = {"type": "text", "text": ""}
        elif "input" in block:
            deltas.append({"type": "input_json_delta", "partial_json": json.dumps(block["input"])})
            block = {**block, "input": {}}
        events.append({"type": "content_block_start", "index": index, "content_block": block})
        events += [{"type": "content_block_delta", "index": index, "delta": d} for d in deltas]
        events.append({"type": "content_block_stop", "index": index})
    last = {"type": "message_delta", "delta": ending, "usage": usage}
    return Raw(sse(*events, last, {"type": "message_stop"}))


def responses(bench, *output, **fields):
    usage = {**COUNTS, "total_tokens": 110}
    body = {"model": "gpt-6.2-sol", "status": "completed", "output": output, "usage": usage}
    if not bench.stream:
        return whole(body | fields)
    events = [
        {"type": f"response.output_item.{stage}", "output_index": index, "item": item}
        for index, item in enumerate(output)
        for stage in ("added", "done")
    ]
    return Raw(sse(*events, {"type": "response.completed", "response": body | fields}))


def chat(bench, message, **fields):
    head = {"id": "c", "model": "local-model", "created": 1, **fields}
    if not bench.stream:
        choice = {"index": 0, "message": {"role": "assistant", **message}, "finish_reason": "stop"}
        return whole({**head, "choices": [choice]})
    chunks = [*(chunk(**{name: value}) for name, value in message.items()), chunk("stop")]
    return Raw(sse(*({**head, **each} for each in chunks), "[DONE]"))


def says(*parts, **fields):
    content = [{"type": "output_text", "text": text, "annotations": notes} for text, notes in parts]
    return {"type": "message", "id": "msg_1", "role": "assistant", "content": content, **fields}


def text(words, *citations):
    return {"type": "text", "text": words, **({"citations": citations} if citations else {})}


LOOKING = says(("Let me see.", []), phase="commentary")
PATCH = {"type": "update_file", "path": "a.py", "diff": "-a\n+b"}
PATCH_CALL = {"type": "apply_patch_call", "call_id": "c1", "operation": PATCH}
CUSTOM_CALL = {"type": "custom_tool_call", "call_id": "c1", "name": "sql", "input": "SELECT 1"}


@on_responses
@pytest.mark.parametrize(
    "item",
    [
        {"type": "mcp_approval_request", "id": "r", "name": "pay", "arguments": "{}"},
        PATCH_CALL,
        CUSTOM_CALL,
        {"type": "computer_call", "call_id": "c1", "action": {"type": "screenshot"}},
        {"type": "local_shell_call", "call_id": "c1"},
        {"type": "shell_call", "call_id": "c1", "environment": {"type": "local"}},
        {"type": "tool_search_call", "call_id": "c1", "execution": "client"},
    ],
    ids=lambda item: item["type"],
)
async def test_a_request_that_nothing_answers_is_an_error_that_names_it(bench, item):
    with pytest.raises(ReplyError, match=item["type"]):
        await bench.agent([responses(bench, LOOKING, item)], tide).run("Go")


@on_responses
@pytest.mark.parametrize(
    "items",
    [
        [{"type": "shell_call", "call_id": "c1"}, {"type": "shell_call_output", "call_id": "c1"}],
        [{"type": "tool_search_call", "call_id": None, "execution": "server"}],
        [{**CUSTOM_CALL, "name": "x_keyword_search"}],
    ],
)
async def test_a_call_that_the_provider_ran_itself_needs_no_answer(bench, items):
    result = await bench.agent([responses(bench, *items, says(("High.", [])))]).run("Go")
    assert result.output == "High."


@on_responses
async def test_custom_calls_and_patches_are_run_by_the_tools_of_their_names(bench):
    def sql(input: str):
        return f"ran {input}"

    def apply_patch(operation: dict):
        raise ToolError(f"{operation['path']} is locked")

    raw = [{"type": "custom", "name": "sql"}, {"type": "apply_patch"}]
    script = [responses(bench, CUSTOM_CALL, {**PATCH_CALL, "call_id": "c2"}), "Done."]
    agent = bench.agent(script, sql, apply_patch, settings={"extra": {"openai": {"tools": raw}}})
    result = await agent.run("Go")
    assert result.output == "Done."
    assert [t for t in bench.bodies[1]["tools"] if t.get("name") != "read_result"] == raw
    *calls, ran, failed = bench.bodies[1]["input"][1:]
    assert calls == [CUSTOM_CALL, {**PATCH_CALL, "call_id": "c2", "status": "completed"}]
    assert ran == {"type": "custom_tool_call_output", "call_id": "c1", "output": "ran SELECT 1"}
    assert (failed["type"], failed["status"]) == ("apply_patch_call_output", "failed")
    assert "a.py is locked" in failed["output"]

    fake = bench.serve(["OK"])
    await Agent("anthropic:claude-sonnet-5-6").run("And?", history=result.messages)
    assert fake.requests[0].results[0] == "ran SELECT 1"


@on_responses
async def test_a_custom_tool_whose_function_cannot_take_its_input_is_refused_at_once(bench):
    def sql(query: str): ...

    extra = {"openai": {"tools": [{"type": "custom", "name": "sql"}]}}
    with pytest.raises(ConfigError, match=r"sql\(input\)"):
        await bench.agent([], sql, settings={"extra": extra}).run("Go")


@pytest.mark.parametrize("route", ["openai-chat"])
async def test_a_custom_call_on_chat_completions_is_named(bench):
    custom = {"id": "c", "type": "custom", "custom": {"name": "sql", "input": "SELECT 1"}}
    with pytest.raises(ModelError, match="custom tool 'sql'"):
        await bench.agent([chat(bench, {"tool_calls": [custom]})]).run("Go")


@on_claude
async def test_a_providers_definition_is_sent_and_the_tool_of_that_name_runs_it(bench):
    def bash(command: str):
        return f"ran {command}"

    raw = {"type": "bash_20250124", "name": "bash"}
    settings = {"extra": {bench.prefix: {"tools": [raw]}}}
    await bench.agent([call("bash", command="ls"), "OK"], bash, tide, settings=settings).run("Go")
    assert [tool for tool in bench.bodies[0]["tools"] if tool["name"] == "bash"] == [raw]
    assert bench.fake.requests[1].results == ["ran ls"]


USE = {"type": "tool_use", "id": "toolu_1", "name": "tide", "input": {"port": "Brest"}}
CODE = {"type": "code_execution_20260120", "name": "code_execution"}


def in_container(bench, year=2999):
    container = {"id": "container_1", "expires_at": f"{year}-01-01T00:00:00Z"}
    return claude(bench, USE, stop_reason="tool_use", container=container)


@on_claude
@pytest.mark.parametrize(("year", "later"), [(2999, "container_1"), (2020, None)])
async def test_a_container_is_named_while_its_code_waits_and_then_until_it_expires(
    bench, year, later
):
    settings = {"extra": {bench.prefix: {"tools": [CODE]}}}
    again = call("tide", port="Cork")
    agent = bench.agent([in_container(bench, year), "OK", again, "OK"], tide, settings=settings)
    saved = messages_to_json((await agent.run("Go")).messages)
    await agent.run("Again", history=messages_from_json(saved))
    assert [body.get("container") for body in bench.bodies] == [None, "container_1", later, later]
    assert "container_1" not in json.dumps(bench.bodies[2]["messages"])

    fake = bench.serve(["OK"])
    await Agent("openai-chat:local").run("And?", history=messages_from_json(saved))
    assert "container_1" not in json.dumps(fake.requests[0].body)


@pytest.mark.parametrize("route", ["anthropic"])
async def test_a_container_keeps_its_skills_and_one_that_is_gone_is_given_up(bench):
    skills = {"skills": [{"type": "anthropic", "skill_id": "xlsx"}]}
    script = [in_container(bench), HttpError(400, "Container container_1 has expired."), "OK"]
    settings = {"extra": {"anthropic": {"tools": [CODE], "container": skills}}}
    await bench.agent(script, tide, settings=settings).run("Go")
    named = [body["container"] for body in bench.bodies]
    assert named == [skills, {"id": "container_1", **skills}, skills]


URL = "https://tides.example/brest"
PLACE = {"url": URL, "title": "Tides", "start_index": 0, "end_index": 5}


async def cited(bench, reply):
    """What each citation supports, after a trip through JSON and back to the provider."""
    agent = bench.agent([reply, "OK"])
    history = messages_from_json(messages_to_json((await agent.run("Go")).messages))
    await agent.run("Sure?", history=history)
    assert len(bench.bodies) == 2
    texts = [part for part in history[-1].content if isinstance(part, Text)]
    return [(part.text[each.start : each.end], each) for part in texts for each in part.citations]


@on_claude
async def test_claudes_citations(bench):
    web = {"type": "web_search_result_location", "url": URL, "title": "Tides"}
    web |= {"cited_text": "6.1 m", "encrypted_index": "sealed"}
    page = {"type": "page_location", "document_title": "Almanac", "cited_text": "Springs"}
    page |= {"document_index": 0, "start_page_number": 4, "end_page_number": 5}
    found = await cited(bench, claude(bench, text("It is "), text("high.", web, page)))
    assert [(c.url, c.title, c.page, c.quote) for _, c in found] == [
        (URL, "Tides", None, "6.1 m"),
        (None, "Almanac", 4, "Springs"),
    ]
    # LiteLLM's streams do not say where a block ends.
    unplaced = bench.prefix == "litellm" and bench.stream
    assert {span for span, _ in found} == {"It is high." if unplaced else "high."}
    if bench.prefix == "anthropic":
        assert bench.bodies[1]["messages"][1]["content"][1]["citations"] == [web, page]


@on_responses
async def test_responses_citations(bench):
    thought = {"type": "reasoning", "id": "rs_1", "encrypted_content": "sealed", "summary": []}
    file = {"type": "file_citation", "file_id": "f1", "filename": "a.txt", "index": 6}
    message = says(("It is ", [file]), ("high.", [{"type": "url_citation", **PLACE}]))
    assert await cited(bench, responses(bench, thought, message)) == [
        ("", Citation(file_id="f1", title="a.txt", start=6, end=6)),
        ("high.", Citation(url=URL, title="Tides", start=6, end=11)),
    ]
    assert file in objects(bench.bodies[1])


@on_chat
async def test_chat_citations(bench):
    notes = [{"type": "url_citation", "url_citation": PLACE}]
    found = await cited(bench, chat(bench, {"content": "High. Go now.", "annotations": notes}))
    assert found == [("High.", Citation(url=URL, title="Tides", start=0, end=5))]
    assert bench.bodies[1]["messages"][1]["annotations"] == notes


@pytest.mark.parametrize("route", ["openai-chat"])
async def test_sources_that_are_listed_beside_a_reply_are_citations(bench):
    reply = chat(bench, {"content": "High.[1]"}, citations=[URL])
    assert await cited(bench, reply) == [("High.[1]", Citation(url=URL))]


@pytest.mark.parametrize("stream", [True, False])
async def test_reasoning_goes_back_through_litellms_bridge_to_responses(serve, stream):
    fake = serve([Reply(calls=[call("tide", port="Brest")], reasoning="Look it up."), "High."])
    model = LiteLLM("openai/responses/gpt-6.2-sol")
    await Agent(model, tools=[tide], settings=Settings(stream=stream)).run("Go")
    sent = [item for item in fake.requests[1].items if item.get("type") == "reasoning"]
    assert len(sent) == 1 and sent[0]["encrypted_content"] and not fake.refusals


SEARCHES = {"server_tool_use": {"web_search_requests": 10, "web_fetch_requests": 0}}


@on_claude
async def test_claudes_terms_of_billing_are_read_and_a_sum_of_passes_is_no_context_size(bench):
    written = {"ephemeral_1h_input_tokens": 30, "ephemeral_5m_input_tokens": 20}
    counts = {**COUNTS, **SEARCHES, "cache_creation_input_tokens": 50, "cache_creation": written}
    model = bench.model([claude(bench, text("High."), usage={**counts, "speed": "fast"})])
    usage = (await ask(model, stream=bench.stream)).usage
    assert (usage.input_tokens, usage.cache_write_1h_tokens, usage.web_searches) == (150, 30, 10)
    assert usage.context_tokens is None
    assert usage.speed == "fast"


@on_claude
async def test_every_pass_is_billed_and_the_last_over_the_conversation_is_the_context(bench):
    passes = [
        {"type": "message", "input_tokens": 1_000, "output_tokens": 10},
        {"type": "advisor_message", "model": "claude-opus-5-6", **COUNTS},
        {"type": "message", "input_tokens": 1_200, "output_tokens": 20},
        {"type": "compaction", "input_tokens": 5_000, "output_tokens": 300},
    ]
    counts = {"input_tokens": 2_200, "output_tokens": 30, "iterations": passes, **SEARCHES}
    model = bench.model([claude(bench, text("High."), usage=counts)])
    usage = (await ask(model, stream=bench.stream)).usage
    assert (usage.input_tokens, usage.output_tokens, usage.web_searches) == (7_300, 340, 10)
    assert usage.context_tokens == 1_220
    assert [each.model for each in usage.calls].count("claude-opus-5-6") == 1
    assert {each.provider for each in usage.calls} == {"anthropic"}


@pytest.mark.parametrize("route", ["anthropic"])
async def test_ten_searches_over_a_history_that_fits_cause_no_summary(bench):
    counts = {"input_tokens": 1_100_000, "output_tokens": 900, **SEARCHES}
    agent = bench.agent([*["OK"] * 5, claude(bench, text("High."), usage=counts), "Yes."])
    history = []
    for prompt in [*["tide " * 12_000] * 5, "Search.", "Sure?"]:
        history = (await agent.run(prompt, history=history)).messages
    assert len(history) == 14 and len(bench.bodies[-1]["messages"]) == 13


@on_responses
async def test_openais_searches_and_tier_are_read(bench):
    steps = [{"type": "web_search_call", "action": {"type": t}} for t in ("search", "open_page")]
    reply = responses(bench, *steps, steps[0], says(("High.", [])), service_tier="flex")
    usage = (await ask(bench.model([reply]), stream=bench.stream)).usage
    assert (usage.web_searches, usage.service_tier) == (2, "flex")


@on_chat
async def test_the_tier_is_read_from_chat_completions(bench):
    counts = {"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 110}
    reply = chat(bench, {"content": "High."}, usage=counts, service_tier="priority")
    usage = (await ask(bench.model([reply]), stream=bench.stream)).usage
    assert (usage.service_tier, usage.context_tokens) == ("priority", 110)


@pytest.mark.parametrize("wire", WIRES)
def test_damage_to_any_of_these_gives_a_sound_message_or_a_format_error(wire):
    bench, note = SimpleNamespace(stream=False), {"type": "url_citation", **PLACE}
    counts = {**COUNTS, **SEARCHES, "speed": "fast", "iterations": [{"model": "m", **COUNTS}] * 2}
    container = {"id": "container_1", "expires_at": "2999"}
    fields = {"citations": [[{**note, "supported_text": "High"}]], "container": container}
    message = {"content": "High.", "annotations": [note], "provider_specific_fields": fields}
    reply = {
        "anthropic": claude(bench, text("High.", note), USE, usage=counts, container=container),
        "openai": responses(
            bench, {"type": "web_search_call"}, says(("High.", [note])), PATCH_CALL
        ),
        "openai-chat": chat(bench, message, usage=counts, service_tier="flex", citations=[URL]),
    }[wire]
    read = 0
    for seed in range(1000):
        with suppress(FormatError):
            damaged = mutated(json.loads(reply.body), random.Random(seed))
            history = [said("Go"), parse_reply(damaged, wire)]
            assert messages_from_json(messages_to_json(history)) == history, seed
            encode(wire, history)
            read += 1
    assert read > 100
