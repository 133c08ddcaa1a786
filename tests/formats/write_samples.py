"""Writes a format's samples into a new folder: python -m tests.formats.write_samples FOLDER

Every reply is scripted here. None comes from a model or a provider. It needs PostgreSQL's
programs on PATH.
"""

import asyncio
import json
import logging
import os
import re
import sqlite3
import subprocess
import sys
from contextlib import chdir, closing
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Thread

from agentloop import messages_to_json
from agentloop.cli import main
from agentloop.testing import (
    Call,
    FakeProvider,
    HttpError,
    Raw,
    Reply,
    Stall,
    call,
    cassette,
    compare,
)
from tests.formats import desk, shop
from tests.stores.server import postgres_server

ORIGIN = "Scripted replies. No model or provider wrote them."
SEARCH = [
    {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {"query": "杯"}},
    {"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1", "content": []},
    {"type": "tool_use", "id": "toolu_n", "name": "notify", "input": {"order_id": "A1"}},
]
SCRIPT = [
    HttpError(429, "Slow down.", retry_after=0.01),
    Reply(
        "I will look into it. " * 40,
        [call("get_photo"), Call("get_terms", id="terms")],
        reasoning="先看照片。",
        chunk_size=999,
    ),
    Raw(
        json.dumps({"role": "assistant", "content": SEARCH, "stop_reason": "tool_use"}),
        "application/json",
    ),
    Reply(
        calls=[
            call("clerk", prompt="What is in A1?"),
            call("run_code", code="print('注文')\n(await get_order('A1'))['note']"),
            call("read_result", call_id="terms", search="الضمان"),
            Call("refund", "[9"),
        ],
        chunk_size=999,
    ),
    "A flask.",
    call("refund", cents=900),
    "No JSON.",
    '{"text": "抱歉"}',
    HttpError(400, "prompt is too long"),
]


def script(request):
    if SCRIPT:
        return SCRIPT.pop(0)
    others = {"Hi": "Final Answer: Γειά", "Count": Stall("One")}
    if request.last_user in others:
        return others[request.last_user]
    return (
        Reply(calls=[call("refund", cents=450)], reasoning="Half.")
        if "tools" in request.body
        else "杯坏了。"
    )


class Customers(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response_only(200)
        self.end_headers()
        self.wfile.write(b'{"name": "Ana"}')


async def write_shop(store):
    with FakeProvider(script) as fake, cassette("cassette.yaml", True, origin=ORIGIN):
        os.environ.update(fake.env)
        paused = await shop.converse(replace(shop.agent, store=store))
        await shop.chat()
    Path("history.json").write_text(messages_to_json(paused.messages), "utf-8")


async def write_desk(store):
    paused = await desk.converse(store)
    Path("desk.json").write_text(messages_to_json(paused.messages), "utf-8")


async def write_thread(store):
    """A chat whose second message was edited, and is paused."""
    agent = desk.clerk_of(["Hello.", "Which?", call("refund", cents=70)], store)
    async with desk.chat_with(agent) as client:
        await client.send(first := client.message("user", "Hi", "m1"))
        await client.send(first, client.message("user", "Refund it.", "m2"))
        await client.send(first, client.message("user", "Refund 70.", "m2"))


async def write_http_cassette():
    steps = [call("get_customer", email="ana@example.com"), "She is a customer."]
    with FakeProvider(steps) as fake, HTTPServer(("127.0.0.1", 0), Customers) as server:
        os.environ.update(GROQ_BASE_URL=f"{fake.url}/v1", GROQ_API_KEY="none")
        Thread(target=server.handle_request, daemon=True).start()
        with cassette("http.yaml", True, http=True, origin=ORIGIN, **desk.PRIVATE):
            await desk.look_up(f"127.0.0.1:{server.server_port}", "ana@example.com")


async def write_checkpoint():
    agent = desk.clerk_of([Reply("Hello.", usage=desk.BILL)])
    await compare(agent, [desk.HISTORY], checkpoint="comparison.checkpoint")


def command(*arguments):
    try:
        main(list(arguments))
    except SystemExit as exit:
        if exit.code:
            raise


def write_batch(store):
    Path("batch.jsonl").write_text('{"id": "T-1", "prompt": "杯"}\n{"prompt": "No id"}\n', "utf-8")
    command("batch", "tests.formats.desk:clerk", "batch.jsonl", "--store", store)
    Path("batch.results.jsonl.state/lock").unlink(missing_ok=True)


def write_postgres_dump():
    with postgres_server() as server:
        url = server.url()
        asyncio.run(desk.converse(url))
        dump = subprocess.check_output(["pg_dump", "-O", "--inserts", url], encoding="utf-8")
    # Without what only psql reads, and the settings that only some versions of the server have.
    dump = re.sub(r"(?m)^((--|\\|SET (?!check_function)|SELECT pg_catalog).*)?\n", "", dump)
    Path("postgres.sql").write_text(f"-- {ORIGIN}\n{dump}", "utf-8")


def write(store):
    for writing in (write_shop, write_desk, write_thread):
        asyncio.run(writing(store))
    asyncio.run(write_http_cassette())
    asyncio.run(write_checkpoint())
    write_batch(store)
    write_postgres_dump()
    command("sessions", "export", shop.SESSION, "session.jsonl", "--store", store)
    command("sessions", "export", desk.SESSION, "desk.jsonl", "--store", store)
    with closing(sqlite3.connect(store)) as connection:
        connection.executescript("PRAGMA page_size = 512; VACUUM INTO 'sessions.sqlite'")


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    logging.disable()  # the samples' failures are meant
    folder.mkdir()  # a frozen sample is never written again
    with TemporaryDirectory() as scratch, chdir(folder):
        write(f"{scratch}/sessions.db")
