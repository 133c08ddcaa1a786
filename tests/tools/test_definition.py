from __future__ import annotations

import datetime
import enum
import functools
from dataclasses import dataclass
from typing import Annotated

import pytest
from pydantic import BaseModel, Field

from agentloop import Agent, ConfigError, Context, Media, Text, Tool, Toolbox, tool


class Berth(BaseModel):
    number: int
    neighbours: list[Berth] = []


class Tide(enum.Enum):
    HIGH = "high"


def run(function, /, deps=None, **arguments):
    made = function if isinstance(function, Tool) else tool(function)
    return Toolbox([made]).run_sync([(made.name, arguments)], deps=deps)[0]


def test_the_signature_and_docstring_become_the_schema():
    @tool
    def book(ctx: Context[int], pier: Annotated[int, Field(ge=1)], note: str = "") -> str:
        """Book a pier.

        Args:
            pier: For example 3.
        """
        return f"{ctx.deps} {pier}"

    assert book.spec.description == "Book a pier."
    assert book.spec.parameters == {
        "type": "object",
        "additionalProperties": False,
        "required": ["pier"],
        "properties": {
            "pier": {"type": "integer", "minimum": 1, "description": "For example 3."},
            "note": {"type": "string", "default": ""},
        },
    }
    assert run(book, deps=7, pier="3").text == "7 3"
    assert book(Context(1), 2) == "1 2"


def test_postponed_annotations_resolve_and_a_recursive_model_keeps_its_defs():
    class Boat(BaseModel):
        name: str

    def moor(berth: Berth, boat: Boat, tide: Tide, day: datetime.date) -> NotImportable:  # noqa: F821
        return [berth.neighbours[0].number, boat.name, tide.name, day.year]

    assert "Berth" in tool(moor).spec.parameters["$defs"]
    berth = {"number": 1, "neighbours": [{"number": 2}]}
    result = run(moor, berth=berth, boat={"name": "Ark"}, tide="high", day="2027-01-02")
    assert result.value == [2, "Ark", "HIGH", 2027]


def test_parameters_may_have_any_name():
    def odd(schema: int, _id: int, model_config: int, json: int = Field(4, gt=0)) -> int:
        return schema + _id + model_config + json

    assert run(odd, schema=1, _id=2, model_config=3).value == 10
    assert "json: Input should be greater" in run(odd, schema=1, _id=2, model_config=3, json=0).text


def unresolvable(berth: Missing): ...  # noqa: F821
def undescribable(toolbox: Toolbox): ...
def starred(*args, **kwargs): ...


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: tool(unresolvable), "Missing"),
        (lambda: tool(undescribable), "undescribable"),
        (lambda: tool(starred), "functools.wraps"),
        (lambda: tool(lambda: 1), "name"),
        (lambda: tool(max), "signature"),
        (lambda: tool(lambda path: 1, name="t", resource_key=lambda file: file), "'file'"),
        (lambda: tool(lambda: 1, name="t", readonly=True), "readonly"),
        (lambda: tool(lambda: 1, name="t", timeout=0), "timeout"),
        (lambda: Agent(tools=[{"name": "t"}]), "from_schema"),
        (lambda: Agent(tools=[tool(lambda: 1, name="t"), tool(lambda: 2, name="t")]), "Two tools"),
        (lambda: Tool.from_schema({"type": "web_search"}, dict), "extra"),
        (
            lambda: Tool.from_schema({"name": "t", "parameters": {"type": "dict"}}, starred),
            "schema",
        ),
    ],
)
def test_a_mistake_fails_at_registration(make, cause):
    with pytest.raises(ConfigError, match=cause):
        make()


SCHEMA = {"type": "object", "properties": {"pier": {"type": "integer"}}, "required": ["pier"]}


