"""Ordinary slips and idioms in a user's code give the right result, or a clear error."""

from __future__ import annotations

import datetime
import enum
import functools
import operator
import sys
from collections.abc import Iterable
from dataclasses import replace
from typing import Annotated, Any, Generic, Literal, TypedDict, TypeVar

import pytest
import tenacity
from pydantic import AliasChoices, BaseModel, ConfigDict, Field

from agentloop import (
    Agent,
    AssistantMessage,
    ConfigError,
    Context,
    MaxStepsError,
    Media,
    OutputError,
    PauseError,
    Tool,
    Toolbox,
    ToolResult,
    UserMessage,
    model_middleware,
    tool,
    tool_middleware,
)
from agentloop.testing import ScriptedModel, call


async def result_of(function, arguments=None, **options):
    """The result of one call, in a run."""
    made = tool(function, name="f")
    model = ScriptedModel([call("f", **arguments or {}), "Done."])
    result = await Agent(model, tools=[made], **options).run("Go.")
    return next(each for each in result.messages if isinstance(each, ToolResult))


async def test_messages_that_are_made_of_plain_text_reach_the_model():
    model = ScriptedModel(["Ada."])
    history = [UserMessage("I am Ada."), AssistantMessage(["Hello", "."])]
    await Agent(model).run("Who am I?", history=history)
    assert [m.text for m in model.requests[0].messages] == ["I am Ada.", "Hello.", "Who am I?"]
    assert (await result_of(lambda: ToolResult("", "", "Shipped."))).text == "Shipped."
    with pytest.raises(TypeError, match="not a dict"):
        UserMessage([{"type": "text", "text": "Hi."}])


def test_a_compressed_file_is_not_taken_for_text(tmp_path):
    (tmp_path / "rows.csv.gz").write_bytes(b"\x1f\x8b")
    assert Media.from_path(tmp_path / "rows.csv.gz").media_type == "application/octet-stream"


async def returns_unawaited(ctx, call, proceed):
    return proceed(call)


async def never_awaits(ctx, call, proceed):
    proceed(call)


def formats_unawaited(ctx, call, proceed):
    return f"<{proceed(call)}>"


async def returns_the_call(ctx, call, proceed):
    return call


async def never_returns(ctx, call, proceed):
    await proceed(call)


@pytest.mark.parametrize(
    ("layer", "runs", "text"),
    [
        (returns_unawaited, 1, "Sent."),
        (never_awaits, 0, "ConfigError"),
        (formats_unawaited, 0, "ConfigError"),
        (returns_the_call, 0, "ConfigError"),
        (never_returns, 1, "middleware dropped its result"),
    ],
)
async def test_middleware_that_forgets_an_await_or_a_return(layer, runs, text):
    sent = []
    result = await result_of(lambda: sent.append(1) or "Sent.", middleware=[tool_middleware(layer)])
    assert (len(sent), result.is_error) == (runs, not runs)
    assert text in result.text


