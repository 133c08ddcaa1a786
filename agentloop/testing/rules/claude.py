"""Which Claude models have which limits. A model that is not Claude has only the binding."""

import re
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Limits:
    """What one model refuses."""

    sampling: bool = False
    temperature_with_top_p: bool = False
    prefill: bool = False
    inline_system: bool = False
    forcing: bool = False
    budget: bool = False
    disabled_thinking: bool = False
    changed_prefix: bool = True
    many_strict_tools: bool = True


def limits(model: str) -> Limits:
    """The limits of a model, by its name."""
    found = re.search(r"claude-(?:([a-z]+)-)?(\d)(?:-(\d)(?!\d))?", model)
    if not found:
        return Limits()
    family, version = found[1], (int(found[2]), int(found[3] or 0))
    fable = family in ("fable", "mythos")
    newest = version >= ((5, 1) if fable else (5, 5))
    return Limits(
        sampling=version >= (4, 7),
        temperature_with_top_p=version >= (4, 5),
        prefill=version >= (4, 6),
        inline_system=version < (4, 8),
        forcing=newest and family != "haiku",
        budget=version >= (4, 7),
        disabled_thinking=fable or (newest and family != "haiku"),
        changed_prefix=newest,
        many_strict_tools=version < (5, 6),
    )
