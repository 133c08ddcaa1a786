"""Reads Responses replies."""

from collections.abc import Mapping
from typing import Any

from agentloop.adapters.failures import classify
from agentloop.adapters.functions import arguments_text, read_usage
from agentloop.adapters.reader import Draft, Kind, Reader
from agentloop.data.messages import Json, Stop

_KINDS: dict[str, Kind] = {
    "message": "text",
    "reasoning": "reasoning",
    "function_call": "call",
}
_DELTAS: dict[str, Kind] = {
    "response.output_text.delta": "text",
    "response.function_call_arguments.delta": "call",
    "response.reasoning_summary_text.delta": "reasoning",
    "response.reasoning_text.delta": "reasoning",
}
_ENDINGS = ("completed", "incomplete", "failed", "cancelled")
_INCOMPLETE: dict[str, Stop] = {"max_output_tokens": "length", "content_filter": "refusal"}


def _kept(item: Json, *keys: str) -> Json:
    return {key: item[key] for key in keys if item.get(key) is not None}


class ResponsesReader(Reader):
    def __init__(self, names: Mapping[str, str] | None = None) -> None:
        super().__init__(names)
        self._by_index: dict[Any, Draft] = {}
        self._by_id: dict[Any, Draft] = {}
        self._done: set[Draft] = set()
        self._refusal = ""
        self._cut = False

    def body(self, body: Json) -> None:
        if "output" not in body and not body.get("error"):
            if not (body.get("role") == "assistant" or body["type"] in _KINDS):
                raise ValueError("it has no output")
            body = {"output": [body], "status": "completed"}
        self._conclude(body, body.get("status"))

    def event(self, event: Json) -> None:
        kind = event.get("type", "")
        if written := _DELTAS.get(kind):
            self.write(self._draft(written, event, event.get("item_id")), event["delta"])
        elif kind in ("response.output_item.added", "response.output_item.done"):
            item = event["item"]
            draft = self._draft(_KINDS.get(item["type"], "opaque"), event, item.get("id"), item)
            if kind.endswith("done"):
                self._item(draft, item)
            elif draft.kind == "call":
                self._name(draft, item)
        elif kind == "response.function_call_arguments.done":
            draft = self._draft("call", event, event.get("item_id"))
            self.settle(draft, arguments_text(event.get("arguments")) or draft.text)
            self.complete(draft)
        elif kind == "response.reasoning_summary_part.added" and event.get("summary_index"):
            self.write(self._draft("reasoning", event, event.get("item_id")), "\n\n")
        elif kind.removeprefix("response.") in _ENDINGS:
            status = kind.removeprefix("response.")
            stated = event["response"].get("status")  # some servers end every reply as "completed"
            self._conclude(event["response"], stated if stated in _ENDINGS[1:] else status)
        elif kind == "error" or event.get("error"):
            raise classify(event)

    def _draft(self, kind: Kind, event: Json, id: Any, item: Json | None = None) -> Draft:
        """The item that an event is about. Some servers give no index, and some no steady id."""
        index = event.get("output_index")
        draft = self._by_id.get(id) if index is None else self._by_index.get(index)
        if draft is None and index is None and not event["type"].endswith("added"):
            draft = self._by_index.get(None)
        call_id = item and item.get("call_id")
        another = draft is not None and call_id and draft.id not in ("", call_id)
        if draft is None or draft.kind != kind or another:
            draft = (another and self._by_id.get(call_id)) or self.open(kind)
        self._by_index[index] = draft
        for key in (id, call_id):
            if key:
                self._by_id[key] = draft
        return draft

    def _name(self, draft: Draft, item: Json) -> None:
        draft.id, draft.name = str(item.get("call_id") or ""), str(item.get("name") or "")
        draft.private = _kept(item, "id", "namespace", "caller")

    def _item(self, draft: Draft, item: Json) -> None:
        self._done.add(draft)
        content = item.get("content") or ()
        self._cut |= draft.kind in ("call", "text") and item.get("status") == "incomplete"
        if draft.kind == "call":
            self._name(draft, item)
            self.settle(draft, arguments_text(item.get("arguments")) or draft.text)
            if not self._cut:
                self.complete(draft)
        elif draft.kind == "text":
            parts = [{"text": content}] if isinstance(content, str) else content
            if "stop_reason" in item or any(part.get("type") == "tool_use" for part in parts):
                raise ValueError("it is a message of Anthropic's")
            self.settle(draft, "".join(part.get("text") or "" for part in parts) or draft.text)
            self._refusal += "".join(part.get("refusal") or "" for part in parts)
            draft.commentary = item.get("phase") == "commentary"
            draft.private = _kept(item, "id", "phase")
            if notes := [note for part in parts for note in part.get("annotations") or ()]:
                draft.private["annotations"] = notes
        elif draft.kind == "reasoning":
            summary = item.get("summary") or []
            if not draft.pieces:
                self.write(draft, "\n\n".join(part["text"] for part in (*summary, *content)))
            if item.get("encrypted_content") or content:  # nothing is stored for an id to name
                kept = _kept(item, "type", "id", "encrypted_content")
                draft.private = {**kept, "summary": summary}
                if content:
                    draft.private["content"] = content
        else:
            draft.private = _kept(item, *item)

    def _conclude(self, response: Json, status: Any) -> None:
        if response.get("error") or status == "failed":
            raise classify(response.get("error") or "the response failed")
        # The last event repeats every item, and is all that some servers send of them.
        streamed: dict[Kind, list[Draft]] = {}
        for draft in reversed(self._drafts):
            streamed.setdefault(draft.kind, []).append(draft)
        for item in response.get("output") or ():
            kind = _KINDS.get(item.get("type") or "message", "opaque")
            draft = streamed[kind].pop() if streamed.get(kind) else self.open(kind)
            if draft not in self._done:
                self._item(draft, item)
        self.over = True
        self.model, self.response_id = response.get("model"), response.get("id")
        if counts := response.get("usage"):
            self.usage = read_usage(counts, "input", "output")
        reason = (response.get("incomplete_details") or {}).get("reason")
        if self._refusal:
            self.end("refusal", self._refusal)
        elif reason or status == "incomplete" or self._cut:
            self.end(_INCOMPLETE.get(reason or "", "incomplete"), reason or "incomplete")
        else:
            self.end("end" if status in ("completed", "complete") else "incomplete", status)
