"""How a command ends: its exit code, and an error as one sentence."""

import enum
import errno
import logging
import traceback
from collections.abc import Iterator
from contextlib import contextmanager

import click

from agentloop.cli.text import safe

NOT_UTF8 = "Standard input is not UTF-8. Save it as UTF-8."


class Exit(enum.IntEnum):
    DONE = 0
    FAILED = 1
    USAGE = 2
    PAUSED = 3
    BUSY = 4
    INTERRUPTED = 130


@contextmanager
def reported() -> Iterator[None]:
    """Turn an error or a Ctrl-C into a message and an exit code. Every command is in it."""
    from agentloop.data.errors import ConfigError, SessionBusyError

    if logging.lastResort:  # it prints tools' tracebacks, which quote the model's arguments
        logging.lastResort.setFormatter(_SafeFormatter())
    try:
        yield
    except (click.ClickException, click.Abort, click.exceptions.Exit, BrokenPipeError):
        raise
    except Exception as error:
        report(error)
        if isinstance(error, SessionBusyError):
            raise SystemExit(Exit.BUSY) from None
        raise SystemExit(Exit.USAGE if isinstance(error, ConfigError) else Exit.FAILED) from None
    except KeyboardInterrupt:
        click.echo("\nInterrupted.", err=True)
        raise SystemExit(Exit.INTERRUPTED) from None


def report(error: Exception) -> None:
    """Say what went wrong on standard error: our errors as a sentence, others as a traceback."""
    from agentloop.data.errors import AgentError

    plain = isinstance(error, AgentError) or getattr(error, "errno", None) == errno.ENOSPC
    text = str(error) if plain else "".join(traceback.format_exception(error)).rstrip()
    click.echo(f"{click.style('Error:', fg='red', bold=True)} {safe(text)}", err=True)


class _SafeFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return safe(super().format(record))
