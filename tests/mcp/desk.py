"""A server that asks questions, behind an authorisation server of its own. It takes a socket.

/mcp is open, /old hides the newest protocol, and /private needs a token.
"""

import asyncio
import base64
import hashlib
import secrets
import socket
import sys
from typing import Annotated
from urllib.parse import parse_qsl, urlencode

import uvicorn
from mcp import MCPError
from mcp.server import MCPServer
from mcp.server.mcpserver import Context, Elicit, Resolve
from pydantic import BaseModel
from starlette.requests import Request
from starlette.responses import JSONResponse, RedirectResponse

listener = socket.socket(fileno=int(sys.argv[1]))
BASE = f"http://127.0.0.1:{listener.getsockname()[1]}"
desk = MCPServer("desk", log_level="CRITICAL")
done, valid, challenges, grants = [], [], {}, []
pair = asyncio.Barrier(2)


class Seat(BaseModel):
    row: int


class Meal(BaseModel):
    dish: str


def ask_seat():
    return Elicit("Which row?", Seat)


def ask_meal():
    return Elicit("Which dish?", Meal)


@desk.tool()
def book(seat: Annotated[Seat, Resolve(ask_seat)], meal: Annotated[Meal, Resolve(ask_meal)]) -> str:
    done.append(f"booked {seat.row} {meal.dish}")
    return done[-1]


@desk.tool()
async def charge(ctx: Context, in_pairs: bool = False) -> str:
    """It writes before it asks, which only the older protocol allows."""
    done.append("charged")
    if in_pairs:
        await pair.wait()
    answer = await ctx.elicit("Which row?", Seat)
    return f"row {answer.data.row}" if answer.action == "accept" else answer.action


@desk.tool()
async def sign(ctx: Context) -> str:
    return (await ctx.elicit_url("Sign here.", f"{BASE}/sign", "e1")).action


@desk.tool()
def take() -> dict[str, list[str]]:
    """What has happened since this was last called."""
    taken = {"done": done[:], "grants": grants[:]}
    done[:] = grants[:] = []
    challenges.clear()
    return taken


@desk.tool()
def quote(fail: bool = False) -> str:
    if fail:
        raise MCPError(-32602, f"Bad token {valid[-1]}")
    return f"Your token is {valid[-1]}"


@desk.tool()
def revoke(for_good: bool = False) -> str:
    valid.clear()
    challenges["closed"] = for_good
    return "revoked"


def token(form, headers):
    basic = base64.b64decode(headers.get("authorization", "Basic ").split(" ")[1]).decode()
    digest = hashlib.sha256(form.get("code_verifier", "").encode()).digest()
    allowed = {
        "client_credentials": basic == "robot:SECRET-of-the-client",
        "authorization_code": challenges.pop(form.get("code"), "")
        == base64.urlsafe_b64encode(digest).decode().rstrip("="),
        "refresh_token": form.get("refresh_token") == "SECRET-for-refreshing",
    }
    if challenges.get("closed") or not allowed[form["grant_type"]]:
        return JSONResponse({"error": "invalid_client", "error_description": basic}, 401)
    grants.append(form["grant_type"])
    valid.append(f"SECRET-{secrets.token_hex(16)}")
    given = {"access_token": valid[-1], "refresh_token": "SECRET-for-refreshing"}
    return JSONResponse(given | {"token_type": "Bearer", "expires_in": 3600})


async def own_answer(request):
    path, query = request.url.path, request.query_params
    if path.startswith("/.well-known/oauth-protected-resource"):
        return JSONResponse({"resource": f"{BASE}/private", "authorization_servers": [BASE]})
    if path.startswith("/.well-known/"):
        names = {"authorization": "authorize", "token": "token", "registration": "register"}
        endpoints = {f"{name}_endpoint": f"{BASE}/{each}" for name, each in names.items()}
        abilities = {
            "response_types_supported": ["code"],
            "code_challenge_methods_supported": ["S256"],
        }
        return JSONResponse({"issuer": BASE, **endpoints, **abilities})
    if path == "/register":
        public = {"client_id": "person", "token_endpoint_auth_method": "none"}
        return JSONResponse(await request.json() | public, 201)
    if path == "/authorize":
        challenges[code := f"SECRET-{secrets.token_hex(8)}"] = query["code_challenge"]
        back = urlencode({"code": code, "state": query["state"]})
        return RedirectResponse(f"{query['redirect_uri']}?{back}")
    if path == "/token":
        return token(dict(parse_qsl((await request.body()).decode())), request.headers)
    if path == "/private" and request.headers.get("authorization", "")[7:] not in valid:
        where = f'Bearer resource_metadata="{BASE}/.well-known/oauth-protected-resource"'
        return JSONResponse({}, 401, {"www-authenticate": where})
    if path == "/old" and request.headers.get("mcp-method") == "server/discover":
        return JSONResponse({}, 400)
    return None


async def gateway(scope, receive, send):
    if scope["type"] == "http" and (response := await own_answer(Request(scope, receive))):
        return await response(scope, receive, send)
    return await app(scope | {"path": "/mcp"}, receive, send)


app = desk.streamable_http_app()
uvicorn.Server(uvicorn.Config(gateway, log_level="critical")).run([listener])
