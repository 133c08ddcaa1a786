"""Answers a question about 200 orders in two model calls, by letting the model write a script.

The script calls the tools in a sandbox, and only its result goes back to the model.

AGENTLOOP_MODEL=openai:gpt-6.1-terra python examples/code_mode.py "Count the causes of delay."
"""

import sys
from typing import Literal

from pydantic import BaseModel

from agentloop import Agent, Pool, ToolError, tool
from agentloop.code import code_tool


class Order(BaseModel):
    id: str
    cause: Literal["stock", "payment", "address"]
    days_late: int


CAUSES = ("stock", "stock", "payment", "stock", "address")
ORDERS = {
    f"ORD-{n}": Order(id=f"ORD-{n}", cause=CAUSES[n % 5], days_late=1 + n % 9) for n in range(200)
}


@tool(read_only=True)
def late_orders() -> list[str]:
    """List the ids of the orders that are late."""
    return list(ORDERS)


@tool(read_only=True, pool=Pool(10))  # the script's calls keep to the pool, as any others do
def get_order(order_id: str) -> Order:
    """Look an order up."""
    if order_id not in ORDERS:
        raise ToolError(f"There is no order {order_id}.")
    return ORDERS[order_id]


agent = Agent(tools=[code_tool([late_orders, get_order])])

if __name__ == "__main__":
    print(agent.run_sync(" ".join(sys.argv[1:]) or "Count the causes of delay.").output)
