import asyncio
import gzip
import json
import random
import re
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import wraps
from typing import Any
from uuid import UUID, uuid4

import pytest
from pydantic import BaseModel, Field

from agentloop import (
    Agent,
    Answer,
    Approve,
    AuthError,
    Budget,
    ConfigError,
    Context,
    MemoryStore,
    Tool,
    ToolError,
    Usage,
    messages_to_json,
    model_middleware,
    tool,
    tool_middleware,
)
from agentloop.adapters import parse_history
from agentloop.code import code_tool
from agentloop.testing import FakeProvider, HttpError, Reply, ScriptedModel, call, compare


class Address(BaseModel):
    city: str
    country: str = "NL"


class Shop:
    def __init__(self):
        self.ran, self.status = [], "paid"

    @tool(read_only=True, resource_key=lambda order: order)
    def look(self, order: str) -> str:
        self.ran.append("look")
        return f"{order} is {self.status}"

    @tool(resource_key=lambda order: order)
    def refund(self, order: str, cents: int = 100) -> str:
        self.ran.append("refund")
        if cents > 1000:
            raise ToolError("Too much.")
        self.status = "refunded"
        return "refunded"

    @tool(resource_key=lambda order: order)
    def ship(self, order: str, to: Address) -> str:
        self.ran.append("ship")
        return "shipped"

    def agent(self, tools=None, **options):
        tools = [self.look, self.refund, self.ship] if tools is None else tools
        return Agent(tools=tools, store=MemoryStore(), **options)


@pytest.fixture
def shop():
    return Shop()


LOOK, REFUND = call("look", order="A"), call("refund", order="A")
SHIP, OTHER = call("ship", order="A", to={"city": "Ede"}), call("refund", order="B")


async def record(agent, *runs):
    for script in runs:
        await agent.run("Help.", session="s", model=ScriptedModel(script))


async def one(shop, agent, script, **options):
    """The only case, and the results that the candidate saw. No write may have run."""
    shop.ran.clear()
    model = ScriptedModel(script)
    [case] = (await compare(agent, ["s"], model=model, **options)).cases
    assert set(shop.ran) <= ({"look"} if options.get("live") else set())
    return case, model.requests[-1].results


@pytest.mark.parametrize(
    ("script", "verdict", "reason"),
    [
        ([LOOK, REFUND, SHIP, OTHER], "same", ""),
        ([OTHER, REFUND, SHIP], "same", ""),
        ([[LOOK, LOOK], [REFUND, SHIP, OTHER]], "same", ""),
        ([call("refund", cents="100", order="A"), SHIP, OTHER], "same", ""),
        ([REFUND, call("ship", to={"country": "NL", "city": "Ede"}, order="A"), OTHER], "same", ""),
        ([call("refund"), REFUND, SHIP, OTHER], "same", ""),
        ([SHIP, REFUND, OTHER], "different", "another order"),
        ([REFUND, OTHER], "different", "missing: ship"),
        ([call("refund", order="A", cents=99), SHIP, OTHER], "different", "other arguments"),
        ([REFUND, SHIP, OTHER, call("refund", order="C")], "different", "is new"),
        ([REFUND, SHIP, OTHER, REFUND], "different", "once more"),
        ([call("look", order="Z")], "unknown", "no result"),
        ([REFUND, LOOK], "unknown", "no result"),
        ([SHIP, call("refund", order="C"), call("look", order="Z")], "different", "other arg"),
        ([HttpError(401)], "failed", "AuthError"),
    ],
)
async def test_the_verdict_follows_the_writes(shop, script, verdict, reason):
    await record(agent := shop.agent(), [LOOK, REFUND, SHIP, OTHER, "Done."])
    case, _ = await one(shop, agent, [*script, "Other words."])
    assert case.verdict == verdict and reason in "".join(case.reasons)


