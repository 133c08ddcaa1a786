"""The command table, and the page that describes it."""

import re
import subprocess
import sys
from pathlib import Path

import click

from agentloop import cli
from agentloop.cli.exits import Exit

PAGE = (Path(__file__).parents[2] / "docs/cli.md").read_text("utf-8")
SECTIONS = dict(re.findall(r"(?ms)^## (.*?)\n(.*?)(?=^## |\Z)", PAGE))


def first_column(section):
    return " ".join(re.findall(r"(?m)^\| (.*?) \|", section))


def options_by_command(command, path):
    if not isinstance(command, click.Group):
        options = [param for param in command.params if isinstance(param, click.Option)]
        yield path, {name for option in options for name in option.opts}
        return
    context = click.Context(command)
    for name in command.list_commands(context):
        yield from options_by_command(command.get_command(context, name), f"{path} {name}")


def test_the_page_has_exactly_the_real_commands_and_options():
    described = {
        title: set(re.findall(r"--[\w-]+", first_column(section)))
        for title, section in SECTIONS.items()
        if title.startswith("agentloop ")
    }
    assert described == dict(options_by_command(cli.main, "agentloop"))


def test_the_page_has_every_exit_code_and_variable():
    assert first_column(SECTIONS["Exit codes"]).split()[1:] == [str(code.value) for code in Exit]
    source = "".join(file.read_text("utf-8") for file in Path(cli.__file__).parent.glob("*.py"))
    used = set(re.findall(r"\b(?:AGENTLOOP|XDG)_[A-Z_]+", source))
    assert used and used <= set(re.findall(r"\w+", first_column(SECTIONS["Variables"])))


def test_help_loads_no_sdk_and_none_of_the_slow_libraries():
    command = [sys.executable, "-X", "importtime", "-m", "agentloop", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    loaded = set(re.findall(r"\| +(\w+)", done.stderr))

    assert "click" in loaded and all(name in done.stdout for name in cli.COMMANDS)
    assert not loaded & {"openai", "anthropic", "litellm", "pydantic", "rich", "opentelemetry"}
