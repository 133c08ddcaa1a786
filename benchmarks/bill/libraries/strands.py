"""The agent in Strands."""

from copy import deepcopy

from strands import Agent
from strands.agent.conversation_manager import NullConversationManager
from strands.models.model import CacheConfig
from strands.tools.tools import PythonAgentTool

from benchmarks.bill.jobs import MODELS


def _model(wire, tuned):
    options = {"model_id": MODELS[wire], **({"cache_config": CacheConfig()} if tuned else {})}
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
        content = [{"text": await function()}]
        return {"toolUseId": use["toolUseId"], "status": "success", "content": content}

    name, description, schema = definition.values()
    spec = {"name": name, "description": description, "inputSchema": {"json": schema}}
    return PythonAgentTool(name, spec, run)


def build(job, wire, tools, instructions, tuned):
    model, tools = _model(wire, tuned), [_tool(*each) for each in tools]
    # Its default drops old messages, which misses the cache, and is needed only in a window.
    keeps_all = tuned and not job.window

    async def run(prompt, history):
        agent = Agent(
            model,
            deepcopy(history),
            tools,
            system_prompt=instructions,
            callback_handler=None,
            conversation_manager=NullConversationManager() if keeps_all else None,
        )
        return str(await agent.invoke_async(prompt)), agent.messages

    return run
