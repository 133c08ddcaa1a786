"""Saved histories still replay. If one does not, the change would break runs in flight.

Guard such a change with `workflow.patched`, and keep the old histories. Each release has its own,
from freeze_histories.py. 0.1.0's are session.json, and those from write_histories.py.
"""

from contextlib import nullcontext

import pytest
import temporalio.client
from temporalio.worker import Replayer
from temporalio.workflow import NondeterminismError

from agentloop.core import scheduler
from agentloop.core.state import State
from agentloop.temporal import continuation, keys
from agentloop.temporal.session import Session
from tests.temporal.freeze_histories import FOLDER, short_histories


async def replay(path):
    history = temporalio.client.WorkflowHistory.from_json("saved", path.read_text())
    with nullcontext() if path.stem.startswith(("0.1.0", "session")) else short_histories():
        await Replayer(workflows=[Session, keys.KeyQueue], build_id="any").replay_workflow(history)


@pytest.mark.parametrize("path", sorted(FOLDER.glob("*.json")), ids=lambda path: path.stem)
async def test_a_saved_history_replays(path):
    await replay(path)


@pytest.mark.parametrize(
    ("name", "status", "agent", "pending"),
    [
        ("0.1.0-seed-35", "paused", "", ["call_27"]),
        ("0.1.0-seed-41", "paused", "", ["call_5_2", "call_5_6"]),
        ("0.2.0-approval", "paused", "", ["call_2_1"]),
        ("0.2.0-handoff-continued", "done", "billing", []),
        ("0.2.0-fork", "done", "billing", []),
    ],
)
async def test_a_new_worker_finds_a_session_as_an_old_one_left_it(
    monkeypatch, name, status, agent, pending
):
    states, apply = [], State.apply
    monkeypatch.setattr(State, "apply", lambda s, entry: (states.append(s), apply(s, entry)))
    await replay(FOLDER / f"{name}.json")
    assert (states[-1].status, states[-1].handoff) == (status, agent)
    assert [each.call.id for _, each in states[-1].pending()] == pending


def test_workflows_continue_as_new_where_released_ones_did():
    """The samples were written with lower limits, so their replay would not notice a change."""
    sessions = continuation.AFTER_BYTES, continuation.AFTER_EVENTS, continuation.AFTER_UPDATES
    assert sessions == (8_000_000, 10_000, 200)
    assert (keys._REPORTS_A_HISTORY, keys._CLAIMS_A_REPORT) == (200, 200)


async def test_a_change_of_ordering_is_caught(monkeypatch):
    monkeypatch.setattr(scheduler, "conflict", lambda first, second: False)
    with pytest.raises(NondeterminismError):
        await replay(FOLDER / "session.json")
