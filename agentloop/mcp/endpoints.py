"""Says how a server is reached, and which of those details are secret."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TextIO
from urllib.parse import parse_qsl, unquote, urlsplit

from agentloop.data.errors import AgentError, ConfigError

_SHORTEST_SECRET = 8


class ServerError(AgentError):
    """An MCP server could not be started or reached, or did not list its tools."""


def host_of(url: str) -> str | None:
    """The host of a valid HTTP URL."""
    try:
        parts = urlsplit(url)
        return parts.hostname if parts.scheme in ("http", "https") and parts.port != 0 else None
    except ValueError:
        return None


@dataclass(frozen=True, slots=True, repr=False)
class Endpoint:
    """A command to run, or else a URL."""

    name: str
    prefix: str = ""
    command: str = ""
    args: Sequence[str] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    cwd: str | None = None
    stderr: TextIO | None = None
    url: str = ""
    headers: Mapping[str, str] = field(default_factory=dict)
    only: Sequence[str] | None = None
    """The tools that its entry in a file switches on, if it names them."""
    without: Sequence[str] = ()
    """The tools that its entry switches off."""
    secrets: Sequence[str] = ()
    """The values of the variables in its entry, which may have gone into its arguments."""

    def __post_init__(self) -> None:
        if not (self.command or host_of(self.url)):
            raise ConfigError(
                f"The MCP server {self.name} needs a command, or a URL that starts with "
                "http:// or https:// and has a valid host and port."
            )
        texts = (self.command, *self.args, *self.env.values(), *self.headers.values())
        if not all(isinstance(text, str) for text in texts):
            raise ConfigError(
                f"The command, arguments, env and headers of the MCP server {self.name} must "
                "each be text."
            )
        for key, value in self.headers.items():
            if not (value.isascii() and value.isprintable() and value == value.strip()):
                raise ConfigError(
                    f"The {key} header of the MCP server {self.name} has a line break, a space at "
                    "one end, or a character outside ASCII, such as a no-break space. Remove it."
                )

    def redact(self, text: str) -> str:
        """An error's text without the credentials, which servers like to quote."""
        values = [*self.secrets, *self.env.values(), *self.headers.values(), self.url]
        values += [word for value in self.headers.values() for word in value.split()]
        url = urlsplit(self.url)
        values += [unquote(url.password or ""), *(value for _, value in parse_qsl(url.query))]
        for value in sorted(values, key=len, reverse=True):
            if len(value) >= _SHORTEST_SECRET and not os.path.exists(value):
                text = text.replace(value, "[hidden]")
        return text
