"""The agent and the conversation that the frozen samples hold. Changing either breaks them."""

from pydantic import BaseModel

from agentloop import Agent, Media, Text, UserMessage, tool
from agentloop.code import code_tool
from agentloop.events import TextDelta
from agentloop.react import ReAct

SESSION = "订单-A1"
PHOTO = Media.from_bytes(b"\x89PNG cup", "image/png", "杯.png")
refunds = []


class Answer(BaseModel):
    text: str


@tool(read_only=True)
def get_order(order_id: str) -> dict:
    """Look an order up."""
    return {"id": order_id, "item": "保温杯", "note": "Хрупкое 📦"}


@tool(read_only=True)
def get_photo() -> Media:
    return PHOTO


@tool(read_only=True, max_result_tokens=20)
def get_terms() -> str:
    return "Returns are free. " * 20 + "الضمان سنتان"


def notify(order_id: str) -> str:
    raise ConnectionResetError


@tool(approval=True)
def refund(cents: int) -> str:
    refunds.append(cents)
    return "Refunded."


clerk = Agent(name="clerk", instructions="Know the stock.", tools=[get_order])
agent = Agent(
    "anthropic:claude-sonnet-5-6",
    instructions="请简短回答。",
    tools=[get_photo, get_terms, notify, refund, clerk.as_tool(), code_tool([get_order])],
    output=Answer,
    settings={"max_tokens": 2000},
)


async def converse(agent):
    """One run that ends, and a second that pauses for a refund."""
    rules = [UserMessage((Text("Be kind."),), author) for author in ("system", "developer")]
    first = await agent.run(["我的保温杯坏了", PHOTO], history=rules, session=SESSION)
    await agent.resume(first, {first.pending[0].id: "Слишком много."})
    return await agent.run("Refund half, then.", session=SESSION)


async def chat():
    """What only a cassette holds: ReAct, raw settings, and a stream that is left early."""
    model = ReAct("openai-chat:small", prompt="Use these: {tools}")
    settings = {"stream": False, "extra": {"openai-chat": {"seed": 7}}}
    plain = Agent(model, tools=[get_order], settings=settings, parallel_tool_calls=False)
    said = (await plain.run("Hi")).output
    async with Agent("openai:gpt-5").stream("Count") as events:
        async for event in events:
            if isinstance(event, TextDelta):
                break
    return said, event.text
