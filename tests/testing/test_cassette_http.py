"""`cassette(http=True)`, against a real server that is gone when the test replays."""

import asyncio
import base64
import gzip
import inspect
import json
import random
import socket
import threading
import urllib.request
import uuid
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import aiohttp
import httpx
import httpx2
import pytest
import requests

from agentloop import Agent, AgentError, tool
from agentloop.testing import MismatchError, Reply, Stall, call, cassette
from tests.testing.test_cassettes import CHAT, MODELS

HEADERS = {"Authorization": "Bearer hush-header-01", "Cookie": "sid=hush-cookie-0123456"}
BINARY = bytes(range(256))


class Shop(BaseHTTPRequestHandler):
    def do_POST(self):
        sent = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode("latin-1")
        self.server.seen.append(self.path)
        said = {"path": self.path.partition("?")[0], "access_token": "hush-issued-02"}
        body = json.dumps(said | {"sent": sent, "as": self.headers["Authorization"]}).encode()
        self.send_response(302 if self.path == "/old" else 200)
        self.send_header("Location", "/new?signature=hush-signed-03")
        self.send_header("Set-Cookie", "sid=hush-set-04; Path=/")
        self.send_header("X-Auth-Token", "hush-returned-05")
        if "gzip" in self.headers.get("Accept-Encoding", ""):
            self.send_header("Content-Encoding", "gzip")
            body = gzip.compress(BINARY if self.path == "/image" else body)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_POST

    def log_message(self, *_):
        pass


@contextmanager
def shop():
    with ThreadingHTTPServer(("127.0.0.1", 0), Shop) as server:
        server.seen, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def with_urllib(url, body):
    request = urllib.request.Request(url, body and json.dumps(body).encode(), HEADERS)
    with urllib.request.urlopen(request) as response:
        return response.read().decode()


def blocking(library, **more):
    return lambda url, body: (
        library.request("POST" if body else "GET", url, json=body, headers=HEADERS, **more).text
    )


def awaiting(library):
    async def send(url, body):
        async with library.AsyncClient(headers=HEADERS, follow_redirects=True) as client:
            return (await client.request("POST" if body else "GET", url, json=body)).text

    return send


async def with_aiohttp(url, body):
    async with aiohttp.request("POST" if body else "GET", url, json=body, headers=HEADERS) as got:
        return await got.text()


CLIENTS = {
    "urllib": with_urllib,
    "requests": blocking(requests),
    "httpx": blocking(httpx, follow_redirects=True),
    "httpx2": blocking(httpx2, follow_redirects=True),
    "async httpx": awaiting(httpx),
    "async httpx2": awaiting(httpx2),
    "aiohttp": with_aiohttp,
}


def agent_for(client, url, model=CHAT):
    def request(page):
        if page == "old":
            return f"{url}/old", None
        return f"{url}/{page}?api_key=hush-query-06", {"n": page, "password": "hush body 07"}

    async def awaited(page: str) -> str:
        return await client(*request(page))

    def threaded(page: str) -> str:
        return client(*request(page))

    fetch = awaited if inspect.iscoroutinefunction(client) else threaded
    return Agent(model, tools=[tool(fetch, name="fetch", read_only=True)])


@pytest.fixture
def path(tmp_path):
    return tmp_path / "cassette.yaml"


@pytest.mark.parametrize("client", CLIENTS)
def test_parallel_requests_replay_with_no_server_and_no_credential(serve, path, client):
    serve([[call("fetch", page=page) for page in [*"abcdef", "old"]], "Done."])
    with shop() as server, cassette(path, True, http=True):
        agent = agent_for(CLIENTS[client], server.url)
        assert "hush-issued-02" in agent.run_sync("Go").messages[2].text
    stored = path.read_text("utf-8")
    assert "hush" not in stored and "chat/completions" not in stored and len(server.seen) == 8
    with cassette(path, http=True):
        results = agent.run_sync("Go").messages[2:-1]
    assert [json.loads(each.text)["path"][1:] for each in results] == [*"abcdef", "new"]


