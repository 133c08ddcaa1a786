"""The models, tools and shorthands that the adapters' tests share."""

import json
from dataclasses import dataclass

from agentloop import Agent, Media, Request, Settings, Text, ToolError, UserMessage, tool
from agentloop.adapters import Anthropic, LiteLLM, OpenAIChat, OpenAIResponses, Retries
from agentloop.adapters.body import write_body
from agentloop.adapters.quirks import target_for

# Each route's adapter, model, and the wire that reaches the server.
ADAPTERS = {
    "openai": (OpenAIResponses, "gpt-6.2-sol", "openai"),
    "openai-chat": (OpenAIChat, "local-model", "openai-chat"),
    "anthropic": (Anthropic, "claude-sonnet-5-6", "anthropic"),
    "litellm-chat": (LiteLLM, "openai/local-model", "openai-chat"),
    "litellm-anthropic": (LiteLLM, "anthropic/claude-sonnet-5-6", "anthropic"),
}
WIRES = ("openai", "openai-chat", "anthropic")

PNG = Media.from_bytes(b"\x89PNG\r\n\x1a\n a picture", "image/png")
PDF = Media.from_bytes(b"%PDF-1.7 a document", "application/pdf", "tides.pdf")


@tool(read_only=True)
def tide(port: str) -> str:
    """The tide at a port."""
    return f"high at {port}"


@tool(read_only=True)
def wind(port: str) -> str:
    """The wind at a port."""
    raise ToolError("the mast is down")


@dataclass
class Bench:
    """One adapter, streamed or not, in front of a FakeProvider."""

    route: str
    stream: bool
    serve: object
    fake: object = None

    @property
    def wire(self):
        """The format that reaches the server."""
        return ADAPTERS[self.route][2]

    @property
    def prefix(self):
        return ADAPTERS[self.route][0].wire.name

    @property
    def bodies(self):
        return [request.body for request in self.fake.requests]

    def model(self, script, name=None, window=None, **options):
        self.fake = self.serve(script, window=window)
        kind, usual, _ = ADAPTERS[self.route]
        name = usual.rpartition("/")[0] + "/" + name if name and "/" in usual else name
        return kind(name or usual, **{"retries": Retries(max_wait=0), **options})

    def agent(self, script, *tools, name=None, settings=None, **options):
        settings = Settings(stream=self.stream, **settings or {})
        return Agent(self.model(script, name), tools=tools, settings=settings, **options)


def said(text, author="user"):
    return UserMessage((Text(text),), author)


async def ask(model, heard=None, **settings):
    """One reply to a greeting. What is emitted on the way is added to `heard`."""
    request = Request([said("Hello")], settings=Settings(**settings))
    return await model.respond(request, ([] if heard is None else heard).append)


def encode(wire, messages, model=None, host="here", **request):
    """The body that a history becomes. `host` picks quirks from the table, and is never reached."""
    kind, usual, _ = ADAPTERS[wire]
    target = target_for(wire, model or usual, host)
    return json.loads(write_body(kind.wire, target, Request(messages, **request)).content)


def sse(*events):
    """Events as a stream's body. Text is taken as an event's data, as it is."""
    return "".join(
        (f"event: {event['type']}\n" if isinstance(event, dict) and "type" in event else "")
        + f"data: {event if isinstance(event, str) else json.dumps(event)}\n\n"
        for event in events
    )


def chunk(finish_reason=None, **delta):
    """A chunk of a Chat Completions stream."""
    return {"choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]}


def objects(value):
    """Every JSON object inside some data, in the order written."""
    if isinstance(value, dict):
        yield value
        value = list(value.values())
    for item in value if isinstance(value, list) else ():
        yield from objects(item)
