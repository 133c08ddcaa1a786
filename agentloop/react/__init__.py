"""ReAct mode: tool calls for any model that can write text."""

from agentloop.react.model import ReAct
from agentloop.react.prompt import DEFAULT

__all__ = ["DEFAULT", "ReAct"]
