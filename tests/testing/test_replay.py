import asyncio
import functools
import json
import random
from contextlib import asynccontextmanager, suppress
from dataclasses import replace

import pytest
from click.testing import CliRunner
from pydantic import BaseModel, Field, field_validator

from agentloop import (
    Agent,
    AgentError,
    ConfigError,
    Context,
    FormatError,
    MemoryStore,
    StoreError,
    ToolError,
    messages_from_json,
    model_middleware,
    tool,
    tool_middleware,
)
from agentloop.cli import main
from agentloop.code import code_tool
from agentloop.testing import (
    HttpError,
    MismatchError,
    Reply,
    ScriptedModel,
    call,
    replay,
    replay_async,
)
from agentloop.tools.threads import run_blocking

ran = []
GET, REFUND = call("get_order", order_id="A1"), call("refund", order_id="A1", cents=500)


@tool(read_only=True)
def get_order(order_id: str) -> dict:
    """Look an order up."""
    ran.append("get_order")
    return {"id": order_id, "status": "paid"}


@tool(approval=True, repeatable=True)
def refund(order_id: str, cents: int) -> str:
    """Refund an order."""
    ran.append("refund")
    if cents < 0:
        raise ToolError("Not that much.")
    return "Refunded."


unguarded = tool(refund, approval=False)


def shop(**options):
    return Agent(**{"tools": [get_order, refund], "store": MemoryStore(), **options})


def talk(agent, script, *decisions, **options):
    """Run the session "s" on, with a resume for each decision."""
    model = script if isinstance(script, ScriptedModel) else ScriptedModel(script)
    with suppress(AgentError):
        result = agent.run_sync("Help", session="s", model=model, **options)
        for decision in decisions:
            result = agent.resume_sync("s", {result.pending[0].id: decision}, model=model)
    ran.clear()
    return agent


def difference(agent, **changes):
    with pytest.raises(MismatchError) as raised:
        replay(replace(agent, **changes), "s")
    assert ran == []
    return str(raised.value).partition("\n")[2]


def lines_of(agent):
    return run_blocking(agent.store.read("s"))


@pytest.fixture
def agent():
    agent = talk(shop(instructions="Be brief."), [GET, "It is paid."])
    return talk(agent, [[REFUND, GET], REFUND, "One went through."], True, "Too much.")


def test_a_session_replays_with_no_model_no_tool_and_no_write(agent):
    before = lines_of(agent)
    same = replay(agent, "s")
    assert (same.runs, same.steps, same.calls, same.output) == (2, 5, 4, "One went through.")
    assert ran == [] and lines_of(agent) == before


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"instructions": "Be rude."}, "instructions\n    - Be brief.\n    + Be rude."),
        (
            {"tools": [get_order]},
            "Run 1, step 1: the request to the model has changed.\n  tools.ref",
        ),
        ({"settings": {"max_tokens": 9}}, 'settings\n    + {"max_tokens": 9}'),
        ({"tools": [get_order, unguarded]}, '"cents":500}): it no longer needs approval.'),
        ({"tools": [tool(get_order, approval=True), refund]}, "it now needs approval."),
        ({"tools": [tool(get_order, max_result_tokens=2), refund]}, "shown all of its result"),
        ({"tools": [tool(get_order, resource_key=lambda: 1 / 0), refund]}, "is now invalid"),
        ({"tools": [tool(get_order, parallel_safe=True), refund]}, "now run, and did not then"),
        ({"max_steps": 2}, "Run 2, step 3: the run went on and was done, and now fails with Max"),
        ({"budget": {"tokens": 1}}, "now fails with BudgetError"),
    ],
)
def test_the_first_difference_is_named(agent, change, said):
    assert said in difference(agent, **change)


def test_a_write_that_was_skipped_and_would_now_run_is_a_difference():
    calls = [call("refund", order_id="A1", cents=-1), call("refund", order_id="B2", cents=1)]
    agent = talk(shop(tools=[unguarded]), [calls, "No."])
    assert replay(agent, "s").calls == 2
    keyed = tool(unguarded, resource_key=lambda order_id: order_id)
    assert "it would now run, and was skipped" in difference(agent, tools=[keyed])


def test_live_runs_only_reads_unless_a_write_is_named(agent):
    assert replay(agent, "s", live=True).live_calls == 2 and ran == ["get_order"] * 2
    ran.clear()
    assert replay(agent, "s", live=["refund"]).live_calls == 1 and ran == ["refund"]
    with pytest.raises(ConfigError, match="refnud cannot be run live"):
        replay(agent, "s", live=["refnud"])


