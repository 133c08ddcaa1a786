import pytest

from agentloop import Agent, MemoryStore, events, tool
from agentloop.data import transcript
from agentloop.messages import AssistantMessage, ToolCall, ToolResult
from agentloop.stores.sessions import read_log
from agentloop.testing import ScriptedModel, call


@tool(approval=True)
def refund() -> str:
    return "refunded"


@pytest.fixture
async def entries():
    """A sub-agent pauses for approval and is resumed. Then a second prompt is answered."""
    clerk = Agent(ScriptedModel([call("refund"), "Refunded."]), name="clerk", tools=[refund])
    model = ScriptedModel([call("clerk", prompt="Refund it."), "Done.", "You are welcome."])
    agent = Agent(model, tools=[clerk.as_tool(description="Refunds")], store=MemoryStore())
    paused = await agent.run("Refund it.", session="s")
    await agent.resume("s", {paused.pending[0].id: True})
    await agent.run("Thanks.", session="s")
    return (await read_log(agent.store, "s")).entries


def kinds(found):
    return [entry.type for _, entry in found.history]


def test_a_call_holds_its_whole_life_across_a_pause_in_a_subagent(entries):
    first, _ = transcript.read(entries)
    before, after = first.parts
    assert (before.end.status, after.end.status) == ("paused", "done")
    [outer] = before.steps[0].calls
    assert kinds(outer) == ["replied", "tool_started", "tool_started", "tool_finished"]
    assert kinds(outer.during(after)) == ["tool_started", "tool_finished"]
    [run] = outer.runs
    assert run.parts == [before.subagents[outer.path], after.subagents[outer.path]]
    [inner] = outer.calls.values()
    assert kinds(inner) == ["replied", "approval_asked", "decided", "tool_started", "tool_finished"]
    assert inner.last(events.ToolFinished).result.text == "refunded"
    assert len(inner.decision_waits) == 1


def test_entries_may_begin_at_a_later_run_or_be_only_a_subagents(entries):
    [later] = transcript.read(entries[-3:])
    assert [step.entry.message.text for step in later.parts[0].steps] == ["You are welcome."]
    [inner] = transcript.read(entry for entry in entries if entry.parent)
    assert [part.end.status for part in inner.parts] == ["paused", "done"]


@pytest.mark.parametrize("between", [[], [events.RunStarted("second")]], ids=["step", "run"])
def test_an_id_that_is_used_again_names_another_call(between):
    def script(name):
        outer, inner = ToolCall("1", "script"), ToolCall("1", name)
        return [
            events.Replied(AssistantMessage((outer,))),
            events.ToolStarted(outer),
            events.ToolStarted(inner, parent=("1",)),
            events.ToolFinished(ToolResult("1", name), parent=("1",)),
        ]

    runs = transcript.read([events.RunStarted("first"), *script("a"), *between, *script("b")])
    calls = [found for run in runs for found in run.parts[0].calls]
    assert [(found.path, found.proposed.name, len(found.history)) for found in calls] == [
        (("1",), "script", 2),
        (("1", "1"), "a", 2),
        (("1",), "script", 2),
        (("1", "1"), "b", 2),
    ]
