"""ReAct mode: tool calls for any model that can write text."""

from agentloop.models.react.labels import Labels
from agentloop.models.react.model import ReAct
from agentloop.models.react.prompt import DEFAULT

__all__ = ["DEFAULT", "Labels", "ReAct"]
