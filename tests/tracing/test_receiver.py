"""Export into the OpenTelemetry Collector's own OTLP receiver, which otel-tui embeds."""

import itertools
import os
import re
import select
import socket
import subprocess
import sys
import time
from contextlib import ExitStack

import pytest

from tests.tracing.test_export import CAPTURE, LARGE_BATCH, run

termios = pytest.importorskip("termios", reason="otel-tui needs a terminal")

# otel-tui draws on its controlling terminal.
IN_TERMINAL = "import os, sys; os.login_tty(0); os.execv(sys.argv[1], sys.argv[1:])"


def wait_until(is_ready, what):
    deadline = time.monotonic() + 60
    while not is_ready():
        assert time.monotonic() < deadline, what()
        time.sleep(0.05)


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@pytest.fixture(params=["http/protobuf", "grpc"])
def shows(request, program, monkeypatch, tmp_path):
    """Points export at a receiver. Gives a function that waits for text on its screen."""
    binary = program("otel-tui")
    with ExitStack() as stack:
        free = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(2)]
        http, grpc = (each.getsockname()[1] for each in free)
    port = grpc if request.param == "grpc" else http
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_PROTOCOL", request.param)
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", f"http://127.0.0.1:{port}")
    flags = ["--host=127.0.0.1", f"--http={http}", f"--grpc={grpc}", "--disable-internal-metrics"]
    ours, theirs = os.openpty()
    termios.tcsetwinsize(ours, (50, 240))
    os.set_blocking(ours, False)
    widths, screen = itertools.cycle([241, 240]), bytearray()

    def has(pattern):
        termios.tcsetwinsize(ours, (50, next(widths)))  # so that it draws everything again
        while select.select([ours], [], [], 0.2)[0]:
            screen.extend(os.read(ours, 2**16))
        return re.search(pattern, text())

    def text():
        return re.sub(r"\x1b(\[[0-9;?]*[a-zA-Z]|\(B)", "", screen.decode(errors="replace"))

    command = [sys.executable, "-c", IN_TERMINAL, binary, *flags]
    with subprocess.Popen(command, stdin=theirs, env={"TERM": "xterm", "HOME": tmp_path}) as tui:
        try:
            wait_until(lambda: has("Traces") and listens(port), text)
            yield lambda pattern: wait_until(lambda: has(pattern), lambda: text()[-12_000:])
        finally:
            tui.kill()
            os.close(ours)
            os.close(theirs)


def test_the_demos_spans_arrive(shows, monkeypatch):
    monkeypatch.setenv("OTEL_SERVICE_NAME", "the-demo")
    done = subprocess.run(
        [sys.executable, "-m", "agentloop", "demo"], capture_output=True, text=True, timeout=100
    )
    assert (done.returncode, done.stderr) == (0, "")
    shows(r"the-demo[^\n]{1,80}invoke_agent")


def test_it_refuses_nothing_of_a_large_batch_or_of_the_metrics(shows):
    assert run(after=LARGE_BATCH, OTEL_METRICS_EXPORTER="otlp", **CAPTURE) == ""
    shows("invoke_agent agent")
