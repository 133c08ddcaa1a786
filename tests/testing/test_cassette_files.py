import random
from contextlib import suppress

import pytest

from agentloop import Agent, AgentError, FormatError
from agentloop.testing import Reply, call, cassette

CHAT = "openai-chat:small"
AWKWARD = [
    *("yes", "null", "1e3", "0o7", "2027-01-03", "<<", "=", "- a", "a: b", "# c", "*x", "[DONE]"),
    *(" lead\n trail \n\n", "\n", "a\r\nb", "\t", "\x00\x1b[31m", "\x85\u2028\u2029\ufeff\uffff"),
    *("📦 保温杯", "long " * 60, "'\"\\", "<secret>", "[a-z]*?"),
]


def echo(text: str) -> str:
    return text


AGENT = Agent(CHAT, tools=[echo], instructions="Be brief.\nBe kind.")


@pytest.fixture
def path(serve, tmp_path):
    serve([call("echo", text="保温杯"), "Done."])
    with cassette(tmp_path / "cassette.yaml", record=True):
        AGENT.run_sync("Go")
    return tmp_path / "cassette.yaml"


def play(path):
    with cassette(path):
        return AGENT.run_sync("Go").output


def test_any_text_comes_back_as_it_was(serve, tmp_path):
    pick = random.Random(1)
    texts = AWKWARD + ["".join(pick.choices(AWKWARD, k=3)) for _ in range(60)]
    serve([[call("echo", text=text) for text in texts], Reply("".join(texts), chunk_size=99)])
    for record in (True, False):
        with cassette(tmp_path / "cassette.yaml", record):
            assert AGENT.run_sync(["Go", "\ud83d"]).output == "".join(texts)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_replays(path, encoding):
    path.write_text(path.read_text("utf-8"), encoding, newline="\r\n")
    assert play(path) == "Done."


BOMB = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(30))


@pytest.mark.parametrize(
    ("edit", "said"),
    [
        (lambda text: "", "not a cassette of agentloop's"),
        (lambda text: "version: 1\ninteractions: []", "not a cassette of agentloop's"),
        (lambda text: text.replace("_format: 2", "_format: 3"), "newer version"),
        (lambda text: text + BOMB, "alias"),
        (lambda text: text + "deep: " + "[" * 1_000_000, "nest(ed|ing)"),
        (lambda text: text + "deep:\n" + "- " * 1_000_000, "nested more than"),
        (lambda text: text + "run: !!python/name:builtins.print", "tag"),
        (lambda text: text + "sum: " + "59:" * 300_000 + "1", "number"),
        (lambda text: text.replace('{"', "[" * 100_000, 1), "damaged"),
        (lambda text: text.replace("- request:", "<<<<<<< HEAD\n- request:"), r"line \d"),
        (lambda text: text.replace("user: Go", "user: 2027-01-03"), "messages.0"),
        (lambda text: text.replace("stream: |", "strem: |"), "strem"),
        (lambda text: text + "    - error: {type: require, message: x}", "not a kind of"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(path, edit, said):
    path.write_text(edit(path.read_text("utf-8")), "utf-8")
    with pytest.raises(FormatError, match=said):
        play(path)


def test_a_mangled_file_raises_only_our_errors(path):
    lines, pick = path.read_bytes().split(b"\n"), random.Random(2)
    junk = [b"null", b"[]", b"{}", b"7", b"true", b"\xff", b"!!set {a}", b"!!int x", b"'", b"? [a]"]
    for _ in range(300):
        mangled, at = list(lines), pick.randrange(len(lines))
        line = lines[at]
        mangled[at] = pick.choice(
            [
                b"",
                line.rpartition(b": ")[0] + b": " + pick.choice(junk),
                line[: len(line) - len(line.lstrip())] + pick.choice(junk),
                line[: pick.randrange(len(line) + 1)],
            ]
        )
        path.write_bytes(b"\n".join(mangled))
        with suppress(AgentError):
            assert play(path) == "Done." or b"Done." in line
