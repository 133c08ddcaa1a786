"""Anthropic's Messages API."""

from agentloop.adapters.anthropic import parse, read, write
from agentloop.adapters.wire import Wire

WIRE = Wire("anthropic", "messages", write, read.MessagesReader, parse.history, parse.request)
