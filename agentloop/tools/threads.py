"""Runs sync tools on daemon threads, and async runs for sync callers.

The standard executor will not do: it caps its threads by the cores, and joins them at exit.
"""

import asyncio
import atexit
import contextlib
import contextvars
import os
import queue
import sys
import threading
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

T = TypeVar("T")

_IDLE_SECONDS = 10.0
_CLEANUP_SECONDS = 5.0
_lock = threading.Lock()
_idle: list[queue.SimpleQueue[Callable[[], Callable[[], None]]]] = []
_loops: list[asyncio.AbstractEventLoop] = []
_depth = contextvars.ContextVar("agentloop_sync_depth", default=0)


def in_thread(function: Callable[[], T], ended: Callable[[], None]) -> asyncio.Future[Any]:
    """Call `function` on a thread. The future gives `(value, error)`.

    `ended` is called when the function really ends, even if nobody waits for it any more.
    """
    loop = asyncio.get_running_loop()
    future: asyncio.Future[Any] = loop.create_future()
    context = contextvars.copy_context()

    def job() -> Callable[[], None]:
        outcome: tuple[Any, BaseException | None]
        try:
            outcome = context.run(function), None
        except BaseException as error:
            outcome = None, error
        ended()

        def report() -> None:
            with contextlib.suppress(RuntimeError):  # the loop has closed
                loop.call_soon_threadsafe(settle, future, outcome)

        return report

    with _lock:
        inbox = _idle.pop() if _idle else None
    if inbox is None:
        inbox = queue.SimpleQueue()
        thread = threading.Thread(target=_work, args=(inbox,), name="agentloop-tool", daemon=True)
        try:
            thread.start()
        except RuntimeError:  # the system has no more threads
            ended()
            raise
    inbox.put(job)
    return future


def settle(future: asyncio.Future[Any], value: object = None) -> None:
    """Give a future its result, unless it has one or was cancelled."""
    if not future.done():
        future.set_result(value)


def _work(inbox: queue.SimpleQueue[Callable[[], Callable[[], None]]]) -> None:
    while True:
        try:
            report = inbox.get(timeout=_IDLE_SECONDS)()
        except queue.Empty:
            with _lock:
                if inbox in _idle:
                    _idle.remove(inbox)
                    return
            continue
        with _lock:  # before the report, so that the call which it lets start reuses this thread
            _idle.append(inbox)
        report()
        del report


def run_blocking(
    work: Coroutine[Any, Any, T],
    wait_for_end: Callable[[threading.Event], object] = lambda ended: ended.wait(_CLEANUP_SECONDS),
) -> T:
    """Run `work` on a long-lived event loop, which keeps connections open between runs.

    Ctrl-C cancels the work, and waits for it to close its history, before it is raised.
    `wait_for_end` does that waiting, on an event that is set when the work has ended.
    """
    context = contextvars.copy_context()
    # A tool that calls `run_sync` may be blocking its loop, so each depth has its own.
    depth = _depth.get()
    context.run(_depth.set, depth + 1)
    loop = _loop_at(depth)
    tasks: list[asyncio.Task[T]] = []
    finished = threading.Event()

    def start() -> None:
        tasks.append(loop.create_task(work, context=context))
        tasks[0].add_done_callback(lambda _: finished.set())

    try:
        loop.call_soon_threadsafe(start)
        while not finished.wait(0.2):  # Windows delivers Ctrl-C only between waits
            pass
    except BaseException:
        loop.call_soon_threadsafe(lambda: [task.cancel() for task in tasks])
        wait_for_end(finished)
        raise
    return tasks[0].result()


def _loop_at(depth: int) -> asyncio.AbstractEventLoop:
    # gevent's threads are greenlets on one real thread, where only one event loop can run.
    gevent = sys.modules.get("gevent.monkey")
    taken = gevent and gevent.is_module_patched("threading") and asyncio._get_running_loop()
    if taken and taken in _loops and depth and asyncio.current_task() is None:
        return taken  # a sync tool, which is not blocking it
    with _lock:
        while len(_loops) <= depth:
            if gevent and taken:
                loop = _loop_on_real_thread(gevent.get_original)
            else:
                loop = asyncio.new_event_loop()
                threading.Thread(target=_serve, args=(loop,), name="agentloop", daemon=True).start()
            _loops.append(loop)
        return _loops[depth]


def _loop_on_real_thread(original: Callable[[str, str], Any]) -> asyncio.AbstractEventLoop:
    made = original("queue", "SimpleQueue")()

    def serve() -> None:
        made.put(loop := asyncio.new_event_loop())  # gevent ties its sockets to this thread
        _serve(loop)

    original("_thread", "start_new_thread")(serve, ())
    loop: asyncio.AbstractEventLoop = made.get()
    return loop


def _serve(loop: asyncio.AbstractEventLoop) -> None:
    while True:
        # A task that raises one of these stops its loop, which other threads' runs still need.
        with contextlib.suppress(SystemExit, KeyboardInterrupt):
            loop.run_forever()


def close_at_exit(close: Callable[[], Coroutine[Any, Any, None]]) -> None:
    """Close connections on the event loops of `run_blocking`, before older exit handlers run."""

    @atexit.register
    def on_each_loop() -> None:
        for loop in _loops:
            with contextlib.suppress(TimeoutError):
                asyncio.run_coroutine_threadsafe(close(), loop).result(2)


async def _close_generators() -> None:
    await asyncio.get_running_loop().shutdown_asyncgens()


close_at_exit(_close_generators)


def _forget_threads() -> None:
    global _lock
    _lock = threading.Lock()
    _idle.clear()
    _loops.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_threads)