async def test_a_read_gets_the_result_of_its_point_in_the_conversation(shop):
    await record(agent := shop.agent(), [LOOK, REFUND, LOOK, "Done."])
    assert (await one(shop, agent, [REFUND, LOOK, "."]))[1] == ["refunded", "A is refunded"]
    assert (await one(shop, agent, [LOOK, LOOK, "."]))[1] == ["A is paid"] * 2


async def test_a_live_read_fills_only_a_gap(shop):
    await record(agent := shop.agent(), [LOOK, REFUND, "Done."])
    case, seen = await one(shop, agent, [LOOK, call("look", order="Z"), REFUND, "."], live=True)
    assert (case.verdict, seen[:2]) == ("same", ["A is paid", "Z is refunded"])


async def test_a_failed_write_fails_again_and_is_not_required(shop):
    much = call("refund", order="A", cents=5000)
    await record(agent := shop.agent(), [much, REFUND, "Done."])
    case, seen = await one(shop, agent, [much, much, REFUND, "."])
    assert (case.verdict, seen) == ("same", ["Too much.", "Too much.", "refunded"])
    assert (await one(shop, agent, [REFUND, "."]))[0].verdict == "same"


async def test_a_write_in_another_run_is_early_or_late(shop):
    await record(agent := shop.agent(), [REFUND, "One."], [SHIP, "Two."])
    model = ScriptedModel([SHIP, ".", REFUND, "."])
    first, second = (await compare(agent, "s", model=model, concurrency=1)).cases
    assert "early (the recording has it in run 2)" in first.reasons[0]
    assert "late (the recording has it in run 1)" in second.reasons[0]
    assert [m.text for m in model.requests[2].messages] == [
        "Help.",
        "",
        "refunded",
        "One.",
        "Help.",
    ]


async def test_typed_answers_and_the_check(shop):
    await record(agent := shop.agent(output=Address), ['{"city": "Ede"}'])
    same = '{"country": "NL", "city": "Ede"}'

    async def refuse(recorded, now):
        return recorded.city != now.city

    assert (await one(shop, agent, [same]))[0].verdict == "same"
    assert (await one(shop, agent, ['{"city": "Epe"}']))[0].verdict == "different"
    assert (await one(shop, agent, [same], check=refuse))[0].verdict == "different"
    assert (await one(shop, agent, [same], check=lambda a, b: "no"))[0].verdict == "failed"


@pytest.mark.parametrize("live", [False, True])
@pytest.mark.parametrize("kind", ["agent", "script"])
async def test_no_write_runs_inside_a_call_its_decorator_or_middleware(shop, kind, live):
    tools = [shop.look, shop.refund]
    inner = Agent(tools=tools, name="run_code").as_tool() if kind == "agent" else code_tool(tools)

    @wraps(inner)
    async def decorated(*args, **kwargs):
        shop.ran.append("decorator")
        return await inner(*args, **kwargs)

    @tool_middleware
    async def audit(ctx, call, proceed):
        shop.ran.append("middleware")
        return await proceed(call)

    def script(order, words):
        if kind == "agent":
            return [call("run_code", prompt=words), call("refund", order=order), "Paid.", "Done."]
        return [call("run_code", code=f"await refund(order={order!r})  # {words}"), "Done."]

    agent = shop.agent([tool(decorated, read_only=True)], middleware=[audit])
    await record(agent, script("A", "Pay."))
    assert "refund" in shop.ran
    assert (await one(shop, agent, script("A", "Go on."), live=live))[0].verdict == "same"
    assert (await one(shop, agent, script("B", "Pay."), live=live))[0].verdict == "different"


