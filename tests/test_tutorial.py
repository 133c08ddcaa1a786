"""The tutorial works as it is typed."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from agentloop.cli import main
from agentloop.testing import Call

pytestmark = pytest.mark.warm

PAGE = (Path(__file__).parent.parent / "docs/tutorial.md").read_text(encoding="utf-8")
REPLIES = [
    Call("get_order", '{"order_id": "A1"}', id="call_1"),
    Call("refund", '{"order_id": "A1", "cents": 1200}', id="call_2"),
    "I have refunded $12.00 for your kettle.",
]


def typed(command):
    """A command's exit code and all that it printed."""
    program, *arguments = shlex.split(command)
    if program == "agentloop":
        result = CliRunner().invoke(main, arguments, catch_exceptions=False)
        return result.exit_code, result.output
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True)
    return done.returncode, done.stdout + done.stderr


def test_each_command_prints_what_the_page_shows(serve, monkeypatch, tmp_path):
    serve(lambda request: REPLIES[request.turns])
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    monkeypatch.setenv("AGENTLOOP_MODEL", "openai-chat:test")
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    for code, name in re.findall(r"(?s)```python notest\n(# (\S+\.py)\n.*?)```", PAGE):
        Path(name).write_text(code)

    codes = []
    try:
        for block in re.findall(r"(?s)```console\n(.*?)```", PAGE):
            for command, shown in re.findall(r"(?m)^\$ (.*)\n((?:(?!\$ ).*\n)*)", block):
                code, printed = typed(command)
                codes.append(code)
                lines = [" ".join(line.split()) for line in shown.splitlines()]
                assert [line for line in lines if line not in " ".join(printed.split())] == []
    finally:
        sys.modules.pop("shop", None)
    assert codes == [3, 0, 0, 0, 0, 0, 0]  # the first run pauses

    shop = Path("shop.py")
    shop.write_text(shop.read_text().replace("@tool(approval=True)", "@tool"))
    code, printed = typed("python -m pytest -q")
    assert code == 1 and re.search(r"```text\n(.*)\n", PAGE)[1] in printed