async def test_proceed_is_an_async_function_to_a_library_that_retries():
    @tool_middleware
    async def retry(ctx, call, proceed):
        return await tenacity.AsyncRetrying(stop=tenacity.stop_after_attempt(2))(proceed, call=call)

    divisors = iter([0, 2])
    assert (await result_of(lambda: 6 // next(divisors), middleware=[retry, retry])).value == 3


async def test_middleware_may_be_a_method():
    class Audit:
        mark = "!"

        @tool_middleware
        async def tools(self, ctx, call, proceed):
            return await proceed(call) + self.mark

        @model_middleware
        async def models(self, ctx, request, proceed):
            return await proceed(request)

    result = await result_of(lambda: "Sent", middleware=[Audit().tools, Audit().models])
    assert result.text == "Sent!"


async def test_middleware_cannot_take_a_failed_sub_agent_for_an_answer():
    @tool_middleware
    async def as_text(ctx, call, proceed):
        return str(await proceed(call))

    broken = Agent(ScriptedModel([]), name="clerk").as_tool()
    result = await result_of(broken, {"prompt": "Look."}, middleware=[as_text])
    assert (result.outcome, result.text) == ("error", "The agent clerk stopped with RequestError.")


async def test_coroutines_that_a_write_never_awaited_fail_it():
    async def send(to):
        return to

    async def send_all():
        return {"sent": [send("a")]}

    assert (await result_of(send_all)).outcome == "error"
    assert (await result_of(lambda: send("a"))).text == "a"


def refund(order: str, cents: int):
    return "Refunded."


REFUND = {"name": "refund", "input_schema": {"properties": {"cents": {"type": "integer"}}}}


@pytest.mark.parametrize(
    "rule", [lambda cents=0: cents > 10, lambda **given: given.get("cents", 0) > 10]
)
@pytest.mark.parametrize("cents", [5, 99])
async def test_an_approval_rule_sees_what_the_function_will_get(rule, cents):
    bound = functools.partial(tool(refund, approval=rule), "A1", cents=cents)
    by_position = functools.partial(tool(refund, approval=rule), "A1", cents)
    defaulted = Tool.from_schema(REFUND, lambda cents=cents: "Refunded.", approval=rule)
    for made in (bound, by_position, defaulted):
        [result] = await Toolbox([made]).run([("refund", {})])
        assert result.outcome == ("denied" if cents > 10 else "ok")


@pytest.mark.parametrize(
    "rule", [lambda cents=0: cents > 10, lambda limit=10, **given: given["cents"] > limit]
)
async def test_open_keywords_get_around_no_approval_rule(rule):
    made = tool(lambda **given: "Refunded.", name="refund", approval=rule)
    [result] = await Toolbox([made]).run([("refund", {"cents": 99, "limit": 100})])
    assert result.outcome == "denied"


async def test_a_default_that_is_a_variable_is_that_very_object():
    seen = []

    def note(text: str, seen: list = seen, fresh: list = []):  # noqa: B006
        seen.append(text)
        fresh.append(text)
        return fresh

    results = await Toolbox([note]).run([("note", {"text": "a"}), ("note", {"text": "b"})])
    assert seen == ["a", "b"]
    assert results[1].value == ["b"]


async def test_parameters_with_no_annotation():
    def clean(ctx, dry_run=True, days=7, note=""):
        return [isinstance(ctx, Context), dry_run, days, note]

    result = await result_of(clean, {"dry_run": "false", "days": "1.5", "note": "5"})
    assert result.value == [True, False, 1.5, "5"]


async def test_only_a_plain_ctx_that_no_schema_names_is_the_context():
    result = await result_of(lambda text, **ctx: text.format(**ctx), {"text": "{a}", "a": "Hi"})
    assert result.text == "Hi"
    for properties, expected in ({}, "Context"), ({"ctx": {}}, "NoneType"):
        definition = {"name": "f", "parameters": {"properties": properties}}
        made = Tool.from_schema(definition, lambda ctx: type(ctx).__name__)
        assert (await result_of(made, dict.fromkeys(properties))).text == expected


async def test_an_iterable_argument_is_checked_whole_and_can_be_read_twice():
    def spread(numbers: Iterable[int]):
        return max(numbers) - min(numbers)

    assert (await result_of(spread, {"numbers": [1, 4]})).value == 3
    assert (await result_of(spread, {"numbers": [1, "x"]})).outcome == "invalid"


class Filter(BaseModel):
    model_config = ConfigDict(populate_by_name=True)
    status: str | None = None
    order_id: str | None = Field(None, alias="orderId")
    city: str | None = Field(None, validation_alias=AliasChoices("city", "town"))
    since: datetime.datetime | None = None


MISREAD = [
    {"Status": "late"},
    {"city": "Cork", "statuss": "late"},
    {"filter": {"status": "late"}},
    {"since": "20240105"},
    {"since": 2024},
]
READ = [
    {},
    {"order_id": "A1"},
    {"town": "Cork"},
    {"status": "late", "reasoning": "Asked for."},
    {"since": "2024-01-05"},
    {"since": 1704447000},
]


@pytest.mark.parametrize("given", MISREAD + READ)
async def test_a_misnamed_field_is_not_replaced_by_its_default(given):
    def delete(filters: list[Filter]):
        return "Deleted."

    result = await result_of(delete, {"filters": [{}, given]})
    assert result.outcome == ("ok" if given in READ else "invalid")

    model = ScriptedModel([str(given).replace("'", '"'), '{"status": "corrected"}'])
    answer = (await Agent(model, output=Filter).run("Go.")).output
    assert (answer.status == "corrected") == (given in MISREAD)


async def test_braces_in_prose_are_no_answer():
    with pytest.raises(OutputError):
        await Agent(ScriptedModel(["Put {} there."] * 4), output=Filter).run("Go.")


class Count(TypedDict):
    n: int


@pytest.mark.parametrize(
    ("output", "text", "expected"),
    [(Count, '{"n": "1"}', {"n": 1}), (Iterable[int], "[1]", [1]), (None, "Hi.", "Hi.")],
)
async def test_output_types(output, text, expected):
    assert (await Agent(ScriptedModel([text]), output=output).run("Go.")).output == expected


async def test_functions_of_ctx_may_leave_it_out():
    model = ScriptedModel(["Done."])
    hidden = tool(refund, enabled=lambda: False)
    await Agent(model, tools=[hidden], instructions=lambda: "It is Monday.").run("Go.")
    assert model.requests[0].instructions == "It is Monday."
    assert "refund" not in [each.name for each in model.requests[0].tools]


def greeting(ctx, word):
    return word


@pytest.mark.parametrize(
    "function",
    [operator.attrgetter("deps"), functools.wraps(greeting)(lambda ctx: greeting(ctx, "Hi."))],
)
async def test_a_function_of_ctx_may_show_another_signature_or_none(function):
    model = ScriptedModel(["Done."])
    await Agent(model, instructions=function).run("Go.", deps="Hi.")
    assert model.requests[0].instructions == "Hi."


async def test_a_method_that_was_not_called_enables_nothing():
    class User:
        def is_admin(self):
            return False

    guarded = tool(refund, enabled=lambda ctx: ctx.deps.is_admin)
    with pytest.raises(ConfigError, match="gave a method"):
        await Agent(ScriptedModel(["Done."]), tools=[guarded]).run("Go.", deps=User())


async def test_progress_is_the_value_as_it_was():
    async def count(ctx: Context):
        state = {"done": 0}
        for state["done"] in (1, 2):
            ctx.progress(state)

    async with Agent(ScriptedModel([call("count"), "Done."]), tools=[count]).stream("Go.") as run:
        told = [event.value async for event in run if event.type == "tool_progress"]
    assert told == [{"done": 1}, {"done": 2}]


@pytest.mark.parametrize(("kind", "deps"), [(Any, None), (float, 1), (Annotated[str, "Id"], "u1")])
async def test_deps_that_fit_their_type(kind, deps):
    assert (await Agent(ScriptedModel(["Hi."]), deps_type=kind).run("Go.", deps=deps)).output


TRIAGE = Agent(name="triage")


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: tool(refund, read_only="false"), "True or False"),
        (lambda: tool(refund, idempotent=lambda cents: False), "True or False"),
        (lambda: tool(refund, timeout=datetime.timedelta(1)), "a number"),
        (lambda: tool(refund, pool=3), "Pool"),
        (lambda: tool(refund, enabled=lambda self, ctx: True), "function of ctx"),
        (lambda: Agent(tools=[TRIAGE]), "as_tool"),
        (lambda: Agent(instructions=["Be brief.", "Be kind."]), "one string"),
        (lambda: Agent(instructions=lambda ctx: ("Be brief.",)).run_sync("Go."), "one string"),
        (lambda: Agent(parallel_tool_calls="false"), "True or False"),
        (lambda: Agent(name=None), "name"),
        (lambda: Agent(deps_type={"user": 1}), "must be a type"),
        (lambda: Agent(output={"type": "object"}), "no JSON Schema"),
        (lambda: replace(TRIAGE, tools=[TRIAGE.as_handoff()]), "named triage"),
        (lambda: Toolbox([TRIAGE.as_handoff()]), "no conversation"),
    ],
)
def test_a_plausible_but_wrong_argument_is_refused(make, words):
    with pytest.raises(ConfigError, match=words):
        make()


