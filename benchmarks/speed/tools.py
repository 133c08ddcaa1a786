"""The functions that every library gets as its tools."""

import asyncio
from collections.abc import Callable

from benchmarks.speed.jobs import RESULT_END, Job

_DOCSTRING = """Look an item up in catalogue {number}.

Args:
    item: The item's name.
    seconds: How long to search for.
"""
called: list[tuple[int, str, float]] = []
"""The tool's number and the arguments of each call, until the worker has checked them."""


def tools_for(job: Job) -> list[Callable]:
    return [_tool(job, number) for number in range(job.tools)]


def _tool(job: Job, number: int) -> Callable:
    result = ("in stock, " * job.result_bytes + RESULT_END)[-job.result_bytes :]

    def blocking(item: str, seconds: float = 0) -> str:
        called.append((number, item, seconds))
        return result

    async def waiting(item: str, seconds: float = 0) -> str:
        if seconds:
            await asyncio.sleep(seconds)
        return blocking(item, seconds)

    function = blocking if job.feature in ("sync-tools", "run-sync") else waiting
    function.__name__ = function.__qualname__ = f"look_up_{number}"
    function.__doc__ = _DOCSTRING.format(number=number)
    return function
