"""The agent in OpenAI's Agents SDK."""

import json

import agents
from agents import Agent, FunctionTool, ModelSettings, Runner
from openai import AsyncOpenAI

from benchmarks.bill.jobs import MODELS
from benchmarks.bill.libraries import BREAKPOINT, MAX_STEPS


def _tool(definition, function):
    name, description, schema = definition.values()

    async def run(context, arguments):
        return await function(**json.loads(arguments))

    return FunctionTool(name, description, schema, run, strict_json_schema=False)


def build(job, wire, tools, instructions, tuned):
    agents.set_default_openai_client(AsyncOpenAI(), use_for_tracing=False)
    agents.set_default_openai_api("responses" if wire == "openai" else "chat_completions")
    opening, settings = [], ModelSettings()
    if tuned and wire == "openai" and job.together:  # none would read what it paid to write
        settings = ModelSettings(prompt_cache_options={"mode": "explicit"})
    elif tuned and wire == "openai":
        block = {"type": "input_text", "text": instructions, **BREAKPOINT}
        opening, instructions = [{"role": "developer", "content": [block]}], None
    tools = [_tool(*each) for each in tools]
    agent = Agent(
        "agent", model=MODELS[wire], tools=tools, instructions=instructions, model_settings=settings
    )

    async def run(prompt, history):
        items = [*opening, *history, {"role": "user", "content": prompt}]
        result = await Runner.run(agent, items, max_turns=MAX_STEPS)
        return result.final_output, result.to_input_list()[len(opening) :]

    return run
