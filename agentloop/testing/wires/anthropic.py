"""Writes replies as Anthropic's Messages API does."""

from collections.abc import AsyncIterator
from contextlib import suppress
from functools import cached_property

from agentloop.data.jsontext import dumps, loads
from agentloop.data.messages import Json
from agentloop.testing.script import Call, HttpError, StreamError
from agentloop.testing.signatures import sign
from agentloop.testing.wires.writer import Writer

_STOPS = {
    "length": "max_tokens",
    "pause": "pause_turn",
    "malformed": "schema_enforcement_failed",
}
_ERRORS = {
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    529: "overloaded_error",
}


def _tool_use(call: Call) -> Json:
    # Broken arguments stay text, so that they are as broken in a whole reply as in a stream.
    arguments = call.arguments
    with suppress(ValueError):
        arguments = loads(arguments or "{}")
    return {"type": "tool_use", "id": call.id, "name": call.name, "input": arguments}


class AnthropicWriter(Writer):
    call_prefix = "toolu"

    def whole(self) -> Json:
        words = {**_STOPS, "end": "tool_use" if self.reply.calls else "end_turn"}
        usage = self.usage
        cached = usage.cache_read_tokens + usage.cache_write_tokens
        return {
            "id": f"msg_{self.id}",
            "type": "message",
            "role": "assistant",
            "model": self.body["model"],
            "content": [*self._opening, *map(_tool_use, self.reply.calls)],
            "stop_reason": words.get(self.reply.stop, self.reply.stop),
            "stop_sequence": None,
            "usage": {
                "input_tokens": max(usage.input_tokens - cached, 0),
                "cache_read_input_tokens": usage.cache_read_tokens,
                "cache_creation_input_tokens": usage.cache_write_tokens,
                "output_tokens": usage.output_tokens,
                "output_tokens_details": {"thinking_tokens": usage.reasoning_tokens},
            },
        }

    async def content(self) -> AsyncIterator[bytes]:
        message: Json = {**self.whole(), "content": [], "stop_reason": None}
        message["usage"].update(output_tokens=1, output_tokens_details=None)
        yield self._event("message_start", message=message)
        yield self._event("ping")
        for index, block in enumerate(self._opening):
            text = block.get(block["type"]) or dumps(block["input"]).decode()
            async for event in self._block(index, block, text):
                yield event
        await self.reply.reach(0)
        for number, call in enumerate(self.reply.calls):
            index = len(self._opening) + number
            async for event in self._block(index, _tool_use(call), call.arguments):
                yield event
            await self.reply.reach(number + 1)

    def ending(self) -> bytes:
        message = self.whole()
        delta = {"stop_reason": message["stop_reason"], "stop_sequence": None}
        last = self._event("message_delta", delta=delta, usage=message["usage"])
        return last + self._event("message_stop")

    @classmethod
    def error(cls, fault: HttpError) -> Json:
        usual = "api_error" if fault.status >= 500 else "invalid_request_error"
        error: Json = {"type": fault.type or _ERRORS.get(fault.status, usual)}
        if fault.code:
            error["details"] = {"error_code": fault.code}
        return {"type": "error", "error": {**error, "message": fault.message}}

    @classmethod
    def failure(cls, fault: StreamError) -> Json:
        return cls.error(HttpError(529, fault.message, type=fault.code))

    @staticmethod
    def overflow(tokens: int, window: int) -> HttpError:
        return HttpError(400, f"prompt is too long: {tokens} tokens > {window} maximum")

    @cached_property
    def _opening(self) -> list[Json]:
        """The blocks before the calls."""
        reply = self.reply
        blocks: list[Json] = []
        if reply.reasoning:
            signature = sign(self.body, reply.reasoning)
            blocks.append({"type": "thinking", "thinking": reply.reasoning, "signature": signature})
        if reply.text:
            blocks.append({"type": "text", "text": reply.text})
        if reply.stop == "pause":  # a turn only pauses in the middle of a server tool's work
            search = {"id": f"srvtoolu_{self.id}", "name": "web_search", "input": {"query": "more"}}
            blocks.append({"type": "server_tool_use", **search})
        return blocks

    async def _block(self, index: int, block: Json, text: str) -> AsyncIterator[bytes]:
        kind = block["type"]
        empty: Json
        if "input" in block:
            empty, delta, field = {**block, "input": {}}, "input_json_delta", "partial_json"
        else:
            empty, delta, field = {**dict.fromkeys(block, ""), "type": kind}, f"{kind}_delta", kind
        yield self._event("content_block_start", index=index, content_block=empty)
        async for chunk in self.reply.chunks(text):
            yield self._delta(index, {"type": delta, field: chunk})
        if kind == "thinking":
            yield self._delta(index, {"type": "signature_delta", "signature": block["signature"]})
        yield self._event("content_block_stop", index=index)

    def _delta(self, index: int, delta: Json) -> bytes:
        return self._event("content_block_delta", index=index, delta=delta)

    def _event(self, kind: str, **fields: object) -> bytes:
        return self.event({"type": kind, **fields})
