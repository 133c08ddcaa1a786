"""Starts, follows and cancels an agent's runs on Temporal, from any process."""

from collections.abc import Iterable
from typing import Generic, TypedDict, Unpack

import temporalio.client
from temporalio.service import RPCError, RPCStatusCode

from agentloop.agent import Agent
from agentloop.data.errors import ConfigError, PauseError
from agentloop.data.messages import Message
from agentloop.runtime.decisions import Decisions
from agentloop.runtime.inputs import Prompt, opening
from agentloop.runtime.result import OutputT, Result
from agentloop.runtime.stream import Stream
from agentloop.temporal.protocol import queue_of
from agentloop.temporal.remote import Remote, RemoteRun, reaching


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
        agent: It gives the name and the output type. All else is the workers' copy's.
        task_queue: That of your own worker. Left out, `agentloop-` and the agent's name.
    """

    def __init__(
        self,
        temporal: temporalio.client.Client,
        agent: Agent[OutputT],
        *,
        task_queue: str | None = None,
    ) -> None:
        self._spec = agent.spec
        self._remote = Remote(temporal, task_queue or queue_of(agent.spec))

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
        """Begin a run, and return its session's name as soon as a worker has accepted it."""
        return await self._new(prompt, **options).detach()

    async def resume(
        self,
        paused: Result[OutputT] | str,
        decisions: Decisions | None = None,
        *,
        model: str | None = None,
    ) -> Result[OutputT]:
        """Go on with a run that paused, failed or was cancelled."""
        return await self._resumed(paused, decisions, model).execute()

    def resume_stream(
        self,
        paused: Result[OutputT] | str,
        decisions: Decisions | None = None,
        *,
        model: str | None = None,
    ) -> Stream[OutputT]:
        """`resume`, as events."""
        return Stream(self._resumed(paused, decisions, model))

    def follow(self, session: str) -> Stream[OutputT]:
        """The events and result of a session's latest run. Leaving early does not cancel it."""
        return Stream(RemoteRun(self._spec, session=session, remote=self._remote, follows=True))

    async def cancel(self, session: str) -> None:
        """Ask a session's live run, if it has one, to stop. It can be resumed."""
        with reaching(session):
            try:
                await (await self._remote.find(session)).signal("cancel", "")
            except RPCError as error:
                if error.status != RPCStatusCode.NOT_FOUND:  # which means that it has closed
                    raise

    async def close(self, session: str) -> None:
        """End a session for good, cancelling its live run or its pause."""
        with reaching(session):
            await (await self._remote.find(session)).cancel()

    def _new(
        self,
        prompt: Prompt,
        *,
        history: Iterable[Message] | None = None,
        session: str | None = None,
        model: str | None = None,
        keep_open: bool | None = None,
    ) -> RemoteRun:
        messages = opening(prompt, history)
        run = RemoteRun(self._spec, messages, None, session, _name(model), remote=self._remote)
        run.keep_open = session is not None if keep_open is None else bool(keep_open)
        return run

    def _resumed(
        self, paused: Result[OutputT] | str, decisions: Decisions | None, model: str | None
    ) -> RemoteRun:
        run = RemoteRun(self._spec, (), decisions, model=_name(model), remote=self._remote)
        if isinstance(paused, str):
            run.session = paused
        elif paused.status == "paused" and paused.session:
            run.session, run.pause = paused.session, paused.pause
        else:
            raise PauseError("This result is not paused on Temporal, so it cannot be resumed.")
        return run


def _name(model: str | None) -> str | None:
    if not isinstance(model, str | None):
        raise ConfigError('A Model cannot be sent to a worker. Name it: model="openai:NAME".')
    return model
