"""How a command ends: its exit code, and an error as one sentence."""

import enum
from collections.abc import Iterator
from contextlib import contextmanager

import click

from agentloop.cli.text import safe


class Exit(enum.IntEnum):
    DONE = 0
    FAILED = 1
    USAGE = 2
    PAUSED = 3
    BUSY = 4
    INTERRUPTED = 130


@contextmanager
def reported() -> Iterator[None]:
    """Turn an `AgentError` or a Ctrl-C into a message and an exit code. Every command is in it."""
    from agentloop.errors import AgentError, ConfigError, SessionBusyError

    try:
        yield
    except AgentError as error:
        report(error)
        if isinstance(error, SessionBusyError):
            raise SystemExit(Exit.BUSY) from None
        raise SystemExit(Exit.USAGE if isinstance(error, ConfigError) else Exit.FAILED) from None
    except KeyboardInterrupt:
        click.echo("\nInterrupted.", err=True)
        raise SystemExit(Exit.INTERRUPTED) from None


def report(error: Exception) -> None:
    """Say what went wrong on standard error. The text may quote a model or a provider."""
    click.echo(f"{click.style('Error:', fg='red', bold=True)} {safe(str(error))}", err=True)
