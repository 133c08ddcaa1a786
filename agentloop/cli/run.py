"""`agentloop run`."""

import sys
from typing import Any

import click

from agentloop.cli.conversation import Conversation, agent_options, session_option, temporal_option
from agentloop.cli.exits import NOT_UTF8


@click.command()
@agent_options
@click.argument("prompt", required=False)
@session_option
@temporal_option
def command(prompt: str | None, **options: Any) -> None:
    """Run an agent on PROMPT, or on standard input if PROMPT is - or left out.

    Only the answer goes to standard output. If a call needs approval, this prints the command
    that resumes the run, and exits with 3.
    """
    if prompt is None and sys.stdin.isatty():
        raise click.UsageError("Give a PROMPT, or pipe one in.")
    if prompt is None or prompt == "-":
        try:
            prompt = sys.stdin.read().strip()
        except UnicodeDecodeError:
            raise click.UsageError(NOT_UTF8) from None
    Conversation(**options).carry_out(prompt)
