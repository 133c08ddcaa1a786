"""Serves an agent to chat front ends that speak AG-UI or the AI SDK's UI message stream."""

from agentloop.data.errors import require

require("starlette", "'agentloop[web]'")
require("ag_ui", "'agentloop[web]'")

from agentloop.web.application import app  # noqa: E402
from agentloop.web.requests import Caller  # noqa: E402

__all__ = ["Caller", "app"]
