"""Starts, follows and cancels an agent's runs on Temporal, from any process."""

import asyncio
from collections.abc import Iterable
from typing import Any, Generic, TypedDict, Unpack

import temporalio.client
from temporalio.service import RPCError

from agentloop.agent import Agent
from agentloop.data.errors import ConfigError, PauseError
from agentloop.data.messages import Message
from agentloop.runtime.decisions import Decisions
from agentloop.runtime.inputs import Prompt, opening, user_message
from agentloop.runtime.result import OutputT, Result
from agentloop.runtime.sessions import Session, forked
from agentloop.runtime.stream import Stream
from agentloop.stores.protocol import name_taken, no_run
from agentloop.temporal.connection import Connection, is_gone, with_our_errors
from agentloop.temporal.continuation import previous
from agentloop.temporal.follow import Follower
from agentloop.temporal.protocol import queue_of
from agentloop.temporal.remote import RemoteRun
from agentloop.temporal.transfer import query, when_served

Paused = Result[Any] | str
"""A result that is paused, or its session's name."""
_ANSWER_SECONDS = 5.0


class RunOptions(TypedDict, total=False):
    history: Iterable[Message] | None
    session: str | None
    model: str | None
    keep_open: bool | None


class Client(Generic[OutputT]):
    """An agent's own `run`, `resume` and streams, carried out by workers.

    A session's name is its workflow id. Streams carry the log's entries, and no deltas. As in
    one process, cancelling the caller cancels the run. If the caller dies, the run goes on.

    Args:
        temporal: A connected Temporal client.
        agent: It gives the name and the output type. The workers' copy decides the rest.
        task_queue: Your own worker's queue. Left out, `agentloop-` and the agent's name.
    """

    def __init__(
        self,
        temporal: temporalio.client.Client,
        agent: Agent[OutputT],
        *,
        task_queue: str | None = None,
    ) -> None:
        self._spec = agent.spec
        self._connection = Connection(temporal, task_queue or queue_of(agent.spec))

    async def run(self, prompt: Prompt = None, **options: Unpack[RunOptions]) -> Result[OutputT]:
        """Run until the model answers or a call needs approval.

        Args:
            keep_open: Whether a new session takes more runs once this one is done. Left out,
                it does if it is given a name.
        """
        return await self._new(prompt, **options).execute()

    def stream(self, prompt: Prompt = None, **options: Unpack[RunOptions]) -> Stream[OutputT]:
        """`run`, as events."""
        return Stream(self._new(prompt, **options))

    async def start(self, prompt: Prompt = None, **options: Unpack[RunOptions]) -> str:
        """Begin a run, and return its session's name once it has begun on a worker."""
        return await self._new(prompt, **options).detach()

    async def resume(
        self, paused: Paused, decisions: Decisions | None = None, *, model: str | None = None
    ) -> Result[OutputT]:
        """Go on with a run that paused, failed or was cancelled."""
        return await self._resumed(paused, decisions, model).execute()

    def resume_stream(
        self, paused: Paused, decisions: Decisions | None = None, *, model: str | None = None
    ) -> Stream[OutputT]:
        """`resume`, as events."""
        return Stream(self._resumed(paused, decisions, model))

    async def start_resume(
        self, paused: Paused, decisions: Decisions | None = None, *, model: str | None = None
    ) -> str:
        """`resume`, in the way of `start`."""
        return await self._resumed(paused, decisions, model).detach()

    def follow(self, session: str, after: int | None = None) -> Follower[OutputT]:
        """The events and result of a session's latest run. Leaving early does not cancel it.

        Args:
            after: An earlier follower's `position`, to go on from there.
        """
        return Follower(self._remote(session=session, follows=True, after=after))

    async def send(self, session: str, text: Prompt) -> None:
        """Add a user message to a live or paused run, or raise `NoRunError`.

        When this returns, the message is in the session's log.
        """
        message, connection = user_message(text), self._connection
        with with_our_errors(session):
            handle = await connection.find(session)
            await connection.update(handle, "send", message, "", if_closed=no_run(session))

    async def cancel(self, session: str) -> None:
        """Stop a session's live run, if it has one. It can be resumed.

        This waits until it has stopped, unless no worker answers. The next worker then stops it.
        """
        with with_our_errors(session):
            handle = await self._connection.find(session)
            try:
                await handle.signal("cancel", "")
                found = await asyncio.wait_for(query(handle, "locate", ""), _ANSWER_SECONDS)
                if found:
                    await when_served(lambda: handle.get_update_handle(found[0]).result())
            except TimeoutError:
                return
            except RPCError as error:
                if not is_gone(error):
                    raise

    async def read(self, session: str) -> Session:
        """A session as it stands. This runs nothing, but a worker must be there to answer."""
        with with_our_errors(session):
            return Session.of((await self._connection.read(session)).log, self._spec.name)

    async def fork(self, session: str, new_name: str, before_run: int | None = None) -> str:
        """Copy a session under a new name, which is returned, for "edit" and "regenerate".

        Args:
            before_run: Copy the conversation as it was before this run, counted from 1.
        """
        connection = self._connection
        with with_our_errors(session):
            source = await connection.read(session)
            while type(before_run) is int and 0 < before_run <= source.origin.runs:
                source = await previous(source, connection.mirror_of)
            origin = source.origin
            log = forked(source.log, session, before_run, origin.snapshot, origin.runs)
            handle, copy = await connection.create(new_name, True), (origin, log.entries)
            await connection.update(handle, "fork", copy, if_closed=name_taken(new_name))
        return new_name

    async def close(self, session: str) -> None:
        """End a session for good, cancelling its live run or its pause."""
        with with_our_errors(session):
            await self._connection.find(session)
            await self._connection.temporal.get_workflow_handle(session).cancel()

    def _new(
        self,
        prompt: Prompt,
        *,
        history: Iterable[Message] | None = None,
        session: str | None = None,
        model: str | None = None,
        keep_open: bool | None = None,
    ) -> RemoteRun:
        keep_open = session is not None if keep_open is None else bool(keep_open)
        return self._remote(
            model, opening=opening(prompt, history), session=session, keep_open=keep_open
        )

    def _resumed(self, paused: Paused, decisions: Decisions | None, model: str | None) -> RemoteRun:
        if isinstance(paused, str):
            return self._remote(model, decisions=decisions, session=paused)
        if paused.status != "paused" or not paused.session:
            raise PauseError("This result is not paused on Temporal, so it cannot be resumed.")
        return self._remote(model, decisions=decisions, session=paused.session, pause=paused.pause)

    def _remote(self, model: str | None = None, **fields: Any) -> RemoteRun:
        if not isinstance(model, str | None):
            raise ConfigError('A Model cannot be sent to a worker. Name it: model="openai:NAME".')
        return RemoteRun(self._spec, model=model, connection=self._connection, **fields)
