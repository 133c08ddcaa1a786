"""Keeps toolsets open on a worker: MCP servers while it runs, and others while a run lasts."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress

from temporalio.exceptions import TemporalError

from agentloop.mcp import Servers
from agentloop.temporal.transfer import Handle, when_served
from agentloop.tools.definition import Tool, Toolset

logger = logging.getLogger("agentloop")


class Toolsets:
    """Each is opened and closed by a task of its own, since no activity lasts long enough."""

    def __init__(self) -> None:
        self._opened: dict[tuple[int, str], asyncio.Future[Sequence[Tool]]] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._stopped = asyncio.Event()

    async def for_worker(self, toolset: Toolset) -> Sequence[Tool]:
        return await self._tools(toolset, "", self._stopped.wait)

    async def for_run(self, handle: Handle, run: str, toolset: Toolset) -> Sequence[Tool]:
        async def ended() -> None:
            with suppress(TemporalError):
                await when_served(lambda: handle.get_update_handle(run).result())

        if isinstance(toolset, Servers) or not run:
            return await self.for_worker(toolset)
        return await self._tools(toolset, run, ended)

    async def close(self) -> None:
        self._stopped.set()
        await asyncio.gather(*self._tasks)
        self._stopped = asyncio.Event()

    async def _tools(
        self, toolset: Toolset, run: str, until: Callable[[], Awaitable[object]]
    ) -> Sequence[Tool]:
        key = id(toolset), run

        async def hold(opened: asyncio.Future[Sequence[Tool]]) -> None:
            ends = asyncio.ensure_future(until()), asyncio.ensure_future(self._stopped.wait())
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
