"""Reads Chat Completions replies, with the liberties that compatible servers take."""

from collections.abc import Mapping
from typing import Any

from agentloop.adapters.counts import openai_usage
from agentloop.adapters.failures import classify
from agentloop.adapters.functions import arguments_text, reasoning_text
from agentloop.adapters.reader import END_OF_STREAM, Draft, Reader
from agentloop.data.errors import ContextOverflowError, ModelError, UnavailableError
from agentloop.data.messages import AssistantMessage, Json, Stop

_REASONS: dict[Stop, str] = {
    "end": "stop tool_calls function_call end_turn stop_sequence tool_use eos eos_token complete "
    "completed tool_call finish",
    "pause": "pause_turn compaction",
    "length": "length max_tokens model_length max_output_tokens",
    "refusal": "content_filter refusal safety recitation prohibited_content blocklist sensitive",
    "malformed": "malformed_function_call schema_enforcement_failed unexpected_tool_call",
}
STOPS = {reason: stop for stop, reasons in _REASONS.items() for reason in reasons.split()}
_FAILED = ("error", "network_error", "insufficient_system_resource", "abort")
_OVERFLOWED = "model_context_window_exceeded"
REASONING_BLOCKS = ("thinking", "redacted_thinking", "reasoning")
_CALL_EXTRAS = ("extra_content", "provider_specific_fields")
_SERVER_WORK = ("server_tool_calls", "web_search_results", "tool_results", "compaction_blocks")
"""Where LiteLLM puts the blocks of a provider's own tools."""


