"""The agent in Strands."""

from strands import Agent, tool

from benchmarks.speed.jobs import INSTRUCTIONS, MODELS


def _model(job, wire):
    # Without a client it makes one for each request. A sync call has a new loop, so cannot share.
    shared = job.feature != "run-sync"
    if wire == "anthropic":
        from anthropic import AsyncAnthropic
        from strands.models.anthropic import AnthropicModel

        client = AsyncAnthropic() if shared else None
        return AnthropicModel(client=client, model_id=MODELS[wire], max_tokens=8192)
    from openai import AsyncOpenAI

    if wire == "openai":
        from strands.models.openai_responses import OpenAIResponsesModel as Model
    else:
        from strands.models.openai import OpenAIModel as Model
    return Model(client=AsyncOpenAI() if shared else None, model_id=MODELS[wire])


def build(job, wire, tools):
    model, tools = _model(job, wire), [tool(each) for each in tools]

    def agent():  # it holds its conversation, so each run needs its own
        return Agent(model, tools=tools, system_prompt=INSTRUCTIONS, callback_handler=None)

    async def run(prompt):
        return str(await agent().invoke_async(prompt))

    async def stream(prompt):
        return "".join([event.get("data", "") async for event in agent().stream_async(prompt)])

    if job.feature == "run-sync":
        return lambda prompt: str(agent()(prompt))
    return stream if job.streamed else run
