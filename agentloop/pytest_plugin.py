"""The `cassette` marker for pytest. It loads nothing more until a test has the marker."""

import hashlib
import re
from collections.abc import Generator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import pytest

_STACK = pytest.StashKey[ExitStack]()
_MARKED = pytest.StashKey[bool]()
_FAILED = pytest.StashKey[bool]()
_MARKER = "cassette(path=None, masks=(), redact=(), ignore=(), http=False, origin='')"
_MAX_NAME = 100


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("agentloop").addoption(
        "--record-cassettes",
        action="store_true",
        help="Ask the real models in tests marked `cassette`, and replace their recordings.",
    )
    parser.getgroup("agentloop").addoption(
        "--record-changed",
        action="store_const",
        const="changed",
        dest="record_cassettes",
        help="As --record-cassettes, but send a model only the requests that are not recorded.",
    )


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        f"{_MARKER}: answer agentloop's model requests from cassettes/MODULE/TEST.yaml, beside "
        "the test's file",
    )


def pytest_runtest_setup(item: pytest.Item) -> None:
    """Runs after a skip is decided and before any fixture, since a fixture may ask a model."""
    marker = item.get_closest_marker("cassette")
    item.config.stash[_MARKED] = marker is not None
    if marker:
        if marker.args[1:] or marker.kwargs.keys() - set(re.findall(r"(\w+)=", _MARKER)):
            pytest.fail(f"The marker is {_MARKER}. To record, pass --record-cassettes.", False)
        stack = item.stash[_STACK] = ExitStack()
        stack.enter_context(_cassette(item, *marker.args, **marker.kwargs))


@pytest.hookimpl(wrapper=True)
def pytest_fixture_setup(
    fixturedef: pytest.FixtureDef[Any], request: pytest.FixtureRequest
) -> Generator[None, Any, Any]:
    """A shared fixture would land in the cassette of whichever test happened to run first."""
    if fixturedef.scope == "function" or not request.config.stash.get(_MARKED, False):
        return (yield)
    from agentloop.testing.cassettes import refusing

    why = (
        f"by the fixture {fixturedef.argname}, which several tests share. Open a cassette in it: "
        'with cassette(path, request.config.getoption("record_cassettes")).'
    )
    with refusing(why):
        return (yield)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, Any, Any]:
    """Ends the cassette with the test, so that an unused recording is the test's failure."""
    if _STACK not in item.stash:
        return (yield)
    with item.stash[_STACK]:
        result = yield
        # unittest and subtests keep a failure, and do not raise it.
        if getattr(item, "_excinfo", None) or item.stash.get(_FAILED, False):
            _abandon(item)
        return result


@pytest.hookimpl(wrapper=True)
def pytest_runtest_teardown(item: pytest.Item) -> Generator[None, Any, Any]:
    if _STACK not in item.stash:
        return (yield)
    from agentloop.testing.cassettes import refusing

    _abandon(item)  # it is still open if a fixture failed
    with refusing():
        return (yield)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(
    item: pytest.Item, call: pytest.CallInfo[None]
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    """A mismatch's message is the diff. Pages of agentloop's own frames would bury it."""
    report, raised = (yield), call.excinfo
    item.stash[_FAILED] = call.when == "call" and (report.failed or item.stash.get(_FAILED, False))
    mismatch = raised and raised.type.__module__ == "agentloop.testing.differences"
    if raised and mismatch and report.failed and not item.config.getoption("fulltrace"):
        report.longrepr = raised.getrepr(
            style="short",
            tbfilter=lambda each: (
                each.traceback.filter(lambda entry: entry.path == item.path)
                if each is raised
                else each.traceback
            ),
        )
    return report


def _abandon(item: pytest.Item) -> None:
    """End the cassette, which is neither checked nor saved."""
    item.stash[_STACK].__exit__(GeneratorExit, GeneratorExit(), None)


def _cassette(item: pytest.Item, path: str | Path | None = None, **options: Any) -> Any:
    from agentloop.testing.cassettes import cassette

    record = item.config.getoption("record_cassettes")
    if not path:
        path = item.path.parent / "cassettes" / item.path.stem / f"{_file_name(item)}.yaml"
        beside = path.with_suffix(".agentloop.yaml")
        # pytest-recording gives its cassette the same name.
        if item.get_closest_marker("vcr") and (record or beside.exists() or not path.exists()):
            path = beside
    return cassette(item.path.parent / path, record, **options)


def _file_name(item: pytest.Item) -> str:
    """The test's class and name. A digest tells apart those that a file's name cannot hold."""
    classes = [node.name for node in item.listchain() if isinstance(node, pytest.Class)]
    name = ".".join([*classes, item.name])
    safe = re.sub(r"[^A-Za-z0-9_.\[\]-]", "_", name)[:_MAX_NAME]
    parameters = name.partition("[")[2]
    if safe == name and parameters == parameters.lower():  # some disks take [A] for [a]
        return safe
    return f"{safe}-{hashlib.sha256(ascii(name).encode()).hexdigest()[:8]}"
