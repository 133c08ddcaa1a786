"""The agent in Agno."""

from agno.agent import Agent
from agno.models.message import Message
from agno.tools import Function

from benchmarks.bill.jobs import MODELS


def _model(wire, tuned):
    if wire == "anthropic":
        from agno.models.anthropic import Claude

        # It has no option for the conversation, so that is marked by a raw field.
        raw = {"cache_control": {"type": "ephemeral"}}
        options = {"cache_system_prompt": True, "cache_tools": True, "request_params": raw}
        return Claude(id=MODELS[wire], **(options if tuned else {}))
    from agno.models.openai import OpenAIChat, OpenAIResponses

    if wire == "openai":  # a stored conversation is billed as if it had been sent
        return OpenAIResponses(id=MODELS[wire], store=False)
    return OpenAIChat(id=MODELS[wire])


def build(job, wire, tools, instructions, tuned):
    tools = [
        Function(**definition, entrypoint=function, skip_entrypoint_processing=True)
        for definition, function in tools
    ]
    options = {"compaction": True} if tuned and job.window else {}
    agent = Agent(model=_model(wire, tuned), tools=tools, instructions=instructions, **options)

    async def run(prompt, history):
        result = await agent.arun([*history, Message(role="user", content=prompt)])
        said = [each for each in result.messages or () if each.role not in ("system", "developer")]
        return result.content, said

    return run
