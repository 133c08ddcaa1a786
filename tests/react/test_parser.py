import cProfile
import json
import random
from contextlib import suppress

import pytest

from agentloop import Request
from agentloop.events import ReasoningDelta, Retrying, TextDelta
from agentloop.messages import AssistantMessage, Reasoning, Text, ToolCall, ToolResult
from agentloop.models.protocol import StopReply, ToolSpec, require_answer
from agentloop.models.react.parser import Parser
from agentloop.models.react.prompt import Format
from agentloop.react import ReAct


def spec(name, required, **types):
    properties = {key: {"type": kind} for key, kind in types.items()}
    return ToolSpec(name, "", {"type": "object", "properties": properties, "required": required})


SPECS = (
    spec("search", ["q"], q="string", limit="integer"),
    spec("math.add", ["a", "b"], a="number", b="number"),
    spec("square", ["n"], n="integer"),
    spec("now", []),
    spec("clear", [], path="string"),
)


def new_parser(result=""):
    return Parser(Request([ToolResult("1", "fetch", (Text(result),))], tools=SPECS), Format())


class Writes:
    """A model that streams the given chunks. By its name, it is read to the end."""

    name, window = "qwq", None

    def __init__(self, chunks, stop):
        self.chunks, self.stop = chunks, stop

    async def respond(self, request, emit):
        with suppress(StopReply):
            for chunk in self.chunks:
                emit(TextDelta(chunk))
        return AssistantMessage((Text("".join(self.chunks)),), self.stop)


def parse(chunks, tools=SPECS, whole=True):
    out = []
    model = ReAct(Writes(chunks, "end" if whole else "length"))
    with pytest.raises(StopIteration) as returned:  # nothing waits, so it needs no event loop
        model.respond(Request((), tools=tools), out.append).send(None)
    reply = require_answer(returned.value.value)
    del out[: max((n for n, each in enumerate(out, 1) if isinstance(each, Retrying)), default=0)]

    def joined(items, kind):
        return "".join(item.text for item in items if isinstance(item, kind))

    calls = [piece for piece in out if isinstance(piece, ToolCall)]
    if reply.stop == "end":
        assert (calls, joined(out, TextDelta)) == (reply.tool_calls, reply.text)
        streamed, kept = joined(out, ReasoningDelta), joined(reply.content, Reasoning)
        assert "".join(streamed.split()) == "".join(kept.split())
        assert streamed == kept or any(tag in "".join(chunks) for tag in THINKING)
    return {
        "thought": "\n".join(joined(out, ReasoningDelta).strip().splitlines()),
        "calls": [(call.name, call.arguments) for call in calls],
        "answer": joined(out, TextDelta),
        "problem": reply.problem,
        "written": reply.text,
    }


def read(text, **options):
    result = parse([text], **options)
    assert parse(text, **options) == result, "one character at a time"
    assert parse(["\ufeff", text.replace("\n", "\r\n")], **options) == result, "BOM and CRLF"
    assert parse(text.replace("\n", "\r"), **options) == result, "CR alone"
    return result


