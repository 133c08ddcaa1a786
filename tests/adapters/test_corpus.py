"""Real providers' recorded traffic, which is read from the folder in AGENTLOOP_CORPUS."""

import json
from collections import Counter

from aiohttp import web

from agentloop import AgentError, FormatError, RateLimitError, RequestError, UnavailableError
from agentloop.adapters import parse_history, parse_reply, translate
from agentloop.testing import Received
from agentloop.testing.rules import refusal
from tests.adapters.exchanges import ADAPTERS, WIRES, ask, encode, objects

# Older models, because the traffic has settings that the newest refuse.
MODELS = {"openai": "gpt-4.1", "openai-chat": "gpt-4.1", "anthropic": "claude-sonnet-4-6"}
VENDORS = ("api.openai.com", "api.anthropic.com")
PLAIN = {
    *("message", "text", "input_text", "output_text", "refusal", "thinking", "redacted_thinking"),
    *("image", "image_url", "input_image", "reasoning"),
    *("function_call", "function_call_output", "tool_use", "tool_result"),
}


async def played(listen, rows):
    """Each exchange, with what an adapter makes of its reply when it comes over HTTP."""

    async def answer(request):
        await request.read()
        kind = "text/event-stream" if row["streamed"] else "application/json"
        return web.Response(text=row["response"], status=row["status"], content_type=kind)

    url = await listen(answer)
    for row in rows:
        heard = []
        model = ADAPTERS[row["wire"]][0]("recorded", base_url=url, retries=0)
        try:
            yield row, await ask(model, heard), heard
        except AgentError as error:
            yield row, error, heard


def summary(reply):
    calls = [{"name": call.name, "arguments": call.arguments} for call in reply.tool_calls]
    return {"text": reply.text, "calls": calls}


def is_plain(body):
    """Whether a request holds only text, images and function tools, and no provider's state."""
    items = Received("openai" if "input" in body else "", body).items
    for item in (items := list(items)):
        items += next((v for k in ("content", "output") if isinstance(v := item.get(k), list)), [])
    uploaded = any(each.get("file_id") for each in objects(items))
    held = {"previous_response_id", "conversation", "container", "mcp_servers"} & set(body)
    kinds = {tool.get("type") for tool in body.get("tools") or ()}
    plain = {item.get("type", "message") for item in items} <= PLAIN and kinds <= {"function", None}
    return plain and not (uploaded or held)


async def test_every_reply_decodes_to_what_is_expected(recorded, listen):
    counts = Counter()
    async for row, reply, heard in played(listen, [row for row in recorded if row["expect"]]):
        assert not isinstance(reply, AgentError), (row["id"], reply)
        assert summary(reply) == row["expect"], row["id"]
        deltas = [each.text for each in heard if each.type == "text_delta"]
        assert "".join(deltas) == reply.text, row["id"]
        assert "retrying" not in [each.type for each in heard], row["id"]
        if not row["streamed"]:
            assert summary(parse_reply(json.loads(row["response"]), row["wire"])) == row["expect"]
        counts[row["wire"], reply.stop, "estimated" * reply.usage.estimated] += 1
    print(counts.total(), "replies:", counts)
    assert counts


async def test_every_error_is_typed(recorded, listen):
    counts = Counter()
    async for row, outcome, _ in played(listen, [row for row in recorded if row["status"] != 200]):
        if "tool_use_failed" in row["response"]:  # the model's slip, which it is asked to correct
            assert outcome.stop == "malformed"
        else:
            kind = {429: RateLimitError, 500: UnavailableError}.get(row["status"], RequestError)
            assert type(outcome) is kind and outcome.status == row["status"], row["id"]
            assert json.loads(row["response"])["error"]["message"][:30] in str(outcome)
        counts[type(outcome).__name__] += 1
    print(counts.total(), "errors:", counts)
    assert counts


async def test_an_unfinished_reply_or_an_error_inside_a_200_is_never_an_answer(recorded, listen):
    rows = [row for row in recorded if row["status"] == 200 and not row["expect"]]
    async for row, outcome, _ in played(listen, rows):
        finished = "response.completed" in row["response"]
        assert (getattr(outcome, "stop", None) == "end") == finished, row["id"]
    assert rows


def test_the_fakes_rules_refuse_nothing_that_the_vendors_accepted(recorded):
    rows = [row for row in recorded if row["status"] == 200 and row["host"] in VENDORS]
    print(len(rows), "accepted requests")
    assert {refusal(row["wire"], row["request"], "2023-06-01") for row in rows} == {None}


def test_every_plain_request_translates_to_both_other_wires(recorded):
    counts = Counter()
    for row in (row for row in recorded if row["status"] == 200):
        source, plain = row["wire"], is_plain(row["request"])
        for target in set(WIRES) - {source}:
            try:
                body = translate(row["request"], source, target)
            except FormatError as error:
                assert not plain, (row["id"], error)
                counts["refused by name"] += 1
                continue
            assert refusal(target, {**body, "model": MODELS[target]}) is None, row["id"]
            if plain:
                before, after = Received(source, row["request"]), Received(target, body)
                assert len(after.results) == len(before.results), row["id"]
                written = " ".join(str(v) for each in objects(body) for v in each.values())
                assert all(word in written for word in before.last_user.split()), row["id"]
            counts["plain" if plain else "other"] += 1
    print("translations:", counts)
    assert counts["plain"]


def test_every_history_can_be_imported_and_goes_on_anywhere(recorded):
    rows = [row for row in recorded if row["status"] == 200]
    for row in rows:
        history = parse_history(Received(row["wire"], row["request"]).items, row["wire"])
        # Another server's item ids are only found out by a refusal, which a run recovers from.
        for wire in WIRES if row["host"] in VENDORS else set(WIRES) - {row["wire"]}:
            assert refusal(wire, encode(wire, history)) is None, (row["id"], wire)
    print(len(rows), "histories")
    assert rows


async def test_every_citation_and_container_is_kept(recorded, listen):
    signs = ('"url_citation"', '"file_citation"', '"cited_text"', '"container_01')
    rows = [row for row in recorded if row["expect"] and any(s in row["response"] for s in signs)]
    counts = Counter()
    async for row, reply, _ in played(listen, rows):
        texts = [part for part in reply.content if part.type == "text"]
        cited = [(part, each) for part in texts for each in part.citations]
        assert all(c.url or c.file_id for _, c in cited), row["id"]
        assert all((c.end or 0) <= len(part.text) for part, c in cited), row["id"]
        boxes = [part for part in reply.content if (part.private or {}).get("type") == "container"]
        assert cited or boxes, row["id"]
        counts.update(citations=len(cited), containers=len(boxes))
    print(len(rows), "replies:", counts)
    assert rows
