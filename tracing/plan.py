"""A span for each model call, and one around each compaction."""

import itertools
import re
import time
from dataclasses import dataclass, replace
from typing import Any
from urllib.parse import urlsplit

from opentelemetry.trace import Span, SpanKind

from agentloop.core.effects import Early, Planner
from agentloop.core.log import Log
from agentloop.data.errors import Overflow
from agentloop.data.events import Compacted, Replied, Retrying
from agentloop.data.messages import AssistantMessage
from agentloop.models.fallback import Fallback
from agentloop.models.protocol import Emit, Emitted, Model, Request, billing_of
from agentloop.tracing import content
from agentloop.tracing.meters import TOKEN_KINDS
from agentloop.tracing.telemetry import Attributes, Telemetry, known

_PROVIDERS = {
    "aws": "aws.bedrock",
    "azure": "azure.ai.openai",
    "google": "gcp.gen_ai",
    "mistral": "mistral_ai",
    "moonshotai": "moonshot_ai",
    "x-ai": "x_ai",
}
"""Where the conventions spell a provider's name differently."""
_WIRES = ("openai", "openai-chat", "anthropic")
_VENDORS = {
    "openai": re.compile(r"(^|\.)openai\.com |[ /:](chatgpt|codex|gpt-\d|o\d)"),
    "anthropic": re.compile(r"(^|\.)anthropic\.com |[ /.]claude"),
}
"""Matches "HOST MODEL" for a vendor's own server, or its model behind a gateway."""


@dataclass(frozen=True, slots=True)
class TracedPlanner:
    """Sets the model calls of a compaction apart from those that plan."""

    inner: Planner
    telemetry: Telemetry

    async def ask(self, log: Log, early: Early) -> Replied:
        return await self.inner.ask(log, early)

    async def compact(self, log: Log, overflowed: Overflow | None) -> Compacted | None:
        attributes = {"agentloop.phase": "plan", "agentloop.compact.overflowed": bool(overflowed)}
        with self.telemetry.current(self.telemetry.start("compact", attributes)) as span:
            if entry := await self.inner.compact(log, overflowed):
                span.set_attribute("agentloop.compact.cleared_results", len(entry.cuts))
                span.set_attribute("agentloop.compact.summarised_messages", entry.replaced)
            return entry


def traced_model(model: Model, telemetry: Telemetry, is_fallback: bool = False) -> Model:
    """The model with a span for each call. Each model of a fallback list has spans of its own."""
    if not isinstance(model, Fallback):
        return _TracedModel(model, telemetry, is_fallback)
    models = [traced_model(each, telemetry, place > 0) for place, each in enumerate(model.models)]
    return replace(model, models=models)


@dataclass(frozen=True, slots=True)
class _TracedModel:
    inner: Model
    telemetry: Telemetry
    is_fallback: bool

    def __getattr__(self, name: str) -> Any:
        return getattr(self.inner, name)

    async def respond(self, request: Request, emit: Emit) -> AssistantMessage:
        telemetry, labels = self.telemetry, self._labels()
        attributes = labels | _asked(request) | {"agentloop.fallback": self.is_fallback or None}
        span = telemetry.start(
            f"chat {labels['gen_ai.request.model']}", attributes, kind=SpanKind.CLIENT
        )
        capture = telemetry.capture and span.is_recording()
        timing = _Timing(span, emit, request.settings.stream)
        with telemetry.current(span):
            try:
                if capture:
                    span.set_attributes(content.of_request(request))
                reply = await self.inner.respond(request, timing.emit)
            except BaseException as error:
                timing.finish(telemetry, labels, error)
                raise
            if reply.usage and reply.usage.model:
                labels = self._labels(served=reply.usage.model)
            span.set_attributes(labels | _answered(reply))
            if capture:
                span.set_attributes(content.of_reply(reply))
            timing.finish(telemetry, labels, None)
            if telemetry.meters and reply.usage:
                telemetry.meters.spend(reply.usage, labels)
            return reply

    def _labels(self, served: str | None = None) -> Attributes:
        prefix, _, model = self.name.partition(":")
        url = urlsplit(getattr(self.inner, "address", ""))
        billing = billing_of(self.inner)
        provider = billing.provider if billing and billing.provider else prefix
        if url.hostname and provider in _WIRES:  # many servers speak these vendors' formats
            place = f"{url.hostname} {served or model}".lower()
            vendors = (name for name, pattern in _VENDORS.items() if pattern.search(place))
            provider = next(vendors, url.hostname) if prefix in (*_WIRES, "litellm") else prefix
        labels = {
            "gen_ai.operation.name": "chat",
            "gen_ai.provider.name": _PROVIDERS.get(provider, provider),
            "gen_ai.request.model": model or prefix,
            "gen_ai.response.model": served,
            "server.address": url.hostname,
            "server.port": url.port or {"http": 80, "https": 443}.get(url.scheme),
        }
        return known(labels)


class _Timing:
    """Notes the retries and chunks of one call as they pass."""

    def __init__(self, span: Span, emit: Emit, streamed: bool) -> None:
        self._span, self._emit, self._streamed = span, emit, streamed
        self._started = time.perf_counter()
        self._chunks: list[float] = []
        self._attempts = 1

    def emit(self, item: Emitted) -> None:
        if not isinstance(item, Retrying):
            self._chunks.append(time.perf_counter())
        elif item.model:  # with none, the text was only revised
            self._attempts += 1
            self._chunks.clear()
            retry: Attributes = {"error.type": item.reason, "agentloop.retry.delay": item.delay}
            self._span.add_event("agentloop.retry", retry)
        self._emit(item)

    def finish(self, telemetry: Telemetry, labels: Attributes, error: BaseException | None) -> None:
        chunks = self._chunks if self._streamed else []
        self._span.set_attribute("agentloop.attempts", self._attempts)
        if chunks:
            first = chunks[0] - self._started
            self._span.set_attribute("gen_ai.response.time_to_first_chunk", first)
        if meters := telemetry.meters:
            failed = {"error.type": type(error).__name__} if isinstance(error, Exception) else {}
            meters.model.record(time.perf_counter() - self._started, labels | failed)
            if chunks:
                meters.first_chunk.record(first, labels)
            for before, after in itertools.pairwise(chunks):
                meters.next_chunk.record(after - before, labels)


def _asked(request: Request) -> Attributes:
    settings = request.settings
    return {
        "agentloop.phase": "plan",
        "gen_ai.request.stream": settings.stream,
        "gen_ai.request.max_tokens": settings.max_tokens,
        "gen_ai.request.temperature": settings.temperature,
        "gen_ai.request.reasoning.level": settings.reasoning,
        "gen_ai.output.type": "json" if request.output_schema else None,
    }


def _answered(reply: AssistantMessage) -> Attributes:
    attributes: Attributes = {"gen_ai.response.finish_reasons": (content.finish_reason(reply),)}
    if reply.origin:
        attributes["gen_ai.response.id"] = reply.origin.response_id or None
    if usage := reply.usage:
        attributes["agentloop.usage.estimated"] = usage.estimated or None
        for name, field in TOKEN_KINDS.items():
            if (count := getattr(usage, field)) or name == field:  # the two totals, even at 0
                attributes[f"gen_ai.usage.{name}"] = count
    return known(attributes)
