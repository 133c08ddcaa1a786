"""Tells a run's reader of one reply as it is written: its text, its calls and a typed answer."""

import re
from contextlib import suppress
from dataclasses import dataclass

from agentloop.core.answers import unique_ids
from agentloop.core.log import Log
from agentloop.data.events import ArgumentsDelta, PartialOutput, Retrying, TextDelta
from agentloop.data.jsontext import dumps, loads, mend
from agentloop.data.messages import AssistantMessage, ToolCall
from agentloop.models.protocol import Emitted

_JSON_BEGINS = re.compile(r"^[ \t]*(?=[{\[])", re.MULTILINE)
_GROWTH = 1.02
"""A typed answer is parsed again once it is this much longer, so that the time stays linear."""


@dataclass(slots=True)
class _Shown:
    id: str
    name: str
    pieces: list[str]

    def is_same(self, call: ToolCall) -> bool:
        if (self.id, self.name) != (call.id, call.name):
            return False
        try:
            return call.broken is not None or bool(loads("".join(self.pieces)) == call.arguments)
        except ValueError:
            return False


class Announcer:
    """Exists only for a run that is watched. `typed` says that the answer is JSON."""

    def __init__(self, log: Log, model: str, typed: bool) -> None:
        self._log, self._model, self._typed = log, model, typed
        self._restart()

    def _restart(self) -> None:
        self._with_id = unique_ids(self._log.state)
        self._text: list[str] = []
        self._calls: list[_Shown] = []
        self._is_in_call = False
        self._length = self._parsed_length = 0
        self._value: object = None

    @property
    def text(self) -> str:
        """The text that the reader has been given."""
        return mend("".join(self._text))

    def take(self, item: Emitted) -> None:
        if isinstance(item, TextDelta):
            self._text.append(item.text)
            self._log.announce(item)
            if self._typed:
                self._length += len(item.text)
                if self._length > self._parsed_length * _GROWTH:
                    self._parse()
        elif isinstance(item, ArgumentsDelta):
            self._write(item)
        elif isinstance(item, ToolCall):
            if not self._is_in_call:
                text = dumps(item.arguments).decode() if item.broken is None else item.broken
                self._write(ArgumentsDelta(item.id, item.name, text))
            self._is_in_call = False
        else:
            if isinstance(item, Retrying):
                self._restart()
            self._log.announce(item)

    def finish(self, reply: AssistantMessage) -> None:
        """Announce the rest of a whole reply, or all of it again if its calls have changed."""
        calls = list(map(unique_ids(self._log.state), reply.tool_calls))
        if len(self._calls) > len(calls) or not all(map(_Shown.is_same, self._calls, calls)):
            text = self.text
            self.take(Retrying("revised", self._model))
            if text:
                self.take(TextDelta(text))
        self._is_in_call = False
        for call in calls[len(self._calls) :]:
            self.take(call)
        if self._typed and not calls:
            self._parse()

    def _write(self, delta: ArgumentsDelta) -> None:
        if not self._is_in_call:
            call = self._with_id(ToolCall(delta.call_id, delta.name))
            self._calls.append(_Shown(call.id, call.name, []))
            self._is_in_call = True
        shown = self._calls[-1]
        shown.pieces.append(delta.text)
        self._log.announce(ArgumentsDelta(shown.id, shown.name, delta.text))

    def _parse(self) -> None:
        from pydantic_core import from_json

        text, self._parsed_length = self.text, self._length
        if begins := _JSON_BEGINS.search(text):
            with suppress(ValueError):
                text = text[begins.end() :]
                value = from_json(text, allow_partial="trailing-strings", allow_inf_nan=False)
                if value != self._value:
                    self._value = value
                    self._log.announce(PartialOutput(value))
