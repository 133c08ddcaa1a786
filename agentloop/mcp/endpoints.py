"""Says how a server is reached, and which of those details are secret."""

import itertools
import os
import re
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TextIO
from urllib.parse import parse_qsl, unquote, urlsplit

from agentloop.data.errors import AgentError, ConfigError

MAX_ERROR = 2000  # characters, as a gateway's error may be a whole page
_SHORTEST_SECRET = 8
_SHORTEST_CREDENTIAL = 16  # a shorter one, such as "postgres", may be an ordinary word in a result
_CREDENTIAL = re.compile(
    r"((^-*|api|access|secret|private|auth|role)[-_]?key|token|secret|passw(or)?d|credentials?"
    r"|authorization|cookie|(?<![a-z])(pat|pass))$",
    re.IGNORECASE,
)
_URL_PASSWORD = re.compile(r"://[^:/@\s]*+:([^/\s]+)@")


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
    sse: bool = False
    """Whether its entry names the older HTTP+SSE transport."""
    only: Sequence[str] | None = None
    """The tools that its entry in a file switches on, if it names them."""
    without: Sequence[str] = ()
    """The tools that its entry switches off."""
    secrets: Mapping[str, str] = field(default_factory=dict)
    """The variables in its entry, which may have gone into its arguments."""
    auth: Any = None
    tokens: deque[str] = field(default_factory=lambda: deque(maxlen=32))
    """The latest `Authorization` headers that `auth` has made."""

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
        if not (self.auth is None or (self.url and hasattr(self.auth, "async_auth_flow"))):
            raise ConfigError(
                f"The auth of the MCP server {self.name} must be an object such as those of "
                "mcp.client.oauth, and is only for a server that has a URL."
            )
        for key, value in self.headers.items():
            if not (value.isascii() and value.isprintable() and value == value.strip()):
                raise ConfigError(
                    f"The {key} header of the MCP server {self.name} has a line break, a space at "
                    "one end, or a character outside ASCII, such as a no-break space. Remove it."
                )

    def redact(self, text: str) -> str:
        """An error's text without any value that may be secret, as servers like to quote them."""
        values = [self.url, *(value for _, value in self._settings())]
        return _hidden(text, values, _SHORTEST_SECRET)

    def credential_filter(self) -> Callable[[str], str]:
        """A function that gives a result's text without the values that are surely secret."""
        values = [value for name, value in self._settings() if _CREDENTIAL.search(name)]
        return lambda text: _hidden(text, values, _SHORTEST_CREDENTIAL)

    def _settings(self) -> list[tuple[str, str]]:
        pairs = [*self.secrets.items(), *self.env.items(), *self.headers.items()]
        pairs += [(name, word) for name, value in self.headers.items() for word in value.split()]
        pairs += [("token", header.split()[-1]) for header in tuple(self.tokens)]
        flags = [pair for pair in itertools.pairwise(self.args) if pair[0].startswith("--")]
        flags += [arg.partition("=")[::2] for arg in self.args]
        pairs += [(flag, value) for flag, value in flags if _CREDENTIAL.search(flag)]
        for text in (self.url, *self.args, *self.env.values()):
            pairs += [("password", unquote(each)) for each in _URL_PASSWORD.findall(text)]
        return pairs + parse_qsl(urlsplit(self.url).query)


def _hidden(text: str, values: list[str], shortest: int) -> str:
    for value in sorted(values, key=len, reverse=True):
        if len(value) >= shortest and value in text and not os.path.exists(value):
            text = text.replace(value, "[hidden]")
    return text
