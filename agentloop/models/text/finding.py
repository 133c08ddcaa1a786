"""Decides whether a reply's text makes calls, or only shows them."""

import html
import json
import re
from collections.abc import Sequence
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
_ONE_CALL = re.compile(r"(?![^()]*+\([^()]*+\)[ .]\w).*[)}]\s*+", re.S)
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
_EXAMPLE = re.compile(r"^#|\b(?:example|here is|here's)\b|例如|示例", re.I)
_INTENDING = re.compile(
    r"\b(?:I(?:['’]ll| will| need to|['’]m going to)|let(?: me|['’]s))\b(?! show| explain)"
    "|我[将来先]|让我",
    re.I,
)
_SET_OFF = re.compile(r"\n(?: {4}|\t|[-*] |\d[.)] ) *\Z")
_BLOCK = re.compile(r"^(?:[<\[{]|```)", re.M)
_OTHER_FORMAT = re.compile(
    r"""(?:<|\[|\{\s*+")(?:\w++:)?(?:tool|function)_?(?:calls?|use|request)[>\]"]"""
    r'|```tool_(?:code|call)|<tools>\s*+\{|\{\s*+"(?:tool|tool_name|name)":[^,]*+,\s*+"arg',
    re.I,
)
_BEFORE_NAME = (
    r"(?:<function=|<tool_call>|CALLS\]|｜>|invokename=|functions\.|Action:|\[(?=[\w.-]++\()"
    r"|name:(?=[\w.-]++,(?:\d++:)?(?:arguments|parameters):)|\},name:)"
)
"""What stands before a tool's name in a call, once its layout is taken out."""
_BEFORE_VALUE = r"(?:[:=>]|</arg_key><arg_value>|string=\w+>)"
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
        self._said = "\0"

    def add(self, messages: Sequence[Message]) -> None:
        self._unread.append(messages)

    def hold(self, text: str) -> bool:
        """Whether a result holds this text, however it is spaced or escaped."""
        return _squeezed(text) in self._read()

    def are(self, text: str) -> bool:
        """Whether this text is the whole of a result."""
        return f"\0{_squeezed(text)}\0" in self._read()

    def refuse_copies(self, calls: list[ToolCall]) -> None:
        """Raise if a result holds one of these calls, in any format."""
        said = self._read()
        for call in (call for call in calls if call.name in said):
            values = {key: _spellings(value) for key, value in call.arguments.items()}
            reach = 60 + sum(60 + len(spellings) for spellings in values.values())
            wanted = [
                rf"{re.escape(_squeezed(key))}{_BEFORE_VALUE}(?:{value})(?!\w)"
                for key, value in values.items()
            ] or [r"\{\}"]
            for name in re.finditer(_BEFORE_NAME + re.escape(call.name), said):
                near = said[max(name.start() - reach, 0) : name.end() + reach]
                if all(re.search(argument, near) for argument in wanted):
                    raise Malformed(COPIED)

    def _read(self) -> str:
        results = [m for some in self._unread for m in some if isinstance(m, ToolResult)]
        self._unread.clear()
        self._said += "".join(_squeezed(text_of(m.whole or m.content)) + "\0" for m in results)
        return self._said


def introduces_example(lead: str) -> bool:
    """Whether text ends as "For example:" does."""
    line = _last_line(lead)
    return line.endswith((":", "：")) and bool(_SHOWING.search(line))


def may_be_showing(lead: str) -> bool:
    """Whether what follows this text may be an example, in whatever language it is."""
    line = _last_line(lead)
    if introduces_example(lead) or _EXAMPLE.search(line) or _SET_OFF.search(lead[-20:]):
        return True
    return line.endswith(tuple(":：?？")) and not _INTENDING.search(line)


def _last_line(text: str) -> str:
    return text.rstrip().rpartition("\n")[2].rstrip("*_")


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
            _check_answer(text[start:], tools, results)
            return None
        found, at = calls_at(text, begin, tools, results)
        if found:
            return found
    if any(text.find(tag, at) >= 0 for tag in TAGS):
        raise Malformed(UNCLEAR)
    return None


def _check_answer(text: str, tools: Tools, results: Results) -> None:
    """Refuse a call in a format that is not read, and one that is announced but only shown."""
    if text.startswith("<tool_response>"):
        raise Malformed("Never write a tool's result.")
    if not (block := _BLOCK.search(text)):
        return
    lead, rest = text[: block.start()], text[block.start() :]
    meant = _INTENDING.search(lead.rstrip().rpartition("\n")[2]) and not may_be_showing(lead)
    if _OTHER_FORMAT.match(rest) and (meant or not lead) and rest.rstrip()[-1] in ">]}`":
        attempted = any(map(tools.resolve, re.findall(r"[\w.-]+", rest[:LOOKAHEAD])))
    else:
        rest = rest[fence.end() :] if (fence := _FENCE.match(rest)) else rest
        attempted = bool(meant and begins_call(rest[:LOOKAHEAD], tools)) and (
            rest.startswith(TAGS) or _is_call_shaped(rest[:LOOKAHEAD], tools)
        )
    if attempted and not results.hold(rest):
        raise Malformed(UNCLEAR)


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
            ends = text.startswith(("{", "["), start) or _ONE_CALL.fullmatch(text, start)
            attempted = bool(ends and not lead) and _is_call_shaped(text[start:], tools)
        if attempted and not (results.hold if lead else results.are)(text[start:]):
            raise
        return None, start + 1
    written = text[start:end]
    last, known = _INVENTED.match(text, end), any(call.name in tools.schemas for call in calls)
    if not tag and not (known and _is_call_shaped(written, tools)):
        return None, end
    mentioned = inside_sentence or (lead and not tag)
    goes_on = (_SAME_LINE if mentioned else _SENTENCE_GOES_ON).match(text, end)
    if goes_on and not last:
        return None, end
    if results.hold(written):
        if not lead and last and not results.are(written):  # it obeys the result
            raise Malformed(COPIED)
        return None, end
    if not tag and lead and (inside_sentence or introduces_example(lead) or not last):
        return None, end
    if inside_sentence or not last or (lead and (not tag or may_be_showing(lead))):
        raise Malformed(UNCLEAR)
    results.refuse_copies(calls)
    return Found(lead, calls), end


def _is_call_shaped(written: str, tools: Tools) -> bool:
    """Without tags, it takes a known tool and arguments: `{"name": "search"}` may be an answer."""
    if not written.lstrip("[ \n").startswith("{"):
        return True  # `begins_call` has seen the tool's name
    bare = _squeezed(written)
    known = any(map(tools.resolve, re.findall(r"\bname:([\w.-]+)", bare)))
    is_definition = re.search(r"name:[\w.-]++,description:|parameters:\{type:object", bare)
    return known and not is_definition and ("arguments:" in bare or "parameters:" in bare)


def _spellings(value: object) -> str:
    """A pattern for an argument's value, as JSON or as Python writes it."""
    forms = {str(value), json.dumps(value), json.dumps(value, ensure_ascii=False)}
    return "|".join(re.escape(_squeezed(form)) for form in forms)


def _squeezed(text: str) -> str:
    return _LAYOUT.sub("", html.unescape(text))
