"""Which error a provider's complaint is, in the words of many servers."""

import pytest

from agentloop import (
    Agent,
    ContextOverflowError,
    Media,
    ModelError,
    QuotaError,
    RateLimitError,
    Request,
    RequestError,
    UnavailableError,
    tool,
)
from agentloop.adapters import OpenAIChat, Retries
from agentloop.adapters.failures import classify
from agentloop.messages import Text, UserMessage
from agentloop.testing import HttpError, StreamError, call
from tests.adapters.exchanges import Bench, ask

PNG = Media.from_bytes(b"\x89PNG", "image/png")


@pytest.mark.parametrize(
    ("status", "said"),
    [
        (400, "prompt too long; exceeded max context length by 2000 tokens"),
        (400, "The number of tokens to keep from the prompt is greater than the context length"),
        (500, "Context size has been exceeded."),
        (400, "invalid params, context window exceeds limit"),
        (400, "Your request exceeded model token limit: 8192 (requested: 50000)"),
        (400, "prompt token count of 90000 exceeds the limit of 64000"),
        (400, "Prompt has 50000 tokens, but the configured context size is 8192 tokens"),
        (400, "Range of input length should be [1, 30720]"),
        (400, "Please reduce the length of the messages or completion."),
        (400, "Current length is 9000 while limit is 8192"),
        (400, "The input token count (1196265) exceeds the maximum number of tokens allowed"),
        (400, "input length and `max_tokens` exceed context limit: 198000 + 8192 > 200000"),
        (422, "`inputs` tokens + `max_new_tokens` must be <= 4096"),
        (400, "Prompt 超长"),
        (400, "tokens in request more than max tokens allowed"),
        (413, "Request too large for model `x` on tokens per minute (TPM): Limit 6000"),
        (429, "Request too large for gpt-4o on tokens per min (TPM): Limit 30000, Requested 40000"),
    ],
)
def test_an_overflow_is_known_in_many_words(status, said):
    assert classify(said, status).limit == "tokens"


@pytest.mark.parametrize(
    ("status", "body"),
    [
        (413, "<html><h1>413 Request Entity Too Large</h1></html>"),
        (413, {"type": "request_too_large", "message": "Request exceeds the maximum size"}),
        (400, "Request payload size exceeds the limit: 20971520 bytes."),
    ],
)
def test_a_limit_in_bytes_is_not_taken_for_one_in_tokens(status, body):
    assert classify(body, status).limit == "bytes"


@pytest.mark.parametrize(
    ("status", "said", "kind"),
    [
        (500, "context deadline exceeded", UnavailableError),
        (400, "max_tokens: 100000 > 64000, the maximum number of output tokens", RequestError),
        (400, "max_tokens is too large: this model supports at most 16384 tokens", RequestError),
        (400, "Invalid 'input[3].call_id': string too long. Maximum length 64.", RequestError),
        (400, "Invalid 'tools': array too long. Maximum length 128.", RequestError),
        (429, "Too many tokens, please wait before trying again.", RateLimitError),
        (429, "This request would exceed the limit of 30,000 input tokens.", RateLimitError),
        (500, "Too many tokens per minute", RateLimitError),
        (500, "Conversation roles must alternate user/assistant/user/assistant", RequestError),
        (500, "7 validation errors: {'loc': ('content',), 'msg': 'Field required'}", RequestError),
        (400, "You have reached your specified API usage limits.", QuotaError),
        (400, "Billing hard limit has been reached", QuotaError),
        (403, "Your team has used all available credits or reached its spending limit", QuotaError),
        (429, "Insufficient balance or no resource package. Please recharge.", QuotaError),
    ],
)
def test_other_complaints_are_told_apart(status, said, kind):
    assert type(classify(said, status)) is kind


def gemini(quota):
    details = [{"violations": [{"quotaId": quota}]}, {"retryDelay": "36s"}]
    said = "You exceeded your current quota, please check your plan and billing details."
    return [{"error": {"code": 429, "message": said, "details": details}}]


