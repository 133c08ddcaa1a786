"""Reads Responses replies."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from agentloop.adapters.counts import count, openai_usage
from agentloop.adapters.failures import classify
from agentloop.adapters.functions import arguments_text
from agentloop.adapters.reader import Draft, Kind, Reader
from agentloop.data.messages import Json, Stop

_KINDS: dict[str, Kind] = {
    "message": "text",
    "reasoning": "reasoning",
    "function_call": "call",
}
TOOL_ARGUMENTS = {"custom_tool_call": "input", "apply_patch_call": "operation"}
"""Calls to the provider's kinds of tool that a user's function can run, with its one argument."""
_CLIENT_CALLS = (*TOOL_ARGUMENTS, "computer_call", "local_shell_call", "shell_call")
_PLACES = ("start_index", "end_index", "index")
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


def _moved(note: Json, offset: int) -> Json:
    return {**note, **{key: note[key] + offset for key in _kept(note, *_PLACES)}}


def _tool_name(item: Json) -> str:
    return str(item.get("name") or item["type"].removesuffix("_call"))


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
            draft = self._draft(self._kind(item), event, item.get("id"), item)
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

    def _kind(self, item: Json) -> Kind:
        if item.get("type") in TOOL_ARGUMENTS and _tool_name(item) in self._names:
            return "call"
        return _KINDS.get(item.get("type") or "message", "opaque")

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
        if item.get("type") in TOOL_ARGUMENTS:
            draft.name, draft.private["type"] = _tool_name(item), item["type"]

    def _item(self, draft: Draft, item: Json) -> None:
        self._done.add(draft)
        content = item.get("content") or ()
        self._cut |= draft.kind in ("call", "text") and item.get("status") == "incomplete"
        if draft.kind == "call":
            self._name(draft, item)
            only = TOOL_ARGUMENTS.get(item.get("type", ""))
            arguments = {only: item[only]} if only else item.get("arguments")
            self.settle(draft, arguments_text(arguments) or draft.text)
            if not self._cut:
                self.complete(draft)
        elif draft.kind == "text":
            parts: Any = [{"text": content}] if isinstance(content, str) else content
            if "stop_reason" in item or any(part.get("type") == "tool_use" for part in parts):
                raise ValueError("it is a message of Anthropic's")
            self.settle(draft, "".join(part.get("text") or "" for part in parts) or draft.text)
            self._refusal += "".join(part.get("refusal") or "" for part in parts)
            draft.commentary = item.get("phase") == "commentary"
            draft.private = _kept(item, "id", "phase")
            offset, draft.cited = 0, []
            for part in parts:  # the parts become one text
                draft.cited += [_moved(note, offset) for note in part.get("annotations") or ()]
                offset += len(part.get("text") or "")
            if draft.cited:
                draft.private["annotations"] = draft.cited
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
            kind = self._kind(item)
            draft = streamed[kind].pop() if streamed.get(kind) else self.open(kind)
            if draft not in self._done:
                self._item(draft, item)
        self.over = True
        self.model, self.response_id = response.get("model"), response.get("id")
        if response.get("usage"):
            self._count(response)
        reason = (response.get("incomplete_details") or {}).get("reason")
        if self._refusal:
            self.end("refusal", self._refusal)
        elif reason or status == "incomplete" or self._cut:
            self.end(_INCOMPLETE.get(reason or "", "incomplete"), reason or "incomplete")
        elif unanswered := self._unanswered():
            self.stop, self.problem = "incomplete", _cannot_answer(unanswered[0])
        else:
            self.end("end" if status in ("completed", "complete") else "incomplete", status)

    def _count(self, response: Json) -> None:
        items = [draft.private for draft in self._drafts if draft.kind == "opaque"]
        served = any(str(item.get("type")).endswith("_call") for item in items)
        tier = response.get("service_tier")
        self.usage = openai_usage(response["usage"], "input", "output", tier, served)
        # Opening a page, or looking in one, is not billed.
        searches = count(response, "tool_usage", "web_search", "num_requests") or sum(
            (item.get("action") or {}).get("type", "search") == "search"
            for item in items
            if item.get("type") == "web_search_call" and item.get("status") != "failed"
        )
        if searches:
            self.usage = replace(self.usage, web_searches=searches)

    def _unanswered(self) -> list[Json]:
        """The items that wait for the client, and that no tool of the agent's can answer."""
        waiting: dict[Any, Json] = {}
        for draft in self._drafts:
            item, kind = draft.private, str(draft.private.get("type"))
            if draft.kind == "text" and not draft.commentary:
                # xAI reports searches that it ran itself as custom calls, and then answers.
                waiting = {k: v for k, v in waiting.items() if not _tool_name(v).startswith("x_")}
            elif draft.kind != "opaque":
                continue
            elif kind.endswith("_output"):
                waiting.pop(item.get("call_id"), None)
            elif (item.get("environment") or {}).get("type") == "container_reference":
                continue
            elif (
                kind in _CLIENT_CALLS
                or kind.endswith("_request")
                or item.get("execution") == "client"
            ):
                waiting[item.get("call_id") or item.get("id")] = item
        return list(waiting.values())


def _cannot_answer(item: Json) -> str:
    kind, advice = item["type"], "Take its tool out of the settings' extra."
    if kind in TOOL_ARGUMENTS:
        advice = f"Give the agent a tool {_tool_name(item)}({TOOL_ARGUMENTS[kind]})."
    elif kind == "mcp_approval_request":
        advice = 'Connect to that MCP server from the agent, or set "require_approval" to "never".'
    return f"It waits for an answer to its {kind}, which the agent cannot give. {advice}"
