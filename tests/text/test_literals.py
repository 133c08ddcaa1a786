import json
import random

import pytest

from agentloop.models.text.literals import read_arguments, read_value, read_value_at


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("{'a': True, b: null, 3: (1, .5, -2e3,),}", {"a": True, "b": None, "3": [1, 0.5, -2e3]}),
        (r"'\x41\u00e9\U0001f600\N{BULLET}\/\'\n'", "Aé😀•/'\n"),
        (r"'\d+'", r"\d+"),
        (r"r'C:\new'", r"C:\new"),
        ('"two\nlines"', "two\nlines"),
        ("'''it's'''", "it's"),
        ("['', \"\"]", ["", ""]),
    ],
)
def test_json_and_python_may_be_mixed(text, value):
    assert read_value(text) == value


def test_an_argument_may_be_named_by_a_python_keyword():
    assert read_arguments('1, from="Oslo"') == ([1], {"from": "Oslo"})


@pytest.mark.parametrize(
    "text",
    ["", "[1, 2", "{'a': 1", "'a", "1 + 1", "f(1)", "name", "{1, 2}", "007", "NaN", "[1e999,]",
     "{'a': 1, 'a': 2}", "[a=1]", r"'\N{NO SUCH}'", "(" * 500 + ")" * 500, "'''a'"],
)  # fmt: skip
def test_nothing_is_evaluated_guessed_or_completed(text):
    with pytest.raises(ValueError):
        read_value(text)


def any_value(rng, depth=2):
    text = "".join(rng.choices([*"a é😀\n\t\0'\"\\{}[],:=", "true", '"""'], k=rng.randint(0, 5)))
    values = [text, rng.randint(-99, 10**20), rng.uniform(-1, 1) * 1e-9, True, None]
    if depth:
        items = [any_value(rng, depth - 1) for _ in range(rng.randint(0, 3))]
        values = [text, items, {f"{text}{n}": item for n, item in enumerate(items)}]
    return rng.choice(values)


def test_any_value_is_read_back_and_a_damaged_one_raises_only_value_error():
    rng, refused = random.Random(0), 0
    for _ in range(500):
        value = [any_value(rng)]
        for text in (json.dumps(value), repr(value)):
            assert read_value_at(f"x {text}]", 2) == (value, len(text) + 2), text
            at = rng.randrange(1, len(text))
            with pytest.raises(ValueError):
                read_value(text[:at])
            try:
                read_value(text[:at] + rng.choice("'\"\\{}[](),:=.e-\ud83d") + text[at:])
            except ValueError:
                refused += 1
    assert refused > 300
