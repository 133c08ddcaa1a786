"""The agent in OpenAI's Agents SDK."""

import agents
from agents import Agent, FunctionTool, Runner
from openai import AsyncOpenAI

from benchmarks.bill.jobs import MODELS
from benchmarks.bill.libraries import BREAKPOINT, MAX_STEPS


def _tool(definition, function):
    name, description, schema = definition.values()
    return FunctionTool(name, description, schema, lambda *_: function(), strict_json_schema=False)


def build(job, wire, tools, instructions, tuned):
    agents.set_default_openai_client(AsyncOpenAI(), use_for_tracing=False)
    agents.set_default_openai_api("responses" if wire == "openai" else "chat_completions")
    opening = []
    if tuned and wire == "openai":
        block = {"type": "input_text", "text": instructions, **BREAKPOINT}
        opening, instructions = [{"role": "developer", "content": [block]}], None
    tools = [_tool(*each) for each in tools]
    agent = Agent(name="agent", model=MODELS[wire], tools=tools, instructions=instructions)

    async def run(prompt, history):
        items = [*opening, *history, {"role": "user", "content": prompt}]
        result = await Runner.run(agent, items, max_turns=MAX_STEPS)
        return result.final_output, result.to_input_list()[len(opening) :]

    return run
