"""Prints agentloop's first turn on each case, as JSON lines.

Set OPENAI_BASE_URL and OPENAI_API_KEY.
"""

import argparse
import asyncio
import json
from contextlib import suppress

from cases import HELD_OUT, MAX_TOKENS, load

from agentloop import Agent, AgentError, Tool
from agentloop.adapters import model_from_name
from agentloop.errors import MaxStepsError, ReplyError
from agentloop.react import ReAct


class Witness:
    """Passes requests on to a model, and keeps its last reply."""

    def __init__(self, model):
        self.model, self.name, self.window = model, model.name, model.window

    async def respond(self, request, emit):
        self.reply = await self.model.respond(request, emit)
        return self.reply


async def first_turn(case, mode, model):
    raw = Witness(model)
    parsed = Witness(ReAct(raw)) if mode == "react" else raw
    tools = [Tool.from_schema(function, lambda **_: "") for function in case.functions]
    settings = {"temperature": 0, "max_tokens": MAX_TOKENS}
    agent = Agent(parsed, tools=tools, mode="native", settings=settings, max_steps=1)
    with suppress(MaxStepsError, ReplyError):
        await agent.run(case.question)
    reply = parsed.reply
    usable = reply.tool_calls if reply.stop == "end" else []
    calls = [{"name": call.name, "arguments": call.arguments} for call in usable if not call.broken]
    return {"id": case.id, "text": raw.reply.text, "stop": reply.stop, "calls": calls}


async def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mode", choices=("react", "native"))
    parser.add_argument("--model", default="openai-chat:local")
    parser.add_argument("--tune", type=int, metavar="N", help="N tuning cases of each kind")
    options = parser.parse_args()
    cases = load("tuning" if options.tune else "held-out")
    for kind in HELD_OUT:
        for case in [case for case in cases if case.kind == kind][: options.tune]:
            try:
                turn = await first_turn(case, options.mode, model_from_name(options.model))
            except AgentError as error:
                turn = {"id": case.id, "error": str(error), "calls": []}
            print(json.dumps(turn), flush=True)


if __name__ == "__main__":
    asyncio.run(main())
