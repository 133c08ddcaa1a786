"""What a chat shows, and how its conversation goes on."""

import asyncio
import json
from contextlib import nullcontext
from dataclasses import replace
from decimal import Decimal
from types import SimpleNamespace
from typing import Any, Literal

import pytest

from agentloop import Agent, Context, model_middleware, tool
from agentloop.core.effects import Asking
from agentloop.data.events import Question
from agentloop.messages import Citation
from agentloop.testing import HttpError, Reply, ScriptedModel, call
from tests.web.clients import AgUiClient
from tests.web.test_trust import REFUND, defined, refund, refunds, seen  # noqa: F401

# ruff: noqa: F811


def ag_ui_only(client):
    if not isinstance(client, AgUiClient):
        pytest.skip("the AI SDK's protocol has no such thing")


async def until(lines, word):
    return await anext(line async for line in lines if word in line)


async def test_reasoning_arguments_progress_results_citations_and_handoffs_are_sent(chat):
    @tool(read_only=True)
    async def look_up(ctx: Context, order: str) -> dict:
        ctx.progress(object())
        ctx.progress("half way")
        return {"cents": 900}

    @model_middleware
    async def cite(ctx, request, proceed):
        reply = await proceed(request)
        if reply.tool_calls:
            return reply
        cited = Citation(url="https://example.com/terms"), Citation(url="javascript:x", title="X")
        return replace(reply, content=(replace(reply.content[0], citations=cited),))

    billing = Agent(name="billing", middleware=[cite])
    first = Reply("Looking.", [call("look_up", order="A1")], "Hmm.", chunk_size=4, delay=0.05)
    script = [first, call("transfer_to_billing"), "Nine euros."]
    client = await chat(script, [look_up, billing.as_handoff()], stream_before_middleware=True)
    response = await client.send(client.message("user", "a"))
    events = client.events(response)
    written = [e for e in events if e["type"] in ("TOOL_CALL_ARGS", "tool-input-delta")]
    assert [e.get("delta") or e["inputTextDelta"] for e in written][:2] == ['{"or', 'der"']
    assert client.text(response) == "Looking.Nine euros."
    assert "half way" in response.text
    assert [e["url"] for e in events if "url" in e] in ([], ["https://example.com/terms"])
    for word in ("Hmm.", "900", '"agent":"billing"', "example.com/terms"):
        assert word in response.text
        assert word in json.dumps(await client.history(), separators=(",", ":"))


@pytest.mark.parametrize("wire", ["openai", "openai-chat", "anthropic"])
async def test_each_wires_reply_is_shown_once(chat, serve, wire, refund):
    serve([Reply("\nI will.\n", [REFUND], "Think."), Reply(" All done. ", reasoning="Good.")])
    client = await chat(None, [refund], model=f"{wire}:test")
    paused = await client.send(client.message("user", "a"))
    done = await client.decide(client.approval(paused), True)
    assert (client.text(paused).strip(), client.text(done).strip()) == ("I will.", "All done.")
    assert "SNAPSHOT" not in paused.text + done.text


async def test_a_react_reply_is_shown_once(chat, refund):
    step = 'Thought: Refund it.\nAction: refund\nAction Input: {"cents": 900}'
    script = [Reply(each, delay=0.05) for each in (step, "Thought: So.\nFinal Answer: All done.\n")]
    client = await chat(script, [refund], agent={"mode": "react"})
    paused = await client.send(client.message("user", "a"))
    done = await client.decide(client.approval(paused), True)
    assert (client.text(paused), client.text(done).strip()) == ("", "All done.")
    assert (paused.text + done.text).count("Refund it.") <= 1


async def test_a_sub_agents_words_stay_inside_but_its_approval_comes_out(chat, refund, refunds):
    clerk = Agent(ScriptedModel([Reply("Inside.", [REFUND]), "OK"]), name="clerk", tools=[refund])
    asked = clerk.as_tool(description="Refunds")
    client = await chat([call("clerk", **{asked.parameters.names[0]: "Go"}), "Done."], [asked])
    paused = await client.send(client.message("user", "a"))
    assert "Inside." not in paused.text and "cents" in paused.text
    assert client.text(await client.decide(client.approval(paused), True)) == "Done."
    assert refunds == [900]


