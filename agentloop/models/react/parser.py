"""Splits a ReAct reply, as it streams, into thoughts, calls and an answer."""

import re
import string
from functools import cached_property
from typing import Final

from agentloop.data.events import ReasoningDelta, TextDelta
from agentloop.data.jsontext import mend
from agentloop.data.messages import Json, Reasoning, Text, ToolCall
from agentloop.models.protocol import Request
from agentloop.models.react import actions
from agentloop.models.react.cursor import Cursor, Reading
from agentloop.models.react.labels import Label
from agentloop.models.react.prompt import Format
from agentloop.models.text import finding
from agentloop.models.text.calls import ONE_INPUT, Malformed, Tools
from agentloop.models.text.copies import COPIED, Results
from agentloop.models.text.formats import TAGS

Piece = TextDelta | ReasoningDelta | ToolCall

THOUGHT: Final[Json] = {"react": "thought"}
"""The `private` of a thought, which is written back into the history."""
THINKING: Final[Json] = {"react": "think"}
"""The `private` of a `<think>` block, which is not."""

_START = re.compile(r"[^\s\ufeff]")
_BREAK = re.compile(r"[\n<.!?。]")
_TAG = re.compile("<")
_EMPHASIS = re.compile("[*_`]")
_OBSERVATIONS = ("observation", "response")
_AFTER_TAGGED = (*_OBSERVATIONS, "thought", "action", "final", "think_end")
_ANY_LABEL = re.compile(
    r"^[ #*-]{0,8}+([^\W\d][^:：\n]{0,39}+)[:：][ *`\xa0]*+([\w.-]*+)(.?)", re.M
)
_NO_OBSERVATION = "Never write an Observation: you are sent one after each Action."


