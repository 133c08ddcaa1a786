"""AG-UI: reads a `RunAgentInput`, and writes a view's changes as its events."""

from typing import Any

from ag_ui import core as ui
from pydantic import BaseModel, ConfigDict, Field, StrictBool
from starlette.exceptions import HTTPException

from agentloop.data.errors import ToolError
from agentloop.data.jsontext import dumps
from agentloop.data.messages import Content, Json, Media, Text, text_of
from agentloop.runtime.decisions import ApproveOnly, Decision
from agentloop.web.requests import (
    ChatRequest,
    attachment,
    checked_id,
    denial,
    from_data_url,
    to_message,
)
from agentloop.web.streaming import FAILED, Protocol
from agentloop.web.threads import Thread
from agentloop.web.view import QUESTION, Call, Kind, Reply, Turn


class Approval(BaseModel):
    """Whether the call may run."""

    model_config = ConfigDict(extra="forbid")  # a misspelt edit must not approve the call as it is
    approved: StrictBool
    reason: str | None = None
    edited: Json | None = Field(None, alias="editedArgs")

    def decision(self) -> Decision:
        if not self.approved:
            return denial(self.reason)
        return True if self.edited is None else ApproveOnly(**self.edited)


_APPROVAL_SCHEMA = Approval.model_json_schema()
_TOOL_FIELDS = {"name", "description", "parameters"}


class AgUi(Protocol):
    """One AG-UI run, which lasts until the agent answers or pauses."""

    @staticmethod
    def parse(body: Any) -> ChatRequest:
        given = ui.RunAgentInput.model_validate(body)
        request = ChatRequest(given.thread_id, checked_id(given.run_id))
        asked = isinstance(given.forwarded_props, dict) and given.forwarded_props.get("regenerate")
        request.regenerate = True if asked is True else None
        spoken = [m for m in given.messages if m.role in ("user", "assistant", "tool")]
        if spoken and isinstance(last := spoken[-1], ui.UserMessage):
            tools = [t.model_dump(include=_TOOL_FIELDS) for t in given.tools or ()]
            request.message = to_message(_content(last.content), last.id, given.run_id, tools)
            spoken.pop()
        for message in spoken:
            if isinstance(message, ui.UserMessage):
                request.earlier_ids.append(message.id)
                request.answers.clear()
            elif isinstance(message, ui.ToolMessage):
                value = message.content
                request.answers[message.tool_call_id] = (
                    ToolError(message.error) if message.error else _result(value)
                )
        for entry in given.resume or ():
            if entry.status == "cancelled":
                request.abandoned.add(entry.interrupt_id)
            elif entry.interrupt_id.startswith(QUESTION):
                request.answers[entry.interrupt_id] = entry.payload
            else:
                approval = Approval.model_validate(entry.payload)
                request.approvals[entry.interrupt_id] = approval.decision()
        request.must_decide = any(entry.status == "resolved" for entry in given.resume or ())
        return request

    @staticmethod
    def messages(turns: list[Turn], thread: Thread) -> list[Any]:
        messages: list[Json] = []
        for turn in turns:
            content = turn.message.content
            is_plain = len(content) == 1 and isinstance(content[0], Text)
            parts = text_of(content) if is_plain else [_part(part) for part in content]
            messages.append({"id": turn.id, "role": "user", "content": parts})
            for reply in turn.replies:
                messages += _reply_messages(reply)
        return messages

    def begin(self, turn: Turn) -> None:
        self._ids = {"threadId": self.request.thread, "runId": self.request.run_id or turn.id}
        self._open: tuple[Kind, str] | None = None
        self._open_calls: set[str] = set()
        self._void_reasoning = ""
        self._send("RUN_STARTED", **self._ids)

    async def catch_up(self) -> None:
        await self.thread.read_earlier()
        turns = self.thread.view.all_turns
        messages = self.messages(turns, self.thread)
        if self._void_reasoning and all(m["id"] != self._void_reasoning for m in messages):
            # A client keeps its reasoning unless the snapshot has some.
            messages.append({"id": self._void_reasoning, "role": "reasoning", "content": ""})
        elif len(turns) > 1 and not turns[-1].replies:  # what a client lacks, it puts at the end
            self._send("MESSAGES_SNAPSHOT", messages=messages[:-1])
        self._send("MESSAGES_SNAPSHOT", messages=messages)
        self._void_reasoning = ""

    def write(self, reply: Reply, kind: Kind, delta: str) -> None:
        id = reply.id if kind == "text" else f"{reply.id}-reasoning"
        if self._open != (kind, id):
            self._close()
            self._open = kind, id
            if kind == "text":
                self._send("TEXT_MESSAGE_START", messageId=id, role="assistant")
            else:
                self._send("REASONING_START", messageId=id)
                self._send("REASONING_MESSAGE_START", messageId=id, role="reasoning")
        name = "TEXT_MESSAGE_CONTENT" if kind == "text" else "REASONING_MESSAGE_CONTENT"
        self.emit({"type": name, "messageId": id, "delta": delta})

    def begin_call(self, reply: Reply, call: Call) -> None:
        self._close()
        self._open_calls.add(call.id)
        names = {"toolCallName": call.name, "parentMessageId": reply.id}
        self._send("TOOL_CALL_START", toolCallId=call.id, **names)

    def write_call(self, call: Call, delta: str) -> None:
        self._send("TOOL_CALL_ARGS", toolCallId=call.id, delta=delta)

    def update_call(self, reply: Reply, call: Call, *, edited: bool = False) -> None:
        if edited:  # a call that starts again has its arguments replaced
            self.begin_call(reply, call)
            self.write_call(call, dumps(call.arguments).decode())
        self._end_call(call)
        if call.result and call.id not in self.thread.answered:
            result = _result_message(reply, call)
            ids = {"messageId": result["id"], "toolCallId": call.id}
            self._send("TOOL_CALL_RESULT", **ids, content=result["content"])

    def retract(self, void: Reply) -> None:
        self._close()
        for call in void.calls.values():
            self._end_call(call)
        self.is_stale = True
        self._void_reasoning = f"{void.id}-reasoning" if void.pieces["reasoning"] else ""

    def end_reply(self, reply: Reply) -> None:
        self._close()

    def note(self, name: str, value: Json) -> None:
        self._send("CUSTOM", name=name, value=value)

    def end(self, outcome: str) -> None:
        if outcome not in ("done", "paused", "cancelled"):
            return self._send("RUN_ERROR", message=FAILED, code=outcome)
        pending = self.thread.view.pending if outcome == "paused" else []
        how: Json = {"type": "cancelled" if outcome == "cancelled" else "success"}
        if asking := [call for call in pending if call.state == "approval" or call.question]:
            how = {"type": "interrupt", "interrupts": [_interrupt(call) for call in asking]}
        elif ids := [call.id for call in pending if self.thread.may_answer(call)]:
            how["pendingToolCallIds"] = ids
        return self._send("RUN_FINISHED", **self._ids, outcome=how)

    def _send(self, type: str, **fields: Any) -> None:
        self.emit({"type": type, **fields})

    def _close(self) -> None:
        match self._open:
            case "text", id:
                self._send("TEXT_MESSAGE_END", messageId=id)
            case "reasoning", id:
                self._send("REASONING_MESSAGE_END", messageId=id)
                self._send("REASONING_END", messageId=id)
        self._open = None

    def _end_call(self, call: Call) -> None:
        if call.id in self._open_calls:
            self._open_calls.remove(call.id)
            self._send("TOOL_CALL_END", toolCallId=call.id)


