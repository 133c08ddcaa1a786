"""A refund that waits for approval on Temporal, and is finished by another worker.

temporal server start-dev
AGENTLOOP_MODEL=anthropic:claude-sonnet-5-6 python examples/durable.py 127.0.0.1:7233

In production, workers are processes of their own:
agentloop worker examples/durable.py:agent --temporal 127.0.0.1:7233
"""

import asyncio
import sys

import temporalio.client

from agentloop import Agent, Context, tool
from agentloop.temporal import Client, worker


@tool(read_only=True)
def get_order(order_id: str) -> dict[str, str | int]:
    """Look an order up."""
    return {"id": order_id, "status": "lost in transit", "cents": 4200}


@tool(resource_key=lambda order_id: f"order/{order_id}", approval=True, idempotent=True)
def refund(ctx: Context, order_id: str, cents: int) -> str:
    """Refund an order."""
    # Give this key to the payment service, so that a retry on another worker cannot pay twice.
    return f"Refunded {cents} cents of {order_id}, reference {ctx.idempotency_key}."


agent = Agent(tools=[get_order, refund], instructions="Refund lost orders.", name="refunds")


async def main(address: str) -> None:
    temporal = await temporalio.client.Client.connect(address)
    client = Client(temporal, agent)

    async with worker(temporal, agent):
        result = await client.run("Order A1 never arrived.")

    while result.status == "paused":  # no worker is running now, and it could be so for weeks
        for call in result.pending:
            print(f"Approving {call.name!r} with {call.arguments}")
        async with worker(temporal, agent):
            result = await client.resume(result, {call.id: True for call in result.pending})
    print(result.output)


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1] if sys.argv[1:] else "127.0.0.1:7233"))
