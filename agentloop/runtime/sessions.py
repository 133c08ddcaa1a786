"""Reads and copies a stored session, without running it."""

from dataclasses import dataclass, field

from agentloop.core.answers import observe
from agentloop.core.log import Log
from agentloop.core.state import Status
from agentloop.data.errors import ConfigError
from agentloop.data.events import Forked, RunEnded, Snapshot, begins_run
from agentloop.data.messages import Message, UserMessage
from agentloop.data.usage import Usage
from agentloop.runtime.inputs import check_name
from agentloop.runtime.result import PendingCall, pending_calls
from agentloop.stores import Store
from agentloop.stores.protocol import missing, name_taken
from agentloop.stores.sessions import StoreJournal, open_log, read_log


@dataclass(frozen=True, slots=True)
class Session:
    """A session as it stood when it was read."""

    messages: list[Message] = field(repr=False)
    """The conversation so far. A call that is pending or running has no result in it yet."""
    status: Status
    """Of its latest run. One whose process died is still "running", until it is resumed."""
    pending: list[PendingCall]
    usage: Usage
    """What its latest run has spent."""
    agent: str
    """The name of the agent that has the conversation."""

    @classmethod
    def of(cls, log: Log, called: str) -> "Session":
        state = log.state
        results = [known.result for known in state.calls.values() if known.finished]
        return cls(
            [*state.messages, *results, *state.inbox],
            state.status,
            pending_calls(log),
            Usage.total(state.usages),
            state.handoff or state.configured.name or called,
        )


def existing(log: Log, session: str) -> Log:
    if not log.position:
        raise missing(session)
    return log


async def read(store: Store, session: str, called: str) -> Session:
    return Session.of(existing(await open_log(store, check_name(session)), session), called)


def close_run(log: Log) -> None:
    """End a run that is paused or has lost its process, as if it had been cancelled."""
    observe(log)
    if log.state.status in ("running", "paused"):
        log.add(RunEnded("cancelled"))


def forked(
    source: Log,
    session: str,
    before_run: int | None,
    snapshot: Snapshot | None = None,
    earlier_runs: int = 0,
) -> Log:
    """A copy of a log as it was before a run, with nothing left open in it.

    The log is whole, or begins at a `snapshot` that stands for `earlier_runs`.
    """
    entries = source.entries
    seeded: tuple[Message, ...] = ()
    starts = [(position, entry) for position, entry in enumerate(entries) if begins_run(entry)]
    if before_run is not None:
        runs = earlier_runs + len(starts)
        if type(before_run) is not int or not earlier_runs < before_run <= runs + 1:
            raise ConfigError(
                f"The session {session!r} has {runs} runs, counted from 1, so it cannot be "
                f"forked before run {before_run!r}."
            )
        if before_run <= runs:
            position, start = starts[before_run - earlier_runs - 1]
            entries, seeded = entries[:position], start.messages  # its `history=`, and its prompt
            seeded = seeded[:-1] if isinstance(seeded[-1], UserMessage) else seeded
    log = Log(entries, snapshot)
    close_run(log)
    log.add(Forked(session, seeded))
    return log


async def fork(store: Store, session: str, new_name: str, before_run: int | None) -> None:
    source = existing(await read_log(store, check_name(session)), session)
    log = forked(source, session, before_run)
    async with store.lock(check_name(new_name)):
        if (await open_log(store, new_name)).position:
            raise name_taken(new_name)
        await StoreJournal(store, new_name, 0, 0).save(log.entries)
