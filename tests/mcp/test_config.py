import json
import random
from contextlib import suppress
from pathlib import Path

import pytest

from agentloop import ConfigError
from agentloop.mcp.config import read_config

TYPED = """\
// Comments and trailing commas, as editors allow.
{
  "servers": {
    /* "old": {"command": "gone"}, */
    "café": {"command": "run", "args": ["a,]", "/* b */", "c\\\\", 8080, true,], }, // "why"
    "web": {"type": "http", "url": "http://127.0.0.1:9/mcp"},
  },
}
"""


@pytest.fixture
def read(tmp_path):
    def read(content, name="mcp.json", names=None, **inputs):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True, parents=True)
        if isinstance(content, dict):
            content = json.dumps({"mcpServers": content}).encode()
        path.write_bytes(content)
        return read_config(path, names, inputs)

    return read


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_a_file_is_read_as_people_type_and_save_it(read, encoding, newline):
    local, web = read(TYPED.replace("\n", newline).encode(encoding))
    assert (local.name, local.args) == ("café", ["a,]", "/* b */", "c\\", "8080", "true"])
    assert web.url == "http://127.0.0.1:9/mcp"


def test_vs_codes_settings_are_read(read):
    assert read(b'{"mcp": {"servers": {"a": {"command": "run"}}}}')[0].command == "run"


RUN = {"command": "run", "args": ["-v"], "env": {"A": "1"}}
OFF = {"command": "gone"}


@pytest.mark.parametrize(
    ("name", "document"),
    [
        (".zed/settings.json", {"context_servers": {"a": RUN | {"source": "custom"}}}),
        ("old.json", {"context_servers": {"a": {"command": RUN | {"path": "run"}}}}),
        ("settings.json", {"mcp.servers": {"a": RUN}}),
        ("a.code-workspace", {"settings": {"mcp": {"servers": {"a": RUN}}}}),
        (".cursor/mcp.json", {"mcpServers": {"a": {"command": "run '-v'", "env": {"A": 1}}}}),
        (".gemini/settings.json", {"mcpServers": {"a": RUN | {"env": {"A": "$ONE"}}}}),
        ("settings.json", {"mcpServers": {"a": RUN, "b": OFF}, "mcp": {"excluded": ["b"]}}),
        ("settings.json", {"mcpServers": {"a": RUN, "b": OFF}, "mcp": {"allowed": ["a"]}}),
        (
            "opencode.json",
            {
                "mcp": {
                    "a": {
                        "type": "local",
                        "command": ["run", "-v"],
                        "environment": {"A": "{env:ONE}"},
                    }
                }
            },
        ),
        (
            ".vscode/mcp.json",
            {
                "inputs": [{"id": "x", "default": "-v"}],
                "servers": {"a": RUN | {"args": ["${input:x}"]}},
            },
        ),
        (
            ".claude.json",
            {
                "mcpServers": {"a": OFF, "b": OFF},
                "projects": {
                    str(Path.cwd()): {"mcpServers": {"a": RUN}, "disabledMcpServers": ["b"]},
                    "/elsewhere": {"mcpServers": {"c": OFF}},
                },
            },
        ),
    ],
)
def test_each_editors_way_gives_the_same_server(read, monkeypatch, name, document):
    monkeypatch.setenv("ONE", "1")
    (server,) = read(json.dumps(document).encode(), name)
    assert {"command": server.command, "args": server.args, "env": server.env} == RUN


def test_codexs_toml_is_read(read, monkeypatch):
    monkeypatch.setenv("ONE", "1")
    text = """
    [mcp_servers.near]
    command = "run"
    env_vars = ["ONE"]
    enabled_tools = ["a"]
    [mcp_servers.far]
    url = "http://127.0.0.1:9"
    bearer_token_env_var = "ONE"
    env_http_headers = { Team = "ONE" }
    """
    near, far = read(text.encode(), "config.toml")
    assert (near.env, near.only) == ({"ONE": "1"}, ["a"])
    assert far.headers == {"Authorization": "Bearer 1", "Team": "1"}


def test_every_filter_of_an_entry_counts(read):
    filters = {"disabledTools": ["a"], "excludeTools": ["b"], "tools": ["*"]}
    (server,) = read({"a": {"type": "sse", "url": "http://127.0.0.1:9"} | filters})
    assert (server.sse, server.without, server.only) == (True, ["a", "b"], None)


@pytest.mark.parametrize("command", ["/opt/My Tools/run", "C:\\Program Files\\run.exe"])
def test_a_path_with_a_space_is_one_word(read, command):
    assert read({"a": {"command": command}})[0].command == command


