import json
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

from agentloop.testing import call

pytestmark = pytest.mark.warm

ROOT = Path(__file__).parents[2]
CODE = """
import asyncio, collections
orders = await asyncio.gather(*[get_order(each) for each in await late_orders()])
collections.Counter(order["cause"] for order in orders)
"""


def test_the_example_counts_the_causes(serve, monkeypatch, capsys):
    serve(lambda request: request.results[0] if request.turns else call("run_code", code=CODE))
    monkeypatch.setenv("AGENTLOOP_MODEL", "openai-chat:test")
    monkeypatch.setattr(sys, "argv", ["code_mode.py"])
    runpy.run_path(str(ROOT / "examples/code_mode.py"), run_name="__main__")
    assert json.loads(capsys.readouterr().out) == {"stock": 120, "payment": 40, "address": 40}


def test_the_benchmark_runs():
    options = ["--orders=5", "--repeats=1", "--model-seconds=0"]
    command = [sys.executable, ROOT / "benchmarks/code_mode.py", *options]
    table = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert "| One call at a time | 6 |" in table and "| Code mode | 2 |" in table
