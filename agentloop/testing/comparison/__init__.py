"""Runs recorded sessions on another model, or on a changed agent, without their side effects."""

import contextlib
import json
import os
import re
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from agentloop.agent import Agent
from agentloop.core.limits import Limits
from agentloop.data.errors import ConfigError, FormatError, StoreError
from agentloop.data.formats import messages_from_json
from agentloop.data.messages import Message
from agentloop.data.usage import Budget
from agentloop.models.protocol import Model
from agentloop.runtime.batch import Job, side_by_side
from agentloop.runtime.bind import opened_on
from agentloop.runtime.spec import ModelLike
from agentloop.testing.comparison.catalog import Catalog
from agentloop.testing.comparison.checkpoint import Checkpoint
from agentloop.testing.comparison.ledger import Known, Ledger, known_calls
from agentloop.testing.comparison.meter import Meter, OutOfBudget, Spending
from agentloop.testing.comparison.recording import Recording, from_entries, from_history
from agentloop.testing.comparison.report import Case, Report
from agentloop.testing.comparison.run import Attempt
from agentloop.testing.comparison.verdict import Check, described, judge
from agentloop.testing.sessions import read_entries
from agentloop.tools.context import Context
from agentloop.tools.definition import Tool, Toolset

Source = str | os.PathLike[str] | Sequence[Message]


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
    spec, spending = agent.spec, Spending(Limits(1, budget))
    spec.check_deps(deps)
    chosen = replace(spec, mode="native").resolve_model(model or spec.model)  # agents add ReAct
    spending.require_price(chosen)
    job = _Comparison(agent, chosen if model else None, deps, check, spending, wire, pattern)
    job.progress = progress or job.progress
    job.catalog()  # it refuses an agent that cannot be compared
    async with contextlib.AsyncExitStack() as stack:
        if live:
            await job.open_toolsets(stack)
        job.saved = Checkpoint(checkpoint) if checkpoint else None
        sources = [sessions] if isinstance(sessions, str | os.PathLike) else sessions
        await job.run(sources, repeat, concurrency)
    if not job.cases:
        raise ConfigError("There are no sessions to compare.")
    return Report(chosen.name, [job.cases[index] for index in range(len(job.cases))])


@dataclass(frozen=True, slots=True)
class _Prepared:
    """A recording, as today's tools read it."""

    recording: Recording
    catalog: Catalog
    calls: list[Known]
    toolsets: dict[int, Sequence[Tool]]


@dataclass(slots=True)
class _Comparison:
    agent: Agent[Any]
    model: Model | None
    deps: Any
    check: Check | None
    spending: Spending
    wire: str | None
    failure: re.Pattern[str]
    progress: Callable[[float], None] = lambda fraction: None
    saved: Checkpoint | None = None
    opened: dict[int, Sequence[Tool]] | None = None
    """The tools of each toolset, by its `id`, if reads are live."""
    cases: dict[int, Case] = field(default_factory=dict)

    def catalog(self, session: str | None = None) -> Catalog:
        catalog = Catalog(Context(self.deps, session))
        catalog.add_agent(self.agent.spec)
        for place, spec in catalog.agents:
            for item in spec.tools:
                catalog.add_tools(place, (self.opened or {}).get(id(item), ()))
        return catalog

    async def open_toolsets(self, stack: contextlib.AsyncExitStack) -> None:
        """Once for all the cases. A toolset may give agents that have toolsets of their own."""
        self.opened = opened = {}
        while closed := [
            item
            for _, spec in self.catalog().agents
            for item in spec.tools
            if isinstance(item, Toolset) and id(item) not in opened
        ]:
            opened[id(closed[0])] = await opened_on(stack)(closed[0])

    async def run(self, sources: Iterable[Source], repeat: int, concurrency: int) -> None:
        """A session is read when its turn comes, and dropped after its last case."""

        async def jobs() -> AsyncIterator[Job[None]]:
            index = 0
            async for each in self._prepared(sources):
                if isinstance(each, Case):
                    self.cases[index], index = each, index + 1
                    self.progress(1)
                    continue
                count = len(each.recording.runs) * repeat
                for number in range(count):
                    yield self._case(index + number, each, *divmod(number, repeat), 1 / count)
                index += count

        async for _ in side_by_side(jobs(), concurrency):
            pass

    async def _prepared(self, sources: Iterable[Source]) -> AsyncIterator[_Prepared | Case]:
        seen: Counter[str] = Counter()
        for number, source in enumerate(sources, 1):
            if isinstance(source, Message):
                raise ConfigError(
                    "sessions is a list of sessions. For one history, pass [messages]."
                )
            name = (
                os.fspath(source) if isinstance(source, str | os.PathLike) else f"history {number}"
            )
            seen[name] += 1
            try:
                recording = await self._read(name, source)
                recording.name = name if seen[name] == 1 else f"{name} ({seen[name]})"
                catalog = self.catalog(name)
                toolsets = catalog.stand_ins(recording) if self.opened is None else self.opened
                yield _Prepared(recording, catalog, known_calls(recording, catalog), toolsets)
            except Exception as error:
                yield Case(name, 0, "failed", (described(error),))

    async def _read(self, name: str, source: Source) -> Recording:
        if isinstance(source, str | os.PathLike):
            if not name.lower().endswith(".json"):
                return from_entries(*await read_entries(self.agent, source))
            source = _history_in(Path(source), self.wire)
        messages = list(source)
        if self.agent.spec.instructions:  # today's prompt takes the place of the recorded one
            while messages and getattr(messages[0], "author", "") in ("system", "developer"):
                del messages[0]
        return from_history(name, messages, self.failure)

    async def _case(self, index: int, each: _Prepared, run: int, tries: int, part: float) -> None:
        name, recorded = each.recording.name, each.recording.runs[run]
        ledger, live = Ledger(each.calls, recorded.number), self.opened is not None
        meter = Meter(self.spending, self.saved, (name, run, tries))
        attempt = Attempt(recorded, ledger, each.catalog, self.model, meter, each.toolsets, live)
        await attempt.play(self.agent.spec)
        if self.saved and isinstance(attempt.error, OutOfBudget | None):
            self.saved.put(meter.paid)  # a run that raised is tried afresh
        self.cases[index] = await judge(attempt, name, tries + 1, self.check)
        self.progress(part)


def _history_in(path: Path, wire: str | None) -> list[Message]:
    from agentloop.adapters import parse_history

    try:
        data = json.loads(path.read_bytes())
    except OSError as error:
        raise StoreError(f"{path} cannot be read: {error.strerror}.") from None
    except ValueError as error:
        raise FormatError(f"{path} is not valid JSON: {error}") from None
    if isinstance(data, dict) and "format" in data:
        return messages_from_json(data)
    if not wire:
        raise FormatError(f"{path} holds a provider's messages. Say whose, with wire= or --wire.")
    return parse_history(
        data.get("messages", data.get("input")) if isinstance(data, dict) else data, wire
    )