def test_variables_are_expanded_once(read, monkeypatch, tmp_path):
    monkeypatch.setenv("ONE", "${TWO}")
    monkeypatch.setenv("EMPTY", "")
    args = ["${ONE}", "${env:ONE}", "${EMPTY:-b}", "${EMPTY}", "$ONE", "${input:key}"]
    args += ["${workspaceFolder}${/}x", "${userHome}"]
    (server,) = read({"a": {"command": "run", "args": args}}, ".vscode/mcp.json", key="password")
    assert server.args[:6] == ["${TWO}", "${TWO}", "b", "", "$ONE", "password"]
    assert server.args[6:] == [str(tmp_path / "x"), str(Path.home())]
    assert server.cwd == str(tmp_path)
    assert server.redact("Bad password") == "Bad [hidden]"


def test_the_workspace_of_a_users_own_file_is_not_their_home(read, monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    (server,) = read({"a": {"command": "run", "args": ["${workspaceFolder}"]}}, ".cursor/mcp.json")
    assert server.args == [str(Path.cwd())]


def test_an_env_file_is_read_and_env_wins(read, tmp_path):
    (tmp_path / ".env").write_bytes(b'\xef\xbb\xbfA="x y"\r\n# no\r\nB=2\r\n')
    (server,) = read({"a": {"command": "run", "envFile": ".env", "env": {"B": 3}}}, ".mcp.json")
    assert server.env == {"A": "x y", "B": "3"}


def test_entries_that_are_off_or_not_chosen_need_not_work(read):
    entries = {
        "a": {"command": "${UNSET_VARIABLE}", "disabled": True},
        "b": {"type": "sse", "enabled": False},
        "c": {"command": "run"},
    }
    assert [server.name for server in read(entries)] == ["c"]
    assert [server.name for server in read(entries | {"d": 1}, names=["c"])] == ["c"]
    with pytest.raises(ConfigError, match=r"no server 'e'\. It has: a, b, c"):
        read(entries, names=["e"])


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b'/* a\nb */\n{"mcpServers": {"hunter2" 1}}', "not valid JSON.*line 3"),
        (b"", "not valid JSON"),
        (b"[]", 'no "mcpServers"'),
        ('{"café": 1}'.encode("cp1252"), "not UTF-8"),
        ({"a": {}}, 'either a "command" or a "url"'),
        ({"a": {"command": "run", "args": "hunter2"}}, "'a'.*args: Input should be a valid list"),
        ({"a": {"command": "${UNSET_VARIABLE}"}}, "Set the variable UNSET_VARIABLE"),
        ({"a": {"command": "${input:key}"}}, "Pass inputs={'key'"),
        ({"a": {"command": "run", "envFile": "absent.env"}}, "envFile that is missing"),
        ({"a": {"type": "ws", "url": "http://127.0.0.1:9"}}, "type 'ws'"),
        ({"a": {"command": "run", "sandboxEnabled": True}}, "editor's sandbox"),
        (b'{"mcpServers": {}, "mcp": {"excluded": "a"}}', "as a list"),
        ({"a": {"url": "localhost/hunter2"}}, "starts with http"),
        ({"a": {"url": "http://127.0.0.1:9", "headers": {"Key": "a\xa0hunter2"}}}, "Key header"),
    ],
)
def test_a_bad_file_gets_its_cause_named_and_none_of_its_values(read, content, words):
    with pytest.raises(ConfigError, match=words) as caught:
        read(content)
    assert "hunter2" not in str(caught.value)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(ConfigError, match=r"absent\.json cannot be read"):
        read_config(tmp_path / "absent.json", None, {})


PIECES = [
    *'{}[],:"\\/*\n\0',
    "//",
    "/*",
    "null",
    "1e999",
    "${",
    "${A:-",
    "\\ud800",
    "\\u0000",
    '"env":',
]


@pytest.mark.parametrize("seed", range(4))
def test_a_mangled_file_gives_servers_or_a_config_error(read, seed):
    rng, survivors = random.Random(seed), 0
    for _ in range(500):
        text = TYPED
        for _ in range(rng.randint(1, 3)):
            at = rng.randrange(len(text))
            text = text[:at] + rng.choice(PIECES) + text[at + rng.choice([0, 0, 1, 9]) :]
        with suppress(ConfigError):
            survivors += bool(read(text.encode()))
    assert 0 < survivors < 500


@pytest.mark.parametrize("unit", ["[", "9", "/* ", '"\\'], ids=repr)
@pytest.mark.parametrize("before", ["", '"'])
def test_a_megabyte_that_never_closes_is_refused(read, before, unit):
    with pytest.raises(ConfigError, match="not valid JSON"):
        read((before + unit * 10**6).encode())


def test_a_variable_that_never_closes_is_text(read):
    text = "${" + ":-" * 10**6
    assert list(read({"a": {"command": "x", "args": [text]}})[0].args) == [text]


def test_an_env_file_that_no_disk_could_hold_is_named(read):
    with pytest.raises(ConfigError, match="envFile"):
        read({"a": {"command": "x", "envFile": "a\0"}})
