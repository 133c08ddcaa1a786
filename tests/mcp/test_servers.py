import asyncio
import gc
import io
import json
import logging
import os
import pickle
import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, ExitStack, contextmanager, nullcontext
from pathlib import Path

import pytest
from mcp import Client

from agentloop import Agent, ConfigError, Media, MemoryStore, Toolbox, mcp
from agentloop.adapters import OpenAIChat
from agentloop.code import code_tool
from agentloop.testing import FakeProvider, ScriptedModel, call

pytestmark = pytest.mark.warm

SHOP = str(Path(__file__).with_name("shop.py"))
SECRET = "open-sesame"
HEADERS = {"Authorization": f"Bearer {SECRET}"}


def over_stdio(**options):
    return mcp.stdio(sys.executable, SHOP, env={"TOKEN": SECRET}, **options)


class Web:
    """The shop over HTTP, on a port that it keeps when it is restarted."""

    def __init__(self):
        self.port = 0

    def start(self):
        with socket.create_server(("127.0.0.1", self.port)) as listener:
            self.port, number = listener.getsockname()[1], listener.fileno()
            self.process = subprocess.Popen([sys.executable, SHOP, str(number)], pass_fds=[number])

    def stop(self):
        self.process.kill()
        self.process.wait()

    def tools(self, path="/mcp", headers=HEADERS, **options):
        return mcp.http(f"http://127.0.0.1:{self.port}{path}", headers=headers, **options)


@contextmanager
def serving():
    web = Web()
    web.start()
    try:
        yield web
    finally:
        web.stop()


@pytest.fixture(scope="module")
def web():
    with serving() as web:
        yield web


@pytest.fixture(scope="module", params=["stdio", "/mcp", "/old", "/legacy"])
def shop(request, web):
    with over_stdio() if request.param == "stdio" else web.tools(request.param) as servers:
        yield servers


async def use(servers, name, /, **arguments):
    return (await Toolbox([servers]).run([(name, arguments)]))[0]


async def tools_of(servers):
    async with servers.open_tools() as tools:
        return {tool.name: tool for tool in tools}


