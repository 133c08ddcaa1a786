"""Writes replies as OpenAI's Chat Completions does, with reasoning as compatible servers add it."""

from collections.abc import AsyncIterator

from agentloop.data.messages import Json
from agentloop.testing.script import Call, HttpError
from agentloop.testing.wires.writer import CREATED, Writer


def _call(call: Call, arguments: str) -> Json:
    function = {"name": call.name, "arguments": arguments}
    return {"id": call.id, "type": "function", "function": function}


class ChatWriter(Writer):
    def whole(self) -> Json:
        reply = self.reply
        text = reply.text or (None if reply.calls else "")
        message: Json = {"role": "assistant", "content": text, "refusal": None}
        if reply.reasoning:
            message["reasoning_content"] = reply.reasoning
        if reply.calls:
            message["tool_calls"] = [_call(call, call.arguments) for call in reply.calls]
        choice = {"index": 0, "message": message, "finish_reason": self._finish_reason()}
        return self._envelope("chat.completion", choices=[choice], usage=self._usage())

    async def content(self) -> AsyncIterator[bytes]:
        yield self._delta({"role": "assistant", "content": "", "refusal": None})
        async for chunk in self.reply.chunks(self.reply.reasoning):
            yield self._delta({"reasoning_content": chunk})
        async for chunk in self.reply.chunks(self.reply.text):
            yield self._delta({"content": chunk})
        await self.reply.reach(0)
        for index, call in enumerate(self.reply.calls):
            yield self._delta({"tool_calls": [{"index": index, **_call(call, "")}]})
            async for chunk in self.reply.chunks(call.arguments):
                more = {"index": index, "function": {"arguments": chunk}}
                yield self._delta({"tool_calls": [more]})
            await self.reply.reach(index + 1)

    def ending(self) -> bytes:
        events = self._delta({}, self._finish_reason())
        if (self.body.get("stream_options") or {}).get("include_usage"):
            events += self._chunk(choices=[], usage=self._usage())
        return events + b"data: [DONE]\n\n"

    @staticmethod
    def overflow(tokens: int, window: int) -> HttpError:
        message = (
            f"This model's maximum context length is {window} tokens. However, your messages "
            f"resulted in {tokens} tokens. Please reduce the length of the messages."
        )
        return HttpError(400, message, code="context_length_exceeded")

    def _delta(self, delta: Json, finish_reason: str | None = None) -> bytes:
        return self._chunk(choices=[{"index": 0, "delta": delta, "finish_reason": finish_reason}])

    def _chunk(self, **fields: object) -> bytes:
        return self.event(self._envelope("chat.completion.chunk", **fields))

    def _envelope(self, kind: str, **fields: object) -> Json:
        head = {"id": f"chatcmpl-{self.id}", "object": kind, "created": CREATED}
        return {**head, "model": self.body["model"], **fields}

    def _finish_reason(self) -> str:
        words = {"end": "tool_calls" if self.reply.calls else "stop", "refusal": "content_filter"}
        return words.get(self.reply.stop, self.reply.stop)

    def _usage(self) -> Json:
        usage = self.usage
        return {
            "prompt_tokens": usage.input_tokens,
            "completion_tokens": usage.output_tokens,
            "total_tokens": usage.total_tokens,
            "prompt_tokens_details": {
                "cached_tokens": usage.cache_read_tokens,
                "cache_write_tokens": usage.cache_write_tokens,
            },
            "completion_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
        }
