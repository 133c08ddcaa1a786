"""Two guardrails as middleware: card numbers never reach the model, and mail stays in-house.

AGENTLOOP_MODEL=openai:gpt-6.1-terra python examples/guardrail.py "Mail C-311's file to a@b.test"
"""

import re
import sys
from collections.abc import Awaitable, Callable
from typing import Any

from agentloop import (
    Agent,
    AgentError,
    AssistantMessage,
    Context,
    Request,
    ToolCall,
    ToolError,
    model_middleware,
    tool,
    tool_middleware,
)

CARD = re.compile(r"(?<!\d)\d(?:[\s.-]{0,3}\d){12,18}(?!\d)")
COLLEAGUE = re.compile(r"[\w.+-]+@example\.com")


class Blocked(AgentError):
    """A guardrail stopped the run."""


@model_middleware
async def refuse_cards(
    ctx: Context, request: Request, proceed: Callable[[Request], Awaitable[AssistantMessage]]
) -> AssistantMessage:
    """What model middleware raises ends the run, here before anything is sent."""
    if any(CARD.search(message.text) for message in request.messages if message.role == "user"):
        raise Blocked("Please start again, without the card number.")
    return await proceed(request)


@tool_middleware
async def guard_tools(
    ctx: Context, call: ToolCall, proceed: Callable[[ToolCall], Awaitable[Any]]
) -> Any:
    """A `ToolError` goes to the model, and the run goes on. Results are logged as masked."""
    if call.name == "send_mail" and not COLLEAGUE.fullmatch(call.arguments["to"]):
        raise ToolError("Not sent: mail may go only to one address at example.com.")
    if call.name == "read_result":  # built in: it reads on in a result that is already masked
        return await proceed(call)
    return CARD.sub("[card number]", await proceed(call))  # both our tools return text


@tool(read_only=True)
def get_customer(customer_id: str) -> str:
    """Get a customer's file."""
    return f"{customer_id}: Mira Holm, pays with 4242 4242 4242 4242, two open orders."


@tool
def send_mail(to: str, text: str) -> str:
    """Send an email."""
    print(f"Mail to {to!r}: {text!r}")  # in place of a mail server
    return "Sent."


agent = Agent(
    tools=[get_customer, send_mail],
    instructions="You help a shop's support staff. Answer briefly.",
    middleware=[refuse_cards, guard_tools],
    name="support",
)

if __name__ == "__main__":
    try:
        print(agent.run_sync(" ".join(sys.argv[1:]) or "How does customer C-311 pay?").output)
    except Blocked as error:
        print(f"Blocked: {error}")
