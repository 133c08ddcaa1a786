"""Questions, edits, steering and limits, on the command line."""

import json
import os
import re
import shlex
import sys
import threading
from pathlib import Path

import pytest

from agentloop.testing import Call, Reply, call

ASK = Call("ask", '{"question": "Which order?"}', id="q")
REFUND = Call("refund", '{"order": "A1"}', id="c1")


def refunds():
    return Path("refunds.txt").read_text().split() if Path("refunds.txt").exists() else []


def test_resume_answers_and_edits_and_a_bad_edit_leaves_the_pause(serve, cli):
    fake = serve([[ASK, REFUND], "Done."])
    paused = json.loads(cli("run", "app:desk", "Hi", "--session", "s", "--json").stdout)
    assert [each["kind"] for each in paused["pending"]] == ["external", "approval"]
    assert paused["resume"].endswith("--answer q VALUE --approve c1")

    for bad, code in (("[1]", 2), ("{", 2), ('{"order": null}', 1), ('{"oder": "B2"}', 1)):
        assert cli("resume", "app:desk", "s", "--edit", "c1", bad).exit_code == code
    decisions = ["--answer", "q", "The blue one.", "--edit", "c1", '{"order": "B2"}']
    assert cli("resume", "app:desk", "s", *decisions).stdout == "Done.\n"
    assert (fake.requests[1].results[0], refunds()) == ("The blue one.", ["B2"])


@pytest.mark.parametrize("agent", ["app:hasty", "app:thrifty"])
def test_the_advice_at_a_limit_works(serve, cli, agent):
    serve([call("echo", text="1"), "Done."])
    stopped = json.loads(cli("run", agent, "Hi", "--json").stdout)
    assert stopped["error"]["type"] in ("MaxStepsError", "BudgetError")
    assert cli(*shlex.split(stopped["resume"])[1:]).stdout == "Done.\n"


def test_chat_asks_edits_and_approves_for_good(serve, cli):
    later = [call("refund", order=order) for order in ("C3", "D4")]
    fake = serve([ASK, REFUND, *later, "Done."])
    typed = ["Hi", "", "A1", "e", "nonsense", "e", '{"order": "B2"}', "a"]
    result = cli("chat", "app:desk", input="\n".join(typed) + "\n")
    assert "Which order?" in result.stderr and "Not changed" in result.stderr
    assert (result.stdout, fake.requests[1].results) == ("Done.\n", ["A1"])
    assert refunds() == ["B2", "C3", "D4"]


@pytest.mark.parametrize("paste", ["\x1b[200~one\rtwo\x1b[201~\r", "one\rtwo\r"])
def test_a_paste_is_one_prompt_and_the_history_has_it(serve, terminal, paste):
    fake = serve(["First.", "Second."])
    screen = terminal("chat", "app:desk")
    screen.at_prompt(paste)
    screen.expect("First.\r\n")
    screen.at_prompt("\x1b[A")
    screen.expect("two")
    screen.type("!\r")
    screen.expect("Second.\r\n")
    said = [m["content"] for m in fake.requests[1].body["messages"] if m["role"] == "user"]
    assert said == ["one\ntwo", "one\ntwo!"]


def test_typing_while_it_works_steers_it(serve, terminal):
    typed = threading.Event()
    fake = serve([Reply("Refunding", [REFUND], hold=typed), "Stopped."])
    screen = terminal("chat", "app:desk")
    screen.at_prompt("Refund A1\r")
    screen.expect("Refunding")
    screen.type("No, wait\r")
    screen.expect("\x1b[1m> No, wait")
    typed.set()
    screen.expect("Stopped.\r\n")
    assert (fake.requests[1].body["messages"][-1]["content"], refunds()) == ("No, wait", [])


def test_ctrl_c_names_the_writes_whose_outcome_is_unknown(serve, terminal):
    serve([[call("echo", text="x"), call("ship")]])
    screen = terminal("chat", "app:desk")
    screen.at_prompt("Ship it\r")
    screen.expect("ship")
    screen.type("\x03")
    screen.expect("has an unknown outcome")
    screen.at_prompt("\x04")
    assert screen.exit_code() == 0 and screen.output.count(b"unknown outcome") == 1


