"""The agent in pydantic-ai."""

from pydantic_ai import Agent, InstrumentationSettings, UsageLimits

from benchmarks.speed.jobs import INSTRUCTIONS, MODELS
from benchmarks.speed.libraries.wrappers import replayed, traced


def _cassette(path, record):
    import vcr

    return vcr.use_cassette(path, record_mode="all" if record else "none")


def build(job, wire, tools):
    prefix = "openai-responses" if wire == "openai" else wire
    agent = Agent(f"{prefix}:{MODELS[wire]}", tools=tools, instructions=INSTRUCTIONS)
    limits = UsageLimits(request_limit=job.steps)

    async def run(prompt):
        return (await agent.run(prompt, usage_limits=limits)).output

    async def stream(prompt):
        async with agent.run_stream(prompt) as result:
            return "".join([text async for text in result.stream_text(delta=True)])

    if job.feature == "tracing":
        checked = traced(run, job)
        # By default it copies every message into its spans, which agentloop does not.
        agent.instrument = InstrumentationSettings(include_content=False)
        return checked
    if job.feature == "cassette":
        return replayed(run, job, _cassette)
    if job.feature == "run-sync":
        return lambda prompt: agent.run_sync(prompt).output
    return stream if job.streamed else run
