import subprocess
import sys
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, Field

from agentloop import Agent, ConfigError, OutputError, tool
from agentloop.testing import ScriptedModel, call


class Verdict(BaseModel):
    refund: bool
    cents: int


JSON, VERDICT = '{"refund": true, "cents": 5}', Verdict(refund=True, cents=5)


@pytest.mark.parametrize(
    ("kind", "text", "expected"),
    [
        (Verdict, JSON, VERDICT),
        (Verdict, f"See [1]:\r\n```json\r\n{JSON}\r\n```\r\nDone.", VERDICT),
        (Verdict, f"My verdict is {JSON}.", VERDICT),
        (list[int], "[1, 2]", [1, 2]),
        (list[int], "See [3]. They are:\n[1, 2]\nDone.", [1, 2]),
        (Annotated[str, Field(min_length=3)], "See {} and [1].", "See {} and [1]."),
        (int | None, "null", None),
        (Literal["yes", "no"], "yes", "yes"),
    ],
)
async def test_the_answer_is_read_as_models_write_it(kind, text, expected):
    assert (await Agent(ScriptedModel([text]), output=kind).run("go")).output == expected


@pytest.mark.parametrize("wrong", ['{"refund": true}', "Yes.", f"{JSON} or {JSON}", JSON[:-1]])
async def test_an_invalid_answer_goes_back_for_correction(wrong):
    model = ScriptedModel([wrong, JSON])
    assert (await Agent(model, output=Verdict).run("go")).output == VERDICT
    assert "That answer is invalid" in model.requests[1].last_user


async def test_corrections_are_bounded():
    with pytest.raises(OutputError, match="cents: Field required"):
        await Agent(ScriptedModel(['{"refund": true}'] * 4), output=Verdict).run("go")


@pytest.mark.parametrize(
    ("model", "mode"),
    [
        ("anthropic:claude-sonnet-5-6", "native"),
        ("openai:gpt-6.1-terra", "native"),
        ("openai-chat:test", "native"),
        ("litellm:openai/test", "native"),
        ("openai-chat:test", "react"),
    ],
)
async def test_tools_and_a_typed_answer_work_together_unforced(model, mode, serve):
    script = [call("look"), "{}", JSON]
    if mode == "react":
        script = ["Action: look\nAction Input: {}", "Final Answer: {}", f"Final Answer: {JSON}"]
    ran = []
    provider = serve(script)
    tools = [tool(lambda: ran.append(1), name="look")]
    result = await Agent(model, mode=mode, tools=tools, output=Verdict).run("go")
    assert (result.output, ran, provider.refusals) == (VERDICT, [1], [])
    assert not {"tool_choice", "response_format"} & provider.requests[0].body.keys()


def test_a_type_that_pydantic_cannot_validate_is_refused_at_once():
    with pytest.raises(ConfigError, match="output must be"):
        Agent(output=subprocess.Popen)


TYPED = """
from typing import assert_type
from agentloop import Agent, tool

@tool(read_only=True)
def look(number: int) -> float: return number

assert_type(look(1), float)
assert_type(Agent(tools=[look]).run_sync("").output, str)
assert_type(Agent(output=list[int]).run_sync("").output, list[int])
assert_type(Agent(output=int | None).stream("").result.output, int | None)

typed = Agent(deps_type=dict[str, int], output=int)
assert_type(typed.run_sync("", deps={"a": 1}).output, int)
typed.run_sync("", deps="a")  # type: ignore[arg-type]
typed.resume_stream("s", deps={"a": "b"})  # type: ignore[dict-item]
Agent().run_sync("", deps="anything")
"""


def test_the_output_and_deps_have_the_right_static_types():
    command = [
        sys.executable,
        "-m",
        "mypy",
        "--config-file=",
        "--follow-imports=silent",
        "--warn-unused-ignores",
        "-c",
        TYPED,
    ]
    checked = subprocess.run(command, capture_output=True, text=True)
    assert checked.returncode == 0, checked.stdout


@pytest.mark.parametrize("prose", ["There are none; see the policy [1].", "[1] says to refuse."])
async def test_a_footnote_is_not_taken_for_a_list(prose):
    assert (await Agent(ScriptedModel([prose, "[]"]), output=list[int]).run("go")).output == []


@pytest.mark.parametrize(
    "prose",
    [
        'I cannot find the order. An answer would be {"refund": false, "cents": 0}.',
        'For example:\n```json\n{"refund": false, "cents": 0}\n```',
        f'At first:\n```json\n{{"refund": false, "cents": 0}}\n```\nBut now it is {JSON}.',
    ],
)
async def test_an_example_is_not_taken_for_the_answer(prose):
    assert (await Agent(ScriptedModel([prose, JSON]), output=Verdict).run("go")).output == VERDICT


async def test_a_run_goes_on_from_an_output_errors_messages():
    agent = Agent(ScriptedModel(["no"] * 4 + ["7"]), output=int)
    with pytest.raises(OutputError) as caught:
        await agent.run("go")
    assert (await agent.run(history=caught.value.messages)).output == 7


async def test_a_stored_answer_of_another_type_is_an_output_error(tmp_path):
    await Agent(ScriptedModel(["no"]), store=tmp_path / "s.db").run("go", session="s")
    with pytest.raises(OutputError, match="does not fit"):
        await Agent(output=int, store=tmp_path / "s.db").resume("s")
