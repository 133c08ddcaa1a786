"""Writes a session that is paused at three depths: python -m tests.formats.nested FILE

It uses only names that 0.1.0 has. Every reply is scripted.
"""

import asyncio
import sys
from pathlib import Path

from agentloop import Agent, MemoryStore, tool
from agentloop.code import code_tool
from agentloop.testing import ScriptedModel, call

SCRIPT = "await note('script')\n[await pay(1), await pay(2)]"


def agent_of(store, done, replies, clerks_replies):
    """`done` collects the writes that run."""

    @tool(parallel_safe=True)
    def note(text: str) -> None:
        done.append(text)

    @tool(approval=True, parallel_safe=True)
    def pay(cents: int) -> int:
        done.append(cents)
        return cents

    clerk = Agent(ScriptedModel(clerks_replies), name="clerk", tools=[note, pay])
    tools = [pay, clerk.as_tool(parallel_safe=True), code_tool([note, pay], parallel_safe=True)]
    return Agent(ScriptedModel(replies), tools=tools, store=store)


async def write(path):
    turn = [call("pay", cents=4), call("clerk", prompt="Pay."), call("run_code", code=SCRIPT)]
    clerks_turn = [call("note", text="clerk"), call("pay", cents=3)]
    await agent_of(store := MemoryStore(), [], [turn], [clerks_turn]).run("Pay all.", session="s")
    with Path(path).open("x", encoding="utf-8") as file:
        print(*await store.read("s"), sep="\n", file=file)


if __name__ == "__main__":
    asyncio.run(write(sys.argv[1]))
