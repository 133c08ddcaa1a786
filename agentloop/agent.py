"""`Agent`: a configuration, and the ways to run it."""

from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Generic, Literal, TypedDict, Unpack

from typing_extensions import TypeForm, TypeVar

from agentloop.core.log import Log
from agentloop.data.errors import PauseError
from agentloop.data.messages import Message
from agentloop.data.usage import Budget
from agentloop.models.protocol import Settings
from agentloop.runtime import detached, sessions
from agentloop.runtime.batch import K, Prompts, map_prompts
from agentloop.runtime.decisions import Decisions
from agentloop.runtime.follow import Follower
from agentloop.runtime.handoff import handoff_tool
from agentloop.runtime.inputs import Prompt, opening, user_message
from agentloop.runtime.result import OutputT, Result
from agentloop.runtime.run import Run
from agentloop.runtime.sessions import Session
from agentloop.runtime.spec import UNNAMED, Instructions, ModelLike, Spec
from agentloop.runtime.stream import Stream
from agentloop.runtime.subagent import agent_tool
from agentloop.stores import PostgresStore
from agentloop.stores.opening import StoreLike
from agentloop.tools.definition import Options, Tool, ToolLike
from agentloop.tools.middleware import Middleware
from agentloop.tools.search import Rank
from agentloop.tools.threads import run_blocking

DepsT = TypeVar("DepsT", default=Any)


class ResumeOptions(TypedDict, Generic[DepsT], total=False):
    model: ModelLike | None
    deps: DepsT


class RunOptions(ResumeOptions[DepsT], Generic[DepsT], total=False):
    history: Iterable[Message] | None
    session: str | None


