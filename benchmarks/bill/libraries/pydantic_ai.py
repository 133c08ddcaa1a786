"""The agent in pydantic-ai."""

from pydantic_ai import Agent, Tool, UsageLimits
from pydantic_ai.capabilities import ToolSearch

from benchmarks.bill.jobs import MODELS
from benchmarks.bill.libraries import FOUND, MAX_STEPS


def build(job, wire, tools, instructions, tuned):
    model, searches = f"{wire}:{MODELS[wire]}", tuned and job.searches
    if wire == "openai":
        from pydantic_ai.models.openai import OpenAIResponsesModel

        # OpenAI's own tool for searching is not simulated, so it searches with a function.
        plain = dict.fromkeys(("tool_deferral_mode", "tool_addition_mode"))
        plain["supported_native_tools"] = frozenset()
        model = OpenAIResponsesModel(MODELS[wire], profile=plain if searches else None)
    search = ToolSearch(tools="all", strategy="keywords", max_results=FOUND)
    agent = Agent(
        model,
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
