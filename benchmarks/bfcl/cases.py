"""Loads the Berkeley Function Calling Leaderboard's cases, and splits them once and for all."""

import json
import os
import random
from dataclasses import dataclass
from pathlib import Path
from typing import Any

SEED = 5
HELD_OUT = {"simple_python": 18, "parallel_multiple": 12}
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
    """The "held-out" cases, or all the others as "tuning", in a seeded order."""
    if not (corpus := os.environ.get("AGENTLOOP_CORPUS")):
        raise SystemExit("Skipped: set AGENTLOOP_CORPUS to the folder that holds bfcl/.")
    cases = []
    for kind, size in HELD_OUT.items():
        rows = read_lines(Path(corpus, "bfcl", f"{kind}.jsonl"))
        answers = read_lines(Path(corpus, "bfcl", f"{kind}.answers.jsonl"))
        truth = {row["id"]: row["ground_truth"] for row in answers}
        random.Random(SEED).shuffle(rows)
        for row in rows[:size] if split == "held-out" else rows[size:]:
            functions = [{**f, "parameters": _schema(f["parameters"])} for f in row["function"]]
            question = row["question"][0][-1]["content"]
            cases.append(Case(row["id"], kind, question, functions, truth[row["id"]]))
    return cases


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
