"""Follows the work that an async write hands to asyncio's threads and subprocesses.

A cancel stops the wait for such work, and not the work. asyncio has no hook that tells when it
ends, so three of the loop's methods are wrapped. Outside a call, the wrappers change nothing.
"""

import asyncio
import threading
import time
import weakref
from collections.abc import Callable
from concurrent.futures import Executor, Future
from contextvars import ContextVar
from functools import partial
from typing import Any

_POLL_SECONDS = 0.05
_current = ContextVar["Offloaded | None"]("agentloop_offloaded", default=None)
_wrapped = weakref.WeakSet[asyncio.AbstractEventLoop]()


class Offloaded:
    """One call's jobs on executors, each with the future that waits for it, and its processes."""

    def __init__(self) -> None:
        self._jobs: dict[Future[Any], asyncio.Future[Any]] = {}
        self._processes: list[asyncio.SubprocessTransport] = []
        self._open = True

    def watch(self) -> None:
        """Collect the work of the current task, and of the tasks that it starts."""
        _current.set(self)
        loop: Any = asyncio.get_running_loop()
        if loop not in _wrapped:
            _wrapped.add(loop)
            loop.run_in_executor = partial(_run_in_executor, loop, loop.run_in_executor)
            loop.subprocess_exec = partial(_spawn, loop.subprocess_exec)
            loop.subprocess_shell = partial(_spawn, loop.subprocess_shell)

    def has_jobs(self) -> bool:
        return bool(self._jobs)

    def close(self, *, in_doubt: bool) -> list[Future[Any]]:
        """Stop collecting, and return a future for each piece of work that may yet land.

        What a call with a known outcome has left running, it has left on purpose.
        """
        self._open = False
        jobs = [job for job, wait in self._jobs.copy().items() if in_doubt or wait.cancelled()]
        for process in self._processes if in_doubt else ():
            # One that is still taking input is a shell or a server, which is not meant to end.
            stdin = process.get_pipe_transport(0)
            if process.get_returncode() is None and (stdin is None or stdin.is_closing()):
                jobs.append(Future())
                arguments = process, asyncio.get_running_loop(), jobs[-1]
                threading.Thread(target=_await_exit, args=arguments, daemon=True).start()
        return jobs


def _run_in_executor(
    loop: asyncio.AbstractEventLoop,
    standard: Callable[..., asyncio.Future[Any]],
    executor: Executor | None,
    func: Callable[..., Any],
    *args: Any,
) -> asyncio.Future[Any]:
    call = _current.get()
    if call is None or not call._open:
        return standard(executor, func, *args)
    if executor is None:  # the loop does not give out its own executor's future
        job = Future[Any]()
        wait = standard(None, _run_as, job, func, *args)
        wait.add_done_callback(lambda _: job.cancel())
    else:
        wait = asyncio.wrap_future(job := executor.submit(func, *args), loop=loop)
    call._jobs[job] = wait
    job.add_done_callback(call._jobs.pop)
    return wait


def _run_as(job: Future[Any], function: Callable[..., Any], *args: Any) -> Any:
    if not job.set_running_or_notify_cancel():
        return None
    try:
        return function(*args)
    finally:
        job.set_result(None)


async def _spawn(standard: Callable[..., Any], /, *args: Any, **options: Any) -> Any:
    process, protocol = await standard(*args, **options)
    if (call := _current.get()) and call._open:
        call._processes.append(process)
    return process, protocol


def _await_exit(
    process: asyncio.SubprocessTransport, loop: asyncio.AbstractEventLoop, exited: Future[Any]
) -> None:
    while process.get_returncode() is None and not loop.is_closed():
        time.sleep(_POLL_SECONDS)
    exited.set_result(None)
