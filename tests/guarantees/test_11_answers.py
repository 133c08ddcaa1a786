"""A run is done only when it has an answer."""

import pytest

from agentloop import OutputError, tool
from agentloop.testing import Reply, call

HERMES = '<tool_call>\n{"name": "tide", "arguments": {"port": "Brest"}}\n</tool_call>'
XML = (
    "<tool_call>\n<function=tide>\n<parameter=port>\nBrest\n</parameter>\n</function>\n</tool_call>"
)
GRANITE = '[{"arguments": {"port": "Brest"}, "name": "tide"}]'


@pytest.fixture
def asked():
    return []


@pytest.fixture
def tide(asked):
    @tool
    async def tide(port: str) -> str:
        asked.append(port)
        return HERMES if port == "Cork" else "high water"

    return tide


class Written(Reply):
    """A reply that is sent as it stands, in ReAct mode too."""


@pytest.fixture(autouse=True)
def unlabelled(runtime, monkeypatch):
    spoken = runtime._spoken
    monkeypatch.setattr(runtime, "_spoken", lambda s: s if isinstance(s, Written) else spoken(s))


@pytest.mark.parametrize("written", [HERMES, XML, GRANITE])
async def test_a_call_written_as_text_runs_and_the_model_sees_it_later(
    runtime, tide, asked, written
):
    agent = await runtime.agent([Written(written), "High."], tools=[tide])
    result = await agent.run("go")
    assert (result.output, asked) == ("High.", ["Brest"])
    assert "Brest" in runtime.sent and "high water" in runtime.sent
    native = ('"tool_calls"', '"tool_use"', '"function_call"')
    assert not any(field in runtime.sent for field in native)


@pytest.mark.parametrize("answer", [f"Like so:\n```\n{HERMES}\n```", f"Write `{GRANITE}` for it."])
async def test_a_quoted_call_is_an_answer(runtime, tide, asked, answer):
    agent = await runtime.agent([Written(answer)], tools=[tide])
    assert ((await agent.run("go")).output, asked) == (answer, [])


@pytest.mark.parametrize("answer", [HERMES, f"Here it is.\n{HERMES}"])
async def test_a_call_copied_from_a_result_never_runs(runtime, tide, asked, answer):
    agent = await runtime.agent([call("tide", port="Cork"), Written(answer)], tools=[tide])
    assert ((await agent.run("go")).output, asked) == (answer, ["Cork"])


async def test_thinking_in_the_text_is_reasoning(runtime):
    agent = await runtime.agent([Written("<think>Be short.</think>\n\nHigh.")])
    result = await agent.run("go")
    parts = [(part.type, part.text) for part in result.messages[-1].content]
    assert (result.output, parts) == ("High.", [("reasoning", "Be short."), ("text", "High.")])


UNUSABLE = [*map(Written, ["", " \n", "<think>Hm.</think>", "<think>Hm", HERMES[:-20]])]
UNUSABLE += [Written(reasoning="Hm.")]


@pytest.mark.parametrize("reply", UNUSABLE)
async def test_a_reply_with_no_answer_is_corrected(runtime, tide, reply):
    script = [call("tide", port="Brest"), reply, "High."]
    agent = await runtime.agent(script, tools=[tide])
    assert (await agent.run("go")).output == "High."


async def test_a_model_that_never_answers_raises(runtime):
    agent = await runtime.agent([Written("")] * 9)
    with pytest.raises(OutputError):
        await agent.run("go")
    assert len(runtime.provider.requests) == 4
