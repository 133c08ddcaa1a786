"""Runs many agents against a provider that fails a fifth of its requests, with tools that fail too.

Run `python benchmarks/faults.py` on Linux. It prints what happened, and exits with 1 if a run
ended without its answer or a typed error, a history was invalid, a write was doubled or anything
leaked. The seed fixes the script; which of the short timeouts are hit also depends on the machine.
"""

import argparse
import asyncio
import gc
import logging
import os
import random
import sys
import threading
import time
import warnings
import weakref
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from agentloop import Agent, AssistantMessage, ModelError, Pool, ToolError, ToolResult, tool
from agentloop.adapters import Anthropic, OpenAIChat, OpenAIResponses, Retries
from agentloop.events import Retrying, TextDelta
from agentloop.testing import (
    CutStream,
    FakeProvider,
    HttpError,
    Raw,
    Reply,
    Stall,
    StreamError,
    call,
)

TURNS, KEYS = 2, 40
FAULT_RATE = 0.2
SILENCE, TOOL_TIMEOUT = 3.0, 0.5
RUN_DEADLINE, SETTLING = 90, 30
FOLLOW_UP = "Is that all?"
HABITS = {"works": 85, "refuses": 4, "raises": 4, "disconnects": 4, "hangs": 3}
FAULTS = {
    "429": lambda reply: HttpError(429, retry_after=0.05),
    "500": lambda reply: HttpError(500),
    "503 page": lambda reply: Raw("<html>Bad gateway</html>", "text/html", 503),
    "error in the stream": StreamError,
    "stall before the headers": lambda reply: None,
    "stall in the stream": Stall,
    "stream cut": CutStream,
    "connection dropped": lambda reply: CutStream(reply, abort=True),
    "garbage bytes": lambda reply: Raw(bytes(range(256)) * 4),
    "garbage event": lambda reply: Raw('data: {"choices": [{"delta": \n\n'),
    "garbage shape": lambda reply: Raw('[1, {"output": 2}]', "application/json"),
}


class Trial(logging.Handler):
    """The script, the tools, and the tally of what they and the runs have seen."""

    def __init__(self, seed: int) -> None:
        super().__init__(logging.WARNING)
        self.seed = seed
        self.counts: Counter[str] = Counter()
        self.problems: list[str] = []
        self.asked: Counter[tuple[str, int]] = Counter()
        self.writes: list[str] = []
        self.outcomes: dict[str, str] = {}
        self.writing: dict[str, str] = {}
        self.unfinished: set[object] = set()
        self.alive: weakref.WeakSet[Deps] = weakref.WeakSet()

    def emit(self, record: logging.LogRecord) -> None:
        """asyncio logs lost exceptions and unclosed sessions, and `warnings` unclosed sockets."""
        self.problems.append(f"logged: {record.getMessage()}")

    async def script(self, request):
        run, turn = request.last_user, request.turns
        if run == FOLLOW_UP:
            return "Yes."
        self.asked[run, turn] += 1
        self.counts["requests"] += 1
        attempt = f"{run}/{turn}/{self.asked[run, turn]}"
        dice = random.Random(f"{self.seed}/{attempt}")
        fault = dice.choice(list(FAULTS)) if dice.random() < FAULT_RATE else None
        names = dice.choices(["read", "read_sync", "write", "write_sync"], k=4)
        calls = [
            call(
                name,
                tag=f"{'broken ' if fault else ''}{attempt}/{number}",
                key=f"key/{dice.randrange(KEYS)}",
                habit=dice.choices(list(HABITS), list(HABITS.values()))[0],
            )
            for number, name in enumerate(names)
        ]
        reply = Reply(calls=calls) if turn < TURNS else Reply("Wrong." if fault else f"Did {run}.")
        if not fault:
            return reply
        self.counts[f"fault: {fault}"] += 1
        if step := FAULTS[fault](reply):
            return step
        with self._running():  # until the client hangs up
            return await asyncio.Future()

    def agent(self) -> Agent:
        async def waiting(tag: str, key: str, habit: str) -> str:
            with self._running():
                await asyncio.sleep(3600 if habit == "hangs" else 0.002)
                return _behave(habit)

        def blocking(tag: str, key: str, habit: str) -> str:
            with self._running():
                time.sleep(TOOL_TIMEOUT * 1.5 if habit == "hangs" else 0.002)
                return _behave(habit)

        async def write(tag: str, key: str, habit: str) -> str:
            with self._writing(tag, key):
                return await waiting(tag, key, habit)

        def write_sync(tag: str, key: str, habit: str) -> str:
            with self._writing(tag, key):
                return blocking(tag, key, habit)

        shared = {"resource_key": lambda key: key, "pool": Pool(64), "timeout": TOOL_TIMEOUT}
        reads = [
            tool(name="read", read_only=True, **shared)(waiting),
            tool(name="read_sync", read_only=True, **shared)(blocking),
        ]
        return Agent(tools=[*reads, tool(**shared)(write), tool(**shared)(write_sync)])

    @contextmanager
    def _running(self) -> Iterator[None]:
        self.unfinished.add(token := object())
        try:
            yield
        finally:
            self.unfinished.remove(token)

    @contextmanager
    def _writing(self, tag: str, key: str) -> Iterator[None]:
        self.writes.append(tag)
        if (other := self.writing.setdefault(key, tag)) != tag:
            self.problems.append(f"the writes {other} and {tag} held {key} at once")
        try:
            yield
        finally:
            self.writing.pop(key, None)

    async def one_run(self, agent: Agent, number: int, models: list) -> None:
        name, deps = f"run {number}", Deps()
        self.alive.add(deps)
        options = {"model": models[number % len(models)], "deps": deps}
        try:
            result = await (_streamed if number % 2 else Agent.run)(agent, name, **options)
            messages, ending = result.messages, "answered"
            if result.output != f"Did {name}.":
                self.problems.append(f"{name} answered {result.output!r}")
        except ModelError as error:
            messages, ending = error.messages, type(error).__name__
        self.counts[f"run: {ending}"] += 1

        replies = [each for each in messages if isinstance(each, AssistantMessage)]
        calls = [each for reply in replies for each in reply.tool_calls]
        results = [each for each in messages if isinstance(each, ToolResult)]
        if [each.id for each in calls] != [each.call_id for each in results]:
            self.problems.append(f"{name} does not answer each call once, in order")
        for asked, answer in zip(calls, results, strict=False):
            kind = asked.name.removesuffix("_sync")
            self.counts[f"{kind}: {answer.outcome}"] += 1
            if kind == "write":
                self.outcomes[asked.arguments["tag"]] = answer.outcome
        # The provider refuses what the real ones do, so another wire judges the history.
        await agent.run(FOLLOW_UP, history=messages, model=models[(number + 1) % len(models)])
        self.counts["histories accepted on another wire"] += 1

    async def play(self, url: str, runs: int, at_once: int) -> None:
        options = {"api_key": "key", "timeout": SILENCE, "retries": Retries(first_wait=0.05)}
        models = [
            OpenAIChat("gpt-4.1", base_url=f"{url}/v1", **options),
            OpenAIResponses("gpt-4.1", base_url=f"{url}/v1", **options),
            Anthropic("claude-sonnet-5-6", base_url=url, **options),
        ]
        agent, numbers = self.agent(), iter(range(runs))

        async def lane() -> None:
            for number in numbers:
                try:
                    async with asyncio.timeout(RUN_DEADLINE):
                        await self.one_run(agent, number, models)
                except Exception as error:
                    self.problems.append(f"run {number} raised {error!r}")
                    return  # so that runs which hang cannot add up

        await asyncio.gather(*[lane() for _ in range(at_once)])
        await self.settles("tasks", lambda: len(asyncio.all_tasks()) - 1)
        await self.settles("tool calls or stalled requests", lambda: len(self.unfinished))
        await self.settles("runs in memory", lambda: len(self.alive))

    async def settles(self, what: str, count) -> None:
        for _ in range(SETTLING * 4):
            if not count():
                break
            gc.collect()
            await asyncio.sleep(0.25)
        self.counts[f"left over: {what}"] = left = count()
        if left:
            self.problems.append(f"{left} {what} were left over")

    def audit_writes(self) -> None:
        """Each write ran once if its history says that it ran, and otherwise never."""
        ran = Counter(self.writes)
        self.counts["writes that ran"] = len(ran)
        self.counts["writes that ran twice"] = sum(times > 1 for times in ran.values())
        for tag in sorted({*ran, *self.outcomes}):
            outcome = self.outcomes.get(tag)
            allowed = {"ok": (1,), "error": (1,), "unknown": (0, 1)}.get(outcome, (0,))
            if ran[tag] not in allowed or (ran[tag] and tag.startswith("broken")):
                self.problems.append(f"the write {tag} ran {ran[tag]} times, and is {outcome}")


