"""`agentloop resume`."""

from typing import Any

import click

from agentloop.cli.approvals import parse_edit
from agentloop.cli.conversation import Conversation, agent_options, temporal_option
from agentloop.runtime.decisions import Answer, Decision

Pairs = tuple[tuple[str, str], ...]


@click.command()
@agent_options
@click.argument("session")
@click.option("--approve", metavar="ID", multiple=True, help="Run this call. Repeat it for more.")
@click.option("--deny", metavar="ID", multiple=True, help="Do not run it. Repeat it for more.")
@click.option("--reason", metavar="TEXT", help="Tell the model why calls are denied.")
@click.option(
    "--edit", metavar="ID JSON", nargs=2, multiple=True, help="Run it with these arguments changed."
)
@click.option(
    "--answer", metavar="ID VALUE", nargs=2, multiple=True, help="Give an external call its result."
)
@click.option("--max-steps", type=click.IntRange(1), help="In place of the agent's max_steps.")
@click.option("--budget-tokens", type=click.IntRange(0), help="In place of its budget in tokens.")
@click.option("--budget-dollars", type=click.FloatRange(0), help="Likewise, in dollars.")
@click.option("--budget-seconds", type=click.FloatRange(0), help="Likewise, in seconds.")
@temporal_option
def command(
    approve: tuple[str, ...],
    deny: tuple[str, ...],
    reason: str | None,
    edit: Pairs,
    answer: Pairs,
    **options: Any,
) -> None:
    """Go on with a SESSION that paused, failed, crashed or was interrupted.

    A call that gets no decision stays pending, and is shown again. Limits count from the start of
    the run.
    """
    if reason and not deny:
        raise click.UsageError("--reason goes with --deny.")
    given: list[tuple[str, Decision]] = [(call_id, True) for call_id in approve]
    given += [(call_id, reason or False) for call_id in deny]
    given += [(call_id, Answer(value)) for call_id, value in answer]
    try:
        given += [(call_id, parse_edit(changes)) for call_id, changes in edit]
    except ValueError as error:
        raise click.BadParameter(f"{error}.", param_hint="--edit") from None
    decisions = dict(given)
    for call_id, decision in given:
        if decision != decisions[call_id]:
            raise click.UsageError(
                f"The call {call_id!r} is given two decisions, and cannot have both."
            )
    names = [name for name in options if name.startswith(("max_", "budget_"))]
    limits = {name: value for name in names if (value := options.pop(name)) is not None}
    Conversation(**options, limits=limits).carry_out(decisions)
