"""The metrics of OpenTelemetry's GenAI conventions."""

from collections.abc import Mapping
from typing import Any

from opentelemetry.metrics import Histogram, Meter

from agentloop.data.usage import Usage

_SECONDS = [0.01 * 2**power for power in range(17)]
_TOKENS = [4.0**power for power in range(14)]
_CALLS = [2.0**power for power in range(11)]

TOKEN_KINDS = {
    "input_tokens": "input_tokens",
    "output_tokens": "output_tokens",
    "cache_read.input_tokens": "cache_read_tokens",
    "cache_write.input_tokens": "cache_write_tokens",
    "reasoning.output_tokens": "reasoning_tokens",
}
"""The conventions' name for each count, and its field in `Usage`."""


class Meters:
    """The instruments of one meter provider."""

    def __init__(self, meter: Meter) -> None:
        def histogram(name: str, unit: str = "s", bounds: list[float] = _SECONDS) -> Histogram:
            return meter.create_histogram(
                f"gen_ai.{name}", unit, explicit_bucket_boundaries_advisory=bounds
            )

        self.run = histogram("invoke_agent.duration")
        self.model_calls = histogram("invoke_agent.inference_calls", "{inference_call}", _CALLS)
        self.tool_calls = histogram("invoke_agent.tool_calls", "{tool_call}", _CALLS)
        self.tool = histogram("execute_tool.duration")
        self.model = histogram("client.inference.duration")
        self.first_chunk = histogram("client.inference.time_to_first_chunk")
        self.next_chunk = histogram("client.inference.time_per_output_chunk")
        self._input = histogram("client.inference.operation.input_tokens", "{token}", _TOKENS)
        self._output = histogram("client.inference.operation.output_tokens", "{token}", _TOKENS)
        self._counters = {
            field: meter.create_counter(f"gen_ai.client.inference.usage.{name}", "{token}")
            for name, field in TOKEN_KINDS.items()
        }

    def spend(self, usage: Usage, labels: Mapping[str, Any]) -> None:
        """Count the tokens of one model call."""
        self._input.record(usage.input_tokens, labels)
        self._output.record(usage.output_tokens, labels)
        labels = {**labels, "gen_ai.token.modality": "unknown"}
        for field, counter in self._counters.items():
            if count := getattr(usage, field):
                counter.add(count, labels)
