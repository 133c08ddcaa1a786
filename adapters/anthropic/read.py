"""Reads Anthropic Messages replies."""

from collections.abc import Mapping
from typing import Any

from agentloop.adapters.counts import anthropic_usage
from agentloop.adapters.failures import classify
from agentloop.adapters.functions import arguments_text, reasoning_text
from agentloop.adapters.reader import Draft, Reader
from agentloop.adapters.wire import present
from agentloop.data.errors import ContextOverflowError
from agentloop.data.jsontext import loads
from agentloop.data.messages import Json, Stop

_STOPS: dict[str, Stop] = {
    "end_turn": "end",
    "stop_sequence": "end",
    "tool_use": "end",
    "pause_turn": "pause",
    "compaction": "pause",
    "max_tokens": "length",
    "refusal": "refusal",
    "schema_enforcement_failed": "malformed",
}
_PIECES = {"text_delta": "text", "thinking_delta": "thinking", "input_json_delta": "partial_json"}


class MessagesReader(Reader):
    def __init__(self, names: Mapping[str, str] | None = None) -> None:
        super().__init__(names)
        self._open: dict[Any, tuple[Draft, Json]] = {}
        self._counts: Json = {}
        self._ending: Json = {}
        self._server_tools = False

    def body(self, body: Json) -> None:
        self._envelope(body)
        content = body["content"]
        for block in [{"type": "text", "text": content}] if isinstance(content, str) else content:
            self._close(*self._start(block))
        # A bare message, unlike a response, has no reason to give.
        self._conclude(body if "usage" in body else {"stop_reason": "end_turn", **body})

    def event(self, event: Json) -> None:
        kind = event.get("type")
        if kind == "content_block_delta":
            draft, block = self._open[event.get("index")]
            delta = event["delta"]
            if piece := _PIECES.get(delta["type"]):
                self.write(draft, delta[piece])
            elif delta["type"] == "citations_delta":
                draft.cited.append(delta["citation"])
            else:  # a signature, or a field of a block that is newer than this code
                for key, value in present(**delta).items():
                    if key != "type":
                        joins = isinstance(value, str)
                        block[key] = (block.get(key) or "") + value if joins else value
        elif kind == "content_block_start":
            self._open[event.get("index")] = self._start(event["content_block"])
        elif kind == "content_block_stop":
            if opened := self._open.pop(event.get("index"), None):
                self._close(*opened)
        elif kind == "message_start":
            self._envelope(event["message"])
            self._ending.update(present(container=event["message"].get("container")))
        elif kind == "message_delta":
            self._ending.update(present(**event["delta"]))
            self._count(event.get("usage"))
        elif kind == "message_stop":
            for opened in self._open.values():
                self._close(*opened)
            self._conclude(self._ending)
        elif kind == "error" or event.get("error"):
            raise classify(event)

    def _envelope(self, message: Json) -> None:
        if message.get("error"):
            raise classify(message)
        self.model, self.response_id = message.get("model"), message.get("id")
        self._count(message.get("usage"))

    def _count(self, counts: Json | None) -> None:
        self._counts.update(present(**counts or {}))

    def _start(self, given: Json) -> tuple[Draft, Json]:
        block = present(**given)
        block.pop("cache_control", None)
        kind = block["type"]
        if kind == "text":
            draft = self.open("text")
            self.write(draft, block.get("text", ""))
            draft.cited += block.get("citations", ())
        elif kind in ("thinking", "redacted_thinking", "reasoning"):
            draft = self.open("reasoning")
            self.write(draft, reasoning_text(block))
        elif kind == "tool_use":
            draft = self.open("call")
            draft.id, draft.name = str(block.get("id", "")), str(block.get("name", ""))
            draft.private = present(caller=block.get("caller"))
        else:
            draft = self.open("opaque")
            self._server_tools |= kind.endswith("_tool_result")
        return draft, block

    def _close(self, draft: Draft, block: Json) -> None:
        if draft.kind == "call":
            if not draft.pieces:
                self.write(draft, arguments_text(block.get("input")))
            self.complete(draft)
        elif draft.cited:
            draft.private["citations"] = draft.cited
        elif draft.kind == "opaque":
            try:
                draft.private = {**block, "input": loads(draft.text)} if draft.pieces else block
            except ValueError:  # cut off, as the stop reason will say
                draft.private = {}
        elif block["type"] == "redacted_thinking":
            draft.private = block
        elif block.get("signature") and block["type"] == "thinking":  # unsigned, it is refused
            draft.private = {**block, "thinking": draft.text}

    def _conclude(self, ending: Json) -> None:
        reason = ending.get("stop_reason")
        if reason == "model_context_window_exceeded":
            raise ContextOverflowError("the reply ran past the end of the context window.")
        if self._counts:
            self.usage = anthropic_usage(self._counts, self._server_tools)
        if container := ending.get("container"):
            self.keep_container(container)
        self.over = True
        explanation = (ending.get("stop_details") or {}).get("explanation")
        self.end(_STOPS.get(reason or "", "incomplete"), explanation or reason)
