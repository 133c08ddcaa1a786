import io
import runpy
import sys
from pathlib import Path

import pytest

from agentloop.testing import call

pytestmark = pytest.mark.warm


def test_the_example_books_a_berth_once_it_is_approved(serve, monkeypatch, capsys):
    booking = call("book", berth="A2", boat="Petrel")
    fake = serve([call("free_berths"), booking, call("free_berths"), "Booked."])
    monkeypatch.setenv("AGENTLOOP_MODEL", "openai-chat:test")
    monkeypatch.setattr(sys, "argv", ["mcp_tools.py"])
    monkeypatch.setattr(sys, "stdin", io.StringIO("y\n"))
    runpy.run_path(str(Path(__file__).parents[2] / "examples/mcp_tools.py"), run_name="__main__")
    assert fake.requests[-1].results == ['["A2","B1"]', "Petrel has A2.", '["B1"]']
    printed = capsys.readouterr().out
    assert printed.startswith("Allow book") and printed.endswith("Booked.\n")