def test_every_changed_live_result_is_reported_unless_masked(agent):
    @tool(name="get_order", description="Look an order up.", read_only=True)
    def changed(ctx: Context, order_id: str) -> dict:
        return {"status": ctx.deps, "id": order_id}

    today = replace(agent, tools=[changed, refund])
    with pytest.raises(MismatchError) as raised:
        replay(today, "s", live=True, deps="lost")
    assert str(raised.value).count('+ {"id":"A1","status":"lost"}') == 2
    assert replay(today, "s", live=True, deps="lost", masks="paid|lost").live_calls == 2


def test_middleware_runs_only_around_live_tools():
    @tool_middleware
    async def wrap(ctx, call, proceed):
        ran.append("wrap")
        return [await proceed(call)]

    @model_middleware
    async def audit(ctx, request, proceed):
        ran.append("audit")
        return await proceed(request)

    agent = talk(shop(middleware=[wrap, audit]), [GET, "Paid."])
    assert replay(agent, "s").output == "Paid." and ran == []
    assert replay(agent, "s", live=True).live_calls == 1 and ran == ["wrap", "get_order"]


def test_a_toolset_is_opened_only_for_live_tools():
    class Remote:
        @asynccontextmanager
        async def open_tools(self):
            ran.append("opened")
            yield [get_order, refund]

    script = [[GET, call("get_order"), call("gone")], REFUND, REFUND, "Done."]
    agent = talk(shop(tools=[Remote()], settings={"tool_choice": "get_order"}), script, True, False)
    assert replay(agent, "s").output == "Done." and ran == []
    assert replay(agent, "s", live=True).live_calls == 1 and "opened" in ran

    own = tool(get_order, name="own")
    agent = talk(shop(tools=[Remote(), own]), ["Hi."])
    assert "tools.own\n    - " in difference(agent, tools=[Remote()])


def test_instructions_get_deps_and_masks():
    agent = talk(shop(instructions=lambda ctx: f"Day {ctx.deps + 1}"), ["Hi."], deps=1)
    assert replay(agent, "s", deps=5, masks=r"\d").runs == 1
    with pytest.raises(ConfigError, match="deps="):
        replay(agent, "s")


@pytest.mark.parametrize(
    "script",
    [
        [GET, HttpError(401)],
        [Reply("Cut o", stop="length")],
        [Reply("No.", stop="refusal")],
        [Reply("?", stop="malformed")] * 4,
        [Reply("So far", stop="pause"), [call("gone"), call("refund", cents="x")], "Sorry."],
        [GET] * 5,
    ],
)
def test_a_run_that_went_wrong_replays_and_so_does_the_next(script):
    agent = talk(talk(shop(max_steps=5), script), ["Again."])
    assert replay(agent, "s").runs == 2


def test_a_limit_that_no_longer_stops_the_run_is_a_difference():
    agent = talk(shop(max_steps=1), [GET])
    assert "failed with MaxStepsError, and now asks the model" in difference(agent, max_steps=2)


async def test_timeouts_cancels_and_crashing_tools_replay():
    started = asyncio.Event()

    async def hang():
        started.set()
        await asyncio.Event().wait()

    def crash():
        raise ValueError

    agent = shop(tools=[hang, tool(hang, name="slow", timeout=0.01), crash, get_order])
    model = ScriptedModel([[GET, call("hang"), GET], call("crash"), call("slow"), "Over."])
    async with agent.stream("Go", session="s", model=model):
        await started.wait()
    assert (await agent.resume("s", model=model)).output == "Over."
    assert (await replay_async(agent, "s")).output == "Over."


class Verdict(BaseModel):
    stars: int = Field(le=5)


def test_typed_answers_and_their_corrections_are_validated_again():
    agent = talk(shop(output=Verdict), ['{"stars": 9}', '{"stars": 4}'])
    assert replay(agent, "s").output == Verdict(stars=4)

    def validated(limit):
        class Verdict(BaseModel):
            stars: int

            @field_validator("stars")
            def fits(cls, stars):
                assert stars <= limit
                return stars

        return Verdict

    agent = talk(shop(output=validated(5)), ['{"stars": 9}', '{"stars": 4}'])
    assert "step 2: the answer is no longer valid" in difference(agent, output=validated(3))
    assert "step 1: the answer was invalid, and is now" in difference(agent, output=validated(9))


