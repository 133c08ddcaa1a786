"""The agent as a loop written by hand on each vendor's SDK, with no validation or timeouts."""

import asyncio
import json

from benchmarks.speed.jobs import INSTRUCTIONS, MODELS

_SCHEMA = {
    "type": "object",
    "properties": {
        "item": {"type": "string", "description": "The item's name."},
        "seconds": {"type": "number", "description": "How long to search for.", "default": 0},
    },
    "required": ["item"],
}


def build(job, wire, tools):
    functions = {each.__name__: each for each in tools}
    specs = [{"name": f.__name__, "description": f.__doc__.splitlines()[0]} for f in tools]

    async def act(calls):
        return await asyncio.gather(*[functions[name](**arguments) for name, arguments in calls])

    loop = {"openai-chat": _chat, "openai": _responses, "anthropic": _anthropic}[wire]
    return loop(MODELS[wire], specs, act, job.streamed)


def _chat(model, specs, act, streamed):
    from openai import AsyncOpenAI

    api = AsyncOpenAI().chat.completions
    tools = [{"type": "function", "function": {**spec, "parameters": _SCHEMA}} for spec in specs]

    async def ask(**request):
        if not streamed:
            return (await api.create(**request)).choices[0].message.to_dict()
        text, calls = [], {}
        async for chunk in await api.create(**request, stream=True):
            delta = chunk.choices[0].delta
            text.append(delta.content or "")
            for piece in delta.tool_calls or ():
                calls.setdefault(piece.index, []).append(piece)
        message = {"role": "assistant", "content": "".join(text)}
        for pieces in calls.values():
            arguments = "".join(piece.function.arguments for piece in pieces)
            function = {"name": pieces[0].function.name, "arguments": arguments}
            call = {"id": pieces[0].id, "type": "function", "function": function}
            message.setdefault("tool_calls", []).append(call)
        return message

    async def run(prompt):
        history = [{"role": "system", "content": INSTRUCTIONS}, {"role": "user", "content": prompt}]
        while True:
            history.append(reply := await ask(model=model, messages=history, tools=tools))
            if not (calls := reply.get("tool_calls")):
                return reply["content"]
            asked = [call["function"] for call in calls]
            results = await act((each["name"], json.loads(each["arguments"])) for each in asked)
            for call, result in zip(calls, results, strict=True):
                history.append({"role": "tool", "tool_call_id": call["id"], "content": result})

    return run


def _responses(model, specs, act, streamed):
    from openai import AsyncOpenAI

    api = AsyncOpenAI().responses
    tools = [{"type": "function", **spec, "parameters": _SCHEMA} for spec in specs]

    async def ask(**request):
        if not streamed:
            return await api.create(**request)
        return [event async for event in await api.create(**request, stream=True)][-1].response

    async def run(prompt):
        history = [{"role": "user", "content": prompt}]
        while True:
            reply = await ask(model=model, instructions=INSTRUCTIONS, input=history, tools=tools)
            history += reply.output
            if not (calls := [item for item in reply.output if item.type == "function_call"]):
                return reply.output_text
            results = await act((call.name, json.loads(call.arguments)) for call in calls)
            history += [
                {"type": "function_call_output", "call_id": call.call_id, "output": result}
                for call, result in zip(calls, results, strict=True)
            ]

    return run


def _anthropic(model, specs, act, streamed):
    from anthropic import AsyncAnthropic

    api = AsyncAnthropic().messages
    tools = [{**spec, "input_schema": _SCHEMA} for spec in specs]
    fixed = {"model": model, "max_tokens": 8192, "system": INSTRUCTIONS, "tools": tools}

    async def ask(history):
        if not streamed:
            return await api.create(**fixed, messages=history)
        async with api.stream(**fixed, messages=history) as stream:
            return await stream.get_final_message()

    async def run(prompt):
        history = [{"role": "user", "content": prompt}]
        while True:
            blocks = (await ask(history)).content
            history.append({"role": "assistant", "content": blocks})
            if not (calls := [block for block in blocks if block.type == "tool_use"]):
                return blocks[0].text
            results = await act((call.name, call.input) for call in calls)
            answers = [
                {"type": "tool_result", "tool_use_id": call.id, "content": result}
                for call, result in zip(calls, results, strict=True)
            ]
            history.append({"role": "user", "content": answers})

    return run
