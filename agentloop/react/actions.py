"""Reads one action from the stream, in any of the forms that models write."""

import re
from contextlib import suppress

from agentloop.jsontext import dumps
from agentloop.messages import ToolCall
from agentloop.react.calls import Malformed, Tools, bad_input, split_object
from agentloop.react.cursor import Cursor, Reading
from agentloop.react.labels import peek_label, take_label
from agentloop.react.literals import read_value

Action = list[ToolCall] | str
"""Calls, of which `Action: None` has none, or the answer that `Finish[...]` gives."""

NEVER = re.compile("(?!)")
_BRACKETS = {"{": "}", "[": "]", "(": ")"}
_SIGNIFICANT = re.compile(r"[][(){}\"'\n]")
_IN_STRING = {quote: re.compile(rf"[\\{quote}]") for quote in "\"'"}
_IN_WORD = re.compile(r"(?:\wr|[^\Wr])\Z")
_CONTENT = re.compile(r"\S")
_LINE_END = re.compile("\n")
_UNDRESSED = re.compile(r"[^\s*`]")
_NAME_END = re.compile(r"[\n(\[{:：]")
_INPUT_LABEL = re.compile(r"(?:\baction[ _]?|\bwith )?\b(?:input|arguments)[ \d*]{0,8}\Z", re.I)
_NO_TOOL = re.compile(r"(?:none|null|n/a|nothing|no (?:action|tool)s?)\b", re.I)
_FINISH = re.compile(r"finish|final[ _]?answer", re.I)
_BARE_CALL = re.compile(r"([\w.-]++)\((.*)\)", re.S)
_WORD = re.compile(r"[\w.-]{0,128}")
_UNNAMED = "An Action must name one of the tools, and have an Action Input."
_DRESS = " \t*`'\".,;"
_SECTIONS = ("thought", "action", "input", "observation", "response", "final", "call")


class NotAnAction(Malformed):
    """It names no tool and has no input, so it may be prose such as "Action: call Sam"."""


def read_action(cursor: Cursor, tools: Tools) -> Reading[Action]:
    """What follows `Action:`."""
    yield from _skip_dress(cursor)
    if (yield from peek_label(cursor)).kind in _SECTIONS:
        return []
    if (yield from cursor.peek()) in ("{", "["):
        text = yield from read_bracketed(cursor)
        if not tools.resolve(name := text[1:-1].strip(_DRESS)):
            return _from_objects(text, tools)
    else:
        name = yield from cursor.take_until(_NAME_END)
    after = yield from cursor.peek()
    label = _INPUT_LABEL.search(name) if after in (":", "：") else None
    name = name[: label.start() if label else None].strip(_DRESS)
    if not name:
        raise NotAnAction(_UNNAMED)
    if not tools.resolve(name):
        if _FINISH.fullmatch(name):
            return (yield from _read_finish(cursor))
        if _NO_TOOL.match(name):
            yield from cursor.take_until(_LINE_END)
            if (yield from _take_input_label(cursor)):
                yield from cursor.take_until(_LINE_END)
            return []
    if after == "{" or label or (after in (":", "：") and tools.resolve(name)):
        cursor.take(after != "{")
        return [(yield from _read_input(cursor, tools, name))]
    return (yield from _read_calls(cursor, tools, name))


def _read_calls(cursor: Cursor, tools: Tools, name: str) -> Reading[list[ToolCall]]:
    """What follows a tool's name: brackets, an input, or both, and any more `name(...)`."""
    calls: list[ToolCall] = []
    while name:
        opener = yield from cursor.peek()
        inline = (yield from read_bracketed(cursor)) if opener in _BRACKETS else ""
        # In `search(query)` followed by an input, the brackets only repeat the signature.
        if (yield from _take_input_label(cursor)) or (not inline and (yield from _object(cursor))):
            return [*calls, (yield from _read_input(cursor, tools, name))]
        calls.append(_inline_call(tools, name, inline))
        ahead = yield from cursor.peek_past(_WORD)
        more = ahead.endswith("(") and ahead[:-1] in tools.schemas
        name = cursor.take(len(ahead) - 1) if more else ""
    return calls


def _inline_call(tools: Tools, name: str, inline: str) -> ToolCall:
    read = tools.from_arguments if inline.startswith("(") else tools.from_text
    if tools.resolve(name):
        return read(name, inline[1:-1].strip())
    with suppress(Malformed):
        if inline:
            return read(name, inline[1:-1].strip())
    raise NotAnAction(_UNNAMED)


def _object(cursor: Cursor) -> Reading[bool]:
    """Whether a JSON object comes next, in a fence or not."""
    if (yield from peek_label(cursor)).kind == "fence":
        yield from _skip_dress(cursor)
    return (yield from cursor.peek()) == "{"


def read_tagged(cursor: Cursor, tools: Tools) -> Reading[Action]:
    """What follows `<tool_call>`."""
    yield from _skip_dress(cursor)
    if (yield from cursor.peek()) not in ("{", "["):
        raise NotAnAction("Write a call as an Action and an Action Input.")
    return _from_objects((yield from read_bracketed(cursor)), tools)


