import asyncio
import email
import sqlite3
import subprocess
import sys
import urllib.error
import uuid
from contextlib import closing
from xml.etree import ElementTree

import aiohttp
import httpx
import httpx2
import pytest
import requests
from pydantic import BaseModel, Field, SecretStr

from agentloop import Toolbox, ToolError, tool
from agentloop.tools import attempts


@pytest.mark.parametrize(
    ("error", "count"),
    [
        (httpx.ReadTimeout(""), 3),
        (httpx2.ConnectError(""), 3),
        (httpx.UnsupportedProtocol(""), 1),
        (requests.ConnectionError(), 3),
        (requests.ReadTimeout(), 3),
        (requests.HTTPError(), 1),
        (aiohttp.ServerDisconnectedError(), 3),
        (urllib.error.URLError(ConnectionResetError()), 3),
        (FileNotFoundError(), 1),
        (SystemExit(2), 1),
        (StopIteration(), 1),
        (asyncio.CancelledError(), 1),
    ],
)
async def test_the_usual_clients_transient_errors_are_retried_and_none_escapes(
    error, count, monkeypatch
):
    monkeypatch.setattr(attempts, "RETRY_DELAYS", (0, 0))
    tries = []

    @tool(read_only=True)
    def fetch() -> None:
        tries.append(1)
        raise error

    [result] = await Toolbox([fetch]).run([("fetch", {})])
    assert (result.outcome, len(tries)) == ("error", count)


HUNG = """
import asyncio, threading
from agentloop import Toolbox, tool

@tool(timeout=0.05, parallel_safe=True)
def blocks(): threading.Event().wait()

@tool(timeout=0.05, parallel_safe=True)
async def stubborn():
    while True:
        try: await asyncio.sleep(1000)
        except asyncio.CancelledError: pass

tools, calls = [blocks, stubborn], [("blocks", {}), ("stubborn", {})]
for results in asyncio.run(Toolbox(tools).run(calls)), Toolbox(tools).run_sync(calls):
    print(*[result.outcome for result in results])
"""


def test_hung_tools_do_not_hold_the_process_at_exit():
    done = subprocess.run([sys.executable, "-c", HUNG], capture_output=True, text=True, timeout=60)
    assert (done.stdout, done.stderr) == ("unknown unknown\n" * 2, "")


@pytest.mark.parametrize("last", [ConnectionRefusedError(), ToolError("Closed.")])
@pytest.mark.parametrize(
    ("first", "outcome"), [(ConnectionResetError(), "unknown"), (ConnectionRefusedError(), "error")]
)
async def test_a_write_stays_in_doubt_when_its_retries_fail_for_certain(
    first, outcome, last, monkeypatch
):
    monkeypatch.setattr(attempts, "RETRY_DELAYS", (0, 0))
    failures = [first, last, last]

    @tool(idempotent=True)
    async def pay() -> None:
        raise failures.pop(0)

    (result,) = await Toolbox([pay]).run([("pay", {})])
    assert result.outcome == outcome


async def test_a_timeout_inside_a_task_group_leaves_a_write_in_doubt():
    async def send() -> None:
        raise ExceptionGroup("", [ValueError(), TimeoutError()])

    (result,) = await Toolbox([send]).run([("send", {})])
    assert result.outcome == "unknown"


class Payment(BaseModel):
    card: SecretStr
    id: uuid.UUID = Field(default_factory=uuid.uuid4)


@pytest.mark.parametrize(
    ("change", "outcome"),
    [
        ({}, "denied"),
        ({"cents": "5", "note": "", "memo": None}, "denied"),
        ({"cents": 6}, "unknown"),
        ({"payment": {"card": "2222"}}, "unknown"),
    ],
)
async def test_a_repeat_is_told_by_what_the_model_wrote(change, outcome):
    async def pay(payment: Payment, cents: int, note: str = "", memo: str | None = None) -> None:
        raise TimeoutError

    toolbox, first = Toolbox([pay]), {"payment": {"card": "1111"}, "cents": 5}
    await toolbox.run([("pay", first)])
    assert (await toolbox.run([("pay", first | change)]))[0].outcome == outcome


async def test_a_databases_rows_are_objects_and_no_column_is_lost():
    @tool(read_only=True)
    def query(sql: str) -> list:
        with closing(sqlite3.connect(":memory:")) as database:
            database.row_factory = sqlite3.Row
            return database.execute(sql).fetchall()

    calls = [("query", {"sql": f"SELECT 1 AS id, 'a' AS {name}"}) for name in ("ID", "id")]
    plain, clashing = await Toolbox([query]).run(calls)
    assert plain.value == [{"id": 1, "ID": "a"}] and clashing.is_error


@pytest.mark.parametrize(
    "value", [ElementTree.fromstring("<a>text</a>"), email.message_from_string("To: a\n\ntext")]
)
async def test_what_only_looks_like_a_row_is_refused_rather_than_emptied(value):
    (result,) = await Toolbox([tool(lambda: value, name="get", read_only=True)]).run([("get", {})])
    assert result.is_error and "cannot be written as JSON" in result.text
