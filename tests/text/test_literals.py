import pytest

from agentloop.models.text.literals import read_arguments, read_value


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
