"""A scripted provider that writes each reply once, and then repeats it event by event."""

import asyncio
import json
import re
from collections.abc import AsyncIterator
from contextlib import suppress

from agentloop.testing import Received, Reply, call
from agentloop.testing.wires import WRITERS
from benchmarks.speed.jobs import RESULT_END, Job, named

_WIRES = {b"completions": "openai-chat", b"responses": "openai", b"messages": "anthropic"}
_EVENT = re.compile(rb".*?\n\n", re.DOTALL)
_HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: %b\r\n%b\r\n\r\n"


class Provider:
    """Tells the turn by the ends of results in a request, so a library cannot leave any out."""

    def __init__(self) -> None:
        self.requests = self.received = 0
        self._connections: set[asyncio.StreamWriter] = set()
        self._replies: dict[tuple[bytes, str, int], list[bytes]] = {}

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._connections.add(writer)
        try:
            with suppress(asyncio.IncompleteReadError, asyncio.CancelledError, ConnectionError):
                while True:
                    head = await reader.readuntil(b"\r\n\r\n")
                    length = int(re.findall(rb"(?i)\ncontent-length: *(\d+)", head)[0])
                    await self._answer(head.split()[1], await reader.readexactly(length), writer)
        finally:
            self._connections.remove(writer)
            writer.close()

    async def hang_up(self) -> None:
        """Close every connection."""
        for writer in self._connections:
            writer.close()
        while self._connections:
            await asyncio.sleep(0.01)

    async def _answer(self, path: bytes, body: bytes, writer: asyncio.StreamWriter) -> None:
        self.requests += 1
        self.received += len(body)
        job = named(re.search(rb"Do the job <(.+?)>", body)[1].decode())
        turn, stray = divmod(body.count(RESULT_END.encode()), job.calls)
        if stray or turn > job.turns:
            raise ValueError(f"{path.decode()} did not get each result of {job.name} once")
        key = (path, job.name, turn)  # the path begins with the library's name
        if key not in self._replies:
            wire = _WIRES[path.partition(b"?")[0].rpartition(b"/")[2]]
            library = path.split(b"/")[1].decode()
            pieces = _http(Received(wire, json.loads(body)), _reply(job, turn, library))
            if job.call_seconds:
                async for piece in pieces:
                    writer.write(piece)
                return
            self._replies[key] = [piece async for piece in pieces]
        for piece in self._replies[key]:  # as a real provider does: one write for each event
            writer.write(piece)
            await asyncio.sleep(0)


def _reply(job: Job, turn: int, library: str) -> Reply:
    react = job.feature == "react"
    if turn == job.turns:
        return Reply("Final Answer: " * react + job.answer, chunk_size=5)
    calls, actions = [], []
    for number, item, seconds in job.script(turn):
        arguments = {"item": item, "seconds": seconds} if seconds else {"item": item}
        calls.append(call(f"look_up_{number}", **arguments))
        # LangChain's ReAct agent passes the input on as one string, without parsing it.
        written = item if library == "langchain" else calls[-1].arguments
        actions.append(f"Action: {calls[-1].name}\nAction Input: {written}")
    if react:
        return Reply("\n".join(["Thought: I need to look it up.", *actions]))
    return Reply(calls=calls, call_delay=job.call_seconds)


async def _http(request: Received, reply: Reply) -> AsyncIterator[bytes]:
    writer = WRITERS[request.wire](request, reply)
    if not request.body.get("stream"):
        await asyncio.sleep(reply.call_delay * len(reply.calls))
        body = json.dumps(writer.whole()).encode()
        yield _HEAD % (b"application/json", b"content-length: %d" % len(body)) + body
        return
    yield _HEAD % (b"text/event-stream", b"transfer-encoding: chunked")
    async for events in writer.content():
        for event in _EVENT.findall(events):
            yield _chunk(event)
    for event in _EVENT.findall(writer.ending()):
        yield _chunk(event)
    yield _chunk(b"")


def _chunk(data: bytes) -> bytes:
    return b"%x\r\n%b\r\n" % (len(data), data)
