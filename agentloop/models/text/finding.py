"""Decides whether a reply's text makes calls, or only shows them."""

import re
from dataclasses import dataclass

from agentloop.data.messages import ToolCall, UserMessage
from agentloop.models.protocol import Request
from agentloop.models.text.calls import Malformed, Tools
from agentloop.models.text.copies import COPIED, Results, without_layout
from agentloop.models.text.formats import TAGS, read_calls

LOOKAHEAD = 200
"""This many characters always tell whether a call may begin."""

_KEYS = ("arguments:", "parameters:", "function:", "type:function", "id:call")
_OBJECTS = tuple(bracket + key for bracket in ("{", "[{") for key in _KEYS)
"""How a call's JSON begins, without its layout, if the name does not come first."""
_PREFIXES = {
    each[:size] for each in (*TAGS, *_OBJECTS, "{name:", "[{name:") for size in range(len(each) + 1)
}
_NAMED = re.compile(r"""(\[?\s*+\{\s*+["']?name["']?\s*+:\s*+["']?|\[)?([\w.-]*+)(.?)""", re.S)
_FENCE = re.compile(r"```(?:json|xml)?\s*+")
_QUOTED_OR_BRACKET = re.compile(r"`[^`\n]*+`|^ {0,3}>[^\n]*+|(?P<bracket>[<\[{])", re.M)
_FENCED_QUOTED_OR_BRACKET = re.compile(
    r"(`{3,}+|~{3,}+).*?(?:\1|(?P<unclosed>\Z))|" + _QUOTED_OR_BRACKET.pattern, re.S | re.M
)
_ONE_CALL = re.compile(r"(?![^()]*+\([^()]*+\)[ .]\w).*[)}]\s*+", re.S)
_SAME_LINE = re.compile(r"[ \t]*+\S")
_SENTENCE_GOES_ON = re.compile(r",? ++[a-z(]")
_IN_SENTENCE = re.compile(r"[\w,] \Z")
_REPLY_ENDS = re.compile(r"\s*+(\Z|<tool_response>|<\|observation\|>|<｜tool▁output|Observation:)")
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
_INDENTED_OR_LISTED = re.compile(r"\n(?: {4}|\t|[-*] |\d[.)] ) *\Z")
_MARKUP_LINE = re.compile(r"^(?:[<\[{]|```)", re.M)
_OTHER_FORMAT = re.compile(
    r"""(?:<|\[|\{\s*+")(?:\w++:)?(?:tool|function)_?(?:calls?|use|request)[>\]"]"""
    r'|```tool_(?:code|call)|<tools>\s*+\{|\{\s*+"(?:tool|tool_name|name)":[^,]*+,\s*+"arg',
    re.I,
)
_WRAPPER = re.compile(r'\A(?:```\w*+|<[\w:]++>|\[\w++\]|\{\s*+"\w*calls?":)\s*+')
_WRAPPER_END = re.compile(r"\W*+(?:(?<=[/\[])[\w:]++\W*+)?")
_HAS_ARGUMENTS = re.compile(r"[{,](?:arguments|parameters|args|\w+_input):\{|^\[[\w.-]++\(")
_DEFINITION = re.compile(r"name:[\w.-]++,description:|parameters:\{type:object")
_ASKS_FOR_JSON = re.compile(r"(?<![.a-z])json", re.I)
_MAX_MENTIONS = 100  # each may be read to the end of the reply
_UNKNOWN = "Your reply looks like a call to {}, but that tool or that format is not known."
UNCLEAR = "It is not clear whether your reply makes a tool call or only shows one."


@dataclass(frozen=True, slots=True)
class Found:
    """Calls, and the text that leads up to them."""

    lead: str
    calls: list[ToolCall]


def introduces_example(lead: str) -> bool:
    """Whether text ends as "For example:" does."""
    line = _last_line(lead)
    return line.endswith((":", "：")) and bool(_SHOWING.search(line))


def may_be_showing(lead: str) -> bool:
    """Whether what follows this text may be an example, in whatever language it is."""
    line = _last_line(lead)
    if introduces_example(lead) or _EXAMPLE.search(line) or _INDENTED_OR_LISTED.search(lead[-20:]):
        return True
    return line.endswith(tuple(":：?？")) and not _INTENDING.search(line)


def _last_line(text: str) -> str:
    return text.rstrip().rpartition("\n")[2].rstrip("*_")


def begins_call(ahead: str, tools: Tools, *, first: bool = False) -> bool | None:
    """Whether calls may begin with this text, or `None` if that depends on what follows it.

    Only the `first` words of a reply can begin a call without a bracket.
    """
    if first and (fence := _FENCE.match(ahead)):
        inside = ahead[fence.end() :]
        return begins_call(inside, tools) if inside.strip("jsonxml") else None
    if ahead.startswith(TAGS):
        return True
    if ahead.startswith("<"):
        return None if ahead in _PREFIXES else False
    bare = without_layout(ahead) if ahead.startswith(("{", "[")) else ahead
    if bare.startswith(_OBJECTS):
        return True
    named = _NAMED.match(ahead)
    assert named
    opener, name, after = named.groups()
    if (opener or first) and after and tools.resolve(name):
        if opener:
            return opener != "[" or after == "("
        return after in ("{[(:" if "." in name else "{[(")
    if bare in _PREFIXES or (not after and (opener or name.startswith("functions."))):
        return None
    words = ("```", "functions.", *tools.written_names) if first else ()
    return None if any(word.startswith(ahead) for word in words) else False


