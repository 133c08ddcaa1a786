"""Chat Completions, as OpenAI and many other servers speak it."""

from agentloop.adapters.chat import parse, read, write
from agentloop.adapters.wire import Wire

WIRE = Wire("openai-chat", "messages", write, read.ChatReader, parse.history, parse.request)