async def test_a_decision_must_name_its_call():
    model = ScriptedModel([call("refund", order="A1", cents=5)])
    agent = Agent(model, tools=[tool(refund, approval=True)])
    paused = await agent.run("Go.")
    for decisions in (False, True, [True]):
        with pytest.raises(PauseError, match="each pending call"):
            await agent.resume(paused, decisions)


async def test_the_last_step_is_corrected_as_any_other():
    model = ScriptedModel([call("refund", order="A1", cents=5), "Five.", "5"])
    agent = Agent(model, tools=[refund], output=int, max_steps=1, at_limit="answer")
    result = await agent.run("Go.")
    assert (result.output, result.limit) == (5, "max_steps")
    assert [each.settings.tool_choice for each in model.requests] == [None, "none", "none"]

    stubborn = ScriptedModel([call("refund", order="A1", cents=5), *["Five."] * 4])
    with pytest.raises(MaxStepsError):
        await agent.run("Go.", model=stubborn)


async def test_a_message_during_the_last_step_is_answered():
    def script(request):
        if request.turns == 1:
            run.send("In French.")
        return [call("refund", order="A1", cents=5), "Done.", "Fait."][request.turns]

    agent = Agent(ScriptedModel(script), tools=[refund], max_steps=1, at_limit="answer")
    async with agent.stream("Go.") as run:
        async for _ in run:
            pass
    assert (run.result.output, run.result.limit) == ("Fait.", "max_steps")


