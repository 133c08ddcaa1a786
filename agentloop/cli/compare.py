"""`agentloop compare`: run recorded sessions on other models, without their side effects."""

import asyncio
import hashlib
import os
import sys
from dataclasses import replace
from typing import Any

import click
from rich.markup import escape

from agentloop.cli import comparison
from agentloop.cli.exits import Exit
from agentloop.cli.loading import agent_argument, deps_option, load_agent, load_deps, load_object
from agentloop.cli.page import html_option
from agentloop.cli.screen import console_on, output_diverted, print_json, progress_bars
from agentloop.cli.stores import choose_store, default_store, store_option, write_private
from agentloop.cli.text import safe_line
from agentloop.testing.comparison import compare


@click.command()
@agent_argument
@click.argument("sessions", metavar="SESSION...", nargs=-1, required=True)
@click.option("--model", "models", metavar="MODEL", multiple=True, help="A candidate. Repeatable.")
@deps_option
@store_option
@click.option("--live", is_flag=True, help="Run the reads that the recording lacks.")
@click.option("--check", metavar="MODULE:NAME", help="A judge of two answers: recorded and new.")
@click.option("--repeat", type=click.IntRange(1), default=1, help="Attempts at each run.")
@click.option("--concurrency", type=click.IntRange(1), default=8, help="Cases at once.")
@click.option("--budget", type=click.FloatRange(0), help="Dollars, shared equally by the models.")
@click.option("--wire", metavar="WIRE", help="Whose messages .json files hold, as openai-chat.")
@click.option("--failure", default="Error:", help="How a failed result begins in a history.")
@html_option
@click.option("--json", "as_json", is_flag=True, help="Print the report as one line of JSON.")
def command(
    target: str,
    sessions: tuple[str, ...],
    models: tuple[str, ...],
    deps: str | None,
    store: str | None,
    check: str | None,
    budget: float | None,
    html: str | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Give each run of each SESSION to the agent on a live model. No write ever runs.

    A SESSION is a name in the store, an exported .jsonl file, or a history in a .json file. The
    exit code is 1 if a case is different or failed. If a comparison is stopped, or some of its
    cases fail, the same command goes on with the cases that are left.
    """
    agent = load_agent(target)
    agent = replace(agent, store=choose_store(store, agent))
    name = hashlib.sha256(ascii((os.getcwd(), target, deps)).encode()).hexdigest()[:16]
    checkpoint = default_store().path.with_name(f"comparison-{name}")
    options |= {"deps": load_deps(deps), "checkpoint": checkpoint}
    options["check"] = load_object(check, "check") if check else None
    options["budget"] = budget and budget / (len(models) or 1)
    for model in models:  # a misspelt name is found before anything is paid
        agent.spec.resolve_model(model)
    if checkpoint.exists():
        click.echo(f"Unchanged requests reuse {safe_line(str(checkpoint))}.", err=True)
    reports, console = [], console_on(sys.stderr)
    bars = progress_bars(console)
    with output_diverted(), bars:
        for each in models or (None,):
            bar = bars.add_task(escape(safe_line(each or "comparing")), total=len(sessions))
            options["progress"] = lambda fraction, bar=bar: bars.advance(bar, fraction)
            reports.append(asyncio.run(compare(agent, sessions, model=each, **options)))
    if as_json:
        print_json([comparison.as_json(report) for report in reports])
    else:
        comparison.print_reports(console_on(sys.stdout), reports)
    if html:
        write_private(html, comparison.page(reports, target))
        click.echo(f"Wrote {safe_line(html)}.", err=True)
    cases = [case for report in reports for case in report.cases]
    if not check and any(case.verdict == "same" and not case.recorded_writes for case in cases):
        click.echo("Answers in free text were not compared. --check judges them.", err=True)
    if not options["live"] and any(case.verdict == "unknown" for case in cases):
        click.echo("--live runs the reads that the recording lacks.", err=True)
    if any(case.verdict == "failed" and case.run for case in cases):
        click.echo("The same command tries the failed cases again, and keeps the rest.", err=True)
    else:
        checkpoint.unlink(missing_ok=True)
    if not all(report.passed for report in reports):
        raise SystemExit(Exit.FAILED)
