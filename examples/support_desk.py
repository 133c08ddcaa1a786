"""A support desk: triage passes each customer to a specialist, who may ask a question or refund.

AGENTLOOP_MODEL=anthropic:claude-sonnet-5-6 python examples/support_desk.py "I was charged twice."

Or talk to it: agentloop chat examples/support_desk.py:triage
"""

import sys

from agentloop import Agent, Answer, Approve, PendingCall, ToolError, handoff, tool

ORDERS = {
    "A17": {"item": "kettle", "paid": 9800, "price": 4900, "refunded": 0, "parcel": "delivered"},
    "B22": {"item": "desk lamp", "paid": 3500, "price": 3500, "refunded": 0, "parcel": "delayed"},
}


def order(order_id: str) -> dict:
    if order_id not in ORDERS:
        raise ToolError(f"There is no order {order_id}. Ask the customer for its number.")
    return ORDERS[order_id]


@tool(external=True, read_only=True)
def ask_customer(question: str) -> str:
    """Ask the customer for something that you need, and wait for the reply."""


@tool(read_only=True, resource_key=lambda order_id: f"order/{order_id}")
def get_order(order_id: str) -> dict:
    """Look an order up. Amounts are in cents."""
    return order(order_id)


# The limit is on the order's total, so several small refunds do not get round it.
@tool(
    resource_key=lambda order_id: f"order/{order_id}",
    approval=lambda order_id, cents: order(order_id)["refunded"] + cents > 2000,
)
def refund(order_id: str, cents: int) -> str:
    """Pay part of an order back."""
    found = order(order_id)
    if not 0 < cents <= (left := found["paid"] - found["refunded"]):
        raise ToolError(f"From 1 to {left} cents can be refunded.")
    found["refunded"] += cents
    return f"Refunded {cents} cents."


back = handoff("triage", description="For anything that is not your subject.")
billing = Agent(
    name="billing",
    instructions="You handle charges and refunds. Look the order up before you refund.",
    tools=[get_order, refund, ask_customer, back],
)
shipping = Agent(
    name="shipping",
    instructions="You tell customers where their parcels are.",
    tools=[get_order, ask_customer, back],
)
triage = Agent(
    name="triage",
    instructions="You greet a shop's customers, and pass each to the right specialist.",
    tools=[
        billing.as_handoff(description="Charges, refunds and invoices."),
        shipping.as_handoff(description="Parcels and deliveries."),
    ],
    max_steps=20,
    at_limit="answer",
)


def decide(call: PendingCall) -> Answer | Approve | str:
    """A real desk would put a question to the customer, and a refund to a supervisor."""
    if call.kind == "external":
        return Answer(input(f"{call.arguments['question']}\nCustomer: "))
    asked = "Refund {cents} cents on {order_id}?".format(**call.arguments)
    cents = input(f"{asked}\nSupervisor, cents to allow: ").strip()
    return Approve(cents=int(cents)) if cents.isdecimal() and int(cents) else "It was refused."


if __name__ == "__main__":
    result = triage.run_sync(" ".join(sys.argv[1:]) or "I was charged twice.")
    while result.status == "paused":
        result = triage.resume_sync(result, {call.id: decide(call) for call in result.pending})
    print(f"{result.agent}: {result.output}")
