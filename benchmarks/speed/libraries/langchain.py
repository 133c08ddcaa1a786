"""The agent in LangChain."""

import asyncio

from langchain.agents import create_agent
from langchain.chat_models import init_chat_model
from langchain.messages import AIMessageChunk
from langchain.tools import tool

from benchmarks.speed.jobs import INSTRUCTIONS, MODELS
from benchmarks.speed.libraries import database_url, new_file, new_session


def build(job, wire, tools):
    options = {} if wire == "anthropic" else {"use_responses_api": wire == "openai"}
    model = init_chat_model(MODELS[wire], model_provider=wire.removesuffix("-chat"), **options)
    tools = [tool(each, parse_docstring=True) for each in tools]
    if job.feature == "react":
        return _react(model, tools)
    if job.feature in ("sqlite", "postgres"):
        return _stored(model, tools, database_url(job))
    agent = create_agent(model, tools, system_prompt=INSTRUCTIONS)

    async def run(prompt):
        return _answer(await agent.ainvoke(_asking(prompt)))

    async def stream(prompt):
        events = agent.astream(_asking(prompt), stream_mode="messages")
        return "".join([each.text async for each, _ in events if isinstance(each, AIMessageChunk)])

    if job.feature == "run-sync":
        return lambda prompt: _answer(agent.invoke(_asking(prompt)))
    return stream if job.streamed else run


def _asking(prompt):
    return {"messages": [{"role": "user", "content": prompt}]}


def _answer(state):
    return state["messages"][-1].text


async def _saver(url):
    if url is None:
        import aiosqlite
        from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

        return AsyncSqliteSaver(await aiosqlite.connect(new_file("sessions.db")))
    from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
    from psycopg_pool import AsyncConnectionPool

    pool = AsyncConnectionPool(url, kwargs={"autocommit": True, "prepare_threshold": 0}, open=False)
    await pool.open()
    await (saver := AsyncPostgresSaver(pool)).setup()
    return saver


def _stored(model, tools, url):
    agent, making = None, asyncio.Lock()

    async def run(prompt):
        nonlocal agent
        async with making:
            if agent is None:  # the saver needs a running event loop
                saver = await _saver(url)
                agent = create_agent(model, tools, system_prompt=INSTRUCTIONS, checkpointer=saver)
        config = {"configurable": {"thread_id": new_session()}}
        return _answer(await agent.ainvoke(_asking(prompt), config))

    return run


def _react(model, tools):
    from langchain_classic.agents import AgentExecutor, create_react_agent
    from langchain_classic.agents.mrkl.prompt import FORMAT_INSTRUCTIONS, SUFFIX
    from langchain_core.prompts import PromptTemplate

    template = "\n\n".join([INSTRUCTIONS, "{tools}", FORMAT_INSTRUCTIONS, SUFFIX])
    agent = create_react_agent(model, tools, PromptTemplate.from_template(template))
    executor = AgentExecutor(agent=agent, tools=tools)

    async def run(prompt):
        return (await executor.ainvoke({"input": prompt}))["output"]

    return run
