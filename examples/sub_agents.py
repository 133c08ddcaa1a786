"""A support agent that hands tasks to two others: one looks things up, and one refunds.

AGENTLOOP_MODEL=anthropic:claude-sonnet-5-6 python examples/sub_agents.py
"""

import asyncio

from agentloop import Agent, Budget, Stream, tool
from agentloop.events import ToolStarted


@tool(read_only=True)
def read_policy() -> str:
    """The returns policy."""
    return "Damaged goods are refunded in full within 30 days of delivery."


@tool(resource_key=lambda order_id: f"order/{order_id}", approval=True)
def refund(order_id: str) -> str:
    """Refund an order in full."""
    return f"{order_id} is refunded."


researcher = Agent(tools=[read_policy], instructions="Quote the policy.", name="researcher")
cashier = Agent(tools=[refund], instructions="Make the refunds you are asked to.", name="cashier")

agent = Agent(
    tools=[
        researcher.as_tool(description="Answers questions about the shop's policy."),
        cashier.as_tool(description="Refunds an order. Give it the order's id."),
    ],
    instructions="You handle complaints. Check the policy before you promise anything.",
    budget=Budget(tokens=100_000),  # for all three together
)


async def watch(stream: Stream[str]) -> None:
    async with stream as events:
        async for event in events:
            if isinstance(event, ToolStarted):
                print(f"{event.agent or 'support'} calls {event.call.name!r}")


async def main() -> None:
    await watch(stream := agent.stream("ORD-1042 arrived broken yesterday. Please refund it."))
    while stream.result.status == "paused":  # the cashier's approval pauses the whole run
        decisions = {
            call.id: input(f"Allow {call.name}({call.arguments!r})? [y/N] ").strip() == "y"
            for call in stream.result.pending
        }
        await watch(stream := agent.resume_stream(stream.result, decisions))
    print(stream.result.output)


if __name__ == "__main__":
    asyncio.run(main())
