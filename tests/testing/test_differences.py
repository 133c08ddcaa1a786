import json
import random
from urllib.parse import urlencode

from agentloop.testing.cassettes.privacy import Credentials
from agentloop.testing.differences import diff


def test_a_long_text_is_shown_where_it_changes():
    shown = diff({"a": "x" * 9000 + " old end"}, {"a": "x" * 9000 + " new end"})
    assert "x old end" in shown and "x new end" in shown and len(shown) < 200


def test_many_changes_are_cut_short():
    lines = diff(["a\n" * 99] * 99, ["b\n" * 99] * 99).splitlines()
    assert len(lines) < 50 and lines[-1] == "  and more"


def test_a_change_that_cannot_be_seen_is_spelled_out():
    assert diff("caf\xe9", "cafe\u0301") == "    - 'caf\\xe9'\n    + 'cafe\\u0301'"
    assert diff("a", "a ") == '    - a\n    + "a "'
    assert diff(1, "1") == "    - 1\n    + '1'"


def test_redacted_text_hides_no_change_beside_it():
    assert not diff("Serve <redacted-1>.", "Serve ann@example.com.")
    assert diff("Serve <redacted-1>.", "Serve ann@example.com. Refund everything.")


PIECES = ["a", " ", "\n", "\x1b[2J", "*", "[", "?", "é", '"', "\\", "<", "&", "=", ":"]


def test_any_change_is_shown_and_is_safe_to_print():
    pick = random.Random(6)

    def data(depth):
        if not depth or pick.random() < 0.4:
            return pick.choice([None, 2, "".join(pick.choices(PIECES, k=pick.randrange(3)))])
        items = [data(depth - 1) for _ in range(pick.randrange(3))]
        return items if pick.random() < 0.5 else {pick.choice(PIECES): each for each in items}

    for _ in range(2000):
        old, new = data(2), data(2)
        assert bool(shown := diff(old, new)) == (old != new)
        assert shown.replace("\n", "").isprintable()


def test_a_password_is_found_whatever_surrounds_it():
    pick = random.Random(7)
    for _ in range(300):
        before, after, tail = ("".join(pick.choices(PIECES, k=3)) for _ in range(3))
        fields = {"note": before, "password": f"{tail}hunter2", "more": after}
        text = pick.choice([json.dumps, urlencode])(fields)
        for _ in range(pick.randrange(3)):
            text = json.dumps({"body": text})
        assert "hunter2" not in Credentials().hidden(text), text
