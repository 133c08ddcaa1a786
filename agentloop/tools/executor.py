"""Checks calls against their tools, and runs them in this process."""

import copy
import difflib
import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from pydantic_core import to_jsonable_python

from agentloop.core.effects import Begin, Executor, Job, Plan
from agentloop.core.keys import as_keys
from agentloop.core.log import Log
from agentloop.data.errors import HarnessToolError, ToolError
from agentloop.data.events import ToolFinished
from agentloop.data.jsontext import dumps, mend_all
from agentloop.data.messages import Json, ToolCall, ToolResult
from agentloop.models.protocol import Model
from agentloop.tools.attempts import Attempts, logger
from agentloop.tools.context import Context
from agentloop.tools.definition import DEFAULT_TIMEOUT, Tool
from agentloop.tools.locks import Claim, Pool, Slots, Stuck
from agentloop.tools.middleware import Around, chain

STUCK = "Not run: it had to wait for an earlier call that timed out and still runs."


@dataclass(frozen=True, slots=True)
class Branch:
    """What one of agentloop's own tools gets, as `ctx._branch`, to work inside the run."""

    log: Log
    executor: "LocalExecutor"
    call_id: str

    def child(self) -> Log:
        """The log for this call's inner calls."""
        return self.log.child(self.call_id)


@dataclass(frozen=True, slots=True)
class LocalExecutor:
    """An `Executor` for the tools of one run."""

    tools: Mapping[str, Tool]
    context: Context
    slots: tuple[Pool, ...]
    """The `max_concurrency` of this run, and of those around it."""
    middleware: Sequence[Around[ToolCall, Any]] = ()
    serial: bool = False
    model: Model | None = None
    """For sub-agents that have none of their own."""
    _nested_slots: list[Pool] = field(default_factory=list, init=False)

    async def prepare(self, calls: Sequence[ToolCall]) -> list[Plan]:
        return [self.plan(call) for call in calls]

    def plan(self, call: ToolCall) -> Plan:
        """Validate one call, and work out its keys and whether it needs approval."""
        from agentloop.tools.parameters import Invalid

        tool = self.tools.get(call.name)
        if tool is None:
            return Plan(call, problem=self._no_such_tool(call.name))
        policy = tool.policy
        try:
            if call.broken is not None:
                raise Invalid([(["arguments"], f"not a JSON object: {call.broken[:300]}")])
            arguments = tool.parameters.bind(call.arguments)
            keys = () if policy.parallel_safe else None
            return Plan(
                call,
                policy.read_only,
                as_keys(tool.keys_of(arguments, self.context)) if policy.resource_key else keys,
                policy.parallel_safe is False,
                bool(tool.needs_approval(arguments, self.context)),
                policy.idempotent,
                policy.nested,
                "" if policy.read_only else _signature(tool, call.arguments, arguments),
            )
        except Invalid as error:
            schema = dumps(tool.spec.parameters).decode()
            hint = f" Its parameters are: {schema}" if len(schema) < 1500 else ""
            problem = (
                f"Invalid arguments for {call.name}: {error}. Fix them and call it again.{hint}"
            )
        except ToolError as error:
            problem = f"Not run: {error}"
        except Exception as error:
            logger.exception("Checking a call of the tool %s raised", call.name)
            problem = f"Not run: checking its arguments raised {type(error).__name__}."
        return Plan(call, policy.read_only, problem=problem)

    def _no_such_tool(self, name: str) -> str:
        names = list(self.tools)
        if len(names) > 30:
            names = difflib.get_close_matches(name[:100], names, n=30, cutoff=0)
        known = f"Use one of: {', '.join(names)}." if names else "Answer without tools."
        return f"Unknown tool {name[:100]!r}. {known}"

    async def run(self, log: Log, job: Job, begin: Begin) -> ToolFinished | None:
        plan, call = job.plan, job.plan.call
        tool = self.tools[call.name]
        policy = tool.policy
        if policy.nested:
            # Slots of their own, since the calls inside them need the run's.
            self._nested_slots[:] = self._nested_slots or [Slots(self.slots[0].limit)]
            claim = Claim((), False, self._nested_slots, job.idempotency_key)
        else:
            pools = (policy.pool, *self.slots) if policy.pool else self.slots
            claim = Claim(plan.keys, not plan.read_only, pools, job.idempotency_key)
        attempts = Attempts(tool, call, claim)
        branch = Branch(log, self, call.id)
        context = Context(
            self.context.deps, self.context.session, call.id, job.idempotency_key, branch
        )
        try:
            await begin(await claim.acquire(job.doubts, policy.timeout or DEFAULT_TIMEOUT))
            result = await attempts.supervise(lambda: self._call(plan, context, attempts))
        except Stuck:
            return ToolFinished(ToolResult(call.id, call.name, (), "skipped", STUCK))
        finally:
            claim.release(abandon=True)
        if result is None:
            return None
        return ToolFinished(result, attempts.count or 1, policy.max_result_tokens)

    async def _call(self, plan: Plan, context: Context, attempts: Attempts) -> Any:
        parameters = self.tools[plan.call.name].parameters
        injected = {parameters.context_name: context} if parameters.context_name else {}

        async def proceed(call: ToolCall) -> Any:
            if call is not plan.call and call != plan.call:
                self._check_change(plan, call)
            if plan.approval and attempts.count and not (plan.read_only or plan.idempotent):
                raise HarnessToolError("It has run once, as approved, and was not run again.")
            return await attempts.call(lambda: parameters.bind(call.arguments) | injected)

        if not self.middleware:
            return await proceed(plan.call)
        return await chain(self.middleware, context, proceed)(copy.deepcopy(plan.call))

    def _check_change(self, plan: Plan, call: ToolCall) -> None:
        """Middleware may change arguments, but not get around an approval or a key."""
        changed = self.plan(call)
        if changed.problem:
            raise HarnessToolError(changed.problem)
        if (
            plan.approval
            or changed.approval
            or (call.name, changed.keys) != (plan.call.name, plan.keys)
        ):
            raise HarnessToolError("Not run: middleware changed what was approved or scheduled.")

    def within(self, tools: Mapping[str, Tool]) -> Executor:
        """An executor for the calls that a script makes."""
        return replace(self, tools=tools)


def _signature(tool: Tool, written: Json, bound: Json) -> str:
    """The same for a repeat of a call, in any process, even if it spells a default out."""
    # A validated object will not do: it may hold a fresh id, a set's order or a masked secret.
    chosen = {
        name: bound[name] if type(bound.get(name)) in (str, int, float, bool) else value
        for name, value in written.items()
        if value != tool.stated_defaults.get(name)
    }
    plain = to_jsonable_python(mend_all(chosen), fallback=repr, bytes_mode="base64")
    return hashlib.sha256(json.dumps([tool.name, plain], sort_keys=True).encode()).hexdigest()[:32]