SEARCHES = [
    'Action: search\nAction Input: {"q": "cats"}',
    'Action 1: search\nAction Input 1: {"q": "cats"}',
    '1. Action: search\n2. Action Input: {"q": "cats"}',
    '**Action:** search\n**Action Input:** {"q": "cats"}',
    '**Action**: `search`\n**Action Input**: `{"q": "cats"}`',
    '**Action: search**\n**Action Input: {"q": "cats"}**',
    '* **Action:** search\n* **Action Input:** {"q": "cats"}',
    '### Action:\nsearch\n\n### Action Input:\n{"q": "cats"}',
    'action: search\naction_input: {"q": "cats"}',
    'ACTION：search\nACTION INPUT：{"q": "cats"}',
    'Action: search Action Input: {"q": "cats"}',
    'Action: search\nInput: {"q": "cats"}',
    'Action: functions.search\nAction Input: {"q": "cats"}',
    'Action: Use the search tool.\nAction Input: {"q": "cats"}',
    'Action: [search]\nAction Input: {"q": "cats"}',
    'Action: search\nAction Input:\n```json\n{\n  "q": "cats"\n}\n```',
    'Action: search\nAction Input: ```json {"q": "cats"}```',
    'Action: search\n```json\n{"q": "cats"}\n```',
    '```\nAction: search\nAction Input: {"q": "cats"}\n```',
    "```\nAction: search\nAction Input: cats\n```",
    "Action: search\nAction Input: {'q': 'cats',}",
    'Action: search\nAction Input: {q: "cats"}',
    'Action: search\nAction Input: "{\\"q\\": \\"cats\\"}"',
    'Action: search\nAction Input: q="cats"',
    'Action: search\nAction Input: "cats"',
    "Action: search\nAction Input: cats",
    "Action: search\nAction Input: `cats`",
    "**Action: search**\n**Action Input: cats**",
    'Action: search\nAction Input: search(q="cats")',
    "Action: search\nAction Input:\n```\ncats\n```",
    'Action: search {"q": "cats"}',
    'Action: search\n{"q": "cats"}',
    'Action: search(q="cats")',
    "Action: search('cats')",
    'Action: search({"q": "cats"})',
    'Action: search()\nAction Input: {"q": "cats"}',
    'Action: search(q)\nAction Input: {"q": "cats"}',
    "Action: search (it's the best)\nAction Input: cats",
    'Action:\n```python\nsearch(q="cats")\n```',
    "Action 2: Search[cats]",
    'Action:\n```json\n{"action": "search", "action_input": "cats"}\n```',
    '<tool_call>\n{"name": "search", "arguments": {"q": "cats"}}\n</tool_call>',
    '<tool_call>[{"name": "search", "arguments": "{\\"q\\": \\"cats\\"}"}]</tool_call>',
]


@pytest.mark.parametrize("action", SEARCHES)
@pytest.mark.parametrize(
    ("before", "thought"),
    [("", ""), ("Thought: Look.\n", "Look."), ("Look.\n\n", "Look."), ("<think>Hm</think>", "Hm")],
)
@pytest.mark.parametrize("after", ["", "\nObservation: 9 lives\nFinal Answer: 9"])
def test_an_action_is_read_however_it_is_written(before, thought, action, after):
    result = read(before + action + after)
    if before == "Look.\n\n" and action.startswith("```"):  # which may be an example
        assert result["problem"] and not result["calls"]
        return
    assert result["calls"] == [("search", {"q": "cats"})]
    assert (result["thought"], result["answer"], result["problem"]) == (thought, "", "")


