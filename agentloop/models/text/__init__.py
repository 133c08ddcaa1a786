"""Reads the calls and the thinking that a model wrote as text, for native mode and for ReAct."""

import re
from dataclasses import replace
from functools import lru_cache

from agentloop.models.fallback import Fallback
from agentloop.models.protocol import Model

_OWN = re.compile(r"(?:^|[:/.])(?:gpt-\d|o\d|chatgpt-|codex-|claude\b)", re.I)
_OPEN = re.compile("llama|vllm|lm_?studio|qwen|gemma|gguf", re.I)


def is_open(name: str) -> bool:
    """Whether a name shows a local server or open weights, whatever else the model is called."""
    return bool(_OPEN.search(name))


@lru_cache(maxsize=256)  # it is asked at every step
def is_vendors_own(name: str) -> bool:
    """Whether a model is OpenAI's or Anthropic's own, wherever it is served."""
    return bool(_OWN.search(name)) and not is_open(name)


def reading_text(model: Model) -> Model:
    """The model with its text read for calls and thinking, unless it needs no such help.

    OpenAI's and Anthropic's servers always parse their own models' calls, and a model that
    sets `reads_text`, as ReAct does, has parsed them itself.
    """
    if isinstance(model, Fallback):
        return replace(model, models=[reading_text(each) for each in model.models])
    if is_vendors_own(model.name) or getattr(model, "reads_text", False):
        return model
    from agentloop.models.text.model import TextReader

    return TextReader(model)
