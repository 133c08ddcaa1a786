"""Draws seeded samples from the Berkeley Function Calling Leaderboard's even-numbered cases."""

import json
import os
import random
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

SEED = 5
HELD_OUT = {"simple_python": 20, "parallel_multiple": 10}
TUNING = {"simple_python": 6, "parallel_multiple": 4}
MAX_TOKENS = 384
_TYPES = {"dict": "object", "float": "number", "tuple": "array"}


@dataclass(frozen=True)
class Case:
    id: str
    kind: str
    question: str
    functions: list[dict[str, Any]]
    answers: list[dict[str, Any]]


def load(split: str) -> list[Case]:
    """The "held-out" or the "tuning" cases, in a seeded order that mixes their kinds."""
    if not (data := os.environ.get("BFCL_DATA")):
        raise SystemExit("Set BFCL_DATA to BFCL's data folder: docs/react.md says where it is.")
    cases = []
    for kind, size in HELD_OUT.items():
        name = f"BFCL_v4_{kind}.json"
        rows = [row for row in read_lines(Path(data, name)) if row["id"][-1] in "02468"]
        answers = read_lines(Path(data, "possible_answer", name))
        truth = {row["id"]: row["ground_truth"] for row in answers}
        random.Random(SEED).shuffle(rows)
        for row in rows[:size] if split == "held-out" else rows[size : size + TUNING[kind]]:
            functions = [{**f, "parameters": _schema(f["parameters"])} for f in row["function"]]
            question = row["question"][0][-1]["content"]
            cases.append(Case(row["id"], kind, question, functions, truth[row["id"]]))
    random.Random(SEED).shuffle(cases)
    return cases


def record(path: Path, split: str, first_turn: Callable[[Case], dict[str, Any]]) -> None:
    """Append the turn of each case that the file lacks, so that a stopped run can go on."""
    done = {turn["id"] for turn in read_lines(path)} if path.exists() else set()
    for case in load(split):
        if case.id not in done:
            line = json.dumps({"id": case.id, **first_turn(case)})
            with path.open("a") as file:
                print(line, file=file)


def read_lines(path: Path) -> list[dict[str, Any]]:
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def _schema(node: dict[str, Any]) -> dict[str, Any]:
    """BFCL's dialect as JSON Schema."""
    schema = dict(node)
    if schema.get("type") == "any":
        del schema["type"]
    elif "type" in schema:
        schema["type"] = _TYPES.get(schema["type"], schema["type"])
    if "items" in schema:
        schema["items"] = _schema(schema["items"])
    if "properties" in schema:
        schema["properties"] = {name: _schema(p) for name, p in schema["properties"].items()}
    return schema
