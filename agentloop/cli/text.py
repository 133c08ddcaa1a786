"""Makes text from models, tools and users inert on a terminal.

Each character is judged alone, so an escape sequence that arrives in pieces is caught too.
Markup is a separate matter: give rich a `Text`, never a `str`.
"""

import json
import os
import re
import shlex
from typing import Any

# C0 and C1 controls but tab and newline, line separators, bidi overrides, lone surrogates.
_ACTIVE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def safe(text: str) -> str:
    """Prose, with whatever a terminal would obey spelled out, as in `\\x1b`."""
    return _ACTIVE.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r", ""))


def safe_line(text: str) -> str:
    """A name or an id on one line, with every invisible character spelled out."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def safe_json(value: Any, indent: int | None = None) -> str:
    """JSON that hides nothing from someone who approves it, and still parses to `value`."""
    text = json.dumps(value, ensure_ascii=False, indent=indent)
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() or c == "\n" else json.dumps(c)[1:-1] for c in text)


def shell_word(word: str) -> str:
    """A word of a command to copy. One with invisible characters is written as `$'\\x1b'`."""
    if word.isprintable():
        return shlex.quote(word)
    return "$'" + "".join(f"\\x{byte:02x}" for byte in os.fsencode(word)) + "'"