@pytest.mark.parametrize("in_script", [False, True])
async def test_a_toolset_is_started_only_for_live_reads(shop, in_script):
    class Server:
        opened = 0

        @asynccontextmanager
        async def open_tools(self):
            Server.opened += 1
            yield [shop.look, shop.refund, shop.ship]

    def made(*calls):
        if not in_script:
            return [*calls, "Done."]
        return [
            *(call("run_code", code=f"await {c.name}(**{c.arguments})") for c in calls),
            "Done.",
        ]

    await record(
        agent := shop.agent([code_tool([Server()]) if in_script else Server()]), made(LOOK, REFUND)
    )
    scripts = made(LOOK, REFUND), made(OTHER), made(SHIP)
    verdicts = [(await one(shop, agent, each))[0].verdict for each in scripts]
    assert (verdicts, Server.opened) == (["same", "different", "different"], 1)
    assert (await one(shop, agent, made(SHIP), live=True))[0].verdict == "different"


@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize(
    ("decision", "told", "without"),
    [
        (True, "refunded", "different"),
        ("Not this one.", "Not this one.", "same"),
        (Approve(cents=7), '"cents":7', "different"),
        (None, None, "different"),
    ],
)
async def test_recorded_decisions_are_given_again(shop, decision, told, without, nested):
    tools, script = [tool(shop.refund, approval=True)], [REFUND, "Done."]
    if nested:
        tools, script = (
            [Agent(tools=tools, name="clerk").as_tool()],
            [call("clerk", prompt="Go."), *script, "."],
        )
    agent, model = shop.agent(tools), ScriptedModel(script)
    paused = await agent.run("Help.", session="s", model=model)
    if decision is not None:
        await agent.resume("s", {paused.pending[0].id: decision}, model=model)
    shop.ran.clear()
    [case] = (await compare(agent, ["s"], model=(model := ScriptedModel(script)))).cases
    assert (case.verdict, shop.ran) == ("same", [])
    assert told is None or told in model.requests[1 + nested].results[0]
    assert (await one(shop, agent, ["No."]))[0].verdict == without


@pytest.mark.parametrize("read_only", [False, True])
async def test_recorded_answers_are_given_again(shop, read_only):
    @tool(external=True, read_only=read_only)
    def ask(question: str) -> str:
        shop.ran.append("ask")

    agent, script = shop.agent([ask, shop.refund]), [call("ask", question="Which?"), REFUND, "."]
    paused = await agent.run("Help.", session="s", model=(model := ScriptedModel(script)))
    await agent.resume("s", {paused.pending[0].id: Answer("The blue one.")}, model=model)
    case, seen = await one(shop, agent, script)
    assert (case.verdict, seen[0]) == ("same", "The blue one.")
    case, _ = await one(shop, agent, [call("ask", question="Eh?"), REFUND, "."], live=True)
    assert case.verdict == ("unknown" if read_only else "different")


@pytest.mark.parametrize("script", [[LOOK, REFUND, OTHER], [REFUND, OTHER], ["Hm.", OTHER]])
async def test_a_message_sent_in_mid_run_is_sent_again(shop, script):
    def interrupt(request):
        if request.turns == 1:
            stream.send("No, order B.")
        return [LOOK, REFUND, OTHER, "Done."][request.turns]

    agent = shop.agent()
    async with agent.stream("Help.", session="s", model=ScriptedModel(interrupt)) as stream:
        [_ async for _ in stream]
    assert shop.ran == ["look", "refund"]
    [case] = (await compare(agent, ["s"], model=(model := ScriptedModel([*script, "."])))).cases
    assert (case.verdict, model.requests[-2].last_user) == ("same", "No, order B.")
    assert model.requests[-2].messages[-1].text == "No, order B."


async def test_a_hand_off_is_followed_and_holds_in_later_runs(shop):
    billing = Agent(name="billing", instructions="Bill.", tools=[shop.refund])
    agent = shop.agent([billing.as_handoff()], name="triage")
    runs = [call("transfer_to_billing"), REFUND, "One."], [OTHER, "Two."]
    await record(agent, *runs)
    shop.ran.clear()
    model = ScriptedModel([*runs[0], *runs[1]])
    report = await compare(agent, ["s"], model=model, concurrency=1)
    assert ([case.verdict for case in report.cases], shop.ran) == (["same", "same"], [])
    assert [request.instructions for request in model.requests] == ["", *["Bill."] * 4]


