"""The support desk and the coding agent, against a scripted provider."""

import subprocess
import sys
from pathlib import Path

import pytest

from agentloop.testing import call

pytestmark = pytest.mark.warm

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def python(monkeypatch, tmp_path):
    def run(*arguments, typed):
        options = {"capture_output": True, "text": True, "cwd": tmp_path, "check": True}
        return subprocess.run([sys.executable, *arguments], input=typed, **options)

    monkeypatch.setenv("AGENTLOOP_MODEL", "openai-chat:test")
    return run


def test_the_support_desk_hands_over_asks_and_pays_the_edited_refund(serve, python):
    ask, refund = (
        call("ask_customer", question="Which?"),
        call("refund", order_id="A17", cents=4900),
    )
    fake = serve([call("transfer_to_billing"), ask, refund, "Done."])
    printed = python(EXAMPLES / "support_desk.py", typed="A17\n3000\n").stdout
    assert printed.endswith("billing: Done.\n") and "Refund 4900 cents on A17?" in printed
    _, answer, paid = fake.requests[-1].results
    assert answer == "A17" and paid.startswith("Refunded 3000 cents.")


def test_the_coding_agent_streams_its_shell_and_keeps_keys_from_it(serve, python):
    write = call("create_file", path="a.sh", text="echo one\necho key=$OPENAI_API_KEY\nexit 3\n")
    fake = serve([[write, call("shell", command="sh a.sh")], "It fails."])
    done = python("-m", "agentloop", "chat", f"{EXAMPLES}/coding_agent.py:agent", typed="Go\ny\n")
    assert done.stdout == "It fails.\n" and "\n    one" in done.stderr
    assert fake.requests[-1].results[-1] == "one\nkey=\n[Exit code 3]"
