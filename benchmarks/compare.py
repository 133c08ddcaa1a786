"""What a comparison costs beyond its model: `python -m benchmarks.compare`.

A session has ten runs, each of two reads of 1 KB, a write and an answer. The model is instant, and
changes the write in one run of the ten. Each size runs in a process of its own.
"""

import asyncio
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from agentloop import Agent, AssistantMessage, MemoryStore, Text, ToolCall, tool
from agentloop.testing import compare

RUNS = 10


@tool(read_only=True)
def look(order: int, page: int) -> str:
    return "Filler. " * 128


@tool
def refund(order: int, cents: int) -> str:
    return "Refunded."


class Instant:
    name, window = "instant", None

    def __init__(self, changed=None):
        self.changed = changed

    async def respond(self, request, emit):
        last = request.messages[-1]
        order = int(next(m for m in reversed(request.messages) if m.role == "user").text)
        if last.role == "user":
            parts = [ToolCall("", "look", {"order": order, "page": page}) for page in (1, 2)]
        elif last.name == "look":
            parts = [ToolCall("", "refund", {"order": order, "cents": 1 + (order == self.changed)})]
        else:
            parts = [Text("Done.")]
        return AssistantMessage(tuple(parts))


async def measure(cases, file):
    agent = Agent(Instant(), tools=[look, refund], store=(store := MemoryStore()))
    for order in range(RUNS):
        await agent.run(str(order), session="s")
    file.write_text("\n".join(await store.read("s")), "utf-8")
    await compare(agent, [file])
    before, started = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, time.process_time()
    report = await compare(agent, [file] * (cases // RUNS), model=Instant(changed=3))
    seconds = time.process_time() - started
    grown = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before
    if [report.shares[each].count * RUNS for each in ("same", "different")] != [cases * 9, cases]:
        raise SystemExit(f"Wrong verdicts: {report.shares}")
    print(f"| {cases:,} | {seconds:.1f} | {grown / 1024:.1f} | {grown / cases:.1f} |")


if __name__ == "__main__":
    if sys.argv[1:]:
        with tempfile.TemporaryDirectory() as folder:
            asyncio.run(measure(int(sys.argv[1]), Path(folder, "session.jsonl")))
    else:
        print("| Cases | CPU, s | Peak memory added, MB | For each case, KB |\n|--:|--:|--:|--:|")
        for size in ("1000", "10000"):
            sys.stdout.flush()
            subprocess.run([sys.executable, "-m", "benchmarks.compare", size], check=True)
