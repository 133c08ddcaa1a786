"""Keeps each export request small. The SDK batches by count, and a refused batch is lost whole."""

import time
from collections.abc import Iterator, Sequence

from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.trace.export import SpanExporter, SpanExportResult

MAX_BYTES = 1_000_000
"""Under the default limits of nginx (1 MiB), gRPC (4 MiB) and the Collector's HTTP (20 MiB)."""


class SplittingExporter(SpanExporter):
    """Wraps a span exporter, and hands it each batch in pieces of at most 1 MB."""

    def __init__(self, exporter: SpanExporter) -> None:
        self._exporter = exporter
        self.delivered_at = 0.0
        """When a piece was last accepted, by `time.monotonic()`."""

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        result = SpanExportResult.SUCCESS
        for piece in _pieces(spans):
            if self._exporter.export(piece) is SpanExportResult.SUCCESS:
                self.delivered_at = time.monotonic()
            else:
                result = SpanExportResult.FAILURE
        return result

    def force_flush(self, timeout_millis: int = 30_000) -> bool:
        return self._exporter.force_flush(timeout_millis)

    def shutdown(self) -> None:
        self._exporter.shutdown()


def _pieces(spans: Sequence[ReadableSpan]) -> Iterator[Sequence[ReadableSpan]]:
    """A span that is too large by itself goes alone, so that its refusal costs no other."""
    first = total = 0
    for index, size in enumerate(map(_size, spans)):
        if total and total + size > MAX_BYTES:
            yield spans[first:index]
            first, total = index, 0
        total += size
    yield spans[first:]


def _size(span: ReadableSpan) -> int:
    """A generous estimate of its bytes, which is far cheaper than encoding it twice."""
    groups = [span.attributes, *(e.attributes for e in span.events)]
    groups += [link.attributes for link in span.links]
    texts = [span.name, span.status.description or ""]
    texts += [f"{name}{value!s}" for group in groups for name, value in (group or {}).items()]
    return 100 * len(groups) + sum(20 + len(text.encode(errors="replace")) for text in texts)
