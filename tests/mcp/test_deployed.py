"""Servers that need a login, that ask the user questions, or that are down."""

import asyncio
import json
import logging
import socket
import subprocess
import sys
import threading
import urllib.request
from contextlib import closing, suppress
from pathlib import Path
from types import ModuleType

import pytest
from click.testing import CliRunner
from mcp.client.oauth import BrowserAuth, ClientCredentialsAuth

from agentloop import Agent, Answer, ConfigError, MemoryStore, PauseError, Toolbox, ToolError, mcp
from agentloop.cli import main
from agentloop.code import code_tool
from agentloop.testing import ScriptedModel, call, replay_async
from tests.histories import outcomes, results
from tests.spans import spans  # noqa: F401
from tests.temporal.server import address, served  # noqa: F401


@pytest.fixture(scope="module")
def desk():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port, number = listener.getsockname()[1], listener.fileno()
        command = [sys.executable, Path(__file__).with_name("desk.py"), str(number)]
        process = subprocess.Popen(command, pass_fds=[number])
    yield f"http://127.0.0.1:{port}"
    process.kill()
    process.wait()


@pytest.fixture
async def taken(desk):
    async def take(what="done"):
        [result] = await Toolbox([mcp.http(f"{desk}/mcp")]).run([("take", {})])
        return result.value[what]

    await take()
    return take


def asking(url, *script, store=None, **options):
    return Agent(ScriptedModel([*script, "ok"]), tools=[mcp.http(url, **options)], store=store)


async def answer(agent, paused, decision):
    [pending] = paused.pending
    return await agent.resume(paused, {pending.id: decision})


ANSWERS = {"Which row?": {"row": 7}, "Which dish?": '{"dish": "soup"}'}


async def answer_all(agent, result):
    while result.status == "paused":
        result = await answer(agent, result, Answer(ANSWERS[result.pending[0].question.message]))
    return result


@pytest.mark.parametrize("path", ["mcp", "old"])
async def test_each_question_is_a_pause_and_the_write_happens_once(desk, taken, path):
    options = {"book": {"approval": True}}
    agent = asking(f"{desk}/{path}", call("book"), store=MemoryStore(), options=options)
    paused = await answer(agent, await agent.run("go", session="s"), True)
    [pending] = paused.pending
    assert (pending.name, pending.kind, pending.question.schema["type"]) == (
        "book",
        "external",
        "object",
    )
    result = await answer_all(agent, paused)
    assert (results(result.messages)[0].text, await taken()) == ("booked 7 soup", ["booked 7 soup"])
    await replay_async(agent, "s")


@pytest.mark.parametrize("wrong", [{"row": "x"}, {}, {"row": 1, "more": 1}, "7", "seven", object()])
async def test_a_wrong_answer_leaves_the_pause_as_it_was(desk, taken, wrong):
    agent = asking(f"{desk}/old", call("charge"))
    paused = await agent.run("go")
    with pytest.raises(PauseError, match="still pending"):
        await answer(agent, paused, Answer(wrong))
    result = await answer_all(agent, paused)
    assert (results(result.messages)[0].text, await taken()) == ("row 7", ["charged"])


@pytest.mark.parametrize(
    ("name", "decision", "told"),
    [
        ("charge", False, "decline"),
        ("charge", Answer(ToolError("Gone.")), "cancel"),
        ("sign", Answer(None), "accept"),
    ],
)
async def test_the_server_is_told_what_the_user_chose(desk, name, decision, told):
    agent = asking(f"{desk}/old", call(name))
    paused = await agent.run("go")
    assert (paused.pending[0].question.url == f"{desk}/sign") == (name == "sign")
    assert results((await answer(agent, paused, decision)).messages)[0].text == told


@pytest.mark.parametrize(
    ("path", "name", "outcome", "done"),
    [("mcp", "book", "ok", ["booked 7 soup"]), ("old", "charge", "unknown", ["charged"])],
)
async def test_on_another_connection_a_call_goes_on_or_is_unknown_but_is_not_repeated(
    desk, taken, tmp_path, path, name, outcome, done
):
    url, store = f"{desk}/{path}", tmp_path / "sessions.db"
    paused = await asking(url, call(name), store=store).run("go", session="s")
    result = await answer_all(asking(url, store=store), paused)
    assert (outcomes(result.messages), await taken()) == ([outcome], done)


