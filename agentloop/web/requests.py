"""Who is calling, and the parts of their request that the server uses, in either protocol."""

import base64
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from starlette.exceptions import HTTPException

from agentloop.data.errors import ConfigError
from agentloop.data.jsontext import dumps, mend
from agentloop.data.messages import Content, Json, Media, UserMessage
from agentloop.runtime.decisions import ASSENT, Decision
from agentloop.runtime.inputs import user_message
from agentloop.tools.definition import Tool

MAX_ID_LENGTH = 200
MAX_TOOLS = 128
MAX_TOOL_BYTES = 200_000


@dataclass(frozen=True, slots=True)
class Caller:
    """What `authenticate` knows of a request.

    Args:
        owner: Whose conversations it reaches. No owner can reach another's.
        deps: What tools get as `ctx.deps`.
        can_approve: It may decide approvals, and answer any of the agent's external calls.
    """

    owner: str
    deps: Any = field(default=None, repr=False)
    can_approve: bool = False

    def __post_init__(self) -> None:
        if not (isinstance(self.owner, str) and self.owner and isinstance(self.can_approve, bool)):
            raise ConfigError("A Caller needs text as its owner, and True or False as can_approve.")


@dataclass(slots=True)
class ChatRequest:
    """A request, without the history that came with it."""

    thread: str
    run_id: str = ""
    message: UserMessage | None = None
    """The user's message, if the history ends with one. Its metadata has its `id`."""
    earlier_ids: list[str] = field(default_factory=list)
    """Of the user's other messages."""
    regenerate: bool | None = False
    """`None` if the protocol has no word for going back, so that the history must show it."""
    edited_id: str | None = None
    """Of the message that the client says it has edited, if the protocol tells."""
    approvals: dict[str, Decision] = field(default_factory=dict)
    """By the id of the approval, which is not that of the call."""
    abandoned: set[str] = field(default_factory=set)
    """Approvals that the client gives up on. That denies them, if the caller may."""
    answers: dict[str, Any] = field(default_factory=dict)
    """Each call's result or `ToolError`, as the client has it."""
    must_decide: bool = False
    """The request is refused as stale unless a call waits for one of its approvals or answers."""


def checked_id(value: object) -> str:
    if not (isinstance(value, str) and 0 < len(value) <= MAX_ID_LENGTH):
        raise HTTPException(400, f"An id must be text of 1 to {MAX_ID_LENGTH} characters.")
    return mend(value)


def to_message(
    parts: Sequence[str | Content], id: str, run_id: str, tools: list[Json]
) -> UserMessage:
    """The user's message. The front end's tools are kept with it, for a resume on any worker."""
    if len(tools) > MAX_TOOLS or len(dumps(tools)) > MAX_TOOL_BYTES:
        raise HTTPException(413, f"Send at most {MAX_TOOLS} tools, in {MAX_TOOL_BYTES} bytes.")
    try:
        message = user_message([part for part in parts if part != ""])
    except ConfigError:
        raise HTTPException(400, "The user's message is empty.") from None
    return replace(message, metadata={"id": checked_id(id), "run": run_id, "tools": tools})


def attachment(media_type: str, data: str, name: str | None = None) -> Media:
    try:
        return Media.from_bytes(base64.b64decode(data, validate=True), media_type, name)
    except ValueError:
        raise HTTPException(400, "An attachment is not valid base64.") from None


def from_data_url(url: str, media_type: str | None, name: str | None = None) -> Media:
    """An attachment from a `data:` URL. Any other is refused, as it would be fetched."""
    if not (found := re.match(r"data:([^;,]*)[^,]{0,200};base64,", url[:500])):
        raise HTTPException(400, "Send an attachment's bytes, as base64. No URL is fetched.")
    kind = media_type or found[1] or "application/octet-stream"
    return attachment(kind, url[found.end() :], name)


def denial(reason: str | None) -> Decision:
    """A denial with its reason, unless that is a word such as "ok", which `resume` refuses."""
    return reason if reason and reason.strip().lower() not in ASSENT else False


def front_end_tool(definition: Json) -> Tool:
    """A client's tool. Its arguments are not validated, as a regex in its schema could hang."""
    name, schema = definition["name"], definition.get("parameters") or {}
    is_object = isinstance(schema, dict) and schema.get("type", "object") == "object"
    is_object = is_object and isinstance(schema.get("properties", {}), dict)
    if not (re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name) and is_object):
        raise HTTPException(
            400, "A tool needs a name of letters, digits, _ and -, and the schema of an object."
        )
    described = definition.get("description") or ""
    tool = Tool(_in_the_front_end, {}, name=name, description=described, external=True)
    tool.spec = replace(tool.spec, parameters=tool.spec.parameters | schema)
    return tool


def _in_the_front_end(**arguments: Any) -> Any:
    """The body of an external tool never runs."""
