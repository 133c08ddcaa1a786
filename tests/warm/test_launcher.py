"""A forked process fails as a new one does, or the tests that rely on it could not fail."""

import os
import signal
import subprocess
import sys

import pytest

pytestmark = [pytest.mark.warm, pytest.mark.skipif(sys.platform != "linux", reason="it forks")]


@pytest.mark.parametrize(
    ("code", "exit_code", "output", "error"),
    [
        ("print(input(), sys.argv[1], os.getenv('A'), os.getcwd())", 0, "typed word a /\n", ""),
        ("assert not 'right', 'wrong'", 1, "", "AssertionError: wrong\n"),
        ("sys.exit(3)", 3, "", ""),
        ("sys.exit('why')", 1, "", "why\n"),
        ("os.kill(os.getpid(), 15)", -15, "", ""),
        ("atexit.register(print, 2); threading.Timer(0.01, print, [1]).start()", 0, "1\n2\n", ""),
    ],
)
def test_a_command_has_its_own_input_and_ending(code, exit_code, output, error):
    command = [sys.executable, "-c", f"import atexit, os, sys, threading; {code}", "word"]
    options = {"input": "typed\n", "cwd": "/", "env": os.environ | {"A": "a"}}
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert (done.returncode, done.stdout) == (exit_code, output) and done.stderr.endswith(error)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_signal_reaches_the_process(number):
    command = [sys.executable, "-c", "import signal; print(flush=True); signal.pause()"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        process.send_signal(number)
        assert (process.stdout.read(), process.wait()) == (b"", -number)


def test_only_a_command_that_a_fork_can_follow_is_forked(pytestconfig):
    def is_forked(*options, **variables):
        command = [sys.executable, *options, "-c", "import sys; print('openai' in sys.modules)"]
        return subprocess.check_output(command, env=os.environ | variables) == b"True\n"

    assert is_forked() != pytestconfig.option.cold
    assert not is_forked("-X", "dev") and not is_forked(PYTHONHASHSEED="4321")
