"""Recognises the labels and tags of a ReAct reply, however a model decorates them."""

import re
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import NamedTuple

from agentloop.data.errors import ConfigError


@dataclass(frozen=True, slots=True, kw_only=True)
class Labels:
    """The words that open the lines of a ReAct reply, without their colons."""

    thought: str = "Thought"
    action: str = "Action"
    input: str = "Action Input"
    observation: str = "Observation"
    final: str = "Final Answer"

    def __post_init__(self) -> None:
        words = asdict(self).values()
        for word in words:
            if not (isinstance(word, str) and re.fullmatch(r"[^\W\d][^:：\n]{0,39}(?<!\s)", word)):
                raise ConfigError(f"A label is a few words with no colon, not {word!r}.")
        if len({word.lower() for word in words}) < len(words):
            raise ConfigError("Each of ReAct's labels must differ from the others.")


ENGLISH = Labels()
_ENGLISH = {
    "thought": "thought",
    "input": "action[ _\xa0]?input",
    "action": "action",
    "observation": "observation",
    "final": "final[ _\xa0]?answer",
    # These are ordinary words too, so the parser takes them for labels only in their place.
    "answer": "answer",
    "arguments": "input|arguments|args|parameters",
    "result": "(?:tool |action )?(?:result|output|response)|observations|user|human",
}
CHINESE = {
    "thought": "思考|想法",
    "input": "行动输入|动作输入|行動輸入",
    "action": "行动|动作|行動",
    "observation": "观察|观察结果|观测|觀察",
    "final": "最终答案|最终回答|最終答案",
    "answer": "答案|回答",
    "arguments": "输入|参数",
    "result": "结果|用户",
}
_TAGS = {
    "think": "<think(?:ing)?>",
    "think_end": "</think(?:ing)?>",
    "call": "<tool_call>",
    "response": "<(?:tool_response|tool_result|observation)>",
    "fence": r"`{3,8}[a-z]{0,12} ?(?:\n|\Z)",
    "finish": r"finish(?=[\[(])",
}
_LEAD = r"[ \t#*_`\d.)-]{0,16}+"
_TRAIL = r"[ \xa0\u202f\u3000#*_\d]{0,8}+"


class Label(NamedTuple):
    kind: str
    text: str


class Vocabulary:
    """The patterns for English, Chinese and one set of the user's own labels."""

    def __init__(self, labels: Labels) -> None:
        own = {
            kind: word for kind, word in asdict(labels).items() if word != getattr(ENGLISH, kind)
        }
        words = {kind: f"{_ENGLISH[kind]}|{CHINESE[kind]}" for kind in _ENGLISH}
        # The user's words come first, in case one has another meaning in a built-in language.
        mine = {f"{kind}__own": re.sub("['’]", "['’]", re.escape(own[kind])) for kind in own}
        either, tags = (
            "|".join(f"(?P<{kind}>{pattern})" for kind, pattern in patterns.items())
            for patterns in (mine | words, _TAGS)
        )
        self._label = re.compile(rf"{_LEAD}(?:{either}){_TRAIL}[:：]|[ \t]{{0,16}}(?:{tags})", re.I)
        letters = "".join([*CHINESE.values(), *own.values(), "’" * bool(own)]).replace("|", "")
        word = f"[a-z{re.escape(letters)}]{{0,{max(map(len, ['_' * 12, *own.values()]))}}}+"
        self.window = re.compile(rf"{_LEAD}<?/?{word}[ _\xa0]?{word}{_TRAIL}", re.I)
        """As much text as is held back to see whether it is a label."""
        main = [*mine.values(), *(words[kind] for kind in asdict(labels)), "input|answer"]
        self.anywhere = re.compile(rf"(?:{'|'.join(main)}){_TRAIL}[:：]", re.I)
        inputs = rf"(?:\baction[ _]?|\bwith )?\b(?:input|arguments)|{CHINESE['input']}"
        self.input_at_end = re.compile(rf"(?:{re.escape(labels.input)}|{inputs}){_TRAIL}\Z", re.I)

    def match(self, text: str) -> Label:
        """The label that opens the text. Its kind is blank if there is none."""
        match = self._label.match(text)
        if not (match and match.lastgroup):
            return Label("", "")
        return Label(match.lastgroup.removesuffix("__own"), match[0])

    def lines(self, text: str) -> Iterator[tuple[int, Label, str]]:
        """Each line that opens with a label: where it starts, the label, and the whole line."""
        at = 0
        for line in text.split("\n"):
            if (label := self.match(line)).kind:
                yield at, label, line
            at += len(line) + 1

    def find(self, text: str, *kinds: str) -> int | None:
        """Where the first line starts that opens with one of these kinds of label."""
        return next((at for at, label, _ in self.lines(text) if label.kind in kinds), None)
