"""The durable example runs against a real Temporal server."""

from agentloop.testing import call
from examples import durable
from tests.temporal.server import address  # noqa: F401


async def test_a_second_worker_finishes_the_refund(address, serve, monkeypatch, capsys):  # noqa: F811
    provider = serve([call("refund", order_id="A1", cents=4200), "It is refunded."])
    monkeypatch.setenv("AGENTLOOP_MODEL", "openai-chat:test")
    await durable.main(address)
    assert capsys.readouterr().out.splitlines() == [
        "Approving 'refund' with {'order_id': 'A1', 'cents': 4200}",
        "It is refunded.",
    ]
    assert provider.requests[1].results[0].startswith("Refunded 4200 cents of A1")
