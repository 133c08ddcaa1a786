"""Regression tests for an agent. They need no key and no network.

pytest                     replays
pytest --record-cassettes  asks the model at OPENAI_BASE_URL, and replaces the cassette

Change a word of the instructions in support.py to see the tests fail with a diff. The cassette and
the session hold real replies of SmolLM2-1.7B-Instruct on a local llama.cpp server.
"""

from pathlib import Path

import pytest
from support import SHIPMENTS, agent

from agentloop.testing import MismatchError, cassette, replay

HERE = Path(__file__).parent
QUESTION = "Get the shipment status of order A17."


@pytest.mark.cassette
def test_a_late_order_is_looked_up():
    result = agent.run_sync(QUESTION)
    assert result.messages[1].tool_calls[0].arguments == {"order_id": "A17"}
    assert "delayed" in result.output


def test_another_tool_result_fails_with_a_diff(monkeypatch):
    monkeypatch.setitem(SHIPMENTS, "A17", "lost")
    recording = HERE / "cassettes" / "test_support" / "test_a_late_order_is_looked_up.yaml"
    with pytest.raises(MismatchError, match=r"- delayed\n +\+ lost"), cassette(recording):
        agent.run_sync(QUESTION)


def test_an_exported_session_still_holds():
    """The file comes from `agentloop sessions export`."""
    assert replay(agent, HERE / "session.jsonl", live=True).live_calls == 1
