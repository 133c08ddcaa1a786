"""The agent under test."""

from agentloop import Agent, tool

SHIPMENTS = {"A17": "delayed"}


@tool(read_only=True)
def get_shipment(order_id: str) -> str:
    """Get an order's shipment status."""
    return SHIPMENTS[order_id]


agent = Agent(
    "openai-chat:smollm2",
    tools=[get_shipment],
    instructions="Answer in one sentence.",
    settings={"max_tokens": 60},
    max_steps=3,
)
