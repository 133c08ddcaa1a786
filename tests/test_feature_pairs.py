"""Features used together, and tools written with real libraries, give the right result."""

import datetime
import io
import sqlite3
import uuid
from collections import namedtuple
from contextlib import closing
from dataclasses import dataclass

import pytest
from pydantic import BaseModel, ConfigDict, Field, field_validator

from agentloop import (
    Agent,
    AgentError,
    Answer,
    Approve,
    AssistantMessage,
    Budget,
    MemoryStore,
    PauseError,
    Toolbox,
    ToolError,
    ToolResult,
    Usage,
    UserMessage,
    tool,
    tool_middleware,
)
from agentloop.code import code_tool
from agentloop.testing import HttpError, Reply, ScriptedModel, call, compare, replay_async
from tests.histories import results


async def result_of(function, **arguments):
    return (await Toolbox([tool(function, name="f")]).run([("f", arguments)]))[0]


async def test_a_guarded_external_call_replays_without_its_guard_and_compares_as_the_same():
    seen = []

    @tool(external=True, approval=lambda order: order == "large")
    def ship(order: str) -> str: ...

    @tool_middleware
    async def guard(ctx, call, proceed):
        seen.append(call.arguments["order"])
        if seen[-1] == "theirs":
            raise ToolError("Not yours.")
        return await proceed(call)

    turn = [call("ship", order="mine"), call("ship", order="theirs")]
    script = [call("ship", order="theirs"), turn, call("ship", order="large"), "Done."]
    agent = Agent(ScriptedModel(script), tools=[ship], middleware=[guard], store=MemoryStore())
    [asked] = (await agent.run("Go.", session="s")).pending
    [large] = (await agent.resume("s", {asked.id: Answer("Sent.")})).pending
    report = await compare(agent, ["s"], model=ScriptedModel(script))
    assert [case.verdict for case in report.cases] == ["same"]
    assert (await agent.resume("s", {large.id: Approve(order="theirs")})).output == "Done."
    seen.clear()
    assert (await replay_async(agent, "s")).output == "Done." and not seen


@pytest.mark.parametrize("second", ["Too long. " * 2000, "", HttpError(401)])
async def test_a_summary_that_comes_to_nothing_is_still_paid_for(second):
    paid = []

    def script(request):
        if "Summarise" in request.system and paid and not isinstance(second, str):
            return second
        paid.append(1)
        is_first = len(paid) == 1 and len(str(second)) < 1000
        text = "Done." if "Summarise" not in request.system else "Short." if is_first else second
        return Reply(text, usage=Usage(output_tokens=1))

    model, store = ScriptedModel(script), MemoryStore()
    model.window = 3000
    history = [UserMessage("Fact. " * 200), AssistantMessage("Noted.")] * 7
    agent = Agent(model, store=store)
    try:
        usage = (await agent.run("Go.", history=history, session="s")).usage
    except AgentError as error:
        usage = error.usage
    assert usage.output_tokens == (await agent.read("s")).usage.output_tokens == len(paid) > 0
    assert (await replay_async(agent, "s")).runs == 1


async def test_no_sub_agent_begins_once_the_budget_is_spent():
    model = ScriptedModel(lambda request: Reply("Read.", usage=Usage(100)))
    reader = Agent(model, name="reader").as_tool()
    script = call("run_code", code="for n in range(20): await reader(str(n))")
    outer = ScriptedModel([Reply(calls=[script], usage=Usage(1)), "Partly done."])
    agent = Agent(outer, tools=[code_tool([reader])], budget=Budget(tokens=250), at_limit="answer")
    result = await agent.run("Go.")
    assert (len(model.requests), result.limit) == (3, "budget")
    assert "BudgetError" in results(result.messages)[0].text


async def test_a_script_does_not_take_an_unreadable_result_for_an_empty_one():
    find = tool(lambda: object(), name="find")
    model = ScriptedModel([call("run_code", code="1 if await find() else 0"), "Done."])
    result = await Agent(model, tools=[code_tool([find])]).run("Go.")
    assert results(result.messages)[0].value == "1"


async def test_a_script_does_not_take_an_edited_call_with_no_content_for_a_failure():
    book = tool(lambda seat: ToolResult("", "", ()), name="book", approval=True)
    model = ScriptedModel([call("run_code", code="[await book('1A')]"), "Done."])
    agent = Agent(model, tools=[code_tool([book])])
    paused = await agent.run("Go.")
    done = await agent.resume(paused, {paused.pending[0].id: Approve(seat="9C")})
    assert results(done.messages)[0].value == '[""]'


