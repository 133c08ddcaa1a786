"""The agent in Strands."""

from copy import deepcopy

from strands import Agent
from strands.agent.conversation_manager import NullConversationManager
from strands.models.model import CacheConfig
from strands.tools.tools import PythonAgentTool

from benchmarks.bill.jobs import MODELS


def _model(wire, tuned, window):
    options = {"model_id": MODELS[wire]}
    if tuned:
        options |= {"cache_config": CacheConfig(), "context_window_limit": window}
    if wire == "anthropic":
        from anthropic import AsyncAnthropic
        from strands.models.anthropic import AnthropicModel

        return AnthropicModel(client=AsyncAnthropic(), max_tokens=8192, **options)
    from openai import AsyncOpenAI

    if wire == "openai":
        from strands.models.openai_responses import OpenAIResponsesModel as Model
    else:
        from strands.models.openai import OpenAIModel as Model
    return Model(client=AsyncOpenAI(), **options)


def _tool(definition, function):
    async def run(use, **_):
        content = [{"text": await function(**use["input"])}]
        return {"toolUseId": use["toolUseId"], "status": "success", "content": content}

    name, description, schema = definition.values()
    spec = {"name": name, "description": description, "inputSchema": {"json": schema}}
    return PythonAgentTool(name, spec, run)


def build(job, wire, tools, instructions, tuned):
    model, tools = _model(wire, tuned, job.window), [_tool(*each) for each in tools]
    options = {}
    if tuned and job.window:
        options = {"context_manager": "auto"}
    elif tuned:  # its default drops old messages, which misses the cache
        options = {"conversation_manager": NullConversationManager()}

    async def run(prompt, history):
        agent = Agent(
            model,
            deepcopy(history),
            tools,
            system_prompt=instructions,
            callback_handler=None,
            **options,
        )
        return str(await agent.invoke_async(prompt)), agent.messages

    return run
