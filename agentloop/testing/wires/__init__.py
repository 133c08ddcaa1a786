"""Writes scripted replies and errors in each vendor's format."""

from agentloop.testing.wires.anthropic import AnthropicWriter
from agentloop.testing.wires.chat import ChatWriter
from agentloop.testing.wires.responses import ResponsesWriter
from agentloop.testing.wires.writer import Writer

WRITERS: dict[str, type[Writer]] = {
    "openai-chat": ChatWriter,
    "openai": ResponsesWriter,
    "anthropic": AnthropicWriter,
}
