"""The agents and conversations that hold what format 2 added. Changing them breaks the samples."""

import json
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from urllib.request import ProxyHandler, build_opener

import httpx2

from agentloop import (
    Agent,
    Answer,
    Approve,
    AssistantMessage,
    Budget,
    Context,
    ContextOverflowError,
    Media,
    RequestError,
    Text,
    ToolCall,
    ToolResult,
    Usage,
    UserMessage,
    model_middleware,
    tool,
    web,
)
from agentloop.code import code_tool
from agentloop.core.effects import Asking
from agentloop.events import Question, TextDelta
from agentloop.messages import Citation, Origin
from agentloop.testing import Reply, ScriptedModel, Stall, call
from tests.formats.shop import PHOTO, get_order, notify, refund
from tests.web.clients import AgUiClient

SESSION, EDITED, DEPS = "desk", "desk-edited", "ana"
PRIVATE = {"redact": r"\w+@example\.com", "masks": r"127\.0\.0\.1:\d+"}


@tool(read_only=True, pinned=True, max_result_tokens=2000)
def get_policy() -> ToolResult:
    content = Text("Be fair."), PHOTO, PHOTO
    return ToolResult("", "", content, structured='{"days": 30}')


@tool(external=True, read_only=True)
def ask_customer(question: str) -> str: ...


@tool(parallel_safe=True)
def book(ctx: Context) -> str:
    """Book a courier."""
    if not ctx.answered:  # as an MCP server's tool asks
        schema = {"type": "object", "properties": {"day": {"type": "integer"}}}
        raise Asking(Question("Which day?", schema, "https://example.com/days", {"step": 1}))
    return f"Day {ctx.answered.result.value['day']}, step {ctx.answered.question.state['step']}."


@tool
def erase() -> None: ...


@model_middleware
async def no_erasing(ctx, request, proceed):
    return await proceed(replace(request, tools=[t for t in request.tools if t.name != "erase"]))


def agent_of(script, store=None):
    billing = Agent(
        name="billing",
        instructions="Refund.",
        tools=[refund, notify, book, erase, code_tool([get_order])],
        tool_search=True,
        middleware=[no_erasing],
    )
    return Agent(
        ScriptedModel(script, window=100_000),
        name="triage",
        tools=[get_policy, ask_customer, billing.as_handoff()],
        budget=Budget(tokens=50_000),
        at_limit="answer",
        store=store,
    )


def found(name, **arguments):
    return call("call_tool", name=name, arguments=arguments)


SOURCE = Citation(
    url="https://example.com/", title="条款", file_id="f1", page=2, quote="30", start=3, end=5
)
BILL = Usage(
    *(90, 9, 20, 30, 4, "anthropic", "scripted"),
    price=0.25,
    cache_write_1h_tokens=10,
    web_searches=1,
    service_tier="priority",
    speed="fast",
    summed=True,
)
LINK = Media("image/png", url="https://example.com/a.png", private={"detail": "low"})
HISTORY = [
    UserMessage(["How long for returns?", LINK], metadata={"id": "m1"}),
    AssistantMessage(ToolCall("c1", "get_policy", private={"caller": "direct"})),
    ToolResult("c1", "get_policy", "30 days."),
    AssistantMessage(
        Text("In 30 days.", private={"id": "t1"}, citations=(SOURCE,)),
        origin=Origin("anthropic", "scripted", response_id="r1"),
        usage=Usage.total([BILL]),
    ),
]
SEARCH = call("search_tools", query="refund notify book get_order")
SCRIPT = [
    ContextOverflowError("Invalid image.", limit="media"),
    [call("get_policy"), call("ask_customer", question="Which kettle?")],
    call("transfer_to_billing"),
    SEARCH,
    found("refund", cents=900),
    [call("run_code", code="(await get_order('A1'))['id']"), found("notify", order_id="A1")],
    "Refunded.",
    Stall("One mo"),
    RequestError("Refused."),
    found("notify", order_id="A1"),
    *[call("run_code", code="1")] * 2,
    Reply(calls=[call("run_code", code="1")], usage=Usage(100, 60_000)),
    "That is all that I could do.",
    [found("book"), found("refund", cents=50)],
]


async def converse(store):
    """A run with a hand-off, one that is stopped, one at its limit, and one that stays paused."""
    agent, first = agent_of(SCRIPT, store), {"session": "first", "deps": DEPS}
    result = await agent.run("Refund my kettle.", history=HISTORY, **first)
    result = await agent.resume(result, {result.pending[0].id: Answer("Синий.")}, deps=DEPS)
    await agent.send("first", "Thanks.")
    await agent.resume("first", {result.pending[0].id: Approve(cents=300)}, deps=DEPS)
    await agent.fork("first", SESSION)
    await agent.fork("first", EDITED, before_run=1)
    await agent.spec.require_store().delete("first")
    async with agent.stream("And the lid?", session=SESSION) as events:
        async for event in events:
            if isinstance(event, TextDelta):
                break
    with suppress(RequestError):
        await agent.run("Go on.", session=SESSION)
    result = await agent.resume(SESSION)
    await agent.resume(SESSION, {result.pending[0].id: False})
    return await agent.run("Fetch it, and refund the postage.", session=SESSION)


def clerk_of(script, store=None):
    """A plainer agent, for a chat and a batch."""
    return Agent(ScriptedModel(script), tools=[refund], store=store)


clerk = clerk_of(lambda request: f"Filed: {request.last_user}")


@asynccontextmanager
async def chat_with(agent, protocol=AgUiClient):
    app = web.app(agent, authenticate=lambda _: web.Caller("ana@example.com", can_approve=True))
    transport = httpx2.ASGITransport(app)
    async with httpx2.AsyncClient(transport=transport, base_url="http://127.0.0.1") as http:
        yield protocol(http)


async def look_up(address, email):
    """A run whose tool makes a request of its own, and whose prompt is private."""

    @tool(read_only=True)
    def get_customer(email: str) -> dict:
        url = f"http://{address}/customers?email={email}&api_key=not-a-real-key"
        return json.load(build_opener(ProxyHandler({})).open(url))

    agent = Agent("groq:scripted", tools=[get_customer])
    return (await agent.run(f"Who is {email}?")).messages[-2].value
