"""Whatever a tool's schema is, it can be shown in ReAct and code mode, and its calls be read."""

import random

from agentloop import Agent, Tool
from agentloop.code import code_tool
from agentloop.testing import ScriptedModel

NAMES = ["a", "class", "x-y", "é", "1", "type", "properties"]
TYPES = ["string", "integer", "object", "array", "null", ["string", "null"]]


def any_schema(rng, depth=2):
    if not depth or rng.random() < 0.2:
        return rng.choice([True, {}, {"type": rng.choice(TYPES)}, {"$ref": "#/$defs/a"}])
    inner = any_schema(rng, depth - 1)
    keywords = {
        "type": rng.choice(TYPES),
        "properties": {name: any_schema(rng, depth - 1) for name in rng.sample(NAMES, 2)},
        "required": rng.choice([rng.sample(NAMES, 1), True]),  # the second is from draft 3
        "items": rng.choice([inner, [inner]]),
        rng.choice(["anyOf", "oneOf", "allOf"]): [inner, {"type": "null"}],
        "enum": rng.choice([["a", 1], [None]]),
        "additionalProperties": inner,
        rng.choice(["description", "title", "default"]): rng.choice(['"""', "", "1 é\n"]),
    }
    return dict(rng.sample(list(keywords.items()), rng.randint(1, 4)))


async def test_any_schema_is_shown_and_a_call_to_it_runs_or_is_corrected():
    rng, ran = random.Random(0), []
    for _ in range(50):
        name = rng.choice(NAMES)
        schema = {"properties": {name: any_schema(rng)}, "$defs": {"a": any_schema(rng)}}
        tool = Tool.from_schema({"name": "save", "parameters": schema}, lambda **a: ran.append(a))
        assert "async def save(" in code_tool([tool]).spec.description
        xml = f"<function=save><parameter={name}>10</parameter></function>"
        model = ScriptedModel(["Action: save[ten]", xml, "Final Answer: OK"])
        assert (await Agent(model, tools=[tool], mode="react").run("go")).output == "OK"
    assert len(ran) > 25
