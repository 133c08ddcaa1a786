"""Runs an unchanged agent on Temporal: the loop in a workflow, and its effects as activities."""

from agentloop.data.errors import require

require("temporalio", "temporalio")

from agentloop.temporal.client import Client  # noqa: E402
from agentloop.temporal.worker import AgentPlugin, worker  # noqa: E402

__all__ = ["AgentPlugin", "Client", "worker"]
