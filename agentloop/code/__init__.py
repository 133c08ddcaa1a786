"""Code mode: one tool that runs the model's Python in a sandbox, where it calls the other tools."""

from agentloop.code.tool import code_tool

__all__ = ["code_tool"]
