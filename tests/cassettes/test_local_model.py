"""Replays real models, and asserts what they really did, weak answers included.

To record again, start the server that a cassette's `origin` names, and pick its tests with `-k`:

    LOCAL_MODEL_URL=http://127.0.0.1:8080 pytest tests/cassettes --record-cassettes --timeout=0
"""

import os
import runpy
from dataclasses import replace
from pathlib import Path

import pytest

from agentloop import Agent, MaxStepsError, ToolResult, tool
from agentloop.adapters import OpenAIChat
from agentloop.testing import cassette

ORIGIN = (
    "A real model, not a hosted provider: SmolLM2-1.7B-Instruct on a local llama.cpp server "
    "(llama-server), at temperature 0."
)
HERE = Path(__file__).parent
EXAMPLES = HERE.parents[1] / "examples"
MODELS = {
    "responses": "openai:smollm2",
    "chat": "openai-chat:smollm2",
    "messages": "anthropic:smollm2",
    "litellm": "litellm:openai/smollm2",
}


@pytest.fixture
def recorded(request, monkeypatch):
    """Not the marker: a new recording is kept even if the model now answers in other words."""
    record = request.config.getoption("record_cassettes")
    if record:
        url = os.environ.get("LOCAL_MODEL_URL") or pytest.skip("LOCAL_MODEL_URL is not set")
        monkeypatch.setenv("OPENAI_BASE_URL", f"{url}/v1")
        monkeypatch.setenv("LLAMACPP_BASE_URL", f"{url}/v1")
        monkeypatch.setenv("ANTHROPIC_BASE_URL", url)
    return lambda name, origin=ORIGIN: cassette(HERE / f"{name}.yaml", record, origin=origin)


@tool(read_only=True)
def get_payment(order_id: str) -> str:
    """Get an order's payment status."""
    return "paid"


@tool(read_only=True)
def get_shipment(order_id: str) -> str:
    """Get an order's shipment status."""
    return "shipped"


def in_react(agent):
    settings = {"max_tokens": 120, "temperature": 0}
    model = OpenAIChat("smollm2", timeout=900)  # a model on a CPU may be silent for minutes
    return replace(agent, model=model, mode="react", settings=settings, max_steps=4)


def calls_in(messages):
    replies = [message for message in messages if message.role == "assistant"]
    return [[(call.name, call.arguments) for call in reply.tool_calls] for reply in replies]


def results_in(messages):
    return [message for message in messages if isinstance(message, ToolResult)]


@pytest.mark.parametrize("wire", MODELS)
def test_it_makes_two_right_calls_at_once_and_its_bad_answer_is_not_returned(recorded, wire):
    settings = {"max_tokens": 100, "temperature": 0}
    agent = Agent(MODELS[wire], tools=[get_payment, get_shipment], settings=settings, max_steps=2)
    with recorded(f"two_tools_{wire}"), pytest.raises(MaxStepsError) as caught:
        agent.run_sync("Get the payment status and the shipment status of order A17.")

    order, result = {"order_id": "A17"}, caught.value
    assert calls_in(result.messages) == [[("get_payment", order), ("get_shipment", order)], []]
    assert [each.text for each in results_in(result.messages)] == ["paid", "shipped"]
    assert result.usage.output_tokens > 0 and not result.usage.estimated
    # A weak answer: it echoes one result in its chat template's tags, and forgets the other.
    said, correction = result.messages[-2:]
    assert (said.text, correction.author) == ("<tool_response>paid</tool_response>", "harness")


@pytest.mark.parametrize(
    ("model", "title"),
    [
        ("llamacpp:granite", "Granite 3.3 2B Instruct"),
        ("llamacpp:smollm3", "SmolLM3-3B"),
        ("openai:smollm3", "SmolLM3-3B"),
        ("anthropic:smollm3", "SmolLM3-3B"),
    ],
)
def test_calls_that_the_server_leaves_in_the_text_run_and_are_answered(recorded, model, title):
    origin = (
        f"A real model, not a hosted provider: {title} with its own chat template on a local "
        "llama.cpp server (llama-server), at temperature 0."
    )
    agent = Agent(
        model,
        tools=[get_payment, get_shipment],
        instructions="/no_think" if "smollm3" in model else None,
        settings={"max_tokens": 150, "temperature": 0},
        max_steps=4,
    )
    with recorded(f"text_calls_{model.replace(':', '_')}", origin):
        result = agent.run_sync("Get the payment status and the shipment status of order A17.")

    order = {"order_id": "A17"}
    assert calls_in(result.messages) == [[("get_payment", order), ("get_shipment", order)], []]
    assert result.messages[1].origin.wire.startswith("text:")
    assert "paid" in result.output and "shipped" in result.output


def test_in_react_it_edits_the_file_and_says_so(recorded, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    notes = tmp_path / "workspace" / "notes.txt"
    notes.parent.mkdir()
    notes.write_text("Buy mlik.")
    agent = in_react(runpy.run_path(EXAMPLES / "file_editor.py")["agent"])
    with recorded("react_file_editor"):
        result = agent.run_sync("In notes.txt, replace mlik with milk.")

    edit = ("edit_file", {"path": "notes.txt", "old": "mlik", "new": "milk"})
    assert calls_in(result.messages) == [[edit], []]
    assert notes.read_text() == "Buy milk."
    assert result.output == (
        'The text in notes.txt has been successfully replaced from "mlik" to "milk".'
    )


def test_in_react_it_looks_the_product_up_and_answers_in_chinese(recorded):
    agent = in_react(runpy.run_path(EXAMPLES / "shop_assistant.py")["agent"])
    with recorded("react_shop_assistant"):
        result = agent.run_sync("保温杯多少钱？")

    assert calls_in(result.messages) == [[("get_product", {"name": "保温杯"})], []]
    assert [each.value for each in results_in(result.messages)] == [{"价格（元）": 89, "库存": 120}]
    assert result.output == "保温杯的价格是89元，库存是120件。"
