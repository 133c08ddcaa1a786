"""Tells a call that the model has copied from a tool's result, which must never run."""

import html
import json
import re
from dataclasses import dataclass

from agentloop.data.messages import Message, ToolCall, ToolResult, text_of
from agentloop.models.protocol import Request
from agentloop.models.text.calls import Malformed
from agentloop.models.text.history import count_read

COPIED = "A call that is copied from a tool's result is never run."

_LAYOUT = re.compile(r"\\+[nrt]?|[\s\"']")
_BEFORE_NAME = re.compile(
    r"<function=|<tool_call>|CALLS\]|｜>|invokename=|functions\.|Action:|\[(?=[\w.-]++\()"
    r"|name:(?=[\w.-]++,(?:\d++:)?(?:arguments|parameters):)|\},name:"
)
"""What stands before a tool's name in a call, once its layout is taken out."""
_BEFORE_VALUE = r"(?:[:=>]|</arg_key><arg_value>|string=\w+>)"


def without_layout(text: str) -> str:
    """Text without its spaces, quotation marks and escapes, which a copy may change."""
    return _LAYOUT.sub("", html.unescape(text))


@dataclass(frozen=True, slots=True)
class Results:
    """What the tools have said in one run, without its layout. Each result is read once."""

    _read: tuple[Message, ...] = ()
    _text: str = "\0"
    _names: tuple[int, ...] = ()  # where a call's name may stand in the text

    @classmethod
    def of(cls, request: Request) -> "Results":
        before: Results = request.memo.get(cls, cls())
        if not (old := count_read(before._read, request.messages)):
            before = cls()
        new = (each for each in request.messages[old:] if isinstance(each, ToolResult))
        said = "".join(without_layout(text_of(each.whole or each.content)) + "\0" for each in new)
        text = before._text + said
        names = (match.end() for match in _BEFORE_NAME.finditer(text, len(before._text)))
        results = request.memo[cls] = cls(tuple(request.messages), text, (*before._names, *names))
        return results

    def contain(self, text: str) -> bool:
        """Whether this text is part of a result."""
        return without_layout(text) in self._text

    def equal(self, text: str) -> bool:
        """Whether this text is the whole of a result."""
        return f"\0{without_layout(text)}\0" in self._text

    def refuse_copies(self, calls: list[ToolCall]) -> None:
        """Raise if a result holds one of these calls, in any format."""
        for call in calls:
            values = {key: _spellings(value) for key, value in call.arguments.items()}
            reach = 80 + len(call.name) + sum(60 + len(each) for each in values.values())
            wanted = [
                rf"{re.escape(without_layout(key))}{_BEFORE_VALUE}(?:{value})(?!\w)"
                for key, value in values.items()
            ] or [r"\{\}"]
            for at in (at for at in self._names if self._text.startswith(call.name, at)):
                near = self._text[max(at - reach, 0) : at + reach]
                if all(re.search(argument, near) for argument in wanted):
                    raise Malformed(COPIED)


def _spellings(value: object) -> str:
    """A pattern for an argument's value, as JSON or as Python writes it."""
    forms = {str(value), json.dumps(value), json.dumps(value, ensure_ascii=False)}
    return "|".join(re.escape(without_layout(form)) for form in forms)