@pytest.mark.parametrize("client", CLIENTS)
def test_a_request_that_was_not_recorded_is_not_sent_and_fails_the_test(serve, path, client):
    serve([call("fetch", page="a"), "Done."])
    with shop() as server:
        with cassette(path, True, http=True):
            agent_for(CLIENTS[client], server.url).run_sync("Go")
        with (
            pytest.raises(MismatchError, match=r"\+ http://.*/v2/a") as raised,
            cassette(path),
            suppress(Exception),
        ):
            agent_for(CLIENTS[client], f"{server.url}/v2").run_sync("Go")
    assert len(server.seen) == 1 and "hush" not in str(raised.value)


def test_a_password_that_is_a_number_is_not_saved(serve, path):
    def log_in() -> int:
        return httpx.post(f"{server.url}/in", json={"password": 70503911}).status_code

    serve([call("log_in"), "Done."])
    with shop() as server:
        for record in (True, False):
            with cassette(path, record, http=True):
                assert Agent(CHAT, tools=[log_in]).run_sync("Go").messages[2].text == "200"
    assert "70503911" not in path.read_text("utf-8") and len(server.seen) == 1


def test_forms_uploads_userinfo_and_binary_bodies(path):
    def work(url):
        requests.post(url.replace("//", "//me:hush-user-08@"), data={"client_secret": "hush&09"})
        requests.post(f"{url}/image", files={"file": b"hush"})
        return requests.get(f"{url}/image").content

    with shop() as server, cassette(path, True, http=True):
        work(server.url)
    stored = path.read_text("utf-8")
    assert "hush" not in stored and base64.b64encode(b"me:hush-user").decode() not in stored
    with cassette(path, http=True):
        assert work(server.url) == BINARY
    with pytest.raises(MismatchError, match="3 recorded tool requests went unused"), cassette(path):
        pass


def test_masks_and_redaction_reach_a_tools_requests(path):
    def work(url):
        id = str(uuid.uuid4())
        sent = httpx.post(url, params={"to": "zebra@quagga.com"}, json=[id, "zebra@quagga.com"])
        assert json.loads(sent.json()["sent"]) == [id, "zebra@quagga.com"]

    options = {"http": True, "masks": r"[0-9a-f-]{36}", "redact": r"\w+@\w+\.com"}
    with shop() as server, cassette(path, True, **options):
        work(server.url)
    assert "quagga" not in path.read_text("utf-8")
    with cassette(path, **options):
        work(server.url)


@pytest.mark.parametrize("model", MODELS)
async def test_a_models_stream_is_not_held_back(serve, path, model):
    serve([Stall("Half a reply")])
    with cassette(path, True, http=True):
        async with asyncio.timeout(30), Agent(model).stream("Hi") as events:
            await anext(event async for event in events if event.type == "text_delta")
    assert "http: []" in path.read_text("utf-8")


async def test_a_request_that_was_cancelled_waits_to_be_cancelled_again(path):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        for record in (True, False):
            with cassette(path, record, http=True):
                async with httpx.AsyncClient() as client:
                    asked = client.get(f"http://127.0.0.1:{silent.getsockname()[1]}")
                    with pytest.raises(TimeoutError):
                        await asyncio.wait_for(asked, 0.1)


def test_a_token_that_the_model_passes_on_is_hidden(serve, path):
    serve([call("fetch", page="a"), Reply("It is hush-issued-02.", chunk_size=4)])
    with shop() as server, cassette(path, True, http=True):
        (agent := agent_for(with_urllib, server.url)).run_sync("Go")
    with cassette(path):
        assert agent.run_sync("Go").output == "It is <secret>."


def test_a_mangled_file_raises_only_our_errors(path):
    with shop() as server, cassette(path, True, http=True):
        requests.get(f"{server.url}/image")
    lines, pick = path.read_bytes().split(b"\n"), random.Random(4)
    for _ in range(100):
        mangled, at = list(lines), pick.randrange(len(lines))
        junk = pick.choice([b"null", b"[]", b"{}", b"7", b"x", b"'\\n'"])
        mangled[at] = pick.choice([b"", lines[at].rpartition(b": ")[0] + b": " + junk])
        path.write_bytes(b"\n".join(mangled))
        with suppress(AgentError), cassette(path, http=True):
            requests.get(f"{server.url}/image")
