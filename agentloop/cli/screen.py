"""The console that commands draw on, and the pieces that they all draw."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from typing import Any, TextIO

from rich.console import Console
from rich.progress import Progress, TimeElapsedColumn
from rich.text import Text

from agentloop.cli.text import safe_json, safe_line
from agentloop.data.jsontext import dumps, loads
from agentloop.data.messages import ToolCall
from agentloop.timeline.words import bounded

_ASCII = str.maketrans("✓✗→█·╱", "+x>#./")
_MARKS = {"ok": ("✓", "green"), "pending": ("?", "yellow"), "unfinished": ("→", "dim")}


def console_on(stream: TextIO) -> Console:
    """A console that reads no markup, and stays on this stream whatever is redirected later."""
    return Console(file=stream, markup=False, emoji=False, highlight=False)


def progress_bars(console: Console) -> Progress:
    """Bars that are drawn only on a terminal, and erased at the end."""
    columns = (*Progress.get_default_columns(), TimeElapsedColumn())
    return Progress(*columns, console=console, transient=True, disable=not console.is_terminal)


@contextmanager
def output_diverted() -> Iterator[None]:
    """What the user's code prints, or a program that it starts, must not pass for the answer."""
    sys.stdout.flush()
    kept = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        os.dup2(kept, 1)
        os.close(kept)


def glyphs(console: Console, text: str) -> str:
    """Our own symbols, in ASCII if the console has no others."""
    return text.translate(_ASCII) if console.options.ascii_only else text


def mark(console: Console, outcome: str) -> Text:
    """The symbol before a call."""
    symbol, style = _MARKS.get(outcome, ("✗", "red"))
    return Text(glyphs(console, symbol), style)


def one_line(text: str, limit: int = 200) -> str:
    return safe_line(" ".join(bounded(text, limit).split()))


def call_line(call: ToolCall, limit: int = 200) -> Text:
    """A call, as `name {"argument": 1}`."""
    arguments = one_line(call.broken or safe_json(call.arguments), limit)
    return Text.assemble((one_line(call.name), "bold"), " ", (arguments, "cyan"))


def json_line(value: Any) -> bytes:
    """One line of strict JSON, in UTF-8 whatever the locale."""
    return f"{safe_json(loads(dumps(value)))}\n".encode()


def print_json(value: Any) -> None:
    sys.stdout.flush()
    sys.stdout.buffer.write(json_line(value))
    sys.stdout.buffer.flush()
