"""The AI SDK: reads what `useChat` sends, and writes a view's changes as a UI message stream."""

from collections.abc import Mapping
from typing import Any, ClassVar, Literal

from pydantic import AliasPath, BaseModel, ConfigDict, Field, StrictBool
from pydantic.alias_generators import to_camel

from agentloop.data.errors import ToolError
from agentloop.data.messages import Content, Json, Text
from agentloop.web.requests import ChatRequest, denial, from_data_url, to_message
from agentloop.web.streaming import FAILED, Protocol
from agentloop.web.threads import Thread
from agentloop.web.view import Call, Kind, Reply, Turn

_QUEUED = "Not run yet: it is waiting for a decision."


class _Approval(BaseModel):
    id: str
    approved: StrictBool | None = None
    reason: str | None = None


class _Part(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel)
    type: str
    text: str = ""
    url: str = ""
    media_type: str | None = None
    filename: str | None = None
    state: str = ""
    tool_call_id: str = ""
    question_id: str = Field("", validation_alias=AliasPath("toolMetadata", "questionId"))
    provider_executed: bool | None = None
    approval: _Approval | None = None
    output: Any = None
    error_text: str = ""


class _Message(BaseModel):
    id: str
    role: Literal["system", "user", "assistant"]
    parts: list[_Part]


class _Tool(BaseModel):
    description: str = ""
    parameters: Any = None


class _Body(BaseModel):
    id: str
    messages: list[_Message]
    trigger: Literal["submit-message", "regenerate-message"] = "submit-message"
    message_id: str | None = Field(None, alias="messageId")
    tools: dict[str, _Tool] = {}


class AiSdk(Protocol):
    """One assistant message, which holds all the replies to a user's message."""

    headers: ClassVar[Mapping[str, str]] = {"x-vercel-ai-ui-message-stream": "v1"}

    @staticmethod
    def parse(body: Any) -> ChatRequest:
        given = _Body.model_validate(body)
        request = ChatRequest(given.id, regenerate=given.trigger == "regenerate-message")
        request.edited_id = given.message_id
        spoken = [message for message in given.messages if message.role != "system"]
        if spoken and spoken[-1].role == "user":
            last = spoken.pop()
            parts = [
                p.text if p.type == "text" else from_data_url(p.url, p.media_type, p.filename)
                for p in last.parts
                if p.type in ("text", "file")
            ]
            tools = [{"name": name, **dict(tool)} for name, tool in given.tools.items()]
            request.message = to_message(parts, last.id, "", tools)
        request.earlier_ids = [message.id for message in spoken if message.role == "user"]
        request.must_decide = bool(spoken) and not request.message
        for part in (part for m in spoken if m.role == "assistant" for part in m.parts):
            if part.state == "approval-responded" and (decided := part.approval):
                request.approvals[decided.id] = decided.approved or denial(decided.reason)
            elif part.state == "output-available" and not part.provider_executed:
                request.answers[part.question_id or part.tool_call_id] = part.output
            elif part.state == "output-error" and not part.provider_executed:
                request.answers[part.question_id or part.tool_call_id] = ToolError(part.error_text)
        return request

    @staticmethod
    def messages(turns: list[Turn], thread: Thread) -> list[Any]:
        messages: list[Json] = []
        for turn in turns:
            parts = [_content_part(part) for part in turn.message.content]
            messages.append({"id": turn.id, "role": "user", "parts": parts})
            if parts := [part for reply in turn.replies for part in _parts(reply, thread)]:
                messages.append({"id": f"{turn.id}-reply", "role": "assistant", "parts": parts})
        return messages

    def begin(self, turn: Turn) -> None:
        self._is_in_step = self._mutes_reasoning = False
        self._open: set[Kind] = set()
        self._void_text = ""
        """What the client has of a reply that is being retried. The stream cannot take it back."""
        self._asked: set[str] = set()
        self.emit({"type": "start", "messageId": f"{turn.id}-reply"})

    async def catch_up(self) -> None:
        for reply in self.thread.view.all_turns[-1].replies:
            self.begin_reply(reply)
            for kind in reply.pieces:
                if written := reply.written(kind):
                    self.write(reply, kind, written)
            self.end_reply(reply)
            for call in reply.calls.values():
                self._input(call)
                if call.approval_id and call.result and call.result.outcome == "denied":
                    self._ask_approval(call)
                if call.state != "ready":
                    self.update_call(reply, call)
            for note in reply.notes:
                self.note(*note)

    def begin_reply(self, reply: Reply) -> None:
        self._end_step()
        self._is_in_step, self._mutes_reasoning = True, False
        self.emit({"type": "start-step"})

    def write(self, reply: Reply, kind: Kind, delta: str) -> None:
        if kind == "reasoning" and self._mutes_reasoning:
            return
        if kind == "text" and self._void_text:
            if self._void_text.startswith(reply.written("text")):
                return
            delta = self._past_void(reply)
        if kind not in self._open:
            self._close(reply, "reasoning")
            self._open.add(kind)
            self.emit({"type": f"{kind}-start", "id": reply.id})
        self.emit({"type": f"{kind}-delta", "id": reply.id, "delta": delta})

    def begin_call(self, reply: Reply, call: Call) -> None:
        self._close(reply, "reasoning")
        self._call("tool-input-start", call, toolName=call.name)

    def write_call(self, call: Call, delta: str) -> None:
        self.emit({"type": "tool-input-delta", "toolCallId": call.id, "inputTextDelta": delta})

    def update_call(self, reply: Reply, call: Call, *, edited: bool = False) -> None:
        if call.state == "ready":
            self._input(call)
        elif call.state == "approval":
            self._ask_approval(call)
        elif call.state == "external":
            self._asked.add(call.id)
        elif _state(call) == "output-denied":
            self.emit({"type": "tool-output-denied", "toolCallId": call.id})
        else:
            self._call(f"tool-{_state(call)}", call, **_outcome(call))

    def retract(self, void: Reply) -> None:
        self._close(void, "reasoning")
        self._void_text = self._void_text or void.written("text")
        self._mutes_reasoning |= bool(void.pieces["reasoning"])
        for call in void.calls.values():
            self._call("tool-output-error", call, errorText="The call was not made.")

    def end_reply(self, reply: Reply) -> None:
        if self._void_text and (rest := self._past_void(reply)):
            self.write(reply, "text", rest)
        self._close(reply, "reasoning")
        self._close(reply, "text")

    def note(self, name: str, value: Json) -> None:
        self.emit(_note_part(name, value) | ({"transient": True} if name == "progress" else {}))

    def end(self, outcome: str) -> None:
        view = self.thread.view
        for call in view.calls.values() if outcome == "paused" and not view.waiting else ():
            if call.state == "external" and self.thread.may_answer(call):
                if call.id in self._asked:  # only now, so that the front end runs no other call
                    self._input(call, providerExecuted=False, **_question(call))
            elif call.state in ("ready", "external"):  # or the client would wait for it for ever
                self._call("tool-output-error", call, errorText=_QUEUED)
        self._end_step()
        if outcome in ("done", "paused"):
            reason = "stop" if outcome == "done" else "tool-calls"
            self.emit({"type": "finish", "finishReason": reason})
        elif outcome == "cancelled":
            self.emit({"type": "abort"})
        else:
            self.emit({"type": "error", "errorText": f"{FAILED} ({outcome})"})
        self.buffer += b"data: [DONE]\n\n"

    def _past_void(self, reply: Reply) -> str:
        """What to send of the new reply: its rest, if it began as the void one did, or all."""
        void, self._void_text, text = self._void_text, "", reply.written("text")
        if text.startswith(void):
            return text[len(void) :]
        self.emit({"type": "text-delta", "id": reply.id, "delta": "…\n\n"})
        self._close(reply, "text", providerMetadata={"agentloop": {"void": True}})
        return text

    def _call(self, type: str, call: Call, **more: Any) -> None:
        self.emit({"type": type, "toolCallId": call.id, "providerExecuted": True, **more})

    def _input(self, call: Call, **more: Any) -> None:
        self._call("tool-input-available", call, toolName=call.name, input=call.arguments, **more)

    def _ask_approval(self, call: Call) -> None:
        ids = {"toolCallId": call.id, "approvalId": call.approval_id}
        more = {"approvalDescriptor": {"repeat": True}} if call.repeat else {}
        self.emit({"type": "tool-approval-request", **ids, **more})

    def _close(self, reply: Reply, kind: Kind, **more: Any) -> None:
        if kind in self._open:
            self._open.remove(kind)
            self.emit({"type": f"{kind}-end", "id": reply.id, **more})

    def _end_step(self) -> None:
        if self._is_in_step:
            self.emit({"type": "finish-step"})


