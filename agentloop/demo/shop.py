"""An after-sales agent, and the shop that it works on, in SQLite in memory."""

import asyncio
import sqlite3
from importlib.resources import files
from typing import Any

from agentloop import Agent, Context, Tool, ToolError, tool

Rows = list[dict[str, Any]]


class Shop:
    """Three orders. Each query waits a moment, as a call to a real service would."""

    def __init__(self) -> None:
        self._database = sqlite3.connect(":memory:", check_same_thread=False)
        self._database.row_factory = sqlite3.Row
        self._database.executescript(files(__package__).joinpath("shop.sql").read_text("utf-8"))

    async def query(self, seconds: float, sql: str, order_id: str, *values: str) -> Rows:
        await asyncio.sleep(seconds)
        known = [row["id"] for row in self._database.execute("SELECT id FROM orders")]
        if order_id not in known:
            raise ToolError(f"There is no such order. The orders are {', '.join(known)}.")
        return [dict(row) for row in self._database.execute(sql, (order_id, *values))]

    def close(self) -> None:
        self._database.close()


@tool(read_only=True)
async def get_order(ctx: Context[Shop], order_id: str) -> dict[str, Any]:
    """Look an order up."""
    sql = "SELECT item, status, placed, customer FROM orders WHERE id = ?"
    return (await ctx.deps.query(0.08, sql, order_id))[0]


@tool(read_only=True)
async def get_payment(ctx: Context[Shop], order_id: str) -> Rows:
    """Get an order's payments."""
    sql = "SELECT status, dollars, method FROM payments WHERE order_id = ?"
    return await ctx.deps.query(0.2, sql, order_id)


@tool(read_only=True)
async def get_shipment(ctx: Context[Shop], order_id: str) -> Rows:
    """Get an order's shipments."""
    sql = "SELECT status, detail FROM shipments WHERE order_id = ?"
    return await ctx.deps.query(0.25, sql, order_id)


@tool(read_only=True)
async def get_tickets(ctx: Context[Shop], order_id: str) -> Rows:
    """Get an order's support tickets."""
    sql = "SELECT id, summary FROM tickets WHERE order_id = ?"
    return await ctx.deps.query(0.15, sql, order_id)


@tool(approval=True)
async def create_ticket(ctx: Context[Shop], order_id: str, summary: str) -> dict[str, Any]:
    """File a support ticket."""
    sql = "INSERT INTO tickets (order_id, summary) VALUES (?, ?) RETURNING id AS ticket"
    return (await ctx.deps.query(0.1, sql, order_id, summary))[0]


READS: list[Tool] = [get_order, get_payment, get_shipment, get_tickets]
agent = Agent(
    tools=[*READS, create_ticket],
    instructions="You handle a shop's after-sales questions. Get the order first, then its "
    "payment, shipment and tickets together. If something is wrong and has no ticket, file one. "
    "Answer briefly.",
    max_steps=12,
    name="after_sales",
)
