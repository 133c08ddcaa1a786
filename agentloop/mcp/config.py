"""Reads the file in which an editor lists its MCP servers."""

import json
import os
import re
import shlex
import shutil
import tomllib
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import AliasChoices, BaseModel, Field, ValidationError

from agentloop.data.errors import ConfigError, require
from agentloop.mcp.endpoints import Endpoint
from agentloop.tools.parameters import Invalid

# ${NAME}, ${NAME:-default} and OpenCode's {env:NAME}. Gemini alone also expands $NAME.
_BRACED = r"(?:\$|(?=\{env:))\{(?=[^{}]*+\})(?P<name>[^{}]*?)(?::-(?P<default>[^{}]*))?\}"
_BARE = r"|\$(?P<bare>[A-Za-z_]\w*)"
_TRANSPORTS = ("stdio", "local", "http", "streamablehttp", "remote", "sse")
_TABLES = (
    "mcpServers",
    "servers",
    "context_servers",
    "mcp_servers",
    "mcp.servers",
    "amp.mcpServers",
)
_PROJECT_FILES = (".mcp.json", "opencode.json", "opencode.jsonc")
_PROJECT_FOLDERS = (".vscode", ".cursor", ".gemini", ".zed", ".roo", ".codex", ".amazonq")

_Scalar = str | bool | int | float


def _field(default: Any, *names: str) -> Any:
    return Field(default, validation_alias=AliasChoices(*names))


class _Entry(BaseModel):
    """One server, under each editor's names for its keys."""

    type: str = _field("stdio", "type", "transport", "transportType")
    disabled: bool = False
    enabled: bool = True
    sandboxed: bool = _field(False, "sandboxEnabled")
    command: str | list[str] = ""
    args: list[_Scalar] | None = None
    env: dict[str, _Scalar | None] | None = _field(None, "env", "environment")
    env_vars: list[str] = []
    env_file: str = _field("", "envFile")
    cwd: str = ""
    url: str = _field("", "httpUrl", "url", "serverUrl")
    headers: dict[str, _Scalar | None] | None = _field(None, "headers", "http_headers")
    env_http_headers: dict[str, str] = {}
    bearer_token_env_var: str = ""
    only: list[str] | None = _field(None, "includeTools", "enabled_tools", "tools")
    disabled_tools: list[str] = _field([], "disabledTools", "disabled_tools")
    excluded_tools: list[str] = _field([], "excludeTools")


def read_config(
    path: Path, names: Collection[str] | None, inputs: Mapping[str, str]
) -> list[Endpoint]:
    """The servers that are switched on, or those of them in `names`."""
    document = _document(path)
    entries, off = _entries(document, path)
    if missing := [name for name in names or () if name not in entries]:
        raise ConfigError(f"{path} has no server {missing[0]!r}. It has: {', '.join(entries)}.")
    inputs = _default_inputs(document) | dict(inputs)
    endpoints = []
    for name, raw in entries.items():
        if name in off or (names is not None and name not in names):
            continue
        place = f"The server {name!r} in {path}"
        match raw:
            case {"command": {"path": command} as details}:  # Zed's older form
                raw = raw | details | {"command": command}
        try:
            entry = _Entry.model_validate(raw)
        except ValidationError as error:
            raise ConfigError(f"{place} is invalid: {Invalid.from_pydantic(error)}.") from None
        if entry.enabled and not entry.disabled:
            endpoints.append(_endpoint(name, entry, path, inputs, place))
    return endpoints


def _document(path: Path) -> Any:
    rapidjson = require("rapidjson", "python-rapidjson")
    kind = "TOML" if path.suffix.lower() == ".toml" else "JSON"
    try:
        data = path.read_bytes()
        text = re.sub(r"\r\n?", "\n", data.decode(json.detect_encoding(data)))
        if kind == "TOML":
            return tomllib.loads(text)
        mode = rapidjson.PM_COMMENTS | rapidjson.PM_TRAILING_COMMAS
        return rapidjson.loads(text, parse_mode=mode)
    except OSError as error:
        raise ConfigError(f"{path} cannot be read: {error.strerror}.") from None
    except UnicodeError:
        raise ConfigError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except (ValueError, RecursionError) as error:
        why = str(error).rstrip(".")
        if found := re.match(r"Parse error at offset (\d+): (.*)", why):
            line = text.encode(errors="replace").count(b"\n", 0, int(found[1])) + 1
            why = f"{found[2]} (line {line})"
        raise ConfigError(f"{path} is not valid {kind}: {why}.") from None


def _entries(document: Any, path: Path) -> tuple[dict[str, Any], list[Any]]:
    """Each server's entry, and the servers that the file switches off in another place."""
    top = _at(document, "settings") or _at(document)  # a .code-workspace file has the first
    general, project = _at(top, "mcp"), _at(top, "projects", str(Path.cwd()))
    # Claude Code keeps a table for each project. OpenCode's "mcp" is itself the table.
    scopes = (_at(document), top, general, project)
    tables = [scope[key] for scope in scopes for key in _TABLES if isinstance(scope.get(key), dict)]
    if not tables and general and all(isinstance(each, dict) for each in general.values()):
        tables = [general]
    if not tables:
        raise ConfigError(f'{path} has no "mcpServers" or "servers" object.')
    entries = {name: entry for table in tables for name, entry in table.items()}
    allowed = general.get("allowed", top.get("allowMCPServers"))
    off = (general.get("excluded"), top.get("excludeMCPServers"), project.get("disabledMcpServers"))
    if not all(isinstance(names, list | None) for names in (allowed, *off)):
        raise ConfigError(f"{path} must give its allowed or excluded servers as a list.")
    forbidden = [name for name in entries if allowed is not None and name not in allowed]
    return entries, forbidden + [name for names in off for name in names or ()]


