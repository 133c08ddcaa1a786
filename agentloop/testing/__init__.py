"""Aids for testing agents."""

from agentloop.testing.script import (
    Call,
    CutStream,
    HttpError,
    Raw,
    Reply,
    Stall,
    StreamError,
    call,
)
from agentloop.testing.scripted import ScriptedModel, ScriptedRequest

__all__ = [
    "Call",
    "CutStream",
    "HttpError",
    "Raw",
    "Reply",
    "ScriptedModel",
    "ScriptedRequest",
    "Stall",
    "StreamError",
    "call",
]
