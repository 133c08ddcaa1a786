"""Messages and their parts."""

from agentloop.data.messages import *  # noqa: F403
