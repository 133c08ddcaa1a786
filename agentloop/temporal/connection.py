"""A client's requests to a session's workflow, and what their failures mean."""

import asyncio
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from temporalio import client
from temporalio.common import WorkflowIDConflictPolicy, WorkflowIDReusePolicy
from temporalio.exceptions import TemporalError, WorkflowAlreadyStartedError
from temporalio.service import RPCError, RPCStatusCode

from agentloop.data.errors import AgentError, ConfigError, NoSessionError, StoreError
from agentloop.runtime.inputs import check_name
from agentloop.temporal import keys
from agentloop.temporal.continuation import previous
from agentloop.temporal.protocol import WORKFLOW, T, from_failure
from agentloop.temporal.transfer import Handle, Mirror, send, when_served
from agentloop.tools.attempts import logger

SILENT_SECONDS = 5.0
_CLOSED_POLL = 2.0
_SAME_CODEC = "Give the client and the workers the same data converter and payload codec."


@contextmanager
def with_our_errors(session: str | None) -> Iterator[None]:
    """Turn the SDK's errors into ours."""
    try:
        yield
    except TemporalError as error:
        reason = str(error.__cause__ or error).rstrip(".")
        raise StoreError(
            f"Temporal failed on the session {session!r}: {reason}. If a run had "
            "begun, it may still be going: follow the session to find out."
        ) from error
    except KeyError as error:
        if "Unknown payload encoding" not in str(error):
            raise
        raise ConfigError(
            f"This client cannot decode the session {session!r}, whose run may have been carried "
            f"out. {_SAME_CODEC}"
        ) from error


def is_gone(error: RPCError) -> bool:
    """Whether the workflow has closed, or never was."""
    return error.status == RPCStatusCode.NOT_FOUND


@dataclass(frozen=True, slots=True)
class Connection:
    """Where an agent's sessions are. Each handle names one workflow of a session's chain."""

    temporal: client.Client
    task_queue: str

    async def create(self, session: str, keep_open: bool) -> Handle:
        """The session's workflow, which is started if there has never been one."""
        if session == keys.NAME:
            raise ConfigError(f"The name {session!r} is taken by the workflow that holds keys.")
        with suppress(WorkflowAlreadyStartedError):
            started = await self.temporal.start_workflow(
                WORKFLOW,
                keep_open,
                id=check_name(session),
                task_queue=self.task_queue,
                id_conflict_policy=WorkflowIDConflictPolicy.FAIL,
                id_reuse_policy=WorkflowIDReusePolicy.REJECT_DUPLICATE,
            )
            return self.temporal.get_workflow_handle(session, run_id=started.result_run_id)
        return await self.find(session)

    async def find(self, session: str) -> Handle:
        try:
            found = await self.temporal.get_workflow_handle(check_name(session)).describe()
        except RPCError as error:
            if not is_gone(error):
                raise
            raise NoSessionError(f"There is no session {session!r} on Temporal.") from None
        if (found.workflow_type, found.task_queue) != (WORKFLOW, self.task_queue):
            raise ConfigError(
                f"The name {session!r} belongs to a workflow on the task queue "
                f"{found.task_queue!r}, and this agent's is {self.task_queue!r}. Choose another "
                "name, or use the agent that began the session."
            )
        return self.temporal.get_workflow_handle(session, run_id=found.run_id)

    def mirror_of(self, workflow_id: str, run_id: str) -> Mirror:
        return Mirror(self.temporal.get_workflow_handle(workflow_id, run_id=run_id))

    async def read(self, session: str) -> Mirror:
        mirror = Mirror(await self.find(session))
        async with self.explaining_silence(mirror.handle):
            await mirror.catch_up()
            with suppress(StoreError):  # a snapshot says nothing of the latest run
                while mirror.origin.previous and not mirror.log.entries:
                    mirror = await previous(mirror, self.mirror_of)
        return mirror

    async def update(
        self, handle: Handle, name: str, value: Any, *more: Any, if_closed: AgentError
    ) -> None:
        """Make an update, and raise what it is refused with."""
        try:
            async with self.explaining_silence(handle):
                arguments, once = [await send(handle, value), *more], uuid.uuid4().hex
                await while_open(
                    handle, once, lambda: handle.execute_update(name, args=arguments, id=once)
                )
        except client.WorkflowUpdateFailedError as error:
            raise from_failure(error.cause) or error from None
        except RPCError as error:
            raise if_closed if is_gone(error) else error from None

    @asynccontextmanager
    async def explaining_silence(self, handle: Handle) -> AsyncIterator[None]:
        """Say why a request is not answered, and give up if it never can be."""

        async def watch() -> None:
            await asyncio.sleep(SILENT_SECONDS)
            said, queue = "", self.task_queue
            no_worker = f"No worker has answered on the task queue {queue!r} yet. Waiting for one."
            while "Failed decoding" not in (failure := await _task_failure(handle)):
                why = f"Workers fail on this session: {failure}" if failure else no_worker
                if why != said:
                    logger.warning("%s", said := why)
                await asyncio.sleep(SILENT_SECONDS)
            undecodable.reschedule(0)

        try:
            async with asyncio.timeout(None) as undecodable:
                watching = asyncio.create_task(watch())
                try:
                    yield
                finally:
                    watching.cancel()
        except TimeoutError:
            if not undecodable.expired():
                raise
            said = f"The workers cannot decode the session {handle.id!r}. {_SAME_CODEC}"
            raise ConfigError(said) from None


async def while_open(handle: Handle, update_id: str, request: Callable[[], Awaitable[T]]) -> T:
    """Make an update, unless its workflow closes first: the server would say "retry" for ever."""
    answer = asyncio.create_task(when_served(request))
    try:
        while not (await asyncio.wait([answer], timeout=_CLOSED_POLL))[0]:
            if await _closed_without(handle, update_id):
                raise RPCError("The workflow has closed.", RPCStatusCode.NOT_FOUND, b"")
        return answer.result()
    finally:
        answer.cancel()


async def _closed_without(handle: Handle, update_id: str) -> bool:
    with suppress(RPCError):
        if (await handle.describe()).close_time:
            return update_id not in [
                event.workflow_execution_update_accepted_event_attributes.protocol_instance_id
                async for event in handle.fetch_history_events()
            ]
    return False


async def _task_failure(handle: Handle) -> str:
    """Why the workflow's current task has failed, if it has."""
    failure = ""
    with suppress(RPCError):
        if (await handle.describe()).raw_description.pending_workflow_task.attempt > 1:
            async for event in handle.fetch_history_events():
                failure = event.workflow_task_failed_event_attributes.failure.message or failure
    return failure
