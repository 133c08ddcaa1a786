"""Decides which of the servers' tools the model gets, and under which options."""

import re
from collections.abc import Collection, Mapping
from fnmatch import fnmatchcase
from typing import TypedDict, cast

from agentloop.data.errors import ConfigError
from agentloop.tools.definition import Options

Patterns = str | Collection[str]


class Choice(TypedDict, total=False):
    """The keyword arguments of `Servers`."""

    include: Patterns
    exclude: Patterns
    trust_hints: bool | Patterns
    options: Mapping[str, Options]
    instructions: bool
    connect_timeout: float
    required: bool | Patterns
    elicitation: bool


def as_list(patterns: bool | Patterns) -> list[str]:
    if isinstance(patterns, bool):
        return ["*"] if patterns else []
    return [patterns] if isinstance(patterns, str) else list(patterns)


def matches(name: str, patterns: bool | Patterns) -> bool:
    return any(name == pattern or fnmatchcase(name, pattern) for pattern in as_list(patterns))


def check_options(choice: Choice) -> Choice:
    """Refuse options that are unknown or misshapen. `None` stands for the default."""
    hint = """For their tools' options, pass options={"*": {...}}."""
    if unknown := choice.keys() - Choice.__annotations__.keys():
        raise ConfigError(f"MCP servers have no option {min(unknown)}. {hint}")
    choice = cast(Choice, {key: value for key, value in choice.items() if value is not None})
    if not all(isinstance(each, Mapping) for each in choice.get("options", {}).values()):
        raise ConfigError(f"The options of MCP servers map each pattern to a dict. {hint}")
    return choice


def check_patterns(choice: Choice, names: Collection[str], absent: Collection[str]) -> None:
    """Refuse a pattern that matches nothing: a misspelt one would drop an approval unnoticed.

    `absent` has the prefixes of the servers that are down, whose tools a pattern may be for.
    """
    for key in ("include", "exclude", "trust_hints", "options"):
        for pattern in as_list(choice.get(key, ())):  # type: ignore[arg-type]
            fixed = re.split(r"[*?[]", pattern)[0]
            if any(fixed.startswith(prefix) or prefix.startswith(fixed) for prefix in absent):
                continue
            if pattern != "*" and not any(matches(name, pattern) for name in names):
                raise ConfigError(
                    f"{pattern!r} in {key} matches no MCP tool. There are: {', '.join(names)}."
                )


def options_for(choice: Choice, name: str, read_only_hint: bool) -> Options | None:
    """The options of a tool, or `None` if it is left out."""
    if not matches(name, choice.get("include", "*")) or matches(name, choice.get("exclude", ())):
        return None
    trusted = matches(name, choice.get("trust_hints", False))
    options: Options = {"read_only": read_only_hint and trusted}
    given = choice.get("options", {})
    for pattern in sorted(given, key=lambda pattern: (pattern == name, pattern != "*")):
        if matches(name, pattern):
            options |= given[pattern]
    return options
