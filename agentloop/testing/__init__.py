"""Aids for testing agents."""

from agentloop.testing.cassettes import cassette
from agentloop.testing.comparison import compare
from agentloop.testing.comparison.report import Case, Report
from agentloop.testing.differences import MismatchError
from agentloop.testing.provider import FakeProvider
from agentloop.testing.received import Received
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
from agentloop.testing.sessions import Replayed, replay, replay_async
from agentloop.testing.stores import check_store

__all__ = [
    "Call",
    "Case",
    "CutStream",
    "FakeProvider",
    "HttpError",
    "MismatchError",
    "Raw",
    "Received",
    "Replayed",
    "Reply",
    "Report",
    "ScriptedModel",
    "ScriptedRequest",
    "Stall",
    "StreamError",
    "call",
    "cassette",
    "check_store",
    "compare",
    "replay",
    "replay_async",
]
