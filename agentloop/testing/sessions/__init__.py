"""Replays a stored session against today's agent."""

import os
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypedDict, Unpack

from agentloop.agent import Agent
from agentloop.core.log import Log
from agentloop.data import events, transcript
from agentloop.data.errors import ConfigError, FormatError, NoSessionError
from agentloop.data.events import Entry
from agentloop.data.formats import entries_from_file
from agentloop.stores.sessions import read_log, replayed
from agentloop.testing.differences import (
    Ignore,
    Mask,
    Masks,
    MismatchError,
    ignored_fields,
    printable,
)
from agentloop.testing.sessions.record import RecordedPart
from agentloop.testing.sessions.run import ReplayRun
from agentloop.tools.context import Context
from agentloop.tools.threads import run_blocking

Session = str | os.PathLike[str]
_MOST_CHANGES = 10


class ReplayOptions(TypedDict, total=False):
    live: bool | Collection[str]
    deps: Any
    masks: Masks
    ignore: Ignore


@dataclass(frozen=True, slots=True)
class Replayed:
    """What a replay checked, and found the same."""

    runs: int
    steps: int
    calls: int
    live_calls: int
    output: Any
    """The last answer, as today's `output` type reads it. `None` if there was none."""


def replay(agent: Agent[Any], session: Session, **options: Unpack[ReplayOptions]) -> Replayed:
    """Check that today's agent does what a session recorded, or raise `MismatchError`.

    Replies and results come from the session: no model is asked, and no tool or middleware runs.

    Args:
        session: An exported `.jsonl` file, or a name in the agent's store.
        live: `True` runs the read-only tools for real, and reports results that changed. A list
            of names runs just those tools, even if they write.
        deps: For the agent's instructions, its approval and key functions, and live tools.
        masks: Regular expressions for text that changes from run to run, such as dates.
        ignore: What may differ, of "instructions", "tools", "settings" and "model".
    """
    return run_blocking(replay_async(agent, session, **options))


async def replay_async(
    agent: Agent[Any], session: Session, **options: Unpack[ReplayOptions]
) -> Replayed:
    """`replay`, for a store or live tools that belong to the running event loop."""
    return (await replay_entries(agent, *await read_entries(agent, session), **options))[0]


async def replay_entries(
    agent: Agent[Any],
    name: str,
    entries: Sequence[Entry],
    *,
    live: bool | Collection[str] = False,
    deps: Any = None,
    masks: Masks = (),
    ignore: Ignore = (),
) -> tuple[Replayed, dict[int, events.Configured]]:
    """What was checked, and today's set-up by the `id` of the entry that recorded it."""
    ignored, mask = ignored_fields(ignore), Mask(masks)
    live = [live] if isinstance(live, str) else live
    called = {entry.call.name for entry in entries if isinstance(entry, events.ToolStarted)}
    if not isinstance(live, bool) and (unknown := set(live) - called):
        raise ConfigError(
            f"{', '.join(sorted(unknown))} cannot be run live: the session ran only "
            f"{printable(', '.join(sorted(called)), 500) or 'the model'}."
        )
    setups: dict[int, events.Configured] = {}
    changed_results: list[str] = []
    live_calls = 0
    for number, part, log in _parts(name, entries):
        record = RecordedPart(number, part, mask, ignored)
        run = ReplayRun(record, Context(deps, name), live)
        await run.check(agent.spec, log)
        live_calls += len(record.live)
        setups |= record.setups
        changed_results += filter(None, map(record.live.get, record.calls))
        if record.difference:
            break
    if more := len(changed_results[_MOST_CHANGES:]):
        changed_results[_MOST_CHANGES:] = [f"{more} more results changed."]
    if changed_results or record.difference:
        heading = f"The agent differs from the session {printable(name)} (- recorded, + now)."
        message = "\n".join([heading, *changed_results, record.difference])
        raise MismatchError(message.rstrip()) from run.cause
    steps = sum(isinstance(entry, events.Replied) for entry in entries)
    calls = sum(isinstance(entry, events.ToolFinished) for entry in entries)
    return Replayed(number, steps, calls, live_calls, run.output), setups


def _parts(name: str, entries: Sequence[Entry]) -> Iterator[tuple[int, transcript.RunPart, Log]]:
    """Each start or resume, with the number of its run and the log as it was then.

    Each is played from the true history, so no interruption has to be staged.
    """
    positions = {id(entry): position for position, entry in enumerate(entries)}
    snapshot, first = None, 0
    for number, run in enumerate(transcript.read(entries), 1):
        start = positions[id(run.parts[0].start)]
        if not (state := replayed(entries[first:start], name, snapshot).state).calls:
            snapshot, first = state.snapshot(start), start
        for part in run.parts:
            begun = positions[id(part.start)] + 1
            while begun < len(entries) and isinstance(entries[begun], events.Decided):
                begun += 1
            yield number, part, replayed(entries[first:begun], name, snapshot)


async def read_entries(agent: Agent[Any], session: Session) -> tuple[str, Sequence[Entry]]:
    """A session's name and its entries, which are whole and hold at least one run."""
    entries: Sequence[Entry]
    if not isinstance(session, str | os.PathLike):
        raise ConfigError(f"A session is a name or a .jsonl file, not a {type(session).__name__}.")
    if not isinstance(session, str) or session.lower().endswith(".jsonl"):
        name, entries = Path(session).stem, entries_from_file(session)
    elif agent.spec.store is None:
        raise ConfigError(
            f"The agent has no store to find the session {session!r} in. Give it one, or pass an "
            "exported .jsonl file."
        )
    else:
        name, entries = session, (await read_log(agent.spec.store, session)).entries
    if not entries:
        raise NoSessionError(f"There is no session {name!r} in the agent's store.")
    first = next((entry for entry in entries if not isinstance(entry, events.Forked)), None)
    if first is None:
        raise ConfigError(f"The session {name!r} is a fork that has no run to replay yet.")
    if not events.begins_run(first):
        raise FormatError(f"The session {name!r} is damaged: its beginning is missing.")
    replayed(entries, name)  # it raises if an entry is missing
    return name, entries
