"""Splits a ReAct reply, as it streams, into thoughts, calls and an answer."""

import re
import string
from collections.abc import Set
from typing import Final

from agentloop.data.events import ReasoningDelta, TextDelta
from agentloop.data.jsontext import mend
from agentloop.data.messages import Json, Reasoning, Text, ToolCall
from agentloop.models.react import actions
from agentloop.models.react.cursor import Cursor, Reading
from agentloop.models.react.labels import Label, find_label, peek_label, peek_line, take_label
from agentloop.models.text.calls import ONE_INPUT, Malformed, Tools

Piece = TextDelta | ReasoningDelta | ToolCall

THOUGHT: Final[Json] = {"react": "thought"}
"""The `private` of a thought, which is written back into the history."""
THINKING: Final[Json] = {"react": "think"}
"""The `private` of a `<think>` block, which is not."""

_START = re.compile(r"[^\s\ufeff]")
_BREAK = re.compile(r"[\n<.!?。]")
_TAG = re.compile("<")
_EMPHASIS = re.compile("[*_`]")
_INVENTED = ("observation", "response")
_NO_OBSERVATION = "Never write an Observation: you are sent one after each Action."


class _Passage:
    """Text that is given out as it grows, without the blanks at either end."""

    def __init__(self, closer: str = "") -> None:
        self.pieces: list[str] = []
        self.held: list[str] = []
        self._blank = string.whitespace + closer

    def write(self, text: str) -> str:
        if not self.pieces and not self.held:
            text = text.lstrip()
        if body := text.rstrip(self._blank):
            self.pieces.append("".join(self.held) + body)
            self.held.clear()
        if tail := text[len(body) :]:
            self.held.append(tail)
        return self.pieces[-1] if body else ""

    @property
    def text(self) -> str:
        return "".join(self.pieces)


