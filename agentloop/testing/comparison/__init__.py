"""Runs recorded sessions on another model, or on a changed agent, without their side effects."""

import contextlib
import itertools
import os
import re
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from agentloop.agent import Agent
from agentloop.core.limits import Limits
from agentloop.data.errors import ConfigError
from agentloop.data.messages import Message
from agentloop.data.usage import Budget
from agentloop.runtime.batch import Job, side_by_side
from agentloop.runtime.spec import ModelLike
from agentloop.testing.comparison.attempt import Attempt
from agentloop.testing.comparison.budget import CaseRequests, SharedBudget
from agentloop.testing.comparison.catalog import Catalog, Toolsets, open_toolsets
from agentloop.testing.comparison.checkpoint import Checkpoint
from agentloop.testing.comparison.matcher import CallMatcher, expected_calls
from agentloop.testing.comparison.recording import (
    Recording,
    from_entries,
    from_history,
    read_history,
)
from agentloop.testing.comparison.report import Case, Report
from agentloop.testing.comparison.verdict import Check, described, judge
from agentloop.testing.sessions import read_entries
from agentloop.tools.context import Context

Source = str | os.PathLike[str] | Sequence[Message]
_Name = (str, os.PathLike)
_INSTRUCTORS = ("system", "developer")


async def compare(
    agent: Agent[Any],
    sessions: Iterable[Source],
    *,
    model: ModelLike | None = None,
    live: bool = False,
    deps: Any = None,
    check: Check | None = None,
    repeat: int = 1,
    concurrency: int = 8,
    budget: Budget | float | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    wire: str | None = None,
    failure: str = "Error:",
    progress: Callable[[float], None] | None = None,
) -> Report:
    """Give each recorded run to today's agent on a live model. No write ever runs.

    Args:
        sessions: Names in the agent's store, exported `.jsonl` files, histories, and `.json`
            files that hold one.
        model: In place of the model of the agent, and of each that it calls or hands over to.
        live: Start the toolsets, and run the reads that the recording has no result for.
        deps: For instructions, approval and key functions, and live reads.
        check: Takes the recorded answer and today's, and returns whether today's is as good.
        repeat: Attempts at each run, each of which is a case.
        concurrency: Cases at once.
        budget: Dollars, or a `Budget` of tokens or dollars, after which no request is begun.
        checkpoint: A file of the model's replies, which a later call does not pay for again.
        wire: For `.json` files that hold a provider's own messages, as for `parse_history`.
        failure: In a history, a result whose beginning matches this pattern is a failure.
        progress: Called after each case, with the fraction of a session that it stands for.
    """
    if not all(isinstance(n, int) and n > 0 for n in (repeat, concurrency)):
        raise ConfigError("repeat and concurrency must be whole numbers, at least 1.")
    if not isinstance(live, bool):
        raise ConfigError("live is True or False: a comparison never runs a write.")
    budget = Budget(dollars=budget) if isinstance(budget, int | float) else budget
    if budget and budget.seconds is not None:
        raise ConfigError("A comparison's budget is in tokens or dollars, not seconds.")
    try:
        pattern = re.compile(failure)
    except re.error as error:
        raise ConfigError(f"failure must be a regular expression: {error}.") from None
    spec, shared = agent.spec, SharedBudget(Limits(1, budget))
    spec.check_deps(deps)
    chosen = replace(spec, mode="native").resolve_model(model or spec.model)  # agents add ReAct
    shared.require_price(chosen)
    only_model = chosen if model else None
    Catalog.of(spec, Context(deps), {})  # it refuses an agent that cannot be compared
    saved = Checkpoint(checkpoint) if checkpoint else None
    cases: dict[int, Case] = {}
    positions = itertools.count()

    async def read(name: str, source: Source, catalog: Catalog) -> Recording:
        if isinstance(source, _Name):
            if not name.lower().endswith(".json"):
                _, entries = await read_entries(agent, source)
                return from_entries(entries)
            source = read_history(Path(source), wire)
        messages = list(source)
        while spec.instructions and messages and getattr(messages[0], "author", "") in _INSTRUCTORS:
            del messages[0]  # today's instructions take the place of the recorded ones
        return from_history(name, messages, pattern, catalog.handoffs())

    def finish(position: int, case: Case, fraction: float) -> None:
        cases[position] = case
        if progress:
            progress(fraction)

    async def play(position: int, attempt: Attempt, fraction: float) -> None:
        await attempt.play(spec)
        finish(position, await judge(attempt, check), fraction)

    async def jobs(opened: Toolsets | None) -> AsyncIterator[Job[None]]:
        """A session is read when its turn comes, and dropped after its last case."""
        seen: Counter[str] = Counter()
        for index, source in enumerate([sessions] if isinstance(sessions, _Name) else sessions, 1):
            if isinstance(source, Message):
                raise ConfigError("sessions is a list. For one history, pass [messages].")
            name = os.fspath(source) if isinstance(source, _Name) else f"history {index}"
            seen[name] += 1
            label = name if seen[name] == 1 else f"{name} ({seen[name]})"
            try:
                catalog = Catalog.of(spec, Context(deps, name), opened or {})
                recording = await read(name, source, catalog)
                if opened is None:
                    catalog.add_stubs(recording)
                calls = expected_calls(recording, catalog)
            except Exception as error:
                finish(next(positions), Case(label, 0, "failed", (described(error),)), 1)
                continue
            for run, number in itertools.product(recording.runs, range(1, repeat + 1)):
                requests = CaseRequests(shared, saved, (label, run.number, number))
                matcher = CallMatcher(calls, run.number)
                attempt = Attempt(run, matcher, catalog, only_model, requests, live)
                yield play(next(positions), attempt, 1 / (len(recording.runs) * repeat))

    async with contextlib.AsyncExitStack() as stack:
        opened = await open_toolsets(spec, stack) if live else None
        async for _ in side_by_side(jobs(opened), concurrency):
            pass
    if not cases:
        raise ConfigError("There are no sessions to compare.")
    return Report(chosen.name, [cases[position] for position in sorted(cases)])
