"""Saved histories still replay. If one does not, the change would break runs in flight.

Guard such a change with `workflow.patched`, and keep the old histories. To add one:
`python -m tests.temporal.test_replay NAME`, with `temporal` on PATH. Those named for a release
were written by that release, with write_histories.py.
"""

import asyncio
import sys
import threading
from pathlib import Path

import pytest
import temporalio.client
from temporalio.worker import Replayer
from temporalio.workflow import NondeterminismError

from agentloop import Agent, QuotaError, tool
from agentloop.code import code_tool
from agentloop.core import scheduler
from agentloop.core.state import State
from agentloop.temporal import Client, worker
from agentloop.temporal.session import Session
from agentloop.testing import HttpError, ScriptedModel, call
from tests.temporal.server import dev_server
from tests.temporal.write_histories import save

FOLDER = Path(__file__).parent / "histories"


async def replay(path):
    history = temporalio.client.WorkflowHistory.from_json("saved", path.read_text())
    await Replayer(workflows=[Session]).replay_workflow(history)


@pytest.mark.parametrize("path", sorted(FOLDER.glob("*.json")), ids=lambda path: path.stem)
async def test_a_saved_history_replays(path):
    await replay(path)


@pytest.mark.parametrize(("seed", "pending"), [(35, ["call_27"]), (41, ["call_5_2", "call_5_6"])])
async def test_a_new_worker_finds_the_pause_that_an_old_one_left(monkeypatch, seed, pending):
    states, apply = [], State.apply
    monkeypatch.setattr(State, "apply", lambda s, entry: (states.append(s), apply(s, entry)))
    await replay(FOLDER / f"0.1.0-seed-{seed}.json")
    assert states[-1].status == "paused"
    assert [each.call.id for _, each in states[-1].pending()] == pending


async def test_a_change_of_ordering_is_caught(monkeypatch):
    monkeypatch.setattr(scheduler, "conflict", lambda first, second: False)
    with pytest.raises(NondeterminismError):
        await replay(FOLDER / "session.json")


async def record(address):
    """Overlap, order, a pause, an error, a write that outlives its timeout, and a cancel.

    Then a hand-off, a script that pauses inside a sub-agent, and a message.
    """
    gate = threading.Event()
    tools = [
        tool(lambda: "seen", name="look", read_only=True),
        tool(lambda: "paid", name="pay", approval=True),
        tool(lambda: gate.wait(), name="hang", timeout=0.05),
        tool(lambda: "seen", name="hasty", read_only=True, timeout=0.1),
    ]
    turn = [call("look"), call("look"), call("pay"), call("look")]
    script = [turn, HttpError(402), call("hang"), call("hasty"), "Done.", call("look")]
    code = "import asyncio\nawait asyncio.gather(look(), look())\nawait clerk('Pay.')"
    clerk = Agent(name="clerk", tools=tools[:2]).as_tool()
    tools.append(Agent(name="coder", tools=[code_tool([tools[0], clerk])]).as_handoff())
    later = [call("transfer_to_coder"), call("run_code", code=code), call("pay"), "No.", "Done."]
    model = ScriptedModel(
        lambda r: (later if any(m.text in ("Third.", "Pay.") for m in r.messages) else script).pop(
            0
        )
    )
    agent = Agent(model, tools=tools, name="saved", budget={"seconds": 60})
    temporal = await temporalio.client.Client.connect(address, identity="test")
    client = Client(temporal, agent)
    async with worker(temporal, agent):
        paused = await client.run("First.", session="saved")
        with pytest.raises(QuotaError):
            await client.resume(paused, {paused.pending[0].id: True})
        await client.resume("saved")
        async with client.stream("Second.", session="saved") as stream:
            await anext(aiter(stream))
        gate.set()
        paused = await client.run("Third.", session="saved")
        await client.send("saved", "Stop.")
        await client.resume(paused, {paused.pending[0].id: True})
        await client.close("saved")
        with pytest.raises(temporalio.client.WorkflowFailureError):
            await temporal.get_workflow_handle("saved").result()
    return await temporal.get_workflow_handle("saved").fetch_history()


if __name__ == "__main__":
    with dev_server("temporal") as server:
        save(asyncio.run(record(server)), FOLDER / f"{sys.argv[1]}.json")
