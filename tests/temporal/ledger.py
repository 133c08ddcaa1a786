"""The agent that worker processes serve. Its writes are lines in a file, so a repeat shows."""

import asyncio
import os
from pathlib import Path

from agentloop import Agent, Context, tool
from agentloop.testing import ScriptedModel, call


def folder():
    return Path(os.environ["LEDGER"])


async def note(kind, ctx):
    """Write a line, and then keep running for as long as the file `hold` exists."""
    with (folder() / "lines").open("a") as lines:
        lines.write(f"{kind} {ctx.session} {ctx.idempotency_key} {os.getpid()}\n")
    while (folder() / "hold").exists():
        await asyncio.sleep(0.2)


@tool(resource_key=lambda ctx: f"{ctx.session}/pay", approval=lambda cents: cents > 100)
async def pay(ctx: Context, cents: int) -> None:
    await note("pay", ctx)


@tool(resource_key=lambda ctx: f"{ctx.session}/put", idempotent=True)
async def put(ctx: Context) -> None:
    await note("put", ctx)


def script(request):
    return "Done." if request.turns else [call("pay", cents=int(request.last_user)), call("put")]


agent = Agent(ScriptedModel(script), tools=[pay, put])


@tool(resource_key=lambda: "account/1")
async def deposit(ctx: Context) -> None:
    balance = int((folder() / "balance").read_text())
    await note("deposit", ctx)
    await asyncio.sleep(0.05)
    (folder() / "balance").write_text(str(balance + 1))


def depositing(request):
    return "Done." if request.turns else call("deposit")


bank = Agent(ScriptedModel(depositing), tools=[deposit], name="bank")