async def test_an_approval_may_edit_the_call(chat, refund, refunds):
    ag_ui_only(client := await chat([REFUND, "Done."], [refund]))
    id = client.approval(await client.send(client.message("user", "a")))
    assert (await client.decide(id, True, edited_args={"cents": 5})).status_code == 400
    assert (await client.decide(id, True, editedArgs={"cents": "x"})).status_code == 409
    await client.decide(id, True, editedArgs={"cents": 5})
    assert refunds == [5]
    assert (await client.history())[1]["toolCalls"][0]["function"]["arguments"] == '{"cents":5}'


async def test_an_attachment_reaches_the_model_and_the_history(chat):
    client = await chat(["A dot."])
    await client.send(client.with_file("data:image/png;base64,AAAA"))
    [media] = client.model.requests[0].messages[0].content
    assert (media.media_type, media.data, media.url) == ("image/png", "AAAA", None)
    assert "AAAA" in str(await client.history())


async def test_half_an_emoji_and_a_forged_frame_stay_text(chat):
    client = await chat(["a\n\ndata: [DONE]\n\n"])
    body = json.dumps(client.body(client.message("user", "cut \ud83d")))
    headers = client.headers | {"content-type": "application/json"}
    response = await client.http.post(client.path, content=body, headers=headers)
    assert (client.text(response), seen(client)) == ("a\n\ndata: [DONE]\n\n", ["cut \ufffd"])


async def test_a_request_that_is_repeated_runs_once(chat):
    client = await chat(["One."])
    body = client.body(client.message("user", "a"))
    assert ["One." in (await client.post(body)).text for _ in "12"] == [True, True]
    assert len(client.model.requests) == 1


async def test_a_failed_run_goes_on_when_its_message_is_sent_again(chat):
    client = await chat([HttpError(401), "One."])
    body = client.body(client.message("user", "a"))
    await client.post(body)
    assert (client.text(await client.post(body)), seen(client)) == ("One.", ["a"])


async def test_edits_and_regenerations_fork_the_session(chat):
    client = await chat(lambda request: f"Re {request.last_user}")
    a, b = client.message("user", "a"), client.message("user", "b")
    await client.send(a)
    for _ in range(9):
        await client.send(a, b, regenerate=True)
    assert (seen(client), len(client.model.requests)) == (["a", "Re a", "b"], 10)
    edited = client.message("user", "c", id="a")
    await client.post(client.body(edited) | {"messageId": "a"})
    await client.send(edited, client.message("user", "d"))
    assert seen(client) == ["c", "Re c", "d"]
    assert len(await client.agent.spec.store.sessions()) == 10


async def test_a_history_that_is_only_behind_forgets_no_write(chat):
    def charge() -> str:
        return "Charged."

    client = await chat(["One.", call("charge"), "Two.", "Three."], [charge])
    a, b, c = (client.message("user", text) for text in "abc")
    for messages in ([a], [a, b], [a, b], [a, c]):
        await client.send(*messages)
    assert seen(client) == ["a", "One.", "b", "", "Charged.", "Two.", "c"]


async def test_a_message_in_mid_run_takes_the_rest_of_the_run_to_its_own_response(chat):
    client = await chat([Reply("One.", hold=(hold := asyncio.Event())), "Two.", "Three."])
    a, b = client.message("user", "a"), client.message("user", "b")
    async with client.open(a) as first, client.open(a, b) as second:
        hold.set()
        first, second = ["".join([line async for line in each]) for each in (first, second)]
    assert ("One." in first, "Two." in first, "Two." in second) == (True, False, True)
    assert seen(client) == ["a", "One.", "b"]
    assert client.text(await client.send(a, b, regenerate=True)) == "Three."


async def test_a_message_in_a_pause_overtakes_the_calls_that_wait(chat, refund, refunds):
    client = (await chat([[call("pick"), REFUND], "Fine."], [refund])).acting_as("ana")
    a = client.message("user", "a")
    await client.send(a, tools=[defined("pick")])
    assert client.text(await client.send(a, client.message("user", "Never mind."))) == "Fine."
    assert (seen(client)[-1], refunds) == ("Never mind.", [])


