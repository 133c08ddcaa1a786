import os
import re
from contextlib import contextmanager

from agentloop.demo import script
from agentloop.testing import call


def bars(output):
    """The columns that each row's bar covers, by the row's label."""
    rows = re.finditer(r"^ *(\w+) +·*(█+)", output, re.MULTILINE)
    return {row[1]: range(row.start(2) - row.start(), row.end(2) - row.start()) for row in rows}


def test_with_no_key_or_terminal_it_runs_on_each_wire_and_keeps_the_users_keys(cli, monkeypatch):
    real, providers = script.scripted_provider, []

    @contextmanager
    def watched():
        with real() as fake:
            providers.append(fake)
            yield fake

    monkeypatch.setattr(script, "scripted_provider", watched)
    for name in ("OPENAI_API_KEY", "OPENAI_ORG_ID", "ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"):
        monkeypatch.setenv(name, "real-secret")
    monkeypatch.setenv("ANTHROPIC_CUSTOM_HEADERS", "x-team: real-secret")
    monkeypatch.setenv("http_proxy", "http://127.0.0.1:9")
    monkeypatch.setenv("AGENTLOOP_MODE", "react")
    result = cli("demo")

    assert result.exit_code == 0
    for said in ("The model is scripted", "so the demo approves it", "filed ticket 501"):
        assert said in " ".join(result.stdout.split())
    assert result.stdout.count("the same answer") == 2
    [fake] = providers
    wires = [each.wire for each in fake.requests]
    played = ["openai"] * 4 + ["openai-chat"] * 4 + ["anthropic"] * 4
    assert wires == played + ["anthropic"] * 4 + ["openai-chat"] * 4  # a replay asks no model
    assert not fake.refusals
    assert "real-secret" not in str([dict(each.headers) for each in fake.requests])
    assert os.environ["OPENAI_API_KEY"] == "real-secret" and not os.path.exists("state")

    shown = " ".join(result.stdout.split())
    assert "4 steps and 5 calls match" in shown and "it no longer needs approval" in shown
    assert "The same script same" in shown
    assert re.search("with a typo different .*ORD-1041", shown)

    drawn = bars(result.stdout)
    assert drawn["get_order"].start <= drawn["get_shipment"].start <= drawn["create_ticket"].start


def test_on_a_terminal_it_asks_once_and_a_no_files_no_ticket(terminal):
    screen = terminal("demo")
    screen.expect('"summary"')
    screen.expect("Run it?")
    screen.type("n\n")
    screen.expect("I filed no ticket")

    assert screen.exit_code() == 0
    assert screen.output.count(b"Run it?") == 1 and screen.output.count(b"the same answer") == 2
    assert re.search(rb"The same script +\S*same", screen.output)


def test_ctrl_d_at_the_question_is_a_no(serve, terminal):
    fake = serve([call("create_ticket", order_id="ORD-1042", summary="Late."), "No ticket."])
    screen = terminal("demo", "--model", "openai-chat:test")
    screen.expect("Run it?")
    screen.type("\x04")

    assert screen.exit_code() == 0 and "denied" in fake.requests[1].results[0]


def test_with_a_model_it_takes_the_users_own_question(serve, cli):
    fake = serve([call("get_payment", order_id="ORD-1043"), "Your card was declined."])
    result = cli("demo", "--model", "openai-chat:test", "What about ORD-1043?")

    assert fake.requests[0].last_user == "What about ORD-1043?"
    assert "declined" in fake.requests[1].results[0]
    assert "Your card was declined." in result.stdout and "scripted" not in result.stdout
    assert "get_payment" in bars(result.stdout)


def test_a_question_needs_a_model(cli):
    result = cli("demo", "Where is my lamp?")
    assert result.exit_code == 2 and "--model" in result.stderr
