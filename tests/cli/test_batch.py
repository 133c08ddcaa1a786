"""`batch`."""

import csv
import json
import random
import shlex
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

import pytest

from agentloop import ConfigError
from agentloop.cli.rows import read_rows
from agentloop.testing import Call, HttpError, Stall, call

OUTPUT = Path("in.results.jsonl")


def shout(request):
    return request.last_user.upper()


def results():
    return sorted(
        map(json.loads, OUTPUT.read_text("utf-8").splitlines()), key=lambda r: r["line"] or 0
    )


@pytest.fixture
def batch(cli):
    def run(text, *options, name="in.csv", agent="app:agent"):
        Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return cli("batch", agent, name, *options)

    return run


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("in.csv", 'id,prompt\n1,"a, é\nb"\n2,c'),
        ("in.csv", '\ufeff\r\n Prompt ;ID;\r\n"a, é\r\nb";1;\r\n;;\r\n\r\nc; 2;\r\n'),
        ("in.csv", 'id,prompt,"Notes\n(if any)",x\n1,"a, é\nb",,\n2,c,,'),
        (
            "in.jsonl",
            '{"id": 1, "prompt": "a, é\\nb", "ID": 9}\n{"id":2,"prompt":"c","Prompt":"x"}',
        ),
        ("in.tsv", 'id\tprompt\n1\t"a, é\nb"\n2\tc\n'),
        ("in.jsonl", '\ufeff{"id": 1, "prompt": "a, é\\nb"}\r\n\r\n{"ID": "2", "prompt": "c"}'),
        ("in.jsonl", '{"id": 1, "prompt": "a, é\\nb", "x": NaN}\n{"id": 2, "prompt": "c"}\n'),
    ],
)
def test_a_file_is_read_however_it_was_saved(name, text, serve, batch):
    serve(shout)
    result = batch(text, "--json", name=name)
    assert [(r["key"], r["output"]) for r in results()] == [("1", "A, É\nB"), ("2", "C")]
    assert (result.exit_code, json.loads(result.stdout)["done"]) == (0, 2)


@pytest.mark.parametrize(
    ("name", "bad", "said"),
    [
        ("in.csv", b"2,b, and more", "3 fields"),
        ("in.csv", b"2,", "no text"),
        ("in.csv", b",b", "'id' must"),
        ("in.csv", b"1,b", "also that of line 2"),
        ("in.csv", b"2,caf\xe9", "not UTF-8"),
        ("in.csv", b'2,"b" c', "quote"),
        ("in.jsonl", b'{"prompt": "b', "not valid JSON"),
        ("in.jsonl", b'{"prompt": "caf\xe9"}', "not UTF-8"),
        ("in.jsonl", b"[1]", "not a JSON object"),
        ("in.jsonl", b'{"prompt": ["b"]}', "no text"),
    ],
)
def test_a_bad_row_is_reported_with_its_line_and_the_rest_go_on(name, bad, said, serve, batch):
    serve(shout)
    around = (
        b"id,prompt\n1,a\n%b\n3,c" if "csv" in name else b'\n{"prompt":"a"}\n%b\n{"prompt":"c"}'
    )
    result = batch(around % bad, name=name)

    assert [(r["line"], r["output"]) for r in results()] == [(2, "A"), (3, None), (4, "C")]
    assert result.exit_code == 1 and "Line 3 failed" in result.stderr and said in result.stderr


@pytest.mark.parametrize(
    ("text", "said"),
    [("text\na", "--prompt"), ("prompt\n", "no rows"), ("prompt\na".encode("utf-16"), "UTF-8")],
)
def test_a_file_that_cannot_be_used_is_refused_before_anything_is_made(text, said, batch):
    result = batch(text)
    assert result.exit_code == 2 and said in result.stderr and not list(Path().glob("in.res*"))


def test_a_restart_tries_only_the_failed_rows_and_mends_a_torn_line(serve, batch):
    fake = serve(["A", HttpError(400), "C", "B"])
    text = "Ticket,Body\n1,a\n2,b\n3,c"
    options = ("--concurrency", "1", "--key", "ticket", "--prompt", "Body")
    assert batch(text, *options).exit_code == 1
    OUTPUT.write_bytes(OUTPUT.read_bytes()[:-20])

    assert batch(text, *options).exit_code == 0
    assert [r["output"] for r in results()] == ["A", "B", "C"] and len(fake.requests) == 4


def test_rows_with_no_id_are_known_by_their_prompts_wherever_they_move(serve, batch):
    fake = serve(shout)
    batch("prompt\na\na\nb")
    batch("prompt\nnew\nb\na\na")
    assert sorted(request.last_user for request in fake.requests) == ["a", "a", "b", "new"]
    assert [(r["line"], r["output"]) for r in results()] == [*enumerate(["NEW", "B", "A", "A"], 2)]


def test_the_answer_to_a_row_that_is_gone_is_kept_on_no_line_and_not_counted(serve, batch):
    serve(shout)
    batch("prompt\ntypo\nb")
    result = batch("prompt\na\nb", "--json")
    assert [(r["line"], r["output"]) for r in results()] == [(None, "TYPO"), (2, "A"), (3, "B")]
    assert json.loads(result.stdout)["done"] == 2 and "Earlier answers kept: 1" in result.stderr


