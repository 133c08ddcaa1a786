"""The `cassette` marker for pytest. It loads nothing more until a test has the marker."""

import hashlib
import re
from collections.abc import Generator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import pytest

_STACK = pytest.StashKey[ExitStack]()
_MAX_NAME = 100


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("agentloop").addoption(
        "--record-cassettes",
        action="store_true",
        help="Ask the real models in tests marked `cassette`, and replace their recordings.",
    )


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        "cassette(path=None, masks=(), origin=''): answer agentloop's model requests from "
        "cassettes/MODULE/TEST.yaml, beside the test's file",
    )


def pytest_runtest_setup(item: pytest.Item) -> None:
    """Runs after a skip is decided and before any fixture, since a fixture may ask a model."""
    if marker := item.get_closest_marker("cassette"):
        stack = item.stash[_STACK] = ExitStack()
        stack.enter_context(_cassette(item, *marker.args, **marker.kwargs))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, Any, Any]:
    """Ends the cassette with the test, so that an unused recording is the test's failure."""
    if _STACK not in item.stash:
        return (yield)
    with item.stash[_STACK]:
        return (yield)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_teardown(item: pytest.Item) -> Generator[None, Any, Any]:
    if _STACK not in item.stash:
        return (yield)
    from agentloop.testing.cassettes import Ejected, inserted

    # If a fixture failed, the cassette is still open, and is neither checked nor saved.
    item.stash[_STACK].__exit__(GeneratorExit, GeneratorExit(), None)
    with inserted(Ejected()):
        return (yield)


def _cassette(item: pytest.Item, path: str | Path | None = None, **options: Any) -> Any:
    from agentloop.testing.cassettes import cassette

    path = path or Path("cassettes", item.path.stem, f"{_file_name(item)}.yaml")
    return cassette(item.path.parent / path, item.config.getoption("record_cassettes"), **options)


def _file_name(item: pytest.Item) -> str:
    """The test's class and name. A digest tells apart those that a file's name cannot hold."""
    classes = [node.name for node in item.listchain() if isinstance(node, pytest.Class)]
    name = ".".join([*classes, item.name])
    safe = re.sub(r"[^A-Za-z0-9_.\[\]-]", "_", name)[:_MAX_NAME]
    return (
        safe if safe == name else f"{safe}-{hashlib.sha256(ascii(name).encode()).hexdigest()[:8]}"
    )
