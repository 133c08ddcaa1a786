"""`agentloop resume`."""

from typing import Any

import click

from agentloop.cli.conversation import Conversation, agent_options, temporal_option


@click.command()
@agent_options
@click.argument("session")
@click.option("--approve", metavar="ID", multiple=True, help="Run this call. Repeat it for more.")
@click.option("--deny", metavar="ID", multiple=True, help="Do not run it. Repeat it for more.")
@click.option("--reason", metavar="TEXT", help="Tell the model why calls are denied.")
@temporal_option
def command(
    approve: tuple[str, ...], deny: tuple[str, ...], reason: str | None, **options: Any
) -> None:
    """Go on with a SESSION that paused, failed, crashed or was interrupted.

    A call that is neither approved nor denied stays pending, and is shown again.
    """
    if both := set(approve) & set(deny):
        raise click.UsageError(f"The call {min(both)!r} is both approved and denied.")
    if reason and not deny:
        raise click.UsageError("--reason goes with --deny.")
    decisions: dict[str, bool | str] = dict.fromkeys(approve, True)
    decisions |= dict.fromkeys(deny, reason or False)
    Conversation.open(**options).carry_out(decisions)