async def test_a_question_that_is_never_answered_leaves_its_write_unknown(desk):
    paused = await asking(f"{desk}/old", call("charge")).run("go")
    assert outcomes(paused.messages) == ["unknown"]


async def test_a_question_that_could_be_about_either_of_two_calls_goes_to_neither(desk):
    both = [call("charge", in_pairs=True)] * 2
    agent = asking(f"{desk}/old", both, options={"charge": {"read_only": True}})
    result = await agent.run("go")
    assert "error" in outcomes(result.messages)


@pytest.mark.parametrize("where", ["script", "sub-agent", "toolbox"])
@pytest.mark.parametrize("path", ["mcp", "old"])
async def test_a_question_comes_out_of_any_depth(desk, taken, where, path):
    servers = mcp.http(f"{desk}/{path}")
    if where == "toolbox":
        box = Toolbox([servers], approve=lambda call: Answer(ANSWERS[call.question.message]))
        await box.run([("book", {})])
    else:
        script, tools = [call("run_code", code="await book()")], [code_tool([servers])]
        if where == "sub-agent":
            script = [call("clerk", prompt="Book."), call("book"), "done"]
            tools = [Agent(name="clerk", tools=[servers]).as_tool()]
        agent = Agent(ScriptedModel([*script, "ok"]), tools=tools)
        await answer_all(agent, await agent.run("go"))
    assert await taken() == ["booked 7 soup"]


@pytest.mark.parametrize("path", ["mcp", "old"])
async def test_a_question_pauses_a_run_on_temporal(desk, taken, address, path):  # noqa: F811
    async with served(address, asking(f"{desk}/{path}", call("book"))) as client:
        await answer_all(client, await client.run("go"))
    assert await taken() == ["booked 7 soup"]


async def test_with_elicitation_off_no_run_pauses(desk):
    result = await asking(f"{desk}/mcp", call("book"), elicitation=False).run("go")
    assert outcomes(result.messages) == ["error"]


def robot(desk, secret="SECRET-of-the-client"):
    url = f"{desk}/private"
    return ClientCredentialsAuth(
        url, issuer=desk, client_id="robot", client_secret=secret, scopes=[]
    )


def person():
    browser = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    async def open_url(url):
        threading.Thread(target=lambda: browser.open(url).close(), daemon=True).start()

    return BrowserAuth("test", open_url=open_url)


@pytest.mark.parametrize(
    ("auth", "grants"),
    [
        (robot, ["client_credentials"] * 2),
        (lambda desk: person(), ["authorization_code", "refresh_token"]),
    ],
)
async def test_tokens_are_got_renewed_and_kept_secret(
    desk,
    taken,
    tmp_path,
    caplog,
    spans,  # noqa: F811
    auth,
    grants,
):
    caplog.set_level(logging.DEBUG)
    script = [call("quote"), call("revoke"), call("quote", fail=True), "ok", call("quote")]
    agent = asking(f"{desk}/private", *script, store=tmp_path / "s.db", auth=auth(desk))
    await agent.run("go", session="s")
    result = await agent.run("again", session="s")
    said = [each.text for each in results(result.messages)]
    assert said[0] == said[3] == "Your token is [hidden]" and "Bad token [hidden]" in said[2]
    assert await taken("grants") == grants
    traced = "".join(span.to_json() for span in spans.all)
    stored = b"".join(file.read_bytes() for file in tmp_path.iterdir() if file.is_file())
    assert "execute_tool quote" in traced and b"[hidden]" in stored
    assert "SECRET" not in caplog.text + traced + stored.decode(errors="replace")


async def test_a_failed_login_says_so_and_quotes_no_secret(desk):
    with pytest.raises(mcp.ServerError, match="authorization failed") as raised:
        await asking(f"{desk}/private", auth=robot(desk, "SECRET-but-wrong")).run("go")
    assert "SECRET" not in str(raised.value)


