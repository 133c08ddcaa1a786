"""Reads the JSON file in which editors list their MCP servers."""

import json
import os
import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from pydantic import AliasChoices, BaseModel, Field, ValidationError

from agentloop.data.errors import ConfigError, require
from agentloop.mcp.endpoints import Endpoint
from agentloop.tools.parameters import Invalid

# What is never closed is passed over once, for JSON to refuse, and not searched again and again.
_STRING = r'"(?:[^"\\\n]|\\.)*+"?'
_UNCLOSED = r"/\*(?![\s\S]*?\*/)[\s\S]*"
_COMMENT = re.compile(rf"({_STRING}|{_UNCLOSED})|//[^\r\n]*|/\*[\s\S]*?\*/")
_LAST_COMMA = re.compile(rf"({_STRING})|,(?=\s*[}}\]])")
_VARIABLE = re.compile(r"\$\{(?=[^{}]*+\})([^{}]*?)(?::-([^{}]*))?\}")
_TRANSPORTS = ("stdio", "http", "streamablehttp")

_Scalar = str | bool | int | float


class _Entry(BaseModel):
    type: str = Field("stdio", validation_alias=AliasChoices("type", "transport", "transportType"))
    disabled: bool = False
    enabled: bool = True
    command: str = ""
    args: list[_Scalar] | None = None
    env: dict[str, _Scalar | None] | None = None
    env_file: str = Field("", validation_alias="envFile")
    cwd: str = ""
    url: str = Field("", validation_alias=AliasChoices("url", "serverUrl", "httpUrl"))
    headers: dict[str, _Scalar | None] | None = None
    only: list[str] | None = Field(None, validation_alias="includeTools")
    without: list[str] = Field([], validation_alias=AliasChoices("disabledTools", "excludeTools"))


def read_config(
    path: Path, names: Collection[str] | None, inputs: Mapping[str, str]
) -> list[Endpoint]:
    """The servers that are switched on, or those of them in `names`."""
    entries = _entries(path)
    if missing := [name for name in names or () if name not in entries]:
        raise ConfigError(f"{path} has no server {missing[0]!r}. It has: {', '.join(entries)}.")
    endpoints = []
    for name, raw in entries.items():
        if names is not None and name not in names:
            continue
        place = f"The server {name!r} in {path}"
        try:
            entry = _Entry.model_validate(raw)
        except ValidationError as error:
            raise ConfigError(f"{place} is invalid: {Invalid.from_pydantic(error)}.") from None
        if entry.enabled and not entry.disabled:
            endpoints.append(_endpoint(name, entry, _workspace(path), inputs, place))
    return endpoints


def _entries(path: Path) -> dict[str, Any]:
    try:
        data = path.read_bytes()
        text = data.decode(json.detect_encoding(data))
        for pattern in (_COMMENT, _LAST_COMMA):  # blanked, so that an error's line is right
            text = pattern.sub(lambda found: found[1] or re.sub(r"\S", " ", found[0]), text)
        document = json.loads(text)
    except OSError as error:
        raise ConfigError(f"{path} cannot be read: {error.strerror}.") from None
    except UnicodeError:
        raise ConfigError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"{path} is not valid JSON: {error}.") from None
    match document:
        case (
            {"mcpServers": dict(entries)}
            | {"servers": dict(entries)}
            | {"mcp": {"servers": dict(entries)}}
        ):
            return entries
    raise ConfigError(f'{path} has no "mcpServers" or "servers" object.')


def _workspace(path: Path) -> Path:
    """The project that a file belongs to. A user's own file belongs to the current one."""
    folder = path.absolute().parent
    if folder.name in (".vscode", ".cursor"):
        folder = folder.parent
    elif path.name != ".mcp.json":
        return Path.cwd()
    return Path.cwd() if folder == Path.home() else folder


def _endpoint(
    name: str, entry: _Entry, workspace: Path, inputs: Mapping[str, str], place: str
) -> Endpoint:
    if re.sub(r"[-_]", "", entry.type.lower()) not in _TRANSPORTS:
        raise ConfigError(
            f"{place} has the type {entry.type!r}. Only stdio and streamable HTTP are supported: "
            "change it, or leave it out with servers=[...]."
        )
    if bool(entry.command) == bool(entry.url):
        raise ConfigError(f'{place} must have either a "command" or a "url".')
    places = {
        "workspaceFolder": str(workspace),
        "workspaceFolderBasename": workspace.name,
        "userHome": str(Path.home()),
        "pathSeparator": os.sep,
        "/": os.sep,
    }
    secrets: list[str] = []

    def value_of(found: re.Match[str]) -> str:
        variable, default = found.groups()
        if variable in places:
            return places[variable]
        asked = variable.startswith("input:")
        key = variable.removeprefix("input:" if asked else "env:")
        value = (inputs if asked else os.environ).get(key)
        if not value and default is not None:
            return default
        if value is None:
            fix = f"Pass inputs={{{key!r}: ...}}" if asked else f"Set the variable {key}"
            raise ConfigError(f"{place} uses ${{{variable}}}, which has no value. {fix}.")
        secrets.append(value)
        return value

    def expand(value: _Scalar) -> str:
        return _VARIABLE.sub(value_of, value) if isinstance(value, str) else json.dumps(value)

    def expand_all(values: Mapping[str, _Scalar | None] | None) -> dict[str, str]:
        return {key: expand(value) for key, value in (values or {}).items() if value is not None}

    def located(value: str) -> str:
        return os.path.expanduser(expand(value))

    env = _env_file(workspace / located(entry.env_file), place) if entry.env_file else {}
    return Endpoint(
        name,
        prefix=f"{name}__",
        command=located(entry.command),
        args=[expand(value) for value in entry.args or ()],
        env=env | expand_all(entry.env),
        cwd=str(workspace / located(entry.cwd)),
        url=expand(entry.url).strip(),
        headers=expand_all(entry.headers),
        only=entry.only,
        without=entry.without,
        secrets=secrets,
    )


def _env_file(path: Path, place: str) -> dict[str, str]:
    dotenv = require("dotenv", "python-dotenv")
    try:
        with path.open(encoding="utf-8-sig") as file:
            values = dotenv.dotenv_values(stream=file, interpolate=False)
    except (OSError, ValueError):
        raise ConfigError(f"{place} has an envFile that is missing or not UTF-8: {path}") from None
    return {key: value for key, value in values.items() if value is not None}
