"""`agentloop check`: try a real model on what the loop needs."""

import sys

import click
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from agentloop.adapters import model_from_name
from agentloop.cli.exits import Exit
from agentloop.cli.probes import Check
from agentloop.cli.screen import console_on, one_line
from agentloop.data.usage import Usage
from agentloop.timeline.words import count, spending
from agentloop.tools.attempts import logger
from agentloop.tools.threads import run_blocking

_STYLES = {"passed": "green", "failed": "red"}
_ADVICE = {
    "native": "Use native mode, which is the default.",
    "react": 'Use ReAct mode: mode="react", or AGENTLOOP_MODE=react.',
    None: "This model did not drive the loop in either mode.",
}


@click.command()
@click.argument("models", metavar="MODEL")
@click.option("--max-tokens", type=click.IntRange(1), default=4096, help="The limit on each reply.")
def command(models: str, max_tokens: int) -> None:
    """Try MODEL on what the loop needs, in about a dozen small, billed requests.

    Each model of a list with commas is tried alone. The exit code is 1 if one cannot drive the
    loop.
    """
    console, failed = console_on(sys.stdout), False
    for model in [model_from_name(name.strip()) for name in models.split(",")]:
        console.print(one_line(model.name), style="bold")
        check = Check(model, max_tokens)
        logger.addHandler(check)
        try:
            run_blocking(_print_probes(console, check))
        finally:
            logger.removeHandler(check)
        for warning in dict.fromkeys(check.warnings):
            console.print(one_line(warning), style="yellow")
        usage = Usage.total(check.usages)
        price = ", at no known price" * (usage.cost is None)
        console.print(f"{count(len(check.usages), 'request')}: {spending(usage)}{price}")
        console.print(_ADVICE[check.mode], style="bold")
        failed |= check.mode is None
    if failed:
        raise SystemExit(Exit.FAILED)


async def _print_probes(console: Console, check: Check) -> None:
    async for name, (verdict, detail) in check.probes():  # row by row, as a local model is slow
        row = Table.grid(Column(width=25), Column(width=9), Column(overflow="fold"))
        row.add_row(
            f"  {name}", Text(verdict, _STYLES.get(verdict, "yellow")), one_line(detail, 400)
        )
        console.print(row)
