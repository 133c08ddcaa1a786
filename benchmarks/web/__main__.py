"""The CPU time of a chat on one worker, beside pydantic-ai's adapters: python -m benchmarks.web"""

import argparse
import asyncio
import json
import os
import statistics
import subprocess
import sys
import tempfile
import threading
import uuid
from contextlib import ExitStack, contextmanager
from pathlib import Path

import aiohttp

from agentloop.testing import FakeProvider, Reply, call

ANSWER = "".join(f" w{number:03}" for number in range(200)).strip()
OURS, ON_SQLITE, PEER = "agentloop", "agentloop on SQLite", "pydantic-ai"
PROTOCOLS = {
    "ag-ui": ("TEXT_MESSAGE_CONTENT", "RUN_FINISHED"),
    "ai-sdk": ("text-delta", "finish"),
}


class Script:
    """No first reply ends until every chat has asked for one, so that all are live at once."""

    def expect(self, chats):
        self.missing, self.all_in = chats, threading.Event()

    def __call__(self, request):
        if request.results:
            return Reply(ANSWER, chunk_size=5, chunk_delay=0.01)
        self.missing -= 1
        if not self.missing:
            self.all_in.set()
        return Reply(calls=[call("look_up", item="A1")], hold=self.all_in)


@contextmanager
def worker(python, library, env):
    command = [python, Path(__file__).with_name("worker.py"), library]
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield f"http://127.0.0.1:{int(process.stdout.readline())}"
        finally:
            process.terminate()


async def chat(http, url, protocol, hang_up):
    id, text = uuid.uuid4().hex, "Look A1 up."
    if protocol == "ag-ui":
        message = {"id": "m", "role": "user", "content": text}
        body = {"threadId": id, "runId": id, "tools": [], "context": [], "forwardedProps": {}}
    else:
        message = {"id": "m", "role": "user", "parts": [{"type": "text", "text": text}]}
        body = {"id": id, "trigger": "submit-message"}
    async with http.post(f"{url}/{protocol}", json=body | {"messages": [message]}) as response:
        response.raise_for_status()
        if hang_up:
            await response.content.readuntil(b"w00")
            return response.close()
        lines = (await response.text()).split("\n")
    events = [json.loads(line[6:]) for line in lines if line.startswith("data: {")]
    delta, end = PROTOCOLS[protocol]
    answer = "".join(event["delta"] for event in events if event["type"] == delta)
    if (answer, events[-1]["type"]) != (ANSWER, end) or "x" * 1024 not in "".join(lines):
        raise SystemExit(f"A chat went wrong: {events[-3:]}")
    return None


async def measure(script, urls, chats, samples):
    async def get(url):
        async with http.get(url) as response:
            return await response.json()

    async def sample(url, protocol, count, hang_up=False):
        script.expect(count)
        before = await get(f"{url}/cpu")
        await asyncio.gather(*(chat(http, url, protocol, hang_up and n % 2) for n in range(count)))
        return (await get(f"{url}/cpu") - before) / count * 1000

    connector = aiohttp.TCPConnector(limit=0, force_close=True)
    async with aiohttp.ClientSession(connector=connector, timeout=aiohttp.ClientTimeout()) as http:
        for protocol in PROTOCOLS:
            times = {name: [] for name in urls}
            for count in (2, *[chats] * samples):
                for name, url in urls.items():
                    times[name].append(await sample(url, protocol, count))
            median = {name: statistics.median(each[1:]) for name, each in times.items()}
            for name, ms in median.items():
                ratio = f", ratio {ms / median[PEER]:.2f}" if PEER in median else ""
                print(f"{protocol}, {name}: {ms:.1f} ms of CPU a chat{ratio}", flush=True)
            before = await get(f"{urls[OURS]}/remains")
            await sample(urls[OURS], protocol, chats, hang_up=True)
            for _ in range(30):  # the runs whose clients left may be the last to end
                after = await get(f"{urls[OURS]}/remains")
                if not (left := {k: n - before[k] for k, n in after.items() if n > before[k]}):
                    break
                await asyncio.sleep(0.5)
            print(f"{protocol}, left after half hung up: {left or 'nothing'} ({after})", flush=True)
            if left:
                raise SystemExit(1)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--chats", type=int, default=500)
    parser.add_argument("--samples", type=int, default=3)
    parser.add_argument("--peer", metavar="PYTHON", help="An interpreter that has pydantic-ai.")
    options, script = parser.parse_args(), Script()
    with FakeProvider(script) as provider, ExitStack() as stack:
        env = {k: v for k, v in os.environ.items() if not k.startswith(("OTEL_", "LOGFIRE_"))}
        env |= provider.env | {"PYDANTIC_AI_NO_BANNER": "1"}
        file = f"{stack.enter_context(tempfile.TemporaryDirectory())}/sessions.db"
        workers = {
            OURS: worker(sys.executable, OURS, env | {"STORE": ""}),
            ON_SQLITE: worker(sys.executable, OURS, env | {"STORE": file}),
            **({PEER: worker(options.peer, PEER, env)} if options.peer else {}),
        }
        urls = {name: stack.enter_context(each) for name, each in workers.items()}
        asyncio.run(measure(script, urls, options.chats, options.samples))


main()
