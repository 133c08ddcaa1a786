"""A real Temporal server for the tests and the benchmark, and workers as processes."""

import os
import socket
import subprocess
import sys
import tempfile
import time
import uuid
from contextlib import ExitStack, asynccontextmanager, contextmanager
from pathlib import Path

import pytest
import temporalio.client
from temporalio.api.workflowservice.v1 import RegisterNamespaceRequest

from agentloop.temporal import Client, worker


def _command(program):
    with ExitStack() as stack:
        taken = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(3)]
        port, http, metrics = (str(each.getsockname()[1]) for each in taken)
    command = [program, "server", "start-dev", "--headless", "--log-level", "never"]
    command += ["--ip", "127.0.0.1", "--port", port, "--http-port", http, "--metrics-port", metrics]
    command += ["--disable-config-file", "--disable-config-env"]
    # By default a shard hands out tasks 20 times a second, which holds a step to 200 ms.
    command += ["--dynamic-config-value", "history.transferProcessorMaxPollRPS=10000"]
    return command, port


@contextmanager
def dev_server(program):
    """Gives the address of a new server, which keeps its data in memory."""
    env = os.environ | {"TEMPORAL_VERSION_CHECK_DISABLED": "1"}
    for _ in range(3):  # another process may take a port first
        command, port = _command(program)
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=env) as server:
            try:
                if any(f":{port}" in line for line in server.stdout):  # printed once it is ready
                    yield f"127.0.0.1:{port}"
                    return
            finally:
                server.kill()
    raise AssertionError("Temporal did not start")


@contextmanager
def worker_process(target, address, **env):
    """Runs `agentloop worker`, and gives the process once it serves."""
    command = [sys.executable, "-m", "agentloop", "worker", target, "--temporal", address]
    with (
        tempfile.NamedTemporaryFile() as log,
        subprocess.Popen(command, stderr=log, env=os.environ | env) as process,
    ):
        try:
            while "Serving" not in (said := Path(log.name).read_text()):
                assert process.poll() is None, said
                time.sleep(0.02)
            yield process
        finally:
            process.kill()
            sys.stderr.write(Path(log.name).read_text().partition("\n")[2])


async def new_namespace(address):
    """One in which every session's name is free."""
    temporal, name = await temporalio.client.Client.connect(address), uuid.uuid4().hex
    request = RegisterNamespaceRequest(namespace=name)
    request.workflow_execution_retention_period.FromSeconds(86_400)
    await temporal.workflow_service.register_namespace(request)
    return name


@asynccontextmanager
async def served(address, agent, namespace="default", **options):
    """Gives a client of a worker in this process, on a task queue of its own."""
    temporal = await temporalio.client.Client.connect(address, namespace=namespace)
    queue = uuid.uuid4().hex
    async with worker(temporal, agent, task_queue=queue, **options):
        yield Client(temporal, agent, task_queue=queue)


_ADDRESS = pytest.StashKey[str]()


@pytest.fixture
def address(request, program):
    """The address of the one server that a test session shares, whoever imports this."""
    config = request.config
    if _ADDRESS not in config.stash:
        stack = ExitStack()
        config.add_cleanup(stack.close)
        config.stash[_ADDRESS] = stack.enter_context(dev_server(program("temporal")))
    return config.stash[_ADDRESS]