def _at(value: Any, *keys: str) -> dict[str, Any]:
    """The object under those keys, or an empty one."""
    if not isinstance(value, dict):
        return {}
    return _at(value.get(keys[0]), *keys[1:]) if keys else value


def _default_inputs(document: Any) -> dict[str, str]:
    inputs = (_at(document, "mcp") | _at(document)).get("inputs")
    return {
        str(item.get("id")): item["default"]
        for item in map(_at, inputs if isinstance(inputs, list) else ())
        if isinstance(item.get("default"), str)
    }


def _workspace(path: Path) -> Path:
    """The project that a file belongs to. A user's own file belongs to the current one."""
    folder = path.absolute().parent
    if folder.name in _PROJECT_FOLDERS:
        folder = folder.parent
    elif path.name not in _PROJECT_FILES and path.suffix != ".code-workspace":
        return Path.cwd()
    return Path.cwd() if folder in (Path.home(), Path.home() / ".config/opencode") else folder


def _endpoint(
    name: str, entry: _Entry, path: Path, inputs: Mapping[str, str], place: str
) -> Endpoint:
    skip = "or leave it out with servers=[...]"
    if (kind := re.sub(r"[-_]", "", entry.type.lower())) not in _TRANSPORTS:
        raise ConfigError(f"{place} has the type {entry.type!r}. Use stdio, http or sse, {skip}.")
    if bool(entry.command) == bool(entry.url):
        raise ConfigError(f'{place} must have either a "command" or a "url". Mend it, {skip}.')
    if entry.sandboxed:
        raise ConfigError(f"{place} asks for the editor's sandbox. Turn that off, {skip}.")
    workspace = _workspace(path)
    variables = re.compile(_BRACED + (_BARE if path.absolute().parent.name == ".gemini" else ""))
    places = {
        "workspaceFolder": str(workspace),
        "workspaceRoot": str(workspace),
        "workspaceFolderBasename": workspace.name,
        "userHome": str(Path.home()),
        "pathSeparator": os.sep,
        "/": os.sep,
    }
    secrets: dict[str, str] = {}

    def value_of(found: re.Match[str]) -> str:
        variable, default = found.groupdict().get("bare") or found["name"], found["default"]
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
        secrets[variable] = value
        return value

    def expand(value: _Scalar) -> str:
        return variables.sub(value_of, value) if isinstance(value, str) else json.dumps(value)

    def expand_all(values: Mapping[str, _Scalar | None] | None) -> dict[str, str]:
        return {key: expand(value) for key, value in (values or {}).items() if value is not None}

    def located(value: str) -> str:
        return os.path.expanduser(expand(value))

    env = _env_file(workspace / located(entry.env_file), place) if entry.env_file else {}
    env |= {key: os.environ[key] for key in entry.env_vars if key in os.environ}
    headers = {key: f"${{{variable}}}" for key, variable in entry.env_http_headers.items()}
    if entry.bearer_token_env_var:
        headers["Authorization"] = f"Bearer ${{{entry.bearer_token_env_var}}}"
    command, *args = _words(entry, workspace) or [""]
    return Endpoint(
        name,
        prefix=f"{name}__",
        command=located(command),
        args=[expand(value) for value in (*args, *(entry.args or ()))],
        env=env | expand_all(entry.env),
        cwd=str(workspace / located(entry.cwd)),
        url=expand(entry.url).strip(),
        headers=expand_all({**(entry.headers or {}), **headers}),
        sse=kind == "sse",
        only=None if entry.only == ["*"] else entry.only,
        without=entry.disabled_tools + entry.excluded_tools,
        secrets=secrets,
    )


def _words(entry: _Entry, workspace: Path) -> list[str]:
    """The command and its first arguments. Cursor takes a whole command line as the command."""
    if isinstance(entry.command, list):
        return entry.command
    command = entry.command.strip()
    is_line = re.match(r"[\w.-]+ ", command) and not entry.args  # a path may have spaces too
    if is_line and not (shutil.which(command) or os.path.exists(workspace / command)):
        with suppress(ValueError):
            return shlex.split(command.replace("\\", "\\\\") if os.name == "nt" else command)
    return [command]


def _env_file(path: Path, place: str) -> dict[str, str]:
    dotenv = require("dotenv", "python-dotenv")
    try:
        with path.open(encoding="utf-8-sig") as file:
            values = dotenv.dotenv_values(stream=file, interpolate=False)
    except (OSError, ValueError):
        raise ConfigError(f"{place} has an envFile that is missing or not UTF-8: {path}") from None
    return {key: value for key, value in values.items() if value is not None}
