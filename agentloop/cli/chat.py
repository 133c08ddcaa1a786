"""`agentloop chat`."""

import sys
from contextlib import ExitStack
from typing import Any

import click

from agentloop.cli import approvals
from agentloop.cli.conversation import Conversation, agent_options, outcome_json, session_option
from agentloop.cli.exits import NOT_UTF8, Exit, report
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
    spec = conversation.agent.spec
    model = spec.resolve_model(options["model"] or spec.model)
    title = "An unsaved chat" if conversation.is_unsaved else f"Session {conversation.session!r}"
    conversation.console.print(f"{title} on {model.name}. Ctrl-D leaves.", style="dim")
    with ExitStack() as stack:
        if mcp := sys.modules.get("agentloop.mcp.servers"):  # an agent with servers imported it
            for servers in list(mcp.all_servers):
                servers.keep_running(stack)  # an open page or a login must last to the next prompt
        _Chat(conversation).run()


class _Chat:
    def __init__(self, conversation: Conversation) -> None:
        self._conversation, self._console = conversation, conversation.console
        is_terminal = sys.stdin.isatty() and self._console.is_interactive
        self._terminal = Terminal(self._console) if is_terminal else None
        self._keyboard = self._terminal or Keyboard(self._console)
        self._always: set[str] = set()
        """The tools that are approved for the rest of the chat."""
        self._has_failed = False

    def run(self) -> None:
        while True:
            try:
                if (step := self._next_step()) is None:
                    break
                self._take(step)
            except KeyboardInterrupt as stop:
                # With piped input, the rest of the prompts are not wanted either.
                if isinstance(stop, Abandoned) or not sys.stdin.isatty():
                    raise
                self._console.print("\nInterrupted. Ctrl-D leaves.", style="dim")
        if self._has_failed and not sys.stdin.isatty():
            raise SystemExit(Exit.FAILED)

    def _take(self, step: str | Decisions) -> None:
        conversation = self._conversation
        try:
            result = conversation.take(step, self._terminal)
        except Abandoned as error:
            conversation.offer_resume(error)
            raise
        except (Exception, KeyboardInterrupt) as error:
            conversation.emit(outcome_json(error))
            if isinstance(error, KeyboardInterrupt):
                raise
            report(error)
            self._has_failed = True
            if conversation.pending():  # the same decisions would fail again, unasked
                self._always.clear()
        else:
            if result.status == "done":
                conversation.answer(result)

    def _next_step(self) -> str | Decisions | None:
        """What the user does next: says something, decides the pending calls, or leaves."""
        conversation, keyboard = self._conversation, self._keyboard
        pending = conversation.pending()  # from the store, as another process may have paused it
        try:
            if not pending:
                while not (line := keyboard.message()):
                    pass
                return line
            # The rest of a message that is half typed must not be read as a decision.
            asks = not all(approvals.is_approved(call, self._always) for call in pending)
            if is_typing := keyboard.draft and asks:
                said = "Finish your message first, or clear it and press Enter."
                self._console.print(said, style="dim")
            if (keyboard.unsent or is_typing) and (line := keyboard.message()):
                run_blocking(conversation.agent.send(conversation.session, line))
                return {}
            return approvals.ask(keyboard, pending, self._always)
        except KeyboardInterrupt:
            if not (pending and sys.stdin.isatty()):
                raise
            self._console.print()
            return {call.id: False for call in pending}
        except EOFError:
            self._console.print()
            if pending:
                conversation.pause(pending)
            return None
        except UnicodeDecodeError:
            raise click.UsageError(NOT_UTF8) from None
