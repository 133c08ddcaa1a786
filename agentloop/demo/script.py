"""Plays the model's part in the demo, on a loopback server that no credential is sent to."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from unittest.mock import patch

from agentloop.testing import FakeProvider, Reply, call
from agentloop.testing.received import Received

ORDER = "ORD-1042"
QUESTION = f"Why has my order {ORDER} not shipped?"
WIRES = {
    "openai:scripted": "OpenAI Responses",
    "openai-chat:scripted": "OpenAI Chat Completions",
    "anthropic:scripted": "Anthropic Messages",
}
CANDIDATES = {
    "anthropic:scripted": "The same script",
    "openai-chat:careless": "A script with a typo",
}


@contextmanager
def scripted_provider() -> Iterator[FakeProvider]:
    """Point both SDKs at the script, with the user's own keys, headers and proxy out of reach."""
    kept = {k: v for k, v in os.environ.items() if not k.startswith(("OPENAI_", "ANTHROPIC_"))}
    direct = ",".join(filter(None, [kept.get("no_proxy") or kept.get("NO_PROXY"), "127.0.0.1"]))
    kept |= {"no_proxy": direct, "NO_PROXY": direct}
    with FakeProvider(_reply) as fake, patch.dict(os.environ, kept | fake.env, clear=True):
        yield fake


def _reply(request: Received) -> Reply:
    """The next reply. What it says comes from the results that really came back."""
    text, calls = "", []
    if request.turns == 0:
        calls = [call("get_order", order_id=ORDER)]
    elif request.turns == 1:
        calls = [call(f"get_{it}", order_id=ORDER) for it in ("payment", "shipment", "tickets")]
    else:
        order, [payment], [shipment] = map(json.loads, request.results[:3])
        state = f"{payment['status']}, but {shipment['status']}: {shipment['detail']}"
        if request.turns == 2:
            about = "ORD-1041" if request.body["model"] == "careless" else ORDER
            calls = [call("create_ticket", order_id=about, summary=f"{state.capitalize()}.")]
        else:
            text = f"Your {order['item'].lower()} is {state}. {_ticket(request.results[-1])}"
    return Reply(text, calls, delay=0.06, chunk_delay=0.015 if text else 0, chunk_size=10)


def _ticket(result: str) -> str:
    if "denied" in result:
        return "I filed no ticket, since that was not approved."
    if not result.startswith("{"):  # a comparison runs no write, so there is no number
        return "I have filed a ticket."
    return f"I have filed ticket {json.loads(result)['ticket']} to get it moving."
