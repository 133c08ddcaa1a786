"""Seeded random input for what reads arguments, answers, histories, schemas and docstrings."""

import contextlib
import json
from random import Random

import jsonschema

from agentloop import (
    AssistantMessage,
    FormatError,
    Media,
    Text,
    ToolCall,
    ToolResult,
    UserMessage,
    messages_from_json,
    messages_to_json,
)
from agentloop.data.jsontext import dumps, loads
from agentloop.runtime.output import Output
from agentloop.tools.functions import describe
from agentloop.tools.parameters import Invalid
from agentloop.tools.schemas import coerce, upgrade, validator_of

PIECES = [
    *'{}[]",:\\\n 15e-.',
    "true",
    "null",
    "é",
    "😀",
    "\\u",
    "\\ud83d",
    "\ud83d",
    "```",
    "\x00",
]


def some_text(random, pieces=PIECES):
    return "".join(random.choices(pieces, k=random.randrange(6)))


def some_data(random, depth=3):
    text = some_text(random, [piece for piece in PIECES if piece != "\ud83d"])
    if depth and random.random() < 0.6:
        items = [some_data(random, depth - 1) for _ in range(random.randrange(4))]
        return random.choice([items, {f"{text}{n}": item for n, item in enumerate(items)}])
    return random.choice([text, "5", None, True, 0, -7, 2**70, 1.5])


def damaged(random, text):
    at = random.randrange(len(text))
    return text[:at] + some_text(random) + text[at + random.randrange(4) :]


def test_any_arguments_give_a_call_that_can_be_stored():
    random = Random(1)
    for _ in range(2000):
        arguments = {"a": some_data(random)}
        text = json.dumps(arguments, ensure_ascii=random.random() < 0.5)
        assert ToolCall.parse("c", "f", text).arguments == arguments
        call = ToolCall.parse("c", "f", damaged(random, text))
        assert loads(dumps(call))["arguments"] == call.arguments
        assert call.broken is None or not call.arguments


def test_a_history_loads_as_it_was_saved_or_is_a_format_error():
    random = Random(2)
    for _ in range(500):
        history = [
            UserMessage([some_text(random), Media.from_bytes(random.randbytes(4), "image/png")]),
            AssistantMessage(
                [Text(some_text(random)), ToolCall("c", "f", {"a": some_data(random)})]
            ),
            ToolResult("c", "f", some_text(random), random.choice(["ok", "unknown"])),
        ]
        saved = messages_to_json(history)
        assert messages_from_json(saved) == history
        with contextlib.suppress(FormatError):
            again = messages_to_json(messages_from_json(damaged(random, saved)))
            assert messages_to_json(messages_from_json(again)) == again


def test_a_typed_answer_is_the_one_that_was_written_or_is_refused():
    random, output, read = Random(3), Output(dict[str, object]), 0
    prose = ["Here", " ", "it is", ":", "\n", "[1]", "{}", "{x}", '"', "```", "."]
    for _ in range(2000):
        answer = {"a": some_data(random)}
        wrapping = random.choice(["{}", "\n```json\n{}\n```\n", "\n```\n{}\n```\n"])
        text = wrapping.format(json.dumps(answer, indent=random.choice([None, 2])))
        assert output.parse(text) == answer
        with contextlib.suppress(Invalid):
            assert (
                output.parse(some_text(random, prose) + text + some_text(random, prose)) == answer
            )
            read += 1
    assert read > 500


def some_schema(random, depth=2):
    """In draft 4."""
    if depth and random.random() < 0.7:
        first, second = (some_schema(random, depth - 1) for _ in range(2))
        return random.choice(
            [
                {"anyOf": [first, second]},
                {"type": "array", "items": first},
                {"type": "array", "items": [first], "additionalItems": second},
                {"type": "object", "properties": {"0": first}, "additionalProperties": second},
            ]
        )
    bounded = {"type": "number", "minimum": 0, "exclusiveMinimum": random.random() < 0.5}
    kinds = [{"type": kind} for kind in ("string", "integer", "boolean", "null")]
    return random.choice([*kinds, bounded, {"enum": ["5", 0]}, {}])


def test_an_upgraded_schema_accepts_the_same_and_valid_data_is_not_converted():
    random = Random(4)
    for _ in range(100):
        old = some_schema(random)
        validator = validator_of(new := upgrade(old))
        for data in (some_data(random, 2) for _ in range(30)):
            assert validator.is_valid(data) == jsonschema.Draft4Validator(old).is_valid(data)
            if validator.is_valid(data):
                assert dumps(coerce(data, new)) == dumps(data), (new, data)


def test_no_prose_of_a_docstring_is_lost():
    random = Random(5)
    forms = ["{}.", "    {}", "Args:", "    a: {}", "    b (int): {}", "    z: {}", "", "Returns:"]
    forms += ["Parameters\n----------", "a : int", ":param b: {}", ":returns: {}", "Raises:"]

    def function(a, b): ...

    for _ in range(500):
        lines = [random.choice(forms).format(f"word{n}") for n in range(random.randrange(1, 9))]
        function.__doc__ = "\n".join(["Summary.", "", *lines])
        shown = str(describe(function))
        for word in (f"word{n}" for n, line in enumerate(lines) if "word" in line):
            assert word in shown, function.__doc__
