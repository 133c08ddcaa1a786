"""`agentloop sessions`."""

import asyncio
import json
import sys
import time
from typing import get_args

import click
from rich.cells import cell_len, set_cell_size

from agentloop.cli.screen import one_line
from agentloop.cli.stores import choose_store, session_lines, store_option, write_private
from agentloop.cli.text import safe_json, safe_line
from agentloop.data.errors import FormatError
from agentloop.data.events import RunStarted
from agentloop.data.formats import entries_from_json
from agentloop.data.jsontext import dumps
from agentloop.stores import SessionInfo, Store
from agentloop.stores.protocol import Status
from agentloop.stores.sessions import list_page, read_entries


@click.group()
def command() -> None:
    """List, export or delete stored sessions."""


@command.command("list")
@store_option
@click.option("--prefix", default="", help="Only names that begin with this.")
@click.option("--status", type=click.Choice(get_args(Status)), help="Only sessions that stand so.")
@click.option("--after", default="", metavar="NAME", help="Only names that sort after this one.")
@click.option("--limit", type=click.IntRange(1), help="At most this many.")
def list_sessions(
    store: str | None, prefix: str, status: Status | None, after: str, limit: int | None
) -> None:
    """Each session's name, status, last change and first prompt."""
    if not (prefix + after).isprintable():
        raise click.UsageError("A session's name is printable text.")
    chosen, most = choose_store(store), limit or sys.maxsize

    async def show(after: str) -> int:
        shown = 0
        while page := await list_page(chosen, prefix, status, after, min(most - shown, 100)):
            width = max(cell_len(safe_line(each.name)) for each in page)
            summaries = await asyncio.gather(*[_summary(chosen, each) for each in page])
            for each, summary in zip(page, summaries, strict=True):
                click.echo(f"{set_cell_size(safe_line(each.name), width)}  {summary}")
            after, shown = page[-1].name, shown + len(page)
        return shown

    if not asyncio.run(show(after)):
        which = " that match" if prefix or status or after else ""
        click.echo(f"There are no sessions{which} in this store.", err=True)


async def _summary(store: Store, session: SessionInfo) -> str:
    try:
        [first] = await read_entries(store, session.name, 0, 1)
        [last] = await read_entries(store, session.name, session.length - 1, session.length)
    except (FormatError, ValueError):
        return "unreadable"
    prompt = first.messages[-1].text if isinstance(first, RunStarted) and first.messages else ""
    when = time.strftime("%Y-%m-%d %H:%M", time.localtime(last.at))
    return f"{session.status:<10}  {when}  {one_line(prompt[:50])}"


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
