"""`agentloop batch`: run an agent on each row of a file."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import aclosing
from pathlib import Path
from typing import Any

import click

from agentloop.cli.conversation import Conversation, agent_options, outcome_json, usage_json
from agentloop.cli.exits import Exit
from agentloop.cli.loading import load_agent
from agentloop.cli.results import Results, open_results
from agentloop.cli.rows import Row, read_rows
from agentloop.cli.screen import one_line, output_diverted, print_json, progress_bars
from agentloop.cli.stores import given_store
from agentloop.cli.text import safe_line
from agentloop.data.errors import AgentError, ConfigError, FormatError
from agentloop.runtime.result import Result
from agentloop.stores import MemoryStore

_FILE = click.Path(dir_okay=False, resolve_path=True, path_type=Path)


@click.command()
@agent_options
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--output", type=_FILE, help="Where results go. For a.csv, a.results.jsonl.")
@click.option("--prompt", metavar="FIELD", default="prompt", help="The field with the prompt.")
@click.option("--key", metavar="FIELD", help="The field that names a row. Default: id, if any.")
@click.option("--concurrency", type=click.IntRange(1), default=16, help="Rows at once.")
def command(
    file: Path, output: Path | None, prompt: str, key: str | None, concurrency: int, **options: Any
) -> None:
    """Run an agent on each row of FILE, which is CSV or JSON Lines.

    Each result is written as it comes. After a stop, a crash or a failure, the same command goes
    on with what is left, and repeats nothing. To start afresh, delete the output.
    """
    if not any(read_rows(file, prompt, key)):
        raise ConfigError(f"{file} has no rows.")
    output = output or file.with_suffix(".results.jsonl").resolve()
    folder = output.with_name(f"{output.name}.state")
    store = given_store(options["store"], load_agent(options["target"]))
    if store is None or isinstance(store, MemoryStore):
        options["store"] = str(folder / "sessions.db")
    batch = Conversation(**options)
    bars = progress_bars(batch.console)
    opened = open_results(output, folder, options["target"], read_rows(file, prompt, key))
    with opened as results, output_diverted(), bars:
        if kept := results.counts["done"]:
            said = f"Earlier answers kept: {kept:,}. To start afresh, delete the output."
            batch.console.print(said, soft_wrap=True)
        bar = bars.add_task(str(results), total=results.total, completed=kept)

        def advance() -> None:
            bars.update(bar, advance=1, description=str(results))

        try:
            asyncio.run(_run(batch, results, concurrency, advance))
        finally:
            batch.console.print(f"{results}. See {safe_line(str(output))}", soft_wrap=True)
    counts = {status: results.counts[status] for status in ("done", "failed", "paused")}
    if batch.as_json:
        print_json(counts | {"tokens": results.tokens, "cost": results.cost, "output": output})
    if counts["failed"] or counts["paused"]:
        batch.console.print("The same command goes on with the rows that are not done.")
        raise SystemExit(Exit.FAILED if counts["failed"] else Exit.PAUSED)


async def _run(
    batch: Conversation, results: Results, concurrency: int, advance: Callable[[], None]
) -> None:
    running: dict[str, Row] = {}

    def record(row: Row, session: str | None, outcome: Result[Any] | Exception) -> None:
        fields = outcome_json(outcome)
        if isinstance(outcome, Exception):
            fields["usage"] = usage_json(outcome.usage) if isinstance(outcome, AgentError) else None
            said = one_line(str(outcome) or repr(outcome), 500)
            batch.console.print(f"Line {row.line} failed: {said}", soft_wrap=True)
        elif session and outcome.pending:
            fields["resume"] = resume = batch.resume_command(session=session)
            said = one_line(", ".join(call.name for call in outcome.pending))
            notice = f"Line {row.line} is paused on {said}. To see it and decide:\n  {resume}"
            batch.console.print(notice, soft_wrap=True)
        given = {"key": row.key, "line": row.line, "prompt": row.prompt or None}
        results.add(given | fields | {"session": session})
        advance()

    async def prompts() -> AsyncIterator[tuple[str, str]]:
        for row in results.left():
            if not row.problem:
                running[session := f"{results.name}/{row.key}"] = row
                yield session, row.prompt
                continue
            record(row, None, FormatError(row.problem))
            await asyncio.sleep(0)  # a long stretch of bad rows must not stall the others

    outcomes = batch.agent.map(prompts(), concurrency=concurrency, **batch.options)
    async with aclosing(outcomes):
        async for session, outcome in outcomes:
            record(running.pop(session), session, outcome)
