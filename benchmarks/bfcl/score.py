"""Scores files of first turns against BFCL's accepted answers, and prints a table.

Usage: score.py TURNS.jsonl...
"""

import ast
import json
import re
import sys
from collections import Counter
from contextlib import suppress
from itertools import permutations
from pathlib import Path

from cases import HELD_OUT, load, read_lines

COLUMNS = ("cases", "right", "wrong", "unusable", "first call right")


def grade(case, turn):
    """The columns that a turn counts in. It is unusable if it calls none of the case's tools."""
    names = {function["name"] for function in case.functions}
    calls = [(call["name"], _arguments(case, call)) for call in turn["calls"]]
    if not any(name in names and arguments is not None for name, arguments in calls):
        return ["cases", "unusable"]
    right = len(calls) == len(case.answers) and any(
        all(map(_call_matches, calls, order)) for order in permutations(case.answers)
    )
    first = any(_call_matches(calls[0], answer) for answer in case.answers)
    return ["cases", "right" if right else "wrong", *["first call right"] * first]


def _arguments(case, call):
    """LangChain leaves an input as text. Read it as generously as a tool's own wrapper might."""
    text = call["arguments"]
    if not isinstance(text, str):
        return text
    text = text.strip("` \n").removeprefix("json").strip()
    for read in (lambda text: json.JSONDecoder().raw_decode(text)[0], ast.literal_eval, _keywords):
        with suppress(ValueError, SyntaxError):
            if isinstance(value := read(text), dict):
                return value["properties"] if isinstance(value.get("properties"), dict) else value
    for function in case.functions:
        if function["name"] == call["name"] and len(function["parameters"]["required"]) == 1:
            return {function["parameters"]["required"][0]: text}
    return None


def _keywords(text):
    node = ast.parse(text if text.endswith(")") else f"f({text})", mode="eval").body
    return {k.arg: ast.literal_eval(k.value) for k in getattr(node, "keywords", ())} or None


def _call_matches(call, answer):
    name, arguments = call
    return name in answer and _matches(arguments, answer[name])


def _matches(value, accepted):
    if isinstance(accepted, dict):  # each key lists its accepted values, and "" makes it optional
        return (
            isinstance(value, dict)
            and value.keys() <= accepted.keys()
            and all(
                any(_matches(value[key], each) for each in options)
                if key in value
                else "" in options
                for key, options in accepted.items()
            )
        )
    if isinstance(accepted, list):
        sized = isinstance(value, list | tuple) and len(value) == len(accepted)
        return sized and all(map(_matches, value, accepted))
    if isinstance(accepted, str):
        return isinstance(value, str) and _plain(value) == _plain(accepted)
    return value == accepted and isinstance(value, bool) == isinstance(accepted, bool)


def _plain(text):
    """BFCL compares strings without case, spaces or this punctuation."""
    return re.sub(r"[ ,./\-_*^]", "", text).lower().replace("'", '"')


def main(paths):
    cases = {case.id: case for case in load("held-out") + load("tuning")}
    print("| Turns | Kind |", " | ".join(COLUMNS), "|\n" + "|---" * (len(COLUMNS) + 2) + "|")
    for path in map(Path, paths):
        counts = {kind: Counter() for kind in HELD_OUT}
        for turn in read_lines(path):
            case = cases[turn["id"]]
            counts[case.kind].update(grade(case, turn))
        for kind, count in {**counts, "all": sum(counts.values(), Counter())}.items():
            print(f"| {path.stem} | {kind} |", " | ".join(str(count[c]) for c in COLUMNS), "|")


if __name__ == "__main__":
    main(sys.argv[1:])