def _content(content: str | list[Any]) -> list[str | Content]:
    parts: list[str | Content] = []
    for part in [ui.TextPart(text=content)] if isinstance(content, str) else content:
        if isinstance(part, ui.TextPart):
            parts.append(part.text)
        elif isinstance(part.source, ui.DataSource):
            parts.append(attachment(part.source.mime_type, part.source.value))
        else:
            parts.append(from_data_url(part.source.value, part.source.mime_type))
    return parts


def _result(content: str | list[Any]) -> Any:
    if isinstance(content, str):
        return content
    try:
        parts = _content(content)
    except HTTPException as refusal:
        return ToolError(refusal.detail)
    return parts if any(isinstance(part, Media) for part in parts) else "\n".join(map(str, parts))


def _part(part: Content) -> Json:
    if isinstance(part, Text):
        return {"type": "text", "text": part.text}
    kind = part.media_type.partition("/")[0]
    source = {"type": "url" if part.url else "data", "value": part.url or part.data}
    return {
        "type": kind if kind in ("image", "audio", "video") else "document",
        "source": source | {"mimeType": part.media_type},
    }


def _reply_messages(reply: Reply) -> list[Json]:
    messages: list[Json] = []
    if reasoning := reply.written("reasoning"):
        messages.append({"id": f"{reply.id}-reasoning", "role": "reasoning", "content": reasoning})
    calls = [
        {
            "id": call.id,
            "type": "function",
            "function": {"name": call.name, "arguments": dumps(call.arguments).decode()},
        }
        for call in reply.calls.values()
    ]
    notes = [{"name": name, "value": value} for name, value in reply.notes]
    own = {
        "content": reply.written("text"),
        "toolCalls": calls,
        "metadata": notes and {"notes": notes},
    }
    if filled := {name: value for name, value in own.items() if value}:
        messages.append({"id": reply.id, "role": "assistant", **filled})
    return messages + [_result_message(reply, call) for call in reply.calls.values() if call.result]


def _result_message(reply: Reply, call: Call) -> Json:
    content = call.failure or call.output(as_text=True)
    message = {"id": f"{reply.id}-{call.id}", "role": "tool", "toolCallId": call.id}
    return message | {"content": content} | ({"error": content} if call.failure else {})


def _interrupt(call: Call) -> Json:
    ids = {"id": call.approval_id, "toolCallId": call.id}
    if asked := call.question:
        more = {"message": asked["message"], "metadata": {"url": asked["url"]}}
        more |= {} if asked["schema"] is None else {"responseSchema": asked["schema"]}
        return {**ids, "reason": "input_required", **more}
    message = f"Approve {call.name}?" + " It may already have taken effect." * call.repeat
    more = {"metadata": {"repeat": call.repeat}, "responseSchema": _APPROVAL_SCHEMA}
    return {**ids, "reason": "tool_call", "message": message, **more}
