"""A real PostgreSQL server and a transaction pooler, for the tests and the benchmarks."""

import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
import uuid
from contextlib import ExitStack, contextmanager
from pathlib import Path

import psycopg
import pytest

PASSWORD = "s3cret-pw"
USER = "nobody" if os.name == "posix" and os.geteuid() == 0 else None  # neither runs as root


def _free_port():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        return taken.getsockname()[1]


@contextmanager
def _folder():
    with tempfile.TemporaryDirectory() as folder:
        if USER:
            shutil.chown(folder, USER)
        yield Path(folder)


class Server:
    """A process that answers as PostgreSQL on a loopback port."""

    def __init__(self, command, port, folder, stop_with=signal.SIGQUIT):
        self._command, self.port, self._folder, self._stop_with = command, port, folder, stop_with

    def url(self, database="postgres"):
        return f"postgresql://app:{PASSWORD}@127.0.0.1:{self.port}/{database}"

    def start(self):
        log = self._folder / "log"
        with log.open("a") as file:
            self.process = subprocess.Popen(self._command, user=USER, cwd=self._folder, stderr=file)
        while True:
            try:
                return self.execute("SELECT 1")
            except psycopg.OperationalError:
                assert self.process.poll() is None, log.read_text()
                time.sleep(0.05)

    def stop(self):
        """As in a crash: PostgreSQL recovers from its log when it next starts."""
        self.process.send_signal(self._stop_with)
        self.process.wait()

    def execute(self, statement, database="postgres"):
        with psycopg.connect(self.url(database), autocommit=True) as db:
            cursor = db.execute(statement)
            return cursor.fetchall() if cursor.description else None

    def cut_connections(self):
        self.execute(
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity "
            "WHERE backend_type = 'client backend' AND pid != pg_backend_pid()"
        )

    def new_database(self):
        name = f"test_{uuid.uuid4().hex}"
        self.execute(f"CREATE DATABASE {name}")
        return self.url(name)

    def new_schema(self):
        """The URL of an empty schema, which is several times quicker to make than a database."""
        name = f"test_{uuid.uuid4().hex}"
        self.execute(f"CREATE SCHEMA {name}")
        return f"{self.url()}?options=-csearch_path%3D{name}"

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()


@contextmanager
def postgres_server(program=shutil.which, fsync=False):
    with _folder() as folder:
        (folder / "password").write_text(PASSWORD)
        command = [program("initdb"), "-D", "data", "-U", "app", "--pwfile", "password", "-N"]
        command += ["-A", "scram-sha-256", "-E", "UTF8", "--no-locale"]
        subprocess.run(command, user=USER, cwd=folder, check=True, stdout=subprocess.DEVNULL)
        port = _free_port()
        command = [program("postgres"), "-D", "data", "-h", "127.0.0.1", "-p", str(port), "-k", ""]
        with Server([*command, "-c", f"fsync={fsync}"], port, folder) as server:
            yield server


@contextmanager
def pooler(program, server):
    """PgBouncer in transaction mode, which forgets all state after each transaction."""
    with _folder() as folder:
        port = _free_port()
        (folder / "users").write_text(f'"app" "{PASSWORD}"\n')
        (folder / "pooler.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={server.port}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
            "auth_type = scram-sha-256\nauth_file = users\npool_mode = transaction\n"
            "default_pool_size = 2\nserver_round_robin = 1\n"
            "server_reset_query = DISCARD ALL\nserver_reset_query_always = 1\n"
        )
        # A shell's background job ignores SIGQUIT, and PgBouncer would inherit that.
        with Server([program("pgbouncer"), "pooler.ini"], port, folder, signal.SIGKILL) as started:
            yield started


_SERVER = pytest.StashKey[Server]()


@pytest.fixture(scope="session")
def postgres(pytestconfig, program):
    """The one server that a test session shares, whoever imports this."""
    if _SERVER not in pytestconfig.stash:
        stack = ExitStack()
        pytestconfig.add_cleanup(stack.close)
        pytestconfig.stash[_SERVER] = stack.enter_context(postgres_server(program))
    return pytestconfig.stash[_SERVER]
