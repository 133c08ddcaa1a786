"""Reads one action from the stream, in any of the forms that models write."""

import re
from contextlib import suppress
from typing import Any

from agentloop.data.jsontext import dumps
from agentloop.data.messages import ToolCall
from agentloop.models.react.cursor import Cursor, Reading
from agentloop.models.react.labels import CHINESE
from agentloop.models.text.calls import ONE_INPUT, Malformed, Tools, bad_input, split_object
from agentloop.models.text.literals import read_arguments, read_value

Action = list[ToolCall] | str
"""Calls, of which `Action: None` has none, or the answer that `Finish[...]` gives."""

END_OF_REPLY = re.compile("(?!)")
_BRACKETS = {"{": "}", "[": "]", "(": ")"}
_SIGNIFICANT = re.compile(r"[][(){}\"'\n]")
_IN_STRING = {quote: re.compile(rf"[\\{quote}]") for quote in "\"'"}
_IN_WORD = re.compile(r"(?:\wr|[^\Wr])\Z")
_CONTENT = re.compile(r"\S")
_LINE_END = re.compile("\n")
_PAST_MARKUP = re.compile(r"[^\s*`]")
_NAME_END = re.compile(r"[\n(\[{:：]")
_NO_TOOL = re.compile(r"(?:none|null|n/a|nothing|no (?:action|tool)s?|无|无需\w*)\b", re.I)
_FINISH = re.compile(f"finish|final[ _]?answer|完成|结束|{CHINESE['final']}", re.I)
_BARE_CALL = re.compile(r"([\w.-]++)\((.*)\)", re.S)
_WORD = re.compile(r"[\w.-]{0,128}")
_CODE_SPAN = re.compile(r"`([^`]++)`")
_BEFORE_OBJECT = re.compile(r"`{0,3}[json]{0,4}\s{0,16}")
_MORE_INPUT = re.compile(r"[,+] *+(?:[\"'{]|\w++=)")
_NEXT_CALL = re.compile(r"\W*+(?:and )?([\w.-]++)[(\[]")
_UNNAMED = "An Action must name one of the tools, and have an Action Input."
_DECORATION = " \xa0\u202f\u3000\t*`'\".,;。，"
_ANSWER_KEYS = {"answer", "final_answer", "response", "result", "output", "text", "message"}
_SECTIONS = ("thought", "action", "input", "observation", "response", "final", "call")


class NotAnAction(Malformed):
    """It names no tool and has no input, so it may be prose such as "Action: call Sam"."""


def read_action(cursor: Cursor, tools: Tools) -> Reading[Action]:
    """What follows `Action:`."""
    yield from _skip_markup(cursor)
    if (yield from cursor.peek_label()).kind in _SECTIONS:
        return []
    if (yield from cursor.peek()) in ("{", "["):
        text = yield from read_bracketed(cursor)
        if not tools.resolve(name := text[1:-1].strip(_DECORATION)):
            return _from_objects(text, tools)
    else:
        name = yield from cursor.take_until(_NAME_END)
    after = yield from cursor.peek()
    label = cursor.words.input_at_end.search(name) if after in (":", "：") else None
    name = name[: label.start() if label else None].strip(_DECORATION)
    if not name:
        raise NotAnAction(_UNNAMED)
    if not tools.resolve(name):
        if _FINISH.fullmatch(name):
            return (yield from _read_finish(cursor))
        if _NO_TOOL.match(name):
            yield from cursor.take_until(_LINE_END)
            if (yield from _take_input_label(cursor)) is not None:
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
        closer = yield from _take_input_label(cursor)
        if closer is not None or (not inline and (yield from _object_follows(cursor))):
            return [*calls, (yield from _read_input(cursor, tools, name, closer or ""))]
        unread = (yield from cursor.peek()) and not (yield from cursor.peek_label()).kind
        if unread and not inline and tools.parameters(name)[0]:
            raise bad_input(name)  # what follows may be its arguments, in a form of their own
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


def _object_follows(cursor: Cursor) -> Reading[bool]:
    """Whether a JSON object comes next, in a fence or not."""
    if (yield from cursor.peek_label()).kind == "fence":
        yield from _skip_markup(cursor)
    return (yield from cursor.peek()) == "{"


def read_unlabelled(text: str, tools: Tools) -> list[ToolCall]:
    """The calls in a reply that is nothing but calls to known tools."""
    with suppress(Malformed):
        if (bare := _BARE_CALL.fullmatch(text)) and bare[1] in tools.schemas:
            return [tools.from_arguments(bare[1], bare[2].strip())]
        text = text.removeprefix("```json").removesuffix("```")
        # Without an input, `{"name": "search"}` is as likely an answer.
        objects = _objects(text)
        if all(n in tools.schemas and given is not None for n, given in map(split_object, objects)):
            return [tools.from_object(item) for item in objects]
    return []


def check_leftover(text: str, name: str, tools: Tools) -> None:
    """Refuse unlabelled text after a call to `name` if it is more of the input, or another call."""
    line = text.partition("\n")[0]
    another = (call := _NEXT_CALL.match(line)) and tools.resolve(call[1])
    if another or read_unlabelled(line, tools) or tools.are_inputs(name, line.lstrip(",")):
        raise Malformed(ONE_INPUT)
    closed_early = any(text.count(_BRACKETS[opener]) > text.count(opener) for opener in "{[")
    if _MORE_INPUT.match(line) or (closed_early and any(map(str.isalnum, text))):
        raise bad_input(name)


