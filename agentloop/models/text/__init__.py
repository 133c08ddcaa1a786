"""Reads the calls and the thinking that a model wrote as text, for native mode and for ReAct."""

import re
from dataclasses import replace

from agentloop.models.fallback import Fallback
from agentloop.models.protocol import Model

OWN_MODEL = re.compile(r"(?:^|[:/.])(?:gpt-\d|o\d|chatgpt-|codex-|claude\b)", re.I)
"""The names of OpenAI's and Anthropic's own models, wherever they are served."""


def reading_text(model: Model) -> Model:
    """The model with its text read for calls and thinking, unless it needs no such help.

    OpenAI's and Anthropic's servers always parse their own models' calls, and a model that
    sets `reads_text`, as ReAct does, has parsed them itself.
    """
    if isinstance(model, Fallback):
        return replace(model, models=[reading_text(each) for each in model.models])
    if OWN_MODEL.search(model.name) or getattr(model, "reads_text", False):
        return model
    from agentloop.models.text.model import TextReader

    return TextReader(model)