def test_the_end_of_a_message_is_not_taken_for_an_approval(serve, terminal):
    typed = threading.Event()
    fake = serve([Reply("Refunding", [REFUND], hold=typed), "Stopped."])
    screen = terminal("chat", "app:desk")
    screen.at_prompt("Refund A1\r")
    screen.expect("Refunding")
    screen.type("Not toda")
    screen.expect("toda")
    typed.set()
    screen.expect("needs approval")
    screen.at_prompt("y\r")
    screen.expect("Stopped.\r\n")
    assert (fake.requests[1].body["messages"][-1]["content"], refunds()) == ("Not today", [])


def test_a_long_paste_that_is_not_marked_is_one_prompt_or_one_answer(serve, terminal):
    fake = serve([ASK, "Done."])
    lines = [f"{number:07}" for number in range(300)]  # each read of 1,024 bytes ends a line
    screen = terminal("chat", "app:desk")
    screen.at_prompt("\r".join(lines) + "\r")
    screen.expect("Answer:")
    screen.type("one\rtwo\r")
    screen.expect("Done.\r\n")
    assert fake.requests[0].body["messages"][-1]["content"] == "\n".join(lines)
    assert fake.requests[1].results == ["one\ntwo"]


@pytest.mark.parametrize("pending", [ASK, REFUND])
def test_exit_at_a_pause_is_neither_an_answer_nor_a_reason(serve, cli, pending):
    fake = serve([pending, "Done."])
    assert cli("chat", "app:desk", input="Hi\n/exit\n").exit_code == 3
    assert len(fake.requests) == 1


def test_a_tool_in_a_chat_has_a_real_standard_output(serve, terminal):
    fake = serve([call("build"), "Done."])
    screen = terminal("chat", "app:builder")
    screen.at_prompt("Build\r")
    screen.expect("Done.\r\n")
    assert fake.requests[1].results == ["Built."]
    assert b"from a program" in screen.output and b"as bytes" in screen.output


def test_ctrl_c_twice_leaves_a_tool_that_blocks_its_loop_and_keeps_the_session(
    serve, cli, terminal
):
    fake = serve([call("block"), "Done."])
    screen = terminal("chat", "app:blocker")
    screen.at_prompt("Go\r")
    screen.expect("Blocking")
    screen.type("\x03")
    screen.expect("Ctrl-C again")
    screen.type("\x03")
    screen.expect("Interrupted")

    assert b"has an unknown outcome" in screen.output
    command = re.search(r"agentloop (resume app:blocker [\w-]+)", screen.output.decode())[1]
    assert cli(*command.split()).stdout == "Done.\n"
    assert "unknown" in fake.requests[1].results[0]


def test_an_mcp_server_keeps_its_state_from_one_prompt_of_a_chat_to_the_next(serve, cli):
    shop = Path(__file__).parents[1] / "mcp/shop.py"
    Path("shopper.py").write_text(
        "from agentloop import Agent, mcp\n"
        f"agent = Agent(tools=[mcp.stdio({sys.executable!r}, {str(shop)!r}, include='pid')])"
    )
    fake = serve([call("pid"), "One.", call("pid"), "Two."])
    cli("chat", "shopper.py:agent", input="One\nTwo\n")
    [first], [second] = fake.requests[1].results, fake.requests[3].results[-1:]
    assert first == second
    with pytest.raises(ProcessLookupError):
        os.kill(int(first), 0)


def test_a_file_is_shown_for_approval_line_by_line_and_no_line_passes_for_an_argument(serve, cli):
    serve([call("refund", order='one\n"path": "C:\\new"\n')])
    shown = cli("run", "app:desk", "Hi").stderr
    assert '  "order": "one\\n\n    | \\"path\\": \\"C:\\\\new\\"\\n"\n}' in shown
