"""Holds resource keys between all the workers of a namespace, in one workflow's queue.

Each worker reports all its claims at once, again and again, which is also its lease. The workflow
has a task queue of its own, which every worker serves from its first keyed call on.
"""

import asyncio
import contextvars
import hashlib
import math
import time
import uuid
from collections import defaultdict
from collections.abc import Sequence
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass, replace
from datetime import timedelta

from temporalio import workflow
from temporalio.client import Client, WithStartWorkflowOperation
from temporalio.common import WorkflowIDConflictPolicy
from temporalio.exceptions import TemporalError
from temporalio.worker import Worker

from agentloop.data.errors import StoreError
from agentloop.data.keys import Standing, ancestors
from agentloop.temporal.protocol import pack, unpack
from agentloop.tools.attempts import logger

NAME = "agentloop.keys"
LEASE_SECONDS = 20.0
"""A worker that has not reported for this long loses its keys."""
_RENEWALS = 4
_SHORTEST_POLL, _LONGEST_POLL = 0.02, 1.0
_REPORTS_A_HISTORY, _CLAIMS_A_REPORT = 200, 200
"""A worker that takes the queue over must replay it within one task's time limit, so a history
is short. A report counts once more for each 200 claims in the queue."""
_UNREACHABLE_SECONDS = 60.0
_served: set[tuple[int, str]] = set()


@dataclass(frozen=True, slots=True)
class QueuedClaim:
    worker: str
    keys: tuple[str, ...]
    write: bool
    abandoned: bool = False


@dataclass(frozen=True, slots=True)
class Report:
    worker: str
    number: int
    lease: float
    claims: dict[str, QueuedClaim]


_Leases = dict[str, tuple[int, float]]
"""For each worker, the number of its latest report, and when its lease ends."""


@workflow.defn(name=NAME, sandboxed=False)
class KeyQueue:
    """A claim waits only for earlier ones, so none can starve or deadlock."""

    @workflow.init
    def __init__(self, state: bytes) -> None:
        self._claims, self._leases = unpack(state, tuple[dict[str, QueuedClaim], _Leases])
        self._reports = 0.0

    @workflow.run
    async def main(self, state: bytes) -> None:
        await workflow.wait_condition(lambda: self._reports >= _REPORTS_A_HISTORY)
        workflow.continue_as_new(pack((self._claims, self._leases)))

    @workflow.update
    def report(self, data: bytes) -> bytes:
        """Take a worker's claims, and give the standing of each."""
        report, now = unpack(data, Report), workflow.time()
        if report.number < self._leases.get(report.worker, (0, 0))[0]:  # it was overtaken
            return pack({})
        self._leases[report.worker] = report.number, now + report.lease
        self._leases = {worker: lease for worker, lease in self._leases.items() if lease[1] > now}
        self._claims = {
            name: claim
            for name, claim in self._claims.items()
            if name in report.claims
            or (claim.worker != report.worker and claim.worker in self._leases)
        } | report.claims
        self._reports += 1 + len(self._claims) / _CLAIMS_A_REPORT
        return pack(standings(self._claims, report.worker))


def standings(queue: dict[str, QueuedClaim], worker: str) -> dict[str, Standing]:
    """The standing of each claim of one worker, whose own have taken turns in its process."""
    # Of the other workers' claims so far, whether each writes and whether it is abandoned.
    at_key: dict[str, set[tuple[bool, bool]]] = defaultdict(set)
    below_key: dict[str, set[tuple[bool, bool]]] = defaultdict(set)
    found: dict[str, Standing] = {}
    for name, claim in queue.items():
        above = [ancestor for key in claim.keys for ancestor in ancestors(key)]
        if claim.worker != worker:
            for index, keys in ((at_key, claim.keys), (below_key, above)):
                for key in keys:
                    index[key].add((claim.write, claim.abandoned))
            continue
        overlapping = [at_key[key] for key in (*claim.keys, *above)]
        overlapping += [below_key[key] for key in claim.keys]
        kinds = set().union(*overlapping)
        ahead = [abandoned for write, abandoned in kinds if write or claim.write]
        found[name] = "blocked" if any(ahead) else "waiting" if ahead else "granted"
    return found


