"""Writes a format's samples into a new folder: python -m tests.formats.write_samples FOLDER

Every reply is scripted here. None comes from a model or a provider.
"""

import asyncio
import json
import os
import sqlite3
import sys
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from agentloop import messages_to_json
from agentloop.cli import main
from agentloop.testing import Call, FakeProvider, HttpError, Raw, Reply, Stall, call, cassette
from tests.formats import shop

ORIGIN = "Scripted replies from FakeProvider. No model or provider wrote them."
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


async def write(folder, store):
    with FakeProvider(script) as fake, cassette(folder / "cassette.yaml", True, origin=ORIGIN):
        os.environ.update(fake.env)
        paused = await shop.converse(replace(shop.agent, store=store))
        await shop.chat()
    (folder / "history.json").write_text(messages_to_json(paused.messages), "utf-8")


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir()  # a frozen sample is never written again
    with TemporaryDirectory() as scratch:
        store = f"{scratch}/sessions.db"
        asyncio.run(write(folder, store))
        with closing(sqlite3.connect(store)) as connection:
            connection.execute("VACUUM INTO ?", [str(folder / "sessions.sqlite")])
        main(["sessions", "export", shop.SESSION, str(folder / "session.jsonl"), "--store", store])