def is_running(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    return True


async def until(condition):
    while not condition():
        await asyncio.sleep(0.01)


async def test_every_page_is_listed_and_a_broken_tool_spoils_no_other(shop):
    tools = await tools_of(shop)
    assert len(tools) == 12 and "hang" in tools and "broken" not in tools
    assert tools["get_order"].spec.description == "Look an order up."


@pytest.mark.parametrize("model", ["openai:gpt-6.2-sol", "openai-chat:x", "anthropic:claude-x"])
async def test_an_illegal_name_and_a_schema_without_properties_suit_every_provider(
    web, serve, model
):
    def script(request):
        if request.turns:
            return request.results[0]
        specs = [spec.get("function", spec) for spec in request.body["tools"]]
        pid = next(spec for spec in specs if spec["name"] == "pid")
        assert (pid.get("parameters") or pid["input_schema"])["properties"] == {}
        return call(next(spec["name"] for spec in specs if "harbour" in spec["name"]), berth="7")

    fake = serve(script)
    assert (await Agent(model, tools=[web.tools()]).run("Book.")).output == "Booked 7."
    assert fake.refusals == []


async def test_structured_content_is_data_and_is_sent_once(shop):
    order = await use(shop, "get_order", order_id=4)
    assert order.value == {"id": 4, "items": ["rope"]} == json.loads(order.text)
    assert [each["id"] for each in json.loads((await use(shop, "orders")).text)] == [1, 2]
    assert (await use(shop, "harbour.book", berth="7")).text == "Booked 7."


LONG = 'print("a")\n' * 50


@pytest.mark.parametrize(
    ("texts", "data", "shown"),
    [
        (["Only the first is shown."], {"ids": [1]}, 'Only the first is shown.\n{"ids":[1]}'),
        (["Order 7 is late."], {"id": 7, "state": "late"}, "Order 7 is late."),
        ([LONG], {"content": LONG}, LONG),
        (['{"a": 1}'], {"content": '{"a": 1}'}, '{"a": 1}'),
        ([LONG], {"text": LONG, "lines": 50}, LONG + '\n{"text":"[as above]","lines":50}'),
        (['{\n  "a": 1\n}'], {"a": 1}, '{"a":1}'),
        ([], {"a": 1}, '{"a":1}'),
    ],
)
async def test_the_model_gets_the_content_and_any_data_that_it_lacks(web, texts, data, shown):
    result = await use(web.tools(), "narrated", texts=texts, data=data)
    assert (result.text, result.value) == (shown, data)


async def test_a_servers_instructions_come_with_its_tools(shop, web):
    for toolset in (shop, code_tool([shop])):
        async with toolset.open_tools() as tools:
            assert tools.instructions.endswith("MCP server shop:\nPrices are in cents.")
    for servers in (web.tools(instructions=False), web.tools(exclude="*")):
        async with servers.open_tools() as tools:
            assert tools.instructions == ""


async def test_tools_that_come_and_go_are_followed_while_they_are_open(shop):
    async with shop.open_tools() as tools, code_tool([shop]).open_tools() as code:
        before = code[0]
        await use(tools, "sign_in")
        await until(lambda: "account" in [tool.name for tool in tools])
        assert (await use(code, "run_code", code="await account()")).text == "Yours."
        assert code[0] is code[0] is not before
        await use(tools, "sign_in", leave=True)
        await until(lambda: "account" not in [tool.name for tool in tools])


async def test_a_tool_that_a_call_adds_is_there_when_it_returns_and_has_its_options():
    options = {"*": {"approval": True}, "sign_in": {"approval": False}}
    async with over_stdio(options=options).open_tools() as tools:
        await use(tools, "sign_in")
        assert (await use(tools, "account")).outcome == "denied"


async def test_a_later_run_has_the_tools_that_an_earlier_one_added():
    model = ScriptedModel([call("sign_in"), "In.", call("account"), "Done."])
    async with over_stdio() as servers:
        agent = Agent(model, tools=[servers])
        for _ in range(2):
            await agent.run("Go.")
    assert model.requests[3].results == ["Yours."]


@pytest.mark.parametrize("status", [401, 429])
async def test_a_refusal_has_its_status_and_only_a_read_is_retried(web, status, monkeypatch):
    monkeypatch.setattr("agentloop.tools.attempts.RETRY_DELAYS", (0, 0))
    async with web.tools(f"/flaky/{status}", trust_hints=True) as servers:
        assert (await use(servers, "get_order", order_id=1)).outcome == "ok"
        refused = await use(servers, "pid")
        assert refused.outcome == "error" and f"HTTP {status}" in refused.text
        assert (await use(servers, "pid")).outcome == "ok"


async def test_a_long_wait_is_left_to_the_model(web):
    result = await use(web.tools("/lossy/429", trust_hints=True), "get_order", order_id=1)
    assert "try again in 3600 seconds" in result.text


@pytest.mark.parametrize(
    ("code", "words", "outcome"),
    [
        (-32000, "No such berth", "error"),
        (-32001, "Not allowed", "error"),
        (-32000, "Connection closed", "unknown"),  # as a proxy says of the server behind it
        (-32001, "Request timed out", "unknown"),
    ],
)
async def test_a_servers_own_error_is_a_verdict(shop, code, words, outcome):
    result = await use(shop, "refuse", words=words, protocol=True, code=code)
    assert result.outcome == outcome and words in result.text


async def test_a_result_hides_credentials_and_no_other_setting():
    secret, plain = "0123456789abcdef", "harbour-bookings-eu"
    env = {"SHOP_API_KEY": secret, "DB": f"postgresql://me:x{secret[::-1]}@db/a"}
    env |= {"PROJECT_KEY": plain, "PASSWORD": "postgres"}
    async with mcp.stdio(sys.executable, SHOP, env=env) as servers:
        seen = [(await use(servers, "variable", name=name)).value for name in env]
    assert seen == ["[hidden]", "postgresql://me:[hidden]@db/a", plain, "postgres"]


async def test_an_older_server_leaves_no_failed_span(web, spans, monkeypatch):
    monkeypatch.setattr("mcp.shared._otel._tracer", spans.tracer)
    await use(web.tools("/old"), "pid")
    assert spans.one("MCP send server/discover")
    assert [span.name for span in spans.all if not span.status.is_ok or span.events] == []


async def test_images_files_and_links_are_kept(shop):
    text, image = (await use(shop, "photo", size=3_000_000)).content
    assert (text.text, image) == ("A photo.", Media.from_bytes(b"x" * 3_000_000, "image/png"))
    text, document, link = (await use(shop, "files")).content
    assert text.text == "shop://a:\nHello" and "shop://d" in link.text
    assert document == Media("application/pdf", "eA==", name="c.pdf")


@pytest.mark.parametrize("protocol", [False, True])
async def test_the_model_gets_an_error_without_its_secret_and_a_span_gets_none_of_it(
    shop,
    protocol,
    monkeypatch,
    spans,
):
    monkeypatch.setattr("mcp.shared._otel._tracer", spans.tracer)
    result = await use(shop, "refuse", words=f"Bad token {SECRET}", protocol=protocol)
    assert (result.outcome, result.text) == ("error", "Bad token [hidden]")
    recorded = "".join(span.to_json() for span in spans.all)
    assert "tools/call" in recorded and "Bad token" not in recorded


async def test_a_script_sees_the_return_types_and_gets_data(shop):
    tool = code_tool([shop])
    shown = (await tools_of(tool))["run_code"].spec.description
    assert "get_order(order_id: int) -> Order:" in shown and "orders() -> list[Order]" in shown
    code = "await harbour_book((await orders())[0]['items'][0])"
    assert (await use(tool, "run_code", code=code)).text == "Booked rope."


async def test_runs_on_any_thread_or_event_loop_share_a_server_that_is_held_open(shop):
    model = ScriptedModel(lambda request: request.results[0] if request.turns else call("pid"))
    agent = Agent(model, tools=[shop])
    with ThreadPoolExecutor(4) as pool:
        runs = [pool.submit(agent.run_sync, "Go.") for _ in range(2)]
        runs += [pool.submit(asyncio.run, agent.run("Go.")) for _ in range(2)]
        results = await asyncio.gather(*map(asyncio.wrap_future, runs), agent.run("Go."))
    assert len({int(result.output) for result in results}) == 1


def test_leaving_does_not_wait_for_an_event_loop_that_a_tool_blocks():
    began, left, in_time = threading.Event(), threading.Event(), []

    async def block() -> None:
        began.set()
        in_time.append(left.wait(5))

    agent = Agent(ScriptedModel([call("block"), "Done."]), tools=[block])
    with ThreadPoolExecutor() as threads:
        with ExitStack() as stack:
            over_stdio().keep_running(stack)
            threads.submit(agent.run_sync, "go")
            began.wait()
        left.set()
    assert in_time == [True]


async def test_a_hint_counts_only_if_it_is_trusted(web):
    async def reads(**options):
        tools = await tools_of(web.tools(**options))
        return [name for name, tool in tools.items() if tool.policy.read_only]

    assert await reads() == []
    assert await reads(trust_hints=True) == ["get_order", "die"]
    assert await reads(trust_hints="get_*") == ["get_order"]
    assert await reads(trust_hints=True, options={"die": {"read_only": False}}) == ["get_order"]


async def test_tools_can_be_filtered_and_given_options(web):
    options = {"get_order": {"approval": lambda order_id: order_id > 1}, "*": {"approval": True}}
    servers = web.tools(include=["*order*", "pid"], exclude="orders", options=options)
    assert list(await tools_of(servers)) == ["get_order", "pid"]
    calls = [("get_order", {"order_id": 1}), ("pid", {})]
    assert [result.outcome for result in await Toolbox([servers]).run(calls)] == ["ok", "denied"]


async def test_a_misspelt_tool_or_option_is_refused(web):
    with pytest.raises(ConfigError, match=r"'get_ordr' in options matches no MCP tool.*get_order"):
        await tools_of(web.tools(options={"get_ordr": {"approval": True}}))
    with pytest.raises(ConfigError, match="unknown option: aproval"):
        await tools_of(web.tools(options={"pid": {"aproval": True}}))
    with pytest.raises(ConfigError, match="no option approval"):
        web.tools(approval=True)


async def test_names_that_clash_are_refused_until_one_has_a_prefix(web):
    with pytest.raises(ConfigError, match="Two tools are named"):
        await Toolbox([web.tools(), web.tools()]).run([])
    both = Toolbox([web.tools(), web.tools(prefix="b_")])
    assert [r.outcome for r in await both.run([("pid", {}), ("b_pid", {})])] == ["ok", "ok"]


async def test_a_files_servers_have_their_names_as_prefixes(web, tmp_path, monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", SECRET)
    entries = {
        "near": {"command": sys.executable, "args": [SHOP], "env": {"A": "${SHOP_TOKEN}"}},
        "far": {
            "url": f"http://127.0.0.1:{web.port}/mcp",
            "headers": {"Authorization": "Bearer ${env:SHOP_TOKEN}"},
            "disabledTools": ["die"],
        },
    }
    (tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": entries}))
    async with mcp.from_config(tmp_path / "mcp.json") as servers:
        assert (await use(servers, "far__pid")).value == web.process.pid
        assert (await use(servers, "near__variable", name="A")).text == SECRET
        assert (await use(servers, "near__variable", name="SHOP_TOKEN")).text == "unset"
        assert {"near__die", "far__die"} & set(await tools_of(servers)) == {"near__die"}


async def test_a_write_that_times_out_is_unknown_and_is_cancelled_on_the_server(web, tmp_path):
    async with web.tools(options={"hang": {"timeout": 1}}) as servers:
        mark = tmp_path / "mark"
        assert (await use(servers, "hang", path=str(mark))).outcome == "unknown"
        await until(lambda: not mark.exists() or mark.read_text() == "cancelled")
        assert (await use(servers, "pid")).outcome == "ok"


async def test_a_write_in_flight_when_the_server_dies_is_unknown_and_not_repeated(tmp_path):
    arguments = {"path": str(tmp_path / "mark")}
    model = ScriptedModel([call("die", **arguments), call("pid"), call("die", **arguments)])
    result = await Agent(model, tools=[over_stdio()]).run("Go.")
    lost, pid = model.requests[2].results
    assert "Outcome unknown" in lost and (tmp_path / "mark").read_text() == "x"
    assert result.status == "paused" and "has been restarted" in pid


async def test_a_read_is_retried_and_a_write_reconnects_after_the_server_dies(tmp_path):
    async with over_stdio(trust_hints=True).open_tools() as tools:
        assert (await use(tools, "die", path=str(tmp_path / "mark"))).text == "alive"
        first = (await use(tools, "pid")).value
        os.kill(first, signal.SIGKILL)
        await until(lambda: not is_running(first))
        await asyncio.sleep(0.2)  # until its pipe's end has been read
        assert is_running((await use(tools, "pid")).value)


@pytest.mark.parametrize("path", ["/mcp", "/old"])
async def test_an_http_server_that_dies_and_comes_back(path, tmp_path):
    with serving() as web:
        async with web.tools(path).open_tools() as tools:
            assert (await use(tools, "die", path=str(tmp_path / "mark"))).outcome == "unknown"
            web.stop()
            down = await use(tools, "pid")
            assert down.outcome == "error" and down.text.startswith("Not run")
            web.start()
            assert (await use(tools, "pid")).value == web.process.pid
    assert (tmp_path / "mark").read_text() == "x"


@pytest.mark.parametrize(
    ("status", "outcome"), [(504, "unknown"), (200, "unknown"), (202, "unknown"), (403, "error")]
)
async def test_a_write_that_a_gateway_takes_and_does_not_answer_is_unknown(web, status, outcome):
    assert (await use(web.tools(f"/lossy/{status}"), "pid")).outcome == outcome


async def test_an_idempotent_write_is_retried_and_is_unknown_if_that_fails(
    web, tmp_path, monkeypatch
):
    monkeypatch.setattr("agentloop.tools.attempts.RETRY_DELAYS", (0, 0))
    options = {"*": {"idempotent": True}}
    assert (await use(over_stdio(options=options), "die", path=str(tmp_path / "a"))).text == "alive"
    assert (await use(web.tools("/lossy/504", options=options), "pid")).outcome == "unknown"


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: mcp.stdio(["npx", "server"]), "word by word"),
        (lambda: mcp.http(None), "needs a command, or a URL"),
        (lambda: mcp.http("http://[::1"), "valid host"),
        (lambda: mcp.http("http://127.0.0.1:port"), "valid host and port"),
        (lambda: over_stdio(options={"*": True}), "each pattern to a dict"),
    ],
)
def test_a_misshapen_server_is_refused_at_once(make, words):
    with pytest.raises(ConfigError, match=words):
        make()


