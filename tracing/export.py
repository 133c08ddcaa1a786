"""Sets up export over OTLP from the standard `OTEL_*` variables."""

import atexit
import importlib
import logging
import os
import threading
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from agentloop.tracing.hook import installed

if TYPE_CHECKING:
    from opentelemetry.sdk.resources import Resource

    from agentloop.tracing.batches import SplittingExporter

logger = logging.getLogger("agentloop.tracing")

EXIT_SECONDS = 3.0
"""How long the exit waits for a collector that accepts nothing."""
_QUEUE_SIZE = 16_384  # the SDK's 2,048 is too few for one turn of the most calls allowed
_EXPORTERS = {
    "TRACES": ("trace_exporter", "OTLPSpanExporter"),
    "METRICS": ("metric_exporter", "OTLPMetricExporter"),
}
_lock = threading.Lock()


def configure() -> None:
    """Export spans to `OTEL_EXPORTER_OTLP_ENDPOINT`, and send the last of them at exit.

    A provider that is already installed is left as it is. Metrics are exported too with
    `OTEL_METRICS_EXPORTER=otlp` or `OTEL_EXPORTER_OTLP_METRICS_ENDPOINT`.
    """
    if _setting("OTEL_SDK_DISABLED") == "true":
        return
    with _lock:
        tracers, meters = installed()
        closers, spans = [], None
        # Jaeger, like other trace stores, answers metrics with an error.
        has_address = bool(_setting("OTEL_EXPORTER_OTLP_METRICS_ENDPOINT"))
        try:
            if not tracers and (exporter := _exporter("TRACES", by_default=True)):
                from agentloop.tracing.batches import SplittingExporter

                closers.append(_export_spans(spans := SplittingExporter(exporter)))
            if not meters and (exporter := _exporter("METRICS", by_default=has_address)):
                closers.append(_export_metrics(exporter))
        except Exception as error:  # each exporter has its own errors, and none may fail a run
            logger.warning("Telemetry is not exported. Check the OTEL_* variables: %s", error)
        if closers:
            _close_at_exit(closers, spans)
            if hasattr(os, "register_at_fork"):
                os.register_at_fork(after_in_child=lambda: _close_at_exit(closers, spans))


def _setting(name: str) -> str:
    return os.environ.get(name, "").strip().lower()


def _exporter(signal: str, *, by_default: bool) -> Any:
    """The exporter that the variables ask for, if any. What cannot be followed is a warning."""
    variable = f"OTEL_{signal}_EXPORTER"
    wanted = _setting(variable).replace(",", " ").split() or ["otlp" if by_default else "none"]
    if others := ", ".join(name for name in wanted if name not in ("otlp", "none")):
        advice = "configure() sends only OTLP. For another exporter, install your own provider."
        logger.warning("%s=%s is not followed: %s", variable, others, advice)
    if "otlp" not in wanted:
        return None
    protocol, endpoint = (
        _setting(f"OTEL_EXPORTER_OTLP_{signal}_{name}") or _setting(f"OTEL_EXPORTER_OTLP_{name}")
        for name in ("PROTOCOL", "ENDPOINT")
    )
    if protocol not in ("", "grpc", "http/protobuf"):
        advice = "Only grpc and http/protobuf are supported, so %s are sent as http/protobuf."
        logger.warning(f"The OTLP protocol %r is not followed. {advice}", protocol, signal.lower())
    transport = "grpc" if protocol == "grpc" else "http"
    if transport == "http" and endpoint and not endpoint.startswith(("http://", "https://")):
        problem = "the OTLP endpoint must be a URL, such as http://localhost:4318."
    else:
        module, name = _EXPORTERS[signal]
        try:
            found = importlib.import_module(
                f"opentelemetry.exporter.otlp.proto.{transport}.{module}"
            )
            return getattr(found, name)()
        except ImportError:
            problem = f"run `pip install opentelemetry-exporter-otlp-proto-{transport}`."
    logger.warning("No %s are exported: %s", signal.lower(), problem)
    return None


def _resource() -> "Resource":
    from opentelemetry.sdk.resources import Resource

    resource = Resource.create()
    if str(resource.attributes["service.name"]).startswith("unknown_service"):
        return resource.merge(Resource({"service.name": "agentloop"}))
    return resource


def _export_spans(exporter: "SplittingExporter") -> Callable[[], object]:
    from opentelemetry import trace
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    size = None if _setting("OTEL_BSP_MAX_QUEUE_SIZE") else _QUEUE_SIZE
    provider = TracerProvider(resource=_resource(), shutdown_on_exit=False)
    provider.add_span_processor(BatchSpanProcessor(exporter, max_queue_size=size))
    trace.set_tracer_provider(provider)
    return provider.shutdown


def _export_metrics(exporter: Any) -> Callable[[], object]:
    from opentelemetry import metrics
    from opentelemetry.sdk.metrics import MeterProvider
    from opentelemetry.sdk.metrics.export import PeriodicExportingMetricReader

    reader = PeriodicExportingMetricReader(exporter)
    provider = MeterProvider([reader], _resource(), shutdown_on_exit=False)
    metrics.set_meter_provider(provider)
    return provider.shutdown


def _close_at_exit(closers: list[Callable[[], object]], spans: "SplittingExporter | None") -> None:
    """The SDK's own exit hook waits up to 30 seconds for a collector that is down."""
    exiting = threading.Event()

    def close() -> None:
        exiting.wait()
        for closer in closers:
            closer()

    # Started now, because Python 3.12 refuses to start a thread at exit.
    thread = threading.Thread(target=close, name="agentloop-export", daemon=True)
    thread.start()

    @atexit.register
    def wait() -> None:
        exiting.set()
        while thread.is_alive():
            since = time.monotonic()
            thread.join(EXIT_SECONDS)
            if thread.is_alive() and not (spans and spans.delivered_at > since):
                logger.warning("The OTLP collector did not answer, so some telemetry is lost.")
                return