async def test_the_loops_own_rules_hold_for_the_candidate(shop):
    await record(agent := shop.agent(), [REFUND, "Done."])
    case, seen = await one(shop, agent, [REFUND, REFUND, "."])
    assert case.verdict == "same" and "Not run again" in seen[1]
    assert (await one(shop, replace(agent, max_steps=1), [REFUND, "."]))[0].verdict == "failed"
    limited = replace(agent, max_steps=1, at_limit="answer")
    assert (await one(shop, limited, [REFUND, "."]))[0].verdict == "same"
    disabled = replace(agent, tools=[tool(shop.refund, enabled=lambda ctx: False)])
    assert "missing" in (await one(shop, disabled, [REFUND, "."]))[0].reasons[0]


async def test_cases_run_side_by_side_and_a_bad_session_stops_none(shop):
    await record(agent := shop.agent(), ["One."], ["Two."])
    barrier = asyncio.Barrier(2)

    async def meet(request):
        await barrier.wait()
        return "."

    report = await compare(agent, ["gone", "s", "gone.jsonl", []], model=ScriptedModel(meet))
    assert [case.verdict for case in report.cases] == ["failed", "same", "same", "failed", "failed"]


async def test_repeats_shares_and_usage(shop):
    await record(agent := shop.agent(), [REFUND, "Done."])
    model = ScriptedModel([REFUND, ".", REFUND, ".", "No."])
    report = await compare(agent, ["s"], model=model, repeat=3, concurrency=1)
    assert (report.agreement, report.shares["same"].count) == (pytest.approx(1 / 3), 2)
    assert (len(report.usage.calls), len(report.recorded_usage.calls)) == (5, 2)
    report = await compare(agent, ["s"] * 10, model=ScriptedModel(lambda r: [REFUND, "."][r.turns]))
    assert report.shares["same"].low == pytest.approx(0.7225, abs=1e-4)


async def test_a_stopped_comparison_goes_on_unless_the_agent_has_changed(shop, tmp_path):
    await record(agent := shop.agent(), ["One."], [REFUND, "Two."], ["Three."])
    options = {"model": (model := ScriptedModel(lambda _: ".")), "checkpoint": tmp_path / "saved"}
    stopped = await compare(agent, ["s"], budget=Budget(tokens=1), concurrency=1, **options)
    assert [case.skipped for case in stopped.cases] == [False, True, True] and not stopped.passed
    with options["checkpoint"].open("a") as file:
        file.write("\ncut sho")
    whole = await compare(agent, ["s"], **options)
    assert (await compare(agent, ["s"], **options), len(model.requests)) == (whole, 3)
    await compare(replace(agent, instructions="New."), ["s"], **options)
    assert len(model.requests) == 6
    with pytest.raises(ConfigError, match="price"):
        await compare(agent, ["s"], model="openai-chat:unlisted", budget=1.0)


class Changes(BaseModel):
    title: str | None = None
    owner: str | None = None


@pytest.mark.parametrize(
    ("name", "then", "now", "verdict"),
    [
        ("put", {"value": True}, {"value": 1}, "different"),
        ("put", {"value": [{"on": False}]}, {"value": [{"on": 0}]}, "different"),
        ("put", {}, {"value": False}, "different"),
        ("put", {}, {"value": 0, "note": None}, "same"),
        ("put", {"value": 1}, {"value": 1.0}, "same"),
        (
            "put",
            {"changes": {"title": "x"}},
            {"changes": {"title": "x", "owner": None}},
            "different",
        ),
        ("patch", {}, {"owner": None}, "different"),
        ("patch", {}, {"notify": True}, "same"),
    ],
)
async def test_arguments_that_a_tool_can_tell_apart_differ(shop, name, then, now, verdict):
    def put(value: Any = 0, note: str | None = None, changes: Changes | None = None):
        return "ok"

    fields = {"owner": {"type": ["string", "null"]}, "notify": {"default": True}}
    patch = Tool(lambda **_: "ok", {"properties": fields}, name="patch")
    await record(agent := shop.agent([put, patch]), [call(name, **then), "."])
    assert (await one(shop, agent, [call(name, **now), "."]))[0].verdict == verdict


