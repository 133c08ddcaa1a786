"""A conformance suite for stores: the rules that a run's guarantees rest on."""

import asyncio
import uuid
from collections.abc import Awaitable, Callable
from contextlib import suppress

from agentloop.data.errors import SessionBusyError, StoreError
from agentloop.data.events import Received, RunEnded
from agentloop.data.messages import UserMessage
from agentloop.stores import Listing, Mailbox, SharedKeys, Snapshots, Store

# Text that a database may trim, fold or reformat, a repeat, and more than 64 KB.
_LINES = ['{"b": 1.0,  "a":"\\u0000"}', '"订单 🚢 é \u2028 \' %s"', "1", "1", f'"{"x" * 300_000}"']
_NAMES = ["a", "A", "a ", "á", "a/b", "a%", "a_", "../订单 '1"]
_TIMEOUT_SECONDS = 30


async def check_store(store: Store, other: Store | None = None) -> None:
    """Raise an `AssertionError` that names each rule that `store` breaks.

    `other` is a second store on the same data, as another process would have. Only sessions whose
    names begin with "check-" and a random id are touched, and they are deleted afterwards.
    """
    rules = [rule for method, each in _RULES.items() if hasattr(store, method) for rule in each]
    failures = []
    for rule in rules:
        session = f"check-{uuid.uuid4().hex}"
        try:
            async with asyncio.timeout(_TIMEOUT_SECONDS):
                await rule(store, store if other is None else other, session)
        except Exception as error:
            found = error if isinstance(error, AssertionError) else repr(error)
            failures.append(f"- {rule.__name__.strip('_').replace('_', ' ')}: {found}")
        with suppress(Exception):  # a rule reports a broken `delete`
            async with asyncio.timeout(_TIMEOUT_SECONDS):
                for name in await store.sessions():
                    if name.startswith(session):
                        await store.delete(name)
    if failures:
        raise AssertionError("\n".join([f"{type(store).__name__} breaks these rules:", *failures]))


def _expect(found: object, expected: object) -> None:
    if found != expected:
        raise AssertionError(f"expected {expected!r:.200}, found {found!r:.200}")


async def _raises(kind: type[Exception], operation: Awaitable[object]) -> None:
    with suppress(kind):
        await operation
        raise AssertionError(f"{kind.__name__} was not raised")


async def _write(store: Store, session: str, start: int, *lines: str) -> None:
    async with store.lock(session):
        await store.write(session, start, lines, False)


async def _lines_come_back_unchanged_and_in_order(store: Store, other: Store, session: str) -> None:
    _expect(await other.read(session), [])
    lines = [*_LINES, *map(str, range(12))]
    async with store.lock(session):
        await store.write(session, 0, lines[:2], False)
        await store.write(session, 2, lines[2:], True)
        (await store.read(session)).clear()  # the list is the caller's own
        _expect(await other.read(session), lines)


async def _sessions_are_listed_and_kept_apart(store: Store, other: Store, session: str) -> None:
    names = [session + name for name in _NAMES]
    for number, name in enumerate(names):
        await _write(store, name, 0, str(number), "0")
    await store.delete(names.pop(0))
    _expect(sorted(name for name in await other.sessions() if session in name), sorted(names))
    for number, name in enumerate(names, 1):
        _expect(await other.read(name), [str(number), "0"])


async def _lines_may_be_written_again(store: Store, other: Store, session: str) -> None:
    for start, lines in [(0, "12"), (0, "12"), (1, "23"), (0, "1")]:
        await _write(store, session, start, *lines)
    _expect(await other.read(session), ["1", "2", "3"])


async def _other_lines_at_a_taken_position_are_refused(
    store: Store, other: Store, session: str
) -> None:
    await _write(store, session, 0, "1", "2")
    for start, lines in [(1, "9"), (0, "19"), (1, "93"), (0, "923")]:
        await _raises(StoreError, _write(other, session, start, *lines))
        _expect(await store.read(session), ["1", "2"])


