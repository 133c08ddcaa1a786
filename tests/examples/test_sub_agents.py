import runpy
from pathlib import Path

from agentloop.testing import call


def test_the_cashiers_refund_is_approved_through_the_parent(serve, monkeypatch, capsys):
    serve(
        [
            call("researcher", prompt="Broken goods?"),
            call("read_policy"),
            "Refunded in full.",
            call("cashier", prompt="Refund ORD-1042."),
            call("refund", order_id="ORD-1042"),
            "Done.",
            "You are refunded.",
        ]
    )
    monkeypatch.setenv("AGENTLOOP_MODEL", "anthropic:test")
    asked = []
    monkeypatch.setattr("builtins.input", lambda question: asked.append(question) or "y")
    runpy.run_path(str(Path(__file__).parents[2] / "examples/sub_agents.py"), run_name="__main__")
    assert asked == ["Allow refund({'order_id': 'ORD-1042'})? [y/N] "]
    lines = capsys.readouterr().out.splitlines()
    assert "researcher calls 'read_policy'" in lines
    assert lines[-2:] == ["cashier calls 'refund'", "You are refunded."]
