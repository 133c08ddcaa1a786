"""`agentloop serve`."""

import socket
from dataclasses import replace

import click

from agentloop.cli.loading import (
    agent_argument,
    configure_tracing,
    deps_option,
    load_agent,
    load_deps,
)
from agentloop.cli.stores import choose_store, store_option
from agentloop.data.errors import ConfigError, require


@click.command()
@agent_argument
@click.option("--port", type=click.IntRange(0, 65535), default=8000, show_default=True)
@click.option(
    "--allow-origin",
    "origins",
    metavar="URL",
    multiple=True,
    help="A page that may call it, such as http://localhost:3000.",
)
@store_option
@deps_option
def command(
    target: str, port: int, origins: tuple[str, ...], store: str | None, deps: str | None
) -> None:
    """Serve an agent on 127.0.0.1, for a chat front end that you are developing.

    It speaks AG-UI at /ag-ui, and the AI SDK's UI message stream at /ai-sdk. There is no login:
    any program on this machine can use it, and approve its calls.
    """
    uvicorn, web = require("uvicorn", "'agentloop[web]'"), require("agentloop.web", "agentloop")
    from starlette.exceptions import HTTPException
    from starlette.middleware.cors import CORSMiddleware
    from starlette.requests import Request

    agent = load_agent(target)
    agent = replace(agent, store=choose_store(store, agent))
    developer = web.Caller("local", load_deps(deps), can_approve=True)
    agent.spec.check_deps(developer.deps)
    allowed = [origin.rstrip("/") for origin in origins]
    if "*" in allowed:
        raise ConfigError("Name each origin: with *, any site that you visit could run the agent.")

    async def authenticate(request: Request) -> object:
        """Any page can send to loopback, and one whose name is made to lead here can read too."""
        host = request.headers.get("host", "")
        if host.partition(":")[0].lower() not in ("127.0.0.1", "localhost"):
            raise HTTPException(403, "Call this server as 127.0.0.1 or localhost.")
        if request.headers.get("origin") not in (None, f"http://{host}", *allowed):
            raise HTTPException(403, "That origin is not allowed. See --allow-origin.")
        return developer

    served = web.app(agent, authenticate=authenticate)
    served = CORSMiddleware(served, allowed, allow_methods=["*"], allow_headers=["*"])
    try:
        listener = socket.create_server(("127.0.0.1", port))
    except OSError as error:
        raise ConfigError(f"Cannot listen on port {port}: {error.strerror}.") from None
    configure_tracing()
    address = f"http://127.0.0.1:{listener.getsockname()[1]}"
    click.echo(f"Serving {address}/ag-ui and {address}/ai-sdk", err=True)
    config = uvicorn.Config(served, log_level="warning", timeout_graceful_shutdown=1)
    uvicorn.Server(config).run([listener])
