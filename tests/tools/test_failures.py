"""A write whose request may have arrived has an unknown outcome, whatever wraps the exception."""

import asyncio
import socket
import sqlite3
import subprocess
import sys
import threading
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import aiohttp
import botocore.exceptions
import httpx
import openai
import psycopg
import pytest
import requests
import sqlalchemy.exc
import tenacity

from agentloop import Agent, Toolbox, ToolError, tool, tool_middleware
from agentloop.testing import ScriptedModel, call


@pytest.fixture(scope="module")
def urls():
    """An address for each way that a request can end."""
    over = threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            how = self.path.split("/")[1]
            if how == "silent":
                over.wait()
            elif how != "dropped":
                self.send_error(int(how))

        def log_message(self, *_): ...

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server, socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield lambda how: "http://{}:{}/{}".format(
            *(closed.getsockname() if how == "refused" else server.server_address), how
        )
        over.set()
        server.shutdown()


async def with_aiohttp(url, timeout):
    async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(timeout)) as session:
        (await session.post(url)).raise_for_status()


async def with_async_httpx(url, timeout):
    async with httpx.AsyncClient(verify=False) as client:
        (await client.post(url, timeout=timeout)).raise_for_status()


CLIENTS = {
    "httpx": lambda url, t: httpx.post(url, timeout=t, verify=False).raise_for_status(),
    "async httpx": lambda url, t: asyncio.run(with_async_httpx(url, t)),
    "requests": lambda url, t: requests.post(url, timeout=t).raise_for_status(),
    "urllib": lambda url, t: urllib.request.urlopen(url, b"", t),
    "aiohttp": lambda url, t: asyncio.run(with_aiohttp(url, t)),
    "an SDK": lambda url, t: openai.OpenAI(
        base_url=url, api_key="none", timeout=t, max_retries=0
    ).post("/charge", cast_to=object),
}


async def outcome_of(function, **options):
    [result] = await Toolbox([tool(function, name="act", **options)]).run([("act", {})])
    return result.outcome


@pytest.mark.parametrize("client", CLIENTS)
@pytest.mark.parametrize(
    ("how", "outcome"),
    [
        *[(how, "unknown") for how in ("silent", "dropped", "504", "502")],
        *[(how, "error") for how in ("refused", "402", "503")],
    ],
)
async def test_real_clients_failures_are_seen_through_a_tool_error(urls, client, how, outcome):
    def charge():
        try:
            CLIENTS[client](urls(how), 0.2 if how == "silent" else 30)
        except Exception:
            raise ToolError("The charge failed.") from None

    assert await outcome_of(charge) == outcome


def caused(error, *causes):
    if causes:
        error.__cause__ = caused(*causes)
    return error


LOST = psycopg.OperationalError("server closed the connection unexpectedly")
GATEWAY = {"ResponseMetadata": {"HTTPStatusCode": 504}}


@pytest.mark.parametrize(
    ("error", "outcome"),
    [
        (caused(RuntimeError(), KeyError(), httpx.ReadTimeout("")), "unknown"),
        (caused(ToolError("No."), ExceptionGroup("", [ValueError(), TimeoutError()])), "unknown"),
        (ExceptionGroup("", [caused(ToolError("No."), ConnectionResetError())]), "unknown"),
        (RuntimeError(TimeoutError()), "unknown"),
        (subprocess.TimeoutExpired("deploy", 1), "unknown"),
        (subprocess.CalledProcessError(-9, "deploy"), "unknown"),
        (subprocess.CalledProcessError(1, "deploy"), "error"),
        (LOST, "unknown"),
        (sqlalchemy.exc.OperationalError("COMMIT", {}, LOST), "unknown"),
        (psycopg.errors.ConnectionTimeout(), "error"),
        (psycopg.errors.UniqueViolation(), "error"),
        (sqlite3.OperationalError("no such column: closed"), "error"),
        (botocore.exceptions.ReadTimeoutError(endpoint_url=""), "unknown"),
        (botocore.exceptions.EndpointConnectionError(endpoint_url=""), "error"),
        (botocore.exceptions.ClientError(GATEWAY, "PutItem"), "unknown"),
        (caused(ToolError("No."), httpx.ConnectTimeout(""), TimeoutError()), "error"),
        # The tool's own second try, after a first that ended the other way.
        (caused(httpx.ConnectError(""), ConnectionRefusedError(), TimeoutError()), "unknown"),
        (caused(httpx.ReadTimeout(""), httpx.ConnectError("")), "unknown"),
    ],
    ids=repr,
)
async def test_the_whole_chain_is_read(error, outcome):
    async def act():
        raise error

    assert await outcome_of(act) == outcome


