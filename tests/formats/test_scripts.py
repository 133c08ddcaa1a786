"""What 0.1.0 recorded of toolsets and of failed scripts still replays and compares."""

from dataclasses import replace
from pathlib import Path

import pytest

from agentloop.testing import MismatchError, ScriptedModel, cassette, compare, replay_async
from tests.formats import scripts

SAMPLES = Path(__file__).with_name("format_1_scripts")
SESSION = SAMPLES / "session.jsonl"


async def test_failed_scripts_replay_though_their_tracebacks_are_worded_otherwise():
    assert (await replay_async(scripts.agent_of(), SESSION)).output == "Booked."
    with cassette(SAMPLES / "cassette.yaml"):
        assert (await scripts.agent_of().run("Book.")).output == "Booked."


@pytest.mark.parametrize("was", ["KeyError", "SyntaxError"])
async def test_a_script_that_failed_with_another_exception_differs(tmp_path, was):
    changed = tmp_path / "changed.jsonl"
    changed.write_text(SESSION.read_text("utf-8").replace(was, "TypeError"), "utf-8")
    with pytest.raises(MismatchError, match="the script gives another result"):
        await replay_async(scripts.agent_of(), changed)


async def test_a_comparison_knows_the_tools_of_a_toolset():
    report = await compare(scripts.agent_of(), [SESSION], model=ScriptedModel(scripts.STEPS))
    assert [(case.verdict, case.reasons) for case in report.cases] == [("same", ())]


async def test_turning_tool_search_off_is_no_change_from_a_version_that_had_none():
    agent = replace(scripts.agent_of(), tool_search=False)
    assert (await replay_async(agent, SESSION)).output == "Booked."
    with pytest.raises(MismatchError, match="tool_search"):
        await replay_async(replace(agent, tool_search=True), SESSION)
