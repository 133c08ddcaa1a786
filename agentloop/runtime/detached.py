"""Starts a run that outlives its caller, and sends to or cancels one from any process.

Mail is addressed to one start or resume, so none reaches a later run. It is only a means of
transport: a message counts as sent once it is in the log, so no crash or ending can lose it.
"""

import asyncio
import os
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, cast

from agentloop.data.errors import ConfigError, RunCancelledError, SessionBusyError, StoreError
from agentloop.data.events import Event, Received, RunEnded
from agentloop.data.messages import UserMessage
from agentloop.runtime.decisions import pending
from agentloop.runtime.live import CANCEL, POLL_SECONDS, Live
from agentloop.runtime.run import Run
from agentloop.runtime.sessions import close_run
from agentloop.runtime.tail import Tail
from agentloop.stores import Mailbox, Store
from agentloop.stores.protocol import no_run
from agentloop.stores.sessions import guarded, open_log, read_entries, supports
from agentloop.tools.attempts import logger
from agentloop.tools.locks import holding

_tasks: set[asyncio.Task[Any]] = set()  # an event loop keeps only weak references to its tasks


async def start(run: Run) -> str:
    run.spec.require_store()
    live = run.live = Live()
    news = asyncio.Event()

    def listen(event: Event) -> None:
        # Only an event loop that is shutting down cancels this task. With no end stored, the
        # session is "crashed", and so another worker takes it over.
        is_end = isinstance(event, RunEnded) and event.status == "cancelled"
        if is_end and task.cancelling() and not live.is_cancelled:
            run.log.journal = None

    async def execute() -> None:
        holding.set(None)  # it may outlive the tool that started it, so it borrows none of its keys
        await run.execute(listen)

    def ended(task: asyncio.Task[None]) -> None:
        _tasks.discard(task)
        news.set()
        error = None if task.cancelled() else task.exception()
        if live.is_stored and task.cancelled():
            logger.warning(
                "The run of the session %r has stopped, as the event loop that started it has "
                "ended. Resume the session, and call `start` on a loop that lasts.",
                run.session,
            )
        elif error and live.is_stored and not isinstance(error, RunCancelledError):
            logger.error("The run of the session %r failed", run.session, exc_info=error)

    _tasks.add(task := asyncio.create_task(execute()))
    task.add_done_callback(ended)
    live.followers.add(news.set)
    await news.wait()
    live.followers.discard(news.set)
    if not live.is_stored:
        await task
    return cast(str, run.session)


async def send(
    store: Store, session: str, message: UserMessage, id: str = "", unread: int | None = None
) -> None:
    """Log a message, once for each `id`. An earlier copy is looked for from `unread` on."""
    entry, label = Received(message, id or os.urandom(8).hex()), _new_label()

    def is_sent(event: Event) -> bool:
        return isinstance(event, Received) and event.id == entry.id

    while True:
        async with Tail(store, session) as tail:
            since = [] if unread is None else await read_entries(store, session, unread, None)
            if any(map(is_sent, since)):
                return None
            unread = tail.info.length
            if tail.info.status == "running":
                if await _offer(tail, label, entry.to_json(), is_sent):
                    return None
                continue
        if tail.info.status not in ("paused", "crashed"):
            break
        with suppress(SessionBusyError):
            async with store.lock(session):  # a worker that was only frozen can now log no more
                log = await open_log(store, session)
                if any(map(is_sent, log.entries)):
                    return None
                if log.state.status != "paused" and not pending(log):  # it may have died pausing
                    break
                log.add(entry)
                return await log.save()
        await asyncio.sleep(POLL_SECONDS)
    raise no_run(session)


async def cancel(store: Store, session: str) -> None:
    """A run whose process has died is ended too, or whatever resumes crashed runs would go on."""
    run_id = ""
    while True:
        async with Tail(store, session) as tail:
            run_id = run_id or tail.start.run_id
            if tail.start.run_id != run_id or tail.info.status not in ("running", "crashed"):
                return None
            if tail.info.status == "running":
                if await _offer(tail, _new_label(), CANCEL, tail.ends_run):
                    return await tail.until_free()
                continue
        with suppress(SessionBusyError):
            async with store.lock(session):
                if (log := await open_log(store, session)).position == tail.info.length:
                    close_run(log)
                    return await log.save()
        await asyncio.sleep(POLL_SECONDS)


def _new_label() -> str:
    """Puts mail in order, and lets a run know what it has already taken."""
    return f"{time.time_ns()}:{os.urandom(4).hex()}"


async def _offer(tail: Tail, label: str, text: str, is_receipt: Callable[[Event], bool]) -> bool:
    """Mail `text` to the live run. Gives whether a receipt was logged before the run stopped."""
    tail.position, nonce = tail.info.length, tail.start.nonce
    name, mailbox = f"{nonce}:{label}", None if tail.live else cast(Mailbox, tail.store)
    if mailbox is not None and not supports(tail.store, "read_mail"):
        raise ConfigError(
            f"The session {tail.session!r} is running in another process, and a "
            f"{type(tail.store).__name__} cannot reach it: it has no `post` and `read_mail`."
        )
    try:
        if mailbox is not None:
            await guarded(mailbox.post(tail.session, name, text), tail.session)
        elif tail.live:
            tail.live.deliver(name, text)
        while (event := await tail.next()) and tail.start.nonce == nonce:
            if is_receipt(event) or tail.ends_run(event):
                return is_receipt(event)
        return False
    finally:
        if mailbox is not None:
            with suppress(StoreError):
                await guarded(mailbox.post(tail.session, name, None), tail.session)
