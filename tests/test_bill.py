"""The simulated prompt caches, and agentloop's bill on them."""

import sys
from dataclasses import replace
from importlib.util import find_spec

import pytest

from agentloop.testing import Received
from benchmarks.bill import prompts
from benchmarks.bill.caches import Breakpoints, Claude, LongestPrefix
from benchmarks.bill.jobs import MODELS, Job, Step, Turn
from benchmarks.bill.prompts import Block
from benchmarks.bill.provider import Provider

pytestmark = pytest.mark.skipif(not find_spec("litellm"), reason="LiteLLM holds the tokenizer")


def prompt(*names, marks=(), size=600):
    """Instructions and messages of `size` tokens each."""
    kinds = ["system", *["user"] * len(names)]
    return [
        Block(kinds[at], hash(names[: at + 1]), size * (at + 1), at in marks)
        for at in range(len(names))
    ]


def send(cache, blocks, **body):
    read, written, entries = cache.charge(blocks, body)
    cache.entries |= entries
    return read, written


def test_claude_caches_only_up_to_a_mark_and_looks_back_20_positions():
    cache = Claude()
    assert send(cache, prompt("s", "a")) == (0, 0)
    assert send(cache, prompt("s", "a", marks=[0])) == (0, 600)
    assert cache.billed == 1200 + 600 * 1.25 + 600
    assert send(cache, prompt("s", *"b" * 19), cache_control={"type": "ephemeral"})[0] == 600
    assert send(cache, prompt("s", *"c" * 20, marks=[20]))[0] == 0
    assert send(cache, prompt("t", marks=[0], size=511)) == (0, 0)


def test_gpt_5_6_shares_instructions_only_at_a_breakpoint():
    cache = Breakpoints()
    assert [send(cache, prompt("s", m, size=2000)) for m in "ab"] == [(0, 4000)] * 2
    assert send(cache, prompt("s", "a", "b", size=2000)) == (4000, 2000)
    assert [send(cache, prompt("s", m, marks=[0], size=2000))[0] for m in "cd"] == [0, 2000]


def test_earlier_models_read_any_prefix_in_steps_and_the_ideal_cache_wastes_no_write():
    cache = LongestPrefix()
    assert [send(cache, prompt("s", m, size=2000))[0] for m in "ab"] == [0, 1920]
    assert cache.ideal == 2000 * 1.1 + 2 * 2000
    assert cache.floor == cache.billed == 8000 - 1920 * 0.9


def test_the_floor_pays_in_full_for_a_prefix_that_is_too_short_and_the_ideal_does_not():
    cache = Claude()
    assert [send(cache, prompt("s", m, marks=[0], size=500)) for m in "ab"] == [(0, 0)] * 2
    assert (cache.floor, cache.ideal) == (2000, 500 * 1.3 + 1000)


async def test_leaving_out_the_instructions_or_part_of_a_result_is_noticed():
    steps = [Step(tool="look", result="All of it.")] * 3
    provider = Provider(Job("Be kind.", [], [[Turn("Look.", steps)]]), "openai-chat")

    def ask(*messages):
        items = [{"role": role, "content": text} for role, text in messages]
        return provider(Received("openai-chat", {"messages": items}))

    with pytest.raises(ValueError, match="instructions"):
        await ask(("user", "Look."))
    for result, changed in (("", 0), ("All of it.", 0), ("All", 1)):
        await ask(("system", "Be kind."), ("tool", result))
        assert provider.results_changed == changed


def test_a_mark_is_no_part_of_the_prompt_and_claudes_tool_choice_is():
    def last(content, **body):
        body["messages"] = [{"role": "user", "content": content}]
        return prompts.read(Received("anthropic", body))[-1]

    marked = last([{"type": "text", "text": "Hello there", "cache_control": {"type": "ephemeral"}}])
    assert (marked.end, marked.marked) == (2, True)
    assert last("Hello there") == replace(marked, marked=False)
    assert last("Hello there", tool_choice={"type": "none"}).prefix != marked.prefix


@pytest.mark.warm
@pytest.mark.skipif(sys.platform != "linux", reason="the benchmarks run on Linux")
@pytest.mark.parametrize("wire", MODELS)
def test_agentloops_bill_is_near_the_ideal(wire):
    from benchmarks.bill.__main__ import measure

    steps = [Step(tool="look", result="A row. " * 50), Step("Found.")]
    conversations = [[Turn(f"Find {n}.", steps), Turn("Thanks.", [Step("Bye.")])] for n in range(3)]
    tools = [{"name": "look", "description": "Looks.", "parameters": {"type": "object"}}]
    bill = measure(Job("Be kind. " * 2000, tools, conversations), wire, "agentloop", "default")
    assert bill["requests"] == 9
    assert bill["ideal"] <= bill["billed"] < 1.1 * bill["ideal"] < 0.3 * bill["sent"]
