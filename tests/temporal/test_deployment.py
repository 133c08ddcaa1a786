"""Payload codecs and worker versioning."""

import asyncio

import pytest
import temporalio.client
from temporalio.api.common.v1 import Payload
from temporalio.api.workflowservice.v1 import SetWorkerDeploymentCurrentVersionRequest
from temporalio.common import WorkerDeploymentVersion
from temporalio.converter import DataConverter, PayloadCodec
from temporalio.service import RPCError
from temporalio.worker import Worker, WorkerDeploymentConfig

from agentloop import Agent, ConfigError, tool
from agentloop.cli.temporal import connect
from agentloop.temporal import AgentPlugin, Client, connection, worker
from agentloop.testing import ScriptedModel, call


class Reversing(PayloadCodec):
    async def encode(self, payloads):
        marked = {"encoding": b"binary/reversed"}
        return [Payload(metadata=marked, data=p.SerializeToString()[::-1]) for p in payloads]

    async def decode(self, payloads):
        return [
            Payload.FromString(p.data[::-1]) if p.metadata["encoding"] == b"binary/reversed" else p
            for p in payloads
        ]


codec = Reversing()


@pytest.fixture
def agent(session):
    pay = tool(lambda: "paid", name="pay", resource_key=lambda: session)
    return Agent(ScriptedModel([call("pay"), "Done."]), tools=[pay], name=session)


@pytest.mark.parametrize("side", ["client", "workers"])
async def test_a_codec_on_one_side_is_named(address, temporal, agent, monkeypatch, side):
    monkeypatch.setattr(connection, "SILENT_SECONDS", 0.2)
    converter = DataConverter(payload_codec=codec)
    coded = await temporalio.client.Client.connect(address, data_converter=converter)
    ours, theirs = (temporal, coded) if side == "client" else (coded, temporal)
    async with worker(theirs, agent):
        with pytest.raises(ConfigError, match=rf"{side} cannot decode .* payload codec"):
            await Client(ours, agent).run("go")


async def test_the_commands_take_a_codec(address, agent, monkeypatch):
    monkeypatch.setenv("AGENTLOOP_TEMPORAL_CODEC", f"{__name__}:codec")
    temporal = await connect(address)
    async with worker(temporal, agent):
        result = await Client(temporal, agent).run("go")
    history = await temporal.get_workflow_handle(result.session).fetch_history()
    assert (result.output, b"binary/reversed" in history.events[0].SerializeToString()) == (
        "Done.",
        True,
    )
    monkeypatch.setenv("AGENTLOOP_TEMPORAL_CODEC", f"{__name__}:Reversing")
    with pytest.raises(ConfigError, match="PayloadCodec or a DataConverter object"):
        await connect(address)


async def test_a_worker_with_deployment_versioning_runs(temporal, agent, session):
    config = WorkerDeploymentConfig(WorkerDeploymentVersion(session, "1"), True)
    current = SetWorkerDeploymentCurrentVersionRequest(
        namespace="default", deployment_name=session, build_id="1", identity="test"
    )
    plugins = [AgentPlugin(agent)]
    async with Worker(temporal, task_queue=session, plugins=plugins, deployment_config=config):
        while True:
            try:
                await temporal.workflow_service.set_worker_deployment_current_version(current)
                break
            except RPCError:  # until the server has seen the worker
                await asyncio.sleep(0.2)
        result = await Client(temporal, agent, task_queue=session).run("go")
    assert result.output == "Done."
