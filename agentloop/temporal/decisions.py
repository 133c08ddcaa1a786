"""Carries the decisions on a pause to a worker, as JSON. The worker checks them."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel, ValidationError

from agentloop.data.errors import PauseError, ToolError
from agentloop.data.jsontext import dumps, loads
from agentloop.data.messages import Json, Media, ToolResult
from agentloop.runtime.decisions import Answer, Approve, Decision, Decisions
from agentloop.tools.iterators import holds_secret


@dataclass(frozen=True, slots=True)
class SentDecision:
    """An `Approve` with its `arguments`, or an `Answer` with one of the other fields."""

    arguments: Json | None = None
    error: str | None = None
    result: ToolResult | None = None
    media: Media | list[Media | str] | None = None
    value: Any = None

    def decision(self) -> Decision:
        if self.arguments is not None:
            return Approve(**self.arguments)
        if self.error is not None:
            return Answer(ToolError(self.error))
        return Answer(self.result or self.media or self.value)


SentDecisions = dict[str, bool | str | SentDecision]


def to_sent(decisions: Decisions | None) -> SentDecisions:
    try:
        return {str(call_id): _sent(each) for call_id, each in (decisions or {}).items()}
    except ValueError as error:
        raise PauseError(f"A decision cannot be sent, so none was made: {error}") from None


def from_sent(sent: SentDecisions | None) -> Decisions:
    return {k: v.decision() if isinstance(v, SentDecision) else v for k, v in (sent or {}).items()}


def _sent(decision: Decision) -> bool | str | SentDecision:
    match decision:
        case bool() | str():
            return decision
        case Approve():
            if holds_secret(decision.arguments):
                raise ValueError("a secret would be stored masked. Give its plain value.")
            return SentDecision(loads(dumps(decision.arguments)))
        case Answer(ToolError() as error):
            return SentDecision(error=str(error))
        case Answer(ToolResult() as result):
            return SentDecision(result=result)
        case Answer(Media() as media):
            return SentDecision(media=media)
        case Answer([*items]) if any(isinstance(item, Media) for item in items):
            parts = [i if isinstance(i, Media | str) else dumps(i).decode() for i in items]
            return SentDecision(media=parts)
        case Answer(value):
            return SentDecision(value=loads(dumps(_as_fields(value))))
    raise ValueError("each must be True, False, text that says why not, Approve or Answer.")


def _as_fields(value: Any) -> Any:
    """A worker validates a model again, so it is sent in a form that gives the same model."""
    if isinstance(value, list | tuple):
        return [_as_fields(item) for item in value]
    if isinstance(value, dict):
        return {key: _as_fields(item) for key, item in value.items()}
    if not isinstance(value, BaseModel):
        return value
    for by_alias in (True, False):
        fields = value.model_dump(mode="json", by_alias=by_alias, round_trip=True)
        with suppress(ValidationError):
            if dumps(value.model_validate(fields)) == dumps(value):
                return fields
    raise ValueError(f"a {type(value).__name__} does not survive JSON. Give its input as a dict.")
