"""The agent in pydantic-ai."""

from pydantic_ai import Agent, Tool, UsageLimits
from pydantic_ai.capabilities import ToolSearch

from benchmarks.bill.jobs import MODELS
from benchmarks.bill.libraries import FOUND, MAX_STEPS


def build(job, wire, tools, instructions, tuned):
    # On the Responses API its search is a tool of the provider's, which is not simulated.
    searches = tuned and job.searches and wire != "openai"
    search = ToolSearch(tools="all", strategy="keywords", max_results=FOUND)
    agent = Agent(
        f"{'openai-responses' if wire == 'openai' else wire}:{MODELS[wire]}",
        tools=[Tool.from_schema(function, *each.values()) for each, function in tools],
        instructions=instructions,
        model_settings={"cache": True} if tuned else None,
        capabilities=[search] if searches else [],
    )
    limits = UsageLimits(request_limit=MAX_STEPS)

    async def run(prompt, history):
        result = await agent.run(prompt, message_history=history, usage_limits=limits)
        return result.output, result.all_messages()

    return run
