"""A tool's result reaches the model whole, or as an error."""

import array
import asyncio
import itertools
import os
import sqlite3
import subprocess
import sys
import threading
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import polars as pl
import pytest
import sqlalchemy
from pydantic import BaseModel

from agentloop import Agent, Media, Toolbox, ToolError, tool
from agentloop.testing import ScriptedModel, call
from agentloop.tools import iterators


async def result_of(function, **options):
    made = tool(function, name="get", **{"read_only": True, **options})
    return (await Toolbox([made]).run([("get", {})]))[0]


def as_async(function):
    async def get():
        return function()

    return get


either_kind = pytest.mark.parametrize("kind", [lambda function: function, as_async])


@dataclass(frozen=True, slots=True)
class Page:
    rows: Any


class Report(BaseModel):
    rows: Iterable[int]


async def stream(items):
    for item in items:
        yield item


@either_kind
@pytest.mark.parametrize(
    ("make", "value"),
    [
        (lambda: map(int, "12"), [1, 2]),
        (lambda: {"a": [(n for n in (1, 2))], "b": "\ud83d"}, {"a": [[1, 2]], "b": "\ufffd"}),
        (lambda: itertools.groupby("aab"), [["a", ["a", "a"]], ["b", ["b"]]]),
        (lambda: {"ids": {"a": 1}.keys(), "n": range(2)}, {"ids": ["a"], "n": [0, 1]}),
        (lambda: Page(stream([1, stream([2])])), {"rows": [1, [2]]}),
        (lambda: Report(rows=iter([1, 2])), {"rows": [1, 2]}),
    ],
)
async def test_iterators_are_read_whole(kind, make, value):
    assert (await result_of(kind(make))).value == value


@either_kind
@pytest.mark.parametrize(
    "make",
    [
        lambda: map(int, "12x4"),
        lambda: Path("no such folder").iterdir(),
        lambda: {"deep": [Page(map(int, "12x4"))]},
        lambda: stream(map(int, "12x4")),
    ],
)
@pytest.mark.parametrize("read_only", [True, False])
async def test_an_iterator_that_raises_fails_the_call(kind, make, read_only):
    result = await result_of(kind(make), read_only=read_only)
    assert result.outcome == "error" and "the tool raised" in result.text


async def test_a_cursor_is_read_on_the_thread_that_opened_it():
    def rows():
        return (row[0] for row in sqlite3.connect(":memory:").execute("VALUES (1), (2)"))

    assert (await result_of(rows)).value == [1, 2]


async def test_a_folders_entries_are_paths(tmp_path):
    (tmp_path / "a").touch()
    assert (await result_of(lambda: os.scandir(tmp_path))).value == [str(tmp_path / "a")]


async def test_a_generator_function_is_a_tool():
    def pages():
        yield 1
        raise ToolError("Page 2 is missing.")

    async def events():
        yield 1

    assert (await result_of(pages)).text == "Page 2 is missing."
    assert (await result_of(events)).value == [1]


@either_kind
async def test_an_iterator_that_blocks_times_out_and_is_read_no_further(kind):
    gate, closed = threading.Event(), threading.Event()

    def slow():
        try:
            while gate.wait():
                yield 1
        finally:
            closed.set()

    assert (await result_of(kind(lambda: slow()), timeout=0.2)).outcome == "timeout"
    gate.set()
    assert await asyncio.to_thread(closed.wait, 30)


async def test_an_async_iterator_that_never_waits_still_times_out(monkeypatch):
    monkeypatch.setattr(iterators, "MAX_ITEMS", 10**12)
    assert (await result_of(lambda: stream(itertools.count()), timeout=0.05)).outcome == "timeout"


@pytest.mark.parametrize(
    "make",
    [
        itertools.count,
        lambda: range(10**15),
        lambda: stream(itertools.count()),
        lambda: itertools.repeat({"text": "a" * 2**20}, 300),
    ],
)
async def test_an_endless_iterator_is_an_error(make, monkeypatch):
    monkeypatch.setattr(iterators, "MAX_ITEMS", 1000)
    result = await result_of(lambda: make())
    assert result.outcome == "error" and "Ask for less" in result.text


async def test_data_that_contains_itself_is_an_error():
    loop = []
    loop += [loop, loop]
    assert (await result_of(lambda: loop)).is_error


def sales():
    days = pd.to_datetime(["2027-01-02", None])
    return pd.DataFrame({"id": [2**60 + 1, 2], "sum": [1.5, np.nan], "day": days})