async def test_none_stands_for_an_options_default(web):
    assert len(await tools_of(web.tools(include=None, options=None, connect_timeout=None))) == 12


async def test_a_password_in_the_url_is_hidden_in_errors():
    (endpoint,) = mcp.http(f"http://me:{SECRET}@127.0.0.1:9")._endpoints
    assert endpoint.redact(f"Bad password {SECRET}") == "Bad password [hidden]"


async def test_the_sdks_span_is_inside_the_tools(shop, spans, monkeypatch):
    monkeypatch.setattr("mcp.shared._otel._tracer", spans.tracer)
    await use(shop, "pid")
    (sent,) = [span for span in spans.all if "tools/call" in span.name]
    assert sent.parent.span_id == spans.one("execute_tool pid").context.span_id


async def test_a_server_that_cannot_start_says_why(web, tmp_path):
    for servers, why in [
        (mcp.stdio(tmp_path / "absent"), "No such file"),
        (mcp.stdio(f"absent --key a/{SECRET}"), "given one by one"),
        (over_stdio(stderr=io.StringIO()), "real file"),
        (mcp.stdio(sys.executable, "-c", "exit(1)"), "its process ended"),
        (web.tools(f"/mcp?key={SECRET}", {"Authorization": "wrong"}), "HTTP 401"),
    ]:
        with pytest.raises(mcp.ServerError, match=why) as caught:
            await Agent(ScriptedModel([]), tools=[servers]).run("Go.")
        assert SECRET not in f"{caught.value} {servers!r}" and caught.value.__cause__ is None