def read_bracketed(cursor: Cursor, *, strings: bool = True) -> Reading[str]:
    """From an opening bracket to the one that closes it."""
    mark = cursor.mark()
    opener, depth = cursor.take(1), 1
    while depth:
        before = yield from cursor.take_until(_SIGNIFICANT)
        char = cursor.take(1)
        if not char or (char == "\n" and (yield from cursor.peek_label()).kind == "observation"):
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


def _skip_markup(cursor: Cursor) -> Reading[None]:
    yield from cursor.take_until(_CONTENT)
    if (label := (yield from cursor.peek_label())).kind == "fence":
        cursor.take(len(label.text))
    elif (yield from cursor.peek()) == "`" and (yield from cursor.peek(7)) == "```json":
        cursor.take(7)
    yield from cursor.take_until(_PAST_MARKUP)


def _take_input_label(cursor: Cursor) -> Reading[str | None]:
    """The emphasis that the label leaves open, or None if no such label comes next."""
    while True:
        yield from cursor.take_until(_CONTENT)
        label = yield from cursor.peek_label()
        if label.kind in ("input", "arguments"):
            return (yield from cursor.take_label(label))
        if label.kind or (yield from cursor.peek()) not in ("*", "`", ",", "."):
            return None
        cursor.take(1)


def _read_input(cursor: Cursor, tools: Tools, name: str, closer: str = "") -> Reading[ToolCall]:
    gap = yield from cursor.take_until(_CONTENT)
    label = yield from cursor.peek_label()
    if "\n" in gap and label.kind in _SECTIONS:
        return tools.from_text(name, "")
    if label.kind == "fence":
        return (yield from _read_fenced(cursor, tools, name, cursor.take(len(label.text))))
    ahead = yield from cursor.peek_past(_BEFORE_OBJECT)
    if ahead.startswith(("`", "{")) and ahead.endswith("{"):
        cursor.take(len(ahead) - 1)
        return tools.from_text(name, (yield from read_bracketed(cursor)))
    text = (yield from read_lines(cursor, (*_SECTIONS, "result", "fence"))).rstrip()
    span = _CODE_SPAN.fullmatch(text := text.removesuffix(closer))
    return tools.from_text(name, span[1] if span else text)


def _read_fenced(cursor: Cursor, tools: Tools, name: str, opener: str) -> Reading[ToolCall]:
    mark, fence = cursor.mark(), "`" * opener.count("`")
    yield from cursor.take_until(_CONTENT)
    if (yield from cursor.peek()) == "{":
        return tools.from_text(name, (yield from read_bracketed(cursor)))
    while (yield from cursor.peek()) and fence not in (yield from cursor.peek_label()).text:
        yield from read_lines(cursor, ("fence",))
    text = cursor.since(mark).rstrip()
    # Where a fence holds another, there is no telling which line closes it.
    rest = yield from read_lines(cursor, (*_SECTIONS, "result"))
    if rest.split()[:1] != [fence] or rest.count(fence) > 1:
        raise bad_input(name)
    return tools.from_text(name, text, verbatim=True)


def read_lines(cursor: Cursor, until: tuple[str, ...]) -> Reading[str]:
    """The rest of this line, and each line before one with such a label."""
    mark = cursor.mark()
    while True:
        yield from cursor.take_until(_LINE_END)
        if not cursor.take(1) or (yield from cursor.peek_label()).kind in until:
            return cursor.since(mark)


def _read_finish(cursor: Cursor) -> Reading[Action]:
    after = yield from cursor.peek()
    if after in _BRACKETS:
        text = (yield from read_bracketed(cursor, strings=False))[1:-1]
        return _unquoted(text) if after == "(" else text
    if after in (":", "："):
        cursor.take(1)
    elif (yield from _take_input_label(cursor)) is None:
        return []
    return _unquoted((yield from cursor.take_until(END_OF_REPLY)))


def unwrap_answer(text: str, *, typed: bool) -> str:
    """The value in `answer="High."`, or in `{"answer": "High."}` unless answers are typed."""
    with suppress(ValueError):
        values, named = read_arguments(text)
        if not (named or typed) and len(values) == 1 and isinstance(values[0], dict):
            named = values.pop()
        if not values and len(named) == 1 and named.keys() <= _ANSWER_KEYS:
            [value] = named.values()
            return value if isinstance(value, str) else dumps(value).decode()
    return text.strip()


def _unquoted(text: str) -> str:
    with suppress(ValueError):
        if isinstance(value := read_value(text), str):
            return value
    return text


def _objects(text: str) -> list[Any]:
    try:
        value = read_value(text)
    except ValueError:
        raise Malformed("Your action is not valid JSON.") from None
    return value if isinstance(value, list) else [value]


def _from_objects(text: str, tools: Tools) -> Action:
    objects = _objects(text)
    if len(objects) == 1:
        name, answer = split_object(objects[0])
        if _FINISH.fullmatch(name) and not tools.resolve(name):
            return answer if isinstance(answer, str) else dumps(answer).decode()
    return [tools.from_object(item) for item in objects]