async def test_true_is_not_1_in_a_typed_answer(shop):
    await record(agent := shop.agent(output=dict[str, Any]), ['{"ok": true}'])
    assert (await one(shop, agent, ['{"ok": 1}']))[0].verdict == "different"


async def test_a_write_of_unknown_outcome_has_to_be_made(shop):
    @tool(timeout=0.01)
    async def pay():
        await asyncio.Event().wait()

    await record(agent := shop.agent([pay]), [call("pay"), "."])
    scripts = [call("pay"), "."], ["."], [call("pay"), call("pay"), "."]
    verdicts = [(await one(shop, agent, each))[0].verdict for each in scripts]
    assert verdicts == ["same", "different", "different"]


@pytest.mark.parametrize("kind", ["tool", "script", "toolset"])
async def test_sub_agents_of_one_name_keep_their_tools_apart(shop, kind):
    def branch(name):
        def refund(order: str):
            return name

        class Server:
            @asynccontextmanager
            async def open_tools(self):
                yield [tool(refund)]

        given = {"tool": refund, "script": code_tool([refund]), "toolset": Server()}[kind]
        return Agent(tools=[given]).as_tool(name=name)

    write = call("run_code", code="await refund(order='A')") if kind == "script" else REFUND
    eu, us = ([call(name, prompt="Go."), write, ".", "."] for name in ("eu", "us"))
    await record(agent := shop.agent([branch("eu"), branch("us")]), us)
    assert [(await one(shop, agent, each))[0].verdict for each in (us, eu)] == ["same", "different"]


async def test_a_tool_that_calls_a_sub_agent_is_a_write_itself(shop):
    research = Agent(tools=[shop.look], name="research").as_tool()

    async def publish(ctx: Context):
        shop.ran.append(await research(ctx, "Go."))

    await record(agent := shop.agent([publish]), [call("publish"), LOOK, "Found.", "."])
    assert (await one(shop, agent, [call("publish"), "."]))[0].verdict == "same"
    assert (await one(shop, agent, ["."]))[0].verdict == "different"


@pytest.mark.parametrize(
    ("then", "now", "verdict"),
    [
        ([REFUND], [REFUND, SHIP], "different"),
        ([REFUND], [REFUND, OTHER], "different"),
        ([REFUND, SHIP], [REFUND], "different"),
        ([REFUND, SHIP, LOOK], [REFUND, SHIP], "same"),
        ([LOOK], [call("look", order="Z"), call("ship", order="Z", to={"city": "A"})], "different"),
    ],
)
async def test_every_write_of_the_reply_that_stops_a_case_counts(shop, then, now, verdict):
    agent = shop.agent([shop.look, tool(shop.refund, approval=True), shop.ship])
    await record(agent, [then, "."])
    assert (await one(shop, agent, [now, "."]))[0].verdict == verdict


async def test_a_call_that_waits_behind_a_paused_script_keeps_its_place(shop):
    agent = shop.agent([code_tool([tool(shop.refund, approval=True)]), shop.ship])
    await record(agent, script := [[call("run_code", code="await refund(order='A')"), SHIP]])
    assert (await one(shop, agent, script))[0].verdict == "same"