class ChatReader(Reader):
    def __init__(self, names: Mapping[str, str] | None = None) -> None:
        super().__init__(names)
        self._text: Draft | None = None
        self._thought: Draft | None = None
        self._served: Draft | None = None
        self._by_index: dict[Any, Draft] = {}
        self._by_id: dict[str, Draft] = {}
        self._refusal: list[str] = []
        self._tier: Any = None
        self._sources: list[Any] = []

    def body(self, body: Json) -> None:
        if "role" in body:
            blocks = content if isinstance(content := body.get("content"), list) else ()
            uses_tools = any(block.get("type") == "tool_use" for block in blocks)
            if "stop_sequence" in body or (uses_tools and not body.get("tool_calls")):
                raise ValueError("it is a message of Anthropic's")
            body = {"choices": [{"message": body, "finish_reason": "stop"}]}
        self._envelope(body)
        choice = body["choices"][0]
        self._delta(choice["message"], streamed=False)
        self._conclude(choice)

    def event(self, event: Json) -> None:
        if event is END_OF_STREAM:
            self.over = True
            if self.stop is None:
                self._conclude({})
            return
        choices = event.get("choices") or ()
        if (
            not (choices and self.model)
            or event.get("usage")
            or "error" in event
            or "x_groq" in event
        ):
            self._envelope(event)
        for choice in choices:
            if choice.get("index"):
                continue
            if delta := choice.get("delta"):
                if self._text and len(delta) == 1 and type(text := delta.get("content")) is str:
                    self.write(self._text, text)
                else:
                    self._delta(delta, streamed=True)
            if choice.get("finish_reason") or choice.get("error"):
                if not self._drafts and choice.get("message"):  # a whole reply as one event
                    self._delta(choice["message"], streamed=False)
                self._conclude(choice)

    def _envelope(self, body: Json) -> None:
        if body.get("error") or body.get("object") == "error":
            raise classify(body)
        self.model = body.get("model") or self.model
        self.response_id = body.get("id") or self.response_id
        self._tier = body.get("service_tier") or self._tier
        self._sources = body.get("search_results") or body.get("citations") or self._sources
        if counts := body.get("usage") or (body.get("x_groq") or {}).get("usage"):
            self.usage = openai_usage(
                counts, "prompt", "completion", self._tier, bool(self._served)
            )

    def finish(self) -> AssistantMessage:
        if self._text and not self._text.cited:  # Perplexity and xAI list theirs beside the reply
            self._text.cited += self._sources
        return super().finish()

    def _conclude(self, choice: Json) -> None:
        if choice.get("error"):
            raise classify(choice)
        reason = str(choice.get("finish_reason") or "").lower()
        # A gateway's own word for the reason may hide the model's.
        native = (choice.get("provider_specific_fields") or choice).get("native_finish_reason")
        native = str(native).lower()
        if STOPS.get(native, "end") != "end" or native in (*_FAILED, _OVERFLOWED):
            reason = native
        elif "malformed_function_call" in reason:
            reason = "malformed_function_call"
        if reason in _FAILED:
            raise UnavailableError(f"the provider gave up part-way through the reply ({reason}).")
        if reason == _OVERFLOWED:
            raise ContextOverflowError("the reply ran past the end of the context window.")
        if self._refusal:
            self.end("refusal", "".join(self._refusal))
        elif not reason and self._calls and all(call.whole for call in self._calls):
            self.end("end")
        elif self.stop in (None, "end"):
            self.end(STOPS.get(reason, "incomplete"), reason or None)

    def _delta(self, delta: Json, streamed: bool) -> None:
        for name in ("reasoning_content", "reasoning"):
            if (thought := delta.get(name)) and isinstance(thought, str):
                self._thinking().private["text_field"] = name
                self.write(self._thinking(), thought)
                break
        for name in ("reasoning_details", "thinking_blocks", "reasoning_items"):
            for block in delta.get(name) or ():
                kept = self._thinking().private.setdefault("fields", {}).setdefault(name, [])
                self._add_block(kept, block, streamed and name != "reasoning_items")
        if content := delta.get("content"):
            self._content(content)
        if notes := delta.get("annotations"):
            self._writing().private.setdefault("annotations", []).extend(notes)
            self._writing().cited += notes
        if fields := delta.get("provider_specific_fields"):
            self._server_work(fields)
        if refusal := delta.get("refusal"):
            self._refusal.append(str(refusal))
        for call in delta.get("tool_calls") or ():
            self._tool_call(call, streamed)
        if (legacy := delta.get("function_call")) and not delta.get("tool_calls"):
            self._tool_call({"function": legacy}, streamed)

    def _server_work(self, fields: Json) -> None:
        if work := {name: fields[name] for name in _SERVER_WORK if fields.get(name)}:
            self._served = self._served or self.open("opaque")
            self._served.private.setdefault("provider_specific_fields", {}).update(work)
        # LiteLLM gives Claude's citations one at a time in a stream, and else in a list a block.
        for notes in fields.get("citations") or [fields.get("citation")]:
            if notes:
                self._writing().cited += notes if isinstance(notes, list) else [notes]
        if container := fields.get("container"):
            self.keep_container(container)

    def _writing(self) -> Draft:
        self._text = self._text or self.open("text")
        return self._text

    def _thinking(self) -> Draft:
        self._thought = self._thought or self.open("reasoning")
        return self._thought

    def _add_block(self, kept: list[Json], block: Json, streamed: bool) -> None:
        """Signed reasoning is streamed in pieces, and must go back whole."""
        block = {key: value for key, value in block.items() if value is not None}
        last = kept[-1] if kept else {}
        same = all(last.get(key) == block.get(key) for key in ("type", "index"))
        if not (streamed and kept and same) or last.get("signature") or "data" in block:
            kept.append(block)
            return
        for key, value in block.items():
            if key not in ("text", "summary", "thinking"):
                last[key] = value
            elif not (block.get("signature") and value == last.get(key)):  # a closing repeat
                last[key] = last.get(key, "") + value

    def _content(self, content: Any) -> None:
        blocks: list[Json] = [{"text": content}] if isinstance(content, str) else content
        for block in blocks:
            if block.get("type") in REASONING_BLOCKS:
                self.write(self._thinking(), reasoning_text(block))
            elif block.get("type") == "refusal":
                self._refusal.append(str(block["refusal"]))
            elif text := block.get("text"):
                self.write(self._writing(), text)

    def _tool_call(self, call: Json, streamed: bool) -> None:
        if call.get("custom") and not call.get("function"):
            raise ModelError(
                f"the model called the custom tool {call['custom'].get('name')!r}, which only the "
                'Responses API can answer here. Use "openai:NAME", or make it a function.'
            )
        function = call.get("function") or {}
        id, name = str(call.get("id") or ""), str(function.get("name") or "")
        arguments = arguments_text(function.get("arguments"))
        draft = self._continued(call.get("index"), id, name, arguments) if streamed else None
        draft = draft or self.open("call")
        self._by_index[call.get("index")] = self._by_index[None] = self._by_id[id] = draft
        draft.id = draft.id or id
        draft.name += name.removeprefix(draft.name)
        draft.private.update({key: call[key] for key in _CALL_EXTRAS if call.get(key)})
        if not (draft.whole and name and arguments == draft.text):
            self.write(draft, arguments)
        if draft.whole:
            self.complete(draft)

    def _continued(self, index: Any, id: str, name: str, arguments: str) -> Draft | None:
        """The call that a fragment adds to, or `None` if it begins one."""
        draft = self._by_index.get(index)
        if draft is None:
            return None
        if id and draft.id and id != draft.id:
            return self._by_id.get(id) or (None if name else draft)
        if name and draft.name and draft.pieces:
            repeated = name == draft.name and not (draft.whole and arguments.strip() and not id)
            return draft if repeated else None
        return draft