@pytest.mark.parametrize("cancel", [False, True])
async def test_a_server_that_never_answers_is_stopped(tmp_path, cancel):
    mark = tmp_path / "pid"
    script = 'echo $$ > "$0.new"; mv "$0.new" "$0"; exec sleep 600'
    servers = mcp.stdio("sh", "-c", script, mark, connect_timeout=600 if cancel else 0.5)
    task = asyncio.create_task(use(servers, "pid"))
    await until(mark.exists)
    if cancel:
        task.cancel()
    with pytest.raises(asyncio.CancelledError if cancel else mcp.ServerError):
        await task
    assert not is_running(int(mark.read_text()))


async def test_one_task_may_open_a_server_and_another_close_it_leaking_nothing(web, capfd, caplog):
    caplog.set_level(logging.DEBUG)
    threads = set(threading.enumerate())
    servers = await asyncio.create_task(over_stdio().__aenter__())
    pid = (await use(servers, "pid")).value
    await use(servers, "refuse", words=SECRET)
    await asyncio.create_task(servers.__aexit__())
    assert not is_running(pid)
    assert not [t for t in set(threading.enumerate()) - threads if t.name == "agentloop-mcp"]
    await use(web.tools(f"/mcp?key={SECRET}"), "pid")
    assert SECRET not in caplog.text + "".join(capfd.readouterr())


