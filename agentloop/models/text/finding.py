"""Decides whether a reply's text makes calls, or only shows them."""

import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from agentloop.data.messages import Message, ToolCall, ToolResult, text_of
from agentloop.models.text.calls import Malformed, Tools
from agentloop.models.text.formats import TAGS, read_calls

LOOKAHEAD = 200
"""This many characters always tell whether a call may begin."""

_LAYOUT = re.compile(r"\\+[nrt]?|[\s\"']")
_KEYS = ("arguments:", "parameters:", "function:", "type:function", "id:call")
_OBJECTS = tuple(bracket + key for bracket in ("{", "[{") for key in _KEYS)
_BEGINNINGS = (*_OBJECTS, "{name:", "[{name:")
_NAMED = re.compile(r"""(\[?\s*+\{\s*+["']?name["']?\s*+:\s*+["']?|\[)?([\w.-]*+)(.?)""", re.S)
_FENCE = re.compile(r"```(?:json|xml)?\s*+")
_CODE_OR_BRACKET = re.compile(
    r"(`{3,}+|~{3,}+).*?(?:\1|\Z)|`[^`\n]*+`|^ {0,3}>[^\n]*+|(?P<bracket>[<\[{])", re.S | re.M
)
_SAME_LINE = re.compile(r"[ \t]*+\S")
_SENTENCE_GOES_ON = re.compile(r",? ++[a-z(]")
_IN_SENTENCE = re.compile(r"[\w,] \Z")
_INVENTED = re.compile(r"\s*+(?:\Z|<tool_response>|<\|observation\|>|<｜tool▁output|Observation:)")
_SHOWING = re.compile(
    r"\b(?:example|e\.g|looks|look like|contains|how (?:a|to|you)|like (?:this|so)"
    r"|would|format|syntax|says|said)\b"
    "|例如|示例|格式",
    re.I,
)
_MAX_MENTIONS = 100  # each may be read to the end of the reply
COPIED = "A call that is copied from a tool's result is never run."
UNCLEAR = "It is not clear whether your reply makes a tool call or only shows one."


@dataclass(frozen=True, slots=True)
class Found:
    """Calls, and the text that leads up to them."""

    lead: str
    calls: list[ToolCall]


class Results:
    """What the tools have said, to tell a call that is copied from it."""

    def __init__(self, messages: Sequence[Message] = ()) -> None:
        self._unread = [messages]
        self._said = ""

    def add(self, messages: Sequence[Message]) -> None:
        self._unread.append(messages)

    def hold(self, *texts: str) -> bool:
        """Whether a result holds one of these texts, however it is spaced or escaped."""
        results = [m for some in self._unread for m in some if isinstance(m, ToolResult)]
        self._unread.clear()
        self._said += "".join(_squeezed(text_of(m.whole or m.content)) + "\0" for m in results)
        return any(text in self._said for text in set(map(_squeezed, texts)))


def introduces_example(lead: str) -> bool:
    """Whether text ends as "For example:" does."""
    line = lead.rstrip().rpartition("\n")[2]
    return line.endswith((":", "：")) and bool(_SHOWING.search(line))


def begins_call(ahead: str, tools: Tools, *, first: bool = False) -> bool | None:
    """Whether calls may begin with this text, or `None` if that depends on what follows it.

    Only the `first` words of a reply can begin a call without a bracket.
    """
    if first and (fence := _FENCE.match(ahead)):
        return (
            begins_call(ahead[fence.end() :], tools)
            if ahead[fence.end() :].strip("jsonxml")
            else None
        )
    bare = _squeezed(ahead) if ahead.startswith(("{", "[")) else "?"
    if ahead.startswith(TAGS) or bare.startswith(_OBJECTS):
        return True
    named = _NAMED.match(ahead)
    assert named
    before, name, after = named.groups()
    if (before or first) and after and tools.resolve(name):
        return (
            after == "("
            if before == "["
            else bool(before) or after in ("{[(:" if "." in name else "{[(")
        )
    words = (*TAGS, "```", "functions.", *tools.written_names) if first else TAGS
    unfinished = (not after and (before or name.startswith("functions."))) or any(
        word.startswith(ahead) for word in words
    )
    return None if unfinished or any(each.startswith(bare) for each in _BEGINNINGS) else False