class Deps:
    """Lives for as long as anything holds on to its run."""


def _behave(habit: str) -> str:
    errors = {"refuses": ToolError, "raises": KeyError, "disconnects": ConnectionResetError}
    if habit in errors:
        raise errors[habit]("as scripted")
    return "done"


async def _streamed(agent: Agent, prompt: str, **options):
    text = ""
    async with agent.stream(prompt, **options) as events:
        async for event in events:
            if isinstance(event, Retrying | TextDelta):
                text = "" if isinstance(event, Retrying) else text + event.text
    if text != events.result.output:
        raise ValueError(f"the stream showed {text!r}")
    return events.result


def main(runs: int, at_once: int, seed: int) -> list[str]:
    trial, started = Trial(seed), time.perf_counter()
    logging.getLogger("agentloop").disabled = True  # each scripted exception's traceback
    logging.getLogger().addHandler(trial)
    logging.captureWarnings(True)
    warnings.simplefilter("always", ResourceWarning)

    def files() -> int:
        return len(os.listdir("/proc/self/fd"))

    async def aftermath(before: int) -> None:
        await trial.settles("threads", lambda: threading.active_count() - 1)
        await trial.settles("sockets and files", lambda: files() - before)

    with asyncio.Runner() as afterwards:
        before = files()
        with FakeProvider(trial.script) as provider:
            asyncio.run(trial.play(provider.url, runs, at_once))
        seconds = time.perf_counter() - started
        afterwards.run(aftermath(before))
    trial.audit_writes()
    trial.counts["requests refused as invalid"] = len(provider.refusals)
    problems = trial.problems + [f"refused: {why}" for why in provider.refusals]

    print(f"| {runs:,} runs, {at_once} at a time, seed {seed}, in {seconds:.0f} s | count |")
    print("| --- | --: |")
    for name, count in [*sorted(trial.counts.items()), ("**problems**", len(problems))]:
        print(f"| {name} | {count:,} |")
    return problems


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=2000)
    parser.add_argument("--at-once", type=int, default=200)
    parser.add_argument("--seed", type=int, default=1)
    sys.exit("\n".join(main(**vars(parser.parse_args()))[:50]) or 0)