async def test_a_write_that_could_not_be_authorised_was_not_run(desk, taken):
    script = [call("revoke", for_good=True), call("quote")]
    result = await asking(f"{desk}/private", *script, auth=robot(desk)).run("go")
    refused = results(result.messages)[1]
    assert (refused.outcome, "authorization failed" in refused.text) == ("error", True)
    assert "SECRET" not in refused.text
    await taken()


@pytest.fixture
def config(desk, tmp_path):
    path = tmp_path / "mcp.json"
    servers = {"desk": {"url": f"{desk}/private"}, "dead": {"command": str(tmp_path / "missing")}}
    path.write_text(json.dumps({"mcpServers": servers}))
    return lambda **options: mcp.from_config(path, **{"auth": {"desk": robot(desk)}} | options)


async def test_a_run_goes_on_without_one_server_and_the_model_and_the_log_are_told(config, caplog):
    model = ScriptedModel([call("desk__take"), "ok"])
    servers = config(options={"dead__wipe": {"approval": True}})
    assert outcomes((await Agent(model, tools=[servers]).run("go")).messages) == ["ok"]
    assert "The MCP server dead is down" in model.requests[0].system
    assert "Cannot connect to the MCP server dead" in caplog.text


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"required": "dead"}, mcp.ServerError),
        ({"required": True}, mcp.ServerError),
        ({"auth": {}}, mcp.ServerError),
        ({"required": "daed"}, ConfigError),
        ({"exclude": "desk__tkae"}, ConfigError),
        ({"auth": {"dsek": None}}, ConfigError),
        ({"auth": {"desk": "a token"}}, ConfigError),
    ],
)
async def test_a_run_raises_without_a_required_server_or_any_and_for_a_slip(config, options, error):
    with pytest.raises(error):
        await Agent(ScriptedModel(["ok"]), tools=[config(**options)]).run("go")


@pytest.mark.warm
async def test_a_server_that_was_down_is_tried_again_by_the_next_run(tmp_path):
    script = tmp_path / "server.py"
    model = ScriptedModel(["ok", "ok"])
    async with mcp.stdio(sys.executable, script, required=False) as servers:
        agent = Agent(model, tools=[servers])
        await agent.run("go")
        script.write_text(Path(__file__).with_name("shop.py").read_text())
        await agent.run("go")
    assert [(bool(r.tools), "is down" in r.system) for r in model.requests] == [
        (False, True),
        (True, False),
    ]


async def test_no_run_waits_for_a_server_that_has_hung_and_it_is_used_once_it_answers(desk):
    async def gateway(reader, writer):
        async def copy(source, target):
            with closing(target), suppress(ConnectionError):
                while data := await source.read(65536):
                    target.write(data)

        await awake.wait()
        answers, requests = await asyncio.open_connection("127.0.0.1", desk.rpartition(":")[2])
        await asyncio.gather(copy(reader, requests), copy(answers, writer))

    awake, model = asyncio.Event(), ScriptedModel(lambda _: "ok")
    async with await asyncio.start_server(gateway, "127.0.0.1", 0) as server:
        url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/mcp"
        async with mcp.http(url, required=False, connect_timeout=0.5) as servers:
            agent = Agent(model, tools=[servers])
            awake.set()
            await agent.run("go")
            assert "is down" in model.requests[0].system  # had it waited, it would have the tools
            async with asyncio.timeout(30):
                while not model.requests[-1].tools:
                    await agent.run("go")


@pytest.mark.parametrize(("typed", "action"), [("no", "decline"), ("maybe\ny", "accept")])
def test_in_a_chat_a_question_with_no_form_takes_a_yes_or_a_no(desk, monkeypatch, typed, action):
    model = ScriptedModel([call("sign"), "ok"])
    app = ModuleType("signer")
    app.agent = Agent(model, tools=[mcp.http(f"{desk}/old")])
    monkeypatch.setitem(sys.modules, "signer", app)
    monkeypatch.setattr(sys, "path", sys.path.copy())

    shown = CliRunner().invoke(main, ["chat", "signer:agent"], f"Sign\n{typed}\n").stderr
    assert f"Sign here.\n{desk}/sign" in shown
    assert model.requests[1].messages[-1].text == action
