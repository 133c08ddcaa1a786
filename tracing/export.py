"""Sets up export over OTLP/HTTP from the standard `OTEL_*` variables."""

import atexit
import logging
import os
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING

from agentloop.tracing.hook import installed

if TYPE_CHECKING:
    from opentelemetry.sdk.resources import Resource

logger = logging.getLogger("agentloop.tracing")

EXIT_SECONDS = 3.0
_QUEUE_SIZE = 16_384  # the SDK's 2,048 is too few for one turn of the most calls allowed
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
        closers = []
        # Jaeger, like other trace stores, answers metrics with an error.
        has_address = bool(_setting("OTEL_EXPORTER_OTLP_METRICS_ENDPOINT"))
        try:
            if not tracers and _is_wanted("TRACES", by_default=True):
                closers.append(_export_spans())
            if not meters and _is_wanted("METRICS", by_default=has_address):
                closers.append(_export_metrics())
        except ValueError as error:
            logger.warning("Telemetry is not exported. Check the OTEL_* variables: %s", error)
        if closers:
            _close_at_exit(closers)
            if hasattr(os, "register_at_fork"):
                os.register_at_fork(after_in_child=lambda: _close_at_exit(closers))


def _setting(name: str) -> str:
    return os.environ.get(name, "").strip().lower()


def _is_wanted(signal: str, *, by_default: bool) -> bool:
    """Whether to export it. What cannot be done is a warning, since no run should fail for it."""
    exporters = _setting(f"OTEL_{signal}_EXPORTER") or ("otlp" if by_default else "none")
    if exporters == "none":
        return False
    protocol, endpoint = (
        _setting(f"OTEL_EXPORTER_OTLP_{signal}_{name}") or _setting(f"OTEL_EXPORTER_OTLP_{name}")
        for name in ("PROTOCOL", "ENDPOINT")
    )
    if "otlp" not in map(str.strip, exporters.split(",")) or protocol == "grpc":
        problem = (
            "configure() sends only OTLP over HTTP, usually to port 4318. For another exporter "
            "or protocol, install your own provider."
        )
    elif endpoint and not endpoint.startswith(("http://", "https://")):
        problem = "the OTLP endpoint must be a URL, such as http://localhost:4318."
    else:
        return True
    logger.warning("No %s are exported: %s", signal.lower(), problem)
    return False


def _resource() -> "Resource":
    from opentelemetry.sdk.resources import Resource

    resource = Resource.create()
    if str(resource.attributes["service.name"]).startswith("unknown_service"):
        return resource.merge(Resource({"service.name": "agentloop"}))
    return resource


def _export_spans() -> Callable[[], object]:
    from opentelemetry import trace
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    size = None if _setting("OTEL_BSP_MAX_QUEUE_SIZE") else _QUEUE_SIZE
    provider = TracerProvider(resource=_resource(), shutdown_on_exit=False)
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(), max_queue_size=size))
    trace.set_tracer_provider(provider)
    return provider.shutdown


def _export_metrics() -> Callable[[], object]:
    from opentelemetry import metrics
    from opentelemetry.exporter.otlp.proto.http.metric_exporter import OTLPMetricExporter
    from opentelemetry.sdk.metrics import MeterProvider
    from opentelemetry.sdk.metrics.export import PeriodicExportingMetricReader

    reader = PeriodicExportingMetricReader(OTLPMetricExporter())
    provider = MeterProvider([reader], _resource(), shutdown_on_exit=False)
    metrics.set_meter_provider(provider)
    return provider.shutdown


def _close_at_exit(closers: list[Callable[[], object]]) -> None:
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
        thread.join(EXIT_SECONDS)
        if thread.is_alive():
            logger.warning("The OTLP collector did not answer in time, so some telemetry is lost.")
