"""The agent that the JavaScript clients talk to."""

from agentloop import Agent, tool


@tool(approval=True)
def refund(cents: int) -> str:
    return f"refunded {cents}"


def email() -> str:
    return "emailed"


@tool(external=True)
def locate() -> dict[str, str]: ...


agent = Agent("openai-chat:test", tools=[refund, email, locate])
