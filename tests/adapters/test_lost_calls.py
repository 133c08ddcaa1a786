"""A server that says that a reply ended for calls, and then gives none."""

from aiohttp import web
from aiohttp.test_utils import TestServer

from agentloop import Agent, tool
from agentloop.adapters import OpenAIChat


async def test_its_prose_is_corrected_and_a_call_in_its_text_is_run():
    call = '<tool_call>{"name": "tide", "arguments": {}}</tool_call>'
    replies = [("Let me look.", "tool_calls"), (call, "tool_calls"), ("High.", "stop")]

    async def answer(request):
        text, reason = replies.pop(0)
        message = {"role": "assistant", "content": text}
        return web.json_response({"choices": [{"message": message, "finish_reason": reason}]})

    app = web.Application()
    app.router.add_post("/chat/completions", answer)
    async with TestServer(app, host="127.0.0.1") as server:
        model = OpenAIChat("open", base_url=str(server.make_url("")), api_key="none")
        agent = Agent(model, tools=[tool(lambda: "high", name="tide")], settings={"stream": False})
        result = await agent.run("Tide?")
    assert (result.output, result.messages[-2].text) == ("High.", "high")
