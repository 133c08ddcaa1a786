"""Saves the first turn of LangChain's classic ReAct agent on each held-out case, as JSON lines.

Needs langchain-classic and langchain-openai. Set BFCL_DATA, OPENAI_BASE_URL and OPENAI_API_KEY.
"""

import argparse
import os
from functools import partial
from pathlib import Path

os.environ["LANGSMITH_TRACING"] = "false"

from cases import MAX_TOKENS, record
from langchain_classic.agents import create_react_agent
from langchain_classic.agents.mrkl.prompt import FORMAT_INSTRUCTIONS, PREFIX, SUFFIX
from langchain_core.agents import AgentAction
from langchain_core.exceptions import OutputParserException
from langchain_core.prompts import PromptTemplate
from langchain_core.tools import StructuredTool, render_text_description_and_args
from langchain_openai import ChatOpenAI

PROMPT = PromptTemplate.from_template("\n\n".join([PREFIX, "{tools}", FORMAT_INSTRUCTIONS, SUFFIX]))


def first_turn(model, case):
    tools = [
        StructuredTool(name=f["name"], description=f["description"], args_schema=f["parameters"])
        for f in case.functions
    ]
    # The default renderer would not even name the tools' arguments.
    agent = create_react_agent(
        model, tools, PROMPT, tools_renderer=render_text_description_and_args
    )
    try:
        step = agent.invoke({"input": case.question, "intermediate_steps": []})
    except OutputParserException as error:
        return {"text": error.llm_output or str(error), "calls": []}
    if isinstance(step, AgentAction):
        return {"text": step.log, "calls": [{"name": step.tool, "arguments": step.tool_input}]}
    return {"text": step.log, "calls": []}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("turns", type=Path)
    model = ChatOpenAI(model="local", temperature=0, max_tokens=MAX_TOKENS, timeout=900)
    record(parser.parse_args().turns, "held-out", partial(first_turn, model))