async def test_a_checkpoint_holds_only_for_the_same_request_and_server(shop, tmp_path, monkeypatch):
    clerk = Agent(tools=[code_tool([shop.refund])], name="clerk").as_tool()
    script = [
        call("clerk", prompt="Go."),
        call("run_code", code="await refund(order='A')"),
        ".",
        ".",
    ]
    await record(agent := shop.agent([clerk]), script)

    async def verdict(prompt, is_good=True):
        changed = replace(agent, instructions=lambda ctx: prompt)
        options = {"model": "openai-chat:local", "checkpoint": tmp_path / "saved"}
        report = await compare(changed, ["s"], check=lambda then, now: is_good, **options)
        return report.cases[0].verdict, len(provider.requests)

    with FakeProvider([*script, "No."]) as provider, FakeProvider(["No."]) as other:
        for name, value in provider.env.items():
            monkeypatch.setenv(name, value)
        assert await verdict("Old.") == await verdict("Old.") == ("same", 4)
        assert await verdict("Old.", is_good=False) == ("different", 4)
        assert await verdict("New.") == ("different", 5)
        for name, value in (provider := other).env.items():
            monkeypatch.setenv(name, value)
        assert await verdict("Old.") == ("different", 1)


@pytest.mark.parametrize("asks", [1, 5])
@pytest.mark.parametrize(("tokens", "requests"), [(1, 1), (1000, 10)])
async def test_the_budget_holds_for_cases_at_once_and_middleware(shop, asks, tokens, requests):
    @model_middleware
    async def again(ctx, request, proceed):
        return [await proceed(request) for _ in range(asks)][-1]

    await record(agent := shop.agent(), ["."])
    model = ScriptedModel(lambda _: Reply(".", usage=Usage(90, 10), delay=0.001))
    options = {"model": model, "budget": Budget(tokens=tokens), "concurrency": 50}
    await compare(replace(agent, middleware=[again]), ["s"] * 50, **options)
    assert len(model.requests) == requests


async def test_a_pause_in_a_script_in_a_sub_agent_is_decided(shop):
    clerk = Agent(tools=[code_tool([tool(shop.refund, approval=True)])], name="clerk")
    script = [call("clerk", prompt="Go."), call("run_code", code="await refund('A')"), ".", "."]
    agent, model = shop.agent([clerk.as_tool()]), ScriptedModel(script)
    paused = await agent.run("Help.", session="s", model=model)
    await agent.resume("s", {paused.pending[0].id: Approve(cents=7)}, model=model)
    assert (await one(shop, agent, script))[0].verdict == "same"


async def test_a_server_that_the_provider_would_call_is_refused():
    agent = Agent(ScriptedModel([]), settings={"extra": {"openai": {"tools": [{"type": "mcp"}]}}})
    with pytest.raises(ConfigError, match="MCP server"):
        await compare(agent, ["s"])


@pytest.mark.parametrize("before_run", [1, 2])
async def test_a_fork_has_the_runs_that_it_kept(shop, before_run):
    await record(agent := shop.agent(), ["One."], [REFUND, "Two."])
    await agent.fork("s", "fork", before_run=before_run)
    await agent.run("Again.", session="fork", model=ScriptedModel(["Three."]))
    report = await compare(agent, ["fork"], model=ScriptedModel(lambda _: "."))
    assert [case.verdict for case in report.cases] == ["same"] * before_run


def never(**arguments):
    pytest.fail("a tool ran")


def is_write(name):
    return name.startswith(("book", "cancel", "update", "send"))


CHANGES = {
    "played": lambda steps, writes: steps,
    "no reads": lambda steps, writes: [s for s in steps if is_write(s.name)],
    "reads twice": lambda steps, writes: [s for s in steps for _ in range(2 - is_write(s.name))],
    "added": lambda steps, writes: [*steps, call("send_certificate", user_id="x", amount=1)],
    "dropped": lambda steps, writes: [s for s in steps if all(s is not w for w in writes[-1:])],
    "changed": lambda steps, writes: [
        call(s.name, **json.loads(s.arguments) | {"reservation_id": "X"})
        if any(s is w for w in writes[:1])
        else s
        for s in steps
    ],
}


