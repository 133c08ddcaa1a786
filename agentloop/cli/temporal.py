"""Connects a command to the Temporal server that `--temporal` names."""

import os
from pathlib import PurePath
from typing import TYPE_CHECKING, Any

from agentloop.agent import Agent
from agentloop.cli.loading import load_object
from agentloop.data.errors import ConfigError, StoreError, require

if TYPE_CHECKING:
    import temporalio.client
    import temporalio.converter

    from agentloop.temporal import Client

CODEC_VARIABLE = "AGENTLOOP_TEMPORAL_CODEC"


async def connect(address: str) -> "temporalio.client.Client":
    """The namespace, API key and TLS come from Temporal's own variables and profile file."""
    profiles = require("temporalio.envconfig", "temporalio").ClientConfig
    from temporalio.client import Client

    try:
        settings = profiles.load_client_connect_config() | {"target_host": address}
    except RuntimeError:  # its text can quote the file, which holds keys
        raise ConfigError(
            "Temporal's settings cannot be read. Check the TEMPORAL_* variables, and that its "
            "profile file is UTF-8 TOML and has the profile."
        ) from None
    if target := os.environ.get(CODEC_VARIABLE):
        settings["data_converter"] = _converter(target)
    try:
        return await Client.connect(**settings)
    except ValueError:
        raise ConfigError(f"{address!r} is not a Temporal address. Write HOST:PORT.") from None
    except RuntimeError as error:
        raise StoreError(
            f"Temporal cannot be reached at {address}. Is it running? For a local one: "
            f"temporal server start-dev ({error})"
        ) from None


def _converter(target: str) -> "temporalio.converter.DataConverter":
    from temporalio.converter import DataConverter, PayloadCodec

    found = load_object(target, "codec")
    if not isinstance(found, DataConverter | PayloadCodec):
        raise ConfigError(
            f"{CODEC_VARIABLE} must name a PayloadCodec or a DataConverter object, as MODULE:NAME."
        )
    return found if isinstance(found, DataConverter) else DataConverter(payload_codec=found)


def task_queue(agent: Agent[Any], target: str) -> str | None:
    """The queue of an agent with no name, which editing the agent does not change."""
    if agent.name != Agent.name:
        return None
    source, _, variable = target.rpartition(":")
    return f"agentloop-{'.'.join(PurePath(source.removesuffix('.py')).parts)}:{variable}"


async def remote(agent: Agent[Any], target: str, address: str) -> "Client[Any]":
    """The agent as its workers serve it."""
    from agentloop.temporal import Client

    return Client(await connect(address), agent, task_queue=task_queue(agent, target))
