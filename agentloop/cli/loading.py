"""Finds the agent, or the deps, that `MODULE:NAME` or `path/to/file.py:NAME` names."""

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
from agentloop.data.errors import ConfigError

agent_argument = click.argument("target", metavar="MODULE:AGENT")
deps_option = click.option(
    "--deps", metavar="MODULE:NAME", help="The object that tools get as ctx.deps."
)


def load_agent(target: str) -> Agent[Any]:
    """The agent, imported with the current folder on the path. An error inside it passes as is."""
    module, source, name = _locate(target, "agent")
    agent = getattr(module, name, None)
    if not isinstance(agent, Agent):
        found = [key for key, value in vars(module).items() if isinstance(value, Agent)]
        hint = f"Its agents are: {', '.join(found)}." if found else "Define one with Agent(...)."
        raise ConfigError(f"{source} has no Agent named {name!r}. {hint}")
    return agent


def load_deps(target: str | None) -> Any:
    """The object that `--deps` names."""
    return None if target is None else load_object(target, "deps")


def load_object(target: str, what: str) -> Any:
    module, source, name = _locate(target, what)
    if not hasattr(module, name):
        raise ConfigError(f"{source} has nothing named {name!r} to use as {what}.")
    return getattr(module, name)


def load_store(target: str) -> Any:
    """The store that `--store` names, or that of the agent which it names."""
    module, source, name = _locate(target, "store")
    found = getattr(module, name, None)
    if (store := found.spec.store if isinstance(found, Agent) else found) is None:
        raise ConfigError(f"{source} has no store, or agent with a store, named {name!r}.")
    return store


def configure_tracing() -> None:
    """Export spans if the environment names a collector. For commands that run an agent."""
    if any(os.environ.get(f"OTEL_EXPORTER_OTLP_{kind}ENDPOINT") for kind in ("", "TRACES_")):
        from agentloop import tracing

        tracing.configure()


def _locate(target: str, what: str) -> tuple[ModuleType, str, str]:
    source, colon, name = target.rpartition(":")
    if not (colon and source and name.isidentifier()):
        raise ConfigError(
            f"{target!r} does not name the {what}. Write MODULE:{what.upper()} or "
            f"path/to/file.py:{what.upper()}, as in app:{what}."
        )
    with output_diverted():
        module = _from_file(Path(source)) if source.endswith(".py") else _from_name(source)
    return module, source, name


def _from_name(name: str) -> ModuleType:
    _search(Path.cwd())
    missing = ConfigError(
        f"There is no module {name!r} here. Run this from your project's folder, or give a path, "
        "as in path/to/file.py:agent."
    )
    if not all(name.split(".")):
        raise missing
    try:
        spec = None if name in sys.modules else importlib.util.find_spec(name)
        return (spec and spec.origin and _imported(spec.origin)) or importlib.import_module(name)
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
    if module := _imported(str(path)):
        return module
    name = f"_agentloop_{path.stem}" if path.stem in sys.modules else path.stem
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec and spec.loader
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _imported(file: str) -> ModuleType | None:
    """The module of a file that has run already, under whatever name. It must not run twice."""
    modules = [each for each in list(sys.modules.values()) if isinstance(each, ModuleType)]
    return next((each for each in modules if vars(each).get("__file__") == file), None)


def _search(folder: Path) -> None:
    if str(folder) not in sys.path:
        sys.path.insert(0, str(folder))
