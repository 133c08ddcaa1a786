"""The `agentloop` command. Each subcommand is imported only when it is run."""

import importlib
import io
import os
import sys
from typing import Any

import click

from agentloop.cli.exits import reported

# The summaries stand here so that `--help` imports none of the modules.
COMMANDS = {
    "demo": "Watch a shop's after-sales agent work. Needs no key.",
    "check": "Try a real model on what the loop needs.",
    "run": "Run an agent on one prompt.",
    "batch": "Run an agent on each row of a CSV or JSON Lines file.",
    "chat": "Talk to an agent, and approve its calls as they come.",
    "resume": "Approve or deny a session's pending calls, and go on.",
    "sessions": "List, export or delete stored sessions.",
    "show": "Draw a session's transcript and waterfall.",
    "replay": "Check today's agent against a stored session.",
    "compare": "Run stored sessions on another model, with no side effects.",
    "serve": "Serve an agent to a chat front end on this machine.",
    "worker": "Serve an agent on Temporal.",
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = importlib.import_module(f"agentloop.cli.{cmd_name}").command
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))

    def invoke(self, ctx: click.Context) -> Any:
        for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
            stream = getattr(sys, name)
            if stream is None:  # it was closed, as by `<&-`
                setattr(sys, name, open(os.devnull, mode, encoding="utf-8"))  # noqa: SIM115
            elif mode == "w" and isinstance(stream, io.TextIOWrapper):
                stream.reconfigure(errors="backslashreplace")  # no code page holds every reply
            elif isinstance(stream, io.TextIOWrapper) and not stream.isatty():
                stream.reconfigure(encoding="utf-8-sig", errors="strict", newline=None)
        with reported():
            return super().invoke(ctx)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="agentloop")
def main() -> None:
    """Run LLM agents, and look at what they did."""
