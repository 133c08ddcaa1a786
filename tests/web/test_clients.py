"""The protocols' own JavaScript clients, against two `agentloop serve` workers on PostgreSQL."""

import os
import re
import subprocess
import sys
from collections import Counter
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import SimpleNamespace

import httpx2
import pytest

from agentloop.testing import CutStream, FakeProvider, Reply, call
from tests.stores.server import postgres  # noqa: F401

HERE = Path(__file__).parent
SCENARIOS = re.findall(r"async (\w+)\(\) \{", (HERE / "scenarios.cjs").read_text())


class Script:
    """`gate` is a file that a scenario makes to let a slow reply go on."""

    def reset(self, gate):
        self.gate, self.asked = gate, Counter()

    def __call__(self, request):
        messages = request.body["messages"]
        said = [m["content"].split("\n")[-1] for m in messages if m["role"] == "user"]
        said = [text for text in said if not text.startswith("(")]
        self.asked[last := said[-1]] += 1
        if messages[-1]["role"] == "tool":
            return f"Got: {re.sub('(?is).*denied.*', 'Denied', request.results[0])}"
        hold = SimpleNamespace(is_set=self.gate.exists)
        whole = Reply("The whole answer.", reasoning="Hmm.")
        is_first = self.asked[last] == 1
        return {
            "refund": Reply("I will.", [call("refund", cents=900), call("email")], chunk_size=4),
            "pick": call("pick"),
            "locate": call("locate"),
            "slow": Reply("Half way.", [call("email")], hold=hold, hold_after=0),
            "cut": CutStream(Reply("The whole", reasoning="Hmm.")) if is_first else whole,
            "cut otherwise": CutStream("Void words") if is_first else "Another answer.",
            "count": f"Take {self.asked[last]}.",
        }.get(last, Reply(f"You said: {', '.join(said)}.", (), "Hmm.", chunk_size=2, delay=0.1))


@contextmanager
def worker(*options, env=()):
    command = [sys.executable, "-m", "agentloop", "serve", f"{HERE}/shop.py:agent", "--port", "0"]
    env = os.environ | dict(env)
    with subprocess.Popen([*command, *options], env=env, stderr=subprocess.PIPE, text=True) as run:
        try:
            yield re.search(r"http://127\.0\.0\.1:\d+", run.stderr.readline())[0]
        finally:
            run.terminate()
        assert "Traceback" not in run.stderr.read()


@pytest.fixture(scope="module")
def node(program):
    node = program("node")
    check = [node, "-e", "require('ai'), require('@ag-ui/client')"]
    if subprocess.run(check, cwd=HERE, capture_output=True).returncode:
        give_up = pytest.fail if os.environ.get("AGENTLOOP_REQUIRE_SERVICES") else pytest.skip
        give_up("NODE_PATH does not lead to the packages ai and @ag-ui/client")
    return node


@pytest.fixture(scope="module")
def workers(node, postgres):  # noqa: F811
    script, store = Script(), postgres.new_database()
    with FakeProvider(script) as provider, ExitStack() as stack:
        yield (
            script,
            [stack.enter_context(worker("--store", store, env=provider.env)) for _ in "12"],
        )


@pytest.mark.parametrize("scenario", SCENARIOS)
@pytest.mark.parametrize("protocol", ["ag-ui", "ai-sdk"])
def test_a_stock_client(node, workers, tmp_path, protocol, scenario):
    script, urls = workers
    script.reset(tmp_path / "gate")
    command = [node, HERE / "scenarios.cjs", protocol, scenario, *urls, script.gate]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (done.stdout, done.stderr) == ("passed\n", ""), done.stderr


def test_serve_refuses_other_hosts_and_origins(tmp_path):
    page = "http://localhost:3000"
    with worker("--store", tmp_path / "s.db", "--allow-origin", page) as url:

        def get(**headers):
            return httpx2.get(f"{url}/ai-sdk/t/messages", headers=headers, trust_env=False)

        for origin in ("null", "http://localhost:3001", f"{url}.example"):
            assert get(origin=origin).status_code == 403
        for host in ("rebound.example", "localhost.example:80"):
            assert get(host=host, origin=f"http://{host}").status_code == 403
        assert get().status_code == get(origin=url).status_code == 200
        assert get(origin=page).headers["access-control-allow-origin"] == page
