"""`agentloop demo`."""

import importlib
import sys
from collections.abc import Callable, Iterable
from contextlib import closing
from dataclasses import replace
from functools import partial
from io import StringIO
from typing import Any

import click
from rich.console import Console
from rich.padding import Padding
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
from agentloop.testing import MismatchError, compare, replay
from agentloop.timeline import Timeline, words
from agentloop.tools.definition import Tool, tool
from agentloop.tools.threads import run_blocking

_SESSION = "demo"
Decide = Callable[[list[PendingCall]], Decisions]


@click.command()
@click.argument("question", required=False)
@click.option("--model", metavar="MODEL", help="Ask a real model, such as anthropic:NAME.")
def command(question: str | None, model: str | None) -> None:
    """Watch a shop's after-sales agent work.

    Without --model, a script plays the model, over each of the three wire formats, and the
    session is then replayed and compared. With it, ask your own QUESTION about the orders ORD-1041,
    ORD-1042 and ORD-1043.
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
    agent = replace(shop.agent, model=model, store=MemoryStore())
    timeline = _serve(console, agent, question, partial(_ask, console))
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

    def play(agent: Agent[Any], console: Console) -> Timeline:
        # Imported here, so that the time it takes is not drawn as the model's.
        importlib.import_module("anthropic" if "anthropic" in str(agent.model) else "openai")
        return _serve(console, agent, script.QUESTION, decide)

    agents = {
        wire: replace(shop.agent, model=model, mode="native", store=MemoryStore())
        for model, wire in script.WIRES.items()
    }
    first, recorded = next(iter(agents.items()))
    with script.scripted_provider():
        _heading(console, f"Over {first}")
        shown = play(recorded, console)
        _heading(console, "Timeline: reads run side by side, and a write waits for approval")
        # A script's token counts mean nothing.
        print_waterfall(console, replace(shown, rows=[replace(r, usage=None) for r in shown.rows]))

        _heading(console, "The same agent and the same decision, on each wire format")
        for wire, agent in agents.items():
            with console.status(wire, spinner="line"):
                timeline = shown if wire == first else play(agent, console_on(StringIO()))
            same = _story(timeline) == _story(shown)
            totals = words.totals(timeline)
            summary = f"{totals['model calls']} model calls, {totals['tool calls']} tool calls"
            summary += "" if wire == first else f", {'the same' if same else 'another'} answer"
            _row(console, same, wire, summary)

        _replay(console, recorded)
        _compare(console, recorded)

    _heading(console, "Next, with a key: ask a real model")
    example = 'agentloop demo --model anthropic:claude-sonnet-5-6 "Where is ORD-1043?"'
    console.print(f"  {example}", style="cyan", soft_wrap=True)


def _replay(console: Console, agent: Agent[Any]) -> None:
    _heading(console, "Replay: the stored session is now a test, with no model and no tool")
    unguarded: list[Tool] = [*shop.READS, tool(shop.create_ticket, approval=False)]
    changed = replace(agent, tools=unguarded)
    for label, today in {"The same agent": agent, "Without the approval": changed}.items():
        try:
            checked = replay(today, _SESSION)
        except MismatchError as error:
            _row(console, False, label, "the test fails", str(error).splitlines()[1:])
        else:
            _row(console, True, label, f"{checked.steps} steps and {checked.calls} calls match")


def _compare(console: Console, agent: Agent[Any]) -> None:
    _heading(console, "Comparison: would another model have done the same? No write runs")
    for model, label in script.CANDIDATES.items():
        with console.status(label, spinner="line"):
            [case] = run_blocking(compare(agent, [_SESSION], model=model)).cases
        _row(console, case.verdict == "same", label, case.verdict, case.reasons)


def _row(console: Console, ok: bool, label: str, summary: str, details: Iterable[str] = ()) -> None:
    symbol = mark(console, "ok" if ok else "error")
    console.print(Text.assemble("  ", symbol, f" {label:<25}", (summary, "dim")))
    for line in details:
        console.print(Padding.indent(Text(safe(line), "dim"), 4))


def _serve(console: Console, agent: Agent[Any], question: str, decide: Decide) -> Timeline:
    """Answer one question in a shop of its own."""
    console.print(Text.assemble(("Customer: ", "bold blue"), safe(question)))
    with closing(shop.Shop()) as deps:
        start = partial(agent.stream, question, session=_SESSION, deps=deps)
        while (result := watch(console, start)).status == "paused":
            decisions = decide(result.pending)
            start = partial(agent.resume_stream, _SESSION, decisions, deps=deps)
    console.print(Text.assemble(("Agent: ", "bold magenta"), safe(result.output)))
    return Timeline.of(run_blocking(read_log(agent.spec.require_store(), _SESSION)).entries)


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
