"""OpenTelemetry spans, metrics and export."""