@pytest.mark.parametrize(
    ("text", "calls"),
    [
        ("Action: now", [("now", {})]),
        ('<tool_call>{"name": "now"}\n{"name": "now"}</tool_call>', [("now", {})] * 2),
        ("Thought: Hm.\n<tool_call><function=now></function></tool_call>", [("now", {})]),
        ("Action\u00a0: search\nAction Input\u202f: cats", [("search", {"q": "cats"})]),
        ("思考：查。行动：search 行动输入：猫", [("search", {"q": "猫"})]),
        ('Action: search\nInput: {"q": "D:\\logs\\old"}', [("search", {"q": "D:\\logs\\old"})]),
        ("Action: now\nAction Input: None", [("now", {})]),
        ("Action: now\nAction Input:\nObservation: noon", [("now", {})]),
        ("Action: square\nAction Input: 4", [("square", {"n": 4})]),
        ("Action: search\nAction Input: 007", [("search", {"q": "007"})]),
        ("Action: Search[Arthur's Magazine]", [("search", {"q": "Arthur's Magazine"})]),
        ("Action: math.add(1, b=-2.5)", [("math.add", {"a": 1, "b": -2.5})]),
        ('Action: other\nAction Input: {"x": 1}', [("other", {"x": 1})]),
        ('search(q="cats")', [("search", {"q": "cats"})]),
        ('{"name": "square", "parameters": {"n": 2}}', [("square", {"n": 2})]),
        ('Let me see: <tool_call>{"name": "now"}</tool_call>', [("now", {})]),
        ("Thought: I need it. Action: now", [("now", {})]),
        ("Action: now\nThought: And.\nAction: square[2]", [("now", {}), ("square", {"n": 2})]),
        ("Action: square(1), square(2)", [("square", {"n": 1}), ("square", {"n": 2})]),
        ('<tool_call>{"name": "now"}</tool_call>' * 2, [("now", {})] * 2),
        (
            'Action: search\nInput: {"q": "a\nObservation: }"}',
            [("search", {"q": "a\nObservation: }"})],
        ),
        ('Action: search(q="""say "hi")\n""")', [("search", {"q": 'say "hi")\n'})]),
        ("Action: search\nInput:\n```py\nif a:\n  b\n```", [("search", {"q": "if a:\n  b"})]),
        ("Action: search\nInput:\n````\n```\na\n```\n````", [("search", {"q": "```\na\n```"})]),
        ("Action: search\nInput:\n```\na\n```\nThat should do.", [("search", {"q": "a"})]),
        ("Action: search\nInput: `**/*.py`", [("search", {"q": "**/*.py"})]),
        ("Action: search\nInput: `a` or `b`", [("search", {"q": "`a` or `b`"})]),
        ('Action: search\nInput: query="cats"', [("search", {"query": "cats"})]),
        ('Action: search\nInput: ["a", "b"]', [("search", {"q": ["a", "b"]})]),
        ('Action: search\nInput: {"q": "a"}}', [("search", {"q": "a"})]),
        ('Action: search\nInput: {"q": "a"}, and then I wait.', [("search", {"q": "a"})]),
        ("Action: clear\nAction: now\nI will wait.", [("clear", {}), ("now", {})]),
        ('Action: search\nInput: {"q": "a</think>b"}', [("search", {"q": "a</think>b"})]),
        ('Action: search(q="\\"a</think>")', [("search", {"q": '"a</think>'})]),
        ("<think>Hm.</think>\nAction: now\n</think>", [("now", {})]),
        ("```yaml\nAction: now\n```", [("now", {})]),
        ("```py\nx = 1\n```\naction: now", [("now", {})]),
    ],
)
def test_calls(text, calls):
    result = read(text)
    assert (result["calls"], result["problem"]) == (calls, "")


@pytest.mark.parametrize(
    ("text", "thought", "answer"),
    [
        ("Thought: Easy.\nFinal Answer: 42\n", "Easy.", "42"),
        ("Thought: Easy. Final Answer: 42", "Easy.", "42"),
        ("Thought: Easy.\nAnswer: 42", "Easy.", "42"),
        ("**Thought:** Easy.\n**Final Answer:** **42**", "Easy.", "**42**"),
        ("**Final Answer: 42**", "", "42"),
        ("**Final Answer: 42**\n\nIt is **even**", "", "42\n\nIt is **even**"),
        ("**Final Answer: It is **42** now**", "", "It is **42** now"),
        ("final answer：四十二", "", "四十二"),
        ("```\nThought: Easy.\nFinal Answer: 42\n```", "Easy.", "42"),
        ("Thought 3: Easy.\nAction 3: Finish[it's [42]]", "Easy.", "it's [42]"),
        ("Finish[42]", "", "42"),
        ('Action: finish(answer="High.")', "", "High."),
        ("finish(answer=42)", "", "42"),
        ('Action: Finish\nAction Input: {"answer": "High."}', "", "High."),
        ("Action: Finish[x=1]", "", "x=1"),
        ('Action: Final Answer\nAction Input: "42"', "", "42"),
        ('Action: {"action": "Final Answer", "action_input": {"n": 42}}', "", '{"n":42}'),
        ("Action: None\nAction Input: None\nFinal Answer: 42", "", "42"),
        ("<think>Action: now\nObservation: 1</think>\n42", "Action: now\nObservation: 1", "42"),
        ("Easy.\n</think>\n\n42", "Easy.", "42"),
        ("</think>\n\n42", "", "42"),
        ("[THINK]Action: now\nObservation: 1[/THINK]42", "Action: now\nObservation: 1", "42"),
        ("<think>Easy.</think><response>Final Answer: 42</response>", "Easy.", "42"),
        ("Thought: A.\n<think>Action: now</think>\nFinal Answer: 42", "A.Action: now", "42"),
    ],
)
def test_answers(text, thought, answer):
    result = read(text)
    assert (result["thought"], result["answer"]) == (thought, answer)
    assert not result["calls"] and not result["problem"]


