"""Long runs and large values stay within the server's default limits."""

import base64
import random
from types import SimpleNamespace

import pytest

from agentloop import StoreError, tool
from agentloop.core.state import State
from agentloop.events import Received
from agentloop.runtime.inputs import user_message
from agentloop.temporal import agents, transfer
from agentloop.temporal.protocol import Origin
from agentloop.testing import call
from tests.histories import assert_valid, outcomes, results


def noise(size, seed=0):
    """Text that compression barely shortens."""
    return base64.b85encode(random.Random(seed).randbytes(size * 4 // 5)).decode()


@tool(read_only=True)
def dump(size: int, seed: int = 0) -> str:
    return noise(size, seed)


@pytest.mark.timeout(600)
async def test_500_turns_of_10_kb_fill_under_a_quarter_of_a_history(durable, temporal):
    script = [call("dump", size=10_000, seed=turn) for turn in range(500)]
    result = await (await durable([*script, "Done."], tools=[dump], max_steps=501)).run("go")
    assert [each.text for each in results(result.messages)] == [
        noise(10_000, n) for n in range(500)
    ]
    used = (await temporal.get_workflow_handle(result.session).describe()).raw_info
    assert used.history_size_bytes < 50_000_000 / 4
    assert used.history_length < 51_200 / 4


async def test_5_mb_results_and_large_prompts_and_arguments_arrive_whole(durable, monkeypatch):
    monkeypatch.setattr(agents, "CACHE_BYTES", 0)
    large = noise(2_600_000)

    def same(text: str) -> bool:
        return text == large

    def script(request):
        if request.turns:
            return str(request.last_user == large)
        return [call("dump", size=5_000_000), call("same", text=large)]

    result = await (await durable(script, tools=[dump, same])).run(large)
    assert [each.value for each in results(result.messages)] == [noise(5_000_000), True]
    assert result.output == "True"


async def test_a_turn_whose_calls_outweigh_one_message_runs(durable):
    size = tool(lambda text: len(text), name="size", read_only=True)
    calls = [call("size", text=noise(60_000, n)) for n in range(90)]
    result = await (await durable([calls, "Done."], tools=[size], max_concurrency=90)).run("go")
    assert outcomes(result.messages) == ["ok"] * 90


async def test_a_session_stops_with_its_messages_before_the_server_ends_it(durable, monkeypatch):
    monkeypatch.setattr(transfer, "MAX_HISTORY_BYTES", 300_000)
    script = [call("dump", size=900_000)] + [call("dump", size=200_000)] * 3
    with pytest.raises(StoreError, match="outgrown") as caught:
        await (await durable(script, tools=[dump])).run("go")
    assert_valid(caught.value.messages)
    assert outcomes(caught.value.messages) == ["ok"] * 3
    assert "too large to keep" in results(caught.value.messages)[0].text


async def test_a_list_of_five_million_numbers_is_cut_in_the_workflow(durable):
    numbers = tool(lambda: [n % 100 for n in range(5_000_000)], name="numbers")
    result = await (await durable([call("numbers"), "Done."], tools=[numbers])).run("go")
    assert "of 5000000 items" in results(result.messages)[0].notice


def test_a_long_entry_is_written_once_for_all_its_pages(monkeypatch):
    written, pages = [], transfer.Pages()
    monkeypatch.setattr(transfer, "dumps", lambda entry: written.append(entry) or entry)
    entries = [b"x" * 5 * transfer.PAGE_BYTES, b"short"]
    read = [pages.page(entries, n * transfer.PAGE_BYTES) for n in range(6)]
    assert b"".join(read).split() == written == entries


async def test_a_log_arrives_whole_wherever_its_pages_end(monkeypatch):
    chance, letters = random.Random(0), ["a", "\n", "\r", "\u2028", "é", "😀", '"', '{"snapshot"']
    for _ in range(100):
        monkeypatch.setattr(transfer, "PAGE_BYTES", chance.randint(20, 600))
        first, pages, entries = chance.choice([0, 7]), transfer.Pages(), []
        origin = Origin(State().snapshot(first), 2, ("s", "run")) if first else Origin()

        async def query(name, args, first=first, pages=pages, entries=entries, origin=origin):
            position, offset, _ = args
            wanted = [origin, *entries] if position < first else entries[position - first :]
            return pages.page(wanted, offset)

        mirror = transfer.Mirror(SimpleNamespace(id="s", query=query))
        for _ in range(3):
            texts = ["x" + "".join(chance.choices(letters, k=chance.randrange(40))) for _ in "ab"]
            entries += [Received(user_message(text), at=1.0) for text in texts]
            await mirror.catch_up()
            assert (mirror.log.entries, mirror.origin) == (entries, origin)
