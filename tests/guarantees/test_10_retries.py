"""One layer retries."""

import pytest

from agentloop import QuotaError, RequestError, UnavailableError
from agentloop.testing import HttpError


async def test_an_outage_is_tried_a_bounded_number_of_times_by_one_layer(runtime):
    agent = await runtime.agent([HttpError(500, retry_after=0)] * 30)
    with pytest.raises(UnavailableError):
        await agent.run("go")
    assert len(runtime.provider.requests) == 4


@pytest.mark.parametrize(
    ("fault", "kind"), [(HttpError(402), QuotaError), (HttpError(400), RequestError)]
)
async def test_a_permanent_error_is_not_retried(runtime, fault, kind):
    agent = await runtime.agent([fault, "ok"])
    with pytest.raises(kind):
        await agent.run("go")
    assert len(runtime.provider.requests) == 1
