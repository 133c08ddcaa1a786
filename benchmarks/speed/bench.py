"""Starts the provider and the workers, and takes samples from the workers in turn."""

import asyncio
import json
import os
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from benchmarks.speed.jobs import LEAKS, Job
from benchmarks.speed.provider import Provider

Sample = dict[str, float]
ROOT = Path(__file__).parents[2]
PATIENCE = 300
_QUIET = {
    "AGNO_TELEMETRY": "false",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "LANGSMITH_TRACING": "false",
    "PYDANTIC_AI_NO_VERSION_CHECK": "1",
    "PYDANTIC_AI_NO_BANNER": "1",
    "AWS_EC2_METADATA_DISABLED": "true",
    "LITELLM_OFFLINE_MODE": "true",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_MODE": "PRODUCTION",
}


def environment(url: str, folder: str) -> dict[str, str]:
    """All of a worker's variables. It inherits no key, address, proxy or collector."""
    return _QUIET | {
        "PATH": os.defpath,
        "HOME": folder,
        "TMPDIR": folder,
        "OPENAI_BASE_URL": f"{url}/v1",
        "OPENAI_API_BASE": f"{url}/v1",
        "OPENAI_API_KEY": "benchmark-key",
        "ANTHROPIC_BASE_URL": url,
        "ANTHROPIC_API_BASE": url,
        "ANTHROPIC_API_KEY": "benchmark-key",
    }


def check_requests(job: Job, requests: float, warm: bool) -> None:
    """One request for each step, so that no retry is timed. A recorded cassette needs none."""
    expected = 0 if job.feature == "cassette" and warm else job.runs * job.steps
    if requests != expected:
        raise ValueError(f"{requests} requests, not {expected}")


@dataclass
class Bench:
    samples: int | None = None
    """In place of each job's own number, but for the leaks, which need all of theirs."""
    tiny: bool = False
    failures: list[str] = field(default_factory=list)
    provider: Provider = field(default_factory=Provider)
    new_database: Callable[[], str] = str
    """Gives the URL of a worker's own PostgreSQL database, if the jobs need one."""

    async def __aenter__(self) -> "Bench":
        self._server = await asyncio.start_server(self.provider.serve, "127.0.0.1", 0, backlog=4096)
        return self

    async def __aexit__(self, *_: object) -> None:
        self._server.close()

    async def measure(
        self, jobs: Sequence[Job], wire: str, libraries: Sequence[str]
    ) -> dict[Job, dict[str, list[Sample]]]:
        """Samples of jobs that share a process for each library. One that fails has none."""
        taken: dict[Job, dict[str, list[Sample]]] = {}
        async with AsyncExitStack() as stack:
            workers, needed = {}, libraries
            for job in jobs:
                for each in needed:
                    workers[each] = await stack.enter_async_context(self._worker(each, wire))
                taken[job] = await self._interleave(job, wire, workers)
                needed = [each for each in libraries if not taken[job][each]]
        return taken

    def samples_of(self, job: Job) -> int:
        return self.samples if self.samples and job not in LEAKS else job.samples

    async def _interleave(self, job: Job, wire: str, workers: dict) -> dict[str, list[Sample]]:
        taken: dict[str, list[Sample]] = {library: [] for library in workers}
        rounds = [job.tiny() if self.tiny else job] * self.samples_of(job)
        for number, task in enumerate([job.tiny(), *rounds]):  # the first only warms up
            for library in list(taken)[:: -1 if number % 2 else 1]:
                try:
                    if job.measure == "cpu_since_start" and number:
                        async with self._worker(library, wire) as fresh:
                            sample = await self._sample(fresh, task)
                    else:
                        sample = await self._sample(workers[library], task)
                    check_requests(task, sample["requests"], warm=number > 0)
                    taken[library].append(sample)
                except (EOFError, ConnectionError, TimeoutError, ValueError) as error:
                    self.failures.append(f"{library}, {wire}, {job.name}: {error!r}")
                    del taken[library]
                    with suppress(ProcessLookupError):
                        workers[library].kill()
        return {library: taken.get(library, [])[1:] for library in workers}

    async def _sample(self, worker: asyncio.subprocess.Process, job: Job) -> Sample:
        provider = self.provider
        if job.at_once > 1:
            # While a library waits for its turn, the SDKs' idle connections expire and agentloop's
            # do not. So that this saves it nothing, all have to connect again.
            await provider.hang_up()
        requests, received = provider.requests, provider.received
        worker.stdin.write(f"{job.name}\n".encode())
        await worker.stdin.drain()
        line = await asyncio.wait_for(worker.stdout.readuntil(), PATIENCE)
        seen = {"requests": provider.requests - requests, "sent": provider.received - received}
        return json.loads(line) | seen

    @asynccontextmanager
    async def _worker(self, library: str, wire: str) -> AsyncIterator[asyncio.subprocess.Process]:
        url = f"http://127.0.0.1:{self._server.sockets[0].getsockname()[1]}/{library}"
        with tempfile.TemporaryDirectory() as folder:
            worker = await asyncio.create_subprocess_exec(
                *(sys.executable, "-m", "benchmarks.speed.worker", library, wire),
                stdin=asyncio.subprocess.PIPE,
                stdout=asyncio.subprocess.PIPE,
                env=environment(url, folder) | {"DATABASE_URL": self.new_database()},
                cwd=ROOT,
            )
            try:
                yield worker
            finally:
                with suppress(ProcessLookupError):
                    worker.kill()
                await worker.wait()


async def launch(*arguments: str) -> tuple[float, set[str]]:
    """The milliseconds that a Python command takes, and the packages that `-X importtime` lists."""
    started = time.perf_counter()
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, *arguments),
        stdout=asyncio.subprocess.DEVNULL,
        stderr=asyncio.subprocess.PIPE,
        cwd=ROOT,
    )
    said = (await process.communicate())[1].decode()
    if process.returncode:
        raise RuntimeError(f"{arguments} failed: {said[-1000:]}")
    # Of a package that `importlib` loads, only the submodules are listed.
    packages = {line.rpartition("|")[2].strip().partition(".")[0] for line in said.splitlines()}
    return (time.perf_counter() - started) * 1000, packages
