"""Shows the calls that wait for a decision, and asks for one."""

import sys

from rich.console import Console
from rich.text import Text

from agentloop.cli.text import safe_json, safe_line
from agentloop.runtime.decisions import ASSENT
from agentloop.runtime.result import PendingCall

REPEAT = "An identical call may already have taken effect."
_ANSWERS = {"y": True, "yes": True, "n": False, "no": False, "": False}


def print_pending(console: Console, call: PendingCall) -> None:
    """A call with all of its arguments, since it is those that are approved."""
    name = (safe_line(call.name), "bold yellow")
    console.print(Text.assemble("\n", name, (f" ({safe_line(call.id)})", "dim")), soft_wrap=True)
    console.print(Text(safe_json(call.arguments, indent=2), "cyan"), soft_wrap=True)
    if call.repeat:
        console.print(REPEAT, style="yellow")


def ask(console: Console, pending: list[PendingCall]) -> dict[str, bool | str]:
    """A decision on each pending call. Only "y" and "yes" approve."""
    decisions: dict[str, bool | str] = {}
    for call in pending:
        print_pending(console, call)
        _discard_typed_ahead()
        answer = read_line(console, "Run it? [y/N, or say why not] ")
        while answer.lower() in ASSENT - _ANSWERS.keys():
            answer = read_line(console, "Type y to run it, or n not to. ")
        decisions[call.id] = _ANSWERS.get(answer.lower(), answer)
    return decisions


def read_line(console: Console, prompt: str) -> str:
    """A line from the user, or `EOFError`. The prompt stays out of a redirected output."""
    if sys.stdin.isatty() and sys.stdout.isatty():
        return input(prompt).strip()  # line editing must know the prompt
    console.print(prompt, end="" if sys.stdin.isatty() else "\n")
    return input().strip()


def _discard_typed_ahead() -> None:
    """What was typed before a call was shown is no answer to it."""
    if sys.platform != "win32" and sys.stdin.isatty():
        import termios

        termios.tcflush(sys.stdin, termios.TCIFLUSH)
