"""`agentloop chat`."""

import io
import sys
from contextlib import ExitStack
from typing import Any

import click

from agentloop.cli import approvals
from agentloop.cli.conversation import Conversation, agent_options, outcome_json, session_option
from agentloop.cli.exits import Exit, report
from agentloop.cli.keyboard import Keyboard, Terminal
from agentloop.cli.watching import Abandoned
from agentloop.runtime.decisions import Decisions
from agentloop.tools.threads import run_blocking


@click.command()
@agent_options
@session_option
def command(**options: Any) -> None:
    """Talk to an agent, and approve or answer its calls as they come.

    What you type while it works steers it. Ctrl-C stops a reply, and Ctrl-D or /exit leaves.
    """
    conversation = Conversation(**options)
    console, spec = conversation.console, conversation.agent.spec
    model = spec.resolve_model(options["model"] or spec.model)
    title = "An unsaved chat" if conversation.is_unsaved else f"Session {conversation.session!r}"
    console.print(f"{title} on {model.name}. Ctrl-D leaves.", style="dim")
    keyboard = Keyboard.of(console)
    always: set[str] = set()
    if not sys.stdin.isatty() and isinstance(sys.stdin, io.TextIOWrapper):
        sys.stdin.reconfigure(encoding="utf-8-sig", errors="strict", newline=None)

    if mcp := sys.modules.get("agentloop.mcp.servers"):  # it is slow to import in vain
        stack = click.get_current_context().with_resource(ExitStack())
        for servers in list(mcp.all_servers):
            servers.keep_running(stack)  # an open page or a login must last to the next prompt

    failed = False
    while True:
        try:
            # From the store, so that a pause left by another process is taken up too.
            if (step := _next_step(conversation, keyboard, always)) is None:
                break
            if not _take(conversation, step, keyboard):
                failed = True
                if conversation.pending():  # the same decisions would fail again, unasked
                    always.clear()
        except KeyboardInterrupt as stop:
            # With piped input, the rest of the prompts are not wanted either.
            if isinstance(stop, Abandoned) or not sys.stdin.isatty():
                raise
            console.print("\nInterrupted. Ctrl-D leaves.", style="dim")
    if failed and not sys.stdin.isatty():
        raise SystemExit(Exit.FAILED)


def _next_step(
    conversation: Conversation, keyboard: Keyboard, always: set[str]
) -> str | Decisions | None:
    """What the user does next: says something, decides the pending calls, or leaves."""
    console, pending = conversation.console, conversation.pending()
    try:
        if not pending:
            while not (line := keyboard.message()):
                pass
            return line
        # The rest of a message that is half typed must not be read as a decision.
        asks = not all(approvals.is_approved(call, always) for call in pending)
        if is_typing := keyboard.draft and asks:
            console.print("Finish your message first, or clear it and press Enter.", style="dim")
        if (keyboard.unsent or is_typing) and (line := keyboard.message()):
            run_blocking(conversation.agent.send(conversation.session, line))
            return {}
        return approvals.ask(keyboard, pending, always)
    except KeyboardInterrupt:
        if not (pending and sys.stdin.isatty()):
            raise
        console.print()
        return {call.id: False for call in pending}
    except EOFError:
        console.print()
        if pending:
            conversation.pause(pending)
        return None
    except UnicodeDecodeError:
        raise click.UsageError("Standard input is not UTF-8. Save it as UTF-8.") from None


def _take(conversation: Conversation, step: str | Decisions, keyboard: Keyboard) -> bool:
    try:
        result = conversation.take(step, keyboard if isinstance(keyboard, Terminal) else None)
    except Abandoned as error:
        conversation.offer_resume(error)
        raise
    except (Exception, KeyboardInterrupt) as error:
        conversation.emit(outcome_json(error))
        if isinstance(error, KeyboardInterrupt):
            raise
        report(error)
        return False
    if result.status == "done":
        conversation.answer(result)
    return True
