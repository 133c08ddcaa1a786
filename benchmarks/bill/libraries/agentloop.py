"""The agent in agentloop, which is given nothing but the window."""

from importlib import import_module

from agentloop import Agent, Tool
from agentloop.adapters import Anthropic, OpenAIChat, OpenAIResponses
from benchmarks.bill.jobs import MODELS, SPECIALIST
from benchmarks.bill.libraries import MAX_STEPS

HANDS_OVER = True


def build(job, wire, tools, instructions, tuned):
    import_module(wire.removesuffix("-chat"))  # or a slow import could outlast a crowd's wait
    adapters = {"anthropic": Anthropic, "openai": OpenAIResponses, "openai-chat": OpenAIChat}
    model = adapters[wire](MODELS[wire], window=job.window)
    tools = [Tool.from_schema(*each) for each in tools]
    if job.specialist:
        specialist = Agent(name=SPECIALIST, tools=tools, instructions=job.specialist)
        tools = [*tools, specialist.as_handoff()]
    agent = Agent(model, tools=tools, instructions=instructions, max_steps=MAX_STEPS)

    async def run(prompt, history):
        result = await agent.run(prompt, history=history)
        return result.output, result.messages

    return run
