"""`agentloop replay`: check today's agent against stored or exported sessions."""

from dataclasses import replace
from typing import Any

import click

from agentloop.cli.exits import Exit, report
from agentloop.cli.loading import agent_argument, deps_option, load_agent, load_deps
from agentloop.cli.stores import choose_store, store_option
from agentloop.cli.text import safe_line
from agentloop.testing.differences import IGNORABLE, MismatchError
from agentloop.testing.sessions import ReplayOptions, replay
from agentloop.testing.sessions.accept import accept_setup
from agentloop.testing.sessions.run import NOT_ASKED


@click.command()
@agent_argument
@click.argument("sessions", metavar="SESSION...", nargs=-1, required=True)
@deps_option
@store_option
@click.option("--live", is_flag=True, help="Run the read-only tools, and report changed results.")
@click.option(
    "--live-tool", metavar="NAME", multiple=True, help="Run just this tool, even if it writes."
)
@click.option(
    "--mask", metavar="REGEX", multiple=True, help="Text that may differ, such as a date."
)
@click.option(
    "--ignore", type=click.Choice(list(IGNORABLE)), multiple=True, help="What may differ."
)
@click.option(
    "--accept",
    is_flag=True,
    help="Write today's instructions, tools and settings into each exported file, if nothing "
    "else differs.",
)
def command(
    target: str,
    sessions: tuple[str, ...],
    deps: str | None,
    store: str | None,
    live: bool,
    live_tool: tuple[str, ...],
    mask: tuple[str, ...],
    ignore: tuple[Any, ...],
    accept: bool,
) -> None:
    """Check today's agent against each SESSION: a name in the store, or an exported .jsonl file.

    Replies and results come from the session, so no model is asked and no tool runs. The exit
    code is 1 if the agent differs.
    """
    if live and live_tool:
        raise click.UsageError("Give either --live or --live-tool, but not both.")
    if accept and not all(session.lower().endswith(".jsonl") for session in sessions):
        raise click.UsageError("--accept rewrites only exported .jsonl files, never a store.")
    agent = load_agent(target)
    agent = replace(agent, store=choose_store(store, agent))
    options = ReplayOptions(live=live_tool or live, masks=mask, deps=load_deps(deps), ignore=ignore)
    differs = False
    for session in sessions:
        try:
            if accept:
                changed = accept_setup(agent, session, options)
                verdict = "now expects" if changed else "already expects"
                click.echo(f"{safe_line(session)}: {verdict} today's set-up")
                continue
            same = replay(agent, session, **options)
        except MismatchError as error:
            differs = True
            report(error)
        else:
            click.echo(
                f"{safe_line(session)}: no difference (runs: {same.runs}, steps: {same.steps}, "
                f"calls: {same.calls}, live: {same.live_calls})"
            )
    if "model" in ignore:
        click.echo(NOT_ASKED, err=True)
    if differs:
        raise SystemExit(Exit.FAILED)
