"""An attachment never floods the context or blocks a conversation, and is never lost."""

import pytest

from agentloop import Media, tool
from agentloop.testing import HttpError, call
from tests.histories import results

PHOTO = Media.from_bytes(b"photo" * 20_000, "image/png", "photo.png")


async def test_a_megabyte_of_csv_is_cut_and_can_be_searched(runtime):
    rows = Media.from_bytes(b"1,2,3\n" * 200_000 + b"NEEDLE", "text/csv", "rows.csv")
    script = [call("export"), call("read_result", call_id="rows.csv", search="needle"), "ok"]
    agent = await runtime.agent(script, tools=[tool(lambda: rows, name="export")])
    result = await agent.run("go")
    assert len(runtime.sent) < 100_000
    assert "3\nNEEDLE" in results(result.messages)[1].text


@pytest.mark.parametrize(
    ("error", "told"),
    [
        (HttpError(400, "Could not process image"), "provider refused it"),
        (HttpError(413, "Request too large"), "request was too large"),
    ],
)
async def test_a_photo_that_the_provider_cannot_take_is_left_out_for_good(runtime, error, told):
    script = [call("shoot"), error, "ok", "ok"]
    agent = await runtime.agent(script, tools=[tool(lambda: PHOTO, name="shoot")])
    result = await agent.run("Again.", history=(await agent.run("go")).messages)
    assert told in runtime.sent and PHOTO.data[:100] not in runtime.sent
    assert results(result.messages)[0].whole == (PHOTO,)