class Filter(BaseModel):
    model_config = ConfigDict(populate_by_name=True)
    first_name: str = Field("", alias="firstName")
    status: str = "all"


class Saved(Filter):
    id: uuid.UUID = Field(default_factory=uuid.uuid4)


class Ticket(BaseModel):
    id: uuid.UUID = Field(default_factory=uuid.uuid4)
    status: str = "open"


class Compact(BaseModel):
    at: datetime.datetime

    @field_validator("at", mode="before")
    @classmethod
    def parse(cls, text):
        return datetime.datetime.strptime(text, "%Y%m%d")


@pytest.mark.parametrize(
    ("kind", "value", "outcome"),
    [
        (Ticket, {"Status": "closed"}, "invalid"),
        (Filter, {"first_name": "Ann", "Status": "late"}, "invalid"),
        (Filter, {"first_name": "Ann"}, "ok"),
        (Filter, {"first_name": ""}, "ok"),
        (Saved, {"first_name": "Ann"}, "ok"),
        (Compact, {"at": "20240105"}, "ok"),
        (datetime.datetime, "202401050930", "invalid"),
        (datetime.datetime, 1704412800, "ok"),
        (datetime.time, 930, "invalid"),
    ],
)
async def test_only_what_is_misread_goes_back_to_the_model(kind, value, outcome):
    def function(value: kind): ...

    assert (await result_of(function, value=value)).outcome == outcome


@pytest.mark.parametrize("wrong", [{"Status": "late"}, '{"Status": "late"}'])
async def test_a_misnamed_field_of_an_answer_does_not_become_its_default(wrong):
    @tool(external=True)
    def choose() -> Filter: ...

    agent = Agent(ScriptedModel([call("choose"), "Done."]), tools=[choose])
    paused = await agent.run("Go.")
    with pytest.raises(PauseError, match="Status: no such field"):
        await agent.resume(paused, {paused.pending[0].id: Answer(wrong)})
    done = await agent.resume(paused, {paused.pending[0].id: Answer({"status": "late"})})
    assert results(done.messages)[0].value["status"] == "late"


async def test_a_buffer_that_was_just_written_is_read_from_its_start():
    buffer = io.StringIO()
    buffer.write("a,b\n1,2\n")
    assert (await result_of(lambda: buffer)).value == "a,b\n1,2\n"


async def test_named_tuples_from_an_iterator_keep_their_names():
    row = namedtuple("Row", "due paid")(5, 3)
    assert (await result_of(lambda: iter([row]))).text == '[{"due":5,"paid":3}]'


async def test_a_database_write_that_returns_its_cursor_has_succeeded():
    sqlalchemy = pytest.importorskip("sqlalchemy")

    def insert():
        with sqlalchemy.create_engine("sqlite://", poolclass=sqlalchemy.NullPool).begin() as link:
            link.exec_driver_sql("CREATE TABLE t (n)")
            return link.exec_driver_sql("INSERT INTO t VALUES (1), (2)")

    assert (await result_of(insert)).value == {"rowcount": 2}
    with closing(sqlite3.connect(":memory:", check_same_thread=False)) as database:
        database.execute("CREATE TABLE t (n)")
        assert (await result_of(lambda: database.execute("DELETE FROM t"))).value == {"rowcount": 0}
        assert (await result_of(lambda: database.execute("SELECT n FROM t"))).value == []


async def test_a_write_that_returns_an_expired_row_has_succeeded():
    @dataclass(init=False)
    class Row:
        id: int

        def __getattr__(self, name):
            raise (RuntimeError if name == "id" else AttributeError)(name)

    result = await result_of(lambda: Row())
    assert result.outcome == "ok" and "It ran" in result.text


async def test_a_script_may_join_f_strings_that_nest_their_quotes():
    code = 'order, width = {"id": 7}, 2\nf"{order["id"]:{width}}" f"/{width}" "!"'
    model = ScriptedModel([call("run_code", code=code), "Done."])
    result = await Agent(model, tools=[code_tool([tool(lambda: 1, name="one")])]).run("Go.")
    assert results(result.messages)[0].value == " 7/2!"
