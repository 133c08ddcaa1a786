"""The client against the protocol's reference servers. No tool here uses the network."""

import json
import random
import subprocess
import sys

import pytest

from agentloop import Agent, Answer, Media, Toolbox, mcp
from agentloop.code import code_tool
from agentloop.testing import ScriptedModel, call

SOURCE = 'def greet():\n    print("Hello")\n'


async def use(servers, name, /, **arguments):
    return (await Toolbox([servers]).run([(name, arguments)]))[0]


@pytest.fixture
def files(program, tmp_path):
    return mcp.stdio(program("mcp-server-filesystem"), tmp_path)


async def test_the_model_gets_a_file_as_text_and_a_script_gets_its_data(files, tmp_path):
    (path := tmp_path / "a.py").write_text(SOURCE)
    async with files:
        assert (await use(files, "read_text_file", path=str(path))).text == SOURCE
        code = f"len((await read_text_file({str(path)!r}))['content'])"
        assert (await use(code_tool([files]), "run_code", code=code)).text == str(len(SOURCE))


async def test_a_long_file_is_cut_and_read_on_as_text(files, tmp_path):
    (path := tmp_path / "a.py").write_text(SOURCE * 20_000)
    model = ScriptedModel([call("read_text_file", path=str(path)), "Read."])
    await Agent(model, tools=[files]).run("Read it.")
    (shown,) = model.requests[1].results
    assert shown.startswith(SOURCE) and "truncated" in shown


async def test_the_model_gets_an_image_and_none_of_its_base64(files, tmp_path):
    data = b"\x89PNG\r\n\x1a\n" + random.Random(0).randbytes(300_000)
    (path := tmp_path / "a.png").write_bytes(data)
    model = ScriptedModel([call("read_media_file", path=str(path)), "Seen."])
    result = await Agent(model, tools=[files]).run("Look.")
    assert result.messages[2].parts == (Media.from_bytes(data, "image/png"),)


async def test_a_healthy_run_has_no_failed_span(files, spans, monkeypatch):
    monkeypatch.setattr("mcp.shared._otel._tracer", spans.tracer)
    await use(files, "list_allowed_directories")
    assert spans.one("MCP send server/discover")
    assert [span.name for span in spans.all if not span.status.is_ok] == []


async def test_the_everything_server(program):
    token = "0123456789abcdef"
    servers = mcp.stdio(program("mcp-server-everything"), env={"API_TOKEN": token})
    async with servers.open_tools() as tools:
        assert "Everything Server" in tools.instructions
        assert "simulate-research-query" not in [tool.name for tool in tools]  # it needs tasks
        assert "is 5" in (await use(tools, "get-sum", a=2, b=3)).text
        weather = await use(tools, "get-structured-content", location="Chicago")
        assert json.loads(weather.text) == weather.value and "humidity" in weather.value
        assert any(isinstance(p, Media) for p in (await use(tools, "get-tiny-image")).parts)
        assert json.loads((await use(tools, "get-env")).text)["API_TOKEN"] == "[hidden]"


async def test_the_git_and_time_servers_from_an_editors_file(program, tmp_path):
    subprocess.run([program("git"), "init", "-q", tmp_path], check=True)
    entries = {name: {"command": program(f"mcp-server-{name}")} for name in ("git", "time")}
    (tmp_path / ".mcp.json").write_text(json.dumps({"mcpServers": entries}))
    async with mcp.from_config(tmp_path / ".mcp.json") as servers:
        assert ".mcp.json" in (await use(servers, "git__git_status", repo_path=".")).text
        zones = {"source_timezone": "UTC", "target_timezone": "Asia/Tokyo"}
        assert "T21:00" in (await use(servers, "time__convert_time", time="12:00", **zones)).text
        assert (await use(servers, "time__get_current_time", timezone="Mars")).outcome == "error"


RESTART = """
import asyncio, fcntl, os, socket, struct, subprocess, sys, time
from agentloop import Toolbox, mcp

program, transport, path = sys.argv[1:]
with socket.socket() as control:  # SIOCSIFFLAGS: a new namespace has its loopback down
    fcntl.ioctl(control, 0x8914, struct.pack("16sH22x", b"lo", 1))

def start():
    env = os.environ | {"PORT": "3001"}
    server = subprocess.Popen([program, transport], env=env, stdout=subprocess.DEVNULL)
    while server.poll() is None:
        with socket.socket() as probe:
            if not probe.connect_ex(("127.0.0.1", 3001)):
                return server
        time.sleep(0.05)

async def main():
    server = start()
    try:
        async with mcp.http(f"http://127.0.0.1:3001{path}").open_tools() as tools:
            for message in "ab":
                print((await Toolbox(tools).run([("echo", {"message": message})]))[0].text)
                server.kill()
                server.wait()
                server = await asyncio.to_thread(start)
    finally:
        server.kill()

asyncio.run(main())
"""


@pytest.mark.parametrize(("transport", "path"), [("streamableHttp", "/mcp"), ("sse", "/sse")])
def test_a_write_reconnects_after_the_everything_server_restarts(program, transport, path):
    # Over HTTP it listens on every interface, so it gets a network of its own.
    isolated = [program("unshare"), "--net", "--map-root-user"]
    if subprocess.run([*isolated, "true"]).returncode:
        pytest.skip("this user cannot make a network namespace")
    arguments = [program("mcp-server-everything"), transport, path]
    output = subprocess.check_output([*isolated, sys.executable, "-c", RESTART, *arguments])
    assert output.decode().splitlines() == ["Echo: a", "Echo: b"]


async def test_a_servers_question_pauses_the_run(program):
    model = ScriptedModel([call("trigger-elicitation-request"), "Done."])
    agent = Agent(model, tools=[mcp.stdio(program("mcp-server-everything"))])
    paused = await agent.run("Ask me.")
    [asking] = paused.pending
    assert asking.question.schema["required"] == ["name"]
    await agent.resume(paused, {asking.id: Answer({"name": "Ada"})})
    assert "Name: Ada" in model.requests[1].results[0]