async def test_stderr_goes_to_the_file_that_is_given(tmp_path):
    with open(tmp_path / "log", "w") as file, pytest.raises(mcp.ServerError):
        await tools_of(mcp.stdio("sh", "-c", "echo why >&2", stderr=file))
    assert (tmp_path / "log").read_text() == "why\n"


@pytest.mark.warm(False)
def test_a_server_that_is_never_closed_ends_with_the_process(tmp_path):
    # The shell outlives the server, so a closed pipe alone would not end it.
    program = f"""
from agentloop import mcp
script = 'echo $$ > pid; "$0" "$1"; exec sleep 600'
mcp.stdio("sh", "-c", script, {sys.executable!r}, {SHOP!r}).__enter__()
"""
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)
    assert not is_running(int((tmp_path / "pid").read_text()))


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "mcp", None)
    with pytest.raises(ConfigError, match="pip install mcp"):
        mcp.stdio("server")


@pytest.mark.parametrize("scripted", [False, True])
@pytest.mark.parametrize("wanted", [False, True])
async def test_a_servers_instructions_reach_the_model(web, scripted, wanted):
    servers = web.tools(instructions=wanted)
    with FakeProvider(["Done."]) as provider:
        address, key = provider.env["OPENAI_BASE_URL"], provider.env["OPENAI_API_KEY"]
        model = OpenAIChat("x", base_url=address, api_key=key)
        tools = [code_tool([servers]) if scripted else servers]
        await Agent(model, tools=tools, instructions="Be brief.").run("Go.")
    system = provider.requests[0].body["messages"][0]["content"]
    assert system.startswith("Be brief.") and ("Prices are in cents." in system) == wanted


