"""Imports an SDK on a thread, since that takes seconds which the loop's other runs need."""

import asyncio
import os
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

_loads: dict[Callable[[], Any], Future[Any]] = {}
# Two SDKs that import the same packages at once can each see half of them, and so can a fork.
_importing = threading.RLock()


async def loaded(load: Callable[[], Any]) -> Any:
    """What `load` returns. It is called once, however many runs and threads ask."""
    if (future := _loads.get(load)) is None:
        new: Future[Any] = Future()
        new.set_running_or_notify_cancel()  # so that no run's cancel reaches the others
        if (future := _loads.setdefault(load, new)) is new:
            threading.Thread(target=_load, args=(load, new), daemon=True).start()
    return future.result() if future.done() else await asyncio.wrap_future(future)


def _load(load: Callable[[], Any], future: Future[Any]) -> None:
    with _importing:
        try:
            future.set_result(load())
        except BaseException as error:
            del _loads[load]
            future.set_exception(error)


def _forget_threads() -> None:
    for load in [load for load, future in _loads.items() if not future.done()]:
        del _loads[load]
    _importing.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_importing.acquire,
        after_in_parent=_importing.release,
        after_in_child=_forget_threads,
    )
