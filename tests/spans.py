"""The `spans` fixture, which keeps a test's spans and metrics in memory."""

import pytest
from opentelemetry import trace
from opentelemetry.metrics import _internal as metrics
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

CAPTURE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"


def outline(nodes, parent=None):
    """`(id, parent id, name)` rows as nested lists: a name, or `(name, children)`."""
    return [
        (name, children) if (children := outline(nodes, own)) else name
        for own, above, name in nodes
        if above == parent
    ]


class Spans:
    def __init__(self):
        self.exporter, self.reader = InMemorySpanExporter(), InMemoryMetricReader()
        self.provider = TracerProvider(shutdown_on_exit=False)
        self.provider.add_span_processor(SimpleSpanProcessor(self.exporter))
        self.meters = MeterProvider([self.reader], shutdown_on_exit=False)
        self.tracer = self.provider.get_tracer("application")

    @property
    def all(self):
        """The spans that have ended, in the order they started."""
        return sorted(self.exporter.get_finished_spans(), key=lambda span: span.start_time)

    def named(self, prefix):
        return [span for span in self.all if span.name.startswith(prefix)]

    def one(self, prefix):
        (span,) = self.named(prefix)
        return span

    def tree(self):
        """The `outline` of the spans. One whose parent never ended fails the test."""
        nodes = [(s.context.span_id, s.parent and s.parent.span_id, s.name) for s in self.all]
        ids = {own for own, _, _ in nodes}
        assert len(ids) == len(nodes), "two spans share an id"
        assert not [name for _, above, name in nodes if above and above not in ids]
        return outline(nodes)

    def total(self, attribute):
        return sum(span.attributes.get(attribute, 0) for span in self.all)

    def metric(self, name):
        """The data points of a metric."""
        return [
            point
            for resource in self.reader.get_metrics_data().resource_metrics
            for scope in resource.scope_metrics
            for metric in scope.metrics
            if metric.name == name
            for point in metric.data.data_points
        ]


@pytest.fixture
def spans(monkeypatch):
    """Installs both providers for one test. The public setters work only once in a process."""
    recorded = Spans()
    monkeypatch.setattr(trace, "_TRACER_PROVIDER", recorded.provider)
    monkeypatch.setattr(metrics, "_METER_PROVIDER", recorded.meters)
    yield recorded
    recorded.meters.shutdown()
