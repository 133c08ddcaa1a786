"""Checks the decisions that a paused run is resumed with, and turns them into log entries."""

import inspect
import re
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from types import GenericAlias
from typing import Any

from agentloop.core.log import Log
from agentloop.core.state import CallState
from agentloop.data.errors import PauseError, ToolError
from agentloop.data.events import AnswerAsked, Decided, Question, ToolFinished
from agentloop.data.jsontext import dumps, loads
from agentloop.data.messages import Json, Text, ToolCall, ToolResult
from agentloop.tools.definition import Tool
from agentloop.tools.executor import LocalExecutor
from agentloop.tools.iterators import holds_secret
from agentloop.tools.results import as_result


@dataclass(frozen=True, slots=True, init=False)
class Approve:
    """Approves a call with some of its arguments changed: `Approve(cents=3000)`."""

    arguments: Json

    def __init__(self, /, **arguments: Any) -> None:
        object.__setattr__(self, "arguments", arguments)


class ApproveOnly(Approve):
    """Approves a call with these arguments and none of those that it had."""


@dataclass(frozen=True, slots=True)
class Answer:
    """The result of an external call, of the tool's return type. A `ToolError` fails the call."""

    value: Any


Decision = bool | str | Approve | Answer
Decisions = Mapping[str, Decision]
"""For each pending call's id: `True`, `False`, a string that says why not, or one of the above."""

ASSENT = frozenset(["true", "1", "on", "y", "yes", "ok", "approve", "approved"])
"""Text that a form or a person sends without meaning to deny. It is refused as a reason."""

_LOOKS_LIKE_JSON = re.compile(r'\s*([\[{"]|(-?[\d.]+|null|true|false)\s*$)')
ExecutorAt = Callable[[Log, Sequence[str]], Awaitable[LocalExecutor]]


def pending(log: Log) -> dict[str, tuple[tuple[str, ...], CallState]]:
    """The calls that wait, by the id that the user decides them with, each with its path."""
    found = log.state.pending(log.path)
    return {"/".join((*path, known.call.id)): (path, known) for path, known in found}


def entries(log: Log, decisions: Decisions | None) -> dict[str, Decided]:
    """Each decision's entry, as far as it can be checked with no tools. Nothing is applied yet."""
    waiting = pending(log) if decisions else {}
    found = {}
    for call_id, decision in (decisions or {}).items():
        if call_id not in waiting:
            raise PauseError(
                f"No call {call_id!r} is waiting for a decision. "
                + (f"These are: {', '.join(waiting)}." if waiting else "The pause is over.")
            )
        path, known = waiting[call_id]
        reason = decision if isinstance(decision, str) else ""
        if isinstance(known.asked, AnswerAsked):
            if not (decision is False or isinstance(decision, Answer)):
                raise PauseError(
                    f"The call {call_id!r} waits for its result. Give Answer(value), "
                    'Answer(ToolError("why")) to fail it, or False to decline it.'
                )
        elif not isinstance(decision, bool | str | Approve) or reason.strip().lower() in ASSENT:
            raise PauseError(
                f"The decision on {call_id!r} must be True, False, text that says why not, or "
                "Approve with the arguments to change."
            )
        approved = not (decision is False or isinstance(decision, str))
        agent = known.asked.agent if known.asked else ""
        found[call_id] = Decided(known.call.id, approved, reason, parent=path, agent=agent)
    return found


async def checked(log: Log, decisions: Decisions | None, executor_at: ExecutorAt) -> list[Decided]:
    """The whole entries, once this agent's tools have accepted each edit and answer."""
    decided = entries(log, decisions)
    for call_id, (path, known) in () if log.path else pending(log).items():
        if call_id in decided and not decided[call_id].approved:
            continue
        executor = await executor_at(log, path)
        tool, decision = executor.require(known.call.name), (decisions or {}).get(call_id)
        if isinstance(decision, Approve):
            arguments = _edited(executor, known.call, decision)
            decided[call_id] = replace(decided[call_id], arguments=arguments)
        elif isinstance(decision, Answer) and known.question:
            answer = ToolFinished(_reply(known.question, known.call, decision.value))
            decided[call_id] = replace(decided[call_id], answer=answer)
        elif isinstance(decision, Answer):
            result = _answered(tool, known.call, decision.value)
            result = replace(result, pinned=tool.policy.pinned and not result.is_error)
            answer = ToolFinished(result, 1, tool.policy.max_result_tokens)
            decided[call_id] = replace(decided[call_id], answer=answer)
    return list(decided.values())


