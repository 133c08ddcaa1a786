"""`run`, `resume` and `chat`."""

import json
import os
import re
import shlex
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from agentloop import SqliteStore
from agentloop.testing import Call, CutStream, HttpError, Reply, Stall, call
from agentloop.tools.threads import run_blocking

REFUND = Call("refund", '{"order": "A1"}', id="c1")
NASTY = "\x1b]0;title\x07\x1b[2J\x9b2J\u202e[bold]x[/nothing] :smile:"


def active(text):
    """What a terminal would obey in `NASTY`."""
    return re.findall("\x1b\\]0|\x07|\x1b\\[2J|\x9b|\u202e", text)


def test_standard_output_holds_the_answer_and_nothing_else(serve, cli):
    serve([Reply("Let me look.", [call("echo", text="found it")]), "All done."])
    result = cli("run", "app:agent", "Hi")

    assert (result.exit_code, result.stdout) == (0, "All done.\n")
    for progress in ("Let me look.", 'echo {"text": "found it"}', "a tool's own print"):
        assert progress in result.stderr


def test_thoughts_are_shown_beside_the_answer_and_stay_text(serve, cli):
    serve([f"Thought: It is easy. {NASTY}\nFinal Answer: 42"])
    result = cli("run", "app:agent", "Hi", "--mode", "react")

    assert result.stdout == "42\n"
    assert "Thought: It is easy." in result.stderr and not active(result.stderr)


def test_a_reply_that_broke_off_is_void(serve, cli):
    serve([CutStream("The wrong half"), "The whole answer."])
    result = cli("run", "app:agent", "Hi")

    assert result.stdout == "The whole answer.\n"
    assert "partial reply is void" in result.stderr and "wrong half" not in result.stderr


@pytest.mark.parametrize("dash", [[], ["-"]])
def test_the_prompt_may_come_from_a_windows_file_on_standard_input(serve, cli, dash):
    fake = serve(["OK"])
    cli("run", "app:agent", *dash, input="\ufeff保温杯\r\nprice?\r\n".encode())
    assert fake.requests[0].last_user == "保温杯\nprice?"


@pytest.mark.parametrize(
    ("arguments", "given", "said"),
    [
        (["run", "app:agent"], "Hi".encode("utf-16"), "not UTF-8"),
        (["run", "app:agent"], b"", "prompt is empty"),
        (["run", "app", "Hi"], b"", "MODULE:AGENT"),
        (["run", "nowhere:agent", "Hi"], b"", "no module 'nowhere'"),
        (["run", "app.py:agnet", "Hi"], b"", "Its agents are: clerk, agent"),
        (["run", "app:agent", "Hi", "--deps", "app:shp"], b"", "nothing named 'shp'"),
        (["run", "app:agent", "Hi", "--model", "gpt"], b"", "no known provider"),
        (["run", "app:agent", "Hi", "--session", ""], b"", "printable"),
        (["chat", "app:agent", "--session", "a\tb"], b"", "printable"),
        (["run", "app:agent", "Hi", "--session", "s.jsonl"], b"", "for a file"),
        (["run", "app:agent", "Hi", "--temporal", "127.0.0.1:9", "--mode", "react"], b"", "worker"),
        (["resume", "app:agent", "s", "--approve", "c", "--deny", "c"], b"", "both"),
        (["resume", "app:agent", "s", "--reason", "no"], b"", "--deny"),
    ],
)
def test_bad_input_gets_a_sentence_and_exit_code_2(cli, arguments, given, said):
    result = cli(*arguments, input=given)
    assert result.exit_code == 2 and said in result.stderr and "Traceback" not in result.stderr


def test_a_session_goes_on_under_another_model_and_mode(serve, cli):
    fake = serve(["One.", "Final Answer: Two."])
    cli("run", "app:agent", "First", "--session", "s")
    options = ["--model", "openai:other", "--mode", "react"]

    assert cli("run", "app:agent", "Second", "--session", "s", *options).stdout == "Two.\n"
    second = fake.requests[1]
    assert (second.wire, second.turns, "tools" in second.body) == ("openai", 1, False)


def test_json_gives_one_object_however_the_run_ends(serve, cli):
    serve(['{"late": true}', REFUND, HttpError(401, "Bad key")])
    done, paused, failed = (
        cli("run", target, "Hi", "--json") for target in ("app:typed", "app:agent", "app:agent")
    )

    assert [each.exit_code for each in (done, paused, failed)] == [0, 3, 1]
    done, paused, failed = (json.loads(each.stdout) for each in (done, paused, failed))
    assert (done["status"], done["output"]) == ("done", {"late": True})
    assert done["usage"]["input_tokens"] > 0 and done["usage"]["cost"] is None
    asked = {"id": "c1", "name": "refund", "arguments": {"order": "A1"}, "repeat": False}
    assert paused["pending"] == [asked | {"kind": "approval", "question": None}]
    assert done.keys() == paused.keys() == failed.keys()
    assert shlex.split(paused["resume"])[3:] == [paused["session"], "--approve", "c1"]
    assert (failed["status"], failed["error"]["type"]) == ("failed", "AuthError")


