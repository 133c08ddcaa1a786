"""Recognises the labels and tags of a ReAct reply, however a model dresses them."""

import re
from typing import NamedTuple

from agentloop.models.react.cursor import Cursor, Reading

_WORDS = {
    "thought": "thought",
    "input": "action[ _]?input",
    "action": "action",
    "observation": "observation",
    "final": "final[ _]?answer",
    # These are ordinary words too, so the parser takes them for labels only in their place.
    "answer": "answer",
    "arguments": "input|arguments|args|parameters",
    "result": "(?:tool |action )?(?:result|output|response)|observations|user|human",
}
_TAGS = {
    "think": "<think(?:ing)?>",
    "think_end": "</think(?:ing)?>",
    "call": "<tool_call>",
    "call_end": "</tool_call>",
    "response": "<(?:tool_response|tool_result|observation)>",
    "fence": r"`{3,8}[a-z]{0,12} ?(?:\n|\Z)",
    "finish": r"finish(?=\[)",
}
_LEAD = r"[ \t#*_`\d.)-]{0,16}+"
_TRAIL = r"[ #*_\d]{0,8}+"


def _either(patterns: dict[str, str]) -> str:
    return "|".join(f"(?P<{kind}>{pattern})" for kind, pattern in patterns.items())


_LABEL = re.compile(
    rf"{_LEAD}(?:{_either(_WORDS)}){_TRAIL}[:：]|[ \t]{{0,16}}(?:{_either(_TAGS)})", re.I
)
# Two words at most are held back to see whether they are a label.
_WINDOW = re.compile(rf"{_LEAD}<?/?[a-z]{{0,12}}+[ _]?[a-z]{{0,12}}+{_TRAIL}", re.I)
_LINE = re.compile(r".{0,200}")


class Label(NamedTuple):
    kind: str
    text: str


def peek_label(cursor: Cursor) -> Reading[Label]:
    """The label that comes next. Its kind is blank if there is none."""
    match = _LABEL.match((yield from cursor.peek_past(_WINDOW)))
    return Label(match.lastgroup or "", match[0]) if match else Label("", "")


def take_label(cursor: Cursor, label: Label) -> Reading[str]:
    """Move past a label. Returns the emphasis that it leaves open, as `**Action: x**` does."""
    cursor.take(len(label.text))
    for emphasis in ("**", "__", "*", "`"):
        if label.text.replace("* ", "").count(emphasis) == 1:
            if (yield from cursor.peek(len(emphasis))) != emphasis:
                return emphasis
            cursor.take(len(emphasis))
            break
    return ""


def labelled_lines(text: str) -> set[str]:
    """The lines that open with a label, as `peek_line` gives them."""
    return {line[:200].strip() for line in text.splitlines() if _LABEL.match(line)}


def peek_line(cursor: Cursor) -> Reading[str]:
    """Enough of the next line to know it by."""
    return (yield from cursor.peek_past(_LINE))[:200].strip()


def find_label(text: str, *kinds: str) -> int | None:
    """Where the first line starts that opens with one of these kinds of label."""
    at = 0
    for line in text.split("\n"):
        if (match := _LABEL.match(line)) and match.lastgroup in kinds:
            return at
        at += len(line) + 1
    return None
