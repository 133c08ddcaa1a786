"""Shows the calls that wait for a decision, and reads an edit of one."""

import json
import re

from rich.console import Console
from rich.text import Text

from agentloop.cli.text import safe, safe_json, safe_line
from agentloop.data.events import Question
from agentloop.data.messages import Json
from agentloop.runtime.decisions import Approve
from agentloop.runtime.result import PendingCall

REPEAT = "An identical call may already have taken effect."
_ESCAPE = re.compile(r'\\n"|\\.')


def print_pending(console: Console, call: PendingCall) -> None:
    """A call with all of its arguments, since it is those that are approved."""
    name = (safe_line(call.name), "bold yellow")
    console.print(Text.assemble("\n", name, (f" ({safe_line(call.id)})", "dim")), soft_wrap=True)
    match list(call.arguments.values()):
        case [str(question)] if call.kind == "external":
            shown = safe(question)
        case _:
            shown = _ESCAPE.sub(_break_line, safe_json(call.arguments, indent=2))
    console.print(Text(shown, "cyan"), soft_wrap=True)
    if asked := call.question:
        form = f"Answer in JSON: {safe_json(fields)}" if (fields := form_fields(asked)) else ""
        lines = safe(asked.message), safe_line(asked.url or ""), form
        console.print(Text("\n".join(filter(None, lines))), soft_wrap=True)
    if call.repeat:
        console.print(REPEAT, style="yellow")


def form_fields(question: Question) -> Json:
    """What a server asks to be filled in. With none, it asks only for a yes or a no."""
    return dict((question.schema or {}).get("properties") or {})


def _break_line(escape: re.Match[str]) -> str:
    """Text of many lines, such as a file, is shown as lines. None can pass for an argument."""
    return "\\n\n    | " if escape[0] == "\\n" else escape[0]


def parse_edit(text: str) -> Approve:
    """The approval that a JSON object of changed arguments stands for, or `ValueError`."""
    if not isinstance(changes := json.loads(text), dict):
        raise ValueError('it must be a JSON object, such as {"cents": 3000}')
    return Approve(**changes)