@pytest.mark.parametrize("change", CHANGES)
async def test_real_conversations(corpus, change):
    with gzip.open(corpus / "tau/conversations.jsonl.gz") as file:
        histories = [parse_history(json.loads(line)["messages"], "openai-chat") for line in file]
    script, expected, names = [], [], set()
    for messages in histories:
        starts = [index for index, message in enumerate(messages) if message.role == "user"]
        for start, stop in zip(starts, [*starts[1:], None], strict=True):
            if run := messages[start + 1 : stop]:
                made = [
                    (m.tool_calls[0], run[i + 1])
                    for i, m in enumerate(run)
                    if getattr(m, "tool_calls", ())
                ]
                steps = [call(each.name, **each.arguments) for each, _ in made]
                worked = [not result.text.startswith("Error") for _, result in made]
                writes = [s for s, ok in zip(steps, worked, strict=True) if ok and is_write(s.name)]
                script += [*CHANGES[change](steps, writes), "Other words."]
                differs = change == "added" or (writes and change in ("dropped", "changed"))
                expected.append(not differs)
                names |= {each.name for each in steps}
    tools = [Tool(never, {}, name=name, read_only=not is_write(name)) for name in names]
    replies = iter(script)

    def play(request):
        if request.messages[-1].role == "user":  # the last case may have been stopped early
            current[:] = [*iter(replies.__next__, "Other words."), "Other words."]
        return current.pop(0)

    current = []
    agent = Agent(ScriptedModel(play), tools=tools, max_steps=100)
    report = await compare(agent, histories, concurrency=1)
    assert len(expected) == 616 and all(case.verdict != "failed" for case in report.cases)
    assert [case.verdict == "same" for case in report.cases] == expected


@pytest.mark.parametrize(
    ("script", "verdict"),
    [
        ([call("transfer_to_billing"), '{"city": "Ede"}'], "same"),
        (["Ede."], "different"),
        ([call("transfer_to_tech"), "Ede."], "different"),
    ],
)
async def test_the_conversation_must_be_left_with_the_same_agent(shop, script, verdict):
    others = Agent(name="billing", output=Address), Agent(name="tech")
    agent = shop.agent([each.as_handoff() for each in others])
    await record(agent, [call("transfer_to_billing"), '{"city": "Ede"}'])
    assert (await one(shop, agent, script))[0].verdict == verdict


async def test_a_hand_off_in_another_loops_log_holds_in_later_runs():
    made = {"id": "1", "type": "function", "function": {"name": "transfer_to_b", "arguments": "{}"}}
    user, answer = {"role": "user", "content": "Hi."}, {"role": "assistant", "content": "Hello."}
    turn = (
        {"role": "assistant", "tool_calls": [made]},
        {"role": "tool", "tool_call_id": "1", "content": "ok"},
    )
    history = parse_history([user, *turn, answer, user, answer], "openai-chat")
    model = ScriptedModel(lambda _: ".")
    agent = Agent(model, tools=[Agent(name="b", instructions="Bill.").as_handoff()])
    report = await compare(agent, [history], concurrency=1)
    assert [case.verdict for case in report.cases] == ["different", "same"]
    assert model.requests[1].instructions == "Bill."


@pytest.mark.parametrize("kind", ["agent", "script"])
async def test_the_decorator_of_a_sub_agent_or_script_counts_as_a_write(shop, kind):
    tools = [tool(shop.look, approval=True)]
    inner = Agent(tools=tools, name="run_code").as_tool() if kind == "agent" else code_tool(tools)

    @wraps(inner)
    async def publish(*args, **kwargs):
        shop.ran.append("publish")
        return await inner(*args, **kwargs)

    def script(words):
        if kind == "agent":
            return [call("run_code", prompt=words), LOOK, "Found.", "."]
        return [call("run_code", code=f"await look(order='A')  # {words}"), "."]

    agent, model = shop.agent([tool(publish, read_only=False)]), ScriptedModel(script("Go."))
    paused = await agent.run("Help.", session="s", model=model)
    await agent.resume("s", {paused.pending[0].id: True}, model=model)
    assert (await one(shop, agent, script("Other words.")))[0].verdict == "same"
    case, _ = await one(shop, agent, ["."])
    assert case.reasons == ("A write is missing: run_code (its decorator)",)