def test_react_replays():
    action = 'Action: get_order\nAction Input: {"order_id": "A1"}'
    agent = talk(
        shop(mode="react"), ["Action: get_order\nAction Input: {[", action, "Final Answer: Paid."]
    )
    assert replay(agent, "s").output == "Paid."


def test_cut_results_and_compaction_replay():
    def script(request):
        if not request.tools:
            return "A summary."
        ran.append("step")
        return Reply("word " * 150, [call("read")]) if ran.count("step") < 12 else "Done."

    @tool(repeatable=True)
    def read() -> str:
        return "text " * 900

    agent = talk(shop(tools=[read]), ScriptedModel(script, window=2500))
    assert any("A summary." in line for line in lines_of(agent))
    assert replay(agent, "s").output == "Done."


def team(**options):
    clerk = Agent(**{"tools": [get_order, refund], "name": "clerk", **options})
    return [clerk.as_tool(description="Ask the clerk.")]


def test_a_sub_agent_is_checked_too():
    script = [call("clerk", prompt="Refund A1"), GET, REFUND, "Did it.", "Done."]
    agent = talk(shop(tools=team()), script, True)
    assert replay(agent, "s").steps == 5 and ran == []
    assert "step 1 of the sub-agent clerk" in difference(agent, tools=team(instructions="New."))
    assert "no longer needs approval" in difference(agent, tools=team(tools=[get_order, unguarded]))
    assert replay(agent, "s", live=True).live_calls == 1 and ran == ["get_order"]


def test_a_sub_agent_that_failed_replays():
    agent = talk(shop(tools=team()), [call("clerk", prompt="Go"), GET, HttpError(401), "Sorry."])
    assert replay(agent, "s").output == "Sorry."


CODE = """
import datetime, random
order = await get_order(order_id="A1")
await refund(order_id=order["id"], cents=random.randrange(10**6))
datetime.datetime.now().isoformat()
"""


def test_a_script_runs_again_on_the_recorded_results_clock_and_seed():
    agent = shop(tools=[code_tool([get_order, refund])])
    talk(agent, [call("run_code", code=CODE), "Done."], True)
    assert replay(agent, "s").calls == 3 and ran == []
    today = [code_tool([get_order, unguarded])]
    assert "no longer needs approval" in difference(agent, tools=today)
    assert replay(agent, "s", live=True).live_calls == 1 and ran == ["get_order"]


def test_a_decorator_around_a_script_or_sub_agent_does_not_run():
    def audited(inner):
        @functools.wraps(inner)
        async def wrapper(*args, **kwargs):
            ran.append("audit")
            return await inner(*args, **kwargs)

        return wrapper

    tools = [audited(code_tool([get_order, refund])), audited(*team())]
    script = [call("run_code", code=CODE), call("clerk", prompt="Go"), GET, "Paid.", "Done."]
    agent = talk(shop(tools=tools), script, True)
    assert replay(agent, "s").calls == 5 and ran == []
    today = [audited(code_tool([get_order, unguarded])), tools[1]]
    assert "no longer needs approval" in difference(agent, tools=today)
    today = [tools[0], audited(*team(instructions="New."))]
    assert "sub-agent clerk" in difference(agent, tools=today)


def test_a_script_that_gives_another_result_is_a_difference(tmp_path):
    agent = talk(shop(tools=[code_tool([get_order])]), [call("run_code", code="6 * 7"), "Done."])
    file = tmp_path / "s.jsonl"
    file.write_text("\n".join(lines_of(agent)).replace("6 * 7", "6 * 8"))
    with pytest.raises(MismatchError, match=r"another result.\n  result\n    - 42\n    \+ 48"):
        replay(agent, file)


def test_a_session_replays_wherever_a_crash_cut_it_and_however_it_went_on():
    tools = [*team(), code_tool([get_order, refund]), unguarded]
    calls = [call("run_code", code=CODE), REFUND, call("clerk", prompt="Go")]
    lines = lines_of(talk(shop(tools=tools), [calls, REFUND, "Did it.", "Done."], True, True))
    assert json.loads(lines[-1])["status"] == "done"
    for size in range(1, len(lines)):
        for resume in (True, False):
            agent = shop(tools=tools)
            run_blocking(agent.store.write("s", 0, lines[:size], False))
            replay(agent, "s")
            if resume:
                agent.resume_sync("s", model=ScriptedModel(lambda _: "Over."))
            else:
                talk(agent, ["Anew."])
            ran.clear()
            replay(agent, "s")
            assert ran == []


