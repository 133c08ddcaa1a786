"""What calls cost, at the vendors' list prices."""

from dataclasses import replace

import pytest

from agentloop import Usage
from agentloop.adapters import LiteLLM

MILLION = 1_000_000
OPUS = Usage(provider="anthropic", model="claude-opus-5-5")
GPT = Usage(100_000, provider="openai", model="gpt-5")


@pytest.mark.parametrize(
    ("usage", "dollars"),
    [
        (replace(OPUS, input_tokens=MILLION), 4),
        (replace(OPUS, input_tokens=MILLION, web_searches=5), 4.05),
        (replace(OPUS, input_tokens=MILLION, speed="fast"), 8),
        (replace(OPUS, cache_write_tokens=MILLION), 5),
        (replace(OPUS, cache_write_tokens=MILLION, cache_write_1h_tokens=MILLION), 8),
        (replace(GPT, service_tier="priority"), 0.25),
        (replace(GPT, service_tier="flex"), 0.0625),
        (replace(GPT, service_tier="unheard-of"), 0.125),
    ],
)
def test_all_that_is_billed_is_priced(usage, dollars):
    assert usage.cost == Usage.total([usage]).cost == pytest.approx(dollars)


def test_each_pass_is_priced_on_its_own_model_and_the_last_is_the_context():
    passes = [Usage(MILLION, model="claude-opus-5-5"), Usage(500_000)]
    usage = Usage.total(passes).billed_as("anthropic", "claude-sonnet-5-5")
    assert (usage.cost, usage.context_tokens) == (4 + 1, 500_000)
    assert Usage(MILLION, summed=True).context_tokens is None


@pytest.mark.parametrize(
    ("name", "served", "dollars"),
    [
        ("gpt-4o", "gpt-4o-2024-08-06", 0.25),
        ("claude-sonnet-4-5", "claude-sonnet-4-5-20250929", 0.3),
        ("azure_ai/gpt-4o", None, 0.25),
        ("openai/responses/gpt-5", None, 0.125),
        ("bedrock/converse/anthropic.claude-3-5-sonnet-20240620-v1:0", None, 0.3),
        ("anthropic.claude-3-5-sonnet-20240620-v1:0", None, 0.3),
        ("hosted_vllm/deepseek-chat", None, None),
    ],
)
def test_litellms_names_have_prices(name, served, dollars):
    usage = replace(LiteLLM(name).billing, input_tokens=100_000)
    assert usage.cost == replace(usage, model=served or usage.model).cost == pytest.approx(dollars)
