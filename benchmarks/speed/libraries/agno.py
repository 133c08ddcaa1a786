"""The agent in Agno."""

from agno.agent import Agent, RunEvent

from benchmarks.speed.jobs import INSTRUCTIONS, MODELS
from benchmarks.speed.libraries import database_url, litellm_name, new_file, new_session


def _model(job, wire):
    if job.feature == "litellm":
        from agno.models.litellm import LiteLLM

        return LiteLLM(id=litellm_name(wire, MODELS[wire]))
    if wire == "anthropic":
        from agno.models.anthropic import Claude

        return Claude(id=MODELS[wire])
    from agno.models.openai import OpenAIChat, OpenAIResponses

    return (OpenAIResponses if wire == "openai" else OpenAIChat)(id=MODELS[wire])


def build(job, wire, tools):
    options = {}
    if job.feature == "sqlite":
        from agno.db.sqlite import SqliteDb

        options = {"db": SqliteDb(db_file=new_file("sessions.db")), "add_history_to_context": True}
    if url := database_url(job):
        from agno.db.postgres import PostgresDb  # which takes less CPU than AsyncPostgresDb

        db = PostgresDb(db_url=url.replace("postgresql:", "postgresql+psycopg:"))
        options = {"db": db, "add_history_to_context": True}
    agent = Agent(model=_model(job, wire), tools=tools, instructions=INSTRUCTIONS, **options)

    async def run(prompt):
        return (await agent.arun(prompt, session_id=new_session())).content

    async def stream(prompt):
        events = agent.arun(prompt, stream=True)
        return "".join([e.content or "" async for e in events if e.event == RunEvent.run_content])

    if job.feature == "run-sync":
        return lambda prompt: agent.run(prompt).content
    return stream if job.streamed else run