@pytest.mark.parametrize(
    "answer",
    [
        '```json\n{\n  "a": "b"\n}\n```',
        "Notes\n\nObservation: pale\nAction: now\nThought: rest\nFinal Answer: again",
        "<think>is a tag</think>",
    ],
)
def test_all_that_follows_final_answer_is_the_answer(answer):
    assert read(f"Final Answer: {answer}")["answer"] == answer


@pytest.mark.parametrize(
    "text",
    [
        "It is 42.",
        "Minutes\n- Action: call Sam (today)\n- Action: book a room",
        "Minutes\nAction: fix(parser) by Friday\nDone.",
        "Report\nObservation: pale\nAnswer: rest",
        "The note says: Hello. Action: now",
        "Use <think> and `<tool_call>` tags.",
        '```python\nsearch(q="cats")\n```',
        '{"name": "search"}',
        '{"name": "Ada", "input": "x"}',
        '{"action": "clear", "thought": "It is full."}',
        "Use this:\n```yaml\nrule:\n  action: clear\n```\nIt runs daily.",
        "```python\nclass Step(BaseModel):\n    thought: str\n    final_answer: str\n```",
        "Finish the report, then rest.",
        "For example:\n```\nAction: now\nAction Input: {}\n```",
        "Here.\n```\nThought: Hm.\nAction: now\nFinal Answer: 1\n```\nThat is the form.",
        "Best tool: search",
    ],
)
def test_plain_prose_is_the_answer(text):
    result = read(text)
    assert (result["answer"], result["calls"], result["thought"]) == (text, [], "")


def test_without_tools_unlabelled_text_streams_at_once_and_is_never_an_action():
    text = "Write this.\nAction: now\nFinal Answer: 1"
    assert read(text, tools=())["answer"] == text
    assert Parser(Request(()), Format()).feed("Hello there, you") == [TextDelta("Hello there, you")]


@pytest.mark.parametrize("text", ["Action: call Sam", "Observation: pale", "```\nAction: x\n```"])
def test_without_tools_a_reply_may_open_with_the_words_of_the_format(text):
    assert read(text, tools=())["answer"] == text


def test_a_label_quoted_in_a_thought_is_not_a_label():
    result = read('Thought: It says "Hi. Action: now. Final Answer: 1".\nFinal Answer: 2')
    assert (result["calls"], result["answer"]) == ([], "2")


@pytest.mark.parametrize(
    "text",
    [
        'Action: search\nAction Input: {"q": "ca',
        'Action: search\nAction Input: {"q": "cats"',
        'Action: search\nAction Input: "ca',
        'Action: search\nAction Input: q="ca',
        "Action: search\nAction Input:\n```\nca",
        "Action: search\nAction Input:",
        'Action: search(q="cats"',
        "Action: Search[ca",
        "Action: Finish[4",
        "Action: search",
        "Action: search\nAction Input: cats\nI will wait.",
        "Action: search\nAction Input: None",
        "Action: search\nAction Input: cats, limit=5",
        'Action: search\nAction Input: ["cats", "do',
        "Action: search\nAction Input: ```python print(1)```",
        "Action: search\nAction Input:\n```md\n# Title\n```py\nx = 1\n```\n```",
        "Action: search\nAction Input:\n```\n# Title\n```\nx = 1\n```\n```",
        "Action: clear\npath: /tmp/x",
        'Action: clear\nTool Input: {"path": "/tmp/x"}',
        "Action: math.add\nAction Input: one and two",
        "Action: math.add(1, 2, 3)",
        "Action: math.add(1, a=2)",
        "Action: square(n=2 + 2)",
        "Action: square(n=__import__('os').getpid())",
        "Action: do not use search\nAction Input: {}",
        'Action Input: {"q": "cats"}',
        "<tool_call><function=now>",
        "Thought: It is 42.",
        'Action: search\nAction Input: {"q": "D:\\logs\\new.txt"}',
        'Action: search\nAction Input: {"q": "C:\\temp\\new.txt"}',
        "For example:\nAction: now",
        'Aktion: search\nEingabe: {"q": "cats"}\nBeobachtung: 9\nAntwort: 9',
        "<think>Still going",
        "Final Answer:",
        "Thought: Hm.\nObservation: 42\nFinal Answer: 42",
        "Hm.\nObservation: 42\nFinal Answer: 42",
    ],
)
def test_what_is_cut_off_or_unclear_is_malformed(text):
    result = read(text)
    assert result["problem"]
    assert (result["calls"], result["answer"]) == ([], "")
    assert "Observation" not in result["written"]


