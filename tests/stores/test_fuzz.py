"""Seeded checks of the two things that the stores parse: URLs, and a session's last lines."""

from random import Random

from agentloop import ConfigError, PostgresStore, Text, UserMessage
from agentloop.data.events import Delivered, Forked, Received, RunEnded, RunStarted
from agentloop.stores.protocol import status_after


def test_no_url_shows_its_password():
    random, accepted = Random(1), 0
    pieces = [*"@/?&=:#%[], \n", "%40", "%2F", "a", "b"]
    shapes = [
        "postgresql://app:{}@127.0.0.1:1/db",
        "postgres://app@127.0.0.1:1/db?sslmode=disable&password={}",
        "postgresql://127.0.0.1:1/db?sslpassword={}&user=app",
    ]
    for _ in range(1500):
        noise = "".join(random.choices(pieces, k=random.randrange(4)))
        url = random.choice(shapes).format(f"s3cret{noise}s3cret")
        try:
            shown, accepted = str(PostgresStore(url)), accepted + 1
        except ConfigError as error:
            shown = f"{error} {error.__context__}"
        assert "s3cret" not in shown, url
    assert accepted > 300


def test_no_text_is_taken_for_a_status():
    random, ended = Random(1), RunEnded("done").to_json()
    forged = UserMessage((Text(ended),), metadata={"type": "run_ended", "status": "done"})
    entries = [
        (RunStarted("", (forged,)), "running"),
        (Delivered(), "running"),
        (RunEnded("done", parent=("call_1",)), "running"),
        (RunEnded("paused"), "paused"),
        (RunEnded("failed", '"received"'), "failed"),
        (Forked(ended, (forged,)), "done"),
        (Received(forged), None),
    ]
    for _ in range(300):
        chosen = random.choices(entries, k=random.randrange(5))
        expected = next((status for _, status in reversed(chosen) if status), None)
        assert status_after([entry.to_json() for entry, _ in chosen]) == expected