def _state(call: Call) -> str:
    if call.result is None:
        return "approval-requested" if call.state == "approval" else "input-available"
    if call.result.outcome == "denied" and call.approval_id:
        return "output-denied"
    return "output-error" if call.failure else "output-available"


def _question(call: Call) -> Json:
    """The id comes back with the answer, so that one sent twice does not answer the next too."""
    asked = {"question": call.question, "questionId": call.approval_id}
    return {"toolMetadata": asked} if call.question else {}


def _outcome(call: Call) -> Json:
    return {"errorText": call.failure} if call.failure else {"output": call.output()}


def _content_part(part: Content) -> Json:
    if isinstance(part, Text):
        return {"type": "text", "text": part.text}
    url = part.url or f"data:{part.media_type};base64,{part.data}"
    name = {"filename": part.name} if part.name else {}
    return {"type": "file", "mediaType": part.media_type, "url": url, **name}


def _note_part(name: str, value: Json) -> Json:
    if name != "citation":
        return {"type": f"data-{name}", "data": value}
    url, title = value.get("url", ""), value.get("title", "")
    if url.startswith(("http://", "https://")):  # a page makes a link of it
        return {"type": "source-url", "sourceId": url, "url": url, "title": title or url}
    id = value.get("file_id") or title
    return {"type": "source-document", "sourceId": id, "mediaType": "text/plain", "title": title}


def _parts(reply: Reply, thread: Thread) -> list[Json]:
    parts: list[Json] = [{"type": "step-start"}]
    for kind in reply.pieces:
        if written := reply.written(kind):
            parts.append({"type": kind, "text": written, "state": "done"})
    for call in reply.calls.values():
        is_callers = call.state == "external" and thread.may_answer(call)
        part: Json = {"type": f"tool-{call.name}", "toolCallId": call.id, "input": call.arguments}
        part |= {"state": _state(call), "providerExecuted": not is_callers, **_question(call)}
        if part["state"] == "output-denied":
            part["approval"] = {"id": call.approval_id, "approved": False}
        elif call.result:
            part |= _outcome(call)
        elif call.state == "approval":
            part["approval"] = {"id": call.approval_id}
            part["approval"] |= {"descriptor": {"repeat": True}} if call.repeat else {}
        elif thread.status == "paused" and not is_callers:
            part |= {"state": "output-error", "errorText": _QUEUED}
        parts.append(part)
    return parts + [_note_part(*note) for note in reply.notes]
