"""A chain that never changes needs no model to plan it: `Toolbox` runs it, and a model judges.

Get the order, then its payment, shipment and tickets side by side, then one model call.

AGENTLOOP_MODEL=openai:gpt-6.1-terra python examples/fixed_chain.py ORD-1042
"""

import asyncio
import sys
from contextlib import closing

from agentloop import Agent, Toolbox
from agentloop.demo.shop import Shop, get_order, get_payment, get_shipment, get_tickets

toolbox = Toolbox([get_order, get_payment, get_shipment, get_tickets])
judge = Agent(instructions="Say in one sentence whether this order needs a person, and why.")


async def review(shop: Shop, order_id: str) -> str:
    arguments = {"order_id": order_id}
    [order] = await toolbox.run([("get_order", arguments)], deps=shop)
    if order.is_error:
        return order.text

    reads = [(name, arguments) for name in ("get_payment", "get_shipment", "get_tickets")]
    details = await toolbox.run(reads, deps=shop)

    # A read that failed is passed on as its error, so the judge knows what it has not seen.
    facts = "\n".join(f"{result.name}: {result.text}" for result in (order, *details))
    return (await judge.run(facts)).output


if __name__ == "__main__":
    with closing(Shop()) as shop:
        print(asyncio.run(review(shop, sys.argv[1] if sys.argv[1:] else "ORD-1042")))
