"""`sessions` and `show`."""

import asyncio
import os
import stat
from html.parser import HTMLParser
from pathlib import Path

import pytest

from agentloop import SqliteStore, Usage
from agentloop.testing import Call, Reply, call

MARKUP = '</pre></title><script>document.title="ran"</script><img src=x onerror=alert(1)>'


@pytest.fixture
def stored(serve, cli):
    """The sessions `paused`, and `done`, in which a sub-agent got a huge result."""
    inner = Reply(calls=[call("echo", text=MARKUP + "x" * 300_000)], chunk_size=10_000)
    spent = Usage(1_000_000, 0)
    refund = Call("refund", '{"order": "A1"}', id="c1")
    serve([call("clerk", prompt="Look"), inner, "Seen.", Reply(MARKUP, usage=spent), refund])
    cli("run", "app:agent", "保温杯?", "--session", "done", "--model", "openai-chat:gpt-4o")
    cli("run", "app:agent", "Refund A1", "--session", "paused")


def private(path):
    return os.name == "nt" or stat.S_IMODE(Path(path).stat().st_mode) == 0o600


def test_sessions_are_listed_with_their_status_and_first_prompt(stored, cli, project):
    store = SqliteStore(project / "state/agentloop/sessions.db")
    asyncio.run(store.write("torn", 0, ["{"], False))
    done, paused, torn = (line.split() for line in cli("sessions", "list").stdout.splitlines())

    assert (done[:2], done[4:]) == (["done", "done"], ["保温杯?"])
    assert (paused[:2], torn) == (["paused", "paused"], ["torn", "unreadable"])


def test_looking_at_a_store_that_is_not_there_creates_nothing(cli):
    assert "no sessions" in cli("sessions", "list").stderr
    assert cli("show", "s").exit_code == cli("sessions", "delete", "s").exit_code == 1
    assert not Path("state").exists()


def test_a_mistyped_name_deletes_nothing(stored, cli):
    assert cli("sessions", "delete", "done", "pasued").exit_code == 1
    assert cli("sessions", "delete", "done").exit_code == 0
    assert [line.split()[0] for line in cli("sessions", "list").stdout.splitlines()] == ["paused"]


def test_an_exported_file_is_private_and_shows_as_the_session_does(stored, cli):
    Path("done.jsonl").write_text("older, and readable by all")
    cli("sessions", "export", "done", "done.jsonl")

    assert private("done.jsonl")
    assert Path("done.jsonl").read_bytes() == cli("sessions", "export", "done").stdout_bytes
    from_file, from_store = (cli("show", name).stdout for name in ("done.jsonl", "done"))
    assert from_file.splitlines()[1:] == from_store.splitlines()[1:]


def test_an_exports_folder_is_created(stored, cli):
    cli("sessions", "export", "done", "new/done.jsonl")
    assert private("new/done.jsonl")


def test_show_draws_nested_calls_and_bounds_a_huge_result(stored, cli):
    shown = cli("show", "done").stdout

    assert "保温杯?" in shown and "\n      ✓ echo" in shown and "more characters" in shown
    assert "cut for the model" in shown and "cost: $" in shown and len(shown) < 6_000
    assert "needs approval" in cli("show", "paused").stdout


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["show", "done", "--html", "app.py"], "must end in .html"),
        (["sessions", "export", "done", "app.py"], "must end in .jsonl"),
        (["show", "done", "--html", "app.py/page.html"], "cannot be written"),
        (["show", "nothing.jsonl"], "cannot be read"),
        (["show", "done", "--store", "app.py"], "cannot be used"),
    ],
)
def test_a_wrong_file_is_named_and_left_alone(stored, cli, arguments, said):
    before = Path("app.py").read_bytes()
    result = cli(*arguments)
    assert result.exit_code and said in result.stderr and Path("app.py").read_bytes() == before


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.attributes, self.text = set(), set(), ""
        self.feed(source)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.attributes.update(name for name, _ in attrs)

    def handle_data(self, data):
        self.text += data


def test_the_page_is_private_bounded_and_keeps_text_as_text(stored, cli):
    assert cli("show", "done", "--html", "page.html").exit_code == 0
    source = Path("page.html").read_text("utf-8")
    page = Page(source)

    assert private("page.html") and len(source) < 60_000
    assert not page.tags & {"script", "img", "link"} and not page.attributes & {"src", "href"}
    assert page.text.count(MARKUP) == 2  # the tool's result, and the answer
    for said in ("保温杯?", "Arguments of", "more characters", "1,000,000 in, 0 out, $2.5000"):
        assert said in page.text
