"""OpenTelemetry spans, metrics and export. Importing this loads no part of OpenTelemetry."""

from agentloop.tracing.export import configure

__all__ = ["configure"]
