"""The events that a stream yields."""

from agentloop.data.events import *  # noqa: F403
