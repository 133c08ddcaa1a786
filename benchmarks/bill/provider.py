"""The script of a provider that plays a job's replies, and bills each request."""

import asyncio
import json
import re
import time
from collections import deque
from dataclasses import replace

from agentloop import Usage
from agentloop.testing import HttpError, Received, Reply, call
from agentloop.testing.wires import WRITERS
from benchmarks.bill import prompts
from benchmarks.bill.caches import CACHES
from benchmarks.bill.jobs import SPECIALIST, Job, Step

QUIET_SECONDS = 1.5
"""In a crowd, replies begin once no request has come for this long, however slow the client is."""
_HAND_OVER = Step(SPECIALIST, f"transfer_to_{SPECIALIST}")
_SEARCHES = ("search_tools", "tool_search")


class Provider:
    """Reports real counts, which libraries go by when they compact."""

    def __init__(self, job: Job, wire: str) -> None:
        self.job, self.cache = job, CACHES[wire]()
        self.requests = self.summaries = 0
        self.summaries_billed, self.overflowed = 0.0, False
        self.results_changed = 0
        """The results that the next request did not hold as their tools gave them."""
        self.steps = deque(
            step for turn in job.turns for step in [_HAND_OVER] * turn.hands_over + turn.steps
        )
        self._searched, self._latest, self._result = False, 0.0, ""
        self._on_server = False

    async def __call__(self, request: Received) -> Reply | HttpError:
        prompt = prompts.read(request)
        self.overflowed = bool(self.job.window and prompt[-1].end > self.job.window)
        if self.overflowed:
            return WRITERS[request.wire].overflow(prompt[-1].end, self.job.window)
        # A summary that is asked of the server is billed, but cannot be given. The library's own
        # summariser then stands in for it, free of charge.
        is_free, self._on_server = self._on_server, "compaction" in request.body
        before = self.cache.billed
        read, written, entries = (
            (0, 0, set()) if is_free else self.cache.charge(prompt, request.body)
        )
        self.requests, self._latest = self.requests + 1, time.monotonic()
        while self.job.together and (left := self._latest + QUIET_SECONDS - time.monotonic()) > 0:
            await asyncio.sleep(left)
        self.cache.entries |= entries
        if is_free or self._on_server or self._wants_summary(request, prompt):
            self.summaries += 1
            self.summaries_billed += self.cache.billed - before
            summary = f"Summary {self.summaries}. " + "A case was settled. " * 150
            is_tagged = "<summary>" in prompt[-1].text
            reply = Reply(f"<summary>{summary}</summary>" if is_tagged else summary)
        else:
            self._check(prompt)
            reply = self._next(request)
        output = prompts.tokens(reply.text + "".join(c.name + c.arguments for c in reply.calls))
        calls = [replace(each, id=f"call_{self.requests}") for each in reply.calls]
        usage = Usage(prompt[-1].end, output, read, written)
        return replace(reply, calls=calls, usage=usage, chunk_size=10_000)

    def _wants_summary(self, request: Received, prompt: list[prompts.Block]) -> bool:
        asks = prompt[-1].kind == "user" and re.search("(?i)summari[sz]e", request.last_user)
        return bool(self.job.window and (asks or not request.body.get("tools")))

    def _check(self, prompt: list[prompts.Block]) -> None:
        """Leaving out what the model needs must not pass for a saving."""
        system = "".join(block.text for block in prompt if block.kind == "system")
        if self.job.instructions.strip() not in system:
            raise ValueError("the instructions were not sent")
        latest = next((block.text for block in reversed(prompt) if block.kind == "result"), "")
        self.results_changed += self._result not in latest
        self._result = ""

    def _next(self, request: Received) -> Reply:
        step, tools = self.steps[0], prompts.tools_of(request)
        search = next((name for name in _SEARCHES if name in tools), None)
        if step.tool and search and not self._searched:
            self._searched = True
            return Reply(calls=[self._search(search, tools[search], step.tool)])
        if self._searched and step.tool not in json.dumps(request.items[-1]):
            raise ValueError(f"the search did not find {step.tool}")
        self._searched, self._result = False, self.steps.popleft().result
        if step is _HAND_OVER:
            return Reply(calls=[call(step.tool)]) if step.tool in tools else Reply(step.text)
        if not step.tool:
            return Reply(step.text)
        if step.tool in tools:
            return Reply(step.text, [call(step.tool, **step.arguments)])
        return Reply(step.text, [call("call_tool", name=step.tool, arguments=step.arguments)])

    def _search(self, name: str, definition: dict, wanted: str):
        """A query that any ranking answers, since the bill is not a measure of recall."""
        tool = next(tool for tool in self.job.tools if tool["name"] == wanted)
        query = f"{wanted} {tool['description'][:80]}"
        is_list = '"queries"' in json.dumps(definition)
        return call(name, queries=[query]) if is_list else call(name, query=query)