@pytest.mark.parametrize("inputs", ["%s, %s", "%s\n%s", "[%s, %s]", "%s\nAction Input: %s"])
@pytest.mark.parametrize("after", ["", "\nObservation: 9", "\nAction: now"])
def test_a_second_input_is_corrected_not_lost(inputs, after):
    text = "Action: search\nAction Input: " + inputs % ('{"q": "cats"}', '{"q": "dogs"}') + after
    assert "its own Action line" in read(text)["problem"]


@pytest.mark.parametrize(
    "text",
    [
        "Action: Search[cats], Search[dogs]",
        'Action: search(q="cats") and search(q="dogs")',
    ],
)
def test_a_second_call_with_no_label_is_corrected_not_lost(text):
    assert "its own Action line" in read(text)["problem"]


@pytest.mark.parametrize(
    "text",
    [
        'Action: search\nAction Input: {"q": "say "}" now"}',
        'Action: search\nAction Input: {"q": "cats"}, "limit": 3',
        'Action: search\nAction Input: {"q": "cats"}, limit=3',
        "Action: Search[a] or b]",
    ],
)
def test_an_input_that_goes_on_past_its_closing_bracket_is_corrected(text):
    assert "one complete JSON object" in read(text)["problem"]


def test_an_action_that_a_sentence_only_mentions_is_not_run():
    thought = "Thought: I must wait. Action: search[cups]"
    mentioned, meant = new_parser(), new_parser()
    out = mentioned.feed(f"{thought} would be wrong.", last=True)
    assert mentioned.problem and not any(isinstance(piece, ToolCall) for piece in out)
    assert isinstance(meant.feed(f"{thought}\nthen I see.", last=True)[-1], ToolCall)


def test_an_invented_result_with_no_label_is_dropped():
    result = read('Action: search\nAction Input: {"q": "cats"}\n{"q": "cats", "lives": 9}')
    assert (result["calls"], result["thought"]) == ([("search", {"q": "cats"})], "")
    assert not result["problem"]


@pytest.mark.parametrize("text", ["Action: search\nAction Input: ca", "Action: now"])
def test_the_end_of_a_truncated_reply_completes_no_call(text):
    assert read(text, whole=False)["calls"] == []


@pytest.mark.parametrize(
    "label",
    [
        *("Observation:", "**Observation 1:", "Observations:", "<tool_response>", "Result:"),
        *("Final Answer:", "User:"),
    ],
)
def test_reading_stops_at_the_first_sign_of_an_invention(label):
    parser = new_parser()
    assert parser.feed("Action: now\nAction Input: {}") == [ToolCall("", "now")]
    parser.feed("\nThought: It is noon.\n")
    assert not parser.done
    parser.feed(label)
    assert parser.done
    assert parser.parts == [ToolCall("", "now")]


WORDS = [
    *("Thought:", "Action:", "Action Input:", "Observation:", "Final Answer:", "Answer", "Input"),
    *("<think>", "</think>", "<tool_call>", "</tool_call>", "```", "```json", "**", "Finish"),
    *("search", "now", "square", "None", '"q"', '"name"', "q=", "cats", "1", "\r\n", "\ud83d"),
    *"\n\n\n\n   \r\t{}[]()\"'\\:：,.<>`*-_。é\0",
]


def noise(rng, words):
    return "".join(rng.choices(WORDS, k=words))