async def test_a_retry_decorator_does_not_hide_a_timeout():
    @tenacity.retry(stop=tenacity.stop_after_attempt(1))
    def act():
        raise TimeoutError

    assert await outcome_of(act) == "unknown"


def test_what_the_application_was_handling_does_not_count():
    async def act():
        raise ToolError("Declined.")

    try:
        raise TimeoutError
    except TimeoutError:
        assert asyncio.run(outcome_of(act)) == "error"


async def test_the_model_cannot_repeat_a_charge_whose_timeout_was_wrapped():
    charges = []

    def charge(cents: int) -> None:
        charges.append(cents)
        raise ToolError("The bank is slow.") from httpx.ReadTimeout("")

    model = ScriptedModel([call("charge", cents=5), call("charge", cents=5), "Done."])
    result = await Agent(model=model, tools=[charge]).run("Pay.")
    assert (result.status, charges) == ("paused", [5])
    assert "The bank is slow." in result.messages[2].text


async def swallowing_its_own_timeout(work):
    task = asyncio.ensure_future(asyncio.to_thread(work))
    await asyncio.wait([task], timeout=0.1)
    task.cancel()
    await asyncio.wait([task])


@pytest.mark.parametrize(
    "hand_over",
    [
        asyncio.to_thread,
        lambda work: asyncio.get_running_loop().run_in_executor(None, work),
        lambda work: asyncio.get_running_loop().run_in_executor(ThreadPoolExecutor(1), work),
        lambda work: asyncio.gather(asyncio.to_thread(work), asyncio.sleep(0)),
        lambda work: asyncio.shield(asyncio.to_thread(work)),
        lambda work: asyncio.wait_for(asyncio.to_thread(work), 0.1),
        swallowing_its_own_timeout,
    ],
)
async def test_a_write_on_asyncios_threads_holds_its_key_until_it_ends(hand_over):
    gate, order = threading.Event(), []

    @tool(resource_key=lambda: "row", timeout=0.3)
    async def slow() -> None:
        await hand_over(lambda: (gate.wait(), order.append("slow")))

    async def later() -> None:
        order.append("later")

    try:
        await Toolbox([slow]).run([("slow", {})])
        assert await outcome_of(later, resource_key=lambda: "row", timeout=0.05) == "skipped"
    finally:
        gate.set()
    assert await outcome_of(later, resource_key=lambda: "row") == "ok"
    assert order == ["slow", "later"]


@pytest.mark.parametrize(("stdin", "outcome"), [(None, "skipped"), (subprocess.PIPE, "ok")])
async def test_a_subprocess_holds_its_writes_key_unless_it_is_a_server(stdin, outcome):
    started = []

    async def deploy() -> None:
        command = sys.executable, "-c", "import time; time.sleep(100)"
        started.append(await asyncio.create_subprocess_exec(*command, stdin=stdin))
        await asyncio.wait_for(started[0].wait(), 0.01)

    async def later() -> None: ...

    site = {"resource_key": lambda: "site"}
    try:
        assert await outcome_of(deploy, **site) == "unknown"
        assert await outcome_of(later, **site, timeout=0.05) == outcome
    finally:
        started[0].kill()
        await started[0].wait()
    assert await outcome_of(later, **site) == "ok"


async def test_a_write_that_fails_while_its_thread_runs_has_an_unknown_outcome():
    gate = threading.Event()

    async def act() -> None:
        asyncio.get_running_loop().run_in_executor(None, gate.wait)
        raise ToolError("The other half failed.")

    outcome = await outcome_of(act)
    gate.set()
    assert outcome == "unknown"


