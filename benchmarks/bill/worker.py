"""Plays one job in one library. A wrong answer, or a call that is missed or added, raises."""

import asyncio
import importlib
import pickle
import sys
from collections import deque
from pathlib import Path

from benchmarks.bill.jobs import SPECIALIST, Job, Turn


async def play(job: Job, library: str, wire: str, tuned: bool) -> None:
    module = importlib.import_module(f"benchmarks.bill.libraries.{library.replace('-', '_')}")
    calls = deque(step for turn in job.turns for step in turn.steps if step.tool)

    def function(name: str):
        async def recorded(**arguments: object) -> str:
            if calls[0].tool != name or not calls[0].arguments.items() <= arguments.items():
                raise SystemExit(f"{name}({arguments}) ran in place of {calls[0].tool}")
            return calls.popleft().result

        return recorded

    tools = [(definition, function(definition["name"])) for definition in job.tools]
    first = module.build(job, wire, tools, job.instructions, tuned)
    routed = job.specialist and not getattr(module, "HANDS_OVER", False)
    second = module.build(job, wire, tools, job.specialist, tuned) if routed else None

    async def converse(turns: list[Turn]) -> None:
        run, history = first, []
        for turn in turns:
            if turn.hands_over and routed:
                check((await run(turn.prompt, history))[0], SPECIALIST)
                run = second
            answer, history = await run(turn.prompt, history)
            check(answer, turn.steps[-1].text)

    if job.together:
        await asyncio.gather(*map(converse, job.conversations))
    else:
        for turns in job.conversations:
            await converse(turns)
    if calls:
        raise ValueError(f"{len(calls)} calls did not run")


def check(answer: str, expected: str) -> None:
    # Some libraries keep the text before a call.
    if not (expected.strip() and str(answer).strip().endswith(expected.strip())):
        raise ValueError(f"a wrong answer: {answer!r:.300}")


if __name__ == "__main__":
    path, library, wire, mode = sys.argv[1:]
    asyncio.run(play(pickle.loads(Path(path).read_bytes()), library, wire, mode == "tuned"))
