"""The agent in pydantic-ai."""

from pydantic_ai import Agent, UsageLimits

from benchmarks.speed.jobs import INSTRUCTIONS, MODELS
from benchmarks.speed.libraries.wrappers import replayed, traced


def _cassette(path, record):
    import vcr

    return vcr.use_cassette(path, record_mode="all" if record else "none")


def build(job, wire, tools):
    prefix = "openai-responses" if wire == "openai" else wire
    agent = Agent(f"{prefix}:{MODELS[wire]}", tools=tools, instructions=INSTRUCTIONS)
    agent.instrument = job.feature == "tracing"
    limits = UsageLimits(request_limit=job.steps)

    async def run(prompt):
        return (await agent.run(prompt, usage_limits=limits)).output

    async def stream(prompt):
        async with agent.run_stream(prompt) as result:
            return "".join([text async for text in result.stream_text(delta=True)])

    if job.feature == "tracing":
        return traced(run, job)
    if job.feature == "cassette":
        return replayed(run, job, _cassette)
    if job.feature == "run-sync":
        return lambda prompt: agent.run_sync(prompt).output
    return stream if job.streamed else run
