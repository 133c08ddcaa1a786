"""Saves a release's sample histories: python -m tests.temporal.freeze_histories VERSION

It needs `temporal` on PATH. Every reply is scripted. Once a version is released, its histories are
never written again.
"""

import asyncio
import re
import socket
import sys
import zlib
from base64 import b64decode
from contextlib import asynccontextmanager, contextmanager, suppress
from json import loads
from pathlib import Path
from unittest.mock import patch

import temporalio.client
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider

from agentloop import Agent, Answer, Approve, tool
from agentloop.code import code_tool
from agentloop.temporal import Client, continuation, keys, worker
from agentloop.testing import ScriptedModel, call
from tests.temporal.server import dev_server
from tests.temporal.write_histories import save

FOLDER = Path(__file__).parent / "histories"


@contextmanager
def short_histories():
    """Workflows continue as new early, so that the samples are small. A replay needs the same."""
    with (
        patch.object(continuation, "AFTER_UPDATES", 3),
        patch.object(keys, "_REPORTS_A_HISTORY", 6),
    ):
        yield


@tool(read_only=True)
def look(order: int) -> str:
    return "Paid."


@tool(resource_key=lambda order: f"order/{order}", approval=lambda cents: cents > 100)
def refund(order: int, cents: int) -> str:
    return "Refunded."


@tool(external=True)
def ask(question: str) -> str: ...


async def approval(serve, handle_of):
    """An answer and an edited approval. It is left in a second pause, with a message waiting."""
    first = [call("look", order=1), call("ask", question="?"), call("refund", order=1, cents=500)]
    script = [first, call("refund", order=2, cents=700)]
    async with serve(script, tools=[look, ask, refund], budget={"seconds": 600}) as client:
        asked, pay = (await client.run("Refund both.", session="approval")).pending
        await client.resume("approval", {asked.id: Answer("Blue."), pay.id: Approve(cents=300)})
        await client.send("approval", "Only the first.")
    return {"approval": handle_of("approval")}


async def nested(serve, handle_of):
    """A keyed write in a sub-agent, which a script calls, and a pause inside both."""
    clerk = Agent(name="clerk", tools=[refund]).as_tool()
    code = "import asyncio\nawait asyncio.gather(look(1), look(2))\nawait clerk('Refund.')"
    script = [call("run_code", code=code), call("refund", order=1, cents=500), "Paid.", "Done."]
    async with serve(script, tools=[code_tool([look, clerk])]) as client:
        paused = await client.run("Refund.", session="nested", keep_open=False)
        await client.resume(paused, {paused.pending[0].id: True})
    return {"nested": handle_of("nested")}


async def handoff(serve, handle_of):
    """A hand-off and a cancel, then the workflow that continues them, and a fork of that."""
    waiting = asyncio.Event()

    @tool(read_only=True)
    async def wait() -> None:
        waiting.set()
        await asyncio.Event().wait()

    billing = Agent(name="billing", tools=[wait]).as_handoff()
    script = [call("transfer_to_billing"), "One.", call("wait"), "Two.", "Three.", "Four."]
    async with serve(script, tools=[billing]) as client:
        await client.run("1", session="handoff")
        await client.start("2", session="handoff")
        await waiting.wait()
        await client.cancel("handoff")
        await client.resume("handoff")
        first = handle_of("handoff", run_id=(await handle_of("handoff").describe()).run_id)
        await client.run("3", session="handoff")
        await client.run("4", session=await client.fork("handoff", "fork"))
    return {"handoff": first, "handoff-continued": handle_of("handoff"), "fork": handle_of("fork")}


async def key_queue(temporal):
    """A workflow that begins with claims, takes some that wait or are blocked, and continues."""
    first, second = keys.TemporalKeys(temporal), keys.TemporalKeys(temporal)
    await first.claim("first", ["shelf/1"], True)
    await first.standing("first")
    before = (await temporal.get_workflow_handle(keys.NAME).describe()).run_id
    await second.claim("second", ["shelf"], False)
    await second.standing("second")
    await first.abandon("first")
    runs = [before]
    while len(runs) < 3:
        await second.standing("second")
        await asyncio.sleep(0.02)
        if (now := (await temporal.get_workflow_handle(keys.NAME).describe()).run_id) != runs[-1]:
            runs.append(now)
    await asyncio.gather(first.close(), second.close())
    return {"keys": temporal.get_workflow_handle(keys.NAME, run_id=runs[1])}


def assert_portable(path):
    """Nothing in it, or in its compressed payloads, says where it was written."""
    texts = []

    def expand(fields):
        data = b64decode(fields.pop("data", ""))
        with suppress(zlib.error):
            data = zlib.decompress(data)
        texts.append(data.decode(errors="replace"))
        return fields

    texts.append(str(loads(path.read_text(), object_hook=expand)))
    for place in (socket.gethostname(), str(FOLDER.parents[2]), sys.prefix):
        alone = rf"(?<!\w){re.escape(place)}(?!\w)"
        assert not re.search(alone, "\n".join(texts)), f"{path.name} holds {place}"


async def main(address, version):
    temporal = await temporalio.client.Client.connect(address, identity="test")

    @asynccontextmanager
    async def serve(script, **options):
        agent = Agent(ScriptedModel(script), name="shop", **options)
        async with worker(temporal, agent):
            yield Client(temporal, agent)

    handles = await key_queue(temporal)
    for record in (approval, nested, handoff):
        handles |= await record(serve, temporal.get_workflow_handle)
    for name, handle in handles.items():
        save(await handle.fetch_history(), path := FOLDER / f"{version}-{name}.json")
        assert_portable(path)


if __name__ == "__main__":
    trace.set_tracer_provider(TracerProvider())  # a traced run has one more activity
    with short_histories(), dev_server("temporal") as server:
        asyncio.run(main(server, sys.argv[1]))
