"""Separates the thinking that a server left in a reply's text from the rest, as it streams."""

import re
from collections.abc import Sequence

from agentloop.data.events import ReasoningDelta, Retrying, TextDelta
from agentloop.data.messages import AssistantMessage, Message
from agentloop.models.protocol import Emit, Emitted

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
_AFTER_THINKING = _SECTIONS | {"<response>": "</response>", "</think>": ""}  # Granite, a slip
_VISIBLE = re.compile(r"[^\s\ufeff]")
_UNOPENED_END = re.compile(r"(?<![ `\"'“(])</think>|(?<= )</think>(?=\n)")
_STRING = re.compile(r"""[:=,({\[] *+(["'])(?:(?!\1)[^\\]|\\.?)*+(?P<closed>\1)?""")
"""A string in JSON or Python."""
_UNTAGGED = re.compile(r"analysis(?=\S)(.*?)assistant(?:final|(?=commentary to=))", re.S)


class Splitter:
    """Passes a reply on to `emit`, with the thinking that opens it as `ReasoningDelta`.

    If the chat template opened the thinking, only `</think>` shows it. What was passed on as
    text is then taken back with `Retrying("revised")`.
    """

    def __init__(self, emit: Emit, history: Sequence[Message]) -> None:
        self._emit, self._history = emit, history
        self._restart()

    def _restart(self) -> None:
        self._thinking: list[str] = []
        self._text: list[str] = []
        self._sections = _SECTIONS  # those that may still open
        self._opener = ""  # of the section that is open
        self._held = ""  # what may be the beginning of a tag
        self._blanks: list[str] = []  # those that open the reply, dropped if a section follows
        self._may_be_thinking = True

    def receive(self, event: Emitted) -> None:
        if not isinstance(event, TextDelta):
            if isinstance(event, Retrying):
                self._restart()
            self._emit(event)
        elif self._sections or ">" in event.text:
            self._read(event.text)
        elif event.text:
            self._text.append(event.text)
            self._emit(event)

    def split(self, written: str) -> tuple[str, str]:
        """A whole reply's thinking, and the rest of it."""
        if untagged := _UNTAGGED.match(written):
            return untagged[1], written[untagged.end() :]
        whole = Splitter(lambda _: None, self._history)
        whole._read(written, last=True)
        return "".join(whole._thinking), "".join(whole._text)

    def finish(self, thinking: str, text: str) -> None:
        """Pass on the rest of these, or all of them again if the stream has said otherwise."""
        thought, said = "".join(self._thinking), "".join(self._text)
        if not (thinking.startswith(thought) and text.startswith(said)):
            thought = said = ""
            self._emit(Retrying("revised"))
        if thinking != thought:
            self._emit(ReasoningDelta(thinking[len(thought) :]))
        if text != said:
            self._emit(TextDelta(text[len(said) :]))

    def _read(self, chunk: str, *, last: bool = False) -> None:
        text, self._held, at = self._held + chunk, "", 0
        while at < len(text) and self._sections and not self._held:
            at = (self._read_section if self._opener else self._read_opener)(text, at, last)
        if last or not self._sections:
            rest, self._blanks = "".join(self._blanks) + text[at:], []
            if not self._take_back(rest, last):
                self._say(rest)

    def _read_opener(self, text: str, at: int, last: bool) -> int:
        start = word.start() if (word := _VISIBLE.search(text, at)) else len(text)
        if self._sections is _SECTIONS:
            self._blanks.append(text[at:start])
        ahead = text[start : start + 64]
        self._opener = next((each for each in self._sections if ahead.startswith(each)), "")
        if self._opener:
            self._sections, self._blanks, self._may_be_thinking = _AFTER_THINKING, [], False
        elif not last and any(each.startswith(ahead) for each in self._sections):
            self._held = ahead
        else:
            self._sections = {}
        return start + len(self._opener)

    def _read_section(self, text: str, at: int, last: bool) -> int:
        closer = self._sections[self._opener]
        write = self._think if self._opener in _THINKING else self._say
        if (end := text.find(closer, at)) >= 0:
            self._opener = ""
            write(text[at:end])
            return end + len(closer)
        cut = text.rfind(closer[0], max(at, len(text) - len(closer)))
        if cut >= 0 and not last and closer.startswith(text[cut:]):
            self._held = text[cut:]
        write(text[at : len(text) - len(self._held)])
        return len(text)

    def _take_back(self, chunk: str, last: bool) -> bool:
        """If this chunk shows that the text so far was thinking, pass it all on again as such."""
        tail = "".join(self._text[-8:])[-8:]  # the tag may have begun in an earlier chunk
        if not (self._may_be_thinking and _UNOPENED_END.search(tail + chunk, len(tail) - 7)):
            return False
        before, after = _UNOPENED_END.split("".join(self._text) + chunk, maxsplit=1)
        self._may_be_thinking = False
        if _is_quoted(before, after, self._history):
            return False
        if self._text:
            self._emit(Retrying("revised"))
        self._text, self._sections = [], _AFTER_THINKING
        self._think(before)
        self._read(after, last=last)
        return True

    def _think(self, text: str) -> None:
        if text := text if self._thinking else text.removeprefix("\ufeff").lstrip():
            self._thinking.append(text)
            self._emit(ReasoningDelta(text))

    def _say(self, text: str) -> None:
        if text:
            self._text.append(text)
            self._emit(TextDelta(text))


def _is_quoted(before: str, after: str, history: Sequence[Message]) -> bool:
    """Whether the `</think>` between two texts is part of a document, a call or a quotation."""
    if "<think>" in before or (before.count("```") % 2 and after.count("```") % 2):
        return True
    if "<tool_call>" in before and "</tool_call>" in after.partition("<tool_call>")[0]:
        return True
    if not (line := before.rpartition("\n")[2]):
        return False
    if before.lstrip().startswith(("{", "[", "<")):
        return True
    if not all(string["closed"] for string in _STRING.finditer(line)):
        return True
    return any("</think>" in m.text for m in history if not isinstance(m, AssistantMessage))
