"""A model call's span says who answered, and the server is told of the span."""

from urllib.parse import urlsplit

import pytest
from opentelemetry import baggage, context

from agentloop import Agent, AgentError, Usage
from agentloop.testing import HttpError, ScriptedModel


@pytest.mark.parametrize("mode", ["native", "react"])
@pytest.mark.parametrize("wire", ["openai", "openai-chat", "anthropic"])
async def test_a_local_llama_is_not_taken_for_the_vendor_of_its_wire(spans, serve, wire, mode):
    provider = serve(["Final Answer: Hello."])
    await Agent(f"{wire}:llama-3.3-70b", mode=mode).run("Hi.")
    said = spans.one("chat").attributes
    port = urlsplit(provider.env["OPENAI_BASE_URL"]).port
    assert (said["server.address"], said["server.port"]) == ("127.0.0.1", port)
    assert said["gen_ai.provider.name"] == "127.0.0.1"
    [point] = spans.metric("gen_ai.client.inference.duration")
    assert point.attributes["server.port"] == port


@pytest.mark.parametrize(
    ("prefix", "name"), [("ollama", "ollama"), ("groq", "groq"), ("mistral", "mistral_ai")]
)
async def test_a_failed_call_names_the_provider_of_its_prefix(
    spans, serve, monkeypatch, prefix, name
):
    provider = serve([HttpError(400)])
    monkeypatch.setenv(f"{prefix.upper()}_BASE_URL", provider.env["OPENAI_BASE_URL"])
    monkeypatch.setenv(f"{prefix.upper()}_API_KEY", provider.env["OPENAI_API_KEY"])
    with pytest.raises(AgentError):
        await Agent(f"{prefix}:gpt-oss-20b").run("Hi.")
    said = spans.one("chat").attributes
    assert (said["gen_ai.provider.name"], said["server.address"]) == (name, "127.0.0.1")


@pytest.mark.parametrize(
    ("name", "host", "provider"),
    [
        ("openai:davinci-002", "eu.api.openai.com", "openai"),
        ("openai-chat:ft:gpt-4o:shop", "gateway.test", "openai"),
        ("openai-chat:anthropic/claude-sonnet-5-6", "gateway.test", "anthropic"),
        ("openai-chat:openai/gpt-oss-20b", "gateway.test", "gateway.test"),
    ],
)
async def test_a_vendor_is_known_by_its_server_or_its_model(spans, name, host, provider):
    model = ScriptedModel(["Hello."])
    model.name, model.address, model.billing = name, f"https://{host}", Usage(provider="openai")
    await Agent(model).run("Hi.")
    said = spans.one("chat").attributes
    assert (said["gen_ai.provider.name"], said["server.port"]) == (provider, 443)


@pytest.mark.parametrize("model", ["openai:a", "openai-chat:a", "anthropic:a", "litellm:openai/a"])
async def test_each_request_carries_its_span_and_no_baggage(spans, serve, model):
    provider = serve([HttpError(503, retry_after=0), "Hello."])
    token = context.attach(baggage.set_baggage("customer", "Ada"))
    await Agent(model).run("Hi.")
    context.detach(token)
    ids = spans.one("chat").context
    sent = [{k.lower(): v for k, v in each.headers.items()} for each in provider.requests]
    expected = f"00-{ids.trace_id:032x}-{ids.span_id:016x}"
    assert [headers["traceparent"][:-3] for headers in sent] == [expected] * 2
    assert not any("baggage" in headers for headers in sent)