@pytest.mark.warm
def test_the_printed_command_resumes_a_pause_in_a_shell_and_only_once(serve, cli, monkeypatch):
    serve([Call("refund", '{"order": "A1"}', id="-c'1 $(touch ran)\x1b"), "Done."])
    monkeypatch.delenv("AGENTLOOP_MODEL")
    options = ["--session", "-my $session", "--store", "my store.db", "--model", "openai-chat:x"]
    paused = cli("run", "app.py:agent", "Refund A1", *options)
    assert (paused.exit_code, paused.stdout, Path("refunds.txt").exists()) == (3, "", False)

    command = paused.stderr.split("To approve:\n")[1].splitlines()[0]
    script = f'agentloop() {{ {shlex.quote(sys.executable)} -m agentloop "$@"; }}; {command}'
    first, second = (subprocess.run(["bash", "-c", script], capture_output=True) for _ in "12")
    assert (first.returncode, first.stdout) == (0, b"Done.\n")
    assert second.returncode == 1 and b"The pause is over" in second.stderr
    assert Path("refunds.txt").read_text() == "A1\n" and not Path("ran").exists()


@pytest.mark.parametrize("module", ["app", "app.py"])
def test_deps_reach_the_tools_and_the_command_that_resumes(serve, cli, module):
    fake = serve([call("greet"), "Done."])
    paused = cli("run", f"{module}:greeter", "Hi", "--deps", f"{module}:shop", "--json")
    resume = shlex.split(json.loads(paused.stdout)["resume"])[1:]
    without = cli(*resume[:3])
    assert without.exit_code == 2 and "--deps" in without.stderr
    assert cli(*resume).stdout == "Done.\n"
    assert fake.requests[1].results == ["true"]


@pytest.mark.warm
@pytest.mark.parametrize("forms", [("shop/app.py", "shop.app"), ("shop.app", "shop/app.py")])
def test_a_module_that_is_named_in_two_ways_runs_once(serve, cli, forms):
    serve(["Hi."])
    Path("shop").mkdir()
    Path("shop/app.py").write_text(
        "from agentloop import Agent\nprint('RAN')\nagent = db = Agent()"
    )
    arguments = ["run", f"{forms[0]}:agent", "Hi", "--deps", f"{forms[1]}:db"]
    done = subprocess.run([sys.executable, "-m", "agentloop", *arguments], capture_output=True)
    assert (done.stdout, done.stderr.count(b"RAN")) == (b"Hi.\n", 1)


def test_chat_asks_again_after_a_word_that_was_not_meant_to_deny(serve, cli):
    serve([REFUND, "Done."])
    cli("chat", "app:agent", input="Refund A1\nOK\ny\n")
    assert Path("refunds.txt").read_text() == "A1\n"


def test_a_denial_gives_its_reason_and_an_undecided_call_stays_pending(serve, cli):
    fake = serve([[REFUND, Call("refund", '{"order": "B2"}', id="c2")], "Done."])
    cli("run", "app:agent", "Refund both", "--session", "s")

    still = cli("resume", "app:agent", "s", "--deny", "c1", "--reason", "Too old.")
    assert still.exit_code == 3 and "s --approve c2\n" in still.stderr
    assert cli("resume", "app:agent", "s", "--approve", "c2").stdout == "Done.\n"
    assert "Too old." in fake.requests[1].results[0]
    assert Path("refunds.txt").read_text() == "B2\n"


def test_a_pause_says_each_time_that_the_call_may_already_have_taken_effect(serve, cli):
    serve([call("send"), call("send")])
    for command in (["run", "Send it", "--session", "s"], ["resume", "s"]):
        result = cli(command[0], "app:agent", *command[1:], "--json")
        assert result.exit_code == 3 and "may already have taken effect" in result.stderr
        assert json.loads(result.stdout)["pending"][0]["repeat"] is True


@pytest.mark.parametrize(("stop", "decision"), [(HttpError(401, "Bad key"), []), (REFUND, ["c1"])])
def test_an_unnamed_run_that_stops_is_stored_for_the_command_in_its_json(
    serve, cli, stop, decision
):
    fake = serve([call("echo", text="kept"), stop, "OK"])
    stopped = cli("run", "app:agent", "Hi", "--json")
    command = json.loads(stopped.stdout)["resume"]

    assert command in stopped.stderr and shlex.split(command)[5:] == decision
    assert cli(*shlex.split(command)[1:]).stdout == "OK\n"
    assert fake.requests[-1].results[0] == "kept"