class TemporalKeys:
    """One worker's `SharedKeys`. It does nothing until the first claim."""

    def __init__(self, temporal: Client) -> None:
        # With no codec, which another project's workers would lack. Only digests are sent.
        self._temporal = Client(temporal.service_client, namespace=temporal.namespace)
        self._worker = uuid.uuid4().hex
        self._claims: dict[str, QueuedClaim] = {}
        self._standings: dict[str, Standing] = {}
        self._number, self._reported_at, self._lapsed_at = 0, 0.0, 0.0
        self._changed, self._answered = asyncio.Event(), asyncio.Condition()
        self._serving: asyncio.Task[None] | None = None
        self._is_closing = False

    async def claim(self, name: str, keys: Sequence[str], write: bool) -> None:
        self._claims[name] = QueuedClaim(self._worker, tuple(map(_digest, keys)), write)
        self._changed.set()
        if self._serving is None or self._serving.done():  # it is no part of this activity
            self._serving = asyncio.create_task(self._serve(), context=contextvars.Context())

    async def standing(self, name: str) -> Standing:
        def is_known() -> bool:
            is_fresh = time.monotonic() - self._reported_at < LEASE_SECONDS / 2
            return is_fresh and name in self._standings

        try:
            async with asyncio.timeout(_UNREACHABLE_SECONDS), self._answered:
                await self._answered.wait_for(is_known)
        except TimeoutError:
            raise StoreError(f"The workflow {NAME}, which holds keys, does not answer.") from None
        if (standing := self._standings[name]) == "blocked":
            await asyncio.sleep(_LONGEST_POLL / 2)  # its caller claims again at once
        return standing

    def has_lapsed(self, since: float) -> bool:
        """Whether this worker may have lost its keys since that `time.monotonic()`."""
        is_late = time.monotonic() - self._reported_at > LEASE_SECONDS * 0.9
        return is_late or self._lapsed_at > since

    async def abandon(self, name: str) -> None:
        if name in self._claims:
            self._claims[name] = replace(self._claims[name], abandoned=True)
            self._changed.set()

    def release(self, name: str) -> None:
        def remove() -> None:
            self._claims.pop(name, None)
            self._changed.set()

        assert self._serving is not None
        with suppress(RuntimeError):  # the worker has stopped, and its lease runs out
            self._serving.get_loop().call_soon_threadsafe(remove)

    async def close(self) -> None:
        """Give back the keys that are free. Those of writes that still run end with the lease."""
        self._is_closing = True
        self._changed.set()
        if self._serving and self._claims.keys() == self._standings.keys():
            self._serving.cancel()
            await asyncio.wait([self._serving])
        elif self._serving:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._serving, LEASE_SECONDS / _RENEWALS)

    async def _serve(self) -> None:
        async with AsyncExitStack() as stack:
            pause = _SHORTEST_POLL
            while True:
                await self._serve_queue(stack)
                is_last, before = self._is_closing, self._standings
                self._changed.clear()
                try:
                    await self._report()
                except (TemporalError, TimeoutError) as error:
                    logger.info("Asking the workflow %s again after: %r", NAME, error)
                    await asyncio.sleep(_SHORTEST_POLL * 5)
                    continue
                if is_last:
                    return
                is_waiting = any(each != "granted" for each in self._standings.values())
                is_still = self._standings == before
                pause = min(pause * 1.3, _LONGEST_POLL) if is_still else _SHORTEST_POLL
                renewal = LEASE_SECONDS / _RENEWALS if self._claims else None
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._changed.wait(), pause if is_waiting else renewal)

    async def _serve_queue(self, stack: AsyncExitStack) -> None:
        """The SDK allows a connection only one worker for a task queue."""
        if (key := (id(self._temporal.service_client), self._temporal.namespace)) not in _served:
            _served.add(key)
            stack.callback(_served.discard, key)
            worker = Worker(
                self._temporal,
                task_queue=NAME,
                workflows=[KeyQueue],
                build_id=NAME,  # or the SDK hashes every module
                sticky_queue_schedule_to_start_timeout=timedelta(seconds=2),
            )
            await stack.enter_async_context(worker)

    async def _report(self) -> None:
        self._number, now = self._number + 1, time.monotonic()
        start: WithStartWorkflowOperation[KeyQueue, None] = WithStartWorkflowOperation(
            KeyQueue.main,
            pack(({}, {})),
            id=NAME,
            task_queue=NAME,
            task_timeout=timedelta(seconds=4),  # well within a lease, if its worker dies on it
            id_conflict_policy=WorkflowIDConflictPolicy.USE_EXISTING,
        )
        report = pack(Report(self._worker, self._number, LEASE_SECONDS, self._claims))
        async with asyncio.timeout(LEASE_SECONDS / 2):
            answer = await self._temporal.execute_update_with_start_workflow(
                KeyQueue.report, report, start_workflow_operation=start
            )
        if self.has_lapsed(math.inf):
            self._lapsed_at = time.monotonic()
        self._standings, self._reported_at = unpack(answer, dict[str, Standing]), now
        async with self._answered:
            self._answered.notify_all()


def _digest(key: str) -> str:
    """A key may be private. Each part is hashed alone, so that `a/b` still lies under `a`."""
    parts = key.encode(errors="surrogatepass").split(b"/")
    return "/".join(hashlib.sha256(part).hexdigest()[:16] for part in parts)