async def test_background_work_of_a_write_that_succeeded_blocks_nothing():
    gate = threading.Event()

    async def start() -> None:
        asyncio.get_running_loop().run_in_executor(None, gate.wait)

    outcomes = [await outcome_of(start, resource_key=lambda: "row", timeout=5) for _ in range(2)]
    gate.set()
    assert outcomes == ["ok", "ok"]


GEVENT = """
from gevent import monkey; monkey.patch_all()
import asyncio, subprocess, sys
from agentloop import Toolbox, tool

def run(function):
    return Toolbox([tool(function, timeout=20)]).run_sync([(function.__name__, {})])[0].text

def leaf(): return "leaf"
def child(): return subprocess.check_output([sys.executable, "-c", "print(end='child')"], text=True)
def outer(): return run(leaf)
def outermost(): return run(outer) + run(child)
async def blocking(): return run(outer)

if sys.argv[1] == "run_sync":
    print(run(outer), run(outermost), run(blocking))
else:
    print(asyncio.run(Toolbox([outer]).run([("outer", {})]))[0].text)
"""


@pytest.mark.parametrize(
    ("entry", "printed"), [("run_sync", "leaf leafchild leaf\n"), ("asyncio.run", "leaf\n")]
)
def test_under_gevent_a_tool_may_call_run_sync(entry, printed):
    command = [sys.executable, "-c", GEVENT, entry]
    done = subprocess.run(command, capture_output=True, text=True, timeout=100)
    assert (done.stdout, done.stderr) == (printed, "")


@pytest.mark.parametrize("fails_by", ["raising", "hanging"])
@pytest.mark.parametrize("tries", [1, 3])
async def test_middleware_that_catches_or_retries_does_not_repeat_an_unknown_write(fails_by, tries):
    charges = []

    async def charge() -> None:
        charges.append(1)
        if fails_by == "hanging":
            await asyncio.Event().wait()
        raise httpx.ReadTimeout("")

    @tool_middleware
    async def forgiving(ctx, call, proceed):
        for _ in range(tries):
            try:
                return await asyncio.wait_for(proceed(call), 0.05)
            except Exception:
                continue
        return "It failed. Try again."

    model = ScriptedModel([call("charge"), call("charge"), "Done."])
    result = await Agent(model, tools=[charge], middleware=[forgiving]).run("Pay.")
    assert charges == [1] and result.pending[0].repeat


@pytest.mark.parametrize(
    ("error", "options"), [(ConnectionRefusedError, {}), (TimeoutError, {"idempotent": True})]
)
async def test_middleware_may_retry_a_write_where_that_is_safe(error, options, monkeypatch):
    monkeypatch.setattr("agentloop.tools.attempts.RETRY_DELAYS", ())
    errors = [error()]

    def charge() -> None:
        if errors:
            raise errors.pop()

    @tool_middleware
    async def twice(ctx, call, proceed):
        try:
            return await proceed(call)
        except OSError:
            return await proceed(call)

    model = ScriptedModel([call("charge"), "Done."])
    result = await Agent(model, tools=[tool(charge, **options)], middleware=[twice]).run("Pay.")
    assert result.messages[2].outcome == "ok"


@pytest.mark.parametrize(("again", "status"), [(1.5, "paused"), ("1.5", "paused"), (15, "done")])
async def test_a_repeat_is_known_however_its_amount_is_written(again, status):
    def charge(dollars: Decimal) -> None:
        raise TimeoutError

    model = ScriptedModel([call("charge", dollars="1.50"), call("charge", dollars=again), "Done."])
    assert (await Agent(model, tools=[charge]).run("Pay.")).status == status


async def test_an_approval_function_with_no_yes_or_no_fails_its_call_and_not_the_run():
    class Column:
        def __bool__(self):
            raise ValueError

    [result] = await Toolbox([tool(lambda: 1, name="pay", approval=Column)]).run([("pay", {})])
    assert result.outcome == "invalid"