def test_an_unnamed_run_or_chat_that_ends_leaves_nothing_on_disk(serve, cli):
    fake = serve(["One.", HttpError(401, "Bad key"), REFUND, "Two."])
    assert json.loads(cli("run", "app:agent", "Hi", "--json").stdout)["session"] is None
    assert cli("chat", "app:agent", input="First\nSecond\ny\n").stdout == "Two.\n"
    assert "First" in str(fake.requests[-1].body) and not Path("state").exists()


def test_an_unnamed_chat_that_is_left_paused_is_stored(serve, cli):
    serve([REFUND, "Done."])
    command = json.loads(cli("chat", "app:agent", "--json", input="Refund\n").stdout)["resume"]
    assert cli(*shlex.split(command)[1:]).stdout == "Done.\n"


def test_a_store_that_was_asked_for_keeps_every_run(serve, cli, monkeypatch):
    serve(["OK"])
    monkeypatch.setenv("AGENTLOOP_STORE", "mine.db")
    session = json.loads(cli("run", "app:agent", "Hi", "--json").stdout)["session"]
    assert cli("sessions", "list").stdout.split()[:2] == [session, "done"]


@pytest.mark.parametrize("state", ["app.py/state", "~no-such-user/state"])
def test_with_no_home_to_write_in_a_run_works_and_a_pause_says_why_not(
    serve, cli, monkeypatch, state
):
    serve(["OK", REFUND])
    monkeypatch.setenv("XDG_STATE_HOME", state)
    assert cli("run", "app:agent", "Hi").stdout == "OK\n"
    paused = cli("run", "app:agent", "Refund A1")
    assert paused.exit_code == 3 and state in paused.stderr and "--store FILE" in paused.stderr
    assert "agentloop resume" not in paused.stderr and "Traceback" not in paused.stderr


def test_a_pause_in_memory_offers_no_command_that_cannot_work(serve, cli):
    serve([REFUND])
    result = cli("run", "app:forgetful", "Refund A1", "--json")
    assert result.exit_code == 3 and "agentloop resume" not in result.output
    assert "only in memory" in result.stderr


def test_json_is_strict_whatever_number_the_model_wrote(serve, cli):
    fake = serve([Call("pay", '{"dollars": 1e999}'), Call("pay", '{"dollars": 1e308}')])
    printed = cli("run", "app:payer", "Hi", "--json").stdout
    (pending,) = json.loads(printed, parse_constant=pytest.fail)["pending"]
    assert pending["arguments"] == {"dollars": 1e308} and "too large" in fake.requests[1].results[0]


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs Linux")
@pytest.mark.parametrize(("redirect", "code"), [("<&- >&- 2>&-", 0), (">/dev/full", 1)])
def test_closed_streams_and_a_full_disk_give_no_traceback(serve, redirect, code):
    serve(["OK"])
    command = f"{shlex.quote(sys.executable)} -m agentloop run app:agent Hi --json {redirect}"
    env = os.environ | {"PYTHONUNBUFFERED": "1"}
    done = subprocess.run(["bash", "-c", command], capture_output=True, env=env)
    assert done.returncode == code and b"Traceback" not in done.stderr


def test_a_sub_agents_calls_are_shown_under_its_name_and_can_be_approved(serve, cli):
    delegate = Call("clerk", '{"prompt": "Refund A1"}', id="outer")
    serve([delegate, call("echo", text="x"), REFUND, "Clerk is done.", "Done."])

    assert "clerk: echo" in cli("run", "app:agent", "Hi", "--session", "s").stderr
    resumed = cli("resume", "app:agent", "s", "--approve", "outer/c1")
    assert resumed.stdout == "Done.\n" and "clerk: Clerk is done." in resumed.stderr


def test_a_busy_session_exits_with_4(cli):
    lock = SqliteStore("s.db").lock("s")
    run_blocking(lock.__aenter__())
    result = cli("run", "app:agent", "Hi", "--session", "s", "--store", "s.db")
    run_blocking(lock.__aexit__(None, None, None))
    assert result.exit_code == 4 and "busy" in result.stderr


