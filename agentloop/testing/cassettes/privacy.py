"""Keeps credentials, account ids and values that never repeat out of a cassette."""

import ipaddress
import json
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any
from urllib.parse import quote, unquote_plus

from agentloop.adapters.failures import scrub
from agentloop.testing.differences import SECRET, with_text
from agentloop.testing.rewriting import Edit, rewritten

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
_CREDENTIAL = re.compile(
    r"(^|_)(?:(?P<password>password|passwd|pwd|passphrase|secret|authorization)"
    r"|(?P<token>(api|access|private|secret|subscription)_?key(_id)?|credentials?|jwt|assertion"
    r"|session_?id|(?<!page_)(?<!next_)(?<!continuation_)(access|auth|csrf)?token)"
    r"|key|sig|signature|auth|appid|session)$"
)
_FIELD = re.compile(  # as in JSON, a query or form, and XML
    r"""(?<![\w-])([\w-]{3,60})(?:["']?\s?[:=]\s?(?:"((?:[^"\\]++|\\.)++)"|'([^']++)')"""
    r"""|":\s?(\d++)(?=[\s,}])|=([^\s"'&<>;\\]{1,8192}+)|>([^<>]++)(?=</))"""
)
_USERINFO = re.compile(r"(?<=://)[^/\s:@]*:([^/\s@]+)(?=@)")


def snake_case(name: str) -> str:
    return re.sub(r"-|(?<=[a-z])(?=[A-Z])", "_", name).lower()


class Credentials:
    """Finds credentials in HTTP traffic by the names of their fields."""

    def __init__(self) -> None:
        self.found: set[str] = set()
        """Those that are taken out wherever else they appear."""

    def learn(self, name: str, value: str, in_request: bool = True) -> bool:
        """Whether a field holds a credential. A name such as `key` often means something else."""
        kind = _CREDENTIAL.search(snake_case(name))
        if not kind or (len(value) < 8 and not kind["password"]):
            return False
        certain = bool(kind["password"] or kind["token"])
        if certain or (in_request and len(value) >= 16):
            self.found |= {value, unquote_plus(value)}
        return certain or in_request

    def hidden(self, value: Any, in_request: bool = False) -> Any:
        """JSON-like data, with a placeholder for each credential in its text."""

        def fields(text: str) -> Iterator[Edit]:
            position = 0
            while match := _FIELD.search(text, position):
                group, position = match.lastindex or 0, match.end(1)  # a value may hold a URL
                if match[group] != SECRET and self.learn(match[1], match[group], in_request):
                    yield *match.span(group), SECRET
                    position = match.end()

        def passwords(text: str) -> list[Edit]:
            return [(*match.span(1), SECRET) for match in _USERINFO.finditer(text)]

        return rewritten(rewritten(value, fields), passwords)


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
        if not self._secrets:
            return value
        pattern = re.compile("|".join(map(re.escape, self._secrets)))
        value = with_text(value, lambda text: pattern.sub(SECRET, text))  # ids and signatures too
        return rewritten(value, lambda text: [(*m.span(), SECRET) for m in pattern.finditer(text)])

    def survive_in(self, value: Any) -> bool:
        """Whether one is left in pieces, in a stream whose shape is not known."""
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
