"""ReAct mode: tool calls for any model that can write text."""

from agentloop.models.react import *  # noqa: F403
