"""Checks calls against their tools, and runs them in this process."""

import asyncio
import copy
import difflib
import inspect
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from agentloop.core.effects import Hold, Job, Paused, Plan, Scope
from agentloop.data.errors import ConfigError, HarnessToolError, ToolError
from agentloop.data.events import ToolFinished, Wait
from agentloop.data.history import SEARCH_TOOLS
from agentloop.data.jsontext import dumps
from agentloop.data.keys import SharedKeys, as_keys
from agentloop.data.messages import Json, ToolCall, ToolResult
from agentloop.tools.attempts import Attempts, logger
from agentloop.tools.context import Context
from agentloop.tools.definition import DEFAULT_TIMEOUT, Tool
from agentloop.tools.locks import Claim, Pool, Slots, Stuck
from agentloop.tools.middleware import Around, chain
from agentloop.tools.results import as_result
from agentloop.tools.shared import SharedClaim
from agentloop.tools.signature import signatures


@dataclass(slots=True)
class LocalHold:
    """A `Hold` on the keys and pools of this process, and on the keys of its store."""

    claim: Claim
    waits: Sequence[Wait] = ()
    shared: SharedClaim | None = None

    def release(self) -> None:
        self.claim.release(abandon=True)
        if self.shared:
            self.shared.abandon()


@dataclass(frozen=True, slots=True)
class LocalExecutor:
    """An `Executor` for the tools of one agent or script."""

    tools: Mapping[str, Tool]
    context: Context
    slots: tuple[Pool, ...]
    """The `max_concurrency` of this run, and of those around it."""
    middleware: Sequence[Around[ToolCall, Any]] = ()
    serial: bool = False
    has_steps: bool = True
    """A model is offered the tools at each step. Otherwise `enabled` is asked for each call."""
    shared_keys: SharedKeys | None = None
    searches: bool = False
    """The model has to find most of its tools."""
    _nested_slots: list[Pool] = field(default_factory=list, init=False)

    def require(self, name: str) -> Tool:
        """The tool of a pending call, without which a resume would waste the decision."""
        if name not in self.tools:
            raise ConfigError(
                f"The run is paused on the tool {name!r}, which this agent does not have. Resume "
                "it with the agent that began it, or deny the call. Nothing has been decided."
            )
        return self.tools[name]

    def inside(self, script: ToolCall) -> "LocalExecutor":
        tools = self.require(script.name).policy.inner or {}
        if script.routing and script.routing.functions is not None:
            tools = {name: tools[name] for name in script.routing.functions if name in tools}
        return replace(self, tools=tools, has_steps=False)

    async def prepare(
        self, calls: Sequence[ToolCall], offered: Collection[str] | None = None
    ) -> list[Plan]:
        return [self.plan(call, offered) for call in calls]

    def plan(self, call: ToolCall, offered: Collection[str] | None = None) -> Plan:
        """`prepare`, for one call."""
        call = call.target
        tool = self.tools.get(call.name)
        if tool is None or (offered is not None and call.name not in offered):
            problem = self._no_such_tool(call.name, offered)
            return Plan(call, alone=self.serial, problem=problem, repeatable=False)
        policy = tool.policy
        try:
            arguments = self._bind(tool, call)
            keys = () if policy.parallel_safe else None
            signed = ("", "") if policy.read_only else signatures(tool, call.arguments, arguments)
            return Plan(
                call,
                policy.read_only,
                as_keys(tool.keys_of(arguments, self.context)) if policy.resource_key else keys,
                self.serial or policy.parallel_safe is False,
                not callable(policy.approval) and bool(policy.approval),
                policy.idempotent,
                policy.nested,
                signed[0],
                provisional=True,
                conditional=callable(policy.approval)
                or bool(policy.enabled and not self.has_steps)
                or bool(policy.external and self.middleware),
                external=policy.external,
                repeatable=policy.repeatable,
                handoff=policy.handoff,
                format_1_signature=signed[1],
            )
        except Exception as error:
            return self._refused(tool, call, error)

    async def judge(self, call: ToolCall) -> Plan:
        if not (plan := self.plan(call)).conditional:
            return plan
        tool = self.tools[call.name]
        try:
            async with asyncio.timeout(tool.policy.timeout or DEFAULT_TIMEOUT):
                if not (self.has_steps or await tool.is_enabled(self.context)):
                    raise ToolError(f"the tool {call.name} is not available now.")
                needed = tool.needs_approval(self._bind(tool, call), self.context)
                needed = bool(await needed if inspect.isawaitable(needed) else needed)
                if plan.external and self.middleware:
                    await self._screen(call)
        except Exception as error:
            return self._refused(tool, call, error)
        return replace(plan, approval=needed, conditional=False)

    async def _screen(self, call: ToolCall) -> None:
        """Raise unless middleware passes an external call on as it is. It ends at `proceed`."""

        async def proceed(passed: ToolCall) -> None:
            if passed != call:
                raise ConfigError(f"Middleware cannot change a call of the external {call.name}.")
            raise Paused

        context = replace(self.context, call_id=call.id)
        with suppress(Paused):
            said = await chain(self.middleware, context, proceed)(copy.deepcopy(call))
            raise ToolError(as_result(call, said).text)

    def _bind(self, tool: Tool, call: ToolCall) -> Json:
        if call.broken is not None:
            from agentloop.tools.parameters import Invalid

            raise Invalid([(["arguments"], f"not a JSON object: {call.broken[:300]}")])
        return tool.parameters.bind(call.arguments)

    def _refused(self, tool: Tool, call: ToolCall, error: Exception) -> Plan:
        from agentloop.tools.parameters import Invalid  # pydantic is slow to import

        if isinstance(error, Invalid):
            schema = dumps(tool.spec.parameters).decode()
            hint = f" Its parameters are: {schema}" if len(schema) < 1500 else ""
            why = f"Invalid arguments for {call.name}: {error}. Fix them and call it again.{hint}"
        elif isinstance(error, ToolError):
            why = f"Not run: {error}"
        else:
            logger.error("Checking a call of the tool %s raised", call.name, exc_info=error)
            why = f"Not run: checking its arguments raised {type(error).__name__}."
        read_only, provisional = tool.policy.read_only, call.broken is None
        return Plan(
            call,
            read_only,
            alone=self.serial,
            problem=why,
            provisional=provisional,
            repeatable=tool.policy.repeatable,
        )

    def _no_such_tool(self, name: str, offered: Collection[str] | None) -> str:
        if self.searches and offered != ():
            advice = f"Find a tool with {SEARCH_TOOLS}, and call it once you have its definition."
            if any(tool.policy.inner for tool in self.tools.values()):
                advice += ' One that has "only_in" can be called only from a script of that tool.'
            return f"Unknown tool {name[:100]!r}. {advice}"
        names = [each for each in self.tools if offered is None or each in offered]
        if len(names) > 30:
            names = difflib.get_close_matches(name[:100], names, n=30, cutoff=0)
        known = f"Use one of: {', '.join(names)}." if names else "Answer without tools."
        return f"Unknown tool {name[:100]!r}. {known}"

    async def acquire(self, job: Job) -> LocalHold | None:
        plan = job.plan
        policy = self.tools[plan.call.name].policy
        if policy.nested:
            # Slots of their own, since the calls inside them need the run's.
            self._nested_slots[:] = self._nested_slots or [Slots(self.slots[0].limit)]
            claim = Claim((), False, self._nested_slots, job.idempotency_key)
        else:
            pools = (policy.pool, *self.slots) if policy.pool else self.slots
            claim = Claim(plan.keys, not plan.read_only, pools, job.idempotency_key)
        shared, timeout = None, policy.timeout or DEFAULT_TIMEOUT
        try:
            waits = await claim.acquire(job.unknown_writes, timeout)
            if plan.keys and self.shared_keys is not None and (keys := claim.unshared_keys()):
                shared = SharedClaim(self.shared_keys, keys, not plan.read_only)
                claim.shared, claim.on_release = keys, shared.release
                waits += await shared.acquire(timeout)
        except BaseException as error:
            claim.release(abandon=True)
            if isinstance(error, Stuck):
                return None
            raise
        return LocalHold(claim, waits, shared)

    async def run(self, job: Job, hold: Hold, scope: Scope) -> ToolFinished:
        assert isinstance(hold, LocalHold)
        plan, call, outer = job.plan, job.plan.call, self.context
        tool = self.tools[call.name]
        if hold.shared and not await hold.shared.is_held():
            notice = "Not run: its hold on what it touches was lost. Call it again."
            return ToolFinished(ToolResult(call.id, call.name, (), "skipped", notice), 1)
        key = job.idempotency_key
        context = Context(outer.deps, outer.session, call.id, key, scope, outer.inherited)
        if call.routing or job.answered:
            hidden = call.routing.hidden if call.routing else ()
            context = replace(context, hidden_tools=hidden, answered=job.answered)
        has_lapsed = hold.shared.lapse_test() if hold.shared else None
        attempts = Attempts(tool, call, context, hold.claim, has_lapsed)
        if self.middleware:
            work = partial(self._through_middleware, plan, context, attempts)
        else:
            work = partial(attempts.call, call.arguments)
        if (result := await attempts.supervise(work)) is None:
            if attempts.question is None:
                raise Paused
            waiting = ToolResult(call.id, call.name, notice="It waits for the user's answer.")
            return ToolFinished(waiting, attempts.count, question=attempts.question)
        if tool.policy.handoff and not (attempts.count or result.is_error):
            # Middleware has answered in its place, so the conversation stays where it is.
            result = replace(result, outcome="skipped", notice="Not handed over.")
        if tool.policy.pinned and not result.is_error:
            result = replace(result, pinned=True)
        cap = tool.policy.max_result_tokens
        return ToolFinished(result, attempts.count or 1, cap, attempts.raised)

    async def _through_middleware(self, plan: Plan, context: Context, attempts: Attempts) -> Any:
        async def proceed(call: ToolCall) -> Any:
            if call != plan.call:
                await self._check_change(plan, call)
            if plan.approval and attempts.count and not (plan.read_only or plan.idempotent):
                raise HarnessToolError("It has run once, as approved, and was not run again.")
            return await attempts.call(call.arguments)

        return await chain(self.middleware, context, proceed)(copy.deepcopy(plan.call))

    async def _check_change(self, plan: Plan, call: ToolCall) -> None:
        """Middleware may change arguments, but not get around an approval or a key."""
        changed = await self.judge(call)
        if changed.problem:
            raise HarnessToolError(changed.problem)
        if (
            plan.approval
            or changed.approval
            or (call.name, changed.keys) != (plan.call.name, plan.keys)
        ):
            raise HarnessToolError("Not run: middleware changed what was approved or scheduled.")
