"""The plan, act, observe loop of an LLM agent.

Names load on first use, so that the command line and the pytest plugin start quickly.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
