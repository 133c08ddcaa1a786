"""`agentloop demo`."""

import importlib
import sys
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from functools import partial
from io import StringIO
from typing import Any

import click
from rich.console import Console
from rich.text import Text

from agentloop.agent import Agent
from agentloop.cli import approvals
from agentloop.cli.drawing import print_waterfall
from agentloop.cli.keyboard import Keyboard
from agentloop.cli.loading import configure_tracing
from agentloop.cli.screen import console_on, mark
from agentloop.cli.text import safe
from agentloop.cli.watching import watch
from agentloop.demo import script, shop
from agentloop.runtime.decisions import Decision, Decisions
from agentloop.runtime.result import PendingCall
from agentloop.stores import MemoryStore
from agentloop.stores.sessions import read_log
from agentloop.timeline import Timeline, words
from agentloop.tools.threads import run_blocking

Decide = Callable[[list[PendingCall]], Decisions]


@click.command()
@click.argument("question", required=False)
@click.option("--model", metavar="MODEL", help="Ask a real model, such as anthropic:NAME.")
def command(question: str | None, model: str | None) -> None:
    """Watch a shop's after-sales agent work.

    Without --model, a script plays the model, over each of the three wire formats. With it, ask
    your own QUESTION about the orders ORD-1041, ORD-1042 and ORD-1043.
    """
    if question and not model:
        raise click.UsageError("The script knows only its own question. Add --model to ask yours.")
    configure_tracing()
    console = console_on(sys.stdout)
    console.print("agentloop demo: an after-sales agent on a small SQLite shop", style="bold")
    if model:
        _live(console, model, question or script.QUESTION)
    else:
        _scripted(console)


def _live(console: Console, model: str, question: str) -> None:
    _heading(console, f"Live, on {model}")
    timeline = _serve(console, replace(shop.agent, model=model), question, partial(_ask, console))
    _heading(console, "Timeline")
    print_waterfall(console, timeline)
    console.print(f"Tokens: {words.spending(timeline.usage)}", style="dim")


def _scripted(console: Console) -> None:
    console.print(
        "The model is scripted: a server on this machine plays its part, so no key is used. "
        "The loop, the vendors' SDKs and the tools are real. Each tool has an added delay.",
        style="yellow",
    )
    decisions: list[Decision] = []

    def decide(pending: list[PendingCall]) -> Decisions:
        decisions[:] = decisions or _ask(console, pending).values()
        return dict(zip([call.id for call in pending], decisions, strict=True))

    def play(model: str, console: Console) -> Timeline:
        # Imported here, so that the time it takes is not drawn as the model's.
        importlib.import_module("anthropic" if model.startswith("anthropic") else "openai")
        agent = replace(shop.agent, model=model, mode="native")
        return _serve(console, agent, script.QUESTION, decide)

    with script.scripted_provider():
        first = next(iter(script.WIRES))
        _heading(console, f"Over {script.WIRES[first]}")
        shown = play(first, console)
        _heading(console, "Timeline: reads run side by side, and a write waits for approval")
        # A script's token counts mean nothing.
        print_waterfall(console, replace(shown, rows=[replace(r, usage=None) for r in shown.rows]))

        _heading(console, "The same agent and the same decision, on each wire format")
        for model, wire in script.WIRES.items():
            with console.status(wire, spinner="line"):
                timeline = shown if model == first else play(model, console_on(StringIO()))
            same = _story(timeline) == _story(shown)
            totals = words.totals(timeline)
            summary = f"{totals['model calls']} model calls, {totals['tool calls']} tool calls"
            summary += "" if model == first else f", {'the same' if same else 'another'} answer"
            symbol = mark(console, "ok" if same else "error")
            console.print(Text.assemble("  ", symbol, f" {wire:<25}", (summary, "dim")))

    _heading(console, "Next, with a key: ask a real model")
    example = 'agentloop demo --model anthropic:claude-sonnet-5-6 "Where is ORD-1043?"'
    console.print(f"  {example}", style="cyan", soft_wrap=True)


def _serve(console: Console, agent: Agent[Any], question: str, decide: Decide) -> Timeline:
    """Answer one question in a shop of its own."""
    store = MemoryStore()
    agent = replace(agent, store=store)
    console.print(Text.assemble(("Customer: ", "bold blue"), safe(question)))
    with closing(shop.Shop()) as deps:
        start = partial(agent.stream, question, session="demo", deps=deps)
        while (result := watch(console, start)).status == "paused":
            decisions = decide(result.pending)
            start = partial(agent.resume_stream, "demo", decisions, deps=deps)
    console.print(Text.assemble(("Agent: ", "bold magenta"), safe(result.output)))
    return Timeline.of(run_blocking(read_log(store, "demo")).entries)


def _ask(console: Console, pending: list[PendingCall]) -> Decisions:
    if sys.stdin.isatty() and sys.stdout.isatty():
        try:
            return approvals.ask(Keyboard(console), pending, set())
        except EOFError:
            console.print()
            return {call.id: False for call in pending}
    console.print("    There is no terminal to ask, so the demo approves it.", style="yellow")
    return {call.id: True for call in pending}


def _story(timeline: Timeline) -> list[tuple[str, str, str]]:
    return [(row.label, row.outcome, "" if row.call else row.text) for row in timeline.rows]


def _heading(console: Console, text: str) -> None:
    console.print(f"\n{safe(text)}", style="bold")
