"""The `warm` marker. In such a test, `sys.executable` starts with the SDKs already imported.

Importing an SDK and unloading it takes a process one or two seconds, and a fork takes a tenth of
that. The fork has the command's own arguments, folder, variables, streams and exit code. But
`Popen` holds a launcher, which passes on only the signals that end a process, and the fork ends
right after its exit handlers. So leave unmarked a test of a process id, of SIGSTOP, of what is
imported when, or of the interpreter's shutdown. In a marked file, give such a test `warm(False)`.

A command that a fork cannot follow, such as one with `-X` or `PYTHONHASHSEED`, gets a new
interpreter. With `--cold`, which CI also runs, and on other systems than Linux, every command does.
"""

import os
import shlex
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path
from unittest.mock import patch

import pytest

from tests.warm.launcher import read_at_start

HERE = Path(__file__).parent
_PYTHON = pytest.StashKey[str]()


@contextmanager
def warm_python():
    """Starts the server, and gives the path of a program to run in place of `python`."""
    with (
        tempfile.TemporaryDirectory() as folder,
        socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener,
    ):
        address, python = f"{folder}/socket", f"{folder}/python"
        settings = read_at_start(os.environ | {"PYTHONUTF8": "1"})
        listener.bind(address)
        listener.listen()
        launcher = [sys.executable, "-IS", f"{HERE}/launcher.py", address, "\n".join(settings)]
        Path(python).write_text(f'#!/bin/sh\nexec {shlex.join(launcher)} "$@"\n')
        os.chmod(python, 0o700)
        server = subprocess.Popen(
            [sys.executable, "-P", HERE / "server.py", str(listener.fileno()), python],
            env=dict(each.split("=", 1) for each in settings),
            pass_fds=[listener.fileno()],
            # Python notes at its start whether these can seek, which a fork's own may not.
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        listener.close()
        yield python
        said = server.communicate()[1]
        assert server.returncode == 0, said


def pytest_addoption(parser):
    parser.addoption("--cold", action="store_true", help="Ignore the `warm` marker.")


def python_of(config):
    """The program for marked tests. A run has one server, which its workers share."""
    if config.option.cold or sys.platform != "linux":
        return sys.executable
    if hasattr(config, "workerinput"):
        return config.workerinput["warm_python"]
    if _PYTHON not in config.stash:
        stack = ExitStack()
        config.add_cleanup(stack.close)
        config.stash[_PYTHON] = stack.enter_context(warm_python())
    return config.stash[_PYTHON]


def pytest_configure_node(node):
    node.workerinput["warm_python"] = python_of(node.config)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    marker = item.get_closest_marker("warm")
    if not marker or marker.args == (False,):
        return (yield)
    with patch("sys.executable", python_of(item.config)):
        return (yield)
