"""The FastAPI example, as a real server."""

import json
import os
import re
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import httpx2

from agentloop.testing import HttpError, Reply, call

ROOT = Path(__file__).parents[2]


@contextmanager
def service(folder):
    """Starts the script on a free port, and gives a function that posts and reads the events."""
    command = [sys.executable, ROOT / "examples/web_service.py", "0"]
    env = os.environ | {"AGENTLOOP_MODEL": "openai-chat:test", "STAFF_TOKENS": "ana:a1, bo:b2,cy:"}
    with subprocess.Popen(
        command, cwd=folder, env=env, stderr=subprocess.PIPE, text=True
    ) as server:
        try:
            url = next(m[0] for line in server.stderr if (m := re.search(r"http://\S+", line)))

            def post(path, body, token="a1"):
                headers = {"Authorization": f"Bearer {token}"} if token else {}
                reply = httpx2.post(
                    f"{url}/sessions/{path}",
                    json=body,
                    headers=headers,
                    timeout=60,
                    trust_env=False,
                )
                if reply.is_error:
                    return reply.status_code
                assert reply.headers["content-type"].startswith("text/event-stream")
                frames = reply.text.split("\n\n")[:-1]
                return [json.loads(frame.removeprefix("data: ")) for frame in frames]

            yield post
        finally:
            server.terminate()


def test_a_refund_is_approved_after_a_restart_once_and_only_by_its_owner(serve, tmp_path):
    refund = call("refund", order_id="A1", cents=4900)
    look = Reply(calls=[call("get_order", order_id="A1")], reasoning="Private thought.")
    fake = serve([look, refund, "Refunded.", HttpError(401, "secret")])

    with service(tmp_path) as post:
        *events, paused = post("s1/messages", {"text": "Refund A1."})
    assert {"tool_started", "tool_finished", "approval_asked"} <= {e["type"] for e in events}
    assert "lost in transit" not in str(events) and "Private" not in str(events)
    [pending] = paused["pending"]
    assert pending["arguments"] == {"order_id": "A1", "cents": 4900}

    with service(tmp_path) as post:
        approval = {pending["id"]: True}
        assert [post("s1/decisions", approval, token) for token in ("", "wrong")] == [401, 401]
        absent = "There is no session 'bo/s1' in the store."
        assert post("s1/decisions", approval, "b2") == [
            {"type": "error", "error": "NoSessionError", "message": absent}
        ]
        assert post("s1/messages", {"text": " \x1c"}) == 422
        assert post("s1/decisions", {})[-1] == paused
        *events, done = post("s1/decisions", approval)
        [again] = post("s1/decisions", approval)
        failed = post("s2/messages", {"text": "Hello"})[-1]
    assert "".join(e["text"] for e in events if e["type"] == "text_delta") == "Refunded."
    assert done == {"type": "result", "output": "Refunded.", "pending": []}
    assert fake.requests[2].results[-1] == "Refunded 4900 cents on A1."
    assert again["error"] == "PauseError"
    assert failed == {"type": "error", "error": "AuthError"}
