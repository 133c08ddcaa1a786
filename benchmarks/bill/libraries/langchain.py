"""The agent in LangChain."""

from langchain.agents import create_agent
from langchain.agents.middleware import SummarizationMiddleware
from langchain.agents.middleware.tool_search import ToolSearchMiddleware
from langchain.chat_models import init_chat_model
from langchain.messages import SystemMessage
from langchain_core.tools import StructuredTool

from benchmarks.bill.jobs import MODELS
from benchmarks.bill.libraries import BREAKPOINT


def build(job, wire, tools, instructions, tuned):
    options = {} if wire == "anthropic" else {"use_responses_api": wire == "openai"}
    model = init_chat_model(MODELS[wire], model_provider=wire.removesuffix("-chat"), **options)
    tools = [
        StructuredTool(
            name=each["name"],
            description=each["description"],
            args_schema=each["parameters"],
            coroutine=function,
        )
        for each, function in tools
    ]
    middleware = []
    if tuned and job.searches:
        middleware.append(ToolSearchMiddleware(searchable_tools=tools, loading="dispatch"))
    if tuned and job.window:  # by default, its summariser would read only 4,000 tokens
        trigger = ("tokens", int(job.window * 0.8))
        middleware.append(
            SummarizationMiddleware(model, trigger=trigger, trim_tokens_to_summarize=None)
        )
    if tuned and wire == "anthropic":
        from langchain_anthropic.middleware import AnthropicPromptCachingMiddleware

        middleware.append(AnthropicPromptCachingMiddleware())
    if tuned and wire == "openai":
        instructions = SystemMessage([{"type": "text", "text": instructions, **BREAKPOINT}])
    agent = create_agent(model, tools, system_prompt=instructions, middleware=middleware)

    async def run(prompt, history):
        state = await agent.ainvoke({"messages": [*history, {"role": "user", "content": prompt}]})
        return state["messages"][-1].text, state["messages"]

    return run
