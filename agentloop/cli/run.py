"""`agentloop run`."""

import io
import sys
from typing import Any

import click

from agentloop.cli.conversation import Conversation, agent_options, session_option, temporal_option
from agentloop.data.errors import ConfigError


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
        prompt = _standard_input()
    Conversation(**options).carry_out(prompt)


def _standard_input() -> str:
    try:
        return io.TextIOWrapper(io.BytesIO(sys.stdin.buffer.read()), "utf-8-sig").read().strip()
    except UnicodeDecodeError:
        raise ConfigError("The prompt on standard input is not UTF-8. Save it as UTF-8.") from None
