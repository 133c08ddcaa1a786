"""Saves agentloop's first turn on each case, as JSON lines.

Set BFCL_DATA, OPENAI_BASE_URL and OPENAI_API_KEY.
"""

import argparse
from contextlib import suppress
from functools import partial
from pathlib import Path

from cases import MAX_TOKENS, record

from agentloop import Agent, Tool
from agentloop.adapters import OpenAIChat
from agentloop.data.errors import MaxStepsError, ReplyError
from agentloop.models.text import reading_text
from agentloop.react import ReAct


class Witness:
    """Passes requests on to a model, and keeps its last reply."""

    def __init__(self, model):
        self.model, self.name, self.window = model, model.name, model.window

    async def respond(self, request, emit):
        self.reply = await self.model.respond(request, emit)
        return self.reply


def first_turn(mode, case):
    raw = Witness(OpenAIChat("local", timeout=900))
    parsed = Witness(ReAct(raw) if mode == "react" else reading_text(raw))
    tools = [Tool.from_schema(function, lambda **_: "") for function in case.functions]
    settings = {"temperature": 0, "max_tokens": MAX_TOKENS}
    agent = Agent(parsed, tools=tools, mode="native", settings=settings, max_steps=1)
    with suppress(MaxStepsError, ReplyError):
        agent.run_sync(case.question)
    reply = parsed.reply
    usable = reply.tool_calls if reply.stop == "end" else []
    calls = [{"name": call.name, "arguments": call.arguments} for call in usable if not call.broken]
    return {"text": raw.reply.text, "stop": reply.stop, "calls": calls}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mode", choices=("react", "native"))
    parser.add_argument("turns", type=Path)
    parser.add_argument("--split", choices=("held-out", "tuning"), default="held-out")
    options = parser.parse_args()
    record(options.turns, options.split, partial(first_turn, options.mode))
