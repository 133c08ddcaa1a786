"""A conformance suite for a real provider. It is skipped unless a model is named, and costs money.

AGENTLOOP_LIVE_MODEL=anthropic:NAME pytest tests/adapters/test_live.py

AGENTLOOP_LIVE_MAX_TOKENS caps each reply. Lower it from 4096 for a slow model.
"""

import os
from dataclasses import dataclass

import pytest

from agentloop import (
    Agent,
    Settings,
    ToolError,
    TruncatedError,
    messages_from_json,
    messages_to_json,
    tool,
)
from tests.histories import assert_valid, outcomes, results

MODELS = [name for name in os.environ.get("AGENTLOOP_LIVE_MODEL", "").split(",") if name.strip()]
MAX_TOKENS = int(os.environ.get("AGENTLOOP_LIVE_MAX_TOKENS", 4096))

pytestmark = [
    pytest.mark.skipif(not MODELS, reason="AGENTLOOP_LIVE_MODEL does not name a model"),
    pytest.mark.parametrize("model", MODELS or [None]),
    pytest.mark.timeout(1800),
]

QUESTION = "What are the payment status and the shipment status of order A17?"
INSTRUCTIONS = (
    "You answer questions about orders. Give every status that you find, in one sentence."
)


@pytest.fixture(autouse=True)
def no_ambient_provider():
    """Replaces the fixture of this name that hides the user's keys and addresses."""


@tool(read_only=True)
def get_payment(order_id: str) -> str:
    """Get an order's payment status."""
    return "paid"


@tool(read_only=True)
def get_shipment(order_id: str) -> str:
    """Get an order's shipment status."""
    return "delayed"


def agent(model, tools=(get_payment, get_shipment), settings=None, **options):
    settings = Settings(**{"max_tokens": MAX_TOKENS, **(settings or {})})
    return Agent(model, tools=tools, settings=settings, max_steps=6, **options)


async def test_a_task_with_two_tools_is_completed(model):
    async with agent(model, instructions=INSTRUCTIONS).stream(QUESTION) as events:
        async for event in events:
            if event.type == "replied":  # shown if the test fails, even by running out of steps
                print(repr(event.message.text), *event.message.tool_calls)
    result = events.result
    print(result.usage)
    assert_valid(result.messages)
    assert {"paid", "delayed"} <= {each.text for each in results(result.messages)}
    assert "paid" in result.output.lower() and "delay" in result.output.lower()
    assert result.usage.input_tokens and result.usage.output_tokens


async def test_a_reply_that_is_not_streamed_is_read(model):
    result = await agent(model, settings={"stream": False}).run(QUESTION)
    assert "ok" in outcomes(result.messages) and result.output


async def test_the_streamed_text_is_the_answer(model):
    async with agent(model, tools=()).stream("Say hello.") as events:
        text = "".join([event.text async for event in events if event.type == "text_delta"])
    assert text and text == events.result.messages[-1].text


async def test_the_parallel_switch_and_a_forced_choice_are_accepted(model):
    forced = agent(model, settings={"tool_choice": "get_payment"}, parallel_tool_calls=False)
    assert "get_payment" in [each.name for each in results((await forced.run(QUESTION)).messages)]


async def test_a_failed_call_of_an_oddly_named_tool_is_accepted(model):
    @tool(name="orders.status", read_only=True)
    def status(order_id: str) -> str:
        """Get an order's payment and shipment status."""
        raise ToolError("There is no such order.")

    result = await agent(model, tools=[status]).run(QUESTION)
    assert "error" in outcomes(result.messages) and result.output


async def test_a_saved_history_with_reasoning_goes_on_under_other_instructions_and_tools(model):
    first = await agent(model, settings={"reasoning": "low"}).run(QUESTION)
    history = messages_from_json(messages_to_json(first.messages))
    changed = agent(model, [get_payment], {"reasoning": "low"}, instructions="Be brief.")
    assert "A17" in (await changed.run("Which order did I ask about?", history=history)).output


async def test_tools_and_a_typed_answer_work_together(model):
    @dataclass
    class Status:
        payment: str
        shipment: str

    result = await agent(model, output=Status).run(QUESTION)
    assert "paid" in result.output.payment.lower()


async def test_an_answer_that_is_cut_off_is_an_error(model):
    with pytest.raises(TruncatedError):
        await agent(model, (), {"max_tokens": 16}).run("Count from 1 to 200, in words.")
