"""Writes a history whose writes all have unknown outcomes: python -m tests.formats.unknown FILE

It uses only names that 0.1.0 has. Every reply is scripted.
"""

import sys
from decimal import Decimal
from pathlib import Path

from pydantic import BaseModel

from agentloop import Agent, Context, Tool, messages_to_json, tool
from agentloop.testing import ScriptedModel, call


class Parcel(BaseModel):
    city: str
    express: bool = False


NOTE = {"type": "object", "properties": {"id": {"type": "integer"}, "note": {}}}
WRITES = {
    "a nested default": call("ship", parcel={"city": "Oslo", "express": False}),
    "a decimal": call("pay", amount="1.50"),
    "a null": call("update", id=1, note=None),
    "plain": call("update", id=2),
}
IDEMPOTENT = call("book", parcel={"city": "Bern", "express": False})


def tools(act):
    """Each write ends by calling `act`, with its idempotency key if it is idempotent."""

    @tool(parallel_safe=True)
    def ship(parcel: Parcel):
        act("")

    @tool(parallel_safe=True)
    def pay(amount: Decimal):
        act("")

    @tool(parallel_safe=True, idempotent=True)
    def book(ctx: Context, parcel: Parcel):
        act(ctx.idempotency_key)

    definition = {"name": "update", "parameters": NOTE}
    return [ship, pay, book, Tool.from_schema(definition, lambda **_: act(""), parallel_safe=True)]


def lose_connection(key):
    raise ConnectionResetError


if __name__ == "__main__":
    model = ScriptedModel([[*WRITES.values(), IDEMPOTENT], "I cannot tell."])
    result = Agent(model, tools=tools(lose_connection)).run_sync("Do it all.")
    with Path(sys.argv[1]).open("x", encoding="utf-8") as file:
        print(messages_to_json(result.messages), file=file)
