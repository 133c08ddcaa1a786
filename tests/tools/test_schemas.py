"""Schemas as servers write them, and arguments as models write them."""

import gzip
import json
from typing import Any, Literal

import pytest
from pydantic import BaseModel

from agentloop import Tool, Toolbox, tool


def declared(schema):
    return Tool.from_schema({"name": "act", "input_schema": schema}, lambda **given: given)


async def run(made, arguments):
    return (await Toolbox([made]).run([(made.name, arguments)]))[0]


@pytest.mark.parametrize("draft", [{}, {"$schema": "http://json-schema.org/draft-04/schema#"}])
@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        ({"pattern": r"^[\p{L} ]+$"}, "Zoë 李", "R2"),
        ({"pattern": r"^(?<y>\d{4})-\k<y>$"}, "2027-2027", "2027-2028"),
        ({"pattern": r"^(?!\s)[\u{1F600}-\u{1F64F}]$"}, "😀", "u"),
        ({"minimum": 0, "exclusiveMinimum": True}, 1, 0),
        ({"maximum": 9, "exclusiveMaximum": False}, 9, 10),
        ({"exclusiveMinimum": 0}, 1, 0),
        ({"items": [{"type": "boolean"}], "additionalItems": False}, [True], [True, True]),
        ({"type": "boolean", "nullable": True, "description": None}, None, 1),
        ({"$id": "#/properties/x", "properties": {"a": {"required": True}}}, {"a": 1}, {}),
        ({"dependencies": {"a": ["b"]}}, {"a": 1, "b": 2}, {"a": 1}),
        ({"patternProperties": {r"^\p{Lu}": {"const": 1}}}, {"É": 1, "é": 2}, {"É": 2}),
        (
            {"patternProperties": {r"^\p{Lu}": {}}, "additionalProperties": False},
            {"É": 1},
            {"é": 1},
        ),
    ],
)
async def test_other_dialects_load_and_are_enforced(draft, schema, good, bad):
    made = declared({"properties": {"x": schema}} | draft)
    assert (await run(made, {"x": good})).value == {"x": good}
    assert (await run(made, {"x": bad})).outcome == "invalid"


async def test_a_pattern_that_cannot_be_read_leaves_the_tool_usable(caplog):
    made = declared({"properties": {"x": {"type": "string", "pattern": "(*.py"}}})
    assert (await run(made, {"x": "a"})).outcome == "ok"
    assert "is not checked" in caplog.text


async def test_properties_may_be_behind_a_reference():
    schema = {"$ref": "#/$defs/Trip", "$defs": {"Trip": {"properties": {"port": {}}}}}
    made = Tool.from_schema({"name": "act", "input_schema": schema}, lambda port: port)
    assert (await run(made, {"port": "Cork"})).text == "Cork"


async def test_every_tool_of_70_real_servers_loads_and_checks_its_arguments(corpus):
    with gzip.open(corpus / "tools/mcp-tools.jsonl.gz") as lines:
        schemas = [json.loads(line)["inputSchema"] for line in lines]
    assert len(schemas) == 527
    for schema in schemas:
        made = declared(schema)
        assert (await run(made, {})).outcome == ("invalid" if schema.get("required") else "ok")
        result = await run(made, dict.fromkeys(schema.get("properties", ()), "1"))
        assert result.outcome == "ok" or "Invalid arguments" in result.text


class Stop(BaseModel):
    port: str
    piers: list[int]


STOP = {"port": "[1]", "piers": [3]}
REFUSED = object()


@pytest.mark.parametrize("typed", [True, False])
@pytest.mark.parametrize(
    ("hint", "written", "read"),
    [
        (list[str], '["Brest", "Cork"]', ["Brest", "Cork"]),
        (int, "5", 5),
        (float, "2.5", 2.5),
        (bool, "False", False),
        (int | None, "null", None),
        (Literal[1, 2], "2", 2),
        (str, 17, "17"),
        (tuple[int, str], '["1", 2]', [1, "2"]),
        (dict[str, list[int]], {"a": "[1]"}, {"a": [1]}),
        (Stop | None, json.dumps(STOP), STOP),
        (list[Stop], [STOP | {"piers": '["3"]'}], [STOP]),
        # What fits as it is stays as it is.
        (str | list[str], '["a"]', '["a"]'),
        (str | None, "null", "null"),
        (Any, "5", "5"),
        # A guess is never made.
        (list[str], "Brest, Cork", REFUSED),
        (list[str], '{"a": 1}', REFUSED),
        (int, "5.5", REFUSED),
        (str, 1.10, REFUSED),
        (str, True, REFUSED),
        (float, "NaN", REFUSED),
        (float, "1e999", REFUSED),
    ],
)
async def test_an_argument_is_converted_where_one_reading_fits(typed, hint, written, read):
    def act(x: hint, more: list[int]):
        return {"x": x, "more": more}

    made = tool(act) if typed else declared(tool(act).spec.parameters)
    arguments = {"x": written, "more": "[1]"}
    result = await run(made, arguments)
    if read is REFUSED:
        assert result.outcome == "invalid"
    else:
        assert result.value == {"x": read, "more": [1]}
    assert arguments["more"] == "[1]"


async def test_approval_judges_the_converted_arguments():
    definition = {"name": "pay", "input_schema": {"properties": {"cents": {"type": "integer"}}}}
    pay = Tool.from_schema(definition, lambda cents: cents, approval=lambda cents: cents > 100)
    assert [(await run(pay, {"cents": n})).outcome for n in ("5", "500")] == ["ok", "denied"]
