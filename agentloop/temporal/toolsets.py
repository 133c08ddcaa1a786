"""Keeps toolsets open on a worker: MCP servers while it runs, and others while a run lasts."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress

from temporalio.exceptions import TemporalError

from agentloop.mcp import Servers
from agentloop.temporal.transfer import Handle, when_served
from agentloop.tools.attempts import logger
from agentloop.tools.definition import Tool, Toolset


class Toolsets:
    """Each is opened and closed by a task of its own, since no activity lasts long enough."""

    def __init__(self) -> None:
        self._opened: dict[tuple[int, str], asyncio.Future[Sequence[Tool]]] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._stopped = asyncio.Event()

    async def close(self) -> None:
        self._stopped.set()
        await asyncio.gather(*self._tasks)

    async def open(
        self, toolset: Toolset, run: str = "", handle: Handle | None = None
    ) -> Sequence[Tool]:
        """Its tools, which stay open until that run of that workflow ends, or the worker stops."""
        run = "" if isinstance(toolset, Servers) else run
        key = id(toolset), run

        async def run_ended(handle: Handle) -> None:
            with suppress(TemporalError):
                await when_served(handle.get_update_handle(run).result)

        async def hold(opened: asyncio.Future[Sequence[Tool]]) -> None:
            ends: list[asyncio.Task[object]] = [asyncio.create_task(self._stopped.wait())]
            if run and handle:
                ends.append(asyncio.create_task(run_ended(handle)))
            try:
                async with toolset.open_tools() as tools:
                    opened.set_result(tools)
                    await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED)
            except Exception as error:
                if opened.done():
                    logger.exception("Closing the toolset %r raised", toolset)
                else:
                    opened.set_exception(error)
            finally:
                del self._opened[key]
                for end in ends:
                    end.cancel()

        if key not in self._opened:
            self._opened[key] = asyncio.get_running_loop().create_future()
            self._tasks.add(task := asyncio.create_task(hold(self._opened[key])))
            task.add_done_callback(self._tasks.discard)
        return await asyncio.shield(self._opened[key])
