"""Which Claude models have which limits. Other models have only two of them."""

import re


class Limits:
    """What one model refuses, going by its name."""

    def __init__(self, model: str) -> None:
        found = re.search(r"claude-(?:([a-z]+)-)?(\d)(?:-(\d)(?!\d))?", model)
        family, version = (found[1], (int(found[2]), int(found[3] or 0))) if found else ("", (0, 0))
        fable = family in ("fable", "mythos")
        newest = version >= ((5, 1) if fable else (5, 5))
        self.sampling = self.budget = version >= (4, 7)
        self.temperature_with_top_p = version >= (4, 5)
        self.prefill = version >= (4, 6)
        self.inline_system = bool(found) and version < (4, 8)
        self.forcing = newest and family != "haiku"
        self.disabled_thinking = fable or self.forcing
        self.changed_prefix = newest or not found
        self.many_strict_tools = version < (5, 6)
