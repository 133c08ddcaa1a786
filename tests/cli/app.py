"""The agents that the command's tests run."""

import asyncio
import os
import subprocess
import sys
import threading
from dataclasses import dataclass, replace

from agentloop import Agent, Context, MemoryStore, tool


@tool(read_only=True)
def echo(text: str) -> str:
    """Say it back."""
    print("a tool's own print")
    os.write(1, b"as a program that it starts would print\n")
    return text


@tool(read_only=True)
def crash(text: str) -> str:
    """Raise."""
    raise ValueError(text)


@tool(read_only=True)
async def hang() -> str:
    """Never return."""
    await asyncio.Event().wait()


@tool(approval=True, resource_key=lambda order: order)
def refund(order: str) -> str:
    """Refund an order."""
    with open("refunds.txt", "a") as file:
        file.write(f"{order}\n")
    return "Refunded."


@tool(timeout=0.01)
async def send() -> str:
    """Write, and never hear back."""
    await asyncio.Event().wait()


@tool(approval=True)
def pay(dollars: float) -> None:
    """Pay."""


@tool(approval=True)
def greet(ctx: Context) -> bool:
    """Say whether the deps are this module's own."""
    return ctx.deps is shop


@dataclass
class Verdict:
    late: bool


clerk = Agent(tools=[echo, refund], name="clerk")
agent = Agent(tools=[echo, crash, hang, refund, send, clerk.as_tool()])
payer = Agent(tools=[pay])
typed = Agent(output=Verdict)
forgetful = replace(agent, store=MemoryStore())
shop = object()
greeter = Agent(tools=[greet])


@tool(external=True)
def ask(question: str) -> str:
    """Ask the user."""


@tool
async def ship() -> None:
    """Write, for ever."""
    await asyncio.Event().wait()


desk = Agent(tools=[ask, refund, ship, echo])
hasty = Agent(tools=[echo], max_steps=1)
thrifty = Agent(tools=[echo], budget={"tokens": 1, "seconds": 60})


@tool
def build() -> str:
    """Use standard output as a file."""
    subprocess.run([sys.executable, "-c", "print('from a program')"], stdout=sys.stdout, check=True)
    sys.stdout.buffer.write(b"as bytes\n")
    return "Built."


builder = Agent(tools=[build])


@tool
async def block() -> None:
    """Block the event loop for ever."""
    print("Blocking")
    threading.Event().wait()


blocker = Agent(tools=[block])