async def test_a_run_outlives_its_connection_and_nothing_outlives_the_run(chat):
    client = await chat([Reply("One.", hold=(hold := asyncio.Event()))])
    before = asyncio.all_tasks()
    async with client.open(client.message("user", "a")) as lines:
        await until(lines, "One.")
    hold.set()
    assert "One." in (await client.call("GET", "stream")).text
    assert (await client.agent.read("web/ana/t")).status == "done"
    if left := asyncio.all_tasks() - before:
        assert not (await asyncio.wait(left, timeout=10))[1]


async def test_a_reader_that_stalls_holds_up_nothing_and_still_gets_every_word(chat):
    text, sent, stalled = "word " * 30_000, [], asyncio.Event()
    client = await chat([Reply(text, chunk_size=5, delay=0.05)])
    body = json.dumps(client.body(client.message("user", "a"))).encode()
    incoming = asyncio.Queue()
    incoming.put_nowait({"type": "http.request", "body": body})

    async def send(message):
        sent.append(message.get("body", b""))
        if len(sent) > 1:
            await stalled.wait()

    headers = [(b"content-type", b"application/json"), (b"caller", b'{"owner": "ana"}')]
    scope = {"type": "http", "method": "POST", "path": client.path, "headers": headers}
    serving = asyncio.create_task(client.app(scope, incoming.get, send))
    while len(sent) < 2:
        await asyncio.sleep(0.01)
    async with client.agent.follow("web/ana/t") as run:
        assert [event async for event in run][-1].status == "done"
    stalled.set()
    await serving
    assert b"".join(sent).count(b"word") == 30_000
    assert sum(map(len, sent)) < 2 * len(text)  # the deltas that it missed were not kept for it


async def test_a_large_result_does_not_make_later_requests_too_large(chat):
    def export() -> list[int]:
        return list(range(200_000))

    client = await chat([call("export"), "Done."], [export])
    response = await client.send(client.message("user", "a"))
    assert max(len(response.text), len(str(await client.history()))) < 110_000


async def test_whoever_approves_a_repeat_is_told_so(chat):
    def charge() -> str:
        raise TimeoutError

    client = await chat([call("charge"), call("charge")], [charge])
    assert '"repeat":true' in (await client.send(client.message("user", "a"))).text


async def test_a_customer_who_gives_up_on_an_interrupt_leaves_it_for_staff(chat, refund):
    ag_ui_only(staff := await chat([REFUND, "Denied."], [refund]))
    customer = staff.acting_as("ana")
    id = customer.approval(await customer.send(customer.message("user", "a")))
    resume = [{"interruptId": id, "status": "cancelled"}]
    assert customer.approval(await customer.send(resume=resume)) == id
    assert staff.text(await staff.send(resume=resume)) == "Denied."


async def test_a_running_tools_question_is_shown_and_answered(chat):
    async def book(ctx: Context) -> str:
        if not ctx.answered:
            raise Asking(Question("Which row?", {"properties": {"row": {}}}, None, {"k": "s3cret"}))
        return "Booked."

    staff = await chat([call("book"), "Done."], [book])
    asked = await staff.send(staff.message("user", "a"))
    assert ("Which row?" in asked.text, "s3cret" in asked.text) == (True, False)

    def answer(client):
        if not isinstance(client, AgUiClient):
            return client.send(client.result("call_1_1", {"row": 7}))
        entry = {"interruptId": client.approval(asked), "status": "resolved"}
        return client.send(resume=[entry | {"payload": {"row": 7}}])

    assert (await answer(staff.acting_as("ana"))).status_code == 403
    assert "Booked." in (await answer(staff)).text


