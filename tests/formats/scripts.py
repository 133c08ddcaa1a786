"""Writes a run with a toolset and scripts that fail: python -m tests.formats.scripts FOLDER

It uses only names that 0.1.0 has. Every reply is scripted.
"""

import asyncio
import os
import sys
from contextlib import asynccontextmanager
from pathlib import Path

from agentloop import Agent, MemoryStore, tool
from agentloop.code import code_tool
from agentloop.testing import FakeProvider, Reply, call, cassette

CALLS = [
    call("run_code", code="def ("),
    call("run_code", code="order = await get_order()\nprint('got')\nif order['x'] == 1:\n  pass"),
    call("book"),
]
STEPS = [Reply(calls=CALLS, chunk_size=999), "Booked."]


@tool(read_only=True)
def get_order() -> dict:
    return {}


class Harbour:
    @asynccontextmanager
    async def open_tools(self):
        yield [tool(lambda: "Done.", name="book")]


def agent_of(store=None):
    return Agent("openai-chat:m", tools=[code_tool([get_order]), Harbour()], store=store)


async def write(folder):
    folder.mkdir()
    with FakeProvider(STEPS) as fake, cassette(folder / "cassette.yaml", True, origin="Scripted."):
        os.environ.update(fake.env)
        await agent_of(store := MemoryStore()).run("Book.", session="s")
    (folder / "session.jsonl").write_text("\n".join([*await store.read("s"), ""]), "utf-8")


if __name__ == "__main__":
    asyncio.run(write(Path(sys.argv[1])))