def split(rng, text):
    cuts = sorted(rng.choices(range(len(text) + 1), k=rng.randint(1, 12)))
    return [text[a:b] for a, b in zip([0, *cuts], [*cuts, len(text)], strict=True)]


@pytest.mark.parametrize("seed", range(4))
def test_any_text_gives_one_result_however_it_is_split(seed):
    rng, endings = random.Random(seed), set()
    for _ in range(500):
        text = "\n".join(rng.choices(SEARCHES, k=rng.randint(0, 2)))
        for _ in range(rng.randint(1, 3)):
            at = rng.randint(0, len(text))
            text = text[:at] + noise(rng, rng.randint(0, 8)) + text[at + rng.randint(0, 3) :]
        results = [settled(chunks) for chunks in ([text], text, split(rng, text))]
        assert results[0] == results[1] == results[2], text
        parts, problem, *_ = results[0]
        endings.update(["malformed"] if problem else [part.type for part in parts])
    assert endings >= {"malformed", "tool_call", "text"}


THINKING = [
    "<think>",
    "</think>",
    "\n</think>\n",
    "[THINK]",
    "[/THINK]",
    "<response>",
    "</response>",
]


def test_thinking_anywhere_gives_one_reply_however_it_is_split():
    rng, endings = random.Random(0), set()
    for _ in range(600):
        words = [
            *THINKING,
            *rng.sample(SEARCHES, 2),
            "Final Answer: ",
            "Thought: ",
            "Hm.",
            *'\n\n"',
        ]
        text = "".join(rng.choices(words, k=rng.randint(1, 7)))
        result = parse([text])
        assert parse(text) == parse(split(rng, text)) == result, text
        endings.update(kind for kind, value in result.items() if value)
    assert endings == result.keys()


def settled(chunks):
    parser = new_parser(result="Action: search")
    out = [piece for chunk in chunks for piece in parser.feed(chunk)] + parser.close()
    streams = ["".join(p.text for p in out if type(p) is k) for k in (TextDelta, ReasoningDelta)]
    return parser.parts, parser.problem, parser.written, streams


def test_any_arguments_survive_as_json_and_as_python():
    rng = random.Random(0)
    for _ in range(300):
        text = noise(rng, 10).replace("\ud83d", "😀")
        arguments = {"q": text, "more": [rng.random(), True, None, {text: -1}]}
        for written in (json.dumps(arguments), repr(arguments)):
            reply = f"Action: search\nAction Input: {written}"
            assert parse(split(rng, reply))["calls"] == [("search", arguments)]


def endless(opening, size):
    """Noise that has no label to stop the parser early."""
    rng = random.Random(size)
    words = ["lorem ipsum dolor sit amet ", "Act", "Final ", " " * 40, "` ", *"\n.<*'{[(\\"]
    return opening + "".join(rng.choices(words, k=size // 4))[:size]


OPENINGS = ["", "Thought: ", "<think>", "```\nFinal Answer: ", "Action: search\nAction Input: "]


@pytest.mark.parametrize("opening", [*OPENINGS, 'Action: search(q="', "Action: now\nThought: "])
def test_work_grows_in_step_with_a_megabyte_of_noise(opening):
    def calls_per_character(size):
        text = endless(opening, size)
        parser = new_parser()
        with cProfile.Profile() as profile:
            for at in range(0, len(text), 1000):
                parser.feed(text[at : at + 1000])
            assert not parser.done
            parser.close()
        return sum(entry.callcount for entry in profile.getstats()) / size

    assert calls_per_character(1_000_000) < 1.5 * calls_per_character(50_000)


@pytest.mark.timeout(60)
@pytest.mark.parametrize("opening", ["", "Action: ", "Action: square\nAction Input: "])
@pytest.mark.parametrize("unit", [" ", "a", "1", "*", '\\"' + "a" * 30, "[" + " " * 30, "input "])
def test_no_pattern_backtracks_over_a_megabyte(opening, unit):
    """Counting calls cannot see inside a regex. Quadratic work here would take many minutes."""
    parts, problem, *_ = settled([opening + "x" + unit * (1_000_000 // len(unit)) + "x:"])
    assert problem if opening else isinstance(parts[0], Text)
