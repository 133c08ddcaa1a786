"""Text that is made safe for a terminal, or for a shell."""

import json
import random
import shlex
import unicodedata

from agentloop.cli.text import safe, safe_json, safe_line, shell_word

PIECES = [*"\x1b\x07\x9b\r\n\t\0\u2028\u202e\u2066\u200b\U000e0041 '\"\\$é字😀", "[2J", "\ud800 "]


def test_random_text_comes_out_inert_however_it_is_split_and_json_loses_nothing():
    rng = random.Random(0)
    for _ in range(1000):
        text = "".join(rng.choices(PIECES, k=rng.randrange(10)))
        at = rng.randint(0, len(text))
        assert safe(text[:at]) + safe(text[at:]) == safe(text)
        kinds = {unicodedata.category(c) for c in safe(text) if c not in "\t\n"}
        assert not kinds & {"Cc", "Cs", "Zl"}
        assert safe_line(text).isprintable() and safe_json({text: text}).isprintable()
        assert json.loads(safe_json({text: text})) == {text: text}
        assert shlex.split(shell_word(safe_line(text))) == [safe_line(text)]
