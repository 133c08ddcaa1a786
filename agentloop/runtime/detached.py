"""Starts a run that outlives its caller, and sends to or cancels one from any process.

Mail is addressed to one start or resume, so none reaches a later run. It is only a means of
transport: a message counts as sent once it is in the log, so no crash or ending can lose it.
"""

import asyncio
import os
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any, cast

from agentloop.data.errors import (
    ConfigError,
    NoRunError,
    RunCancelledError,
    SessionBusyError,
    StoreError,
)
from agentloop.data.events import Received
from agentloop.data.messages import UserMessage
from agentloop.runtime.live import CANCEL, POLL_SECONDS, Live
from agentloop.runtime.run import Run
from agentloop.runtime.tail import Tail
from agentloop.stores import Mailbox, Store
from agentloop.stores.sessions import guarded, open_log, read_entries, supports
from agentloop.tools.attempts import logger
from agentloop.tools.locks import holding

_tasks: set[asyncio.Task[Any]] = set()  # an event loop keeps only weak references to its tasks


async def start(run: Run) -> str:
    run.spec.require_store()
    live = run.live = Live()
    news = asyncio.Event()

    async def execute() -> None:
        holding.set(None)  # it may outlive the tool that started it, so it borrows none of its keys
        await run.execute(lambda event: None)

    def ended(task: asyncio.Task[None]) -> None:
        _tasks.discard(task)
        news.set()
        error = None if task.cancelled() else task.exception()
        if live.is_stored and task.cancelled():
            logger.warning(
                "The run of the session %r was cancelled, as the event loop that started it has "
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
    """It arrives once for each `id`. From `unread` on, another attempt may have logged it."""
    entry, label = Received(message, id or os.urandom(8).hex()), _new_label()

    def is_sent(event: object) -> bool:
        return isinstance(event, Received) and event.id == entry.id

    while True:
        async with Tail(store, session) as tail:
            length = tail.info.length
            if unread is not None and any(
                map(is_sent, await read_entries(store, session, unread, length))
            ):
                return None
            unread = length
            if tail.info.status == "running":
                tail.position, nonce = length, tail.start.nonce
                async with _mailed(tail, label, entry.to_json()):
                    while (event := await tail.next()) and tail.start.nonce == nonce:
                        if is_sent(event):
                            return None
                        if tail.ends_run(event):
                            break
                continue
        if tail.info.status not in ("paused", "crashed"):
            break
        with suppress(SessionBusyError):
            async with store.lock(session):  # a worker that was only frozen can now log no more
                log = await open_log(store, session)
                if any(map(is_sent, log.entries)):
                    return None
                if log.state.status != "paused":
                    break
                log.add(entry)
                return await log.save()
        await asyncio.sleep(POLL_SECONDS)
    raise NoRunError(
        f"The session {session!r} has no live or paused run, so the message was not sent. "
        "Start a new run with it."
    )


async def cancel(store: Store, session: str) -> None:
    async with Tail(store, session) as tail:
        if tail.info.status == "running":
            tail.position, nonce = tail.info.length, tail.start.nonce
            async with _mailed(tail, _new_label(), CANCEL):
                while (event := await tail.next()) and tail.start.nonce == nonce:
                    if tail.ends_run(event):
                        await tail.until_free()
                        return


def _new_label() -> str:
    """Puts mail in order, and lets a run know what it has already taken."""
    return f"{time.time_ns()}:{os.urandom(4).hex()}"


@asynccontextmanager
async def _mailed(tail: Tail, label: str, text: str) -> AsyncIterator[None]:
    """Offer `text` to the session's live run, for as long as the block lasts."""
    name = f"{tail.start.nonce}:{label}"
    if tail.live:
        tail.live.deliver(name, text)
        yield
        return
    if not supports(tail.store, "read_mail"):
        raise ConfigError(
            f"The session {tail.session!r} is running in another process, and a "
            f"{type(tail.store).__name__} cannot reach it: it has no `post` and `read_mail`."
        )
    mailbox = cast(Mailbox, tail.store)
    try:
        await guarded(mailbox.post(tail.session, name, text), tail.session)
        yield
    finally:
        with suppress(StoreError):
            await guarded(mailbox.post(tail.session, name, None), tail.session)