def _edited(executor: LocalExecutor, call: ToolCall, edit: Approve) -> Json | None:
    """All the call's arguments after the changes, or `None` if they change nothing."""
    changes, kept = edit.arguments, {} if isinstance(edit, ApproveOnly) else call.arguments
    names = dict.fromkeys([*executor.tools[call.name].parameters.names, *call.arguments])
    if unknown := changes.keys() - names:  # a tool may take any, and would run unchanged
        problem = f"It has no argument {min(unknown)!r}, only: {', '.join(names) or 'none'}."
    elif holds_secret(changes):
        problem = "A secret would be stored masked. Give its plain value."
    else:
        try:
            edited = ToolCall.parse(call.id, call.name, kept | loads(dumps(changes)))
            problem = executor.plan(edited).problem
        except ValueError as error:
            problem = f"The arguments must be JSON data: {error}"
    if problem:
        raise PauseError(f"{call.name} cannot be approved so, and is still pending. {problem}")
    return None if dumps(edited.arguments) == dumps(call.arguments) else edited.arguments


def _reply(question: Question, call: ToolCall, value: Any) -> ToolResult:
    """The answer to a running call's question. A person may type it as JSON."""
    import jsonschema  # slow to import
    from referencing import Registry  # an empty one, so that no `$ref` is fetched

    if isinstance(value, ToolError):
        return ToolResult(call.id, call.name, outcome="error")
    try:
        text = "null"
        if question.schema is not None:
            text = value if isinstance(value, str) else dumps(value).decode()
            jsonschema.validate(form := loads(text), question.schema, registry=Registry())
            fields = question.schema.get("properties", {})
            if not isinstance(form, dict) or form.keys() - fields.keys():
                raise ValueError(f"it must be an object, of only: {', '.join(fields)}")
            if any(each is None or isinstance(each, dict) for each in form.values()):
                raise ValueError("each value must be text, a number, true, false or a list")
    except (ValueError, jsonschema.ValidationError, jsonschema.SchemaError) as error:
        raise PauseError(
            f"That answer does not fit what {call.name} asks, so the call is still pending: "
            f"{getattr(error, 'message', error)}."
        ) from None
    return ToolResult(call.id, call.name, (Text(text),), is_json=True)


def _answered(tool: Tool, call: ToolCall, value: Any) -> ToolResult:
    import pydantic  # slow to import

    from agentloop.tools.misreadings import Misreadings
    from agentloop.tools.parameters import Invalid

    if isinstance(value, ToolError):
        return ToolResult(call.id, call.name, (Text(str(value) or "It failed."),), "error")
    try:
        if isinstance(value, BaseException) or inspect.isawaitable(value):
            raise ValueError(f"a {type(value).__name__} is no result. To fail it, give a ToolError")
        config = pydantic.ConfigDict(arbitrary_types_allowed=True)
        kind: Any = GenericAlias(tuple, (tool.returns,))  # a model takes no config
        adapter: Any = pydantic.TypeAdapter(kind, config=config)
        try:
            data, answer = [value], adapter.validate_python([value])
            validate = adapter.validate_python
        except pydantic.ValidationError:
            if not (isinstance(value, str) and _LOOKS_LIKE_JSON.match(value)):
                raise
            data, answer = [loads(value)], adapter.validate_json(f"[{value}]")
            validate = lambda data: adapter.validate_json(dumps(data))  # noqa: E731
        with suppress(pydantic.PydanticUserError):  # a type with no JSON Schema
            if faults := Misreadings(adapter.json_schema()).find(data, validate, answer):
                raise Invalid(faults)
        return as_result(call, *answer)
    except (ValueError, Invalid) as error:
        why = Invalid.from_pydantic(error) if isinstance(error, pydantic.ValidationError) else error
        raise PauseError(
            f"That answer does not fit what {call.name} returns, so the call is still pending: "
            f"{str(why).removeprefix('0').lstrip('.: ')}."
        ) from None
