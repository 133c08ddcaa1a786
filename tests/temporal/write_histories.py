"""Writes seeded sessions' histories: python -m tests.temporal.write_histories FOLDER SEED...

It uses only names that 0.1.0 has, so any release can record them. Every reply is scripted.
"""

import asyncio
import json
import random
import sys
import time
from contextlib import suppress
from pathlib import Path

import temporalio.client

from agentloop import Agent, AgentError, ToolError, tool
from agentloop.temporal import Client, worker
from agentloop.testing import Call, HttpError, Reply, ScriptedModel, call
from tests.temporal.server import dev_server


@tool(read_only=True, resource_key=lambda key: key, max_result_tokens=150)
async def look(key: int) -> str:
    await asyncio.sleep(key / 50)
    return "Seen. " * 60 * key


@tool(resource_key=lambda key: key)
def put(key: int) -> str:
    return "Put."


@tool(resource_key=lambda key: key, idempotent=True)
def fail(key: int) -> str:
    raise ToolError("No.")


@tool(resource_key=lambda key: key, approval=lambda key: key > 0)
def pay(key: int) -> str:
    return "Paid."


@tool(approval=True)
def wipe(key: int) -> str:
    return "Wiped."


@tool(resource_key=lambda key: key, timeout=0.1)
def hang(key: int) -> None:
    time.sleep(0.3)


TOOLS = [look, put, fail, pay, wipe, hang]
NAMES = ["look"] * 5 + ["put"] * 3 + ["pay"] * 2 + ["fail", "wipe", "hang", "hang", "missing"]


def agent_of(seed):
    chance = random.Random(seed)

    def one_call():
        name = chance.choice(NAMES)
        return Call(name, "[") if chance.random() < 0.08 else call(name, key=chance.randrange(3))

    def reply(request):
        if not request.tools:
            return "A summary."
        calls = [one_call() for _ in range(chance.randint(1, 6))]
        replies = [Reply("Next. " * 30, calls), "Done.", "", HttpError(402)]
        return chance.choices(replies, [14, 4, 1, 1])[0]

    return Agent(
        ScriptedModel(reply, window=chance.choice([None, 2000])),
        name=f"seed-{seed}",
        tools=TOOLS,
        parallel_tool_calls=chance.random() < 0.7,
        max_concurrency=chance.choice([2, 8]),
        max_steps=chance.choice([3, 10]),
        budget=chance.choice([None, {"seconds": 600}, {"tokens": 3000}]),
    )


async def record(temporal, seed, folder):
    """Five runs or resumes. The session stays open, and may be left paused."""
    agent, chance, result = agent_of(seed), random.Random(seed), None
    client, session = Client(temporal, agent), agent.name
    async with worker(temporal, agent):
        for _ in range(5):
            pending, result = result.pending if result else (), None
            with suppress(AgentError):
                if pending:
                    some = chance.sample(list(pending), chance.randint(1, len(pending)))
                    decisions = {each.id: chance.choice([True, True, "No."]) for each in some}
                    result = await client.resume(session, decisions)
                else:
                    result = await client.run("Go on.", session=session)
    history = await temporal.get_workflow_handle(session).fetch_history()
    save(history, folder / f"{session}.json")
    return result


def save(history, path):
    def without_paths(fields):
        return {name: value for name, value in fields.items() if name != "stackTrace"}

    events = json.loads(history.to_json(), object_hook=without_paths)["events"]
    lines = ",\n".join(json.dumps(event, separators=(",", ":")) for event in events)
    path.write_text(f'{{"events":[\n{lines}\n]}}\n')


async def main(address, folder, seeds):
    temporal = await temporalio.client.Client.connect(address, identity="test")
    for seed in seeds:
        await record(temporal, int(seed), Path(folder))


if __name__ == "__main__":
    with dev_server("temporal") as server:
        asyncio.run(main(server, sys.argv[1], sys.argv[2:]))
