"""A session outlives ordinary changes to its agent."""

import json
import sys
from dataclasses import replace
from types import SimpleNamespace

import pytest
from click.testing import CliRunner

from agentloop import Agent, ConfigError, MemoryStore, tool
from agentloop.cli import main
from agentloop.testing import MismatchError, ScriptedModel, call, replay
from agentloop.tools.threads import run_blocking

stock = tool(lambda: 2, name="stock", read_only=True)
unused = tool(lambda: 3, name="unused")
order = tool(lambda: "Ordered.", name="order", approval=True)
CHANGES = {
    "instructions": {"instructions": "Be kind."},
    "tools": {"tools": [stock, order, unused]},
    "settings": {"settings": {"temperature": 0.5}, "parallel_tool_calls": False},
    "model": {"model": "groq:other"},
}


def exported(agent, path):
    path.write_text("".join(f"{line}\n" for line in run_blocking(agent.store.read("s"))))
    return path


@pytest.fixture
def agent(monkeypatch):
    monkeypatch.delenv("AGENTLOOP_MODEL", raising=False)
    agent = Agent(tools=[stock, order], instructions="Be brief.", store=MemoryStore())
    model = ScriptedModel([call("stock"), "Two.", call("order"), "Done."])
    agent.run_sync("Stock?", session="s", model=model)
    paused = agent.run_sync("Order", session="s", model=model)
    agent.resume_sync("s", {paused.pending[0].id: True}, model=model)
    return agent


@pytest.fixture
def command(monkeypatch):
    def run(agent, *arguments):
        monkeypatch.setitem(sys.modules, "changed_app", SimpleNamespace(agent=agent))
        done = CliRunner().invoke(main, ["replay", "changed_app:agent", *map(str, arguments)])
        return done.exit_code, done.output

    return run


@pytest.mark.parametrize("kind", CHANGES)
def test_only_the_named_difference_is_ignored(agent, kind):
    changed = replace(agent, **CHANGES[kind])
    assert replay(changed, "s", ignore={kind}).output == "Done."
    with pytest.raises(MismatchError):
        replay(changed, "s", ignore=CHANGES.keys() - {kind})


def test_ignoring_tools_still_notices_what_happens_to_a_call(agent):
    for tools in ([order], [stock, tool(order, approval=False)]):
        with pytest.raises(MismatchError):
            replay(replace(agent, tools=tools), "s", ignore="tools")
    with pytest.raises(ConfigError, match="ignore takes instructions, tools"):
        replay(agent, "s", ignore="tool")


def test_a_first_tool_brings_built_in_ones_that_change_nothing(agent):
    bare = Agent(store=MemoryStore())
    bare.run_sync("Hi", session="s", model=ScriptedModel(["Hello."]))
    assert replay(replace(bare, tools=[unused]), "s", ignore="tools").output == "Hello."


def test_another_model_is_not_passed_as_if_it_had_been_tried(agent, command, tmp_path, monkeypatch):
    file = exported(agent, tmp_path / "s.jsonl")
    monkeypatch.setenv("AGENTLOOP_MODEL", "groq:other")
    for flags in ([], ["--accept"]):
        code, said = command(agent, file, *flags)
        assert code == 1 and "+ groq:other" in said and "agentloop compare" in said
    code, said = command(agent, file, "--ignore", "model")
    assert code == 0 and "asks no model" in said


def test_accept_rewrites_the_set_up_and_nothing_else(agent, command, tmp_path):
    file = exported(agent, tmp_path / "s.jsonl")
    file.write_bytes(b"\xef\xbb\xbf" + file.read_bytes().replace(b"}\n", b',"note":1}\r\n\r\n'))
    file.chmod(0o640)
    before = file.read_bytes()
    changed = replace(agent, **CHANGES["instructions"], **CHANGES["tools"], **CHANGES["settings"])
    assert "now expects" in command(changed, file, "--accept")[1]
    assert "already expects" in command(changed, file, "--accept")[1]
    assert command(changed, file)[0] == 0 and command(agent, file)[0] == 1
    for old, new in zip(before.split(b"\r\n"), file.read_bytes().split(b"\r\n"), strict=True):
        blank = {"instructions": "", "setup": None}
        assert old == new or json.loads(old) | blank == json.loads(new) | blank
    assert file.stat().st_mode & 0o777 == 0o640 and list(tmp_path.iterdir()) == [file]


def test_accept_writes_nothing_if_the_agent_acts_otherwise(agent, command, tmp_path):
    before = (file := exported(agent, tmp_path / "s.jsonl")).read_bytes()
    code, said = command(
        replace(agent, tools=[stock, tool(order, approval=False)]), file, "--accept"
    )
    assert code == 1 and "no longer needs approval" in said and file.read_bytes() == before
    assert command(agent, "s", "--accept")[0] == 2


def test_accept_reaches_sub_agents(command, tmp_path):
    def team(instructions):
        model = ScriptedModel([call("stock"), "Two."])
        clerk = Agent(model, name="clerk", tools=[stock], instructions=instructions)
        return Agent(tools=[clerk.as_tool(description="Counts.")], store=MemoryStore())

    agent = team("Count.")
    agent.run_sync("Hi", session="s", model=ScriptedModel([call("clerk", prompt="Go"), "Two."]))
    file = exported(agent, tmp_path / "s.jsonl")
    codes = [command(team("Count twice."), file, *flags)[0] for flags in ([], ["--accept"], [])]
    assert codes == [1, 0, 0]


def test_accept_does_not_bring_redacted_text_back(agent, command, tmp_path):
    file = exported(agent, tmp_path / "s.jsonl")
    file.write_text(before := file.read_text().replace("Be brief.", "Be <redacted-1>."))
    assert command(agent, file, "--mask", r"\d")[0] == 0
    assert (
        "was redacted" in command(replace(agent, instructions="Stay brief."), file, "--accept")[1]
    )
    assert file.read_text() == before
