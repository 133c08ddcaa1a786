"""Finds the agent that `MODULE:AGENT` or `path/to/file.py:AGENT` names."""

import importlib
import importlib.util
import os
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

import click

from agentloop.agent import Agent
from agentloop.cli.screen import output_diverted
from agentloop.errors import ConfigError

agent_argument = click.argument("target", metavar="MODULE:AGENT")


def load_agent(target: str) -> Agent[Any]:
    """The agent, imported with the current folder on the path. An error inside it passes as is."""
    source, colon, name = target.rpartition(":")
    if not (colon and source and name.isidentifier()):
        raise ConfigError(
            f"{target!r} does not name an agent. Write MODULE:AGENT or path/to/file.py:AGENT, "
            "as in app:agent."
        )
    with output_diverted():
        module = _from_file(Path(source)) if source.endswith(".py") else _from_name(source)
    agent = getattr(module, name, None)
    if not isinstance(agent, Agent):
        found = [key for key, value in vars(module).items() if isinstance(value, Agent)]
        hint = f"Its agents are: {', '.join(found)}." if found else "Define one with Agent(...)."
        raise ConfigError(f"{source} has no Agent named {name!r}. {hint}")
    return agent


def configure_tracing() -> None:
    """Export spans if the environment names a collector. For commands that run an agent."""
    if any(os.environ.get(f"OTEL_EXPORTER_OTLP_{kind}ENDPOINT") for kind in ("", "TRACES_")):
        from agentloop import tracing

        tracing.configure()


def _from_name(name: str) -> ModuleType:
    _search(Path.cwd())
    missing = ConfigError(
        f"There is no module {name!r} here. Run this from your project's folder, or give a path, "
        "as in path/to/file.py:agent."
    )
    if not all(name.split(".")):
        raise missing
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if f"{name}.".startswith(f"{error.name}."):
            raise missing from None
        raise


def _from_file(path: Path) -> ModuleType:
    path = path.expanduser().absolute()
    if not path.is_file():
        raise ConfigError(f"There is no file {path}.")
    _search(Path.cwd())
    _search(path.parent)  # its siblings import as they do under `python file.py`
    name = f"_agentloop_{path.stem}" if path.stem in sys.modules else path.stem
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec and spec.loader
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _search(folder: Path) -> None:
    if str(folder) not in sys.path:
        sys.path.insert(0, str(folder))
