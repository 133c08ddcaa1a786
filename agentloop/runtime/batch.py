"""Runs many prompts side by side, a bounded number at a time."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterable, Coroutine, Iterable, Mapping
from typing import Any, TypeVar

from agentloop.data.errors import AuthError, ConfigError, QuotaError
from agentloop.runtime.inputs import Prompt, check_name, opening
from agentloop.runtime.result import Result
from agentloop.runtime.run import Run
from agentloop.runtime.spec import ModelLike, Spec

K = TypeVar("K")
T = TypeVar("T")
Job = Coroutine[Any, Any, T]
Prompts = Mapping[K, Prompt] | Iterable[tuple[K, Prompt]] | AsyncIterable[tuple[K, Prompt]]


async def side_by_side(jobs: AsyncIterable[Job[T]], concurrency: int) -> AsyncGenerator[T, None]:
    """Each job's result, as it ends. Closing this cancels the jobs that are running.

    A job is taken only when an earlier result has been, so a slow reader piles nothing up. An
    error from `jobs` itself is raised after the results of those that had begun.
    """
    slots = asyncio.Semaphore(concurrency)
    ended: asyncio.Queue[asyncio.Task[Any]] = asyncio.Queue()
    running: set[asyncio.Task[Any]] = set()

    def begin(job: Job[Any]) -> asyncio.Task[Any]:
        running.add(task := asyncio.create_task(job))
        task.add_done_callback(ended.put_nowait)
        return task

    async def feed() -> None:
        await slots.acquire()
        async for job in jobs:
            begin(job)
            await slots.acquire()

    feeder = begin(feed())
    try:
        while running:
            running.remove(task := await ended.get())
            if task is not feeder:
                yield task.result()
                slots.release()
        feeder.result()
    finally:
        for task in running:
            task.cancel()
        await asyncio.gather(*running, return_exceptions=True)


def map_prompts(
    spec: Spec,
    prompts: Prompts[K],
    concurrency: int,
    model: ModelLike | None = None,
    deps: Any = None,
) -> AsyncGenerator[tuple[K, Result[Any] | Exception], None]:
    """`Agent.map`."""
    if not (isinstance(concurrency, int) and concurrency > 0):
        raise ConfigError("concurrency must be a whole number, at least 1.")
    fatal: list[Exception] = []

    async def answer(key: K, prompt: Prompt) -> tuple[K, Result[Any] | Exception]:
        run = None
        try:
            session = None if spec.store is None else check_name(key)
            run = Run(spec, opening(prompt, None), None, session, model, deps, once=True)
            return key, await run.execute()
        except Exception as error:
            if run and _would_fail_all(error):
                fatal.append(error)
            return key, error

    async def jobs() -> AsyncIterable[Job[tuple[K, Result[Any] | Exception]]]:
        async for pair in _pairs(prompts):
            if not (isinstance(pair, tuple) and len(pair) == 2):
                raise ConfigError("map takes a mapping from keys to prompts, or such pairs.")
            if fatal:
                raise fatal[0]
            yield answer(*pair)

    return side_by_side(jobs(), concurrency)


def _would_fail_all(error: Exception) -> bool:
    """A 403 does not count, since some providers give it for one prompt's content."""
    if isinstance(error, AuthError):
        return error.status != 403
    return isinstance(error, ConfigError | QuotaError)


async def _pairs(prompts: Prompts[K]) -> AsyncIterable[Any]:
    if isinstance(prompts, AsyncIterable):
        async for pair in prompts:
            yield pair
    else:
        for each in prompts.items() if isinstance(prompts, Mapping) else prompts:
            yield each
