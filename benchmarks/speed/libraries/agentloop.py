"""The agent in agentloop."""

from agentloop import Agent, tool
from agentloop.events import TextDelta
from benchmarks.speed.jobs import INSTRUCTIONS, MODELS
from benchmarks.speed.libraries import database_url, litellm_name, new_file
from benchmarks.speed.libraries.wrappers import replayed, traced


def build(job, wire, tools):
    model = f"{wire}:{MODELS[wire]}"
    if job.feature == "litellm":
        model = f"litellm:{litellm_name(wire, MODELS[wire])}"
    policy = {"resource_key": lambda item: item} if job.feature == "writes" else {"read_only": True}
    agent = Agent(
        model,
        tools=[tool(**policy)(each) for each in tools],
        instructions=INSTRUCTIONS,
        max_steps=job.steps,
        tool_search=False,  # the peers send every tool too
        mode="react" if job.feature == "react" else None,
        store=new_file("sessions.db") if job.feature == "sqlite" else database_url(job),
    )

    async def run(prompt):
        return (await agent.run(prompt)).output

    async def stream(prompt):
        async with agent.stream(prompt) as events:
            return "".join([event.text async for event in events if isinstance(event, TextDelta)])

    if job.feature == "tracing":
        return traced(run, job)
    if job.feature == "cassette":
        from agentloop.testing import cassette

        return replayed(run, job, cassette)
    if job.feature == "run-sync":
        return lambda prompt: agent.run_sync(prompt).output
    return stream if job.streamed else run
