"""A workflow's side of its activities: starts them, and holds what is on its way in or out."""

import itertools
from dataclasses import dataclass, field
from datetime import timedelta

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError
from typing_extensions import TypeForm

from agentloop.data.errors import UnavailableError
from agentloop.data.keys import Keys
from agentloop.temporal.protocol import ActivityInput, Packed, T, from_failure, pack, unpack
from agentloop.temporal.transfer import require_room

Activity = workflow.ActivityHandle[Packed]

HEARTBEAT_TIMEOUT = timedelta(seconds=10)
ATTEMPTS = 5
"""For what is safe to repeat. Only a lost worker uses one up: errors are never retried here."""
_INLINE_BYTES = 64_000
"""For all the activities that may start together, since they travel in one message."""
_SMALL_BYTES = 1_500


@dataclass(slots=True)
class Exchange:
    pieces: dict[str, bytearray] = field(default_factory=dict)
    """Large values that have been signalled."""
    outgoing: dict[str, bytes] = field(default_factory=dict)
    """Large values that are there to be queried."""
    reports: dict[str, Packed] = field(default_factory=dict)
    """By call, the answers of writes whose activities go on until the writes really end."""
    lingering: list[tuple[Keys, Activity]] = field(default_factory=list)
    """The activities of writes that were given up on, and may still run."""
    _names: "itertools.count[int]" = field(default_factory=itertools.count)

    def take(self, packed: Packed, kind: TypeForm[T], *, keep: bool = False) -> T:
        if isinstance(packed, str):
            packed = self.pieces[packed] if keep else self.pieces.pop(packed)
        return unpack(packed, kind)

    def offer(self, value: object, limit: float) -> Packed:
        if len(data := pack(value)) <= limit:
            return data
        self.outgoing[name := str(next(self._names))] = data
        return name

    async def call(
        self, name: str, kind: TypeForm[T], task: ActivityInput, attempts: int = ATTEMPTS
    ) -> T:
        """The result of an activity that is safe to repeat."""
        check_room()
        activity = self.start(name, task, attempts)
        try:
            # Awaiting the activity itself would turn a cancel or a deadline into its failure.
            await workflow.wait_condition(activity.done)
            return self.take(activity.result(), kind)
        except ActivityError as error:
            lost = f"{attempts} workers in turn stopped or failed on this step. See their logs."
            raise from_failure(error.cause) or UnavailableError(lost) from None
        finally:
            activity.cancel()

    def start(self, name: str, task: ActivityInput, attempts: int, among: int = 1) -> Activity:
        job, packed = task.job, self.offer(task, max(_INLINE_BYTES / among, _SMALL_BYTES))
        activity: Activity = workflow.start_activity(
            f"agentloop.{name}",
            packed,
            # A replay compares ids but not inputs, and must never give a call another's result.
            activity_id=f"{task.position}-{job.idempotency_key}"
            if job and name == "tool"
            else None,
            summary=job.plan.call.name if job else None,
            start_to_close_timeout=timedelta(days=365),  # tools and models have their own limits
            heartbeat_timeout=HEARTBEAT_TIMEOUT,
            retry_policy=RetryPolicy(maximum_attempts=attempts),
            cancellation_type=workflow.ActivityCancellationType.WAIT_CANCELLATION_COMPLETED,
        )
        activity.add_done_callback(lambda done: done.cancelled() or done.exception())
        if isinstance(packed, str):
            activity.add_done_callback(lambda _: self.outgoing.pop(packed))
        return activity

    def still_running(self) -> list[tuple[Keys, Activity]]:
        self.lingering = [each for each in self.lingering if not each[1].done()]
        return self.lingering


def check_room(updates: int = 0) -> None:
    """Raise if this workflow is nearly as large as the server allows."""
    info = workflow.info()
    require_room(info.get_current_history_size(), info.get_current_history_length(), updates)
