"""Writes each protocol's requests by hand, so that a test can send what no honest client would."""

import copy
import json
import uuid
from contextlib import asynccontextmanager
from urllib.parse import quote

from ag_ui.core import Event, Message
from pydantic import TypeAdapter

EVENT, MESSAGES = TypeAdapter(Event), TypeAdapter(list[Message])


class Client:
    thread = "t"

    def __init__(self, http):
        self.http, self.caller = http, {"owner": "ana", "can_approve": True}

    def acting_as(self, owner, thread="t", **more):
        other = copy.copy(self)
        other.caller, other.thread = {"owner": owner, **more}, thread
        return other

    @property
    def headers(self):
        return {"caller": json.dumps(self.caller)}

    async def post(self, body):
        return await self.http.post(self.path, json=body, headers=self.headers)

    async def send(self, *messages, **more):
        return await self.post(self.body(*messages, **more))

    @asynccontextmanager
    async def open(self, *messages):
        """The lines of a response, from its first event on."""
        body = self.body(*messages)
        async with self.http.stream("POST", self.path, json=body, headers=self.headers) as response:
            assert response.status_code == 200
            lines = response.aiter_lines()
            await anext(lines)
            yield lines

    async def call(self, method, what):
        url = f"{self.path}/{quote(self.thread, safe='')}/{what}"
        return await self.http.request(method, url, headers=self.headers)

    async def history(self):
        return (await self.call("GET", "messages")).json()

    def events(self, response):
        assert response.status_code == 200, response.text
        lines = [line[6:] for line in response.text.split("\n") if line.startswith("data: ")]
        return [json.loads(line) for line in lines if line != "[DONE]"]

    def text(self, response):
        return "".join(e["delta"] for e in self.events(response) if e["type"] == self.delta)


class AgUiClient(Client):
    path, delta = "/ag-ui", "TEXT_MESSAGE_CONTENT"

    def body(self, *messages, tools=(), regenerate=False, **more):
        ids = {"threadId": self.thread, "runId": uuid.uuid4().hex}
        props = {"forwardedProps": {"regenerate": regenerate}}
        return {**ids, "messages": list(messages), "tools": list(tools), **props, **more}

    def message(self, role, text, id=None):
        return {"id": id or text, "role": role, "content": text}

    def with_file(self, url):
        source = {"type": "url", "value": url, "mimeType": "image/png"}
        return {"id": "file", "role": "user", "content": [{"type": "image", "source": source}]}

    def result(self, call_id, value):
        content = value if isinstance(value, str) else json.dumps(value)
        return {"id": "result", "role": "tool", "toolCallId": call_id, "content": content}

    def approval(self, response):
        return self.events(response)[-1]["outcome"]["interrupts"][0]["id"]

    async def decide(self, id, approved, **more):
        payload = {"approved": approved, **more}
        return await self.send(
            resume=[{"interruptId": id, "status": "resolved", "payload": payload}]
        )

    def events(self, response):
        events = super().events(response)
        for event in events:
            assert not EVENT.validate_python(event).model_extra
        return events

    async def history(self):
        MESSAGES.validate_python(messages := await super().history())
        return messages


class AiSdkClient(Client):
    path, delta = "/ai-sdk", "text-delta"

    def body(self, *messages, tools=(), regenerate=False):
        trigger = "regenerate-message" if regenerate else "submit-message"
        tools = {tool["name"]: tool for tool in tools}
        return {"id": self.thread, "messages": list(messages), "trigger": trigger, "tools": tools}

    def message(self, role, text, id=None):
        return {"id": id or text, "role": role, "parts": [{"type": "text", "text": text}]}

    def with_file(self, url):
        part = {"type": "file", "url": url, "mediaType": "image/png"}
        return {"id": "file", "role": "user", "parts": [part]}

    def result(self, call_id, value):
        return self._part(toolCallId=call_id, state="output-available", output=value)

    def approval(self, response):
        return next(e["approvalId"] for e in self.events(response) if "approvalId" in e)

    async def decide(self, id, approved, **more):
        approval = {"id": id, "approved": approved, **more}
        return await self.send(self._part(state="approval-responded", approval=approval))

    def _part(self, **part):
        return {"id": "reply", "role": "assistant", "parts": [{"type": "tool-any", **part}]}
