import asyncio
import json
from contextlib import asynccontextmanager, suppress

import pytest

from agentloop import Agent, MemoryStore, SessionBusyError, SqliteStore, StoreError
from agentloop.testing import ScriptedModel, check_store


class FiveMethods:
    """A store with none of the optional methods."""

    def __init__(self):
        inner = MemoryStore()
        for name in ("lock", "read", "write", "sessions", "delete"):
            setattr(self, name, getattr(inner, name))


async def test_our_stores_conform_and_keep_their_other_sessions(tmp_path):
    files = SqliteStore(tmp_path / "s.db"), SqliteStore(tmp_path / "s.db")
    for stores in ([MemoryStore()], [FiveMethods()], files):
        await stores[0].write("mine", 0, ["1"], False)
        await check_store(*stores)
        assert await stores[0].sessions() == ["mine"]


async def test_a_store_with_five_methods_continues_a_session():
    agent = Agent(ScriptedModel(lambda request: str(request.turns)), store=FiveMethods())
    assert [(await agent.run("hi", session="s")).output for _ in range(3)] == ["0", "1", "2"]


BROKEN = []


def breaks(rule):
    """Registers a method that, put in place of MemoryStore's, breaks this rule."""

    def register(method):
        name = method.__name__.split("_that_")[0]
        wrapped = asynccontextmanager(method) if name == "lock" else method
        broken = type("Broken", (MemoryStore,), {name: wrapped})
        BROKEN.append(pytest.param(broken, rule, id=method.__name__))

    return register


@breaks("other lines at a taken position")
async def write_that_overwrites(self, session, start, lines, durable):
    self._sessions.setdefault(session, [])[start : start + len(lines)] = lines


@breaks("other lines at a taken position")
async def write_that_ignores_conflicts(self, session, start, lines, durable):
    with suppress(StoreError):
        await MemoryStore.write(self, session, start, lines, durable)


@breaks("other lines at a taken position")
async def write_that_is_not_atomic(self, session, start, lines, durable):
    for position, line in reversed(list(enumerate(lines, start))):
        if position == len(self._sessions.get(session, ())) > start:
            self._sessions[session].append(line)
    await MemoryStore.write(self, session, start, lines, durable)


@breaks("lines may be written again")
async def write_that_refuses_a_repeat(self, session, start, lines, durable):
    if start != len(await self.read(session)):
        raise StoreError("taken")
    await MemoryStore.write(self, session, start, lines, durable)


@breaks("a gap is refused")
async def write_that_closes_gaps(self, session, start, lines, durable):
    await MemoryStore.write(self, session, min(start, len(await self.read(session))), lines, False)


@breaks("one of two racing writes")
async def write_that_checks_before_its_transaction(self, session, start, lines, durable):
    copy = MemoryStore()
    await copy.write(session, 0, await self.read(session), durable)
    await copy.write(session, start, lines, durable)
    await asyncio.sleep(0)
    self._sessions[session] = await copy.read(session)


@breaks("lines come back unchanged")
async def read_that_reformats_json(self, session):
    return [json.dumps(json.loads(line)) for line in await MemoryStore.read(self, session)]


@breaks("lines come back unchanged")
async def read_that_truncates(self, session):
    return [line[:65_535] for line in await MemoryStore.read(self, session)]


@breaks("lines come back unchanged")
async def read_that_sorts_positions_as_text(self, session):
    lines = await MemoryStore.read(self, session)
    return [lines[position] for position in sorted(range(len(lines)), key=str)]


@breaks("sessions are listed and kept apart")
async def read_that_ignores_case(self, session):
    return await MemoryStore.read(self, session.lower())


@breaks("sessions are listed and kept apart")
async def delete_that_takes_a_prefix(self, session):
    for name in await self.sessions():
        if name.startswith(session):
            await MemoryStore.delete(self, name)


@breaks("a locked session is busy")
async def lock_that_locks_nothing(self, session):
    yield


@breaks("a locked session is busy")
async def lock_that_locks_every_session(self, session):
    async with MemoryStore.lock(self, ""):
        yield


@breaks("a failed or cancelled run frees its lock")
async def lock_that_outlives_an_error(self, session):
    if session in self._holders:
        raise SessionBusyError("busy")
    self._holders[session] = True
    yield
    del self._holders[session]


@breaks("a locked session is busy")
async def delete_that_ignores_the_lock(self, session):
    self._sessions.pop(session, None)


@breaks("a deleted session is gone")
async def delete_that_keeps_the_name(self, session):
    await MemoryStore.delete(self, session)
    self._sessions[session] = []


@breaks("no snapshot outlives its lines")
async def delete_that_keeps_the_snapshot(self, session):
    async with self.lock(session):
        self._sessions.pop(session, None)


@breaks("a range is a slice")
async def read_range_that_takes_zero_for_none(self, session, start, stop):
    return (await self.read(session))[start : stop or None]


@breaks("the latest snapshot is kept")
async def write_snapshot_that_goes_back(self, session, position, text):
    self._snapshots[session] = position, text


@breaks("a status follows the last entry and the lock")
async def describe_that_ignores_the_lock(self, sessions):
    found = await MemoryStore.describe(self, sessions)
    return [each._replace(status=each.status.replace("crashed", "running")) for each in found]


@breaks("sessions are listed a page at a time")
async def list_sessions_that_filters_a_page(self, prefix="", status=None, after="", limit=100):
    page = await MemoryStore.list_sessions(self, prefix, None, after, limit)
    return [each for each in page if status in (None, each.status)]


@breaks("mail stays until it is removed")
async def read_mail_that_takes_it(self, sessions):
    mail, self._mail = await MemoryStore.read_mail(self, sessions), {}
    return mail


async def test_keys_that_hold_in_one_process_only_are_caught(tmp_path):
    first, second = SqliteStore(tmp_path / "s.db"), SqliteStore(tmp_path / "s.db")
    elsewhere = SqliteStore(tmp_path / "other.db")
    for name in ("claim", "standing", "abandon", "release"):
        setattr(second, name, getattr(elsewhere, name))
    with pytest.raises(AssertionError, match="- claims wait"):
        await check_store(first, second)


@pytest.mark.parametrize(("broken", "rule"), BROKEN)
async def test_a_broken_store_fails_with_the_rule_that_it_breaks(broken, rule):
    with pytest.raises(AssertionError, match=f"- {rule}"):
        await check_store(broken())


async def test_a_lock_that_holds_in_one_process_only_is_caught():
    first, second = MemoryStore(), MemoryStore()
    second._sessions, second._snapshots = first._sessions, first._snapshots
    with pytest.raises(AssertionError, match="- a locked session is busy"):
        await check_store(first, second)
