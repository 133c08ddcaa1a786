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