async def _one_of_two_racing_writes_wins(store: Store, other: Store, session: str) -> None:
    async with store.lock(session):  # `other` stands for a writer that has lost the lock
        ends = await asyncio.gather(
            store.write(session, 0, ["1", "1"], False),
            other.write(session, 0, ["2", "2"], False),
            return_exceptions=True,
        )
    _expect(sorted(isinstance(end, StoreError) for end in ends), [False, True])
    _expect(await store.read(session), ["2", "2"] if ends[0] else ["1", "1"])


async def _a_gap_is_refused(store: Store, other: Store, session: str) -> None:
    await _raises(StoreError, _write(store, session, 1, "2"))
    await _write(store, session, 0, "1")
    await _raises(StoreError, _write(other, session, 2, "3"))
    _expect(await store.read(session), ["1"])


async def _a_locked_session_is_busy(store: Store, other: Store, session: str) -> None:
    await _write(store, session, 0, "1")
    async with store.lock(session):
        for rival in (store, other, store):  # a refusal must not free the lock
            await _raises(SessionBusyError, _write(rival, session, 1, "2"))
            await _raises(SessionBusyError, rival.delete(session))
        await _write(other, f"{session}-free", 0, "1")
    _expect(await other.read(session), ["1"])


async def _a_failed_or_cancelled_run_frees_its_lock(
    store: Store, other: Store, session: str
) -> None:
    for error in (LookupError, asyncio.CancelledError):
        with suppress(error):
            async with store.lock(session):
                raise error
            raise AssertionError(f"the lock swallowed a {error.__name__}")
        await _write(other, session, 0, "1")


async def _a_deleted_session_is_gone(store: Store, other: Store, session: str) -> None:
    await store.delete(session)
    await _write(store, session, 0, "1", "2")
    await other.delete(session)
    _expect((await store.read(session), session in await store.sessions()), ([], False))
    await _write(store, session, 0, "3")
    _expect(await other.read(session), ["3"])


async def _a_range_is_a_slice(store: Store, other: Store, session: str) -> None:
    assert isinstance(other, Snapshots), "a method of Snapshots is missing"
    _expect(await other.read_range(session, 0, None), [])
    await _write(store, session, 0, *_LINES)
    for start, stop in [(0, None), (1, 3), (2, None), (0, 0), (3, 1), (4, 99), (99, None)]:
        _expect(await other.read_range(session, start, stop), _LINES[start:stop])


async def _the_latest_snapshot_is_kept(store: Store, other: Store, session: str) -> None:
    assert isinstance(store, Snapshots) and isinstance(other, Snapshots)
    await _write(store, session, 0, *_LINES)
    async with store.lock(session):
        for position, text, kept in [(1, 0, (1, 0)), (3, 4, (3, 4)), (2, 2, (3, 4))]:
            await store.write_snapshot(session, position, _LINES[text])
            _expect(await other.read_snapshot(session), (kept[0], _LINES[kept[1]]))
    _expect(await other.read_snapshot(f"{session}-none"), None)
    _expect(await other.read(session), _LINES)


async def _no_snapshot_outlives_its_lines(store: Store, other: Store, session: str) -> None:
    assert isinstance(store, Snapshots)
    async with store.lock(session):
        await store.write(session, 0, ["1"], False)
        await store.write_snapshot(session, 1, "1")
    await other.delete(session)
    await _raises(StoreError, store.write_snapshot(session, 1, "1"))
    _expect(await store.read_snapshot(session), None)


async def _a_status_follows_the_last_entry_and_the_lock(
    store: Store, other: Store, session: str
) -> None:
    assert isinstance(other, Listing), "a method of Listing is missing"
    steps = [
        ("1", "running"),
        (RunEnded("paused").to_json(), "paused"),
        (Received(UserMessage(())).to_json(), "paused"),
        (RunEnded("done", parent=("call",)).to_json(), "running"),
    ]
    async with store.lock(session):
        for position, (line, status) in enumerate(steps):
            await store.write(session, position, [line], False)
            await store.write(session, 0, ["1"], False)
            _expect(
                await other.describe([session, f"{session}-"]),
                [(session, status, position + 1, True)],
            )
        _expect(await other.list_sessions(session, "crashed"), [])
    _expect(await other.list_sessions(session, "crashed"), [(session, "crashed", 4, False)])
    await store.delete(session)
    _expect(await other.list_sessions(session), [])


