"""What a tool returns reaches the model with its meaning, and a repeat is told by its meaning."""

from dataclasses import dataclass
from typing import NamedTuple

import pytest
from pydantic import BaseModel

from agentloop import Agent, Media, Text, Tool, Toolbox, ToolError, tool, tool_middleware
from agentloop.testing import ScriptedModel, call


class Stock(NamedTuple):
    free: int
    reserved: int


@dataclass
class Shelf:
    stock: list[Stock]


async def result_of(value):
    return (await Toolbox([tool(lambda: value, name="get")]).run([("get", {})]))[0]


async def test_the_model_gets_a_named_tuples_names_and_a_program_its_positions():
    result = await result_of({"a": Shelf([Stock(3, 1)])})
    assert result.text == '{"a":{"stock":[{"free":3,"reserved":1}]}}'
    assert result.value == {"a": {"stock": [[3, 1]]}}


async def test_media_inside_data_is_attached():
    chart = Media.from_bytes(b"\x89PNG", "image/png")
    result = await result_of({"title": "Sales", "chart": chart})
    assert result.content == (Text('{"title":"Sales","chart":"[attachment 1]"}'), chart)


@pytest.mark.parametrize(
    ("error", "outcome", "text"),
    [
        (ToolError("No such order."), "error", "No such order."),
        (KeyError("A1"), "error", "KeyError"),
        (TimeoutError(), "unknown", "may have taken effect"),
    ],
)
async def test_an_exception_that_is_returned_counts_as_raised(error, outcome, text):
    result = await result_of(error)
    assert result.outcome == outcome
    assert text in result.text


async def test_middleware_that_answers_for_a_hand_off_keeps_the_conversation():
    @tool_middleware
    async def guard(ctx, call, proceed):
        return "Sign in first."

    billing = Agent(ScriptedModel(["Your invoice."]), name="billing")
    model = ScriptedModel([call("transfer_to_billing"), "Please sign in."])
    triage = Agent(model, name="triage", tools=[billing.as_handoff()], middleware=[guard])
    result = await triage.run("My invoice?")
    assert (result.agent, result.output) == ("triage", "Please sign in.")


class Line(BaseModel):
    count: int = 1
    note: str | None = None


def typed(lines: list[Line] | None = None):
    return "Saved."


OWNER = {"name": "save", "parameters": {"properties": {"owner": {"type": ["string", "null"]}}}}


@pytest.mark.parametrize(
    ("made", "first", "second", "outcome"),
    [
        (tool(typed), {}, {"lines": None}, "skipped"),
        (tool(typed), {"lines": [{}]}, {"lines": [{"count": 1}]}, "skipped"),
        (tool(typed), {"lines": [{}]}, {"lines": [{"count": 2}]}, "ok"),
        (tool(typed), {"lines": [{}]}, {"lines": [{"note": None}]}, "ok"),
        (Tool.from_schema(OWNER, lambda **given: "Saved."), {}, {"owner": None}, "ok"),
        (Tool.from_schema(OWNER, lambda owner=None: "Saved."), {}, {"owner": None}, "skipped"),
    ],
)
async def test_a_repeat_is_a_call_that_gives_the_function_the_same(made, first, second, outcome):
    model = ScriptedModel([call(made.name, **first), call(made.name, **second), "Done."])
    result = await Agent(model, tools=[made]).run("Save it.")
    assert result.messages[-2].outcome == outcome


async def test_a_file_name_that_is_not_utf_8_does_not_lose_the_result():
    assert (await result_of(Line(note="caf\udce9.txt"))).value["note"] == "caf\ufffd.txt"
    assert (await result_of(Shelf(["caf\udce9.txt"]))).value == {"stock": ["caf\ufffd.txt"]}