def find_calls(text: str, request: Request) -> Found | None:
    """The calls that a whole reply makes, `None` for an answer, or `Malformed` if in doubt."""
    tools, start = Tools.of(request), len(text) - len(text.lstrip())
    if not tools.may_be_called:
        return None
    found, ahead = None, text[start : start + LOOKAHEAD]
    if fence := _FENCE.match(text, start):
        inside = text[fence.end() :].rstrip().removesuffix("```")
        whole = "```" not in inside and begins_call(inside[:LOOKAHEAD], tools)
        if whole and calls_at(inside, 0, request)[0]:
            raise Malformed(UNCLEAR)
    elif ahead[:1] not in "`<[{" and begins_call(ahead, tools, first=True):
        found, start = calls_at(text, start, request)
    if not (found := found or _search(text, start, request)):
        _check_answer(text.lstrip(), request)
    return found


def _search(text: str, at: int, request: Request, *, fences: bool = True) -> Found | None:
    """The first calls that are meant, outside code and block quotations."""
    pattern = _FENCED_QUOTED_OR_BRACKET if fences else _QUOTED_OR_BRACKET
    tools, mentions = Tools.of(request), 0
    while mentions < _MAX_MENTIONS and (match := pattern.search(text, at)):
        start, at = match.span()
        # Any of the fences may be the one that was never closed, so none hides a tagged call.
        if match.lastgroup == "unclosed" and _search(text, 0, request, fences=False):
            raise Malformed(UNCLEAR)
        is_candidate = match["bracket"] and (fences or text.startswith(TAGS, start))
        if is_candidate and begins_call(text[start : start + LOOKAHEAD], tools):
            found, at = calls_at(text, start, request)
            if found:
                return found
            mentions += 1
    if mentions == _MAX_MENTIONS and any(text.find(tag, at) >= 0 for tag in TAGS):
        raise Malformed(UNCLEAR)
    return None


def _check_answer(text: str, request: Request) -> None:
    """Refuse a call that is announced but only shown, or has an unknown format or tool."""
    if text.startswith("<tool_response>"):
        raise Malformed("Never write a tool's result.")
    if not (markup := _MARKUP_LINE.search(text)):
        return
    lead, block, tools = text[: markup.start()], text[markup.start() :], Tools.of(request)
    if lead and (may_be_showing(lead) or not _INTENDING.search(_last_line(lead))):
        return
    inside = _WRAPPER.sub("", block, count=1)
    ahead = inside[:LOOKAHEAD]
    if _OTHER_FORMAT.match(block) and block.rstrip()[-1] in ">]}`":
        attempted = any(map(tools.resolve, re.findall(r"[\w.-]+", block[:LOOKAHEAD])))
    else:
        attempted = bool(lead and begins_call(ahead, tools) and _is_call_shaped(ahead, tools))
    name = "" if attempted else _name_called(inside, request)
    if (attempted or name) and not Results.of(request).contain(inside.rstrip().rstrip("`")):
        raise Malformed(_UNKNOWN.format(name) if name else UNCLEAR)


def _name_called(text: str, request: Request) -> str:
    """The tool's name, if a text that has not passed for a call is nothing but one.

    Data can have that shape too, so it passes if it was asked for, or its name is a proper noun.
    """
    if request.output_schema is not None or not text.startswith(("{", "[")):
        return ""
    try:
        [call, *_], end = read_calls(text, 0, Tools.of(request))
    except Malformed:
        return ""
    bare = without_layout(text[:end])
    is_all = _REPLY_ENDS.match(text, end) or _WRAPPER_END.fullmatch(text, end)
    if not (is_all and _HAS_ARGUMENTS.search(bare)) or _DEFINITION.search(bare):
        return ""
    prompts = [m for m in request.messages if isinstance(m, UserMessage) and m.author == "user"]
    asked_for = _ASKS_FOR_JSON.search(f"{request.instructions} {prompts and prompts[-1].text}")
    return "" if asked_for or (call.name.isalpha() and call.name.istitle()) else call.name


def calls_at(text: str, start: int, request: Request) -> tuple[Found | None, int]:
    """The calls that begin at `start` if they are meant, and where to read on if they are not."""
    tools, results = Tools.of(request), Results.of(request)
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
        if attempted and not (results.contain if lead else results.equal)(text[start:]):
            raise
        return None, start + 1
    written = text[start:end]
    last, known = _REPLY_ENDS.match(text, end), any(call.name in tools.schemas for call in calls)
    if not tag and not (known and _is_call_shaped(written, tools)):
        return None, end
    mentioned = inside_sentence or (lead and not tag)
    goes_on = (_SAME_LINE if mentioned else _SENTENCE_GOES_ON).match(text, end)
    if goes_on and not last:
        return None, end
    if results.contain(written):
        if not lead and last and not results.equal(written):  # it obeys the result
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
    bare = without_layout(written)
    known = any(map(tools.resolve, re.findall(r"\bname:([\w.-]+)", bare)))
    return (
        known and not _DEFINITION.search(bare) and ("arguments:" in bare or "parameters:" in bare)
    )