async def _sessions_are_listed_a_page_at_a_time(store: Store, other: Store, session: str) -> None:
    assert isinstance(other, Listing)
    names = sorted(session + name for name in _NAMES)
    for number, name in enumerate(names):
        await _write(store, name, 0, RunEnded("paused" if number % 2 else "done").to_json())
    for page, expected in [
        (await other.list_sessions(session, limit=3), names[:3]),
        (await other.list_sessions(session, after=names[2]), names[3:]),
        (await other.list_sessions(session, "paused", names[1], 2), [names[3], names[5]]),
        (await other.list_sessions(f"{session}a_"), [f"{session}a_"]),
    ]:
        _expect([each.name for each in page], expected)


async def _mail_stays_until_it_is_removed(store: Store, other: Store, session: str) -> None:
    assert isinstance(store, Mailbox) and isinstance(other, Mailbox), "a method is missing"
    await _write(store, session, 0, "1")
    for name, text in [("b", _LINES[1]), ("a", "1"), ("c", "2"), ("c", None)]:
        await store.post(session, name, text)
    for _ in range(2):
        _expect(await other.read_mail([f"{session}-", session]), [("a", "1"), ("b", _LINES[1])])
    _expect(await other.read_mail([f"{session}-"]), [])
    await store.delete(session)
    _expect(await other.read_mail([session]), [])


async def _claims_wait_for_earlier_ones_that_conflict(
    store: Store, other: Store, session: str
) -> None:
    assert isinstance(store, SharedKeys) and isinstance(other, SharedKeys), "a method is missing"
    claims = [  # each one's store, keys, whether it writes, and how it stands
        (store, ["a/b"], False, "granted"),
        (other, ["a"], False, "granted"),
        (other, ["a/b/c", "z"], True, "waiting"),
        (store, ["z"], False, "waiting"),
        (store, ["ab", "y/1"], True, "granted"),
        (other, ["y/2"], True, "granted"),
        (other, ["y"], False, "waiting"),
    ]
    try:
        for number, (owner, keys, write, standing) in enumerate(claims):
            await owner.claim(f"{session}-{number}", [f"{session}/{key}" for key in keys], write)
            _expect(await owner.standing(f"{session}-{number}"), standing)
        await store.abandon(f"{session}-4")
        _expect(await other.standing(f"{session}-6"), "blocked")
        other.release(f"{session}-2")
        while await store.standing(f"{session}-3") != "granted":
            await asyncio.sleep(0.01)
        _expect(await other.standing(f"{session}-2"), "lost")
    finally:
        for number, (owner, *_) in enumerate(claims):
            owner.release(f"{session}-{number}")


_Rule = Callable[[Store, Store, str], Awaitable[None]]
_RULES: dict[str, list[_Rule]] = {  # by the method that shows a store to have them
    "write": [
        _lines_come_back_unchanged_and_in_order,
        _sessions_are_listed_and_kept_apart,
        _lines_may_be_written_again,
        _other_lines_at_a_taken_position_are_refused,
        _one_of_two_racing_writes_wins,
        _a_gap_is_refused,
        _a_locked_session_is_busy,
        _a_failed_or_cancelled_run_frees_its_lock,
        _a_deleted_session_is_gone,
    ],
    "write_snapshot": [
        _a_range_is_a_slice,
        _the_latest_snapshot_is_kept,
        _no_snapshot_outlives_its_lines,
    ],
    "list_sessions": [
        _a_status_follows_the_last_entry_and_the_lock,
        _sessions_are_listed_a_page_at_a_time,
    ],
    "post": [_mail_stays_until_it_is_removed],
    "claim": [_claims_wait_for_earlier_ones_that_conflict],
}
