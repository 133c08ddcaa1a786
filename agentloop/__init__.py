"""The plan, act, observe loop of an LLM agent.

Names load on first use, so that the command line and the pytest plugin start quickly.
"""

import importlib
import importlib.util
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from agentloop.public import *  # noqa: F403
else:

    def __getattr__(name):
        if name.isidentifier() and importlib.util.find_spec(f"agentloop.{name}"):
            return importlib.import_module(f"agentloop.{name}")
        public = importlib.import_module("agentloop.public")
        if name != "__all__" and name not in public.__all__:
            raise AttributeError(f"module 'agentloop' has no attribute {name!r}")
        return globals().setdefault(name, getattr(public, name))

    def __dir__():
        return __getattr__("__all__")
