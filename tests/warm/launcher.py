"""Stands in for `python`: has the server run the command, and ends as that process does."""

import marshal
import os
import signal
import socket
import sys


def read_at_start(environment):
    """The variables that an interpreter reads only as it starts."""
    variables = (f"{name}={value}" for name, value in environment.items())
    return {each for each in variables if each.startswith(("PYTHON", "LANG=", "LC_ALL=", "LD_"))}


def needs_new_interpreter(arguments, settings):
    has_option = not arguments or (arguments[0][0] == "-" and arguments[0] not in ("-c", "-m"))
    files = {each for each in os.listdir("/proc/self/fd") if os.path.exists(f"/dev/fd/{each}")}
    return has_option or files != {"0", "1", "2"} or read_at_start(os.environ) - set(settings)


def launch(address, settings, *arguments):
    if needs_new_interpreter(arguments, settings.split("\n")):
        os.execv(sys.executable, [sys.executable, *arguments])
    server = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    server.connect(address)
    command = marshal.dumps((os.getcwd(), dict(os.environ), list(arguments)))
    socket.send_fds(server, [command], [0, 1, 2])
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda number, _: server.send(bytes([number])))
    exit_code = marshal.loads(server.recv(64))
    if exit_code < 0:
        if -exit_code != signal.SIGKILL:
            signal.signal(-exit_code, signal.SIG_DFL)
        signal.raise_signal(-exit_code)
    os._exit(exit_code)


if __name__ == "__main__":
    launch(*sys.argv[1:])
