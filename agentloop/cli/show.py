"""`agentloop show`."""

import sys
from pathlib import Path

import click

from agentloop.cli.drawing import print_transcript, print_waterfall
from agentloop.cli.page import html_option, page
from agentloop.cli.screen import console_on
from agentloop.cli.stores import choose_store, read_session, store_option, write_private
from agentloop.cli.text import safe_line
from agentloop.timeline import Timeline, words


@click.command()
@click.argument("session")
@store_option
@html_option
def command(session: str, store: str | None, html: str | None) -> None:
    """Draw the transcript and waterfall of SESSION: a name, or an exported .jsonl file."""
    timeline = Timeline.of(read_session(choose_store(store), session))
    title = Path(session).name if session.lower().endswith(".jsonl") else session
    if html:
        write_private(html, page(timeline, title))
        click.echo(f"Wrote {safe_line(html)}.", err=True)
        return
    console = console_on(sys.stdout)
    console.print(safe_line(title), style="bold")
    console.print(safe_line(words.origin(timeline)), style="dim")
    print_transcript(console, timeline)
    console.print()
    print_waterfall(console, timeline)
    console.print("\n" + "; ".join(f"{k}: {v}" for k, v in words.totals(timeline).items()))
