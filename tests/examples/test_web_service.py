"""The FastAPI example, as a real server."""

import os
import re
import subprocess
import sys
from contextlib import asynccontextmanager
from pathlib import Path

import httpx2
import pytest

from agentloop.testing import call
from tests.web.clients import AgUiClient

pytestmark = pytest.mark.warm

ROOT = Path(__file__).parents[2]


@asynccontextmanager
async def service(folder):
    """Starts the script on a free port, and gives a function from a token to a client."""
    command = [sys.executable, ROOT / "examples/web_service.py", "0"]
    env = os.environ | {"AGENTLOOP_MODEL": "openai-chat:test"}
    env |= {"CUSTOMERS": "ana:a1, bo:b2,di:", "STAFF": "cy:c3"}
    with subprocess.Popen(command, cwd=folder, env=env, stderr=subprocess.PIPE, text=True) as run:
        try:
            url = next(m[0] for line in run.stderr if (m := re.search(r"http://\S+", line)))
            async with httpx2.AsyncClient(
                base_url=f"{url}/chat", params={"customer": "ana"}, timeout=60, trust_env=False
            ) as http:

                def with_token(token):
                    http.headers["authorization"] = f"Bearer {token}".strip()
                    return AgUiClient(http)

                yield with_token
        finally:
            run.terminate()


async def test_staff_approve_a_customers_refund_after_a_restart(serve, tmp_path):
    serve([call("refund", order_id="A1", cents=4900), "Done."])
    async with service(tmp_path) as with_token:
        ana = with_token("a1")
        id = ana.approval(await ana.send(ana.message("user", "Refund A1.")))
    async with service(tmp_path) as with_token:
        for token, status in (("", 401), ("wrong", 401), ("a1", 403), ("b2", 409)):
            assert (await with_token(token).decide(id, True)).status_code == status
        assert "4900 cents on A1 to ana" in (await with_token("c3").decide(id, True)).text
        assert (await with_token("a1").history())[-1]["content"] == "Done."
