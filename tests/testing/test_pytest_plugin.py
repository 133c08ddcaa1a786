import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from agentloop.testing import call

EXAMPLE = Path(__file__).parents[2] / "examples" / "regression"
TESTS = """
import pytest
from agentloop import Agent

pytestmark = pytest.mark.cassette(masks=r"\\d+")
agent = Agent("anthropic:small")

@pytest.fixture
def greeting():
    return agent.run_sync("Greet").output

@pytest.fixture
def broken():
    agent.run_sync("Broken")
    raise ValueError

@pytest.fixture
def farewell():
    yield
    agent.run_sync("Bye")

class TestNames:
    @pytest.mark.parametrize("word", ["a/b", "a:b"])
    def test_each(self, word, greeting):
        assert (greeting, agent.run_sync(word).output) == ("Greet", word)

@pytest.mark.asyncio
@pytest.mark.cassette("own.yaml")
async def test_async():
    assert (await agent.run("Async")).output == "Async"

def test_fewer(request):
    agent.run_sync("One")
    if request.config.getoption("record_cassettes"):
        agent.run_sync("Two")

def test_failing():
    assert agent.run_sync("Yes").output == "No"

def test_broken_fixture(broken):
    pass

def test_teardown(farewell):
    agent.run_sync("Hi")

@pytest.mark.skip
def test_skipped():
    pass
"""


def pytest_in(folder, *arguments):
    plugins = ["-p", "agentloop.pytest_plugin", "-p", "pytest_asyncio.plugin"]
    command = [sys.executable, "-m", "pytest", "-v", "--tb=short", *plugins, *arguments]
    env = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    return subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True).stdout


@pytest.mark.warm
def test_the_marker_records_on_request_and_otherwise_reaches_no_model(serve, tmp_path):
    fake = serve(lambda request: request.last_user)
    (tmp_path / "test_it.py").write_text(TESTS)
    assert "1 failed, 5 passed, 1 skipped, 2 errors" in pytest_in(tmp_path, "--record-cassettes")
    names = sorted(path.relative_to(tmp_path).as_posix() for path in tmp_path.rglob("*.yaml"))
    assert [re.sub(r"-\w{8}", "-*", name) for name in names] == [
        "cassettes/test_it/TestNames.test_each[a_b]-*.yaml",
        "cassettes/test_it/TestNames.test_each[a_b]-*.yaml",
        "cassettes/test_it/test_fewer.yaml",
        "cassettes/test_it/test_teardown.yaml",
        "own.yaml",
    ]
    asked = len(fake.requests)

    said = pytest_in(tmp_path)
    assert "1 failed, 4 passed, 1 skipped, 3 errors" in said
    assert "test_fewer FAILED" in said and "1 of the 2 recorded requests went unused" in said
    assert "test_failing.yaml. To record it" in said and "after its cassette had ended" in said
    assert len(fake.requests) == asked


SHARING = """
import unittest
import pytest
from agentloop import Agent
from agentloop.testing import cassette

pytestmark = pytest.mark.cassette
agent = Agent("anthropic:small")

@pytest.fixture(scope="module")
def bare():
    return agent.run_sync("Bare").output

@pytest.fixture(scope="module")
def shared(request):
    with cassette("shared.yaml", request.config.getoption("record_cassettes")):
        return agent.run_sync("Shared").output

@pytest.mark.parametrize("word", ["yes", "Yes"], ids=["yes", "Yes"])
def test_word(shared, word):
    assert (shared, agent.run_sync(word).output) == ("Shared", word)

def test_bare(bare):
    pass

@pytest.mark.cassette(record=True)
def test_misspelt():
    pass

class Old(unittest.TestCase):
    def test_failing(self):
        self.assertEqual(agent.run_sync("Yes").output, "No")
"""


@pytest.mark.warm
def test_no_cassette_depends_on_the_order_of_tests_or_the_disk(serve, tmp_path):
    fake = serve(lambda request: request.last_user)
    (tmp_path / "test_it.py").write_text(SHARING)
    said = pytest_in(tmp_path, "--record-cassettes")
    assert "1 failed, 2 passed, 2 errors" in said
    assert "the fixture bare, which several tests share" in said and "The marker is" in said
    names = [path.name.lower() for path in tmp_path.glob("cassettes/*/*")]
    assert len(names) == len(set(names)) == 2 and all("test_word" in name for name in names)
    assert " 1 passed" in pytest_in(tmp_path, "test_it.py::test_word[Yes]")
    assert len(fake.requests) == 4


BESIDE_OTHERS = """
import pytest
from agentloop import Agent

pytestmark = pytest.mark.cassette(ignore="tools", redact="Yes")
agent = Agent("anthropic:small")

@pytest.mark.vcr
def test_both():
    assert agent.run_sync("Yes").output == "Yes"

def test_parts(subtests):
    with subtests.test():
        assert agent.run_sync("Yes").output == "No"
    with subtests.test():
        pass
"""


@pytest.mark.warm
def test_pytest_recordings_file_is_left_alone_and_a_failed_subtest_saves_nothing(serve, tmp_path):
    fake = serve(lambda request: request.last_user)
    (tmp_path / "test_it.py").write_text(BESIDE_OTHERS)
    for flag in ("--record-cassettes", "--record-changed"):
        assert "test_both PASSED" in pytest_in(tmp_path, flag)
    assert [path.name for path in tmp_path.glob("cassettes/*/*")] == ["test_both.agentloop.yaml"]
    assert len(fake.requests) == 3


def test_the_plugin_imports_nothing_else_of_ours():
    program = "import sys, agentloop.pytest_plugin; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    ours = {name for name in loaded if name.startswith(("agentloop", "vcr", "yaml", "pydantic"))}
    assert ours == {"agentloop", "agentloop.pytest_plugin"}


@pytest.mark.warm
def test_the_example_replays_shows_a_diff_and_records(serve, tmp_path):
    project = shutil.copytree(EXAMPLE, tmp_path / "project")
    fake = serve([call("get_shipment", order_id="A17"), "It is delayed."])
    assert " 3 passed" in pytest_in(project) and fake.requests == []

    source = project / "support.py"
    source.write_text(source.read_text().replace("one sentence", "few words"))
    said = pytest_in(project, "-k", "late")
    assert " 1 failed" in said and "+ Answer in few words." in said and fake.requests == []

    assert " 1 passed" in pytest_in(project, "-k", "late", "--record-cassettes")
    assert " 1 passed" in pytest_in(project, "-k", "late") and len(fake.requests) == 2


@pytest.mark.warm
def test_a_mismatch_shows_the_test_and_the_diff_without_our_frames(serve, tmp_path):
    serve(["OK"])
    test = """import pytest, agentloop
@pytest.mark.cassette
def test_it():
    agentloop.Agent("anthropic:small").run_sync("Before")
"""
    (tmp_path / "test_it.py").write_text(test)
    assert "1 passed" in pytest_in(tmp_path, "--record-cassettes")
    (tmp_path / "test_it.py").write_text(test.replace("Before", "After"))
    shown = pytest_in(tmp_path)
    assert "test_it.py:4: in test_it" in shown and "Before" in shown and "loop.py" not in shown
