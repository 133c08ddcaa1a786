"""`agentloop sessions`."""

import asyncio
import json
import sys
import time

import click
from rich.cells import cell_len, set_cell_size

from agentloop.cli.screen import one_line
from agentloop.cli.stores import choose_store, session_lines, store_option, write_private
from agentloop.cli.text import safe_json, safe_line
from agentloop.data.errors import FormatError
from agentloop.data.events import RunStarted
from agentloop.data.formats import entries_from_json
from agentloop.data.jsontext import dumps
from agentloop.timeline.rows import status_after


@click.group()
def command() -> None:
    """List, export or delete stored sessions."""


@command.command("list")
@store_option
def list_sessions(store: str | None) -> None:
    """Each session's name, status, last change and first prompt."""
    chosen = choose_store(store)
    names = asyncio.run(chosen.sessions())
    if not names:
        click.echo("There are no sessions in this store.", err=True)
    width = max((cell_len(safe_line(name)) for name in names), default=0)
    for name in names:
        if lines := asyncio.run(chosen.read(name)):  # it may just have been deleted
            click.echo(f"{set_cell_size(safe_line(name), width)}  {_summary(lines)}")


def _summary(lines: list[str]) -> str:
    try:
        first, last = entries_from_json([lines[0], lines[-1]], "the session")
    except (FormatError, ValueError):
        return "unreadable"
    prompt = first.messages[-1].text if isinstance(first, RunStarted) and first.messages else ""
    when = time.strftime("%Y-%m-%d %H:%M", time.localtime(last.at))
    return f"{status_after(last):<10}  {when}  {one_line(prompt[:50])}"


@command.command()
@click.argument("session")
@click.argument("file", required=False)
@store_option
@click.option(
    "--redact", metavar="REGEX", multiple=True, help="Text to leave out, such as email addresses."
)
def export(session: str, file: str | None, store: str | None, redact: tuple[str, ...]) -> None:
    """Write SESSION as JSON Lines, to FILE or to standard output."""
    if file and not file.lower().endswith(".jsonl"):
        raise click.UsageError("FILE must end in .jsonl, by which `show` and `replay` know it.")
    lines = session_lines(choose_store(store), session)
    text = "".join(f"{_inert(line)}\n" for line in (_redacted(lines, redact) if redact else lines))
    if file:
        write_private(file, text)
    else:
        sys.stdout.buffer.write(text.encode())


def _redacted(lines: list[str], patterns: tuple[str, ...]) -> list[str]:
    from agentloop.testing.redaction import Redactor

    entries_from_json(lines, "the session")  # a damaged entry could not be searched
    lines = [dumps(entry).decode() for entry in Redactor(patterns)([*map(json.loads, lines)])]
    try:
        entries_from_json(lines, "the session")
    except FormatError as error:
        raise click.UsageError(f"--redact matches the file's own structure. {error}") from None
    return lines


def _inert(line: str) -> str:
    try:
        return line if line.isprintable() else safe_json(json.loads(line))
    except ValueError:  # a damaged session is exported too, so that it can be repaired
        return safe_line(line)


@command.command()
@click.argument("sessions", metavar="SESSION...", nargs=-1, required=True)
@store_option
def delete(sessions: tuple[str, ...], store: str | None) -> None:
    """Delete sessions for good."""
    chosen = choose_store(store)
    for session in sessions:  # a mistyped name stops it before anything is deleted
        session_lines(chosen, session)
    for session in sessions:
        asyncio.run(chosen.delete(session))
        click.echo(f"Deleted {safe_line(session)}.", err=True)
