"""Prints the first turn of LangChain's classic ReAct agent on each held-out case, as JSON lines.

Needs langchain-classic and langchain-openai. Set OPENAI_BASE_URL and OPENAI_API_KEY.
"""

import argparse
import json
import os

os.environ["LANGSMITH_TRACING"] = "false"

from cases import HELD_OUT, MAX_TOKENS, load
from langchain_classic.agents import create_react_agent
from langchain_classic.agents.mrkl.prompt import FORMAT_INSTRUCTIONS, PREFIX, SUFFIX
from langchain_core.agents import AgentAction
from langchain_core.exceptions import OutputParserException
from langchain_core.prompts import PromptTemplate
from langchain_core.tools import StructuredTool, render_text_description_and_args
from langchain_openai import ChatOpenAI

PROMPT = PromptTemplate.from_template("\n\n".join([PREFIX, "{tools}", FORMAT_INSTRUCTIONS, SUFFIX]))


def render_schemas(tools):
    """Whole schemas, and a request for JSON that LangChain's own prompt does not make."""
    return "\n".join(
        f"{tool.name}: {tool.description} Its input is a JSON object with this schema: "
        + json.dumps(tool.args_schema)
        for tool in tools
    )


def first_turn(model, case, render):
    tools = [
        StructuredTool(name=f["name"], description=f["description"], args_schema=f["parameters"])
        for f in case.functions
    ]
    agent = create_react_agent(model, tools, PROMPT, tools_renderer=render)
    try:
        step = agent.invoke({"input": case.question, "intermediate_steps": []})
    except OutputParserException as error:
        return {"text": error.llm_output or str(error), "calls": []}
    if isinstance(step, AgentAction):
        return {"text": step.log, "calls": [{"name": step.tool, "arguments": step.tool_input}]}
    return {"text": step.log, "calls": []}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kind", choices=HELD_OUT)
    parser.add_argument("--schemas", action="store_true", help=render_schemas.__doc__)
    options = parser.parse_args()
    render = render_schemas if options.schemas else render_text_description_and_args
    model = ChatOpenAI(model="local", temperature=0, max_tokens=MAX_TOKENS, timeout=900)
    for case in load("held-out"):
        if options.kind in (None, case.kind):
            print(json.dumps({"id": case.id, **first_turn(model, case, render)}), flush=True)
