"""Writes replies as OpenAI's Responses API does."""

from collections.abc import AsyncIterator
from functools import cached_property

from agentloop.data.messages import Json
from agentloop.testing.script import HttpError, StreamError
from agentloop.testing.signatures import encrypted
from agentloop.testing.wires.writer import CREATED, Writer

_REASONS = {"length": "max_output_tokens", "refusal": "content_filter", "incomplete": "steered"}


class ResponsesWriter(Writer):
    _sequence = -1

    def whole(self) -> Json:
        usage, stop = self.usage, self.reply.stop
        return {
            **self._begun(),
            "status": "completed" if stop == "end" else "incomplete",
            "incomplete_details": None if stop == "end" else {"reason": _REASONS.get(stop, stop)},
            "output": self._output,
            "usage": {
                "input_tokens": usage.input_tokens,
                "input_tokens_details": {
                    "cached_tokens": usage.cache_read_tokens,
                    "cache_write_tokens": usage.cache_write_tokens,
                },
                "output_tokens": usage.output_tokens,
                "output_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
                "total_tokens": usage.total_tokens,
            },
        }

    async def content(self) -> AsyncIterator[bytes]:
        yield self._event("created", response=self._begun())
        yield self._event("in_progress", response=self._begun())
        first_call = len(self._output) - len(self.reply.calls)
        write = {"reasoning": self._thought, "message": self._text, "function_call": self._call}
        for index, item in enumerate(self._output):
            if index >= first_call:
                await self.reply.reach(index - first_call)
            async for event in write[item["type"]](item, index):
                yield event
            yield self._event("output_item.done", output_index=index, item=item)
        await self.reply.reach(len(self.reply.calls))

    def ending(self) -> bytes:
        response = self.whole()
        return self._event(response["status"], response=response)

    def broken(self, fault: StreamError) -> bytes:
        error = {"code": fault.code or "server_error", "message": fault.message}
        return self._event("failed", response={**self._begun(), "status": "failed", "error": error})

    @staticmethod
    def overflow(tokens: int, window: int) -> HttpError:
        message = "Your input exceeds the context window of this model. Please adjust your input."
        return HttpError(400, message, code="context_length_exceeded")

    @cached_property
    def _output(self) -> list[Json]:
        reply = self.reply
        items: list[Json] = []
        if reply.text:
            part = {"type": "output_text", "text": reply.text, "annotations": [], "logprobs": []}
            items.append({"type": "message", "role": "assistant", "content": [part]})
        for call in reply.calls:
            fields = {"call_id": call.id, "name": call.name, "arguments": call.arguments}
            items.append({"type": "function_call", **fields})
        for index, item in enumerate(items):
            # The "r" tells the rules that this item must travel with the reasoning before it.
            mark = "r" if reply.reasoning and not index else index
            prefix = "msg" if item["type"] == "message" else "fc"
            item.update(id=f"{prefix}_{self.id}_{mark}", status="completed")
        if items and reply.stop == "length":
            items[-1]["status"] = "incomplete"
        if reply.reasoning:
            summary = [{"type": "summary_text", "text": reply.reasoning}]
            thought = {"type": "reasoning", "id": f"rs_{self.id}", "summary": summary}
            items.insert(0, {**thought, "encrypted_content": encrypted(f"rs_{self.id}")})
        return items

    async def _thought(self, item: Json, index: int) -> AsyncIterator[bytes]:
        at, part = {"item_id": item["id"], "output_index": index}, item["summary"][0]
        at["summary_index"] = 0
        yield self._added(index, {"type": "reasoning", "id": item["id"], "summary": []})
        yield self._event("reasoning_summary_part.added", **at, part={**part, "text": ""})
        async for chunk in self.reply.chunks(part["text"]):
            yield self._event("reasoning_summary_text.delta", **at, delta=chunk)
        yield self._event("reasoning_summary_text.done", **at, text=part["text"])
        yield self._event("reasoning_summary_part.done", **at, part=part)

    async def _text(self, item: Json, index: int) -> AsyncIterator[bytes]:
        at, part = {"item_id": item["id"], "output_index": index}, item["content"][0]
        at["content_index"] = 0
        yield self._added(index, {**item, "status": "in_progress", "content": []})
        yield self._event("content_part.added", **at, part={**part, "text": ""})
        async for chunk in self.reply.chunks(part["text"]):
            yield self._event("output_text.delta", **at, delta=chunk, logprobs=[])
        yield self._event("output_text.done", **at, text=part["text"], logprobs=[])
        yield self._event("content_part.done", **at, part=part)

    async def _call(self, item: Json, index: int) -> AsyncIterator[bytes]:
        at = {"item_id": item["id"], "output_index": index}
        yield self._added(index, {**item, "status": "in_progress", "arguments": ""})
        async for chunk in self.reply.chunks(item["arguments"]):
            yield self._event("function_call_arguments.delta", **at, delta=chunk)
        yield self._event("function_call_arguments.done", **at, arguments=item["arguments"])

    def _added(self, index: int, item: Json) -> bytes:
        return self._event("output_item.added", output_index=index, item=item)

    def _event(self, kind: str, **fields: object) -> bytes:
        self._sequence += 1
        return self.event({"type": f"response.{kind}", "sequence_number": self._sequence, **fields})

    def _begun(self) -> Json:
        return {
            "id": f"resp_{self.id}",
            "object": "response",
            "created_at": CREATED,
            "model": self.body["model"],
            "status": "in_progress",
            "error": None,
            "output": [],
            "parallel_tool_calls": self.body.get("parallel_tool_calls", True),
            "tool_choice": self.body.get("tool_choice", "auto"),
            "tools": self.body.get("tools", []),
        }
