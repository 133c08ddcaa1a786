import anthropic
import pytest
from opentelemetry.trace import SpanKind, StatusCode

from agentloop import Agent, Usage, model_middleware, tool
from agentloop.adapters import Anthropic
from agentloop.testing import HttpError, Reply, ScriptedModel, call

USAGE = Usage(100, 20, cache_read_tokens=60)


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize(
    ("model", "provider"),
    [
        ("anthropic:claude-sonnet-5-6", "anthropic"),
        ("openai:gpt-6.1-terra", "openai"),
        ("openai-chat:gpt-6.1-terra", "openai"),
    ],
)
async def test_a_model_call_is_one_span_after_the_conventions(
    spans, serve, model, provider, stream
):
    serve([Reply("Hello there, and welcome to the shop.", usage=USAGE)])
    await Agent(model, settings={"max_tokens": 500, "stream": stream}).run("Hi.")
    name = model.partition(":")[2]
    assert spans.tree() == [("invoke_agent agent", [f"chat {name}"])]
    span = spans.one("chat")
    assert span.kind is SpanKind.CLIENT
    said = {k.removeprefix("gen_ai."): v for k, v in span.attributes.items() if "gen_ai" in k}
    assert said.pop("response.id")
    assert (said.pop("response.time_to_first_chunk", 0) > 0) == stream
    assert said == {
        "operation.name": "chat",
        "provider.name": provider,
        "agent.name": "agent",
        "request.model": name,
        "request.max_tokens": 500,
        "request.stream": stream,
        "response.model": name,
        "response.finish_reasons": ("stop",),
        "usage.input_tokens": 100,
        "usage.output_tokens": 20,
        "usage.cache_read.input_tokens": 60,
    }

    def points(name):
        return spans.metric(f"gen_ai.client.inference.{name}")

    assert [point.value for point in points("usage.input_tokens")] == [100]
    assert [point.value for point in points("usage.cache_read.input_tokens")] == [60]
    assert [point.sum for point in points("operation.output_tokens")] == [20]
    assert [point.attributes["gen_ai.provider.name"] for point in points("duration")] == [provider]
    assert bool(points("time_to_first_chunk")) == bool(points("time_per_output_chunk")) == stream


async def test_a_client_that_the_user_made_does_not_count_the_tokens_again(spans, serve):
    serve([Reply("Hello.", usage=USAGE)])
    async with anthropic.AsyncAnthropic() as client:
        await Agent(Anthropic("claude-sonnet-5-6", client=client)).run("Hi.")
    assert spans.tree() == [("invoke_agent agent", ["chat claude-sonnet-5-6"])]


async def test_retries_are_events_of_one_span(spans, serve):
    serve([HttpError(429, retry_after=0), HttpError(503, retry_after=0), "Hello."])
    await Agent("openai:test").run("Hi.")
    span = spans.one("chat")
    assert [(event.name, event.attributes["error.type"]) for event in span.events] == [
        ("agentloop.retry", "RateLimitError"),
        ("agentloop.retry", "UnavailableError"),
    ]
    assert span.attributes["agentloop.attempts"] == 3
    assert span.status.status_code is StatusCode.UNSET


async def test_a_fallback_is_a_failed_span_and_then_the_next_models(spans, serve):
    serve([HttpError(429, code="insufficient_quota"), "Hello.", "Hello again."])
    agent = Agent(["openai:first", "anthropic:second"])
    await agent.run("Hi.")
    await agent.run("Hi.")
    assert [
        (span.name, span.attributes.get("error.type"), span.attributes.get("agentloop.fallback"))
        for span in spans.named("chat")
    ] == [("chat first", "QuotaError", None), *[("chat second", None, True)] * 2]


async def test_middleware_that_asks_twice_makes_two_spans_and_a_cache_none(spans):
    @model_middleware
    async def twice_then_cached(ctx, request, proceed):
        if not replies:
            replies.extend([await proceed(request), await proceed(request)])
        return replies[-1]

    replies = []
    agent = Agent(
        ScriptedModel(lambda _: Reply("Hi.", usage=USAGE)), middleware=[twice_then_cached]
    )
    result = await agent.run("Hi.")
    await agent.run("Hi.")
    assert len(spans.named("chat")) == 2
    assert spans.total("gen_ai.usage.input_tokens") == result.usage.input_tokens == 200


async def test_a_summary_is_a_model_call_under_a_compact_span(spans):
    @tool(read_only=True)
    def page() -> str:
        return "words " * 300

    steps = iter([Reply("Hmm. " * 200, [call("page")])] * 20 + ["Done."])
    model = ScriptedModel(lambda request: next(steps) if request.tools else "So far.", window=4000)
    result = await Agent(model, tools=[page]).run("Read.")
    ((_, children),) = spans.tree()
    nested = [child for child in children if isinstance(child, tuple)]
    assert {(name, *set(inside)) for name, inside in nested} == {("compact", "chat scripted")}
    assert spans.total("gen_ai.usage.input_tokens") == result.usage.input_tokens
    assert spans.total("gen_ai.usage.output_tokens") == result.usage.output_tokens


async def test_react_mode_has_the_same_tree(spans):
    def look() -> str:
        return "seen"

    model = ScriptedModel(["Action: look\nAction Input: {}", "Final Answer: Done."])
    await Agent(model, tools=[look], mode="react").run("Go.")
    chats = spans.named("chat")
    steps = [chats[0].name, "execute_tool look", "observe", chats[0].name]
    assert spans.tree() == [("invoke_agent agent", steps)]
    assert chats[0].attributes["gen_ai.response.finish_reasons"] == ("tool_call",)