def read_unlabelled(text: str, tools: Tools) -> list[ToolCall]:
    """The calls in a reply that is nothing but calls to known tools."""
    with suppress(Malformed):
        if (bare := _BARE_CALL.fullmatch(text)) and bare[1] in tools.schemas:
            return [tools.from_arguments(bare[1], bare[2].strip())]
        text = text.removeprefix("```json").removesuffix("```")
        # Without an input, `{"name": "search"}` is as likely a typed answer.
        if text.count(":") > 1 and isinstance(calls := _from_objects(text, tools), list):
            return calls if all(call.name in tools.schemas for call in calls) else []
    return []


def read_bracketed(cursor: Cursor, *, strings: bool = True) -> Reading[str]:
    """From an opening bracket to the one that closes it."""
    mark = cursor.mark()
    opener, depth = cursor.take(1), 1
    while depth:
        before = yield from cursor.take_until(_SIGNIFICANT)
        char = cursor.take(1)
        if not char or (char == "\n" and (yield from peek_label(cursor)).kind == "observation"):
            raise Malformed("A bracket or a quotation mark in your action was never closed.")
        if char in _IN_STRING and strings and not _IN_WORD.search(before[-2:]):
            yield from _skip_string(cursor, char)
        depth += (char == opener) - (char == _BRACKETS[opener])
    return cursor.since(mark)


def _skip_string(cursor: Cursor, quote: str) -> Reading[None]:
    rest = quote * 2 if (yield from cursor.peek(2)) == quote * 2 else ""
    cursor.take(len(rest))
    while True:
        yield from cursor.take_until(_IN_STRING[quote])
        char = cursor.take(1)
        if char == "\\":
            cursor.take(len((yield from cursor.peek())))
        elif not char or (yield from cursor.peek(len(rest))) == rest:
            cursor.take(len(rest))
            return


def _skip_dress(cursor: Cursor) -> Reading[None]:
    yield from cursor.take_until(_CONTENT)
    if (label := (yield from peek_label(cursor))).kind == "fence":
        cursor.take(len(label.text))
    elif (yield from cursor.peek()) == "`" and (yield from cursor.peek(7)) == "```json":
        cursor.take(7)
    yield from cursor.take_until(_UNDRESSED)


def _take_input_label(cursor: Cursor) -> Reading[bool]:
    while True:
        yield from cursor.take_until(_CONTENT)
        label = yield from peek_label(cursor)
        if label.kind in ("input", "arguments"):
            yield from take_label(cursor, label)
            return True
        if label.kind or (yield from cursor.peek()) not in ("*", "`", ",", "."):
            return False
        cursor.take(1)


def _read_input(cursor: Cursor, tools: Tools, name: str) -> Reading[ToolCall]:
    gap = yield from cursor.take_until(_CONTENT)
    label = yield from peek_label(cursor)
    if "\n" in gap and label.kind in _SECTIONS:
        return tools.from_text(name, "")
    if fenced := label.kind == "fence":
        cursor.take(len(label.text))
        gap = yield from cursor.take_until(_CONTENT)
    elif (yield from cursor.peek()) == "`":
        yield from _skip_dress(cursor)
    if (yield from cursor.peek()) == "{":
        return tools.from_text(name, (yield from read_bracketed(cursor)))
    mark = cursor.mark()
    while True:
        yield from cursor.take_until(_LINE_END)
        more = cursor.take(1)
        kind = (yield from peek_label(cursor)).kind
        if kind == "fence" or not more or (not fenced and kind in (*_SECTIONS, "result")):
            break
    text = cursor.since(mark).rstrip()
    if fenced and kind != "fence":
        raise bad_input(name)
    if fenced:
        return tools.from_text(name, gap + text, verbatim=True)
    return tools.from_text(name, text.removesuffix("`") if text.count("`") == 1 else text)


def _read_finish(cursor: Cursor) -> Reading[Action]:
    after = yield from cursor.peek()
    if after in _BRACKETS:
        text = (yield from read_bracketed(cursor, strings=False))[1:-1]
        return _unquoted(text) if after == "(" else text
    if after in (":", "："):
        cursor.take(1)
    elif not (yield from _take_input_label(cursor)):
        return []
    return _unquoted((yield from cursor.take_until(NEVER)))


def _unquoted(text: str) -> str:
    with suppress(ValueError):
        if isinstance(value := read_value(text), str):
            return value
    return text


def _from_objects(text: str, tools: Tools) -> Action:
    try:
        value = read_value(text)
    except ValueError:
        raise Malformed("Your action is not valid JSON.") from None
    objects = value if isinstance(value, list) else [value]
    if len(objects) == 1:
        name, answer = split_object(objects[0])
        if _FINISH.fullmatch(name) and not tools.resolve(name):
            return answer if isinstance(answer, str) else dumps(answer).decode()
    return [tools.from_object(item) for item in objects]