async def test_a_message_reads_no_more_of_a_long_thread_than_its_run_does(chat, monkeypatch):
    client = await chat(lambda request: f"Re {request.last_user}")
    for number in range(60):
        await client.agent.run(f"Old {number}.", session="web/ana/t")
    last, store, starts = (await client.history())[-2], client.agent.spec.store, []
    read_range = store.read_range
    with monkeypatch.context() as patch:
        patch.setattr(store, "read", None)
        patch.setattr(store, "read_range", lambda *at: starts.append(at[1]) or read_range(*at))
        assert client.text(await client.send(last, client.message("user", "a"))) == "Re a"
        assert (await client.call("DELETE", "stream")).status_code == 204
    assert min(starts) > 100
    reconnected = (await client.call("GET", "stream")).text
    assert ("Old 0." in reconnected) == isinstance(client, AgUiClient)  # its snapshot replaces all
    first = (await client.history())[0]
    assert client.text(await client.send(first, regenerate=True)) == "Re Old 0."
    assert len(await client.history()) == 2


@pytest.mark.parametrize("in_toolset", [False, True])
@pytest.mark.parametrize("is_stopped", [False, True])
async def test_no_word_is_shown_before_model_middleware_has_seen_it(chat, is_stopped, in_toolset):
    written = asyncio.Event()

    @model_middleware
    async def redact(ctx, request, proceed):
        reply = await proceed(request)
        written.set()
        if is_stopped:
            await asyncio.Event().wait()
        return replace(reply, content=(replace(reply.content[-1], text="Redacted."),))

    billing = Agent(name="billing", middleware=[redact]).as_handoff()
    toolset = SimpleNamespace(open_tools=lambda: nullcontext([billing]))
    secret = Reply("Card 4111.", reasoning="It is 4111.")
    client = await chat([call("transfer_to_billing"), secret], [toolset if in_toolset else billing])
    sending = asyncio.create_task(client.send(client.message("user", "a")))
    await written.wait()
    if is_stopped:
        await client.call("DELETE", "stream")
    assert client.text(await sending) == ("" if is_stopped else "Redacted.")
    assert "4111" not in (await sending).text + str(await client.history())


async def test_a_tool_that_was_found_by_search_is_shown_and_answered_as_itself(chat):
    @tool(external=True)
    def ask(question: str) -> str: ...

    asking = Reply(calls=[call("call_tool", name="ask", arguments={"question": "Which?"})])
    script = [call("search_tools", query="ask"), asking, "Thanks."]
    client = await chat(script, [ask], agent={"tool_search": True}, front_end_tools=["ask"])
    customer = client.acting_as("ana")
    events = customer.events(await customer.send(customer.message("user", "a")))
    names = {e.get("toolName") or e.get("toolCallName") for e in events}
    assert names == {None, "search_tools", "ask"}
    assert customer.text(await customer.send(customer.result("call_2_1", "This."))) == "Thanks."


@pytest.mark.parametrize(
    ("returns", "given", "value"),
    [
        (Any, "1e3", "1e3"),
        (Literal["1", "2"], "1", "1"),
        (Decimal, "12345678901234567.90", '"12345678901234567.90"'),
        (Literal[1, 2], 1, "1"),
        (int | None, None, "null"),
        (list[int], [1], "[1]"),
    ],
)
async def test_text_is_an_answer_as_it_is_wherever_it_fits(chat, returns, given, value):
    def ask(): ...

    ask.__annotations__["return"] = returns
    client = await chat([call("ask"), "Thanks."], [tool(external=True)(ask)])
    await client.send(client.message("user", "a"))
    await client.send(client.result("call_1_1", given))
    assert seen(client)[-1] == value


async def test_a_regeneration_keeps_the_history_that_the_thread_began_with(chat):
    client = await chat(lambda request: f"Re {request.last_user}")
    imported = await client.agent.run("old")
    await client.agent.run("new", history=imported.messages, session="web/ana/t")
    await client.send((await client.history())[0], regenerate=True)
    assert seen(client) == ["old", "Re old", "new"]


async def test_a_silent_run_keeps_its_connection_alive(chat, monkeypatch):
    monkeypatch.setattr("agentloop.web.streaming._KEEP_ALIVE_SECONDS", 0.01)
    client = await chat([Reply("One.", hold=(hold := asyncio.Event()))])
    async with client.open(client.message("user", "a")) as lines:
        for _ in "12":
            await until(lines, ": keep-alive")
        hold.set()
        assert "FINISH" in "".join([line async for line in lines]).upper()
