"""Reads JSON and Python literals, and any mixture of the two, without evaluating anything.

`ast` will not do: it refuses `from="Oslo"`, `true` and a line break in a string, and it warns.
"""

import math
import re
import unicodedata
from contextlib import suppress
from typing import Any

from agentloop.data.jsontext import loads, mend
from agentloop.data.messages import Json

BACKSLASHES = "Write each backslash in a string twice."
_MAX_DEPTH = 100
_CONSTANTS = {"true": True, "false": False, "null": None, "none": None}
_CLOSERS = {"{": "}", "[": "]", "(": ")"}
_QUOTED = "|".join(rf"{q}(?:(?!{q})[^\\]|\\.)*+{q}" for q in ('"""', "'''", '"', "'"))
_TOKEN = re.compile(rf"\s*+(r?(?:{_QUOTED})|[\w.+-]++|\S|\Z)", re.S)
_NUMBER = re.compile(r"[+-]?(?:(?:0|[1-9][0-9]*+)(\.[0-9]*+)?|(\.[0-9]++))([eE][+-]?[0-9]++)?")
_ESCAPE = re.compile(
    r"\\(x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|U000[0-9a-fA-F]{5}|N\{[\w -]++\}|.)", re.S
)
_ESCAPED = dict(zip("abfnrtv\\/'\"", "\a\b\f\n\r\t\v\\/'\"", strict=True)) | {"\n": ""}
_DRIVE = re.compile(r"""["'][C-Hc-h]:\\[bfnrt]\w""")
"""A Windows path with single backslashes, which happens to be valid JSON too."""


def read_value(text: str) -> Any:
    """The one value that is all of `text`, or `ValueError`."""
    if not _DRIVE.search(text):
        with suppress(ValueError):
            return loads(text)
    values, named = read_arguments(text)
    if named or len(values) != 1:
        raise ValueError("not one value")
    return values[0]


def read_arguments(text: str) -> tuple[list[Any], Json]:
    """The positional and named values of `1, b=2`, or `ValueError`."""
    return _Tokens(text).items("", 0)


def read_value_at(text: str, at: int, *, call: bool = False) -> tuple[Any, int]:
    """The value that starts at `at`, or the bracketed arguments of a `call`, and where it ends."""
    tokens = _Tokens(text, at)
    opener = tokens.take()
    value = tokens.items(")", 0) if call else tokens.value(opener, 0)
    return value, tokens.end


class _Tokens:
    def __init__(self, text: str, at: int = 0) -> None:
        self._matches = _TOKEN.finditer(text, at)
        self._next, self._next_end = "", at
        self.take()

    def take(self) -> str:
        match = next(self._matches, None)
        token, self.end = self._next, self._next_end
        self._next, self._next_end = (match[1], match.end()) if match else ("", self.end)
        return token

    def items(self, closer: str, depth: int) -> tuple[list[Any], Json]:
        values: list[Any] = []
        named: Json = {}
        while self._next != closer:
            token = self.take()
            if self._next in (":", "=") and token not in _CLOSERS:
                self.take()
                key = token if token.replace("-", "_").isidentifier() else str(_scalar(token))
                if key in named:
                    raise ValueError("a repeated name")
                named[key] = self.value(self.take(), depth)
            else:
                values.append(self.value(token, depth))
            if self._next != closer and self.take() != ",":
                raise ValueError("a missing comma or bracket")
        self.take()
        return values, named

    def value(self, token: str, depth: int) -> Any:
        if token not in _CLOSERS:
            return _scalar(token)
        if depth == _MAX_DEPTH:
            raise ValueError("nested too deeply")
        values, named = self.items(_CLOSERS[token], depth + 1)
        if values if token == "{" else named:
            raise ValueError("neither an object nor a list")
        return named if token == "{" else values


def _scalar(token: str) -> Any:
    if len(token) > 1 and token[-1] in "\"'":
        quoted = token.removeprefix("r")
        width = 3 if quoted.startswith(('"""', "'''")) else 1
        body = quoted[width:-width]
        if token[0] == "r":
            return body
        if _DRIVE.match(quoted) or _mixes_escapes(body):
            raise ValueError(BACKSLASHES)
        return mend(_ESCAPE.sub(_unescape, body))  # JSON escapes an emoji as two halves
    if token.lower() in _CONSTANTS:
        return _CONSTANTS[token.lower()]
    if number := _NUMBER.fullmatch(token):
        if not number.lastindex:
            return int(token)
        if math.isfinite(value := float(token)):
            return value
    raise ValueError("not a literal")


def _mixes_escapes(body: str) -> bool:
    r"""In `D:\logs\new`, `\l` is no escape, so there is no telling whether `\n` is one."""
    codes = set(_ESCAPE.findall(body)) - {"'", '"'}
    return len({len(code) > 1 or code in _ESCAPED for code in codes}) > 1


def _unescape(match: re.Match[str]) -> str:
    code = match[1]
    if len(code) == 1:
        return _ESCAPED.get(code, match[0])
    if code[0] != "N":
        return chr(int(code[1:], 16))
    try:
        return unicodedata.lookup(code[2:-1])
    except KeyError:
        raise ValueError("an unknown character name") from None