@pytest.mark.parametrize("scripted", [False, True])
async def test_tools_come_and_go_within_one_run(scripted):
    calls = [call("sign_in"), call("account"), call("sign_in", leave=True), call("account")]
    if scripted:
        lines = ["sign_in()", "account()", "sign_in(leave=True)", "account()"]
        calls = [call("run_code", code=f"await {line}") for line in lines]
    model, servers = ScriptedModel([*calls, "Done."]), over_stdio()
    await Agent(model, tools=[code_tool([servers]) if scripted else servers]).run("Go.")
    assert model.requests[2].results[-1] == "Yours."
    assert ("NameError" if scripted else "Unknown tool") in model.requests[4].results[-1]


async def test_the_model_is_told_once_that_a_server_was_restarted_over_a_pause():
    script = [call("sign_in"), call("harbour.book", berth="A"), call("pid"), "Done."]
    model, store = ScriptedModel(script), MemoryStore()

    def agent():  # as another process would have it
        servers = over_stdio(options={"harbour.book": {"approval": True}})
        return Agent(model, tools=[servers], store=store)

    [pending] = (await agent().run("Go.", session="s")).pending
    await agent().resume("s", {pending.id: True})
    told = ["has been restarted" in result for result in model.requests[-1].results]
    assert told == [False, True, False]


@pytest.mark.parametrize("held_open", [False, True])
async def test_the_model_is_told_once_that_a_server_was_restarted_between_runs(held_open):
    model = ScriptedModel([call("sign_in"), "In.", call("pid"), call("pid"), "Done."])
    servers = over_stdio(options={"pid": {"read_only": True}})
    agent = Agent(model, tools=[servers], store=MemoryStore())
    async with servers if held_open else nullcontext():
        await agent.run("Sign in.", session="s")
        await agent.run("Go on.", session="s")
    told = ["has been restarted" in result for result in model.requests[-1].results]
    assert told == [False, not held_open, False]


async def test_a_restart_is_told_to_the_model_and_stays_out_of_a_scripts_data(tmp_path):
    code = f"try: await die({str(tmp_path / 'mark')!r})\nexcept ToolError: pass\n"
    code += "await harbour_book('A') == 'Booked A.'"
    result = await use(code_tool([over_stdio()]), "run_code", code=code)
    assert result.value == "true" and "has been restarted" in result.notice


async def test_calls_share_one_connection_on_every_transport(shop):
    results = await Toolbox([shop]).run([("pid", {})] * 3)
    assert [result.notice for result in results] == [""] * 3


@pytest.mark.parametrize("store", [None, MemoryStore()])
@pytest.mark.parametrize("scripted", [False, True])
def test_a_server_lasts_over_a_pause_until_the_run_ends(store, scripted):
    servers = over_stdio(options={"harbour.book": {"approval": True}})
    calls = [call("pid"), call("harbour.book", berth="A"), call("pid")]
    if scripted:
        calls = [
            call("run_code", code=f"await {f}") for f in ("pid()", "harbour_book('A')", "pid()")
        ]
    model = ScriptedModel([*calls, "Done."])
    agent = Agent(model, tools=[code_tool([servers]) if scripted else servers], store=store)
    paused = agent.run_sync("Go.")
    pickle.dumps(paused)
    agent.resume_sync(paused, {paused.pending[0].id: True})
    before, _, after = model.requests[-1].results
    assert before == after and not is_running(int(after))


async def test_a_server_stops_when_its_paused_result_is_dropped():
    model = ScriptedModel([call("pid"), call("sign_in")])
    paused = await Agent(model, tools=[over_stdio(options={"sign_in": {"approval": True}})]).run(
        "Go."
    )
    pid = int(model.requests[1].results[0])
    assert is_running(pid)
    del paused
    async with asyncio.timeout(20):
        await until(lambda: not (gc.collect() or is_running(pid)))


async def test_runs_that_start_together_share_a_listing_and_a_later_run_has_its_own(monkeypatch):
    first_pages, list_tools = [], Client.list_tools

    def counted(client, cursor):
        first_pages.extend([] if cursor else [client])
        return list_tools(client, cursor=cursor)

    monkeypatch.setattr(Client, "list_tools", counted)
    servers = mcp.stdio(sys.executable, Path(__file__).with_name("shop.py"))
    agent = Agent(ScriptedModel(lambda _: "ok"), tools=[servers])
    async with AsyncExitStack() as stack:
        opening = [stack.enter_async_context(servers.open_tools()) for _ in range(20)]
        assert all(await asyncio.gather(*opening))
        assert (together := len(first_pages)) <= 2
        await agent.run("go")
        assert len(first_pages) == together + 1
