"""Runs a sub-agent or a script inside the workflow, so that each call in it is an activity."""

import asyncio
from dataclasses import replace
from typing import TYPE_CHECKING

from agentloop.code.calls import Diverged, ScriptCalls
from agentloop.code.tool import ScriptOutput, script_result
from agentloop.core.answers import timed_out
from agentloop.core.effects import Job, Paused, Scope
from agentloop.data.errors import AgentError
from agentloop.data.events import ToolFinished
from agentloop.data.messages import ToolCall, ToolResult
from agentloop.runtime.inputs import opening
from agentloop.runtime.subagent import EMPTY_PROMPT, stopped
from agentloop.temporal.protocol import NestedCall, ScriptProgress

if TYPE_CHECKING:
    from agentloop.temporal.effects import Effects


async def run_nested(effects: "Effects", job: Job, scope: Scope) -> ToolFinished:
    call = job.plan.call
    job = replace(job, plan=replace(job.plan, call=ToolCall(call.id, call.name)))  # it is logged
    nested = await effects.call("enter", NestedCall, job=job)
    if nested.refusal:
        return nested.refusal
    try:
        async with asyncio.timeout(nested.timeout):
            result = await (_sub_agent if nested.agent else _script)(effects, job, scope, nested)
    except TimeoutError:
        result = timed_out(call, nested.timeout, job.plan.read_only)
    pinned = nested.pinned and not result.is_error
    result = replace(result, call_id=call.id, name=call.name, pinned=pinned)
    return ToolFinished(result, 1, nested.max_tokens)


async def _sub_agent(outer: "Effects", job: Job, scope: Scope, nested: NestedCall) -> ToolResult:
    if not nested.prompt.strip():
        return EMPTY_PROMPT
    log = outer.log.child(job.plan.call.id, nested.agent)
    effects = outer.for_sub_agent(log)
    try:
        if log.state.status != "done":
            messages = () if log.state.messages else opening(nested.prompt, None)
            await effects.drive(job.idempotency_key, messages)
        if not log.state.answer:
            raise Paused
        return await effects.call("leave", ToolResult)
    except AgentError as error:
        return stopped(nested.agent, error, log.state)


async def _script(effects: "Effects", job: Job, scope: Scope, nested: NestedCall) -> ToolResult:
    """A worker runs the script from its top, as far as the log can answer it, time after time."""
    calls = ScriptCalls(scope, job.plan.call.id, nested.reads)
    done, digest, output = 0, "", None
    async with calls:
        while output is None:
            progress = await effects.call("script", ScriptProgress, job=job, script=(done, digest))
            if progress.diverged:
                raise Diverged
            for action in progress.actions:
                if action.call:
                    calls.make(action.call.name, action.call.arguments)
                elif action.kind == "start":
                    await calls.start()
                elif action.kind == "answer":
                    await calls.answer(action.call_id)
                else:
                    await calls.sleep(action.seconds)
            done, digest, output = done + len(progress.actions), progress.digest, progress.output
    return script_result(output or ScriptOutput(), calls)
