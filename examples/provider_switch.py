"""Begins a conversation on AGENTLOOP_MODEL, and goes on with the model in the first argument.

The history, with its tool calls and results, moves as it is. Only the model's name changes.

AGENTLOOP_MODEL=openai:gpt-6.1-terra python examples/provider_switch.py anthropic:claude-sonnet-5-6
"""

import sys

from agentloop import Agent, ToolError, tool

FORECASTS = {"Oslo": "4 °C, rain", "Lisbon": "19 °C, sun"}


@tool(read_only=True)
def get_forecast(city: str) -> str:
    """Get tomorrow's weather in a city."""
    if city not in FORECASTS:
        raise ToolError(f"There are forecasts only for {' and '.join(FORECASTS)}.")
    return FORECASTS[city]


agent = Agent(tools=[get_forecast], instructions="Answer in one sentence.", name="weather")

if __name__ == "__main__":
    first = agent.run_sync("What is tomorrow's weather in Oslo and in Lisbon?")
    print(first.output)

    other = sys.argv[1] if sys.argv[1:] else None
    second = agent.run_sync("Where do I need an umbrella?", history=first.messages, model=other)
    print(second.output)