def test_what_cannot_be_read_is_named(agent, tmp_path):
    file = tmp_path / "s.jsonl"
    with pytest.raises(StoreError, match="no session 'other'"):
        replay(agent, "other")
    with pytest.raises(ConfigError, match="not a NoneType"):
        replay(agent, None)
    with pytest.raises(FormatError, match="NoneType"):
        messages_from_json(None)
    with pytest.raises(ConfigError, match="no store"):
        replay(Agent(), "s")
    with pytest.raises(StoreError, match="cannot be read"):
        replay(agent, file)
    for text, said in [("", "empty"), ("[" * 10**6, "JSON"), (lines_of(agent)[1], "beginning")]:
        file.write_text(text)
        with pytest.raises(FormatError, match=said):
            replay(agent, file)


@pytest.mark.parametrize("number", ["NaN", '"NaN"', "1e999", "-Infinity"])
def test_a_time_that_is_no_number_is_refused(tmp_path, number):
    (file := tmp_path / "s.jsonl").write_text(f'{{"type": "observed", "at": {number}}}')
    with pytest.raises(FormatError, match=r"observed\.at: .*finite"):
        replay(Agent(), file)


def test_a_mangled_export_raises_only_our_errors_and_runs_nothing(tmp_path):
    script = [[GET, call("clerk", prompt="Go")], REFUND, "Did it.", "Done."]
    agent = talk(shop(tools=[get_order, *team()]), script, True)
    lines, pick, file = lines_of(agent), random.Random(3), tmp_path / "s.jsonl"
    deep = json.loads("[" * 600 + "]" * 600)
    junk = [None, [], {}, "", "x", "\ud800", -1, 10**30, True, ["x"], {"x": deep}]

    def mangle(value):
        if not (value and isinstance(value, dict | list)) or pick.random() < 0.1:
            return pick.choice(junk)
        key = pick.choice(list(value) if isinstance(value, dict) else range(len(value)))
        value[key] = mangle(value[key])
        return value

    for _ in range(400):
        mangled, at = list(lines), pick.randrange(len(lines))
        changed = json.dumps(mangle(json.loads(lines[at])))
        mangled[at] = pick.choice([changed, changed, changed, "", pick.choice(lines)])
        file.write_text("\n".join(mangled))
        with suppress(AgentError):
            replay(agent, file)
    assert ran == []


APP = """
from agentloop import Agent, tool

@tool(read_only=True)
def stock() -> int:
    return 3

agent = Agent(tools=[stock], instructions="Be brief.")
changed = Agent(tools=[stock], instructions="Be \\x1b[31mrude.")
"""


def test_the_command_takes_stored_and_exported_sessions(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "replayed_app.py").write_text(APP)
    old = tool(lambda: 2, name="stock", read_only=True)
    talk(shop(tools=[old], instructions="Be brief.", store="s.db"), [call("stock"), "Two."])

    def run(line):
        done = CliRunner().invoke(main, [*line.split(), "--store", "s.db"])
        return done.exit_code, done.output

    assert run("sessions export s s.jsonl")[0] == 0
    code, said = run("replay replayed_app.py:agent s s.jsonl")
    assert code == 0 and said.count("no difference (runs: 1, steps: 2, calls: 1, live: 0)") == 2
    code, said = run("replay replayed_app.py:changed s.jsonl")
    assert code == 1 and "+ Be \\x1b[31mrude." in said
    code, said = run("replay replayed_app.py:agent s --live")
    assert code == 1 and "its result changed.\n  result\n    - 2\n    + 3" in said
    assert run("replay replayed_app.py:agent s --live-tool stock --mask [23]")[0] == 0


def test_a_sub_agent_that_now_borrows_its_callers_model_differs():
    helper = Agent(ScriptedModel(["Found."], name="cheap"), name="helper")
    agent = talk(shop(tools=[helper.as_tool()]), [call("helper", prompt="Go."), "Done."])
    said = difference(agent, tools=[replace(helper, model=None).as_tool()])
    assert "- cheap\n    + scripted" in said


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"tool_search": True}, "tool_search"),
        ({"tools": [tool(get_order, enabled=lambda ctx: False), refund]}, "conditional_tools"),
    ],
)
def test_tools_that_are_now_offered_otherwise_differ(agent, change, said):
    assert said in difference(agent, **change)
    assert replay(replace(agent, **change), "s", ignore="tools").runs == 2