def sql_rows():
    with sqlalchemy.create_engine("sqlite://").connect() as connection:
        return connection.execute(sqlalchemy.text("SELECT 1 AS id")).all()


FIRST = {"id": 2**60 + 1, "sum": 1.5, "day": "2027-01-02T00:00:00"}
SECOND = {"id": 2, "sum": None, "day": None}


@pytest.mark.parametrize(
    ("make", "value"),
    [
        (lambda: {"n": np.int64(3), "b": np.True_}, {"n": 3, "b": True}),
        (lambda: {np.int64(1): np.float32(0.5)}, {"1": 0.5}),
        (lambda: np.array([[1, np.nan], [np.inf, 0]]), [[1, "NaN"], ["Infinity", 0]]),
        (lambda: np.ma.array([1, 2], mask=[0, 1]), [1, None]),
        (lambda: np.array(["2027", "NaT"], "M8[ns]"), ["2027-01-01T00:00:00.000000000", None]),
        (lambda: np.array([(1, "a")], [("id", int), ("name", "U1")]), [{"id": 1, "name": "a"}]),
        (sales, [FIRST, SECOND]),
        (lambda: sales()[1:], [{"index": 1} | SECOND]),
        (lambda: sales().set_index("id"), [FIRST, SECOND]),
        (lambda: sales().set_index("id", drop=False), [FIRST, SECOND]),
        (lambda: sales().to_dict("records"), [FIRST, SECOND | {"sum": "NaN"}]),
        (lambda: sales().iloc[0], FIRST),
        (lambda: sales().columns, ["id", "sum", "day"]),
        (lambda: sales().dtypes[:2], {"id": "int64", "sum": "float64"}),
        (lambda: sales()["sum"], [1.5, None]),
        (lambda: pd.Series(["a", "a", "b"]).value_counts(), {"a": 2, "b": 1}),
        (lambda: pd.Series([0, 0, 1]).value_counts(), {"0": 2, "1": 1}),
        (lambda: pd.Series([False, False, True]).value_counts(), {"false": 2, "true": 1}),
        (lambda: pd.Series([1, 2], ["a", "a"]), [{"index": "a", "value": n} for n in (1, 2)]),
        (lambda: pd.Series([1], pd.period_range("2027-01", periods=1, freq="M")), {"2027-01": 1}),
        (
            lambda: pd.DataFrame({"k": ["a"], "n": [1]}).groupby("k").agg({"n": ["sum", "max"]}),
            [{"k": "a", "n.sum": 1, "n.max": 1}],
        ),
        (lambda: [pd.NA, pd.NaT, pd.array([1, None])], [None, None, [1, None]]),
        (lambda: pl.DataFrame({"n": [1, None]}), [{"n": 1}, {"n": None}]),
        (lambda: {"n": pl.Series([1, 2])}, {"n": [1, 2]}),
        (lambda: array.array("i", [1]), [1]),
        (sql_rows, [{"id": 1}]),
    ],
)
async def test_arrays_and_frames_are_data(make, value):
    assert (await result_of(make)).value == value


@pytest.mark.parametrize(
    "make", [lambda: pd.DataFrame([[1, 2]], columns=["a", "a"]), lambda: pl.LazyFrame({"a": [1]})]
)
async def test_a_frame_that_cannot_be_written_whole_is_an_error(make):
    assert (await result_of(make)).is_error


def test_no_data_library_is_imported():
    script = """
import sys, array, agentloop
agentloop.Toolbox([agentloop.tool(lambda: array.array("i"), name="t")]).run_sync([("t", {})])
print(sys.modules.keys() & {"numpy", "pandas", "polars"})
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"


@pytest.mark.parametrize("arguments", [(b"PNG", "image/png"), ("image/png", b"PNG")])
async def test_media_made_from_raw_bytes_fails_its_call_and_not_the_run(arguments, caplog):
    assert (await result_of(lambda: Media(*arguments))).outcome == "error"
    assert "Media.from_bytes" in caplog.text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
async def test_a_large_text_file_is_searched_as_it_was_saved(encoding):
    file = Media.from_bytes(("a,b\n" * 50_000 + "Zoë,1").encode(encoding), "text/csv", "a.csv")
    script = [call("export"), call("read_result", call_id="a.csv", search="Zoë"), "Done."]
    result = await Agent(ScriptedModel(script), tools=[tool(lambda: file, name="export")]).run(
        "Go."
    )
    assert "a,b\nZoë,1" in result.messages[4].text