@dataclass(frozen=True, eq=False)
class Agent(Generic[OutputT, DepsT]):
    """A model with tools. It keeps no state, so one agent serves any number of runs at once.

    Args:
        model: "openai:NAME", "openai-chat:NAME", "anthropic:NAME", "litellm:PROVIDER/NAME", a
            `Model`, or a list to fall back along. Left out, `AGENTLOOP_MODEL` at each run.
        tools: Functions, `@tool` functions and toolsets.
        instructions: Text, or a function of `Context` that is called once a run.
        output: `str`, or any type that pydantic validates.
        mode: "native" or "react". Left out, `AGENTLOOP_MODE`, else native.
        parallel_tool_calls: `False` asks for one call a reply, and runs calls one at a time.
        settings: A `Settings`, or a dict of its fields.
        max_steps: Model calls in a run.
        max_concurrency: Tool calls running at once in a run.
        budget: A `Budget`, or a dict of its fields.
        store: The path of a SQLite file, a postgresql:// URL, or a `Store`.
        middleware: From `@model_middleware` and `@tool_middleware`, the outermost first.
        name: Names it in spans, as a sub-agent and in hand-offs.
        at_limit: With "answer", a run that reaches `max_steps`, or its budget in tokens or
            dollars, has one last step in which to answer. Left out, only a sub-agent has.
        deps_type: The type of `deps`, for type checkers and for a check before the first request.
        tool_search: Whether the model finds tools with `search_tools`, and is not sent them all.
            "auto" does so past 20,000 tokens of definitions, or the provider's limit on tools. A
            function of a query and the definitions, which returns names, replaces the ranking.
    """

    model: ModelLike | None = None
    _: KW_ONLY
    tools: Iterable[ToolLike] | None = ()
    instructions: Instructions | Callable[[], str | Awaitable[str]] = ""
    output: TypeForm[OutputT] = str  # type: ignore[assignment]
    mode: Literal["native", "react"] | None = None
    parallel_tool_calls: bool = True
    settings: Settings | Mapping[str, Any] | None = None
    max_steps: int = 50
    max_concurrency: int = 32
    budget: Budget | Mapping[str, Any] | None = None
    store: StoreLike | None = None
    middleware: Sequence[Middleware] = ()
    name: str = UNNAMED
    at_limit: Literal["raise", "answer"] | None = None
    deps_type: TypeForm[DepsT] | None = None
    tool_search: bool | Literal["auto"] | Rank = "auto"
    spec: Spec = field(init=False, repr=False)
    """The same, checked and normalised, for agentloop's own modules."""

    def __post_init__(self) -> None:
        spec = Spec.of(self)
        # An iterator has been used up, and `dataclasses.replace` would pass it on.
        vars(self).update(spec=spec, tools=spec.tools, middleware=spec.middleware)
        if isinstance(spec.store, PostgresStore):  # the URL would show its password in a repr
            vars(self).update(store=spec.store)

    async def run(
        self, prompt: Prompt = None, **options: Unpack[RunOptions[DepsT]]
    ) -> Result[OutputT]:
        """Run until the model answers or a call needs a decision.

        Args:
            prompt: Text, `Media`, or a list of both.
            history: Earlier messages, from any provider.
            session: A name in the store. With a store and no name, the result has a new one.
            model: In place of the agent's model.
            deps: Anything that tools need, which they get as `ctx.deps`.
        """
        return await self._new(prompt, **options).execute()

    def run_sync(
        self, prompt: Prompt = None, **options: Unpack[RunOptions[DepsT]]
    ) -> Result[OutputT]:
        """`run`, from any thread, even one with a running event loop."""
        return run_blocking(self.run(prompt, **options))

    def stream(
        self, prompt: Prompt = None, **options: Unpack[RunOptions[DepsT]]
    ) -> Stream[OutputT]:
        """`run`, as events: `async with agent.stream(...) as events: async for event in events`."""
        return Stream(self._new(prompt, **options))

    async def resume(
        self,
        paused: Result[OutputT] | str,
        decisions: Decisions | None = None,
        **options: Unpack[ResumeOptions[DepsT]],
    ) -> Result[OutputT]:
        """Go on with a run that paused, or with a session that was cancelled, failed or crashed.

        Args:
            paused: A paused result, or a session's name.
            decisions: For pending calls' ids: `True`, `False`, or a string that says why not,
                `Approve` with changed arguments, or the `Answer` to an external call.
        """
        return await self._resumed(paused, decisions, **options).execute()

    def resume_sync(
        self,
        paused: Result[OutputT] | str,
        decisions: Decisions | None = None,
        **options: Unpack[ResumeOptions[DepsT]],
    ) -> Result[OutputT]:
        """`resume`, from any thread."""
        return run_blocking(self.resume(paused, decisions, **options))

    def resume_stream(
        self,
        paused: Result[OutputT] | str,
        decisions: Decisions | None = None,
        **options: Unpack[ResumeOptions[DepsT]],
    ) -> Stream[OutputT]:
        """`resume`, as events."""
        return Stream(self._resumed(paused, decisions, **options))

    def map(
        self, prompts: Prompts[K], *, concurrency: int = 16, **options: Unpack[ResumeOptions[DepsT]]
    ) -> AsyncGenerator[tuple[K, Result[OutputT] | Exception], None]:
        """Run many prompts: `async for key, result in agent.map({"a": "...", "b": "..."})`.

        Each result, or error, comes as its run ends. Leaving the loop cancels the runs in flight.
        With a store, a key names a session, which is resumed or only read if it exists.

        Args:
            prompts: A mapping from keys to prompts, or pairs, which are read as they are needed.
            concurrency: Runs at once.
        """
        return map_prompts(self.spec, prompts, concurrency, **options)

    def as_tool(self, **options: Unpack[Options]) -> Tool:
        """This agent as another's tool. Give it a `description` of what to ask it.

        It shares its caller's `deps`, budget and session, and its model if it has none.
        """
        return agent_tool(self.spec, options)

    def as_handoff(self, **options: Unpack[Options]) -> Tool:
        """A tool, `transfer_to_NAME`, with which another agent passes its conversation to this one.

        Give it a `description` of what this agent handles. To hand back, see `handoff`.
        """
        return handoff_tool(self.name, self.spec, options)

    async def start(self, prompt: Prompt = None, **options: Unpack[RunOptions[DepsT]]) -> str:
        """Begin a run that outlives its caller, and return its session's name once it is stored.

        It runs on this event loop. What keeps it from beginning, such as a busy session, is raised.
        """
        return await detached.start(self._new(prompt, **options))

    async def start_resume(
        self,
        paused: Result[OutputT] | str,
        decisions: Decisions | None = None,
        **options: Unpack[ResumeOptions[DepsT]],
    ) -> str:
        """`resume`, in the way of `start`."""
        return await detached.start(self._resumed(paused, decisions, **options))

    def follow(self, session: str, after: int | None = None) -> Follower[OutputT]:
        """A stream of a session's latest run, from any process. Leaving it cancels nothing.

        Args:
            after: An earlier follower's `position`, to go on from there.
        """
        return Follower(Run(self.spec, session=session), after)

    async def send(self, session: str, text: Prompt) -> None:
        """Add a user message to a live or paused run, from any process, or raise `NoRunError`.

        When this returns, the message is in the session's log.
        """
        await detached.send(self.spec.require_store(), session, user_message(text))

    async def cancel(self, session: str) -> None:
        """Stop a session's live run, if it has one, and wait until it has. It can be resumed."""
        await detached.cancel(self.spec.require_store(), session)

    async def read(self, session: str) -> Session:
        """A stored session as it stands. This takes no lock, and runs nothing."""
        return await sessions.read(self.spec.require_store(), session, self.name)

    async def fork(self, session: str, new_name: str, before_run: int | None = None) -> str:
        """Copy a session under a new name, which is returned, for "edit" and "regenerate".

        Args:
            before_run: Copy the conversation as it was before this run, counted from 1.
        """
        await sessions.fork(self.spec.require_store(), session, new_name, before_run)
        return new_name

    def _new(
        self,
        prompt: Prompt,
        *,
        history: Iterable[Message] | None = None,
        session: str | None = None,
        model: ModelLike | None = None,
        deps: Any = None,
    ) -> Run:
        return Run(self.spec, opening(prompt, history), None, session, model, deps)

    def _resumed(
        self,
        paused: Result[OutputT] | str,
        decisions: Decisions | None,
        *,
        model: ModelLike | None = None,
        deps: Any = None,
    ) -> Run:
        if not isinstance(decisions, Mapping | None):
            raise PauseError("Give a decision for each pending call's id: {call.id: True, ...}.")
        if not isinstance(paused, Result | str):
            raise PauseError(
                f"resume takes a paused Result or a session's name, not a {type(paused).__name__}."
            )
        if isinstance(paused, str):
            return Run(self.spec, (), decisions, paused, model, deps)
        if paused.pause is None:
            raise PauseError("This result is not paused. Pass its messages to run(history=...).")
        log = paused.pause.log or Log()
        return Run(self.spec, (), decisions, paused.session, model, deps, log, paused.pause)
