import random

import httpx2
import pytest

from agentloop.adapters.sse import EventReader, TooLarge

PIECES = ["data: é1", "data:2", "data", "data:  3:4", "event: e", ": note", "id: 1", "x", "", ""]


@pytest.mark.parametrize("seed", range(100))
def test_any_split_of_a_stream_gives_the_events_that_httpx_reads(seed):
    rng = random.Random(seed)
    ending = rng.choice(["\n", "\r\n", "\r"])
    text = ending.join([*rng.choices(PIECES, k=40), "", "", ": end"])
    body = text.encode(rng.choice(["utf-8", "utf-8-sig"]))
    headers, request = {"content-type": "text/event-stream"}, httpx2.Request("GET", "/")
    source = httpx2.EventSource(httpx2.Response(200, headers=headers, text=text, request=request))
    expected = [(event.event, event.data) for event in source if event.data]

    reader, events = EventReader(1000), []
    while body:
        size = rng.choice([0, 1, 1, 2, 7, 100])
        events += reader.feed(body[:size])
        body = body[size:]
    assert [(name.decode() or "message", data) for name, data in events if data] == expected


@pytest.mark.parametrize("chunks", [[b"data: 0123456789\n\n"], [b"data: ", *[b"01234"] * 3]])
def test_an_event_over_the_limit_is_refused_whether_it_ends_or_not(chunks):
    reader = EventReader(10)
    with pytest.raises(TooLarge):
        [reader.feed(chunk) for chunk in chunks]
