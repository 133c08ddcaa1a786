"""The same agent in each library.

Each module's `build(job, wire, tools)` gives a function from a prompt to the answer. It is async,
except in the job that times the sync interface. Addresses and keys come from the SDKs' variables.
A feature's imports wait until it is used, so that no library's start pays for them.
"""

import os
import tempfile


def new_file(name: str) -> str:
    return os.path.join(tempfile.mkdtemp(), name)


def database_url(job) -> str | None:
    return os.environ["DATABASE_URL"] if job.feature == "postgres" else None


def new_session() -> str:
    return os.urandom(8).hex()


def litellm_name(wire: str, model: str) -> str:
    route = {"openai-chat": "openai", "openai": "openai/responses", "anthropic": "anthropic"}[wire]
    return f"{route}/{model}"
