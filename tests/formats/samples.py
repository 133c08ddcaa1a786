"""The frozen samples, and checks that one was read with nothing lost."""

import json
import sqlite3
from contextlib import closing
from dataclasses import is_dataclass
from pathlib import Path

import yaml

from agentloop.testing.cassettes import file

FORMAT_1, FORMAT_2 = (Path(__file__).with_name(f"format_{number}") for number in (1, 2))
RENAMED = {"doubts": "unknown_writes"}


def lines_of(path):
    return path.read_text("utf-8").rstrip("\n").split("\n")


def select(database, query, *values):
    """The first column, read without agentloop."""
    with closing(sqlite3.connect(database)) as connection:
        return [row[0] for row in connection.execute(query, values)]


def stored_entries(database, session):
    query = "SELECT entry FROM entries WHERE session = ? ORDER BY position"
    return [json.loads(entry) for entry in select(database, query, session)]


def assert_holds(read, stored, place="the file"):
    """Each stored field was read as it stands. A later version may add fields of its own."""
    if is_dataclass(read):
        for name, value in stored.items():
            assert_holds(getattr(read, RENAMED.get(name, name)), value, f"{place}.{name}")
    elif isinstance(stored, list):
        for index, pair in enumerate(zip(read, stored, strict=True)):
            assert_holds(*pair, f"{place}[{index}]")
    else:
        assert (type(read), read) == (type(stored), stored), place


def assert_cassette_is_read_whole(path):
    stored, request = yaml.safe_load(path.read_bytes()), {}
    assert stored["metadata"]["origin"].startswith("Scripted")
    recording = file.read(path)
    assert recording.http == stored.get("http")
    for read, each in zip(recording.exchanges, stored["interactions"], strict=True):
        body, response = each["request"]["body"], each["response"]
        if body.get("continues"):
            body = request | {"messages": request["messages"] + body["messages"]}
        request = body
        del response["summary"]  # for people only
        attempts = [
            {
                "events": [*map(json.loads, (a.get("stream") or a.get("body", "")).splitlines())],
                "streamed": "body" not in a,
                "error": a.get("error"),
            }
            for a in response.pop("attempts")
        ]
        exchange = {
            "model": each["request"]["uri"],
            "request": body,
            "attempts": attempts,
            **response,
        }
        assert_holds(read, exchange)
