"""Shows the calls that wait for a decision, and asks for one."""

import json
import re
from typing import TYPE_CHECKING

from rich.console import Console
from rich.text import Text

from agentloop.cli.text import safe, safe_json, safe_line
from agentloop.data.events import Question
from agentloop.data.messages import Json
from agentloop.runtime.decisions import ASSENT, Answer, Approve, Decision
from agentloop.runtime.result import PendingCall

if TYPE_CHECKING:
    from agentloop.cli.keyboard import Keyboard

REPEAT = "An identical call may already have taken effect."
_QUESTION = "Run it? [y/N, e to edit, a for always, or say why not] "
_ANSWERS = {"y": True, "yes": True, "n": False, "no": False, "": False}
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
        form = f"Answer in JSON: {safe_json(fields)}" if (fields := _form_fields(asked)) else ""
        lines = safe(asked.message), safe_line(asked.url or ""), form
        console.print(Text("\n".join(filter(None, lines))), soft_wrap=True)
    if call.repeat:
        console.print(REPEAT, style="yellow")


def _form_fields(question: Question) -> Json:
    """What a server asks to be filled in. With none, it asks only for a yes or a no."""
    return dict((question.schema or {}).get("properties") or {})


def _break_line(escape: re.Match[str]) -> str:
    """Text of many lines, such as a file, is shown as lines. None can pass for an argument."""
    return "\\n\n    | " if escape[0] == "\\n" else escape[0]


def is_approved(call: PendingCall, always: set[str]) -> bool:
    return call.kind == "approval" and call.name in always and not call.repeat


def ask(keyboard: "Keyboard", pending: list[PendingCall], always: set[str]) -> dict[str, Decision]:
    """A decision on each call. `always` has the tools that are approved for the rest of a chat."""
    return {call.id: is_approved(call, always) or _ask(keyboard, call, always) for call in pending}


def _ask(keyboard: "Keyboard", call: PendingCall, always: set[str]) -> Decision:
    print_pending(keyboard.console, call)
    if call.question and not _form_fields(call.question):
        while (word := keyboard.reply("Do you agree? [y/N] ").lower()) not in _ANSWERS:
            pass
        return Answer({}) if _ANSWERS[word] else False
    while call.kind == "external":
        if answer := keyboard.reply("Answer: "):
            return Answer(answer)
    question = _QUESTION
    while True:
        word = (answer := keyboard.reply(question)).lower()
        if word in ("a", "always"):
            always.add(call.name)
            return True
        if word in ("e", "edit"):
            try:
                edit = parse_edit(keyboard.reply("Arguments, as JSON: ", safe_json(call.arguments)))
                if keyboard.can_suggest and (gone := call.arguments.keys() - edit.arguments.keys()):
                    raise ValueError(f"{min(gone)} can be changed, but not left out")
                return edit
            except ValueError as error:
                keyboard.console.print(f"Not changed: {safe(str(error))}.", style="red")
                question = _QUESTION
        elif word in ASSENT - _ANSWERS.keys():
            question = "Type y to run it, or n not to. "
        else:
            return _ANSWERS.get(word, answer)


def parse_edit(text: str) -> Approve:
    """The approval that a JSON object of changed arguments stands for, or `ValueError`."""
    if not isinstance(changes := json.loads(text), dict):
        raise ValueError('it must be a JSON object, such as {"cents": 3000}')
    return Approve(**changes)
