"""The agent in OpenAI's Agents SDK."""

import agents
from agents import Agent, Runner, function_tool
from openai import AsyncOpenAI

from benchmarks.speed.jobs import INSTRUCTIONS, MODELS
from benchmarks.speed.libraries import litellm_name, new_file, new_session


def build(job, wire, tools):
    agents.set_default_openai_client(AsyncOpenAI(), use_for_tracing=False)  # or each run makes one
    agents.set_default_openai_api("responses" if wire == "openai" else "chat_completions")
    model = MODELS[wire]
    if job.feature == "litellm":
        model = f"litellm/{litellm_name(wire, model)}"
    tools = [function_tool(each) for each in tools]
    agent = Agent(name="agent", model=model, tools=tools, instructions=INSTRUCTIONS)
    database = new_file("sessions.db") if job.feature == "sqlite" else None

    async def run(prompt):
        session = agents.SQLiteSession(new_session(), database) if database else None
        result = await Runner.run(agent, prompt, max_turns=job.steps, session=session)
        if session:
            session.close()
        return result.final_output

    async def stream(prompt):
        events = Runner.run_streamed(agent, prompt).stream_events()
        raw = [event.data async for event in events if event.type == "raw_response_event"]
        return "".join(each.delta for each in raw if each.type == "response.output_text.delta")

    if job.feature == "run-sync":
        return lambda prompt: Runner.run_sync(agent, prompt).final_output
    return stream if job.streamed else run