@pytest.mark.parametrize(
    ("body", "seconds"),
    [
        ("Please try again in 11.054s.", 11.054),
        ("Please try again in 120ms. Visit the console.", 0.12),
        ("Please try again in 1h2m3.5s", 3723.5),
        ("Please retry after 20 seconds.", 20),
        ("Try again in 2 minutes", 120),
        ("Please wait 300 milliseconds before retrying.", 0.3),
        ({"message": "Slow down", "retry_after": 7}, 7),
        ({"message": "Slow down", "headers": {"retry-after-ms": "1500"}}, 1.5),
        (gemini("GenerateRequestsPerMinutePerProject"), 36),
        ("We will retry 3 more times, for 5 messages.", None),
    ],
)
def test_a_wait_may_be_named_in_the_body(body, seconds):
    error = classify(body, 429)
    assert (type(error), error.retry_after) == (RateLimitError, pytest.approx(seconds))


def test_a_quota_for_the_day_is_not_waited_for():
    assert type(classify(gemini("GenerateRequestsPerDayPerProject"), 429)) is QuotaError


@pytest.mark.parametrize("code", ["image_too_large", "data_residency_mismatch", "empty_image_file"])
async def test_a_lasting_error_inside_a_stream_is_tried_once(serve, code):
    bench = Bench("openai", True, serve)
    with pytest.raises(RequestError):
        await ask(bench.model(lambda _: StreamError(message="No.", code=code)))
    assert len(bench.bodies) == 1


async def limit_met(serve, fault, *content, window=None):
    serve(lambda _: fault)
    model = OpenAIChat("local-8192", window=window, retries=Retries(max_wait=0))
    with pytest.raises(ModelError) as raised:
        await model.respond(Request([UserMessage(content)]), lambda _: None)
    return raised.value.limit if isinstance(raised.value, ContextOverflowError) else None


@pytest.mark.parametrize(
    ("fault", "window", "limit"),
    [
        (HttpError(400, "Bad request"), 8_000, "tokens"),
        (HttpError(400, "Bad request"), 80_000, None),
        (HttpError(400, "Bad request"), None, None),
        (HttpError(404, "No such model"), 8_000, None),
        (HttpError(500, "Oops"), 8_000, None),
        (HttpError(400, "Eingabe zu lang: 9,412 > 2,048"), None, "tokens"),
        (HttpError(500, "No room for 9412 in a slot of 8192."), None, "tokens"),
        (HttpError(400, "max_tokens may be at most 8192"), None, None),
        (HttpError(400, "Bad JSON at line 1 column 9412"), None, None),
    ],
)
async def test_sizes_tell_an_overflow_whose_words_are_unknown(serve, fault, window, limit):
    assert await limit_met(serve, fault, Text("word " * 6000), window=window) == limit


@pytest.mark.parametrize(
    ("fault", "limit"),
    [
        (HttpError(400, "Could not process image"), "media"),
        (HttpError(400, "Too large.", code="image_dimensions_too_large"), "media"),
        (HttpError(400, "Corrupt.", code="media_processing_failed"), "media"),
        (HttpError(404, "No endpoints found that support image input"), "media"),
        (HttpError(500, "image input is not supported"), "media"),
        (HttpError(500, "The image service is down"), None),
        (HttpError(400, "Invalid schema for function 'image'"), None),
        (HttpError(404, "The model gpt-image-9 does not exist"), None),
    ],
)
async def test_media_is_blamed_only_if_the_request_has_some(serve, fault, limit):
    assert await limit_met(serve, fault, Text("Look."), PNG) == limit
    assert await limit_met(serve, fault, Text("Look.")) is None


async def test_a_run_goes_on_after_an_overflow_in_unknown_words(serve):
    def script(request):
        if request.tokens > 8192:
            return HttpError(400, f"Demande refusée : {request.tokens} pour 8192")
        return call("read", page=request.turns) if request.turns < 6 else "Done."

    @tool(read_only=True)
    def read(page: int) -> str:
        return "word " * 1200

    fake = serve(script)
    assert (await Agent(OpenAIChat("local"), tools=[read]).run("Go")).output == "Done."
    assert max(request.tokens for request in fake.requests) > 8192
