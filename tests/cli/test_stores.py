"""`--store`, and the filters of `sessions list`."""

import asyncio
from pathlib import Path

import pytest

from agentloop import Agent, SqliteStore
from agentloop.testing import ScriptedModel, call
from tests.stores.server import PASSWORD, postgres  # noqa: F401

OWN_STORE = """
from agentloop import Agent, SqliteStore

class FiveMethods:
    def __init__(self):
        inner = SqliteStore("s.db")
        for name in ("lock", "read", "write", "sessions", "delete"):
            setattr(self, name, getattr(inner, name))

store = FiveMethods()
agent = Agent(store="s.db")
"""


def test_a_session_on_postgres_is_run_and_listed_with_no_password_shown(serve, cli, postgres):  # noqa: F811
    url = postgres.new_database()
    serve([call("refund", order="A1")])
    paused = cli("run", "app:agent", "Refund A1", "--session", "s", "--store", url)
    assert f"--store {url.replace(f':{PASSWORD}', '')}" in paused.stderr
    listed, missing = cli("sessions", "list", "--store", url), cli("show", "x", "--store", url)
    assert listed.stdout.split()[:2] == ["s", "paused"]
    assert missing.exit_code == 1
    assert PASSWORD not in paused.output + missing.output


@pytest.mark.parametrize("store", ["s.db", "keeping:store", "keeping.py:agent"])
def test_sessions_are_filtered_and_paged_in_any_store(cli, store):
    Path("keeping.py").write_text(OWN_STORE)
    agent = Agent(ScriptedModel(lambda request: "ok"), store="s.db")
    names = [f"a{number:03}" for number in range(103)]
    for name in [*names, "b"]:
        agent.run_sync("hi", session=name)
    lines = asyncio.run(SqliteStore("s.db").read("b"))
    asyncio.run(SqliteStore("s.db").write("c", 0, lines[:1], False))

    def listed(*options):
        said = cli("sessions", "list", "--store", store, *options).stdout
        return [line.split()[0] for line in said.splitlines()]

    assert listed("--prefix", "a") == names
    assert listed("--after", "a101", "--limit", "2") == ["a102", "b"]
    assert listed("--status", "crashed") == ["c"]


def test_a_name_that_is_no_store_is_refused(cli):
    assert "no store" in cli("sessions", "list", "--store", "app:nothing").stderr
    assert not Path("app:nothing").exists()
