"""Imports the slow libraries once, and forks a process for each command that a launcher sends."""

import atexit
import gc
import importlib
import marshal
import os
import runpy
import select
import signal
import socket
import sys
import tempfile
import types
from contextlib import suppress

PRELOADED = (
    "agentloop.adapters.anthropic",
    "agentloop.adapters.chat",
    "agentloop.adapters.responses",
    "agentloop.agent",
    "agentloop.testing.scripted",
    "aiohttp.web",
    "anyio._backends._asyncio",
    "anthropic",
    "click",
    "genai_prices.data",
    "httpcore2",
    "h2.connection",
    "jsonschema",
    "mcp.server",
    "openai",
    "opentelemetry.exporter.otlp.proto.http.trace_exporter",
    "opentelemetry.sdk.metrics",
    "prompt_toolkit",
    "psycopg",
    "pytest",
    "rich.markdown",
    "uvicorn",
    "vcr",
)


def serve(listener):
    """Returns in each forked process, with its command. The server ends when its input does."""
    woken, waker = socket.socketpair()
    waker.setblocking(False)
    signal.set_wakeup_fd(waker.fileno())
    signal.signal(signal.SIGCHLD, lambda *_: None)
    pids = {}
    while sys.stdin not in (ready := select.select([sys.stdin, listener, woken, *pids], [], [])[0]):
        if woken in ready:
            woken.recv(4096)
        for launcher, pid in list(pids.items()):
            if launcher in ready:  # it passes on a signal, or it was killed
                os.kill(pid, (launcher.recv(1) or [signal.SIGKILL])[0])
            ended, status = os.waitpid(pid, os.WNOHANG)
            if ended:
                del pids[launcher]
                report(launcher, os.waitstatus_to_exitcode(status))
        if listener in ready:
            launcher, _ = listener.accept()
            command, streams, _, _ = socket.recv_fds(launcher, 2**20, 3)
            if not (pid := os.fork()):
                signal.set_wakeup_fd(-1)
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                for each in (listener, launcher, woken, waker, *pids):
                    each.close()
                return streams, *marshal.loads(command)
            pids[launcher] = pid
            for stream in streams:
                os.close(stream)
    for pid in pids.values():
        os.kill(pid, signal.SIGKILL)
    os._exit(0)


def report(launcher, code):
    with launcher, suppress(ConnectionError):
        launcher.send(marshal.dumps(code))


def run(streams, folder, environment, arguments):
    """Does what `python ARGUMENTS` does."""
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    sys.stdout.reconfigure(line_buffering=os.isatty(1))
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    tempfile.tempdir = None
    sys.modules["__main__"] = main = types.ModuleType("__main__")
    match arguments:
        case ["-c", code, *rest]:
            sys.argv, sys.path[:0] = ["-c", *rest], [""]
            exec(code, vars(main))
        case ["-m", module, *rest]:
            sys.argv, sys.path[:0] = ["-m", *rest], [folder]
            runpy.run_module(module, run_name="__main__", alter_sys=True)
        case [script, *_]:
            sys.argv, sys.path[:0] = arguments, [os.path.dirname(os.path.realpath(script))]
            runpy.run_path(script, run_name="__main__")


def exit_without_unloading():
    """Runs after the threads have ended and after every other exit handler."""
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError, ValueError):
            stream.flush()
    os._exit(exit_code)


if __name__ == "__main__":
    exit_code = 1
    atexit.register(exit_without_unloading)
    listening, sys.executable = sys.argv[1:]
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    gc.disable()
    for name in PRELOADED:
        with suppress(ModuleNotFoundError):
            importlib.import_module(name)
    gc.freeze()
    gc.enable()
    try:
        run(*serve(socket.socket(fileno=int(listening))))
        exit_code = 0
    except SystemExit as error:
        exit_code = error.code if isinstance(error.code, int) else int(error.code is not None)
        raise