@pytest.mark.parametrize(
    ("output", "replies", "expected"),
    [
        (Count | str, ['Put {"n": 1} in the file.', '"Restart it."'], "Restart it."),
        (Count | str, ['```json\n{"n": 1}\n```'], {"n": 1}),
        (Annotated[str, Field(min_length=1)], ['Run:\n```\n"x"\n```'], 'Run:\n```\n"x"\n```'),
        (Annotated[str, Field(min_length=1)], ["42"], "42"),
        (Literal["high", "low"], ['My verdict:\n```json\n"high"\n```'], "high"),
        (Count | Literal["none"], ['Here: {"n": 1}'], {"n": 1}),
    ],
)
async def test_an_answer_that_may_be_text_loses_none_of_it(output, replies, expected):
    assert (await Agent(ScriptedModel(replies), output=output).run("Go.")).output == expected


async def test_what_a_generator_returns_is_its_last_item():
    def lines(order: str):
        if order != "A1":
            return "No such order."
        yield "kettle"

    assert (await result_of(lines, {"order": "A1"})).value == ["kettle"]
    assert (await result_of(lines, {"order": "B2"})).value == ["No such order."]


def test_the_model_is_told_what_an_enums_numbers_mean():
    Priority = enum.Enum("Priority", ["LOW", "HIGH"])

    def rank(priority: Priority): ...

    assert "1 = LOW, 2 = HIGH" in tool(rank).spec.parameters["$defs"]["Priority"]["description"]


def test_a_callable_that_can_also_be_iterated_is_a_tool():
    class Todo(list):
        def __call__(self, item: str):
            self.append(item)

    assert [each.name for each in Agent(tools=[Todo()]).tools] == ["Todo"]


def test_a_registry_that_is_also_a_decorator_gives_its_tools():
    class Registry(list):
        def __call__(self, function):
            self.append(function)

    assert [each.name for each in Agent(tools=Registry([refund])).tools] == ["refund"]


def test_a_definitions_parameters_are_never_dropped():
    properties = {"order": {"type": "string"}}
    made = Tool.from_schema({"name": "f", "inputSchema": {"properties": properties}}, refund)
    assert made.spec.parameters["properties"] == properties
    with pytest.raises(ConfigError, match="properties"):
        Tool.from_schema({"name": "f", "parameters": properties}, refund)


class InjectedToolArg: ...


class InjectedState(InjectedToolArg): ...


class RunContext(Generic[TypeVar("Deps")]): ...


class Depends: ...


class StructuredTool(BaseModel):
    name: str = "search"


def injected(user: Annotated[str, InjectedToolArg]): ...
def from_state(user: Annotated[str, InjectedState()] | None = None): ...
def with_context(context: RunContext[str]): ...
def with_dependency(user: str = Depends()): ...


@pytest.mark.parametrize("ported", [injected, from_state, with_context, with_dependency])
def test_what_another_framework_injects_is_not_left_to_the_model(ported):
    with pytest.raises(ConfigError, match="another framework's context"):
        tool(ported)


def test_another_frameworks_tool_is_named_in_the_error():
    with pytest.raises(ConfigError, match="not a StructuredTool"):
        Agent(tools=[StructuredTool()])


@pytest.mark.parametrize(
    "make",
    [
        lambda: UserMessage("Be brief.", role="system"),
        lambda: UserMessage("Hello.", "assistant"),
        lambda: ToolResult("", "", "No.", "failed"),
    ],
)
def test_a_message_that_a_store_could_not_read_back_is_refused(make):
    with pytest.raises(ValueError, match=r"role|outcome"):
        make()


@pytest.mark.skipif(sys.version_info < (3, 14), reason="annotations are lazy from Python 3.14")
async def test_a_name_that_only_mypy_knows_may_annotate_any_function():
    def instructions(ctx: Context[Unknown]) -> str:  # noqa: F821
        return "Be brief."

    def is_large(ctx: Context[Unknown], cents: int) -> bool:  # noqa: F821
        return cents > 100

    class Guard:
        @tool_middleware
        async def check(self, ctx: Context[Unknown], call, proceed):  # noqa: F821
            return await proceed(call)

    pay = tool(lambda cents: "Paid.", name="pay", approval=is_large)
    model = ScriptedModel([call("pay", cents=5), "Done."])
    await Agent(model, tools=[pay], instructions=instructions, middleware=[Guard().check]).run("Go")
    assert model.requests[1].results == ["Paid."] and "Be brief." in model.requests[1].system
