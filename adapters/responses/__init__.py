"""OpenAI's Responses API."""

from agentloop.adapters.responses import parse, read, write
from agentloop.adapters.wire import Wire

WIRE = Wire("openai", "input", write, read.ResponsesReader, parse.history, parse.request)
