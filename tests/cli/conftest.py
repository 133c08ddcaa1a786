import os
import select
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
from click.testing import CliRunner

from agentloop.cli import main


def pytest_itemcollected(item):
    if "terminal" in item.fixturenames:
        item.add_marker("warm")


@pytest.fixture(autouse=True)
def project(monkeypatch, tmp_path):
    """A folder with app.py in it, and a state folder of its own."""
    shutil.copy(Path(__file__).with_name("app.py"), tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.setenv("AGENTLOOP_MODEL", "openai-chat:test")
    monkeypatch.setenv("COLUMNS", "120")
    for name in ("FORCE_COLOR", "NO_COLOR", "TTY_COMPATIBLE", "TTY_INTERACTIVE"):
        monkeypatch.delenv(name, raising=False)
    yield tmp_path
    sys.modules.pop("app", None)


@pytest.fixture
def cli():
    """Runs `agentloop ARGUMENTS` in this process, with no terminal."""

    def invoke(*arguments, input=None):
        # With color=True, click leaves escapes in, as it does on a terminal.
        return CliRunner().invoke(main, arguments, input, catch_exceptions=False, color=True)

    return invoke


class Terminal:
    """`agentloop ARGUMENTS` as a process on a pseudo-terminal, where Ctrl-C is a real signal."""

    def __init__(self, arguments):
        self._master, slave = os.openpty()
        launch = (
            "import os, signal; os.login_tty(0); from agentloop.cli import main; "
            "signal.signal(signal.SIGINT, signal.default_int_handler); main()"
        )
        self._process = subprocess.Popen(
            [sys.executable, "-c", launch, *arguments],
            stdin=slave,
            stdout=slave,
            stderr=slave,
            env=os.environ | {"TERM": "xterm", "PYTHONUTF8": "1"},
        )
        os.close(slave)
        self.output, self._seen = b"", 0

    def expect(self, text):
        """Read until `text` appears, after whatever was expected last."""
        while (found := self.output.find(text.encode(), self._seen)) < 0:
            assert self._read(), f"{text!r} never came: {self.output.decode()}"
        self._seen = found + len(text.encode())

    def type(self, keys):
        os.write(self._master, keys.encode())

    def at_prompt(self, keys):
        """Type once a prompt has begun, which it tells the terminal by asking it to mark pastes."""
        self.expect("\x1b[?2004h")
        self.type(keys)

    def exit_code(self):
        while self._read():
            pass
        return self._process.wait(60)

    def close(self):
        self._process.kill()
        self._process.wait()
        os.close(self._master)

    def _read(self):
        try:
            ready = select.select([self._master], [], [], 60)[0]
            chunk = os.read(self._master, 65536) if ready else b""
        except OSError:  # how Linux says that the other side has closed
            return False
        self.output += chunk
        return bool(chunk)


@pytest.fixture
def terminal():
    if sys.platform == "win32":
        pytest.skip("there are no pseudo-terminals here")

    def start(*arguments):
        started = Terminal(arguments)
        stack.callback(started.close)
        return started

    with ExitStack() as stack:
        yield start