def test_a_file_that_is_saved_during_the_batch_changes_nothing(serve, batch):
    def script(request):
        Path("in.csv").write_text("prompt\n" + "other\n" * 9_000)
        return request.last_user[0]

    serve(script)
    batch("prompt\n" + "\n".join(each * 9_000 for each in "abc"), "--concurrency", "1")
    assert [r["output"] for r in results()] == ["a", "b", "c"]


def test_another_agent_is_not_given_the_first_ones_answers(serve, batch):
    serve(shout)
    batch("prompt\na")
    result = batch("prompt\na", agent="app:forgetful")
    assert result.exit_code == 2 and "answers of app:agent" in result.stderr


def test_a_changed_prompt_fails_until_the_output_is_deleted(serve, batch):
    serve(shout)
    batch("id,prompt\n1,a")
    result = batch("id,prompt\n1,b")
    assert result.exit_code == 1 and "another prompt" in result.stderr

    OUTPUT.unlink()
    batch("id,prompt\n1,b")
    assert [r["output"] for r in results()] == ["B"]


def test_a_file_that_is_not_a_batchs_output_is_left_alone(serve, batch):
    serve(shout)
    assert batch("prompt\na", "--output", "in.csv").exit_code == 2
    assert "cannot be written" in batch("prompt\na", "--output", "in.csv/out").stderr
    assert Path("in.csv").read_text() == "prompt\na"

    batch("prompt\na")
    OUTPUT.write_text(edited := "my note\n" + OUTPUT.read_text())
    assert "Line 1" in batch("prompt\na").stderr and OUTPUT.read_text() == edited


@pytest.mark.parametrize("agent", ["app:agent", "app:forgetful"])
def test_a_paused_row_is_decided_with_resume_and_then_collected(agent, serve, batch, cli):
    fake = serve([Call("refund", '{"order": "A1"}', id="c1"), "Refunded."])
    for _ in range(2):
        result = batch("prompt\na", agent=agent)
        [row] = results()
        assert (result.exit_code, row["pending"][0]["id"]) == (3, "c1")
        assert row["resume"] in result.stderr
    assert cli(*shlex.split(row["resume"])[1:], "--approve", "c1").exit_code == 0

    assert batch("prompt\na", agent=agent).exit_code == 0
    assert [r["output"] for r in results()] == ["Refunded."] and len(fake.requests) == 2


def test_a_killed_batch_is_resumed_and_a_live_one_is_not_joined(serve, batch):
    stalled = threading.Event()

    def script(request):
        if request.last_user == "b" and not request.results:
            return call("echo", text="once")
        if request.last_user == "b" and not stalled.is_set():
            stalled.set()
            return Stall()
        return shout(request)

    fake = serve(script)
    Path("in.csv").write_text(text := "prompt\na\nb\nc")
    arguments = ["batch", "app:agent", "in.csv", "--concurrency", "1"]
    with subprocess.Popen([sys.executable, "-m", "agentloop", *arguments]) as process:
        try:
            assert stalled.wait(120)
            assert [r["output"] for r in results()] == ["A"]
            assert batch(text).exit_code == 4
        finally:
            process.kill()

    assert batch(text, "--concurrency", "1").exit_code == 0
    assert [r["output"] for r in results()] == ["A", "B", "C"]
    assert [(r.last_user, r.turns) for r in fake.requests[3:]] == [("b", 1), ("c", 0)]


def test_text_stays_text_beside_the_progress_bar_and_in_the_output(serve, terminal):
    nasty = "\x1b]0;title\x07\x9b2J\u202e\u2028[/nothing]"
    serve(lambda request: nasty if request.last_user == "a" else HttpError(400, nasty))
    Path("in.csv").write_text("prompt\na\nb")
    screen = terminal("batch", "app:agent", "in.csv", "--model", "openai-chat:gpt-4o")

    assert screen.exit_code() == 1
    shown = screen.output.decode()
    assert "100%" in shown and "1 done, 1 failed" in shown and "tokens, $0." in shown
    assert not set("\x07\x9b\u202e") & set(shown + OUTPUT.read_text("utf-8"))
    assert results()[0]["output"] == nasty and "[/nothing]" in shown


@pytest.mark.parametrize("name", ["in.csv", "in.tsv", "in.jsonl"])
def test_random_rows_are_read_back_and_a_mangled_file_gives_rows_or_a_config_error(name):
    rng, path = random.Random(name), Path(name)
    pieces = [*'",;\t\n |\\{}aé字\u2028\x85\0', '""', "\n\n"]

    def text():
        return "".join(rng.choices(pieces, k=rng.randrange(8)))

    for _ in range(100):
        rows = [{"note": text(), "id": str(n), "prompt": f"<{text()}>"} for n in range(3)]
        with path.open("w", encoding="utf-8", newline="") as file:
            if name == "in.jsonl":
                file.writelines(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)
            else:
                delimiter = "\t" if name == "in.tsv" else rng.choice(",;\t|")
                writer = csv.DictWriter(file, rows[0], delimiter=delimiter)
                writer.writerows([{field: field for field in rows[0]}, *rows])
        read = [(row.key, row.prompt) for row in read_rows(path, "prompt", None)]
        assert read == [(row["id"], row["prompt"]) for row in rows]

        data = path.read_bytes()
        at = rng.randrange(len(data))
        path.write_bytes(data[:at] + text().encode() + data[at + rng.randrange(3) :])
        with suppress(ConfigError):
            read = list(read_rows(path, "prompt", None))
            assert all(bool(row.prompt) != bool(row.problem) for row in read)
            assert [row.line for row in read] == sorted({row.line for row in read})
