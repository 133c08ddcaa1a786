"""A scripted provider on a loopback port, which refuses what the real APIs refuse."""

import asyncio
import os
import socket
import threading
from concurrent.futures import Future
from typing import Self

from agentloop.data.errors import ConfigError
from agentloop.testing.received import Received
from agentloop.testing.script import Script, ScriptRunner


class FakeProvider:
    """Serves a script over Chat Completions, Responses and Anthropic Messages.

    Use it as `with FakeProvider(script) as fake:`, and point clients at it with `fake.env`.
    With `window`, a request of more tokens than that is refused in the vendor's words.
    """

    def __init__(self, script: Script[Received], window: int | None = None) -> None:
        self.requests: list[Received] = []
        """Every request whose body was a JSON object, refused or not."""
        self.refusals: list[str] = []
        """Why requests were refused. A refused request uses up no step of the script."""
        self._script = ScriptRunner(script)
        self._window = window
        self._url = ""

    @property
    def url(self) -> str:
        """Such as "http://127.0.0.1:4321". OpenAI's clients need "/v1" after it."""
        if not self._url:
            raise ConfigError("FakeProvider has not started. Use `with FakeProvider(...) as fake`.")
        return self._url

    @property
    def env(self) -> dict[str, str]:
        """The variables that point both vendors' SDKs, and LiteLLM, straight at this server."""
        direct = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
        return {
            "no_proxy": f"{direct},127.0.0.1" if direct else "127.0.0.1",
            "OPENAI_BASE_URL": f"{self.url}/v1",
            "OPENAI_API_BASE": f"{self.url}/v1",
            "OPENAI_API_KEY": "fake-openai-key",
            "ANTHROPIC_BASE_URL": self.url,
            "ANTHROPIC_API_BASE": self.url,
            "ANTHROPIC_API_KEY": "fake-anthropic-key",
        }

    def __enter__(self) -> Self:
        from agentloop.testing.server import Server  # aiohttp is slow to import

        server = Server(self._script, self._window, self.requests, self.refusals)
        listener = socket.create_server(("127.0.0.1", 0), backlog=2048)  # clients queue meanwhile
        self._url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        self._stop: Future[None] = Future()
        serving = server.serve(listener, self._stop)
        self._thread = threading.Thread(None, asyncio.run, "FakeProvider", [serving], daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.set_result(None)
        self._thread.join(timeout=5)  # a script function that blocks cannot be interrupted