def test_no_text_of_a_model_or_tool_is_obeyed_by_the_terminal(serve, cli, terminal):
    calls = [call("echo", text=NASTY), call("crash", text=NASTY), Call(NASTY)]
    serve([Reply(NASTY, calls, chunk_size=1), call("refund", order=NASTY), NASTY])
    screen = terminal("chat", "app:agent", "--session", "s")
    screen.at_prompt("Hi\n")
    screen.expect("Run it?")
    screen.type("n\n")
    screen.expect("denied")
    screen.expect(":smile:")

    shown = screen.output.decode()
    assert active(NASTY) and not active(shown)
    assert "ValueError" in shown and "[bold]x[/nothing] :smile:" in shown
    for command in (["show", "s"], ["sessions", "export", "s"]):
        printed = cli(*command).output
        assert "[bold]x[/nothing]" in printed and not active(printed)


def test_json_is_alone_on_standard_output_and_exact_even_where_the_locale_is_ascii(serve):
    serve([call("echo", text="x"), f"保温杯 é {NASTY}"])
    command = [sys.executable, "-m", "agentloop", "run", "app:agent", "Hi", "--json"]
    env = os.environ | {"PYTHONIOENCODING": "ascii"}
    printed = subprocess.run(command, capture_output=True, env=env, check=True).stdout.decode()
    assert json.loads(printed)["output"] == f"保温杯 é {NASTY}" and not active(printed)


def test_text_and_running_calls_show_at_once_and_ctrl_c_leaves_a_session_to_resume(
    serve, cli, terminal
):
    written = threading.Event()
    serve([Reply("Half a thought", [call("hang")], hold=written, hold_after=0), "Gave up."])
    screen = terminal("run", "app:agent", "Hi", "--session", "s")
    screen.expect("Half a thought")
    written.set()
    screen.expect("hang")
    screen.type("\x03")

    assert screen.exit_code() == 130 and b"Traceback" not in screen.output
    assert screen.output.rfind(b"\x1b[?25h") > screen.output.rfind(b"\x1b[?25l")  # the cursor
    assert cli("resume", "app:agent", "s").stdout == "Gave up.\n"


def test_chat_survives_ctrl_c_and_errors_and_asks_for_approvals(serve, terminal):
    second, shown = Call("refund", '{"order": "B2"}'), threading.Event()
    prompt = "\x1b[?2004h"
    held = Reply("Checking", [REFUND], hold=shown)
    fake = serve([Stall("Thinking"), HttpError(401, "Bad key"), held, "Paid.", second, "Left."])
    screen = terminal("chat", "app:agent")
    for awaited, keys in [
        (prompt, "One\n"),
        ("Thinking", "\x03"),
        ("Interrupted", ""),
        (prompt, "Two\n"),
        ("Bad key", ""),
        (prompt, "Three\n"),
        ("Checking", "y"),
        ("y", shown.set),
        ("Finish your message", ""),
        (prompt, "\x15\n"),  # what was typed ahead waits here, and approves nothing
        ('"order": "A1"', ""),
        ("Run it?", "y\n"),
        ("Paid.\r\n", ""),
        (prompt, "Four\n"),
        ("Run it?", "\x03"),
        ("Left.\r\n", ""),
        (prompt, "\x04"),
    ]:
        screen.expect(awaited)
        keys() if callable(keys) else screen.type(keys)

    assert screen.exit_code() == 0
    assert Path("refunds.txt").read_text() == "A1\n"
    assert "denied" in fake.requests[-1].results[-1]


def test_chat_leaves_a_pause_at_the_end_of_input_and_takes_it_up_later(serve, cli):
    fake = serve([REFUND, "As you wish.", "Bye."])
    left = cli("chat", "app:agent", "--session", "s", input="Refund A1\n")
    assert left.exit_code == 3 and "agentloop resume app:agent s --approve c1" in left.stderr

    typed = b"\xef\xbb\xbfyes, but later\r\n\r\nThanks\r\n/exit\r\nUnsent\r\n"
    later = cli("chat", "app:agent", "--session", "s", "--json", input=typed)
    outputs = [json.loads(line)["output"] for line in later.stdout.splitlines()]
    assert (later.exit_code, outputs) == (0, ["As you wish.", "Bye."])
    assert fake.requests[1].results[0].startswith("yes, but later\n")
    assert not Path("refunds.txt").exists()


def test_ctrl_c_ends_a_chat_on_piped_prompts(cli, monkeypatch):
    def interrupted(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("agentloop.cli.conversation.watch", interrupted)
    result = cli("chat", "app:agent", "--json", input="One\nTwo\n")
    assert result.exit_code == 130 and json.loads(result.stdout)["status"] == "cancelled"


def test_chat_without_a_model_stops_before_the_first_prompt(cli, monkeypatch):
    monkeypatch.delenv("AGENTLOOP_MODEL")
    result = cli("chat", "app:agent", input="Hi\n")
    assert result.exit_code == 2 and "No model is set" in result.stderr