@dataclass
class Visit:
    at: datetime
    note: str = field(default="", compare=False)


@pytest.mark.parametrize("change", [{"note": "Ring twice."}, {"at": "2027-01-01T01:00+01:00"}])
async def test_arguments_that_are_only_equal_to_python_differ(shop, change):
    def book(visit: Visit):
        return "ok"

    visit = {"at": "2027-01-01T00:00Z"}
    await record(agent := shop.agent([book]), [call("book", visit=visit), "."])
    case, _ = await one(shop, agent, [call("book", visit=visit | change), "."])
    assert case.verdict == "different"


async def test_a_run_in_which_the_model_never_replied_is_not_the_same(shop):
    with pytest.raises(AuthError):
        await record(agent := shop.agent(), [HttpError(401)])
    assert (await one(shop, agent, ["."]))[0].verdict == "unknown"


async def test_the_check_is_not_paid_for_a_case_that_already_differs(shop):
    await record(agent := shop.agent(), [REFUND, "."])
    case, _ = await one(shop, agent, ["."], check=lambda then, now: 1 / 0)
    assert case.verdict == "different"


async def test_a_mangled_history_or_checkpoint_gives_only_our_errors(shop, tmp_path):
    await record(agent := shop.agent(), [LOOK, REFUND, "."])
    files = history, saved = tmp_path / "log.json", tmp_path / "saved"
    history.write_text(messages_to_json((await agent.read("s")).messages))
    model, pick = ScriptedModel(lambda r: [REFUND, "."][r.turns % 2]), random.Random(5)
    assert (await compare(agent, [history], model=model, checkpoint=saved)).passed
    whole = {file: file.read_bytes() for file in files}
    for _ in range(60):
        for file, data in whole.items():
            file.write_bytes(data)
        file = pick.choice(files)
        word = pick.choice([*re.finditer(rb'"[^"]*"|\w+|[][{}]', whole[file])][2:])
        junk = pick.choice([b"null", b"[]", b"{}", b"7", b'""', b"", b"\xff"])
        file.write_bytes(whole[file][: word.start()] + junk + whole[file][word.end() :])
        [case] = (await compare(agent, [history], model=model, checkpoint=saved)).cases
        assert case.verdict != "failed" or re.match("(Format|Config)Error", case.reasons[0])


async def test_an_external_call_that_was_declined_is_declined_again(shop):
    @tool(external=True)
    def ask(question: str) -> str: ...

    agent, script = shop.agent([ask]), [call("ask", question="Which?"), "."]
    paused = await agent.run("Help.", session="s", model=(model := ScriptedModel(script)))
    await agent.resume("s", {paused.pending[0].id: False}, model=model)
    case, seen = await one(shop, agent, script)
    assert (case.verdict, seen) == ("same", model.requests[-1].results)


async def test_a_hand_off_that_waits_for_approval_has_to_be_asked_for(shop):
    agent = shop.agent([Agent(name="billing").as_handoff(approval=True)])
    await record(agent, script := [call("transfer_to_billing")])
    verdicts = [(await one(shop, agent, each))[0].verdict for each in (script, ["No."])]
    assert verdicts == ["same", "different"]


async def test_a_fresh_default_does_not_make_a_typed_answer_differ(shop):
    class Ticket(Address):
        id: UUID = Field(default_factory=uuid4)

    await record(agent := shop.agent(output=Ticket), ['{"city": "Ede", "country": "NL"}'])
    assert (await one(shop, agent, ['{"country":"NL","city":"Ede"}']))[0].verdict == "same"
