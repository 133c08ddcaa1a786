"""The checks that are put into a script change nothing else about it."""

import ast
import random

from agentloop.code.prelude import CHECK, TRACK
from agentloop.code.source import cleaned, forgotten_await, instrumented, parse, without_checks

EXPRESSIONS = [
    *("(@ and @)", "(@ or\n @ or @)", "(not @)", "(@ if @ else @)", "(@ == @)", "(@ in [@, @])"),
    *("bool(@)", "all([@, @])", "any(@ for _ in 'é' if @)", "all((@, @))", "[*[@]][0]", "(w := @)"),
]
VALUES = ["a", "b", "'é😀'", "d['\\'']", "0", "f'{a if b else 1}é'", "d.get(r'\\d')"]
STATEMENTS = [
    *("out.append(@)", "if @: out.append(1)", "if(@):\n\tout.append(2)  # é", "x = \\\n @"),
    "if a:\n  async def f(): return @",
    "match @:\n  case 0: out.append(3)",
]


def fill(rng, text, depth=2):
    first, *rest = text.split("@")
    choices = EXPRESSIONS + VALUES if depth else VALUES
    return first + "".join(fill(rng, rng.choice(choices), depth - 1) + each for each in rest)


def script(rng):
    return "\n".join(fill(rng, each) for each in rng.choices(STATEMENTS, k=3))


def output(code):
    names = {CHECK: lambda value, line, use: value, TRACK: lambda function: function}
    exec(code, names := names | {"a": 1, "b": "", "d": {"'": 2}, "out": []})
    return names["out"]


def test_a_random_script_computes_the_same_and_is_quoted_as_it_was_written():
    rng, checked = random.Random(0), 0
    for _ in range(150):
        code = script(rng)
        assert cleaned("\ufeff" + f"```py\n{code}\n```".replace("\n", "\r\n")) == f"\n{code}\n"
        nodes = parse(code)
        edited, added = instrumented(code, nodes)
        assert forgotten_await(nodes, ["save"]) is None
        assert output(edited) == output(code), code
        lines = without_checks(edited).split("\n")
        assert "\n".join(line for n, line in enumerate(lines, 1) if n not in added) == code
        checked += CHECK in edited
    assert checked > 100


def test_a_damaged_script_is_a_syntax_error_or_stays_a_script():
    rng, parsed = random.Random(1), 0
    for _ in range(400):
        code = script(rng)
        at = rng.randrange(len(code))
        code = cleaned(code[:at] + rng.choice("\0\r\f\n\t ()*,'\"#\u2028") + code[at + 1 :])
        try:
            nodes = parse(code)
        except SyntaxError:
            continue
        parsed += 1
        assert any(isinstance(node, ast.Module) for node in parse(instrumented(code, nodes)[0]))
    assert parsed > 20
