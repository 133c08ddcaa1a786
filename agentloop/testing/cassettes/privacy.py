"""Keeps credentials, account ids and values that never repeat out of a cassette."""

import ipaddress
import json
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any
from urllib.parse import quote

from agentloop.adapters.failures import scrub
from agentloop.testing.differences import SECRET, with_text

_NOISE = (
    {"id", "created", "obfuscation", "system_fingerprint", "request_id"}
    | {"timings", "time_info", "queue_time", "prompt_time", "completion_time", "total_time"}
    | {"user", "user_id", "organization", "amazon-bedrock-invocationMetrics"}
)
# A response object also echoes the request, down to the headers of a remote tool.
_RESPONSE = {"object", "model", "status", "output", "usage", "service_tier"}
_RESPONSE |= {"error", "incomplete_details"}
_SECRET_VARIABLE = re.compile(r"(KEY|KEY_ID|TOKEN|SECRET|PASSWORD|ORG_ID|PROJECT_ID)$", re.I)
_ACCOUNT_ID = re.compile(
    r"\b(?:org|proj|user|team|wrkspc)[-_](?=[a-z]*[A-Z\d])[A-Za-z\d]{6,}|\b\d{12}\b"
    r"|\b[\da-f]{8}(?:-[\da-f]{4}){3}-[\da-f]{12}\b|(?<=\bprojects/)[\w-]+"
)


def tidy(event: Any) -> Any:
    """A reply's event or body, without the parts of its envelope that replay does not need."""
    if not isinstance(event, dict):
        return event
    if event.get("object") == "response":
        kept = {key: value for key, value in event.items() if key in _RESPONSE}
    else:
        kept = {key: value for key, value in event.items() if key not in _NOISE}
    for key in kept.keys() & {"response", "message", "x_groq", "usage"}:
        kept[key] = tidy(kept[key])
    if kept.get("error") or "error" in (kept.get("type"), kept.get("object")):
        return with_text(kept, anonymous)
    return kept


def anonymous(complaint: str) -> str:
    """A provider's error text without anything that is shaped like a key or an account's id."""
    return _ACCOUNT_ID.sub("***", scrub(complaint))


def domain_of(endpoint: str) -> str:
    """A server, named without the port or subdomain, which may be an account's."""
    host = re.sub(r":\d+$", "", endpoint)
    try:
        local = ipaddress.ip_address(host).is_loopback
    except ValueError:
        return "a local server" if host == "localhost" else ".".join(host.split(".")[-2:])
    return "a local server" if local else "a server at an IP address"


def ambient_secrets() -> list[str]:
    """The values of the variables that are named like credentials."""
    return [value for name, value in os.environ.items() if _SECRET_VARIABLE.search(name)]


class Secrets:
    """Some credentials, as they are and as JSON or a URL would spell them."""

    def __init__(self, known: Iterable[str]) -> None:
        found = {
            spelled
            for value in filter(_is_secret, map(str.strip, known))
            for spelled in (
                value,
                json.dumps(value)[1:-1],
                json.dumps(value, ensure_ascii=False)[1:-1],
                quote(value, safe="", errors="replace"),
            )
        }
        self._secrets = sorted(found, key=lambda text: (-len(text), text))

    def hidden(self, value: Any) -> Any:
        """JSON-like data, with a placeholder for each credential."""
        return with_text(value, self._hide)

    def _hide(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, SECRET)
        return text

    def survive_in(self, value: Any) -> bool:
        """Whether one is left in a key, or in pieces, as a stream splits a model's words."""
        joined: dict[str, list[str]] = defaultdict(list)
        for key, text in _strings(value, ""):
            joined[key].append(text)
        texts = [*joined, *map("".join, joined.values())]
        return any(secret in text for text in texts for secret in self._secrets)


def _is_secret(text: str) -> bool:
    """A local server's stand-in key, such as "anything", is also a word that a model may write."""
    wordlike = text.isalpha() or not any(map(str.isalpha, text))
    return len(text) >= (16 if wordlike else 8)


def _strings(value: Any, key: str) -> Iterator[tuple[str, str]]:
    if isinstance(value, dict):
        for name, item in value.items():
            yield from _strings(item, name)
    elif isinstance(value, list):
        for item in value:
            yield from _strings(item, key)
    else:
        yield key, value if isinstance(value, str) else ""