@pytest.mark.parametrize(
    "definition",
    [
        {"type": "function", "function": {"name": "book", "parameters": SCHEMA}},
        {"type": "function", "name": "book", "parameters": SCHEMA},
        {"name": "book", "input_schema": SCHEMA},
    ],
)
def test_a_json_definition_is_validated_and_called_with_keywords(definition):
    def function(ctx: Context, pier, admin=False):
        return [ctx.deps, pier, admin]

    book = Tool.from_schema(definition, function, resource_key=lambda pier: pier)
    assert run(book, deps="d", pier=3).value == ["d", 3, False]
    assert "pier: 'x' is not of type 'integer'" in run(book, pier="x").text
    assert "admin: no such argument" in run(book, pier=3, admin=True).text


def test_a_definition_with_no_properties_gets_an_empty_map_on_a_copy():
    definition = {"name": "ping", "input_schema": {"type": "object"}}
    assert Tool.from_schema(definition, lambda: 1).spec.parameters["properties"] == {}
    assert definition["input_schema"] == {"type": "object"}


def test_methods_can_be_tools():
    @dataclass
    class Harbour:
        name: str

        @tool(read_only=True)
        async def greet(self, boat: str) -> str:
            return f"{self.name} greets {boat}"

    assert run(Harbour("Kiel").greet, boat="Ark").text == "Kiel greets Ark"


def test_a_wrapped_or_partly_applied_tool_keeps_its_approval():
    @tool(approval=True)
    def refund(user: str, cents: int) -> None: ...

    wrapped = functools.wraps(refund)(lambda **arguments: refund(**arguments))
    assert run(wrapped, user="ann", cents=1).outcome == "denied"
    bound = functools.partial(refund, user="ann")
    assert run(bound, cents=1).outcome == "denied"
    assert run(bound, cents=1, user="bob").outcome == "invalid"


PICTURE = Media.from_bytes(b"png", "image/png")


@pytest.mark.parametrize(
    ("value", "content"),
    [
        ("[1]", [Text("[1]")]),
        ("a\ud83d", [Text("a\ufffd")]),
        ({"名": Berth(number=1)}, [Text('{"名":{"number":1,"neighbours":[]}}')]),
        (PICTURE, [PICTURE]),
        (["Here:", PICTURE], [Text("Here:"), PICTURE]),
    ],
)
def test_text_and_media_go_as_they_are_and_the_rest_as_json(value, content):
    assert list(run(tool(lambda: value, name="give")).content) == content


def test_a_write_whose_result_is_not_json_is_not_reported_as_failed():
    result = run(tool(lambda: object(), name="write"))
    assert (result.outcome, result.content) == ("ok", ())
    assert "It ran" in result.text


def test_a_tool_cannot_change_the_history_through_its_arguments():
    arguments = {"items": [1]}
    run(tool(lambda items: items.append(2), name="grow"), **arguments)
    assert arguments == {"items": [1]}


def test_a_key_or_approval_function_that_raises_stops_the_call():
    ran = []
    for option in ("resource_key", "approval"):
        made = tool(lambda: ran.append(1), name="write", **{option: lambda: 1 / 0})
        assert run(made).is_error
    assert ran == []


async def test_a_wrapped_tool_keeps_its_json_schema():
    schema = {"properties": {"cents": {"type": "integer", "maximum": 100}}}
    pay = Tool.from_schema({"name": "pay", "input_schema": schema}, lambda cents: cents)
    (result,) = await Toolbox([tool(pay, timeout=5)]).run([("pay", {"cents": 101})])
    assert result.outcome == "invalid"


@pytest.mark.parametrize("schema", [None, {"properties": {"user": {}}, "required": ["user"]}])
async def test_the_model_cannot_override_what_a_partial_bound(schema):
    def whoami(user: str, **more) -> str:
        return user

    toolbox = Toolbox([functools.partial(Tool(whoami, schema), user="ann")])
    own, other = await toolbox.run([("whoami", {}), ("whoami", {"user": "bob"})])
    assert (own.value, other.outcome) == ("ann", "invalid")
