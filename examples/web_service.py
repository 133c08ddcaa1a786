"""An agent behind FastAPI: it streams events, takes approvals, and keeps sessions in SQLite.

    pip install fastapi uvicorn
    export TOKEN=$(openssl rand -hex 16) AGENTLOOP_MODEL=openai:gpt-6.1-terra
    STAFF_TOKENS="ana:$TOKEN" python examples/web_service.py 8000 &

    post() { curl -N --oauth2-bearer "$TOKEN" "localhost:8000/sessions/$1" --json "$2"; }
    post s1/messages '{"text": "Refund order A1."}'
    post s1/decisions '{"CALL_ID": true}'

A paused run holds no connection or memory, so the decision may come after a restart. The callers
are staff, who approve the calls in their own sessions. If yours are customers, give the decisions
to someone else, and let the tools check `ctx.deps` for whose order it is.
"""

import json
import logging
import os
import secrets
import sys
from collections.abc import AsyncIterator
from typing import Annotated, Any

import uvicorn
from fastapi import Depends, FastAPI, HTTPException, Path
from fastapi.responses import StreamingResponse
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from pydantic import BaseModel, Field, StrictBool

from agentloop import (
    Agent,
    AgentError,
    NoSessionError,
    PauseError,
    SessionBusyError,
    Stream,
    events,
    tool,
)

# NAME:TOKEN pairs with commas between them, in place of your own login. With none, nobody gets in.
STAFF = [pair.strip().partition(":") for pair in os.environ.get("STAFF_TOKENS", "").split(",")]


@tool(read_only=True)
def get_order(order_id: str) -> dict[str, object]:
    """Look an order up."""
    return {"id": order_id, "status": "lost in transit", "cents": 4900}


@tool(approval=True, resource_key=lambda order_id: f"order/{order_id}")
def refund(order_id: str, cents: int) -> str:
    """Refund an order."""
    return f"Refunded {cents} cents on {order_id}."


agent = Agent(
    tools=[get_order, refund],
    instructions="You handle refunds. Answer briefly.",
    store="sessions.db",
    name="refunds",
)
app = FastAPI()


def own_session(
    name: Annotated[str, Path(pattern=r"^[\w-]{1,64}$")],
    bearer: Annotated[HTTPAuthorizationCredentials, Depends(HTTPBearer())],
) -> str:
    """A session's name in the store begins with its owner's, so no one else can reach it."""
    for user, _, token in STAFF:
        if token and secrets.compare_digest(token.encode(), bearer.credentials.encode()):
            return f"{user}/{name}"
    raise HTTPException(401, "Unknown token.", {"WWW-Authenticate": "Bearer"})


Session = Annotated[str, Depends(own_session)]


class Said(BaseModel):
    text: str = Field(max_length=10_000)


@app.post("/sessions/{name}/messages")
async def say(session: Session, said: Said) -> StreamingResponse:
    if not said.text.strip():
        raise HTTPException(422, "The text is empty.")
    return respond(agent.stream(said.text, session=session))


@app.post("/sessions/{name}/decisions")
async def decide(session: Session, decisions: dict[str, StrictBool | str]) -> StreamingResponse:
    """For each call's id: true, false, or why not. With `{}`, the pending calls are told again."""
    return respond(agent.resume_stream(session, decisions))


def respond(stream: Stream[str]) -> StreamingResponse:
    frames = (f"data: {json.dumps(item)}\n\n" async for item in progress(stream))
    return StreamingResponse(frames, media_type="text/event-stream")


async def progress(stream: Stream[str]) -> AsyncIterator[dict[str, Any]]:
    """The run's events, then its result. A client that hangs up cancels the run."""
    try:
        async with stream:
            async for event in stream:
                if item := public(event):
                    yield item
    except (PauseError, NoSessionError, SessionBusyError) as error:
        yield {"type": "error", "error": type(error).__name__, "message": str(error)}
    except AgentError as error:  # its message is for the operator, and may name servers and files
        logging.getLogger(__name__).exception("A run failed")
        yield {"type": "error", "error": type(error).__name__}
    else:
        result = stream.result
        pending = [{"id": c.id, "name": c.name, "arguments": c.arguments} for c in result.pending]
        yield {"type": "result", "output": None if pending else result.output, "pending": pending}


def public(event: events.Event) -> dict[str, Any] | None:
    """What a client is shown. Whole events hold tools' raw results and the model's reasoning."""
    match event:
        case events.TextDelta():
            return {"type": event.type, "text": event.text}
        case events.Replied() | events.Retrying():  # the text so far is whole, or is void
            return {"type": event.type}
        case events.ToolStarted(call=call) | events.ApprovalAsked(call=call):
            return {"type": event.type, "id": call.id, "name": call.name}
        case events.ToolFinished(result=result):
            return {"type": event.type, "id": result.call_id, "outcome": result.outcome}
    return None


if __name__ == "__main__":
    uvicorn.run(app, host="127.0.0.1", port=int(sys.argv[1]) if sys.argv[1:] else 8000)