def find_calls(text: str, tools: Tools, results: Results) -> Found | None:
    """The calls that a whole reply makes, `None` for an answer, or `Malformed` if in doubt."""
    start = len(text) - len(text.lstrip())
    if fence := _FENCE.match(text, start):
        inside = text[fence.end() :].rstrip().removesuffix("```")
        whole = "```" not in inside and begins_call(inside[:LOOKAHEAD], tools)
        if whole and calls_at(inside, 0, tools, results)[0]:
            raise Malformed(UNCLEAR)
    at = start
    for _ in range(_MAX_MENTIONS):
        if (begin := _next_beginning(text, at, tools, first=at == start)) is None:
            return None
        found, at = calls_at(text, begin, tools, results)
        if found:
            return found
    if any(text.find(tag, at) >= 0 for tag in TAGS):
        raise Malformed(UNCLEAR)
    return None


def _next_beginning(text: str, at: int, tools: Tools, *, first: bool) -> int | None:
    """Where a call may next begin, outside code and block quotations."""
    if first and text[at : at + 1] != "`" and begins_call(text[at:][:LOOKAHEAD], tools, first=True):
        return at
    for match in _CODE_OR_BRACKET.finditer(text, at):
        at = match.start()
        if match["bracket"] and begins_call(text[at : at + LOOKAHEAD], tools):
            return at
    return None


def calls_at(text: str, start: int, tools: Tools, results: Results) -> tuple[Found | None, int]:
    """The calls that begin at `start` if they are meant, and where to read on if they are not."""
    tag = next((tag for tag in TAGS if text.startswith(tag, start)), "")
    lead = text[:start] if text[:start].strip() else ""
    inside_sentence = _IN_SENTENCE.search(lead[-2:]) or lead.endswith(tuple("\"'“("))
    try:
        calls, end = read_calls(text, start, tools)
    except Malformed:
        ahead = text[start : start + LOOKAHEAD]
        if tag:  # a sentence may name a tag
            attempted = not (inside_sentence or re.match(r"\S++ \w++ ", ahead))
        else:
            ends = text.startswith(("{", "["), start) or text.rstrip().endswith((")", "}"))
            attempted = not lead and ends and _is_call_shaped(ahead, tools, "")
        if attempted and not results.hold(text[start:]):
            raise
        return None, start + 1
    written = text[start:end]
    last = _INVENTED.match(text, end)
    if not tag and not all(_is_call_shaped(written, tools, call.name) for call in calls):
        return None, end
    mentioned = inside_sentence or (lead and not tag)
    goes_on = (_SAME_LINE if mentioned else _SENTENCE_GOES_ON).match(text, end)
    if (goes_on and not last) or results.hold(written):
        return None, end
    showing = inside_sentence or introduces_example(lead)
    if not tag and lead and (showing or not last):
        return None, end
    if showing or not last or (lead and not tag):
        raise Malformed(UNCLEAR)
    if results.hold(*(form for call in calls for form in _as_json(call))):
        raise Malformed(COPIED)
    return Found(lead, calls), end


def _is_call_shaped(written: str, tools: Tools, name: str) -> bool:
    """Without tags, it takes a known tool and arguments: `{"name": "search"}` may be an answer."""
    known = name in tools.schemas if name else any(n in written for n in tools.written_names)
    is_object = written.lstrip("[ \n").startswith("{")
    return known and (not is_object or "arguments" in written or "parameters" in written)


def _as_json(call: ToolCall) -> Iterable[str]:
    for escaped in (False, True):
        arguments = json.dumps(call.arguments, ensure_ascii=escaped)
        for key in ("arguments", "parameters"):
            yield f"name:{call.name},{key}:{arguments}"
            yield f"{key}:{arguments},name:{call.name}"


def _squeezed(text: str) -> str:
    return _LAYOUT.sub("", text)
