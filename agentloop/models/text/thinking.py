"""Separates the thinking that a server left in a reply's text from the rest, as it streams."""

import re
from collections.abc import Callable, Sequence

from agentloop.data.messages import AssistantMessage, Message

_THINKING = {
    "<think>": "</think>",
    "<thinking>": "</thinking>",
    "<thought>": "</thought>",  # EXAONE
    "<|channel>thought": "<channel|>",  # Gemma
    "<seed:think>": "</seed:think>",
    "[THINK]": "[/THINK]",  # Mistral
    "◁think▷": "◁/think▷",  # Kimi
    "<|channel|>analysis<|message|>": "<|end|>",  # gpt-oss
    "<|start|>assistant<|channel|>analysis<|message|>": "<|end|>",
}
_SECTIONS = _THINKING | {
    f"{role}<|channel|>{channel}<|message|>": closer
    for role in ("", "<|start|>assistant")
    for channel, closer in (("final", "<|return|>"), ("commentary", "<|end|>"))
}
_AFTER_THINKING = _SECTIONS | {"<response>": "</response>"}  # Granite
_VISIBLE = re.compile(r"[^\s\ufeff]")
_UNOPENED_END = re.compile(r"(?<![ `\"'“(])</think>")
_UNTAGGED = re.compile(r"analysis(?=\S)(.*?)assistant(?:final|(?=commentary to=))", re.S)


class Splitter:
    """Passes the thinking that opens a reply to `think`, and all the rest to `say`."""

    def __init__(self, think: Callable[[str], None], say: Callable[[str], None]) -> None:
        self._think, self._say = think, say
        self._sections = _SECTIONS
        self._opener = ""
        self._held = ""
        self._blanks: list[str] = []
        self.plain = False
        """All the rest is said as it stands."""

    def feed(self, chunk: str, *, last: bool = False) -> None:
        if self.plain:
            self._say(chunk)
            return
        text, self._held, at = self._held + chunk, "", 0
        while at < len(text) and not (self.plain or self._held):
            at = (self._read_section if self._opener else self._read_opener)(text, at, last)
        if last and not self.plain and self._sections is _SECTIONS:
            self._say("".join(self._blanks))

    def _read_opener(self, text: str, at: int, last: bool) -> int:
        start = word.start() if (word := _VISIBLE.search(text, at)) else len(text)
        if self._sections is _SECTIONS:  # blanks are dropped only around a section
            self._blanks.append(text[at:start])
        ahead = text[start : start + 64]
        self._opener = next((each for each in self._sections if ahead.startswith(each)), "")
        if self._opener:
            self._sections, self._blanks = _AFTER_THINKING, []
        elif not last and any(each.startswith(ahead) for each in self._sections):
            self._held = ahead
        else:
            self.plain = True
            self._say("".join(self._blanks) + text[start:])
        return start + len(self._opener)

    def _read_section(self, text: str, at: int, last: bool) -> int:
        closer = self._sections[self._opener]
        write = self._think if self._opener in _THINKING else self._say
        if (end := text.find(closer, at)) >= 0:
            write(text[at:end])
            self._opener = ""
            return end + len(closer)
        cut = text.rfind(closer[0], max(at, len(text) - len(closer)))
        if cut >= 0 and not last and closer.startswith(text[cut:]):
            self._held = text[cut:]
        write(text[at : len(text) - len(self._held)])
        return len(text)


def split_thinking(text: str, history: Sequence[Message]) -> tuple[str, str]:
    """A whole reply's thinking, and the rest of it.

    If the chat template opened the thinking, only its end shows, so no stream can tell it.
    """
    thinking: list[str] = []
    pieces: list[str] = []
    Splitter(thinking.append, pieces.append).feed(text, last=True)
    if (rest := "".join(pieces)) != text:
        return "".join(thinking), rest
    if untagged := _UNTAGGED.match(text):
        return untagged[1], text[untagged.end() :]
    end = _UNOPENED_END.search(text)
    before = text[: end.start()] if end else ""
    if not end or "<think>" in before or before.count("```") % 2:
        return "", text
    after = text[end.end() :]
    is_data = before.lstrip().startswith(("{", "[", "<")) and not before.endswith("\n")
    if is_data or ("<tool_call>" in before and "</tool_call>" in after.partition("<tool_call>")[0]):
        return "", text  # the tag is inside a document, or a call's arguments
    if any("</think>" in m.text for m in history if not isinstance(m, AssistantMessage)):
        return "", text  # it may be quoting the tag
    return before, after.lstrip()