class _TrimmedText:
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
    """Reads one reply, after its thinking. `feed` and `close` return what can be passed on."""

    def __init__(self, request: Request, form: Format) -> None:
        self.parts: list[Reasoning | ToolCall | Text] = []
        self.problem = ""
        """Why the reply is malformed, if it is."""
        self.done = False
        """Nothing that follows will be read."""
        self.began_with_prose = False
        """Unlabelled text came before an action, as a template's open `<think>` would have it."""
        self._request, self._form, self._typed = request, form, request.output_schema is not None
        self._tools = Tools.of(request)
        self._cursor = Cursor(form.words)
        self._out: list[Piece] = []
        self._thought = _TrimmedText()
        self._start = 0  # after the blanks that the reply opens with
        self._labelled = False  # so the reply is not plain prose
        self._called = False
        self._just_called = ""  # the name in the latest call, until the next label
        self._fence = ""  # the line that opened the code block that this is in
        self._example = False  # that block follows text that may be introducing an example
        self._showed_action = False
        self._called_in_fence = False
        self._quoted = False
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

    @cached_property
    def _results(self) -> Results:
        return Results.of(self._request)

    @property
    def written(self) -> str:
        """The reply in the model's own words, as far as it was read and not invented."""
        text = self._cursor.since(self._start)
        return text[: self._form.words.find(text, *_OBSERVATIONS)].strip()

    def _read(self) -> Reading[None]:
        cursor = self._cursor
        yield from cursor.take_until(_START)
        self._start = cursor.mark()
        inline = False
        while (yield from cursor.peek()):
            label = yield from cursor.peek_label()
            if not self._is_label_here(label, inline) or (yield from self._is_content(label)):
                if not self._labelled and not self._tools.may_be_called:
                    return (yield from self._read_answer(cursor.since(self._start)))
                inline = yield from self._read_prose()
            elif label.kind in (*_OBSERVATIONS, "result", "final", "answer") and self._called:
                break  # whatever the model says now, it has not seen the results
            elif (yield from self._read_section(label, inline)):
                return None
            else:
                inline = False
        return self._finish()

    def _is_label_here(self, label: Label, inline: bool) -> bool:
        """Whether what looks like a label is one, where it stands."""
        kind = label.kind
        opening = not self._labelled and not self._thought.pieces
        if not self._labelled and not self._tools.may_be_called:  # it was never shown the format
            return kind in ("thought", "final", "fence")
        if inline:
            capitalised = label.text.istitle() or not label.text.isascii()
            sentence = self._labelled and kind in ("action", "final", "observation")
            return not self._quoted and (kind == "call" or (sentence and capitalised))
        if kind in _OBSERVATIONS:
            return opening or self._labelled
        if kind == "finish":
            return (opening or self._labelled) and not self._called
        if kind in ("answer", "think", "think_end"):
            return self._labelled
        if kind == "result":
            return self._called
        return kind not in ("", "arguments")

    def _is_content(self, label: Label) -> Reading[bool]:
        """Whether a label is in an example, a block of code, or a line quoted from a result."""
        if self._called or label.kind == "fence":
            return False
        if self._fence.strip("`") and label.text.islower() and label.text.endswith(":"):
            return True
        may_quote = self._fence or (self._thought.pieces and not self._labelled)
        in_result = may_quote and self._results.contain(label.text)
        if in_result and self._results.contain((yield from self._cursor.peek_line())):
            return True
        self._showed_action |= self._example and label.kind == "action"
        return self._example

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
        if label.kind in _OBSERVATIONS:
            raise Malformed(_NO_OBSERVATION)
        if label.kind == "input":
            raise Malformed(ONE_INPUT)
        if label.kind == "call":
            yield from self._read_tagged()
            return False
        if label.kind in ("action", "finish"):
            return (yield from self._read_action(label, inline))
        closer = yield from self._cursor.take_label(label)
        if label.kind == "think":
            yield from self._read_thinking()
        elif label.kind == "fence":
            fence = label.text.strip()
            if not self._fence or fence == "`" * self._fence.count("`"):
                self._fence = "" if self._fence else fence
                after_text = bool(self._fence and self._thought.pieces)
                self._example = after_text and (not self._labelled or self._follows_example())
        elif label.kind == "thought":
            self._keep_thought(drop=self._called)
        elif label.kind in ("final", "answer"):
            self._keep_thought()
            fenced = self._cursor.since(self._start).count("```") % 2
            yield from self._read_answer("", "```" if fenced else closer)
            return True
        return False

    def _follows_example(self) -> bool:
        return finding.introduces_example("".join(self._cursor.behind(200).rsplit("```", 1)[:1]))

    def _read_tagged(self) -> Reading[None]:
        """`<tool_call>` and what follows it, which are judged as in native mode."""
        lead = self._cursor.behind(200) if self._thought.pieces else ""
        text = yield from actions.read_lines(self._cursor, _AFTER_TAGGED)
        start = len(lead) + len(text) - len(text.lstrip())
        found, _ = finding.calls_at(lead + text, start, self._request)
        if found:
            self._keep_thought()
            self._call(found.calls)
        else:
            self._think(text)

    def _read_action(self, label: Label, inline: bool) -> Reading[bool]:
        mark = self._cursor.mark()
        after_prose = bool(self._thought.pieces) and not self._labelled
        self.began_with_prose |= after_prose
        example = after_prose and finding.may_be_showing(self._cursor.behind(200))
        if label.kind != "finish":
            yield from self._cursor.take_label(label)
        try:
            action = yield from actions.read_action(self._cursor, self._tools)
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
            self._answer(actions.unwrap_answer(action, typed=self._typed))
            return True
        if example or (action and self._results.contain(self._cursor.since(mark))):
            raise Malformed(finding.UNCLEAR if example else COPIED)
        self._called_in_fence = bool(self._fence)
        self._call(action)
        return False

    def _sentence_goes_on(self, mark: int) -> Reading[bool]:
        """As in "I wait. Action: refund[A1] would be wrong", which asks for nothing."""
        yield from self._cursor.take_until(_START)
        read = self._cursor.since(mark)
        if "\n" in read[len(read.rstrip()) :] or (yield from self._cursor.peek_label()).kind:
            return False
        return (yield from self._cursor.peek()).islower()

    def _read_thinking(self) -> Reading[None]:
        """A `<think>` block after a label. The labels inside it are text."""
        cursor = self._cursor
        self._keep_thought(drop=self._called)
        yield from cursor.take_until(_TAG, self._think)
        while (yield from cursor.peek()) and (yield from cursor.peek_label()).kind != "think_end":
            self._think(cursor.take(1))
            yield from cursor.take_until(_TAG, self._think)
        self._keep_thought(THINKING)

    def _read_answer(self, beginning: str, closer: str = "") -> Reading[None]:
        """All the rest is the answer. `closer` may end a fence or emphasis around the label."""
        answer = _TrimmedText(closer)

        def write(text: str) -> None:
            if new := answer.write(text):
                self._out.append(TextDelta(new))

        write(beginning)
        if closer not in ("", "```"):  # as in `**Final Answer: 42** because`
            yield from self._cursor.take_until(_EMPHASIS, write)
            if not answer.held and (yield from self._cursor.peek(len(closer))) == closer:
                self._cursor.take(len(closer))
                closer = ""
        yield from self._cursor.take_until(actions.END_OF_REPLY, write)
        tail = "".join(answer.held).rstrip()
        if closer and (answer.text + tail).count(closer) % 2:
            tail = tail.removesuffix(closer).rstrip()
        if not answer.pieces and not tail:
            raise Malformed("Your Final Answer is empty.")
        text = answer.text + tail
        if any(tag in text for tag in TAGS) and finding.find_calls(text, self._request):
            raise Malformed(finding.UNCLEAR)
        if tail:
            self._out.append(TextDelta(tail))
        self.parts.append(Text(text))

    def _finish(self) -> None:
        if self._called:
            if self._called_in_fence and not self._fence and self._thought.pieces:
                raise Malformed(finding.UNCLEAR)  # a code block, and then prose about it
            self._keep_thought(drop=True)
            return
        text = self._cursor.since(self._start).strip()
        if self._labelled:
            self._keep_thought()
            raise Malformed("Your reply has neither an Action nor a Final Answer.")
        # A typed answer that is only JSON is that answer, however like a call it looks.
        is_answer = self._typed and text.startswith(("{", "[", "```"))
        if text and (is_answer or self._results.contain(text) or not self._read_unlabelled(text)):
            self._answer(text)

    def _read_unlabelled(self, text: str) -> bool:
        """Take the calls in a reply with none of our labels. Returns whether it has any."""
        if calls := actions.read_unlabelled(text, self._tools):
            self._call(calls)
            return True
        if found := finding.find_calls(text, self._request):
            self._thought = _TrimmedText()
            self._think(found.lead)
            self._keep_thought()
            self._call(found.calls)
            return True
        if self._showed_action:
            lead, *fenced = text.split("```")
            if len(fenced) % 2 or (text.endswith("```") and not finding.introduces_example(lead)):
                raise Malformed(finding.UNCLEAR)
        elif self._has_unknown_labels(text):
            raise Malformed("Your reply's labels are not understood.")
        return False

    def _has_unknown_labels(self, text: str) -> bool:
        """Whether it opens with one of the prompt's other labels, or has one before a tool."""
        for line in _ANY_LABEL.finditer(text.partition("```")[0]):
            word, name, after = line.groups()
            if not line.start() and self._form.is_prompts_label(word):
                return True
            following = text[line.end() : line.end() + 60]
            takes_input = after in ("[", "(") or "{" in following or _ANY_LABEL.search(following)
            acts = after in ("", "[", "(") and self._tools.resolve(name)
            if acts and (takes_input or self._form.is_prompts_label(word)):
                return not self._results.contain(line[0])
        return False

    @property
    def _streams_thought(self) -> bool:
        """Unlabelled text may yet be the answer, and text after a call may be an invention."""
        return self._labelled and not self._called

    def _think(self, text: str) -> None:
        if (new := self._thought.write(text)) and self._streams_thought:
            self._out.append(ReasoningDelta(new))

    def _keep_thought(self, private: Json = THOUGHT, *, drop: bool = False) -> None:
        text, self._thought = self._thought.text, _TrimmedText()
        if private is THOUGHT and self._form.words.find(text, *_OBSERVATIONS) is not None:
            raise Malformed(_NO_OBSERVATION)
        name, self._just_called = self._just_called, ""
        if name and text:
            actions.check_leftover(text, name, self._tools)
        if text and not drop:
            if not self._streams_thought:
                self._out.append(ReasoningDelta(text))
            self.parts.append(Reasoning(mend(text), private))
        self._labelled = True

    def _call(self, calls: list[ToolCall]) -> None:
        if calls:
            self._results.refuse_copies(calls)
            self._called, self._just_called = True, calls[-1].name
        self.parts += calls
        self._out += calls

    def _answer(self, text: str) -> None:
        self._out.append(TextDelta(text))
        self.parts.append(Text(text))