class Parser:
    """Reads one reply. `feed` and `close` return what can be passed on so far.

    `quotable` holds the tool results' labelled lines. If the answer is to be `typed`, a reply
    that is only JSON is that answer, however like a call it looks.
    """

    def __init__(
        self, tools: Tools, quotable: Set[str] = frozenset(), *, typed: bool = False
    ) -> None:
        self.parts: list[Reasoning | ToolCall | Text] = []
        self.problem = ""
        """Why the reply is malformed, if it is."""
        self.done = False
        """Nothing that follows will be read."""
        self._tools, self._quotable, self._typed = tools, quotable, typed
        self._cursor = Cursor()
        self._out: list[Piece] = []
        self._thought = _Passage()
        self._start = 0  # where the reply proper begins, after any <think> block
        self._labelled = False  # so the reply is not plain prose
        self._called = False
        self._just_called = ""  # the name in the latest call, until the next label
        self._fence = ""  # the line that opened the code block that this is in
        self._quoted = False
        self._has_mused = False  # only the first <think> block can be the template's
        self._steps = self._read()

    def feed(self, chunk: str, *, last: bool = False) -> list[Piece]:
        if not self.done:
            self._cursor.feed(chunk, last=last)
            try:
                next(self._steps)
            except StopIteration:
                self.done = True
            except Malformed as error:
                self.done, self.problem = True, mend(str(error))
        out, self._out = self._out, []
        return out

    def close(self, *, whole: bool = True) -> list[Piece]:
        """End the reply. If it is not `whole`, its end completes no call."""
        count = len(self.parts)
        out = self.feed("", last=True)
        if whole:
            return out
        self.parts[count:] = [p for p in self.parts[count:] if not isinstance(p, ToolCall)]
        return [piece for piece in out if not isinstance(piece, ToolCall)]

    @property
    def written(self) -> str:
        """The reply in the model's own words, as far as it was read and not invented."""
        text = self._cursor.since(self._start)
        return text[: find_label(text, *_INVENTED)].strip()

    def _read(self) -> Reading[None]:
        cursor = self._cursor
        yield from cursor.take_until(_START)
        self._start = cursor.mark()
        inline = False
        while (yield from cursor.peek()):
            label = yield from peek_label(cursor)
            if not self._counts(label, inline) or (yield from self._is_content(label)):
                if not self._labelled and not self._tools.schemas:
                    return (yield from self._read_answer(cursor.since(self._start)))
                inline = yield from self._read_prose()
            elif label.kind in (*_INVENTED, "result", "final", "answer") and self._called:
                break  # whatever the model says now, it has not seen the results
            elif (yield from self._read_section(label, inline)):
                return None
            else:
                inline = False
        return self._finish()

    def _counts(self, label: Label, inline: bool) -> bool:
        """Whether what looks like a label is one, where it stands."""
        kind = label.kind
        opening = not self._labelled and not self._thought.pieces
        if not self._labelled and not self._tools.schemas:  # it was never shown the format
            return kind in ("thought", "final", "think", "think_end", "fence")
        if inline:
            sentence = self._labelled and kind in ("action", "final", "observation")
            return not self._quoted and (kind == "call" or (sentence and label.text.istitle()))
        if kind in ("think", *_INVENTED):
            return opening or self._labelled
        if kind == "finish":
            return (opening or self._labelled) and not self._called
        if kind in ("answer", "call_end"):
            return self._labelled
        if kind == "result":
            return self._called
        return kind not in ("", "arguments")

    def _is_content(self, label: Label) -> Reading[bool]:
        """Whether a label is a key in a block of code, or in a line quoted from a tool's result."""
        if self._called or label.kind == "fence":
            return False
        if self._fence.strip("`") and label.text.islower() and label.text.endswith(":"):
            return True
        quoting = self._quotable and (self._fence or (self._thought.pieces and not self._labelled))
        return bool(quoting) and (yield from peek_line(self._cursor)) in self._quotable

    def _read_prose(self) -> Reading[bool]:
        """Read on to where a label could start. Returns whether that is inside a line."""
        if (yield from self._cursor.peek()) == "<":
            self._think(self._cursor.take(1))
        text = yield from self._cursor.take_until(_BREAK, self._think)
        self._quoted ^= sum(map(text.count, '"`“”')) % 2 == 1
        if (char := (yield from self._cursor.peek())) != "<":
            self._think(self._cursor.take(1))
        self._quoted &= char != "\n"
        return char != "\n"

    def _read_section(self, label: Label, inline: bool) -> Reading[bool]:
        """Read what a label introduces. Returns whether that ends the reply."""
        if label.kind in _INVENTED:
            raise Malformed(_NO_OBSERVATION)
        if label.kind == "input":
            raise Malformed(ONE_INPUT)
        if label.kind in ("action", "call", "finish"):
            return (yield from self._read_action(label, inline))
        closer = yield from take_label(self._cursor, label)
        if label.kind in ("think", "think_end"):
            yield from self._read_thinking(opened=label.kind == "think")
        elif label.kind == "fence":
            fence = label.text.strip()
            if not self._fence or fence == "`" * self._fence.count("`"):
                self._fence = "" if self._fence else fence
        elif label.kind == "thought":
            self._keep_thought(drop=self._called)
        elif label.kind in ("final", "answer"):
            self._keep_thought()
            fenced = self._cursor.since(self._start).count("```") % 2
            yield from self._read_answer("", "```" if fenced else closer)
            return True
        return False

    def _read_action(self, label: Label, inline: bool) -> Reading[bool]:
        mark = self._cursor.mark()
        if label.kind != "finish":
            yield from take_label(self._cursor, label)
        read = actions.read_tagged if label.kind == "call" else actions.read_action
        try:
            action = yield from read(self._cursor, self._tools)
        except actions.NotAnAction:
            if self._labelled or not self._thought.pieces:
                raise
            self._think(self._cursor.since(mark))
            return False
        if inline and label.kind == "action" and (yield from self._sentence_goes_on(mark)):
            raise Malformed("Write each Action on a line of its own.")
        if self._called and (isinstance(action, str) or not action):
            return True
        self._keep_thought()
        if isinstance(action, str):
            self._answer(action.strip())
            return True
        self._call(action)
        return False

    def _sentence_goes_on(self, mark: int) -> Reading[bool]:
        """As in "I wait. Action: refund[A1] would be wrong", which asks for nothing."""
        yield from self._cursor.take_until(_START)
        read = self._cursor.since(mark)
        if "\n" in read[len(read.rstrip()) :] or (yield from peek_label(self._cursor)).kind:
            return False
        return (yield from self._cursor.peek()).islower()

    def _read_thinking(self, *, opened: bool) -> Reading[None]:
        """A `<think>` block. Some chat templates open it, so that only its end is seen."""
        cursor, labelled = self._cursor, self._labelled
        if opened:
            self._keep_thought(drop=self._called)
        elif self._called and not self._has_mused:  # so those calls were only being considered
            self.parts = [part for part in self.parts if not isinstance(part, ToolCall)]
            self._called, self._just_called, self._labelled, labelled = False, "", False, False
        while opened and (yield from cursor.peek()):
            yield from cursor.take_until(_TAG, self._think)
            if (label := (yield from peek_label(cursor))).kind == "think_end":
                cursor.take(len(label.text))
                break
            self._think(cursor.take(1))
        self._keep_thought(THINKING)
        self._labelled, self._has_mused = labelled, True
        if not labelled:
            yield from cursor.take_until(_START)
            self._start = cursor.mark()

    def _read_answer(self, beginning: str, closer: str = "") -> Reading[None]:
        """All the rest is the answer. `closer` may end a fence or emphasis around the label."""
        answer = _Passage(closer)

        def write(text: str) -> None:
            if new := answer.write(text):
                self._out.append(TextDelta(new))

        write(beginning)
        if closer not in ("", "```"):  # as in `**Final Answer: 42** because`
            yield from self._cursor.take_until(_EMPHASIS, write)
            if not answer.held and (yield from self._cursor.peek(len(closer))) == closer:
                self._cursor.take(len(closer))
                closer = ""
        yield from self._cursor.take_until(actions.NEVER, write)
        tail = "".join(answer.held).rstrip()
        if closer and (answer.text + tail).count(closer) % 2:
            tail = tail.removesuffix(closer).rstrip()
        if not answer.pieces and not tail:
            raise Malformed("Your Final Answer is empty.")
        if tail:
            self._out.append(TextDelta(tail))
        self.parts.append(Text(answer.text + tail))

    def _finish(self) -> None:
        if self._called:
            self._keep_thought(drop=True)
            return
        text = self._cursor.since(self._start).strip()
        if self._labelled or (not text and _START.search(self._cursor.since(0))):
            self._keep_thought()
            raise Malformed("Your reply has neither an Action nor a Final Answer.")
        is_answer = self._typed and text.startswith(("{", "[", "```"))
        if not is_answer and (calls := actions.read_unlabelled(text, self._tools)):
            self._call(calls)
        elif text:
            self._answer(text)

    @property
    def _live(self) -> bool:
        """Unlabelled text may yet be the answer, and text after a call may be an invention."""
        return self._labelled and not self._called

    def _think(self, text: str) -> None:
        if (new := self._thought.write(text)) and self._live:
            self._out.append(ReasoningDelta(new))

    def _keep_thought(self, private: Json = THOUGHT, *, drop: bool = False) -> None:
        text, self._thought = self._thought.text, _Passage()
        if private is THOUGHT and find_label(text, *_INVENTED) is not None:
            raise Malformed(_NO_OBSERVATION)
        name, self._just_called = self._just_called, ""
        if name and text:
            actions.check_leftover(text, name, self._tools)
        if text and not drop:
            if not self._live:
                self._out.append(ReasoningDelta(text))
            self.parts.append(Reasoning(mend(text), private))
        self._labelled = True

    def _call(self, calls: list[ToolCall]) -> None:
        if calls:
            self._called, self._just_called = True, calls[-1].name
        self.parts += calls
        self._out += calls

    def _answer(self, text: str) -> None:
        self._out.append(TextDelta(text))
        self.parts.append(Text(text))
