"""What a run costs in one stored session, early and late: `python -m benchmarks.long_session`.

A run is a prompt, one read and an answer, on an instant model with a 4,000-token window, so
compaction bounds the context. Runs differ by where they fall between compactions and snapshots,
so each figure covers 100 runs from the one that it names.
"""

import argparse
import asyncio
import json
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
import tracemalloc
from pathlib import Path

from agentloop import Agent, AssistantMessage, Text, ToolCall, tool

RUNS = 100


class Instant:
    name, window = "instant", 4000

    async def respond(self, request, emit):
        last = request.messages[-1]
        if last.role != "user" or not request.tools:
            return AssistantMessage((Text("Noted."),))
        name, arguments, call_id = json.loads(last.text)
        return AssistantMessage((ToolCall(call_id, name, arguments),))


@tool(read_only=True)
def look(number: int) -> str:
    return f"Fact {number}. " + "Filler. " * 60


async def ask(agent, number):
    await agent.run(json.dumps(["look", {"number": number}, f"id_{number}"]), session="s")


async def timed(work):
    """Its CPU in ms, and the most CPU that the event loop spent without a turn for other tasks."""
    longest, task, started = 0.0, asyncio.ensure_future(work), time.process_time()
    while not task.done():
        before = time.thread_time()
        await asyncio.sleep(0.001)
        longest = max(longest, time.thread_time() - before)
    task.result()
    return (time.process_time() - started) * 1000, longest * 1000


async def measure(path, first):
    """In a fresh process: its first run, the next hundred, and a read of the first result."""
    agent = Agent(Instant(), tools=[look], store=path)
    figures = {}
    figures["first run, CPU ms"], figures["first run, longest hold ms"] = await timed(
        ask(agent, first)
    )
    started = time.process_time()
    for number in range(first + 1, first + RUNS):
        await ask(agent, number)
    figures["later runs, CPU ms"] = (time.process_time() - started) * 1000 / (RUNS - 1)
    holds = [(await timed(ask(agent, first + RUNS + n)))[1] for n in range(RUNS)]
    figures["later runs, longest hold ms"] = max(holds)
    figures["process, peak MB"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    # The median, since now and then Python enlarges a table of its own, such as that of its names.
    peaks = []
    for number in range(RUNS):
        tracemalloc.start()
        await ask(agent, first + 2 * RUNS + number)
        peaks.append(tracemalloc.get_traced_memory()[1] / 1024)
        tracemalloc.stop()
    figures["a run, peak KB"] = statistics.median(peaks)

    async def read_first():
        prompt = json.dumps(["read_result", {"call_id": "id_0"}, "back"])
        assert (await agent.run(prompt, session="s")).messages[-2].text.startswith("Fact 0.")

    figures["read_result, CPU ms"], figures["read_result, longest hold ms"] = await timed(
        read_first()
    )
    print(json.dumps(figures))


async def grow(path, first, stop):
    agent = Agent(Instant(), tools=[look], store=path)
    for number in range(first, stop):
        await ask(agent, number)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=10_000)
    parser.add_argument("--step", nargs=4, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.step:
        kind, path, first, stop = options.step
        work = grow(path, int(first), int(stop)) if kind == "grow" else measure(path, int(stop))
        return asyncio.run(work)

    def step(*arguments):
        command = [sys.executable, "-m", __spec__.name, "--step", *map(str, arguments)]
        return subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout

    columns = []
    with tempfile.TemporaryDirectory() as folder:
        for first, stop in ((0, 100), (100, options.runs)):
            step("grow", Path(folder, "grown/s.db"), first, stop)
            copy = shutil.copytree(Path(folder, "grown"), Path(folder, str(stop)))
            columns.append(json.loads(step("measure", copy / "s.db", first, stop)))
    print(f"| Measure | Run 100 | Run {options.runs:,} | Ratio |\n|---|--:|--:|--:|")
    for name, early in columns[0].items():
        print(f"| {name} | {early:.1f} | {columns[1][name]:.1f} | {columns[1][name] / early:.2f} |")
    return None


if __name__ == "__main__":
    main()
